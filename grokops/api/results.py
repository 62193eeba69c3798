"""The results that training and loading return."""

import functools
import logging
from typing import Any

from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd
lazy import torch
lazy from torch import Tensor, nn

from grokops.errors import InputError
from grokops.execution.replay import Replay, can_replay, kept_weights
from grokops.plugins.isolation import undisturbed
from grokops.probes.readings import probe_arrays
from grokops.reports.documents import (
    ranking_document,
    run_document,
    study_document,
    winner_settings,
)
from grokops.reports.joint import JointStudy
from grokops.specs.overrides import Document
from grokops.specs.pluggable import check_trust
from grokops.study.state import StudyState
from grokops.tasks import splits
from grokops.tracking.readings import readings_of
from grokops.tracking.run_state import RunState
from grokops.updates.state import Arrays
lazy from grokops.models.activations import activations_of, checked_inputs
lazy from grokops.models.building import load_model
lazy from grokops.reports.frames import (
    curve_frame,
    curves_frame,
    joint_frame,
    runs_frame,
    trials_frame,
)
lazy from grokops.training.segments import advance

log = logging.getLogger("grokops")


class RunResult:
    """The result of one run. `grok_step` and `collapse_step` are None if it never reached them."""

    def __init__(self, run_state: RunState, model_uri: str | None) -> None:
        assert run_state.stored
        self._run_state, self._run = run_state, run_state.stored
        self.spec = run_state.spec
        self.run_id: str = run_state.stored.id
        self.spec_hash: str = run_state.hash
        self.status: str = run_state.outcome.status
        self.steps = run_state.outcome.steps
        self.grok_step = run_state.outcome.grok_step
        self.collapse_step = run_state.outcome.collapse_step
        self.model_uri = model_uri

    def to_dict(self) -> Document:
        """Return all outcomes, as `grokops run --json` prints them."""
        return run_document(self._run_state) | {"model_uri": self.model_uri}

    @functools.cached_property
    def curve(self) -> pd.DataFrame:
        """The run's metrics, with one row for each evaluation."""
        return curve_frame(self._run_state)

    @functools.cached_property
    def arrays(self) -> dict[str, dict[int, NDArray[Any]]]:
        """The arrays that probes have measured, by `probe/KEY` and then by step."""
        return probe_arrays(readings_of(self._run), until=self.steps)

    @property
    def checkpoints(self) -> dict[str, int]:
        """The step of each named checkpoint that `model` can load."""
        history, outcome = self._run.history, self._run_state.outcome
        named = {
            "init": 0,
            "start": min((m.start for m in self.spec.named_methods.values()), default=None),
            "memorize": outcome.memorize_step,
            "collapse": outcome.collapse_step,
            "grok": outcome.grok_step,
        }
        kept = {step for _, step in history.checkpoints}
        found = {
            name: step
            for name, step in named.items()
            if step is not None and (step in kept or can_replay(self._run, step))
        }
        if self._run_state.finished and self.status != "diverged":
            reached = self._run.checkpoint(self.steps) or can_replay(self._run, self.steps)
            found |= {"end": self.steps} if reached else {}
        return found | ({"last": history.step} if self._run.checkpoint(history.step) else {})

    @undisturbed()
    def model(self, checkpoint: str | int = "last", *, trust: bool = False) -> nn.Module:
        """Return the model at a named checkpoint or at any step, in evaluation mode.

        `"end"` is the step at which the run ends under this spec. `"last"` is the last step ever
        trained, which is later if the run has also been trained under a larger budget.

        `trust=True` allows a plug-in's stored code to run. This is needed if the run was imported,
        or if the plug-in's files have changed or are missing.
        """
        for plugin in self.spec.plugins if trust else ():
            plugin.trust()
        check_trust([self.spec.model], "building the model", "trust=True", is_own=self._run.is_own)
        step = self.checkpoints.get(checkpoint) if isinstance(checkpoint, str) else checkpoint
        if step is None or not 0 <= step <= self._run.history.step:
            raise InputError(
                f"checkpoint = {checkpoint!r}: this run has {self.checkpoints}, and any step up to "
                f"{self._run.history.step:,}"
            )
        weights = next(kept_weights(self._run, {step}), None) or self._replayed(step)
        if self._run_state.finished and step > self.steps:
            log.warning(
                f"These are the weights of step {step:,}, beyond this run's end at step "
                f'{self.steps:,}; model("end") gives those.'
            )
        return load_model(self.spec, weights[step])

    @undisturbed()
    def activations(
        self, inputs: Tensor | ArrayLike, step: str | int = "last", *, trust: bool = False
    ) -> dict[str, Tensor]:
        """Return what each submodule computes for these inputs, by name, with the examples first.

        `blocks.0.attention`, for example, is an attention pattern, (n, heads, query, key). The
        model's own output is `logits`. `step` and `trust` are as in `model`.
        """
        rows = checked_inputs(inputs, self.spec.task.shape)
        model = self.model(step, trust=trust)
        with self.spec.model.calling():
            return activations_of(model, rows)

    def _replayed(self, step: int) -> dict[int, Arrays]:
        work = f"step {step:,} was not kept, and replaying it"
        check_trust(self.spec.plugins, work, "trust=True", is_own=self._run.is_own)
        replay = Replay(self._run, self.spec, [step])
        if not (found := replay.finish(advance)):
            raise InputError(f"step {step:,} of this run was not kept, and {replay.fault}")
        return found

    @functools.cached_property
    def data(self) -> dict[str, tuple[Tensor, Tensor]]:
        """The (inputs, labels) of each split: `train`, `test` and any other. Train labels are as
        the run saw them, with any label noise."""
        consent = "a call of model(trust=True) first"
        check_trust([self.spec.task], "making the examples", consent, is_own=self._run.is_own)
        parts = splits(self.spec.task, self.spec.seed).items()
        return {
            name: (torch.tensor(inputs), torch.tensor(labels)) for name, (inputs, labels) in parts
        }

    def __repr__(self) -> str:
        return f"<RunResult {self._run.name}: {self.status}, grok step {self.grok_step}>"


