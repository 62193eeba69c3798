"""Run-steps a second on a CUDA GPU: batches of runs beside a stock loop over one."""

import statistics
import time
from collections.abc import Callable

import torch

from benchmarks.steps import CASES
from benchmarks.stock import stock_trainer
from grokops import RunSpec
from grokops.training.batched import BatchedEngine

STEPS = 100


def steps_a_second(train: Callable[[int], None]) -> float:
    rates = []
    for _ in range(6):
        began = time.perf_counter()
        train(STEPS)
        torch.cuda.synchronize()
        rates.append(STEPS / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def main() -> None:
    if not torch.cuda.is_available():
        print("\nNo CUDA GPU here: the batched engine is not timed.")
        return
    for case in ("transformer-div", "mlp-add"):
        spec = RunSpec.model_validate(CASES[case])
        stock = steps_a_second(stock_trainer(spec, "cuda"))
        print(f"\n{case}, GeomDR on, {torch.cuda.get_device_name()}, torch {torch.__version__}")
        print(f"  stock, 1 run  {stock:7.0f} run-steps/s")
        for runs in (25, 5, 64):
            began = time.perf_counter()
            specs = [spec.model_copy(update={"seed": seed}) for seed in range(runs)]
            engine = BatchedEngine(specs, [None] * runs, "cuda")
            setup = time.perf_counter() - began
            rate = runs * steps_a_second(engine.train)
            line = f"  {runs:2} runs       {rate:7.0f} run-steps/s {rate / stock:5.1f}× stock"
            print(f"{line}, after {setup:.1f} s of set-up", flush=True)
