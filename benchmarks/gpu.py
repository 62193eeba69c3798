"""A GPU's batches: whether they agree with single runs, and their speed beside one run at a time.

Needs only torch, NumPy and pydantic, and no install. `python -m benchmarks.gpu` exits with 1 if a
batch disagrees, if it ran uncompiled or without a CUDA graph, or if there is no GPU. Names after
the command, such as `nanda`, pick the cases.
"""

import statistics
import sys
import time
from collections.abc import Callable, Mapping

import torch

from benchmarks.cases import NETWORKS
from benchmarks.stock import stock_trainer
from grokops import InputError, RunSpec
from grokops.engines.batched.engine import BatchedEngine
from grokops.engines.devices import processor, working_devices
from grokops.engines.torch_engine import TorchEngine
from grokops.specs.files import resolve_run

NAMES = ("transformer-div", "mlp-add", "nanda", "power", "gromov", "parity")
# The runs of a batch with GeomDR take these in turn. None is penalised for the first three steps.
VARIANTS = [
    {"regularizer": None},
    {"regularizer": {"start": 3}, "optimizer.lr": 3e-3},
    {"regularizer": {"start": 3, "d_star": 0, "layers": [1]}, "optimizer.weight_decay": 1},
    {"regularizer": {"start": 4, "normalize": True}},
]


def case(name: str, overrides: Mapping[str, object]) -> RunSpec:
    return resolve_run(NETWORKS[name].document(), overrides)


def agrees(base: RunSpec, runs: int, device: str) -> bool:
    """Compare a batch's first and last two runs with the same runs trained alone on the CPU."""
    variants = VARIANTS if base.regularizer else [{}]
    specs = [resolve_run(base, variants[i % len(variants)] | {"seed": i}) for i in range(runs)]
    batch, sound = BatchedEngine(specs, [None] * runs, device), True
    alone = {run % runs: TorchEngine(specs[run], None) for run in (0, 1, -2, -1)}
    # Adam's first moment is a running mean of the gradient, so it shows an error in any step.
    # Under SGD the weights do.
    row = 0 if base.optimizer.kind == "sgd" else 1
    for phase in ("without a penalty", "with GeomDR")[: 2 if base.regularizer else 1]:
        began = time.perf_counter()
        batch.train(3)
        losses, errors = batch.evaluate().scores["test/loss"], []
        seconds = time.perf_counter() - began
        for run, engine in alone.items():
            before = engine.learner.packed.clone()
            engine.train(3)
            found, true = batch.packed[row, run].cpu(), engine.learner.packed[row]
            errors.append(float((found - true).norm() / (true - before[row]).norm()))
            errors.append(abs(float(losses[run] / engine.evaluate().scores["test/loss"][0]) - 1))
        worst = torch.tensor(errors).max().item()
        verdict = "agrees" if worst < 2e-3 else "DIFFERS"
        sound &= verdict == "agrees"
        print(f"  {phase}: {verdict}, off by {worst:.1e}; {seconds:.0f} s of set-up", flush=True)
    return is_fastest_form(batch) and sound


def is_fastest_form(batch: BatchedEngine) -> bool:
    """An engine has notices only if it fell back to an uncompiled step, or to no graph."""
    for notice in batch.notices:
        print(f"  FELL BACK: {notice}")
    return not batch.notices


def steps_a_second(train: Callable[[int], None], steps: int, device: str) -> float:
    rates = []
    for _ in range(4):
        began = time.perf_counter()
        train(steps)
        torch.zeros(1, device=device).item()  # waits for the device
        rates.append(steps / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def check(specs: Mapping[str, RunSpec], device: str, runs: int = 32, steps: int = 50) -> bool:
    sound = True
    print(f"\n{processor(device)}, torch {torch.__version__}")
    for name, spec in specs.items():
        print(f"{name}, {runs} runs", flush=True)
        sound &= agrees(spec, runs, device)
        if spec.model.traits.is_papers:
            peer, train = "a stock loop", stock_trainer(spec, device)
        else:
            peer, train = "a run alone", TorchEngine(spec, None, device).train
        alone = steps_a_second(train, steps, device)
        seeded = [spec.model_copy(update={"seed": seed}) for seed in range(runs)]
        batch = BatchedEngine(seeded, [None] * runs, device)
        rate = runs * steps_a_second(batch.train, steps, device)
        print(
            f"  {rate:.0f} run-steps/s, {rate / alone:.1f}× the {alone:.0f} of {peer}", flush=True
        )
        sound = sound and is_fastest_form(batch)
    return sound


def main(names: tuple[str, ...] = NAMES) -> bool:
    if unknown := [name for name in names if name not in NETWORKS]:
        print(f"There is no case {unknown[0]}; the cases are {', '.join(NETWORKS)}.")
        return False
    try:
        specs = {name: case(name, {}) for name in names}
        device = working_devices("cuda")[0]
    except InputError as error:
        print(f"\nThe batched engine is not checked: {error}")
        return False
    return check(specs, device)


if __name__ == "__main__":
    sys.exit(not main(tuple(sys.argv[1:]) or NAMES))