class StudyResult:
    """The result of one study, finished or not."""

    def __init__(self, study_state: StudyState, comparison_url: str | None) -> None:
        self._study_state = study_state
        self.model_name = study_state.record.label
        self.winner = winner_settings(study_state)
        self.comparison_url = comparison_url
        self.across: dict[str, StudyResult] = {}

    def to_dict(self) -> Document:
        """Return the study's results, as `grokops study --json` prints them."""
        return study_document(self._study_state) | {"comparison_url": self.comparison_url}

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """A table with one row for each distinct run: its outcomes, then its dotted spec keys."""
        return runs_frame(self._study_state)

    @functools.cached_property
    def trials(self) -> pd.DataFrame:
        """A table with one row for each trial."""
        return trials_frame(self._study_state)

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """A table with one row for each evaluation of each run. `run_id` joins it to `runs`."""
        return curves_frame(self._study_state.runs.values())

    def __repr__(self) -> str:
        return f"<StudyResult {self.model_name}: winner {self.winner}>"


class JointResult(StudyResult):
    """The result of a study with `[across]`.

    `across` holds the result of each setting that has started, and `winner` holds their winners.
    The tables have the rows of all settings, and a column `setting`.
    """

    def __init__(self, joint: JointStudy, comparison_urls: dict[str, str | None]) -> None:
        self._joint = joint
        self.across = {
            name: StudyResult(s, comparison_urls[name]) for name, s in joint.started.items()
        }
        self.model_name, self.comparison_url = joint.name, None
        self.winner = {name: result.winner for name, result in self.across.items()}

    def to_dict(self) -> Document:
        """Return the study's results, as `grokops study --json` prints them."""
        documents = {name: result.to_dict() for name, result in self.across.items()}
        return {
            "name": self._joint.name,
            "finished": self._joint.finished,
            "across": dict.fromkeys(self._joint.settings) | documents,
            **ranking_document(self._joint),
        }

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        return joint_frame(self._joint, runs_frame)

    @functools.cached_property
    def trials(self) -> pd.DataFrame:
        return joint_frame(self._joint, trials_frame)

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        return joint_frame(self._joint, lambda study_state: curves_frame(study_state.runs.values()))
