"""The GPU path, as far as a CPU can show it. `make gpu-check` does the rest."""

import dataclasses
import gc
import re
import subprocess
import sys
import tomllib
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import grokops
from benchmarks import gpu
from grokops import InputError
from grokops.api import training
from grokops.engines import choice, devices
from grokops.engines.batched import compiling, program, stepper
from grokops.engines.batched import engine as batches
from grokops.engines.batched.engine import BatchedEngine
from grokops.engines.choice import Compute
from grokops.engines.torch_engine import TorchEngine
from grokops.execution import pools, scheduler
from grokops.specs.files import resolve_run
from grokops.training import segments
from grokops.training.jobs import Advance, Failure, Job, Segment
from grokops.updates.state import State
from tests import lab
from tests.lab import tiny

ON = {"start": 0, "ramp": 0}


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    gc.collect()
    batches._idle.clear()
    monkeypatch.setattr(batches, "_programs", {})
    monkeypatch.setattr(segments, "_fitting", {})


def job(count, **changes):
    specs = (tiny(seed=seed, steps=10, **changes) for seed in range(count))
    return Job(tuple(map(Segment, specs)), Compute("torch"))


def losses(results):
    return [result.curve["train/loss"][-1] for result in results]


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize(
    "model",
    [{}, *({"kind": "mlp", "heads": None, "block": b} for b in ("pre", "post-single"))],
    ids=str,
)
def test_a_batch_follows_its_runs_trained_alone(model, device):
    task = {"name": "add", "modulus": 31, "train_fraction": 0.79}
    base = resolve_run({"task": task, "model": {"width": 24, "heads": 2}}, {"model": model})
    changes = [
        {"seed": 0},
        {"seed": 1, "regularizer": ON | {"d_star": 0}, "optimizer.weight_decay": 3},
        {"seed": 2, "regularizer": {"d_star": 3, "start": 6, "ramp": 4, "lambda_max": 5}},
        {"seed": 3, "regularizer": ON | {"d_star": 18, "layers": [0]}, "optimizer.lr": 3e-3},
        {"seed": 4, "regularizer": ON | {"d_star": 5, "normalize": True}},
    ]
    specs = [resolve_run(base, change) for change in changes]
    assert len({choice.batch_key(spec) for spec in specs}) == 1
    alone = [TorchEngine(spec, None) for spec in specs]
    for steps, engine in enumerate(alone):
        engine.train(2 * steps)  # each joins the batch at a step of its own
    batch = BatchedEngine(specs, [engine.state() for engine in alone], device)
    batch.train(8)
    together = batch.evaluate()
    for run, engine in enumerate(alone):
        engine.train(8)
        assert batch.state(run).step == engine.state().step
        first = engine.learner.packed[1]
        assert (batch.packed[1, run].cpu() - first).norm() < 1e-3 * first.norm()
        own = engine.evaluate()
        for ours, theirs in zip(together.covariances, own.covariances, strict=True):
            assert (ours[run].cpu() - theirs[0]).norm() < 1e-3 * theirs[0].norm()
        for key, score in own.scores.items():
            assert together.scores[key][run].item() == pytest.approx(score.item(), abs=5e-3)


def test_one_diverging_run_leaves_its_batch_alone():
    spec = tiny(regularizer=ON)
    sound = TorchEngine(spec, None).state()
    broken = State(0, {name: array * np.nan for name, array in sound.weights.items()})
    batch = BatchedEngine([spec, spec], [broken, sound], "cpu")
    batch.train(2)
    assert batch.evaluate().scores["train/loss"].isnan().tolist() == [True, False]


def test_two_batches_of_one_shape_keep_their_own_weights():
    def batch(seed):
        return BatchedEngine([tiny(seed=seed), tiny(seed=seed + 1)], [None] * 2, "cpu")

    def trained(each):
        each.train(12)
        return lab.as_bytes(each.state(1).weights)

    one_by_one = [trained(batch(seed)) for seed in (0, 2)]
    assert len(batches._idle) == 1  # so buffers are reused here, as on a GPU
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(trained, [batch(0), batch(2)])) == one_by_one


