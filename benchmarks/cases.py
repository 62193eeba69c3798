"""The runs that are timed, each as the words that follow `grokops run`."""

from pathlib import Path
from typing import NamedTuple

from grokops.specs.files import read_toml
from grokops.specs.overrides import Document, override, parse_overrides

ROOT = Path(__file__).parent.parent


class Case(NamedTuple):
    steps: int  # enough for some seconds of training
    words: str  # paths are relative to the repository

    def document(self) -> Document:
        """Return the spec that the words describe, before its defaults are filled in."""
        words = self.words.split()
        has_preset = words and "=" not in words[0]
        preset = read_toml(ROOT / f"presets/{words.pop(0)}.toml") if has_preset else {}
        return override(preset, parse_overrides(words))


GEOMDR = "regularizer.start=0 regularizer.ramp=0"  # at full strength from the first step
MLP = "task.name=add model.kind=mlp"

# These are timed beside the peers.
NETWORKS = {
    "transformer-div": Case(500, GEOMDR),
    "transformer-div-baseline": Case(500, ""),
    "transformer-perm": Case(100, f"task.name=perm {GEOMDR} regularizer.d_star=16"),
    "mlp-add": Case(200, f"{MLP} {GEOMDR}"),
    "mlp-add-baseline": Case(200, MLP),
    "nanda": Case(100, "nanda"),
    "power": Case(100, "power"),
    "gromov": Case(100, "gromov"),
    "parity": Case(3000, "parity"),
    # No engine is tuned to the sizes below, and none should be: they stand for a user's own.
    "transformer-small": Case(
        3000, f"task.modulus=29 model.width=24 model.heads=3 model.feedforward=40 {GEOMDR}"
    ),
    "transformer-large": Case(
        50, f"task.modulus=71 model.width=144 model.heads=6 model.feedforward=400 {GEOMDR}"
    ),
    "mlp-small": Case(2000, f"{MLP} task.modulus=29 model.width=56 {GEOMDR}"),
    "mlp-large": Case(50, f"{MLP} task.modulus=71 model.width=360 {GEOMDR}"),
    "decoder-small": Case(1000, "nanda task.modulus=29 model.width=40 model.feedforward=160"),
    "decoder-large": Case(
        50,
        "nanda task.modulus=53 model.width=192 model.depth=2 model.feedforward=768 "
        "model.params.norm=pre",
    ),
}
# Each changes one thing in `transformer-div-baseline`, and is timed beside it.
IDEAS = {
    "own-task": Case(500, "task.name=benchmarks/plugins.py:Division"),
    "own-penalty": Case(500, "regularizer.kind=benchmarks/plugins.py:Shrink"),
    "own-loss": Case(500, "loss.kind=benchmarks/plugins.py:Smoothed"),
    "own-optimiser": Case(500, "optimizer.kind=benchmarks/plugins.py:SignMomentum"),
    "own-transform": Case(500, "regularizer.kind=benchmarks/plugins.py:Clip"),
    "own-constraint": Case(500, "regularizer.kind=examples/own_constraint.py:Leash"),
    "own-model": Case(100, "model.kind=benchmarks/plugins.py:PlainTransformer"),
    "muon": Case(500, "optimizer.kind=muon"),
    "geomdr-sample": Case(500, f"{GEOMDR} regularizer.sample=0.1"),
}
CASES = {name: case.document() for name, case in NETWORKS.items()}
