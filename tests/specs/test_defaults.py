"""Defaults that follow a run's loss, its task's size or its table, and the ways back."""

import pytest

from grokops import InputError, RunSpec
from grokops.specs.base import STORED
from grokops.specs.files import resolve_run
from grokops.specs.overrides import parse_overrides
from grokops.tasks import splits
from grokops.tasks.tables.reading import read_table

SUMS = [(a, b, (a + b) % 4) for a in range(4) for b in range(4)]


def assert_stays(spec):
    """Neither storing it nor overriding another key makes it another run."""
    stored = RunSpec.model_validate_json(spec.model_dump_json(), context=STORED)
    assert stored.spec_hash == resolve_run(stored, {"steps": 7}).spec_hash == spec.spec_hash


def test_stablemax_is_in_float64_unless_told_otherwise():
    assert RunSpec().loss.dtype == "float32"
    assert RunSpec(loss={"kind": "stablemax"}).loss.dtype == "float64"
    earlier = RunSpec(loss={"kind": "stablemax", "dtype": "float32"})
    assert earlier.loss.dtype == "float32"
    assert_stays(earlier)


@pytest.mark.parametrize(("modulus", "batch"), [(97, 512), (23, 127), (13, 39)])
def test_the_batch_of_power_is_at_most_half_the_train_set(modulus, batch):
    spec = resolve_run("power", {"task.modulus": modulus})  # p (p − 1) / 2 train examples
    assert spec.optimizer.batch_size == batch
    earlier = resolve_run("power", {"task.modulus": modulus, "optimizer.batch_size": 512})
    assert earlier.optimizer.batch_size == 512
    assert (earlier.spec_hash == spec.spec_hash) == (batch == 512)


def table_task(tmp_path, header="fold", mark=lambda a, b: "Train" if a <= b else "test"):
    lines = [f"a,b,result,{header}", *(f"{a},{b},{c},{mark(a, b)}" for a, b, c in SUMS)]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    return {"name": "table", "path": str(tmp_path / "t.csv")}


def test_a_tables_own_column_is_its_split(tmp_path):
    spec = RunSpec(task=(task := table_task(tmp_path)))
    assert splits(spec.task)["test"].inputs.tolist() == [[a, b] for a, b, _ in SUMS if a > b]
    assert spec == RunSpec(task=task | {"split_column": "fold"})
    assert_stays(spec)
    with pytest.raises(InputError, match=r"column 'fold'.*split_column=none"):
        resolve_run({"task": task}, {"task.train_fraction": 0.5})


@pytest.mark.parametrize("written", [{}, {"split_column": "fold"}])
def test_the_random_split_can_be_had_back(tmp_path, written):
    without = RunSpec(task=table_task(tmp_path, "note", lambda a, b: "checked"))
    task = table_task(tmp_path) | written
    spec = resolve_run({"task": task}, parse_overrides(["task.split_column=none"]))
    assert spec.spec_hash == without.spec_hash
    assert_stays(spec)


@pytest.mark.parametrize(
    ("header", "mark", "cause"),
    [
        ("fold", lambda a, b: "train" if a else "", "line 2: the split is ''"),
        ("fold", lambda a, b: "train" if a else "val", "must say both train and test"),
        ("one,two", lambda a, b: "train,test" if a else "test,train", "name one in"),
    ],
)
def test_a_doubtful_split_is_refused(tmp_path, header, mark, cause):
    with pytest.raises(InputError, match=cause):
        resolve_run({"task": table_task(tmp_path, header, mark)}, {})


@pytest.mark.parametrize(
    "line",
    [
        "<|eos|> {} + {} = {} <|eos|>",
        "<|bos|> {} x**2+y**2_mod_97 {} = {} <|eos|>\r",
        "<|eos|>{}+{}={}<|eos|>",
        "{} + {} = {} <|eos|>",
    ],
)
def test_equations_between_markers_are_read(tmp_path, line):
    (tmp_path / "t.txt").write_text("".join(line.format(*row) + "\n" for row in SUMS))
    table = read_table(tmp_path / "t.txt")
    assert table.symbols == ("0", "1", "2", "3")
    assert table.results().flatten().tolist() == [c for *_, c in SUMS]


def test_a_marker_is_never_taken_for_a_missing_result(tmp_path):
    lines = [f"<|eos|> {a} + {b} = {c if a or b else ''} <|eos|>" for a, b, c in SUMS]
    (tmp_path / "t.txt").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"line 1: .* is not an equation"):
        read_table(tmp_path / "t.txt")
