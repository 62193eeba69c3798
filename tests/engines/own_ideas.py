"""Plug-ins that meet the native engine in each of the ways that it must allow for."""

import torch
import torch.nn.functional as F

import grokops


class ByRow(grokops.Regularizer):
    """Weighs each row differently, so that their order counts."""

    def penalty(self, hidden, state):
        return sum((h.square().mean(1) * torch.linspace(0, 1, len(h))).mean() for h in hidden)


class OnEverything(grokops.Regularizer):
    def penalty(self, hidden, state, context):
        chosen = context.logits.gather(1, context.labels[:, None]).mean()
        return hidden[0].sum() * 1e-3 + chosen + context.weights["embedding.weight"].abs().mean()


class OnWeights(grokops.Regularizer):
    def penalty(self, hidden, state, context):
        return sum(weight.square().mean() for weight in context.weights.values())


class OnAGradient(grokops.Regularizer):
    """Only part of its sum passes through the network, so a wrong gradient would raise nothing.
    It counts its calls, and hides any error."""

    def penalty(self, hidden, state, context):
        state["calls"] = state.get("calls", torch.zeros(())).add_(1)
        weight = context.weights["classifier.weight"]
        total = context.logits.square().mean() + weight.square().sum()
        try:
            (slope,) = torch.autograd.grad(total, weight, create_graph=True)
        except Exception:
            slope = weight
        return slope.square().mean() * state["calls"]


class BetweenLayers(grokops.Regularizer):
    def penalty(self, hidden, state):
        total = hidden[-1].pow(3).mean() + hidden[0].square().mean()
        return torch.autograd.grad(total, hidden[0], create_graph=True)[0].square().sum() * 1e3


class Smoothed(grokops.Loss):
    def loss(self, logits, labels):
        return F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.2)


class FewClasses(grokops.Task):
    def examples(self):
        pairs = torch.cartesian_prod(torch.arange(19), torch.arange(30))
        return pairs, pairs.prod(1) % 3


class ManyClasses(grokops.Task):
    def examples(self):
        pairs = torch.cartesian_prod(torch.arange(9), torch.arange(9))
        return pairs, pairs.prod(1)


class LooksAhead(torch.optim.Optimizer):
    """Points the parameters at new memory for its second gradient, and uses both losses."""

    def __init__(self, params, lr, weight_decay):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure):
        before, parameters = closure(), self.param_groups[0]["params"]
        old = [p.data for p in parameters]
        for p in parameters:
            p.data = p.data + 0.3 * p.grad
        size = before / closure()
        for p, data in zip(parameters, old, strict=True):
            p.data = data - size * p.grad
