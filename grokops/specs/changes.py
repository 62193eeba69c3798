"""The `[changes]` of a run. Each alters the optimiser's numbers or the method from some step on."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from grokops.plugins.interfaces import Frozen
from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal
from grokops.specs.examples import SPLIT_NAME
from grokops.specs.method import GEOMDR, MethodSpec
from grokops.specs.optimizer import OptimizerSpec
from grokops.specs.overrides import Document, flatten, override

_NUMBERS = ("lr", "weight_decay", "betas", "eps", "momentum", "clip_norm", "params")
_OF_A_GROUP = r"optimizer\.groups\.[^.]+\.(match|lr|weight_decay|params(\..+)?)"
_METRIC = (
    rf"{SPLIT_NAME}/(acc|loss)|weight_norm|(effective_dim|entropy_rank|total_variance)/layer\d+"
)


class Condition(Frozen):
    """A threshold on a metric of the curve, at which a change fires."""

    metric: str = Field(description="Of the curve, such as `train/acc` or `weight_norm`.")
    above: Float | None = Field(None, description="It holds at this value or more.")
    below: Float | None = Field(None, description="It holds at this value or less.")
    relative: bool = Field(False, description="The value is a multiple of that at step 0.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not re.fullmatch(_METRIC, self.metric):
            reason = (
                "should be train/, test/ or another split with acc or loss; weight_norm; or "
                "effective_dim/, entropy_rank/ or total_variance/ with layerN"
            )
            raise Refusal("metric", self.metric, reason)
        if (self.above is None) == (self.below is None):
            raise Refusal("metric", self.metric, "needs one of above and below")
        if self.metric.endswith("/acc") and not self.relative and (self.above or 0) > 1:
            raise Refusal("above", self.above, "an accuracy is at most 1")
        return self


class ChangeSpec(Frozen):
    at: Int | None = Field(None, ge=0, le=limits.STEPS, description="The step at which it fires.")
    when: Condition | None = Field(
        None, description="Or: the first evaluation at which this holds."
    )
    set: Document = Field(
        description="The numbers of the optimiser or of its groups, or keys of the regulariser, "
        "whose `start` then counts from the change."
    )
    method: MethodSpec | None = Field(None, description="Filled in from `set`.", repr=False)

    @property
    def sets_method(self) -> bool:
        return "regularizer" in self.set

    @property
    def names_kind(self) -> bool:
        """Whether the change names the kind of its method, or removes the method."""
        given = self.set.get("regularizer", {})
        return not isinstance(given, dict) or "kind" in given

    @field_validator("set")
    @classmethod
    def _changeable(cls, values: Document) -> Document:
        for key in flatten(values):
            section, _, leaf = key.partition(".")
            if not (
                section == "regularizer"
                or (section == "optimizer" and leaf.partition(".")[0] in _NUMBERS)
                or re.fullmatch(_OF_A_GROUP, key)
            ):
                allowed = (
                    f"the regularizer, or optimizer.{', .'.join(_NUMBERS)}, or a group's lr, "
                    "weight_decay and params"
                )
                raise ValueError(f"{key} cannot change during a run, unlike {allowed}")
        if not values:
            raise ValueError("should set something")
        return override({}, values)

    @model_validator(mode="after")
    def _fires_once(self) -> Self:
        if (self.at is None) == (self.when is None):
            raise Refusal("at", self.at, "a change has one of at and when")
        return self


def check_groups(optimizer: OptimizerSpec, changes: dict[str, ChangeSpec]) -> None:
    """Refuse changes that leave it unclear which parameters a group has."""
    matches = {name: list(group.match) for name, group in optimizer.groups.items()}
    for change_name, change in sorted(changes.items()):
        for name, given in change.set.get("optimizer", {}).get("groups", {}).items():
            key, match = f"changes.{change_name}.set.optimizer.groups.{name}", given.get("match")
            match = list(match) if isinstance(match, tuple) else match
            if name not in optimizer.groups and not optimizer.built_in:
                # Such an optimiser may keep a state in each group, which a new group would lack.
                reason = f"{optimizer.short_name} needs its groups from step 0, in optimizer.groups"
                raise Refusal(key, given, reason)
            if name not in optimizer.groups and match is None:
                known = ", ".join(optimizer.groups) or "none"
                reason = f"needs a match, as it is not among optimizer.groups ({known})"
                raise Refusal(key, given, reason)
            if match is not None and matches.setdefault(name, match) != match:
                reason = f"a group keeps its parameters, and this one matches {matches[name]}"
                raise Refusal(f"{key}.match", match, reason)


def applied_to(document: Document, values: Document, latest: Document) -> Document:
    """Return a run's document after a change.

    A new method starts at once and without a ramp, unless the change says otherwise. If the change
    names no method and none is in force, it refers to the method `latest`.
    """
    if (given := values.get("regularizer")) is not None:
        kind = given.get("kind") if isinstance(given, dict) else None
        current = document.get("regularizer")
        if current is None or kind not in (None, current.get("kind", GEOMDR)):
            meant = {key: latest[key] for key in ("kind", "params") if key in latest and not kind}
            document = document | {"regularizer": {"start": 0, "ramp": 0} | meant}
    return override(document, values)
