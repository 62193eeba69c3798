"""The norm cap, which stops the hidden matrices from growing."""

from pydantic import Field
from torch import Tensor

from grokops.plugins.interfaces import Constraint, Context


class NormCap(Constraint):
    """W ← W · min(1, k ‖W₀‖ / ‖W‖) for each hidden matrix, with Frobenius norms."""

    k: float = Field(1.0, gt=0, description="The cap, as a multiple of the norm at step 0.")

    def project(self, weight: Tensor, state: dict[str, Tensor], context: Context) -> Tensor:
        if not context.hidden_matrices:
            raise ValueError("norm_cap has nothing to cap: the model has no hidden linear layer")
        if context.name not in context.hidden_matrices:
            return weight
        cap, norm = self.k * context.initial[context.name].norm(), weight.norm()
        return weight * (cap / norm) if norm > cap else weight
