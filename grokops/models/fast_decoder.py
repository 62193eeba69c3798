"""The decoder's fast form, which computes the same function with less arithmetic.

The residual stream is a table of rows, and an index says which row each example has at each
position. Examples share a row where they must agree:

- Before the first block, a row depends only on a token and its position.
- After it, the rows of `a` and `a op` still depend only on a, because attention is causal.
- The last block has only the rows at `=`.

Matrices with nothing between them are also multiplied into one. Each of these savings is taken only
where a count of rows or multiplications favours it, so the sizes alone decide how a step rounds.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from grokops.models.layers import is_eager_on_cpu
from grokops.models.picks import Picks, check_tokens

if TYPE_CHECKING:
    from grokops.models.decoder import Block, DecoderNetwork

# Takes a block, its input h and that input as attention reads it, x. Returns the residual stream
# and the heads' outputs, both as (output rows, width).
Attend = Callable[["Block", Tensor, Tensor], tuple[Tensor, Tensor]]
# Takes a matrix M and a bias b, and returns M h + b for each example, or h itself if both are None.
Project = Callable[[Tensor | None, Tensor | None], Tensor]

_MANY_ENTRIES = 2**16  # on a smaller stream, the calls of a shortcut cost more than it saves
_FEW_POSITIONS = 8  # with more, torch's attention kernel is quicker than picking rows
_PICK_COST = 6  # a multiplication with a picked row takes as long as so many in a matrix product


class FastPass:
    """One forward pass of n examples.

    `h` is the residual stream, (rows, width), and `x` is that stream as attention reads it. `index`
    is (examples, positions), or None if every example has rows of its own, in order. Each way to
    attend moves the index on from a block's input to its output.
    """

    def __init__(self, network: "DecoderNetwork", inputs: Tensor) -> None:
        self.network, self.inputs, self.n = network, inputs, len(inputs)
        self.index: Tensor | None = None
        self.positions, width = network.position.shape
        vocabulary = network.embedding.num_embeddings
        # The hooks of `model.hidden` need every submodule to be called, and from `out` on with
        # rows for each example. The counts that decide on a shortcut hold only for a CPU.
        hooked = any(module._forward_hooks for module in network.modules())
        is_large = self.n * self.positions * width >= _MANY_ENTRIES
        self.shortcuts = is_large and is_eager_on_cpu(inputs) and not hooked
        self.by_token = vocabulary < self.n or hooked
        # To share prefixes, made-up examples come first, one for each a. They own `a` and `a op`.
        has_prefixes = len(network.blocks) > 1 and self.positions <= _FEW_POSITIONS
        self.made_up = vocabulary if self.shortcuts and self.by_token and has_prefixes else 0

    def activations(self, with_hidden: bool) -> tuple[Tensor, list[Tensor]]:
        """Return the logits, and the hidden layers if they are wanted."""
        network, hidden = self.network, []
        *earlier, last = cast("list[Block]", network.blocks)
        h = self._token_table() if self.by_token else network.embedded(self.inputs).flatten(0, 1)
        for block in earlier:
            h = block(h, self._attend_by_prefix if self.made_up else self._attend_in_kernel)
            if with_hidden:
                hidden.append(self._of_examples(h))
        if self.shortcuts and not network.has_norms:
            project = self._projector(last, h)
            inner = project(last.up.weight, last.up.bias).relu_()
            classes, width = network.classifier.weight.shape
            if not with_hidden and classes * (width + self.n) < width * self.n:
                return self._merged_logits(last, project, inner), []
            h = project(None, None) + last.down(inner)
        else:
            h = last(h, self._attend_at_end)
        return network.classifier(network.norm(h)), [*hidden, h] if with_hidden else []

    def _token_table(self) -> Tensor:
        """Return a row for each token at each position that it can take. Row 0 is `=`."""
        network, length, device = self.network, self.inputs.shape[1], self.inputs.device
        check_tokens(self.inputs, network.embedding.num_embeddings)
        markers = network.markers.weight[:1] + network.position[-1:]
        if network.stride == 2:
            markers = torch.cat([markers, network.markers.weight[1:] + network.position[1:-1:2]])
        tokens = network.embedding.weight[:, None] + network.position[: -1 : network.stride]
        made_up = torch.arange(self.made_up, device=device)[:, None].expand(-1, length)
        inputs, order = torch.cat([made_up, self.inputs]), torch.arange(length, device=device)
        self.index = inputs.new_zeros(len(inputs), self.positions)
        self.index[:, : -1 : network.stride] = len(markers) + length * inputs + order
        if network.stride == 2:
            self.index[:, 1:-1:2] = order[1:]
        return torch.cat([markers, tokens.flatten(0, 1)])

    def _of_examples(self, table: Tensor) -> Tensor:
        """Return every example's own rows, (n · positions, ...)."""
        if self.index is None:
            return table
        return table.index_select(0, self.index[self.made_up :].flatten())

    def _attend_in_kernel(self, block: "Block", h: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Attend at every position of every example, with torch's kernel."""
        h, q, k, v = map(self._of_examples, (h, block.query(x), block.key(x), block.value(x)))
        self.index = None
        shape = (self.n, self.positions, block.heads, -1)
        q, k, v = (rows.view(shape).transpose(1, 2) for rows in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return h, mixed.transpose(1, 2).reshape_as(h)

    def _attend_by_prefix(self, block: "Block", h: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Attend at `a` and `a op` for the made-up examples, and after that for the real ones."""
        assert self.index is not None
        shared = min(self.network.stride, self.positions - 1)
        computed = torch.zeros_like(self.index, dtype=torch.bool)
        computed[: self.made_up, :shared] = computed[self.made_up :, shared:] = True
        # Each output row continues one row of the input, its own, and sees its example's rows.
        example, position = computed.nonzero(as_tuple=True)
        own, seen = self.index[example, position], self.index.index_select(0, example)
        self.index = computed.flatten().cumsum(0).view_as(computed) - 1
        self.index[self.made_up :, :shared] = self.index[self.inputs[:, 0], :shared]

        # From here on a row is one head's part of a row.
        heads, size = block.heads, x.shape[1] // block.heads
        q = block.query(x).index_select(0, own).view(-1, size)
        k, v = block.key(x).view(-1, size), block.value(x).view(-1, size)
        picks = Picks((seen[:, None] * heads + torch.arange(heads)[:, None]).flatten(0, 1), len(k))
        future = h.new_full((self.positions, self.positions), -torch.inf).triu(1)
        mask = future.index_select(0, position.repeat_interleave(heads))
        mixed = picks.mix(_softmax(picks.dots(q, k) * size**-0.5 + mask), v)
        return h.index_select(0, own), mixed.view(len(own), -1)

    def _attend_at_end(self, block: "Block", h: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Attend only at `=`."""
        shape = (self.n, self.positions, block.heads, -1)
        if self.index is not None and not self.made_up:  # the only block, on the token table
            h, weights = h[:1], _pattern_by_token(block, x, self.index)[..., None]
        elif self.shortcuts:
            index = self._of_examples(torch.arange(len(h))).view(self.n, -1)
            return h.index_select(0, index[:, -1]), _attention_to_inputs(block, x, index)
        else:
            at_end = slice(self.positions - 1, None, self.positions)
            q, k = block.query(x[at_end]), block.key(x).view(shape)
            scores = (q.view_as(k[:, :1]) * k).sum(-1, keepdim=True) * k.shape[-1] ** -0.5
            h, weights = h[at_end], scores.softmax(1)
        return h, (weights * self._of_examples(block.value(x)).view(shape)).sum(1).flatten(1)

    def _projector(self, block: "Block", h: Tensor) -> Project:
        """Return the linear maps of the stream after attention, for a last block without norms."""
        (rows, width), picks = h.shape, self.n * block.heads * (self.positions - 1)
        table_is_cheaper = (rows + width) * width + _PICK_COST * picks < self.n * width
        if len(self.network.blocks) == 1 and self.index is not None and table_is_cheaper:
            return _projector_by_table(block, h, self.index)
        at_end, mixed = self._attend_at_end(block, h, h)
        stream = at_end + block.out(mixed)
        return lambda matrix, bias: stream if matrix is None else F.linear(stream, matrix, bias)

    def _merged_logits(self, block: "Block", project: Project, inner: Tensor) -> Tensor:
        """Return C (h + D inner + b) as (C h + C b) + (C D) inner, where C is the classifier."""
        classifier, down = self.network.classifier.weight, block.down
        direct = project(classifier, None if down.bias is None else classifier @ down.bias)
        return direct + F.linear(inner, classifier @ down.weight)


def _softmax(scores: Tensor) -> Tensor:
    """Return the softmax of each row. torch is quicker along columns if the rows are short."""
    return scores.T.softmax(0).T


def _pattern_by_token(block: "Block", x: Tensor, index: Tensor) -> Tensor:
    """Return the attention of `=`, (n, positions, heads), where x is the token table."""
    k = block.key(x).view(len(x), block.heads, -1)
    scores: Tensor = (block.query(x[:1]).view_as(k[:1]) * k).sum(-1) * k.shape[-1] ** -0.5
    return scores.index_select(0, index.flatten()).view(*index.shape, -1).softmax(1)


def _attention_to_inputs(block: "Block", x: Tensor, index: Tensor) -> Tensor:
    """Return the heads' outputs at `=`, without forming a key and a value for each row of x.

    In each head, q · (K x) = (Kᵀ q) · x, and Σ w V x = V Σ w x.
    """
    n, heads, width = len(index), block.heads, x.shape[1]
    key, value = (layer.weight.view(heads, -1, width) for layer in (block.key, block.value))
    q = block.query(x.index_select(0, index[:, -1])).view(n, heads, -1).transpose(0, 1)
    picks = Picks(index.repeat(heads, 1), len(x))
    scores = picks.dots((q @ key).flatten(0, 1), x) * q.shape[-1] ** -0.5
    mixed = picks.mix(_softmax(scores), x).view(heads, n, width) @ value.mT
    return mixed.transpose(0, 1).reshape(n, width)


def _projector_by_table(block: "Block", h: Tensor, index: Tensor) -> Project:
    """Return the linear maps of the stream after attention, for a decoder's only block.

    That stream is h₀ + Σ w · O v, summed over heads and positions, where row 0 is `=`. So M times
    the stream is a weighted sum of rows of M O v, a table by token, position and head.
    """
    (rows, width), heads = h.shape, block.heads
    v = block.value(h).view(rows, heads, -1)
    # A head's weights sum to 1, so the row of `=` need not be picked: it moves into a constant.
    constant, v = h[0] + block.out.weight @ v[0].flatten(), (v - v[0]).transpose(0, 1)
    picks = Picks((index[:, :-1, None] + rows * torch.arange(heads)).flatten(1), heads * rows)
    weights = _pattern_by_token(block, h, index)[:, :-1].flatten(1)

    def project(matrix: Tensor | None, bias: Tensor | None) -> Tensor:
        out, offset = block.out.weight, constant
        if matrix is not None:
            out, offset = matrix @ out, matrix @ offset
        table = v @ out.T.reshape(heads, width // heads, -1)
        return picks.mix(weights, table.flatten(0, 1)).add_(
            offset if bias is None else offset + bias
        )

    return project
