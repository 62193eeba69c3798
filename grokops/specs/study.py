"""The spec of a study: a baseline, and stages that each try configurations on the same seeds."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from grokops.plugins.interfaces import Frozen
from grokops.specs import limits
from grokops.specs.base import Float, Int, Refusal, Seed
from grokops.specs.overrides import Document, flatten
from grokops.specs.validation import validate

PAPER_STAGE = "paper"


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(seeds)) != len(seeds):
        raise ValueError("a seed is repeated; each may appear once")
    return seeds


def _one_line(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise ValueError("should be one line of text")
    return name


Seeds = Annotated[
    tuple[Seed, ...], Field(min_length=1, max_length=limits.SEEDS), AfterValidator(_distinct)
]
Name = Annotated[str, Field(max_length=100), AfterValidator(_one_line)]


def is_range(table: Mapping[str, Any]) -> bool:
    return "low" in table or "high" in table


class Range(Frozen):
    low: Float = Field(description="The least value.")
    high: Float = Field(description="The greatest value.")
    log: bool = Field(False, description="Search on a logarithmic scale.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise Refusal("high", self.high, f"must be above low = {self.low}")
        if self.log and self.low <= 0:
            raise Refusal("low", self.low, "must be above 0 on a logarithmic scale")
        return self


class StageSpec(Frozen):
    name: Name = Field(description="Unique within the study.")
    label: Name | None = Field(
        None, description="Its name in tables, figures and MLflow. Absent: `name`."
    )
    after: str | None = Field(
        None, description="Start from this earlier stage's winner. Absent: from `[run]`."
    )
    set: Document = Field({}, description="Run keys fixed for the whole stage.")
    grid: Document = Field(
        {}, description="Run keys, each with a list; every combination is tried."
    )
    ranges: Document = Field(
        {},
        description="In place of a grid: run keys, each with `{ low, high, log }` or a list of "
        "choices, searched by TPE.",
    )
    trials: Int | None = Field(
        None, ge=1, le=limits.STAGE_TRIALS, description="How many points of `ranges` to try."
    )
    batch: Int = Field(4, ge=1, description="Points that TPE proposes at a time.")
    sampler_seed: Seed = Field(0, description="Seeds TPE.")
    seeds: Seeds | None = Field(None, description="This stage's seeds. Absent: the study's.")
    steps: Int | None = Field(
        None,
        ge=1,
        le=limits.STEPS,
        description="A smaller budget for this stage alone. Absent: the run's.",
    )
    paired: bool = Field(
        False, description="Give each trial [a baseline of its own](studies.md#pairs)."
    )
    control: bool = Field(False, description="A control never becomes the study's winner.")
    survey: bool = Field(False, description="Only map the outcomes: no winner, and no baseline.")
    on_request: bool = Field(False, description="Train it only when `--stage` names it.")
    across: Document = Field(
        {}, description="For a setting of `[across]`, by its name: the stage's keys that differ."
    )

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def axes(self) -> dict[str, Range | list[Any]]:
        """The dotted keys that the stage sweeps, with their values, in the order written."""
        return {
            key: values if isinstance(values, list) else Range.model_validate(values)
            for key, values in (self.grid or self.ranges).items()
        }

    @property
    def competes(self) -> bool:
        """Whether the stage's best trial counts as a winner. False for controls and surveys."""
        return not (self.control or self.survey)

    @property
    def size(self) -> int:
        return self.trials or math.prod(len(values) for values in self.grid.values())

    def points(self) -> Iterator[Document]:
        """Yield the grid's points, the last key varying fastest. A range gives its two ends."""
        values = [
            axis if isinstance(axis, list) else [axis.low, axis.high] for axis in self.axes.values()
        ]
        return (dict(zip(self.axes, point, strict=True)) for point in itertools.product(*values))

    @field_validator("set", "grid", "ranges")
    @classmethod
    def _dotted(cls, document: Document) -> Document:
        return flatten(document, is_leaf=is_range)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for section, keys in (("set", self.set), ("grid", self.grid), ("ranges", self.ranges)):
            if "seed" in keys:
                raise Refusal(f"{section}.seed", keys["seed"], "a study's seeds are set by `seeds`")
        for key, values in (self.grid | self.ranges).items():
            where = f"grid.{key}" if key in self.grid else f"ranges.{key}"
            if key.startswith("grok."):
                raise Refusal(where, values, "trials are compared under one criterion, in [run]")
            if key in self.ranges and isinstance(values, dict):
                validate(Range, values, f"stage {self.name!r}: {where}.")
            elif not isinstance(values, list) or not values:
                other = ", or { low = ..., high = ... }" if key in self.ranges else ""
                raise Refusal(where, values, f"should be a list of one or more values{other}")
            elif len(values) <= limits.STAGE_TRIALS and any(values.count(v) > 1 for v in values):
                raise Refusal(where, values, "a value is repeated; each may appear once")
        if self.grid and self.ranges:
            raise Refusal("ranges", self.ranges, "a stage has a grid or ranges, not both")
        if bool(self.ranges) != bool(self.trials):
            raise Refusal("trials", self.trials, "`ranges` and `trials` go together")
        if self.size > limits.STAGE_TRIALS:
            reason = f"has {self.size:,} points; the limit is {limits.STAGE_TRIALS:,}"
            raise Refusal("grid", list(self.grid), reason)
        return self


class ConfirmSpec(Frozen):
    stages: tuple[str, ...] = Field(
        min_length=1, description="The stages whose winners are confirmed, and can win the study."
    )
    seeds: Seeds = Field(description="Fresh seeds, used by no stage.")


class PaperSteps(Frozen):
    """A number of steps that the paper reports."""

    mean: Float = Field(description="The mean, in steps.")
    sd: Float | None = Field(None, description="Its standard deviation.")


