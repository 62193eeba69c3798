"""The `[grok]` section: when a run counts as grokked, and how its other outcomes are read."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from grokops.plugins.interfaces import Frozen
from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal, or_word
from grokops.specs.overrides import EVERY_ROW, Document, Implied, override

CRITERION_KEYS = ("test_threshold", "train_threshold", "hold", "every")


class GrokSpec(Frozen):
    test_threshold: Float = Field(
        0.999,
        gt=0,
        le=1,
        description="The test accuracy to reach. `threshold = X` is short for a plain crossing: "
        'both thresholds at X, `hold = 1` and `every = "row"`.',
    )
    train_threshold: Float = Field(
        1.0,
        ge=0,
        le=1,
        description="The train accuracy to reach. 0 goes by the test set alone. With "
        "`task.label_noise`: 0, also beside `threshold`.",
    )
    hold: Int = Field(
        10,
        ge=1,
        le=limits.STEPS,
        description="Both must hold on so many successive checks. The grok step is the first.",
    )
    every: Int = Field(
        10,
        ge=1,
        le=limits.STEPS,
        description='Steps between two checks. `"row"` stands for `eval_every`.',
    )
    tail: Annotated[Annotated[Int, Field(ge=0)] | Literal["all"], or_word("all")] = Field(
        1000, description="Steps that a run goes on for after its grok step. `all`: to its budget."
    )
    sustain: Int = Field(
        5,
        ge=1,
        description="Successive evaluations that make a grok sustained or a collapse lasting.",
    )
    relapse_below: Float = Field(
        0.9,
        gt=0,
        le=1,
        description="Falling below this is a relapse for test accuracy after grokking, and a crash "
        "for train accuracy before it.",
    )
    collapse_ratio: Float = Field(
        0.5,
        gt=0,
        lt=1,
        description="Collapse: the deepest layer's effective dimension is under this share of its "
        "initial value.",
    )

    @property
    def span(self) -> int:
        """The number of steps from the first of the `hold` checks in a row to the last."""
        return (self.hold - 1) * self.every

    @property
    def criterion(self) -> Document:
        """The keys that decide the grok step."""
        return {key: getattr(self, key) for key in CRITERION_KEYS}

    @property
    def memorized_at(self) -> float:
        """The train accuracy at which a run has memorised its examples."""
        return self.train_threshold or self.test_threshold

    @property
    def in_words(self) -> str:
        """The criterion as a phrase that completes "A run has grokked once it has …"."""
        train = f"train accuracy {self.train_threshold:g} and " if self.train_threshold else ""
        checks = f"{self.hold} successive checks" if self.hold > 1 else "a check"
        return (
            f"{train}test accuracy {self.test_threshold:g} on {checks}, "
            f"one every {self.every:,} steps"
        )

    def shortened(self, eval_every: int) -> Document:
        """Return the section as a user would write it, with `threshold` where that is enough."""
        table = self.model_dump(mode="json")
        if (self.train_threshold, self.hold, self.every) != (self.test_threshold, 1, eval_every):
            return table
        rest = {key: value for key, value in table.items() if key not in CRITERION_KEYS}
        return {"threshold": self.test_threshold} | rest

    def as_written(self, eval_every: int, is_noisy: bool) -> Document:
        """Return the section for overrides to be applied to. A train threshold that merely has its
        default is left out, so that it follows an override that adds label noise."""
        table = self.shortened(eval_every)
        if is_noisy:
            return table | {"train_threshold": self.train_threshold}
        if table.get("train_threshold") == 1:
            del table["train_threshold"]
        return table


def under_noise(table: Mapping[str, Any]) -> Document:
    """Return the section of a run with label noise, which goes by the test set unless a train
    threshold is written. A model that has learnt the rule gets the replaced labels wrong."""
    is_written = "train_threshold" in table and not isinstance(table["train_threshold"], Implied)
    return dict(table) if is_written else {**table, "train_threshold": 0}


def spelled_out(table: Mapping[str, Any], eval_every: object) -> Document:
    """Return the section with its short forms, `threshold` and `every = "row"`, expanded."""
    whole: Document = override({}, {"grok": table})["grok"]
    if "threshold" in whole:
        reason = "should be a number above 0 and at most 1"
        raise Refusal("grok.threshold", whole["threshold"], reason)
    return whole | {"every": eval_every} if whole.get("every") == EVERY_ROW else whole