def test_the_projector_is_skipped_until_a_run_is_penalised_and_is_float32(monkeypatch):
    seen, find = [], program._geomdr_gradients

    def watched(hidden, penalty, projector):
        return find(hidden, penalty, lambda x, ranks: seen.append(x.dtype) or projector(x, ranks))

    monkeypatch.setattr(program, "_geomdr_gradients", watched)
    batch = BatchedEngine([tiny(), tiny(regularizer={"start": 5, "ramp": 0})], [None] * 2, "cpu")
    batch.train(5)
    assert not seen
    batch.train(1)
    assert set(seen) == {torch.float32}


@pytest.mark.parametrize("fault", ["compiling", "capturing"])
def test_a_batch_goes_on_without_compiler_or_graph_and_says_so(fault, monkeypatch):
    def broken(*_):
        raise RuntimeError("no such luck")

    expected = losses(segments.advance(job(2, regularizer={"start": 4})))
    monkeypatch.setattr(batches, "_programs", {})
    if fault == "compiling":
        monkeypatch.setattr(compiling, "is_wanted", lambda device: True)
        monkeypatch.setattr(compiling, "stacked_gradient", broken)
    else:
        monkeypatch.setattr(compiling, "capture", lambda step, device: step() or broken())
    results = segments.advance(job(2, regularizer={"start": 4}))
    assert losses(results) == pytest.approx(expected, rel=1e-5)
    said = "Running uncompiled" if fault == "compiling" else "Running without a CUDA graph"
    assert results[0].notices[0].startswith(said)
    assert results[0].notices[0].endswith("no such luck")
    assert not gpu.agrees(tiny(), 2, "cpu")


@pytest.mark.parametrize(("room", "tried"), [(2, [5, 2, 2]), (0, [5, 2])])
def test_a_batch_that_runs_out_of_memory_is_halved_and_stays_so(room, tried, monkeypatch):
    expected, sizes, train = losses(segments.advance(job(5))), [], BatchedEngine.train

    def cramped(self, steps):
        sizes.append(len(self.specs))
        if len(self.specs) > room:
            raise torch.OutOfMemoryError
        train(self, steps)

    monkeypatch.setattr(BatchedEngine, "train", cramped)
    assert losses(segments.advance(job(5))) == pytest.approx(expected, rel=1e-4)
    assert sizes == tried
    sizes.clear()
    segments.advance(job(5))
    assert max(sizes, default=0) == room


def test_no_run_fails_for_anothers_exception():
    sound = job(4).segments
    broken = Segment(tiny(), State(0, {}))
    results = segments.advance(Job((*sound[:2], broken, *sound[2:]), Compute("torch")))
    assert [type(result) for result in results] == [Advance, Advance, Failure, Advance, Advance]


def test_no_run_fails_for_another_that_kills_its_worker(store, study_file, monkeypatch):
    class Dying(lab.Inline):
        def submit(self, function, job):
            if all(segment.spec.seed != 2 for segment in job.segments):
                return super().submit(function, job)
            future = Future()
            future.set_exception(BrokenExecutor())
            return future

    monkeypatch.setattr(scheduler.Scheduler, "batched", True)
    monkeypatch.setattr(pools.ExecutorPool, "lost_worker", lambda self, error: True)
    options = {"engine": "torch", "paper": True, "overrides": {"run.steps": 10}}
    runs = lab.study(study_file, store, Dying(), **options).runs
    assert set(zip(runs["seed"], runs["status"], strict=True)) == {(1, "censored"), (2, "failed")}


def test_only_the_size_of_the_states_limits_a_batch():
    assert choice.batch_limit(resolve_run("nanda", {})) == 64
    large = resolve_run("nanda", {"model": {"width": 1024, "feedforward": 4096}})
    # The run has over 12 million weights, each with two moments, and 4 GB hold 10⁹ floats.
    assert 1 < choice.batch_limit(large) < 10**9 / (3 * 12e6)


