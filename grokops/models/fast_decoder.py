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
from typing import TYPE_CHECKING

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

_FEW_POSITIONS = 8  # with more, torch's attention kernel is quicker than picking rows
_PICK_COST = 6  # a multiplication with a picked row takes as long as so many in a matrix product


class FastPass:
    """One forward pass of n examples.

    `h` is always the residual stream, and `x` is that stream as attention reads it. Each way to
    attend moves `index`, (examples, positions), on from a block's input to its output.
    """

    def __init__(self, network: "DecoderNetwork", inputs: Tensor) -> None:
        self.network, self.inputs, self.n = network, inputs, len(inputs)
        vocabulary = network.embedding.num_embeddings
        check_tokens(inputs, vocabulary)
        # The hooks of `model.hidden` need every submodule to be called, and from `out` on with
        # rows for each example. The counts that decide on a shortcut hold only for a CPU.
        hooked = any(module._forward_hooks for module in network.modules())
        self.shortcuts = is_eager_on_cpu(inputs) and not hooked
        self.by_token = vocabulary < self.n or not self.shortcuts
        self.by_picking = self.shortcuts and len(network.position) <= _FEW_POSITIONS
        # Made-up examples come first, one for each a. They own the rows of `a` and `a op`.
        shares = self.by_picking and self.by_token and len(network.blocks) > 1
        self.made_up = vocabulary if shares else 0

    def activations(self, with_hidden: bool) -> tuple[Tensor, list[Tensor]]:
        """Return the logits, and the hidden layers if they are wanted."""
        network, hidden = self.network, []
        *earlier, last = network.blocks
        h, self.index = self._embedded()
        for block in earlier:
            h = block(h, self._attend_by_picking if self.by_picking else self._attend_in_kernel)
            if with_hidden:
                hidden.append(self._of_examples(h))
        self.index = self.index[self.made_up :]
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

    def _embedded(self) -> tuple[Tensor, Tensor]:
        """Return the first block's input and its index. Row 0 is `=`."""
        network, (n, length), device = self.network, self.inputs.shape, self.inputs.device
        markers = network.markers.weight[:1] + network.position[-1:]
        if network.stride == 2:
            markers = torch.cat([markers, network.markers.weight[1:] + network.position[1:-1:2]])
        if self.by_token:
            made_up = torch.arange(self.made_up, device=device)[:, None].expand(-1, length)
            tokens, owners = network.embedding.weight[:, None], torch.cat([made_up, self.inputs])
        else:
            tokens, owners = network.embedding(self.inputs), torch.arange(n, device=device)[:, None]
        tokens = tokens + network.position[: -1 : network.stride]
        order = torch.arange(length, device=device)
        index = self.inputs.new_zeros(len(owners), len(network.position))
        index[:, : -1 : network.stride] = len(markers) + length * owners + order
        if network.stride == 2:
            index[:, 1:-1:2] = order[1:]
        return torch.cat([markers, tokens.flatten(0, 1)]), index

    def _of_examples(self, table: Tensor) -> Tensor:
        """Return every example's own rows, (n · positions, width)."""
        return table.index_select(0, self.index[self.made_up :].flatten())

    def _attend_in_kernel(self, block: "Block", h: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Attend at every position of every example, with torch's kernel."""
        q, k, v = block.query(x), block.key(x), block.value(x)
        if block is self.network.blocks[0]:
            h, q, k, v = map(self._of_examples, (h, q, k, v))
            self.index = torch.arange(len(h), device=h.device).view_as(self.index)
        q, k, v = (t.view(*self.index.shape, block.heads, -1).transpose(1, 2) for t in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return h, mixed.transpose(1, 2).reshape_as(h)

    def _attend_by_picking(self, block: "Block", h: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Attend at every position, but at `a` and `a op` only for the made-up examples, if any."""
        positions = self.index.shape[1]
        shared = min(self.network.stride, positions - 1) if self.made_up else 0
        computed = torch.zeros_like(self.index, dtype=torch.bool)
        computed[: self.made_up, :shared] = computed[self.made_up :, shared:] = True
        example, position = computed.nonzero(as_tuple=True)
        own, seen = self.index[example, position], self.index.index_select(0, example)
        self.index = computed.flatten().cumsum(0).view_as(computed) - 1
        if shared:
            self.index[self.made_up :, :shared] = self.index[self.inputs[:, 0], :shared]
        future = h.new_full((positions, positions), -torch.inf).triu(1).index_select(0, position)
        return h.index_select(0, own), self._attention(block, x, own, seen, future[:, None])

    def _attend_at_end(self, block: "Block", h: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Attend only at `=`."""
        own = self.index[:, -1]
        if self.shortcuts and len(x) > self.n:
            mixed = _attention_to_inputs(block, x, own, self.index)
        else:
            mixed = self._attention(block, x, own, self.index)
        return h.index_select(0, own), mixed

    def _attention(
        self, block: "Block", x: Tensor, own: Tensor, seen: Tensor, mask: Tensor | float = 0
    ) -> Tensor:
        """Return the heads' outputs for the rows `own` of x, each attending to its rows `seen`."""
        if block is self.network.blocks[0]:  # where x has fewer rows than `own` has
            q = block.query(x).index_select(0, own)
        else:
            q = block.query(x.index_select(0, own))
        picks, size = _by_head(seen, len(x), block.heads), x.shape[1] // block.heads
        scores = picks.dots(q.view(-1, size), block.key(x).view(-1, size))
        scores = scores.view(len(own), block.heads, -1) * size**-0.5 + mask
        return picks.mix(_softmax(scores.flatten(0, 1)), block.value(x).view(-1, size)).view_as(q)

    def _projector(self, block: "Block", h: Tensor) -> Project:
        """Return the linear maps of the stream after attention, for a last block without norms."""
        (rows, width), tokens = h.shape, self.index.shape[1] - 1
        by_table = (rows + width) * width + _PICK_COST * self.n * block.heads * tokens
        if len(self.network.blocks) == 1 and by_table < self.n * width:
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


def _by_head(seen: Tensor, rows: int, heads: int) -> Picks:
    """Return the picks of each item and head, from a table that has a row for each row and head."""
    head = torch.arange(heads, device=seen.device)[:, None]
    return Picks((seen[:, None] * heads + head).flatten(0, 1), rows * heads)


def _attention_to_inputs(block: "Block", x: Tensor, own: Tensor, seen: Tensor) -> Tensor:
    """Return the heads' outputs without forming keys or values, for fewer queries than rows.

    In each head, q · (K x) = (Kᵀ q) · x, and Σ w V x = V Σ w x.
    """
    n, heads, width = len(own), block.heads, x.shape[1]
    key, value = (layer.weight.view(heads, -1, width) for layer in (block.key, block.value))
    q = block.query(x.index_select(0, own)).view(n, heads, -1).transpose(0, 1)
    picks = Picks(seen.repeat(heads, 1), len(x))
    scores = picks.dots((q @ key).flatten(0, 1), x) * q.shape[-1] ** -0.5
    mixed = picks.mix(_softmax(scores), x).view(heads, n, width) @ value.mT
    return mixed.transpose(0, 1).reshape(n, width)


def _projector_by_table(block: "Block", h: Tensor, index: Tensor) -> Project:
    """Return the linear maps of the stream after attention, for a decoder's only block.

    That stream is h₀ + Σ w · O v, summed over heads and positions, where row 0 is `=`. So M times
    the stream is a weighted sum of rows of M O v, a table by token, position and head.
    """
    (rows, width), heads = h.shape, block.heads
    k, v = (layer(h).view(rows, heads, -1) for layer in (block.key, block.value))
    scores = (block.query(h[:1]).view(heads, -1) * k).sum(-1) * k.shape[-1] ** -0.5
    weights = scores.index_select(0, index.flatten()).view(*index.shape, heads).softmax(1)
    # A head's weights sum to 1, so the row of `=` need not be picked: it moves into a constant.
    constant, v = h[0] + block.out.weight @ v[0].flatten(), (v - v[0]).transpose(0, 1)
    picks = Picks((index[:, :-1, None] + rows * torch.arange(heads)).flatten(1), heads * rows)
    weights = weights[:, :-1].flatten(1)

    def project(matrix: Tensor | None, bias: Tensor | None) -> Tensor:
        out, offset = block.out.weight, constant
        if matrix is not None:
            out, offset = matrix @ out, matrix @ offset
        table = v @ out.T.reshape(heads, width // heads, -1)
        return picks.mix(weights, table.flatten(0, 1)).add_(
            offset if bias is None else offset + bias
        )

    return project
