"""A training step in JAX, jitted as a whole, which updates its weights in place."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from benchmarks.networks import Form, Library, Network
from grokops import RunSpec
from grokops.models.building import build_model
from grokops.tasks import splits
from grokops.updates.layout import to_arrays
from grokops.updates.schedules import learning_rate, minibatch

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)  # for a float64 loss; all else stays in float32
jax.config.update("jax_cpu_enable_async_dispatch", False)  # one core has nothing to overlap


def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    rows = x.reshape(-1, x.shape[-1]) @ weight.T
    return (rows if bias is None else rows + bias).reshape(*x.shape[:-1], -1)


def _cross_entropy(logits: Array, labels: Array, dtype: str) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype(dtype), labels).mean()


JAX = Library(
    xp=jnp,
    linear=_linear,
    layer_norm=lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
    lookup=lambda index, table: table[index],
    gelu=partial(jax.nn.gelu, approximate=False),
    relu=jax.nn.relu,
    softmax=jax.nn.softmax,
    attention=lambda q, k, v, causal: jax.nn.dot_product_attention(q, k, v, is_causal=causal),
    cross_entropy=_cross_entropy,
    detach=jax.lax.stop_gradient,
)


def jax_steps(spec: RunSpec, form: Form) -> Iterator[Array]:
    """Train from the run's first weights, and yield each step's loss."""
    model, settings = build_model(spec), spec.optimizer
    weights = jax.tree.map(jnp.array, to_arrays(dict(model.named_parameters())))
    buffers = to_arrays(dict(model.named_buffers()))

    def optimizer(lr: float) -> optax.GradientTransformation:
        if settings.kind == "sgd":
            return optax.chain(optax.add_decayed_weights(settings.weight_decay), optax.sgd(lr))
        return optax.adamw(lr, *settings.betas, weight_decay=settings.weight_decay)

    def objective(weights: dict[str, Array], inputs: Array, labels: Array) -> Array:
        return Network(spec, JAX, form, weights | buffers).loss(inputs, labels)

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(weights: Any, state: Any, lr: float, inputs: Array, labels: Array) -> Any:
        loss, gradients = jax.value_and_grad(objective)(weights, inputs, labels)
        updates, state = optimizer(lr).update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    state = optimizer(settings.lr).init(weights)
    inputs, labels = splits(spec.task, spec.seed)["train"]
    for step in count():
        batch, lr = minibatch(spec, step, len(labels)), learning_rate(settings, step)
        weights, state, loss = update(weights, state, lr, inputs[batch], labels[batch])
        yield loss.block_until_ready()
