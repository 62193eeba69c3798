"""A trace's files: each step is read and checked alone, and the earlier layout still opens."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from grokops.storage.files import FolderArtifacts, encode_arrays
from grokops.storage.snapshot import History
from grokops.storage.traces import read_trace, write_trace

STEPS = range(6, 30, 3)


def weights_at(step, size=5):
    return {
        "layer/weight": np.full((size, 2), step + 0.5, np.float32).T,
        "count": np.array(step, np.int64),
        "mask": np.arange(3) < step % 3,
        "empty": np.zeros((0, 4), np.float32),
    }


def described(trace):
    return {
        step: {name: (a.dtype, a.shape, a.tobytes()) for name, a in weights.items()}
        for step, weights in trace.items()
    }


def traced(folder, trace, every=3):
    run = SimpleNamespace(id="id", hash="hash", artifacts=FolderArtifacts(folder))
    run.history = History(traced=tuple(write_trace(run, trace, every)))
    return run


def read(run, steps):
    return described({step: w for part in read_trace(run, steps) for step, w in part.items()})


def test_every_step_comes_back_whatever_its_arrays_and_gaps(tmp_path):
    trace = {step: weights_at(step, size=1 + step // 20) for step in STEPS if step != 12}
    assert read(traced(tmp_path, trace), range(100)) == described(trace)


def test_one_step_is_read_without_the_others(tmp_path):
    run = traced(tmp_path, {step: weights_at(step, 5000) for step in range(200)}, every=1)
    tracemalloc.start()
    found = read(run, {77})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == described({77: weights_at(77, 5000)})
    assert peak < 10 * weights_at(77, 5000)["layer/weight"].nbytes


@pytest.mark.parametrize("layout", ["present", "earlier"])
def test_a_damaged_byte_never_gives_other_weights(layout, tmp_path, caplog):
    trace = {step: weights_at(step, size=1) for step in STEPS[:3]}
    run = traced(tmp_path, trace)
    (path,) = tmp_path.glob("trace/*")
    if layout == "earlier":
        arrays = {f"{step}/{name}": a for step in trace for name, a in trace[step].items()}
        path.write_bytes(encode_arrays(arrays, run.hash))
    sound = path.read_bytes()
    assert read(run, {9}) == described({9: trace[9]})
    header = 8 + int.from_bytes(sound[:8], "little")
    for at in range(len(sound)):
        caplog.clear()
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :])
        found = read(run, STEPS)
        assert all(weights == described(trace)[step] for step, weights in found.items())
        assert ("is damaged" in caplog.text) == (len(found) < 3)
        if at >= header:
            assert len(found) == {"present": 2, "earlier": 0}[layout]
    for short in (sound[:-1], b""):
        path.write_bytes(short)
        assert not read(run, STEPS)
    path.unlink()
    assert not read(run, STEPS)


def test_a_file_in_the_place_of_another_is_noticed(tmp_path):
    run = traced(tmp_path, {step: weights_at(step) for step in (0, 3, 9, 12)})
    first, second = sorted(tmp_path.glob("trace/*"))
    second.write_bytes(first.read_bytes())
    assert read(run, range(20)).keys() == {0, 3}
