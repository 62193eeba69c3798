import itertools

import numpy as np
import pytest

from grokops.specs.task import TaskSpec
from grokops.tasks import splits

P = 13


def divide(x, y):
    return next(z for z in range(P) if z * y % P == x) if y else None


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("add", lambda x, y: x + y),
        ("sub", lambda x, y: x - y),
        ("mul", lambda x, y: x * y),
        ("div", divide),
        ("div_or_sub", lambda x, y: divide(x, y) if y % 2 else x - y),
        ("squares", lambda x, y: x * x + y * y),
        ("quadratic", lambda x, y: x * x + x * y + y * y),
        ("quadratic_x", lambda x, y: x * x + x * y + y * y + x),
        ("cubic", lambda x, y: x * x * x + x * y),
        ("cubic_y", lambda x, y: x * x * x + x * y * y + y),
    ],
)
def test_arithmetic(name, rule):
    expected = [[-1 if rule(x, y) is None else rule(x, y) % P for y in range(P)] for x in range(P)]
    assert TaskSpec(name=name, modulus=P).plugin().results().tolist() == expected


def compose(*permutations):
    first, *rest = permutations
    return tuple(first[i] for i in compose(*rest)) if rest else first


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("perm", compose),
        ("perm_conjugate", lambda x, y: compose(x, y, tuple(np.argsort(x)))),
        ("perm_sandwich", lambda x, y: compose(x, y, x)),
    ],
)
@pytest.mark.parametrize("degree", [3, 4])
def test_permutations(name, rule, degree):
    group = sorted(itertools.permutations(range(degree)))
    expected = [[group.index(rule(x, y)) for y in group] for x in group]
    assert TaskSpec(name=name, degree=degree).plugin().results().tolist() == expected


@pytest.mark.parametrize(
    ("name", "train", "test"), [("add", 2822, 6587), ("div", 2793, 6519), ("perm", 4320, 10080)]
)
def test_the_papers_splits_cover_every_example_once(name, train, test):
    parts = splits(TaskSpec(name=name))
    assert [len(part.labels) for part in parts.values()] == [train, test]
    assert len({tuple(pair) for part in parts.values() for pair in part.inputs}) == train + test


def test_validation_comes_out_of_the_test_set():
    plain, held = splits(TaskSpec()), splits(TaskSpec(validation_fraction=0.25))
    assert np.array_equal(plain["train"].inputs, held["train"].inputs)
    assert len(held["val"].inputs) == 6519 // 4
    together = sorted(held["val"].inputs.tolist() + held["test"].inputs.tolist())
    assert together == plain["test"].inputs.tolist()


def test_the_train_count_rounds_down_from_the_exact_decimal():
    assert TaskSpec(name="add", modulus=10, train_fraction=0.29).sizes == (29, 0, 71)
