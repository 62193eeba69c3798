"""Users' models for the tests of batches. `quirk` picks one thing that a model may do."""

import random

import numpy as np
import torch
from torch import nn

import grokops


class Quirky(grokops.Model):
    quirk: str = "none"

    def build(self, task):
        return Network(task, self.quirk)


class Network(nn.Module):
    def __init__(self, task, quirk):
        super().__init__()
        self.quirk, self.calls = quirk, 0
        self.embedding = nn.Embedding(
            task.vocabulary, 8, max_norm=99 if quirk == "renorm" else None
        )
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True)
        self.wide = nn.Linear(16, 12)
        self.norm = nn.Identity()
        if quirk in ("batch norm", "batch statistics"):
            self.norm = nn.BatchNorm1d(12, track_running_stats=quirk == "batch norm")
        self.dropout = nn.Dropout(0.1 if quirk == "dropout" else 0)
        self.narrow = nn.Linear(12, 8)
        self.classifier = nn.Linear(8, task.classes, bias=False)
        self.classifier.weight = self.embedding.weight
        # Each seed has its own buffer and its own frozen parameter.
        self.register_buffer("gain", 1 + torch.rand(12))
        self.offset = nn.Parameter(torch.randn(12), requires_grad=False)
        self.plain = torch.rand(8) if quirk == "random constant" else 0
        self.aliases = [self.wide.bias]
        if quirk == "unused":
            self.spare = nn.Linear(2, 2)
        if quirk == "hook":
            self.wide.weight.register_hook(lambda gradient: gradient.clamp(-99, 99))

    def forward(self, inputs):
        quirk = self.quirk
        if quirk == "clamped buffer":
            self.gain.clamp_(max=99)
        if quirk == "assigned data":
            self.wide.weight.data = self.wide.weight.data.clamp(-99, 99)
        if quirk == "clamped data" and self.training:
            self.wide.weight.data.clamp_(-99, 99)
        inputs.neg_().add_(self.embedding.num_embeddings - 1)
        h = self.norm(self.wide(self.encoder(self.embedding(inputs)).flatten(1)))
        with torch.no_grad():
            scale = h.abs().mean()
        h = self.dropout(h.tanh() * self.gain / scale + self.offset)
        # Most of these change nothing until late in training.
        if quirk == "counter":
            self.calls += 1
        if quirk == "new buffer":
            self.gain = self.gain.clamp(max=99)
        if quirk == "branch" and h.max() > 99:
            h = h / 2
        if quirk == "python draw" and random.random() < 1e-6:
            h = h / 2
        if quirk == "numpy draw" and np.random.rand() < 1e-6:
            h = h / 2
        if quirk == "alias":
            h = h + self.aliases[0]
        return self.classifier(self.narrow(h) + self.plain)


class Smoothed(grokops.Loss):
    def loss(self, logits, labels):
        return nn.functional.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)
