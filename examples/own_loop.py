"""GeomDR in a training loop that is not ours: `python examples/own_loop.py`."""

import torch
from torch import nn

from grokops import geomdr_penalty

torch.manual_seed(0)
inputs = torch.randn(512, 20)
labels = (inputs[:, 0] * inputs[:, 1] > 0).long()
body, head = nn.Sequential(nn.Linear(20, 64), nn.GELU()), nn.Linear(64, 2)
optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], lr=1e-2)
d_star, lambda_max, start, ramp = 4, 1.0, 100, 100

for step in range(401):
    hidden = body(inputs)
    loss = nn.functional.cross_entropy(head(hidden), labels)
    penalty = geomdr_penalty(hidden, d_star)
    strength = lambda_max * min(max((step - start) / ramp, 0), 1)
    optimizer.zero_grad()
    (loss + strength * penalty).backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.4f}, variance outside d* {penalty.item():.4f}")
