"""A plug-in of each kind. Each does little itself, so its time is what grokops makes it cost."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

import grokops
from grokops.models.transformer import Transformer
from grokops.plugins.interfaces import TaskShape


class Division(grokops.Task):
    """The examples of the built-in `div`: (b · c) / b = c, modulo 97."""

    def examples(self) -> tuple[NDArray, NDArray]:
        b, c = np.mgrid[1:97, 0:97].reshape(2, -1)
        return np.stack([b * c % 97, b], axis=1), c


class Shrink(grokops.Regularizer):
    def penalty(self, hidden: list[Tensor], state: dict[str, Tensor]) -> Tensor:
        return sum(rows.square().mean() for rows in hidden)


class Smoothed(grokops.Loss):
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=0.1, reduction="none")


class SignMomentum(torch.optim.Optimizer):
    def __init__(self, params: list[Tensor], lr: float) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                state["mean"] = state.get("mean", weight.grad).lerp(weight.grad, 0.1)
                weight.sub_(state["mean"].sign(), alpha=group["lr"])


class Clip(grokops.GradientTransform):
    def transform(self, weight: Tensor, grad: Tensor, state: dict[str, Tensor]) -> Tensor:
        return grad.clamp(-0.01, 0.01)


class PlainTransformer(grokops.Model):
    """The paper's Transformer as an ordinary module, which hides its fast forms."""

    def build(self, task: TaskShape) -> nn.Module:
        paper = Transformer(width=32, depth=2, feedforward=64, heads=4, position_std=0.02)
        return nn.Sequential(paper.build(task))
