"""A class from a script or a notebook keeps its hash, and trains as it was given or not at all."""

import linecache
import sys
from types import ModuleType

import pytest
import torch

import grokops
from grokops.specs.files import resolve_run

HEAD = """
import dataclasses, enum, functools, math, re, typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Optional, Union
import numpy as np, pydantic, torch, torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
import grokops
"""

# Each of these defines `Mine`, a loss unless its name says otherwise. Never edit one: the hashes
# below are what release 0.1.0 gave them on Python 3.11.
RELEASED = {
    "a local annotation": """
class Mine(grokops.Loss):
    def loss(self, z, y):
        total: Tensor = F.cross_entropy(z, y, reduction="none")
        unset: Optional[Path]
        self.__dict__["x"]: Sequence = ()
        return total
""",
    "annotated arguments and fields": """
LIMIT, Path = 4, 3
class Mine(grokops.Loss):
    power: Annotated[float, Field(le=LIMIT)] = 2.0
    mode: Literal["a", "b"] = "a"
    floor: Union[float, None] = None
    Path: ClassVar[int] = 1
    def loss(self, z: Tensor, /, y: "np.ndarray", *a: Sequence, k: Path = 1, **o: Callable):
        def inner(h: nn.Module) -> typing.Any:
            return h
        return inner(z).sum(1) ** self.power
""",
    "comprehensions": """
i, k, SIZES = 7, 8, (1, 2)
class Mine(grokops.Loss):
    SQUARES: ClassVar[list] = [k * k for k in SIZES]
    def loss(self, z, y):
        by_size = {k: {k + n for n in SIZES} for k in SIZES}
        return sum([z[:, i] for i in by_size]) * i
""",
    "helper classes": """
class Kind(enum.Enum):
    SOFT = 1
    HARD = 2
class Pair(NamedTuple):
    low: float = 0.0
@dataclasses.dataclass(frozen=True)
class Sizes:
    width: int = 3
    rest: list = dataclasses.field(default_factory=lambda: [1])
class Options(pydantic.BaseModel):
    scale: float = 2.0
class Flip(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x
    @staticmethod
    def backward(context, g):
        return -g
class Mine(grokops.Loss):
    kind: Kind = Kind.SOFT
    options: Options = Options()
    _calls: int = 0
    @pydantic.field_validator("kind")
    @classmethod
    def check(cls, kind):
        return kind
    @property
    def low(self):
        return Pair().low
    @functools.cached_property
    def width(self):
        return Sizes().width
    def loss(self, z, y):
        return Flip.apply(z).sum(1)
""",
    "decorators and objects": """
FILE, TABLE = Path("data.csv"), {"a": [1, (2.5, None)]}
def twice(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return 2 * function(*arguments)
    return wrapper
@torch.no_grad()
def largest(z, floor=-math.inf):
    return z.max()
@torch.compile
def quick(z):
    return z + 1
biggest = largest
class Block(nn.Module):
    WEIGHTS, GRID = torch.arange(3.0), np.linspace(0, 1, 3)
    PATTERN = re.compile("a+")
    def __init__(self, act=nn.GELU(), norm=functools.partial(nn.LayerNorm, eps=1e-3)):
        super().__init__()
    @staticmethod
    @functools.cache
    def table(n):
        return TABLE, FILE
class Mine(grokops.Loss):
    @twice
    def loss(self, z, y):
        return Block and quick(z).sum(1) - biggest(z)
""",
    "an optimizer that has been used": """
class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3):
        super().__init__(params, {"lr": lr})
    @torch.no_grad()
    def step(self, closure=None):
        for weight in self.param_groups[0]["params"]:
            weight -= self.defaults["lr"] * weight.grad
Mine([torch.zeros(1)])
""",
}
RELEASED_HASHES = {
    "a local annotation": "551219ee0ee4a83f",
    "annotated arguments and fields": "3d5415299f2f2ee9",
    "comprehensions": "32676b8af9a3bdf6",
    "helper classes": "5146fc9428a740eb",
    "decorators and objects": "c4473b830789b67e",
    "an optimizer that has been used": "4b9770906da9fa13",
}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs a text as `python script.py` would, and returns its variables."""

    def run(text):
        (path := tmp_path / "script.py").write_text(text, encoding="utf-8")
        linecache.checkcache(str(path))
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        main.__file__ = str(path)
        exec(compile(text, path, "exec"), vars(main))
        return main

    return run


def value_of(loss):
    """What the class that would train makes of a logit of 1."""
    spec = resolve_run({"loss": loss}, {})
    return spec.loss.plugin().loss(torch.ones(1, 1), None).item()


@pytest.mark.parametrize("name", RELEASED)
def test_a_class_has_the_hash_that_the_release_gave_it(script, name):
    section = "optimizer" if "optimizer" in name else "loss"
    spec = grokops.RunSpec(**{section: script(HEAD + RELEASED[name]).Mine})
    assert spec.spec_hash == RELEASED_HASHES[name]


NEW_SYNTAX = """
lazy import colorsys
lazy from statistics import fmean as mean
import grokops
type Share = float
type Rows[T] = list[T]
SHARES = frozendict(low=1.0, more=(frozendict(high=5.0),))
def first[T](rows: Rows[T]) -> T:
    return rows[0]
class Mine(grokops.Loss):
    share: Share = 2
    def loss(self, z, y):
        grey = first(colorsys.hsv_to_rgb(0, 0, 7))
        scale = mean([SHARES["low"], SHARES["more"][0]["high"]])
        return z * self.share * scale * grey * len(frozendict(a=f"{"\\n".join("ab")}"))
"""


def test_the_newer_syntax_is_accepted(script):
    mine = script(NEW_SYNTAX).Mine
    before = grokops.RunSpec(loss=mine).spec_hash
    assert value_of(mine) == mine().loss(1, None) == 2 * 3 * 7
    assert grokops.RunSpec(loss=mine).spec_hash == before  # now that the imports have happened


def factory(body):
    """`Mine` is made with a share of 2, and then the global of that name becomes 5."""
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    return f"""{HEAD}
def make(share, act=math.sqrt):
    class Mine(grokops.Loss):
{lines}
    return Mine
Mine, share, act = make(2.0), 5.0, math.exp
"""


USES_X = "\ndef loss(self, z, y): return z * self.x"


@pytest.mark.parametrize("later", ["", "del share", "share = torch.ones(1)"])
def test_a_field_keeps_the_value_that_it_was_defined_with(script, later):
    assert value_of(script(factory("x: float = share" + USES_X) + later).Mine) == 2


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ("x: float = Field(share, ge=0)" + USES_X, "Mine.x is 2.0"),
        ("x: ClassVar = torch.ones(2) * share" + USES_X, "Mine.x is tensor"),
        ("_x: float = 2 * share\ndef loss(self, z, y): return z", "Mine._x is 4.0"),
        ("def loss(self, z, y, x=share): return z * x", "Mine.loss.x is 2.0"),
        ("def loss(self, z, y, *, f=act): return z * f(4)", "Mine.loss.f is .*sqrt"),
        ("@staticmethod\ndef f(x=share): pass" + USES_X, "Mine.f.x is 2.0"),
    ],
)
def test_a_class_that_its_text_would_not_give_is_refused(script, body, place):
    with pytest.raises(grokops.InputError, match=place):
        value_of(script(factory(body)).Mine)
