"""What training and loading return."""

import functools
from typing import TYPE_CHECKING

from grokops.errors import InputError
from grokops.reports.documents import run_document, study_document, winner_settings
from grokops.specs.dotted import Document
from grokops.study.results import Scored, Standing

if TYPE_CHECKING:
    import pandas as pd

    from grokops.models import Network


class RunResult:
    """One run. A step that it never reached is None."""

    def __init__(self, scored: Scored, model_uri: str | None) -> None:
        assert scored.run
        self._scored, self._run = scored, scored.run
        self.spec = scored.target.spec
        self.run_id: str = scored.run.id
        self.spec_hash: str = scored.target.hash
        self.status: str = scored.outcome.status
        self.steps = scored.outcome.steps
        self.grok_step = scored.outcome.grok_step
        self.collapse_step = scored.outcome.collapse_step
        self.model_uri = model_uri

    def to_dict(self) -> Document:
        """All outcomes, as `grokops run --json` prints them."""
        return run_document(self._scored) | {"model_uri": self.model_uri}

    @functools.cached_property
    def curve(self) -> "pd.DataFrame":
        """A row an evaluation."""
        from grokops.reports.frames import curve_frame

        return curve_frame(self._scored)

    @property
    def checkpoints(self) -> dict[str, int]:
        """The step of each named checkpoint that `model` can load."""
        history, outcome = self._run.history, self._scored.outcome
        named = {
            "init": 0,
            "start": self.spec.regularizer.start if self.spec.regularizer else None,
            "collapse": outcome.collapse_step,
            "grok": outcome.grok_step,
        }
        kept = {step for _, step in history.checkpoints}
        found = {name: step for name, step in named.items() if step is not None and step in kept}
        return found | ({"last": history.step} if self._run.checkpoint(history.step) else {})

    def model(self, checkpoint: str | int = "last") -> "Network":
        """The network at a checkpoint's name or step. `.hidden(pairs)` gives its hidden layers."""
        from grokops.models import load_model

        step = self.checkpoints.get(checkpoint) if isinstance(checkpoint, str) else checkpoint
        found = None if step is None else self._run.checkpoint(step)
        if found is None or found.state is None:
            raise InputError(f"checkpoint = {checkpoint!r}: this run has {self.checkpoints}")
        return load_model(self.spec, found.state.weights)

    def __repr__(self) -> str:
        return f"<RunResult {self._run.name}: {self.status}, grok step {self.grok_step}>"


class StudyResult:
    """One study, finished or not."""

    def __init__(self, standing: Standing, comparison_url: str | None) -> None:
        self._standing = standing
        self.model_name = standing.record.label
        self.winner = winner_settings(standing)
        self.comparison_url = comparison_url

    def to_dict(self) -> Document:
        """As `grokops study --json` prints it."""
        return study_document(self._standing) | {"comparison_url": self.comparison_url}

    @functools.cached_property
    def runs(self) -> "pd.DataFrame":
        """A row for each distinct run: outcomes, then its spec under dotted keys."""
        from grokops.reports.frames import runs_frame

        return runs_frame(self._standing)

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial."""
        from grokops.reports.frames import trials_frame

        return trials_frame(self._standing)

    @functools.cached_property
    def curves(self) -> "pd.DataFrame":
        """A row for each evaluation of each run; `run_id` joins it to `runs`."""
        from grokops.reports.frames import curves_frame

        return curves_frame(self._standing.runs.values())

    def __repr__(self) -> str:
        return f"<StudyResult {self.model_name}: winner {self.winner}>"
