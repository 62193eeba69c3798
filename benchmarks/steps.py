"""One training step with GeomDR on, on one core: each engine beside stock PyTorch."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

import loky
import torch

from benchmarks.stock import stock_trainer
from grokops import RunSpec
from grokops.training import onednn, worker
from grokops.training.native.engine import NativeEngine
from grokops.training.native.library import instruction_sets
from grokops.training.torch_engine import TorchEngine

ON = {"start": 0, "ramp": 0}
CASES = {
    "transformer-div": {"regularizer": ON},
    "transformer-perm": {"task": {"name": "perm"}, "regularizer": ON | {"d_star": 16}},
    "mlp-add": {"task": {"name": "add"}, "model": {"kind": "mlp"}, "regularizer": ON},
}
PLAIN, COMPILED = "stock, plain attention", "stock, torch.compile"
# This core's pace is that of the faster library, on square matrices of this side.
PRODUCTS, SIDE = {"BLAS": torch.mm, "oneDNN": onednn.product}, 1024
ROUNDS, TURN_SECONDS = 15, 0.25
_train: Callable[[int], object]


def prepare(name: str, spec: RunSpec) -> None:
    global _train
    torch.set_num_threads(1)
    if name.startswith("stock"):
        # On two tokens, torch's default attention kernel can be far slower than its plain one.
        torch.backends.cuda.enable_flash_sdp(name != PLAIN)  # which governs the CPU's as well
        _train = stock_trainer(spec, compiled=name == COMPILED)
    elif name in PRODUCTS:
        matrix = torch.randn(SIDE, SIDE)
        _train = lambda steps: [PRODUCTS[name](matrix, matrix) for _ in range(steps)]  # noqa: E731
    else:
        torch.set_flush_denormal(True)
        isa = name.removeprefix("native ")
        _train = (
            TorchEngine(spec, None) if name == "torch" else NativeEngine(spec, None, isa)
        ).train
    _train(3)


def take_turn() -> float:
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < TURN_SECONDS:
        _train(1)
        steps += 1
    return elapsed / steps


def compare(spec: RunSpec, names: list[str]) -> dict[str, float]:
    """Median seconds a step. Each contender has a process, and they take turns."""
    with ExitStack() as stack:
        pools = {}
        for name in names:
            # Stock PyTorch gets the stock allocator; the engines get what a worker gets.
            stock = name.startswith("stock")
            environment = {"OMP_NUM_THREADS": "1"} if stock else worker.environment()
            pools[name] = stack.enter_context(loky.ProcessPoolExecutor(1, env=environment))
            pools[name].submit(prepare, name, spec).result()
        rounds = [
            [pool.submit(take_turn).result() for pool in pools.values()] for _ in range(ROUNDS)
        ]
    return dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def native_operations(spec: RunSpec) -> int:
    """The floating-point operations in the native step's matrix products."""
    assert spec.regularizer
    d, f, depth = spec.model.width, spec.model.feedforward, spec.model.depth
    network = depth * (2 * d * d + 4 * d * f) + (depth - 1) * 5 * d * d + d * spec.task.vocabulary
    penalty = depth * 2 * (d * d + 2 * d * spec.regularizer.d_star)
    return 2 * spec.task.sizes[0] * (3 * network + penalty)


def main() -> None:
    for case in CASES:
        spec = RunSpec.model_validate(CASES[case])
        transformer = spec.model.kind == "transformer"
        stock = ["stock", PLAIN, COMPILED] if transformer else ["stock", COMPILED]
        native = [f"native {isa}" for isa in instruction_sets() if transformer]
        seconds = compare(spec, [*PRODUCTS, *stock, "torch", *native])
        rate = 2 * SIDE**3 / min(map(seconds.pop, PRODUCTS))
        print(f"\n{case}, GeomDR on; this core's matrix product: {rate / 1e9:.0f} GFLOP/s")
        print(f"  (times faster than: {'; '.join(stock)})")
        for name, step in seconds.items():
            ratios = " ".join(f"{seconds[other] / step:5.2f}×" for other in stock)
            line = f"  {name:24} {step * 1e3:7.1f} ms  {ratios}"
            if name in native:
                line += f" {native_operations(spec) / step / rate:4.0%} of the product's rate"
            print(line, flush=True)
