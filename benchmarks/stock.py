"""The paper's two models on stock PyTorch layers: the tests' oracle, and the loop that a GPU's
batches are timed against."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grokops import RunSpec
from grokops.tasks import splits


class StockTransformer(nn.Module):
    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        model, vocabulary = spec.model, spec.task.vocabulary
        self.position = nn.Parameter(0.02 * torch.randn(2, model.width))
        self.embedding = nn.Embedding(vocabulary, model.width)
        shape = (model.width, model.heads, model.feedforward)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(*shape, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(model.depth)
        )
        self.norm = nn.LayerNorm(model.width)
        self.classifier = nn.Linear(model.width, vocabulary)

    def forward(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        h, hidden = self.embedding(pairs) + self.position, []
        for layer in self.layers:
            h = layer(h)
            hidden.append(h.flatten(0, 1))
        return self.classifier(self.norm(h.mean(1))), hidden


class StockBlock(nn.Module):
    def __init__(self, kind: str, width: int, inner: int) -> None:
        super().__init__()
        self.norm_first = kind in ("pre", "pre-single")
        self.norm = nn.LayerNorm(width)
        if kind in ("pre", "post"):
            self.branch = nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))
        else:
            self.branch = nn.Sequential(nn.Linear(width, width), nn.GELU())

    def forward(self, h: Tensor) -> Tensor:
        return h + self.branch(self.norm(h)) if self.norm_first else self.norm(h + self.branch(h))


class StockMLP(nn.Module):
    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        model, vocabulary = spec.model, spec.task.vocabulary
        self.embedding = nn.Embedding(vocabulary, model.embedding)
        self.project = nn.Linear(2 * model.embedding, model.width)
        normed = nn.Sequential(nn.GELU(), nn.LayerNorm(model.width))
        self.input = normed if model.input == "gelu-norm" else nn.Identity()
        self.blocks = nn.ModuleList(
            StockBlock(model.block, model.width, model.feedforward) for _ in range(model.depth)
        )
        self.classifier = nn.Linear(model.width, vocabulary)

    def forward(self, pairs: Tensor) -> tuple[Tensor, list[Tensor]]:
        hidden = [self.input(self.project(self.embedding(pairs).flatten(1)))]
        for block in self.blocks:
            hidden.append(block(hidden[-1]))
        return self.classifier(hidden[-1]), hidden


def stock_model(spec: RunSpec) -> nn.Module:
    return StockTransformer(spec) if spec.model.kind == "transformer" else StockMLP(spec)


def stock_penalty(rows: Tensor, d_star: int, normalize: bool = False) -> Tensor:
    values = torch.linalg.eigvalsh(torch.cov(rows.T))
    tail = values[: rows.shape[1] - d_star].sum()
    return tail / values.sum() if normalize else tail


def stock_trainer(spec: RunSpec, device: str = "cpu") -> Callable[[int], None]:
    """A function that takes so many steps, with GeomDR at full strength if the spec has it."""
    method, model = spec.regularizer, stock_model(spec).to(device)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=spec.optimizer.lr, weight_decay=spec.optimizer.weight_decay
    )
    pairs, labels = (torch.tensor(array, device=device) for array in splits(spec.task)["train"])

    def loss() -> Tensor:
        logits, hidden = model(pairs)
        if method is None:
            return F.cross_entropy(logits, labels)
        penalty = sum(stock_penalty(rows, method.d_star) for rows in hidden)
        return F.cross_entropy(logits, labels) + method.lambda_max * penalty

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    return train
