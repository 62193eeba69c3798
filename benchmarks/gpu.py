"""A GPU's batches: whether they agree with single runs, and their speed beside a stock loop.

Needs only torch, NumPy and pydantic, and no install. `python -m benchmarks.gpu` exits with 1 if a
batch disagrees, or if there is no GPU.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence

import torch

from benchmarks.cases import CASES
from benchmarks.stock import stock_trainer
from grokops import InputError, RunSpec
from grokops.engines.batched.engine import BatchedEngine
from grokops.engines.devices import processor, working_devices
from grokops.engines.torch_engine import TorchEngine
from grokops.specs.files import resolve_run

# After this no further batch size is timed, which leaves a minute of eight for the last.
DEADLINE_SECONDS = 420
# The runs of the batch that is checked. None is penalised for the first three steps.
VARIANTS = [
    {"regularizer": None},
    {"regularizer": {"start": 3}, "optimizer.lr": 3e-3},
    {"regularizer": {"start": 3, "d_star": 0, "layers": [1]}, "optimizer.weight_decay": 1},
    {"regularizer": {"start": 4, "normalize": True}},
]


def agrees(base: RunSpec, device: str) -> bool:
    """AdamW's first moment is a running mean of the gradient, so it shows an error in any step."""
    specs = [resolve_run(base, change | {"seed": seed}) for seed, change in enumerate(VARIANTS)]
    batch = BatchedEngine(specs, [None] * len(specs), device)
    alone, sound = [TorchEngine(spec, None) for spec in specs], True
    for phase in ("without a penalty", "with GeomDR"):
        began = time.perf_counter()
        batch.train(3)
        losses, errors = batch.evaluate().scores["test/loss"].cpu(), []
        seconds = time.perf_counter() - began
        for run, engine in enumerate(alone):
            engine.train(3)
            moment = engine.learner.packed[1]
            errors.append((batch.packed[1, run].cpu() - moment).norm() / moment.norm())
            errors.append(
                (losses[run] / engine.evaluate().scores["test/loss"][0] - 1).abs().float()
            )
        worst = torch.stack(errors).max().item()
        verdict = "agrees" if worst < 2e-3 else "DIFFERS"
        sound &= verdict == "agrees"
        print(f"  {phase}: {verdict}, off by {worst:.1e}; {seconds:.0f} s of set-up", flush=True)
    for notice in batch.notices:
        print(f"  {notice}")
    return sound


def steps_a_second(train: Callable[[int], None], steps: int, device: str) -> float:
    rates = []
    for _ in range(4):
        began = time.perf_counter()
        train(steps)
        torch.zeros(1, device=device).item()  # waits for the device
        rates.append(steps / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def check(
    device: str, modulus: int = 97, steps: int = 50, sizes: Sequence[int] = (25, 64, 5)
) -> bool:
    deadline, sound = time.monotonic() + DEADLINE_SECONDS, True
    print(f"\n{processor(device)}, torch {torch.__version__}")
    names = ("transformer-div", "mlp-add")
    specs = {name: resolve_run(CASES[name], {"task.modulus": modulus}) for name in names}
    for name, spec in specs.items():
        print(f"{name}: a batch against single runs on the CPU", flush=True)
        sound &= agrees(spec, device)
    stock = {
        name: steps_a_second(stock_trainer(s, device), steps, device) for name, s in specs.items()
    }
    for runs in sizes:
        for name, spec in specs.items():
            if time.monotonic() > deadline:
                print(f"{name}, {runs} runs: not timed, as the time is up")
                continue
            seeded = [spec.model_copy(update={"seed": seed}) for seed in range(runs)]
            try:
                engine = BatchedEngine(seeded, [None] * runs, device)
                rate = runs * steps_a_second(engine.train, steps, device)
            except torch.OutOfMemoryError:
                print(f"{name}, {runs} runs: out of memory")
                continue
            line = f"{name}, {runs} runs, GeomDR on: {rate:.0f} run-steps/s"
            print(f"{line}, {rate / stock[name]:.1f}× stock's {stock[name]:.0f}", flush=True)
    return sound


def main() -> bool:
    try:
        device = working_devices("cuda")[0]
    except InputError as error:
        print(f"\nThe batched engine is not checked: {error}")
        return False
    return check(device)


if __name__ == "__main__":
    sys.exit(not main())
