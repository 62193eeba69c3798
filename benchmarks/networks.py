"""The built-in networks and losses, as a skilled user would write them without grokops.

Each is a function of grokops's own weights, by name. PyTorch and JAX run the same text, and differ
only in the `Library` that they pass in.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

from grokops import RunSpec

type Array = Any  # a tensor of the library


@dataclass(frozen=True)
class Library:
    """The operations that PyTorch and JAX spell differently."""

    xp: ModuleType  # torch or jax.numpy, for those that they spell alike
    linear: Callable[[Array, Array, Array | None], Array]
    layer_norm: Callable[[Array, Array, Array], Array]
    lookup: Callable[[Array, Array], Array]  # (index, table)
    gelu: Callable[[Array], Array]
    relu: Callable[[Array], Array]
    softmax: Callable[[Array, int], Array]
    attention: Callable[[Array, Array, Array, bool], Array]  # the library's own kernel
    cross_entropy: Callable[[Array, Array, str], Array]  # (logits, labels, dtype) → the mean
    detach: Callable[[Array], Array]


@dataclass(frozen=True)
class Form:
    """Choices that change only the speed. Which is fastest depends on the library and the sizes."""

    attention: Literal["kernel", "products", "sums"] = "kernel"
    geomdr: Literal["projection", "eigenvalues"] = "projection"


@dataclass(frozen=True)
class Network:
    spec: RunSpec
    library: Library
    form: Form
    weights: Mapping[str, Array]

    def linear(self, name: str, x: Array) -> Array:
        weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        return self.library.linear(x, weight, bias)

    def norm(self, name: str, x: Array) -> Array:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.library.layer_norm(x, weight, bias)

    def attend(self, q: Array, k: Array, v: Array, causal: bool) -> Array:
        """Attend with queries, keys and values of shape (n, positions, width)."""
        library, xp, shape = self.library, self.library.xp, q.shape
        q, k, v = (x.reshape(*x.shape[:2], self.spec.model.heads, -1) for x in (q, k, v))
        if self.form.attention == "kernel":
            return library.attention(q, k, v, causal).reshape(shape)
        # With so few tokens, multiplying and summing can beat a batch of tiny matrix products.
        sums = self.form.attention == "sums"
        scores = (
            (q[:, :, None] * k[:, None]).sum(-1) if sums else xp.einsum("nqhd,nkhd->nqkh", q, k)
        )
        if causal:
            at = xp.arange(shape[1])
            scores = xp.where(at[:, None, None] >= at[:, None], scores, -xp.inf)
        p = library.softmax(scores * q.shape[-1] ** -0.5, 2)
        mixed = (p[..., None] * v[:, None]).sum(2) if sums else xp.einsum("nqkh,nkhd->nqhd", p, v)
        return mixed.reshape(shape)

    def transformer(self, pairs: Array) -> tuple[Array, list[Array]]:
        width, hidden = self.spec.model.width, []
        h = self.library.lookup(pairs, self.weights["embedding.weight"]) + self.weights["position"]
        for block in (f"blocks.{i}" for i in range(self.spec.model.depth)):
            qkv = self.linear(f"{block}.qkv", self.norm(f"{block}.norm", h))
            q, k, v = self.library.xp.moveaxis(qkv.reshape(-1, 2, 3, width), 2, 0)
            h = h + self.linear(f"{block}.out", self.attend(q, k, v, causal=False))
            x = self.linear(f"{block}.feedforward.up", self.norm(f"{block}.feedforward.norm", h))
            h = h + self.linear(f"{block}.feedforward.down", self.library.gelu(x))
            hidden.append(h.reshape(-1, width))
        return self.linear("classifier", self.norm("norm", h.mean(1))), hidden

    def mlp(self, pairs: Array) -> tuple[Array, list[Array]]:
        gelu = self.library.gelu
        joined = self.library.lookup(pairs, self.weights["embedding.weight"]).reshape(
            len(pairs), -1
        )
        hidden = [h := self.norm("project.norm", gelu(self.linear("project", joined)))]
        for block in (f"blocks.{i}" for i in range(self.spec.model.depth)):
            hidden.append(h := self.norm(f"{block}.norm", h + gelu(self.linear(f"{block}.up", h))))
        return self.linear("classifier", h), hidden

    def decoder(self, pairs: Array) -> tuple[Array, list[Array]]:
        """The last layer is computed only at `=`."""
        xp, model, weights = self.library.xp, self.spec.model, self.weights

        def norm(place: str, name: str, x: Array) -> Array:
            return self.norm(name, x) if model.params["norm"] == place else x

        a, b = pairs.T
        equals = xp.full_like(a, self.spec.task.vocabulary)
        tokens = [a, equals + 1, b, equals] if model.params["operator"] else [a, b, equals]
        table = xp.concatenate([weights["embedding.weight"], weights["markers.weight"]])
        h = self.library.lookup(xp.stack(tokens, 1), table) + weights["position"]
        for i in range(model.depth):
            block, is_last = f"blocks.{i}", i == model.depth - 1
            x = norm("pre", f"{block}.attention_norm", h)
            k, v = self.linear(f"{block}.key", x), self.linear(f"{block}.value", x)
            if is_last:
                h, x = h[:, -1:], x[:, -1:]
            mixed = self.attend(self.linear(f"{block}.query", x), k, v, causal=not is_last)
            h = norm("post", f"{block}.attention_norm", h + self.linear(f"{block}.out", mixed))
            x = self.linear(f"{block}.up", norm("pre", f"{block}.feedforward_norm", h))
            h = h + self.linear(f"{block}.down", self.library.relu(x))
            h = norm("post", f"{block}.feedforward_norm", h)
        return self.linear("classifier", norm("pre", "norm", h[:, 0])), []

    def quadratic(self, pairs: Array) -> tuple[Array, list[Array]]:
        """The product with two one-hot vectors is a sum of two rows."""
        first, lookup = self.weights["first.weight"], self.library.lookup
        table = first.T.reshape(-1).reshape(-1, len(first))  # a copy with contiguous rows
        h = lookup(pairs[:, 0], table) + lookup(pairs[:, 1] + len(table) // 2, table)
        return self.linear("second", h**2) / (len(table) * len(first)), []

    def relu(self, features: Array) -> tuple[Array, list[Array]]:
        return self.linear("second", self.library.relu(self.linear("first", features))), []

    def tail_variance(self, rows: Array, d_star: int) -> Array:
        """GeomDR's penalty on one layer."""
        linalg, centred = self.library.xp.linalg, rows - rows.mean(0)
        if self.form.geomdr == "eigenvalues":
            return linalg.eigvalsh(centred.T @ centred / (len(rows) - 1))[:-d_star].sum()
        # The gradient is the same if the leading eigenvectors are held fixed.
        fixed = self.library.detach(centred)
        leading = linalg.eigh(fixed.T @ fixed)[1][:, -d_star:]
        return ((centred**2).sum() - ((centred @ leading) ** 2).sum()) / (len(rows) - 1)

    def loss(self, inputs: Array, labels: Array) -> Array:
        """The mean loss, with GeomDR at full strength if the spec has it."""
        spec, method = self.spec, self.spec.regularizer
        outputs, hidden = getattr(self, spec.model.kind)(inputs)
        if spec.loss.kind == "mse":
            is_label = labels[:, None] == self.library.xp.arange(outputs.shape[1])
            loss = (self.library.xp.where(is_label, outputs - 1, outputs) ** 2).mean()
        elif spec.loss.kind == "hinge":
            loss = self.library.relu(1 - (2 * labels - 1) * outputs[:, 0]).mean()
        else:
            loss = self.library.cross_entropy(outputs, labels, spec.loss.dtype)
        if method is None:
            return loss
        tails = (self.tail_variance(rows, method.d_star) for rows in hidden)
        return loss + method.lambda_max * sum(tails)
