"""The `[trace]` and `probes` sections: what a run keeps and measures beyond its curve.

Neither section is part of the run's hash.
"""

from typing import Any

from pydantic import Field, JsonValue, model_validator

from grokops.plugins.interfaces import Frozen, Probe
from grokops.plugins.registries import PROBES
from grokops.specs import limits
from grokops.specs.base import Int
from grokops.specs.overrides import digest
from grokops.specs.pluggable import Pluggable


class TraceSpec(Frozen):
    every: Int | None = Field(
        None, ge=1, le=limits.STEPS, description="Keep the weights every so many steps."
    )


class ProbeSpec(Pluggable[Probe]):
    REGISTRY = PROBES

    kind: str = Field(
        description=f"`{'`, `'.join(PROBES.built_in)}`, or your own as `file.py:Class`. May stand "
        "for the table."
    )
    params: dict[str, JsonValue] = Field({}, description="Its parameters.")
    source: str | None = Field(None, description="Filled in from its file.", repr=False)

    def version(self, on_own_model: bool) -> str:
        """Return a digest of the probe. Readings made under another digest are out of date.

        `fourier` is at revision 2 on users' models, where its first revision could mistake other
        rows for the rows of the numbers.
        """
        revision = [2] if self.kind == "fourier" and on_own_model else []
        return digest([self.short_name, self.params, self.own_text, *revision])

    @property
    def needs_last_weights(self) -> bool:
        """Whether the probe uses the last weights, so that its readings are complete only once the
        run has ended."""
        return bool(self.built_in and self.built_in.needs_last_weights)

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, data: Any) -> Any:
        return {"kind": data} if isinstance(data, str) else data