def test_runs_that_cannot_be_stacked_train_alone_and_say_why(store, tmp_path, monkeypatch, caplog):
    kind = f"{lab.ROOT}/examples/own_model.py:Tied"
    model = f'model = {{ kind = "{kind}", params = {{ width = 4, dropout = 0.1 }} }}'
    file = tmp_path / "own.toml"
    stage = '[[stages]]\nname = "decay"\ngrid.optimizer.weight_decay = [0.5]'
    file.write_text(re.sub("model = .*", model, lab.BASE) + stage)
    monkeypatch.setattr(scheduler.Scheduler, "batched", True)
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    curves = lab.study(file, store, jobs := lab.Inline(), overrides={"run.steps": 20}).curves
    assert caplog.text.count("Runs of Tied train one at a time") == 1
    assert jobs.jobs == 1 + 4  # after the first segments, each run has a job to itself
    alone = TorchEngine(resolve_run(lab.TINY | tomllib.loads(model), {"seed": 2}), None)
    alone.train(20)
    assert alone.evaluate().scores["train/loss"].float().item() in curves["train/loss"].tolist()


def test_a_batch_goes_on_until_half_its_runs_have_stopped():
    ends = (3, 14, 50, 50)
    found = segments.advance(Job(tuple(Segment(tiny(), until=n) for n in ends), Compute("torch")))
    assert [result.state.step for result in found] == [3, 14, 20, 20]  # 20 is the next evaluation
    assert [result.curve["step"].tolist() for result in found[:3]] == [[0], [0, 10], [0, 10, 20]]
    alone = TorchEngine(tiny(), None)
    alone.train(3)
    weights = found[0].state.weights["classifier.weight"]
    np.testing.assert_allclose(weights, alone.state().weights["classifier.weight"], atol=1e-5)


def test_compiling_is_not_training_time(monkeypatch):
    now, prepare, train = [0.0], stepper.Stepper.prepare, BatchedEngine.train

    def taking(seconds, method):
        def timed(self, argument):
            now[0] += seconds(argument)
            method(self, argument)

        return timed

    monkeypatch.setattr(batches, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(batches, "_seconds_preparing", 0.0)
    monkeypatch.setattr(stepper.Stepper, "prepare", taking(lambda _: 1000, prepare))
    monkeypatch.setattr(BatchedEngine, "train", taking(lambda steps: steps, train))
    work = dataclasses.replace(job(2, regularizer={"start": 4}), seconds=100)
    assert [(r.state.step, r.elapsed) for r in segments.advance(work)] == [(10, 5)] * 2
    assert now == [2010]


@pytest.fixture
def three_gpus(monkeypatch):
    """torch counts three, and has no kernels for the second."""
    ones = torch.ones

    def on_gpu(*size, device):
        if device == "cuda:1":
            raise RuntimeError("CUDA error: no kernel image is available\nand more")
        return ones(*size)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch, "ones", on_gpu)
    monkeypatch.setattr(devices, "memory_of", {"cuda:0": 80e9, "cuda:2": 8e9}.get)


def test_a_gpu_must_run_a_kernel(three_gpus, caplog):
    with pytest.raises(InputError, match="cannot compute there: CUDA error: no kernel image"):
        grokops.run(tiny(), device="cuda:1")
    assert devices.working_devices("cuda") == ["cuda:0", "cuda:2"]
    assert "Leaving out cuda:1" in caplog.text


def test_each_gpu_gets_a_worker_and_a_large_one_two(three_gpus, monkeypatch):
    sent = []

    class Worker:
        def __init__(self, *_, **__):
            pass

        def submit(self, function, job):
            sent.append((self, job.compute.device))
            return Future()

    monkeypatch.setattr(pools.loky, "ProcessPoolExecutor", Worker)
    pool, work = (
        training.open_pool(Compute(device="cuda"), None, None),
        Job((), Compute(device="cuda")),
    )
    futures = [pool.submit(work) for _ in range(pool.slots)]
    futures[1].set_result([])
    pool.submit(work)
    assert [device for _, device in sent] == ["cuda:0", "cuda:2", "cuda:0", "cuda:2"]
    assert sent[0][0] is not sent[1][0] is sent[3][0]


def test_the_gpu_check_needs_only_torch_numpy_and_pydantic():
    others = ["mlflow", "optuna", "loky", "pandas", "scipy", "matplotlib", "safetensors", "typer"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({others}));"
        "from benchmarks import gpu;"
        "small = {name: gpu.case(name, {'task.modulus': 13}) for name in gpu.NAMES[:3]};"
        "sys.exit(not gpu.check(small, 'cpu', runs=4, steps=1))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=lab.ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("agrees") == 5
