"""The weights that a run starts from, as a spec holds them."""

# This has the effect of `lazy import`, which Python 3.12 cannot read.
__lazy_modules__ = ["torch"]

import hashlib
import io
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from grokops.plugins.interfaces import Frozen
from grokops.specs.base import Refusal

_IN_A_CHECKPOINT = "weights/"
_HOW_TO_SAVE = "write one with torch.save(model.state_dict(), path)"


class Weights(Frozen):
    digest: str
    # The arrays go to a worker with the spec, but a store keeps them in the `init` checkpoint.
    arrays: dict[str, Any] | None = Field(None, exclude=True, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weights) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def _read_tensors(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Refusal("weights", str(path), str(error.strerror)) from None
    try:
        if data[8:9] == b"{":  # a safetensors file starts with the length of its JSON header
            import safetensors.torch  # only here, since `make gpu-check` must run without it

            return safetensors.torch.load(data)
        found = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception:  # torch.load raises errors of many kinds for a file that is not its own
        reason = f"is not a safetensors file or a state dict of tensors alone; {_HOW_TO_SAVE}"
        raise Refusal("weights", str(path), reason) from None
    if not isinstance(found, dict):
        reason = f"holds a {type(found).__name__}, and not a state dict; {_HOW_TO_SAVE}"
        raise Refusal("weights", str(path), reason)
    if others := [str(key) for key, value in found.items() if not torch.is_tensor(value)]:
        reason = f"has entries that are not tensors ({', '.join(others)}); {_HOW_TO_SAVE}"
        raise Refusal("weights", str(path), reason)
    return {str(name): tensor.detach().to_dense() for name, tensor in found.items()}


def read_weights(path: Path) -> Weights:
    """Read a safetensors file, a grokops checkpoint, or a state dict that `torch.save` wrote."""
    tensors = _read_tensors(path)
    prefix = _IN_A_CHECKPOINT if any(n.startswith(_IN_A_CHECKPOINT) for n in tensors) else ""
    arrays = {
        name.removeprefix(prefix): (t.float() if t.is_floating_point() else t).numpy()
        for name, t in sorted(tensors.items())
        if name.startswith(prefix)
    }
    if not arrays:
        raise Refusal("weights", str(path), "holds no tensors")
    content = hashlib.sha256()
    for name, array in arrays.items():
        content.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return Weights(digest=content.hexdigest(), arrays=arrays)
