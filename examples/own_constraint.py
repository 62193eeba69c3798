"""A constraint of your own: keep each matrix on a leash, within reach of where it started.

own_constraint.toml tunes it on two tasks, and ends in a table for a paper:

    grokops study examples/own_constraint.toml --confirm
    grokops report leash
"""

from pydantic import Field
from torch import Tensor

from grokops import Constraint, Context


class Leash(Constraint):
    """W ← W₀ + (W − W₀) · min(1, length · ‖W₀‖ / ‖W − W₀‖) for each hidden matrix."""

    length: float = Field(1.0, gt=0, description="The reach, as a multiple of the initial norm.")

    def project(self, weight: Tensor, state: dict[str, Tensor], context: Context) -> Tensor:
        if context.name not in context.hidden_matrices:
            return weight
        start = context.initial[context.name]
        reach, distance = self.length * start.norm(), weight.dist(start)
        return start.lerp(weight, reach / distance) if distance > reach else weight
