"""The weights that a run starts from, as a spec holds them."""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import Field

from grokops.specs.base import Frozen, Refusal

_IN_A_CHECKPOINT = "weights/"


class Weights(Frozen):
    digest: str
    # These travel to a worker with the spec. A store has them in the run's `init` checkpoint.
    arrays: dict[str, Any] | None = Field(None, exclude=True, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weights) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def read_weights(path: Path) -> Weights:
    """Of any safetensors file, or of one of our checkpoints."""
    import safetensors.torch

    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except OSError as error:
        raise Refusal("weights", str(path), str(error.strerror)) from None
    except safetensors.SafetensorError as error:
        reason = f"is not a safetensors file ({error}); write one with safetensors.torch.save_model"
        raise Refusal("weights", str(path), reason) from None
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
