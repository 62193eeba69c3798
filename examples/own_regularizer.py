"""A method of your own: push each hidden layer's features towards being uncorrelated.

Try it with `grokops study examples/own_regularizer.toml`.
"""

import torch
from pydantic import Field

from grokops import Regularizer


class Decorrelate(Regularizer):
    power: float = Field(2.0, ge=1, description="Exponent of each correlation.")

    def penalty(self, hidden: list[torch.Tensor], state: dict[str, torch.Tensor]) -> torch.Tensor:
        # Each layer is (rows, width). The diagonal only adds a constant.
        return torch.stack(
            [rows.T.corrcoef().abs().pow(self.power).mean() for rows in hidden]
        ).sum()
