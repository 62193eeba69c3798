"""One training step on one core: each engine beside stock PyTorch."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

import loky
import torch

from benchmarks.cases import CASES
from benchmarks.plain import plain_trainer
from benchmarks.stock import stock_trainer
from grokops import RunSpec
from grokops.engines import onednn
from grokops.engines.native.engine import NativeEngine
from grokops.engines.native.library import instruction_sets
from grokops.engines.torch_engine import TorchEngine
from grokops.training import worker

PLAIN, COMPILED = "stock, plain attention", "stock, torch.compile"
# Where there is AVX-512, these show what a processor without it would do.
NARROW, NARROW_PRODUCT = "stock, AVX2 only", "BLAS, AVX2 only"
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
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
    elif name == "plain":
        _train = plain_trainer(spec)
    elif name in (*PRODUCTS, NARROW_PRODUCT):
        matrix, product = torch.randn(SIDE, SIDE), PRODUCTS.get(name, torch.mm)
        _train = lambda steps: [product(matrix, matrix) for _ in range(steps)]  # noqa: E731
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
            stock = name.startswith(("stock", "plain"))
            environment = {"OMP_NUM_THREADS": "1"} if stock else worker.environment()
            environment |= ONLY_AVX2 if name in (NARROW, NARROW_PRODUCT) else {}
            pools[name] = stack.enter_context(loky.ProcessPoolExecutor(1, env=environment))
            pools[name].submit(prepare, name, spec).result()
        rounds = [
            [pool.submit(take_turn).result() for pool in pools.values()] for _ in range(ROUNDS)
        ]
    return dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def native_operations(spec: RunSpec) -> int:
    """The floating-point operations in the matrix products that the native step really does."""
    model, method = spec.model, spec.regularizer
    d, f, depth = model.width, model.feedforward, model.depth
    network = d * spec.task.vocabulary
    if model.kind == "transformer":
        network += depth * (2 * d * d + 4 * d * f) + (depth - 1) * 5 * d * d
    else:
        network += 2 * model.embedding * d + depth * d * d
    rows = model.traits.rows_per_example * model.hidden_layers
    penalty = rows * (d * d // 2 + 2 * d * method.d_star) if method else 0
    return 2 * spec.task.sizes[0] * (3 * network + penalty)


def report(case: str, spec: RunSpec) -> None:
    wide = "avx512" in instruction_sets()
    stock = ["stock", NARROW] if wide else ["stock"]
    if spec.regularizer:
        stock += [PLAIN, COMPILED] if spec.model.kind == "transformer" else [COMPILED]
    native = [f"native {isa}" for isa in instruction_sets()]
    products = [*PRODUCTS, NARROW_PRODUCT] if wide else [*PRODUCTS]
    seconds = compare(spec, [*products, *stock, "torch", *native])
    rates = {name: 2 * SIDE**3 / seconds.pop(name) for name in products}
    fastest = max(rates.values())
    print(f"\n{case}, GeomDR {'on' if spec.regularizer else 'off'}")
    print(f"  GFLOP/s: {'; '.join(f'{name} {rate / 1e9:.0f}' for name, rate in rates.items())}")
    print(f"  (times faster than: {'; '.join(stock)})")
    for name, step in seconds.items():
        ratios = " ".join(f"{seconds[other] / step:5.2f}×" for other in stock)
        line = f"  {name:24} {step * 1e3:7.1f} ms  {ratios}"
        if name in native:
            rate = rates.get(NARROW_PRODUCT, fastest) if name == "native avx2" else fastest
            line += f" {native_operations(spec) / step / rate:4.0%} of the product's rate"
        print(line, flush=True)


def main() -> None:
    for case, document in CASES.items():
        spec = RunSpec.model_validate(document)
        report(case, spec)
        if spec.model.kind == "mlp":
            report(case, spec.model_copy(update={"regularizer": None}))
