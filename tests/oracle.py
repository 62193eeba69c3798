"""The independent answer: float64 autograd on stock PyTorch layers."""

import torch

from benchmarks.stock import stock_model, stock_penalty
from grokops.specs.run import penalised_layers
from grokops.tasks import splits

_STOCK_NAMES = {
    "transformer": [
        ("blocks.", "layers."),
        ("feedforward.norm", "norm2"),
        ("feedforward.up", "linear1"),
        ("feedforward.down", "linear2"),
        ("qkv.", "self_attn.in_proj_"),
        (".out.", ".self_attn.out_proj."),
        (".norm.", ".norm1."),
    ],
    "mlp": [("project.norm.", "input.1."), (".up.", ".branch.0."), (".down.", ".branch.2.")],
}


def stock_name(spec, name):
    for ours, theirs in _STOCK_NAMES[spec.model.kind]:
        name = name.replace(ours, theirs)
    return name


def stock_copy(spec, weights):
    model = stock_model(spec).double()
    model.load_state_dict({stock_name(spec, name): torch.tensor(w) for name, w in weights.items()})
    return model


def stock_loss(spec, model, strength, split="train", drawn=None):
    """With `drawn`, the penalty is on those examples alone."""
    pairs, labels = map(torch.tensor, splits(spec.task)[split])
    logits, hidden = model(pairs)
    if spec.loss.kind == "stablemax":
        s = torch.where(logits >= 0, logits + 1, 1 / (1 - logits.clamp_max(0)))
        logits = s.log()
    loss = torch.nn.functional.cross_entropy(logits, labels)
    if drawn is not None:
        hidden = model(pairs[drawn])[1]
    for layer in penalised_layers(spec.model, spec.regularizer) if strength else ():
        method = spec.regularizer
        loss = loss + strength * stock_penalty(hidden[layer], method.d_star, method.normalize)
    return loss


def stock_gradients(spec, weights, strength, dtype=torch.float64, drawn=None):
    model = stock_copy(spec, weights).to(dtype)
    stock_loss(spec, model, strength, drawn=drawn).backward()
    return {name: model.get_parameter(stock_name(spec, name)).grad for name in weights}


def worst_error(found, true):
    """The largest relative error of any tensor, with a floor for one whose true value is zero."""
    floor = 1e-3 * torch.cat([gradient.flatten() for gradient in true.values()]).norm()
    return max((found[name] - g).norm() / (g.norm() + floor) for name, g in true.items()).item()
