"""A training step in PyTorch, with the fused optimiser, and with or without `torch.compile`."""

from collections.abc import Iterator
from itertools import count

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.networks import Form, Library, Network
from grokops import RunSpec
from grokops.models.building import build_model
from grokops.tasks import splits
from grokops.updates.schedules import learning_rate, minibatch


def _attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2)


TORCH = Library(
    xp=torch,
    linear=F.linear,
    layer_norm=lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    lookup=F.embedding,
    gelu=F.gelu,
    relu=F.relu,
    softmax=F.softmax,
    attention=_attention,
    cross_entropy=lambda z, labels, dtype: F.cross_entropy(z.to(getattr(torch, dtype)), labels),
    detach=lambda x: x.detach(),
)


def torch_steps(spec: RunSpec, form: Form, compiled: bool = False) -> Iterator[Tensor]:
    """Train from the run's first weights, and yield each step's loss."""
    model, settings = build_model(spec), spec.optimizer
    objective = Network(spec, TORCH, form, model.state_dict(keep_vars=True)).loss
    if compiled:
        torch.compiler.reset()
        objective = torch.compile(objective, fullgraph=True, dynamic=False)
    shared = {"weight_decay": settings.weight_decay, "fused": True}
    if settings.kind == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), **shared)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), betas=settings.betas, **shared)
    inputs, labels = splits(spec.task, spec.seed)["train"]
    for step in count():
        batch = minibatch(spec, step, len(labels))
        optimizer.param_groups[0]["lr"] = learning_rate(settings, step)
        optimizer.zero_grad()
        loss = objective(torch.tensor(inputs[batch]), torch.tensor(labels[batch]))
        loss.backward()
        optimizer.step()
        yield loss.detach()
