"""Compiling the gradient of a stack of runs, and capturing a step as a CUDA graph.

One run's gradient is first traced down to torch's basic operations. The compiler then sees only
those, however the model was written, and the few that suit a stack of runs badly are replaced.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map

from grokops.engines.batched.program import Program
from grokops.methods.geomdr import leading_projector, purify

Step = Callable[[], None]
aten = torch.ops.aten
_SHORT = 8  # a side of a matrix up to this long is too short for a GPU's matrix kernels
_PIECE = 384  # about how many terms of a long sum one block of GPU threads takes


def is_wanted(device: str) -> bool:
    return device.startswith("cuda")


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    # `vmap` fixes the number of runs as it is traced, so each shape is compiled separately.
    return torch.compile(function, fullgraph=True, dynamic=False)


def stacked_gradient(program: Program, *arguments: Any) -> Callable[..., Tensor]:
    """Return `program.gradient`, compiled for stacks of runs like those in `arguments`."""

    def one_run(arguments: tuple[Any, ...]) -> Tensor:
        return program.gradient(*arguments, projector=_projector)

    trace = make_fx(one_run, _REPLACEMENTS, tracing_mode="fake", _allow_non_fake_inputs=True)
    graph = trace(tree_map(lambda stack: stack[0].clone(), arguments))
    return _compile(lambda *stacks: torch.vmap(graph)(stacks))


def capture(step: Step, device: str) -> Step:
    """Return the step as a CUDA graph, which needs one launch and no round trip to the host."""
    if not device.startswith("cuda"):
        return step
    stream, graph = _capturing_stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(device))
    # The outer block restores the caller's stream even if the capture fails.
    with torch.cuda.stream(stream):
        step()  # libraries set themselves up for each stream, which a capture does not allow
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    torch.cuda.current_stream(device).wait_stream(stream)
    return graph.replay


@functools.cache  # cuBLAS keeps a workspace for every stream that it has met
def _capturing_stream(device: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


# The projector is one operation in the trace. Its rounds are all alike, so only a few of them need
# to be compiled.
@torch.library.custom_op("grokops::leading_projector", mutates_args=())
def _projector(covariances: Tensor, ranks: Tensor) -> Tensor:
    found = leading_projector(covariances.flatten(0, -3), ranks.flatten(), _compiled_purify())
    return found.view(covariances.shape)


_projector.register_fake(lambda covariances, _: covariances.new_empty(covariances.shape))
_projector.register_vmap(
    lambda _, axes, *stacks: (_projector(*map(torch.movedim, stacks, axes, (0, 0))), 0)
)


@functools.cache
def _compiled_purify() -> Callable[[Tensor, Tensor], Tensor]:
    return _compile(purify)


def _product(a: Tensor, b: Tensor) -> Any:
    """Return a @ b with a long sum cut into pieces, as in the gradient of a small weight matrix.

    Otherwise each run's sum over the examples would fall to a single block of GPU threads.
    """
    (rows, terms), columns = a.shape, b.shape[1]
    if terms < 4 * _PIECE or rows * columns > 128 * 128:
        return NotImplemented
    usual = terms // _PIECE
    counts = range(usual // 2, 2 * usual)
    pieces = min(counts, key=lambda count: (terms % count != 0, abs(count - usual)))
    a = a.T
    if padding := -terms % pieces:
        a, b = (F.pad(factor, (0, 0, 0, padding)) for factor in (a, b))
    return (a.reshape(pieces, -1, rows).mT @ b.reshape(pieces, -1, columns)).sum(0)


def _small_products(a: Tensor, b: Tensor) -> Any:
    """Return many tiny products, as in attention over a few tokens, as sums that can be fused."""
    if sorted((*a.shape[1:], b.shape[2]))[1] > _SHORT:
        return NotImplemented
    return (a[..., None] * b[:, None]).sum(2)


def _along(index: Tensor, axis: int, shape: torch.Size) -> Tensor:
    sizes = [1] * len(shape)
    sizes[axis] = -1
    return index.long().reshape(sizes).expand(shape)


def _index_add(into: Tensor, axis: int, index: Tensor, rows: Tensor, alpha: float = 1) -> Tensor:
    """`vmap` would loop over the runs for `index_add`, and needs no loop for `scatter_add`."""
    return into.scatter_add(axis, _along(index, axis, rows.shape), rows * alpha)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _product,
    aten.bmm.default: _small_products,
    aten.index_add.default: _index_add,
}
