"""The stored record of a study, which is enough to score it without its file or user code."""

import functools
import json
from collections.abc import Sequence

from pydantic import PrivateAttr

from grokops.errors import GrokopsError, InputError
from grokops.plugins.interfaces import Frozen
from grokops.specs.across import Setting
from grokops.specs.base import STORED, Refusal
from grokops.specs.grok import GrokSpec, spelled_out, under_noise
from grokops.specs.lineage import without_regularizer
from grokops.specs.overrides import Document, override
from grokops.specs.paths import with_bare_names, without_folders
from grokops.specs.run import RunSpec
from grokops.specs.study import StageSpec, StudySpec
from grokops.specs.validation import validate
from grokops.storage.location import STORE_FORMAT, check_format
from grokops.tracking.naming import labelled_settings
from grokops.tracking.pages import study_records
from grokops.tracking.run_state import RunState
from grokops.tracking.store import Store

IMPORTED = "imported-"
CRITERION = "run.grok."


class Configuration(Frozen):
    """A run spec whose seed is still to be chosen, and the swept values that produced it."""

    params: Document
    spec: RunSpec
    pair: Configuration | None = None  # in a paired stage, this configuration's own baseline
    _run_states: dict[int, RunState] = PrivateAttr(default_factory=dict)

    @functools.cached_property
    def plain(self) -> Configuration:
        """The pair. If the record names none, it is this configuration without its methods."""
        return self.pair or Configuration.model_construct(
            params=self.params, spec=without_regularizer(self.spec)
        )

    @functools.cached_property
    def key(self) -> str:
        """A key that two configurations share if they give the same runs, whatever the budget."""
        return self.run_states([0])[0].hash

    @functools.cached_property
    def settings(self) -> Document:
        """The settings that a label may show."""
        return labelled_settings(self.spec)

    def run_states(self, seeds: Sequence[int]) -> list[RunState]:
        """Return a run for each seed."""
        known = self._run_states
        for seed in seeds:
            if seed not in known:
                known[seed] = RunState(self.spec.model_copy(update={"seed": seed, "name": None}))
        return [known[seed] for seed in seeds]

    def rescored(self, changes: Document) -> Configuration:
        given = {f"grok.{key}": value for key, value in changes.items()}
        spec = self.spec
        table = override({"grok": spec.grok.model_dump()}, given)["grok"]
        if spec.task.label_noise:
            table = under_noise(table)
        try:
            grok = validate(GrokSpec, spelled_out(table, spec.eval_every), CRITERION)
        except Refusal as refusal:
            raise InputError(f"run.{refusal}") from None
        return Configuration.model_construct(
            params=self.params,
            spec=self.spec.model_copy(update={"grok": grok}),
            pair=self.pair.rescored(changes) if self.pair else None,
        )


class Invocation(Frozen):
    """A command that trained the study, with the commit and library versions that it ran on."""

    command: str
    commit: str | None
    versions: dict[str, str]


class StudyRecord(Frozen):
    format: int = STORE_FORMAT
    label: str
    study: StudySpec
    overrides: Document
    baseline: Configuration
    # The stages asked for so far. One that waits for another's winner has no configurations yet.
    trials: dict[str, tuple[Configuration, ...]]
    confirming: bool = False
    confirmed: dict[str, Configuration] = {}  # noqa: RUF012 (pydantic copies defaults)
    raced: bool = False
    invocations: tuple[Invocation, ...] = ()
    # The hashes of runs that lack checks and cannot be replayed. Their next replicas stand in.
    unscorable: tuple[str, ...] = ()
    imported_runs: dict[str, str] | None = None  # spec hash → run id
    superseded: str | None = None  # the study's former label, if it has been set aside
    setting: Setting | None = None  # for one setting of a study with `[across]`

    @property
    def stages(self) -> list[StageSpec]:
        return [stage for stage in self.study.all_stages if stage.name in self.trials]

    @property
    def seeds(self) -> tuple[int, ...]:
        """Every seed that the baseline runs on."""
        compared = (stage for stage in self.stages if not stage.survey)
        return tuple(dict.fromkeys(s for stage in compared for s in self.study.seeds_of(stage)))

    @property
    def specs(self) -> list[RunSpec]:
        tried = (configuration for stage in self.trials.values() for configuration in stage)
        return [c.spec for own in (self.baseline, *tried) for c in (own, own.pair) if c]

    def stand_in(self, run_state: RunState) -> RunState:
        """Return the run to score: this one, or a later replica if this one is unscorable."""
        while run_state.hash in self.unscorable:
            run_state = run_state.next_replica
        return run_state

    def rescored(self, changes: Document) -> StudyRecord:
        """Return the record under another grok criterion, with the same configurations."""
        update = {
            "baseline": self.baseline.rescored(changes),
            "trials": {k: tuple(c.rescored(changes) for c in v) for k, v in self.trials.items()},
            "confirmed": {name: c.rescored(changes) for name, c in self.confirmed.items()},
        }
        return self.model_copy(update=update)

    def with_reference(self, stage: object) -> StudyRecord:
        """Return the record with another stage, or none, as the reference of its speed-ups."""
        study = validate(StudySpec, {**dict(self.study), "reference": stage}, f"{self.label}: ")
        return self.model_copy(update={"study": study})

    def portable(self) -> StudyRecord:
        """Return the record without this machine's folders, for archives and reports."""
        document = with_bare_names(stored := json.loads(self.encode()))
        for invocation in document["invocations"]:
            invocation["command"] = without_folders(invocation["command"])
        return self if document == stored else self.model_validate(document, context=STORED)

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def decode(cls, data: bytes) -> StudyRecord:
        document = json.loads(data)
        check_format(document["format"], STORE_FORMAT, f"the study {document.get('label')!r}")
        return cls.model_validate(document, context=STORED)


def stored_records(store: Store, label: str | None = None) -> dict[str, StudyRecord]:
    records = {}
    for name, data in study_records(store, label).items():
        try:
            records[name] = StudyRecord.decode(data)
        except InputError:
            raise
        except ValueError, KeyError, TypeError:
            if not store.writable:  # a writer is about to rebuild the record
                message = f"the record of {name} is damaged; `grokops study` rebuilds it"
                raise GrokopsError(message) from None
    return records
