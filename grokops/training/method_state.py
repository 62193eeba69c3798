"""What a method keeps between steps: it comes back from a snapshot as it was, or is refused."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grokops.training.jobs import Arrays

Kept = dict[str, Any]
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_WHOLE = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


class MethodState:
    """A dict for each owner: a transform's parameters by name, or "" for a penalty.

    An array is stored as `PLACE:FORM:OWNER/KEY`.
    """

    def __init__(self, owners: Iterable[str], stored: Arrays, device: str) -> None:
        self._device = device
        self._kept: dict[str, Kept] = {owner: {} for owner in owners}
        for name in sorted(stored):
            head, _, key = name.partition("/")
            _, form, owner = head.split(":")
            if form == "number":
                self._kept[owner][key] = stored[name].item()
            else:
                tensor = torch.tensor(stored[name], device=device)
                self._kept[owner][key] = tensor.bfloat16() if form == "bfloat16" else tensor

    def __getitem__(self, owner: str) -> Kept:
        return self._kept[owner]

    def settle(self, owner: str) -> None:
        """After each call. Tensors become copies, free of this step's graph and of the weights."""
        kept = self._kept[owner]
        for key, value in kept.items():
            if type(key) is not str:
                raise TypeError(f"state[{key!r}]: a key must be text, as in state['{key}']")
            if isinstance(value, Tensor) and _storable(value):
                layout = torch.contiguous_format
                kept[key] = value.detach().to(self._device, copy=True, memory_format=layout)
            elif not (type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)):
                found = value.dtype if isinstance(value, Tensor) else type(value).__name__
                raise TypeError(
                    f"state[{key!r}] is {found}, which could not be stored: keep dense real "
                    "tensors, and Python's int, float or bool"
                )

    def arrays(self) -> Arrays:
        arrays = {}
        for owner, kept in self._kept.items():
            for place, (key, value) in enumerate(kept.items()):
                if not isinstance(value, Tensor):
                    form, array = "number", np.array(value)
                elif value.dtype == torch.bfloat16:  # which NumPy lacks
                    form, array = "bfloat16", value.float().cpu().numpy()
                else:
                    form, array = "tensor", value.cpu().numpy().copy()
                arrays[f"{place:09}:{form}:{owner}/{key}"] = array
        return arrays


def _storable(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype in (*_FLOATS, *_WHOLE)