class PaperFigure(Frozen):
    """The result that the paper reports for one configuration."""

    set: Document = Field({}, description="Which configuration, as changes to `[run]`.")
    stage: str | None = Field(None, description="The stage that it belongs to. Absent: any.")
    mean: Float | None = Field(None, description="Mean grok step.")
    sd: Float | None = Field(None, description="Its standard deviation.")
    grokked: str | None = Field(None, description="Runs that grokked, as `4/5`.")
    note: str | None = Field(None, description="What the paper says where it gives no number.")
    collapse: PaperSteps | None = Field(None, description="The collapse step.")
    lag: PaperSteps | None = Field(None, description="The lag from collapse to grokking.")


class PaperSpec(Frozen):
    winner: Document = Field({}, description="What `--paper` runs, as changes to `[run]`.")
    seeds: Seeds | None = Field(None, description="Those of `--paper`. Absent: the study's.")
    baseline: PaperFigure | None = Field(None, description="The paper's baseline.")
    best: PaperFigure | None = Field(None, description="The paper's result for its winner.")
    figures: tuple[PaperFigure, ...] = Field((), description="Its results for single trials.")


class StudySpec(Frozen):
    name: Name = Field(description="Names the study and its model. Absent: the file's name.")
    description: str = Field("", description="Shown above the results.")
    seeds: Seeds = Field((0, 1, 2, 112, 1122), description="Every trial runs on all of them.")
    run: Document = Field({}, description="The baseline: a run spec without seed or regulariser.")
    across: Document = Field(
        {},
        description="Named settings, each a table of run keys. Each is tuned and confirmed as a "
        "study of its own, `STUDY-SETTING`.",
    )
    reference: str | None = Field(
        None, description="The stage against whose winner speed-ups are also given."
    )
    stages: tuple[StageSpec, ...] = Field(min_length=1, description="One Optuna study each.")
    confirm: ConfirmSpec | None = Field(None, description="What `--confirm` runs.")
    paper: PaperSpec = Field(PaperSpec(), description="Published figures, only ever displayed.")

    @property
    def all_stages(self) -> tuple[StageSpec, ...]:
        """The stages, followed by the stage that `--paper` runs, if the study has one."""
        if not self.paper.winner:
            return self.stages
        paper = self.paper
        stage = StageSpec(name=PAPER_STAGE, set=paper.winner, seeds=paper.seeds, on_request=True)
        return (*self.stages, stage)

    @property
    def contenders(self) -> tuple[str, ...]:
        """The names of the stages among whose trials the study's winner is chosen."""
        named = self.confirm.stages if self.confirm else None
        return tuple(
            stage.name
            for stage in self.stages
            if stage.competes and (stage.name in named if named else not stage.on_request)
        )

    @property
    def fresh_seeds(self) -> tuple[int, ...]:
        """The seeds of `[confirm]` that no stage uses."""
        used = {seed for stage in self.all_stages for seed in self.seeds_of(stage)}
        return tuple(s for s in self.confirm.seeds if s not in used) if self.confirm else ()

    def seeds_of(self, stage: StageSpec) -> tuple[int, ...]:
        return stage.seeds or self.seeds

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in self.run.keys() & {"seed", "seeds"}:
            raise Refusal(f"run.{key}", self.run[key], "a study's `seeds` stand above [run]")
        for key in self.run.keys() & {"regularizer", "methods"}:
            reason = f"[run] is the baseline; give a stage set.{key} instead"
            raise Refusal(f"run.{key}", self.run[key], reason)
        for key in flatten(self.run):
            if re.match(r"changes\.[^.]+\.set\.regularizer", key):
                reason = "[run] is the baseline; give a stage this change instead"
                raise Refusal(f"run.{key}", flatten(self.run)[key], reason)
        earlier: list[str] = []
        surveys = {stage.name for stage in self.stages if stage.survey}
        for i, stage in enumerate(self.all_stages):
            if stage.name in earlier:
                raise Refusal(f"stages.{i}.name", stage.name, "another stage has this name")
            if stage.after is not None and stage.after not in earlier:
                reason = f"must name an earlier stage ({', '.join(earlier) or 'there is none'})"
                raise Refusal(f"stages.{i}.after", stage.after, reason)
            if stage.after in surveys:
                raise Refusal(f"stages.{i}.after", stage.after, "a survey has no winner")
            if stage.label and sum(other.title == stage.label for other in self.all_stages) > 1:
                raise Refusal(f"stages.{i}.label", stage.label, "another stage is shown as this")
            earlier.append(stage.name)
        for name in self.confirm.stages if self.confirm else ():
            if name not in earlier:
                raise Refusal("confirm.stages", name, f"must be among {', '.join(earlier)}")
            if name in surveys:
                raise Refusal("confirm.stages", name, "a survey has no winner")
        rivals = self.confirm.stages if self.confirm else [n for n in earlier if n not in surveys]
        if self.reference not in (None, *rivals):
            which = "that [confirm] names" if self.confirm else "that can have a winner"
            reason = f"must be a stage {which} ({', '.join(rivals) or 'there is none'})"
            raise Refusal("reference", self.reference, reason)
        for figure in self.paper.figures:
            if figure.stage not in (None, *earlier):
                reason = f"must be among {', '.join(earlier)}"
                raise Refusal("paper.figures.stage", figure.stage, reason)
        runs = sum(stage.size * len(self.seeds_of(stage)) for stage in self.stages)
        if runs > limits.STUDY_RUNS:
            reason = f"{runs:,} runs in all; the limit is {limits.STUDY_RUNS:,}"
            raise Refusal("stages", earlier, reason)
        return self
