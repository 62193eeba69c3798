"""What a store remembers of a study: enough to score it with no file and no user code."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import PrivateAttr

from grokops.errors import GrokopsError, InputError
from grokops.specs.base import STORED, Frozen
from grokops.specs.dotted import Document, flatten
from grokops.specs.files import find_study, study_document, study_label
from grokops.specs.messages import validate
from grokops.specs.run import GrokSpec, RunSpec, without_regularizer
from grokops.specs.study import StageSpec, StudySpec
from grokops.tracking.location import STORE_FORMAT, check_format
from grokops.tracking.runs import Target
from grokops.tracking.store import Store
from grokops.tracking.summaries import study_records

IMPORTED = "imported-"
_CRITERION = "run.grok."


class Configuration(Frozen):
    """A run spec but for its seed, and the swept values that led to it."""

    params: Document
    spec: RunSpec
    _targets: dict[tuple[int, bool], Target] = PrivateAttr(default_factory=dict)

    def targets(self, seeds: Iterable[int], plain: bool = False) -> list[Target]:
        """A run for each seed; with `plain`, without the regulariser."""
        known = self._targets
        for seed in seeds:
            if (seed, plain) not in known:
                spec = without_regularizer(self.spec) if plain else self.spec
                known[seed, plain] = Target(spec.model_copy(update={"seed": seed, "name": None}))
        return [known[seed, plain] for seed in seeds]

    def rescored(self, changes: Document) -> "Configuration":
        grok = validate(GrokSpec, self.spec.grok.model_dump() | changes, _CRITERION)
        return Configuration.model_construct(
            params=self.params, spec=self.spec.model_copy(update={"grok": grok})
        )


class Invocation(Frozen):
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
    imported_runs: dict[str, str] | None = None  # spec hash → run id

    @property
    def stages(self) -> list[StageSpec]:
        return [stage for stage in self.study.all_stages if stage.name in self.trials]

    @property
    def seeds(self) -> tuple[int, ...]:
        """Every seed in use."""
        return tuple(dict.fromkeys(s for stage in self.stages for s in self.study.seeds_of(stage)))

    def rescored(self, changes: Document) -> "StudyRecord":
        """Under another grok criterion. The stages keep the configurations that they tried."""
        update = {
            "baseline": self.baseline.rescored(changes),
            "trials": {k: tuple(c.rescored(changes) for c in v) for k, v in self.trials.items()},
            "confirmed": {name: c.rescored(changes) for name, c in self.confirmed.items()},
        }
        return self.model_copy(update=update)

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def decode(cls, data: bytes) -> "StudyRecord":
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
        except (ValueError, KeyError, TypeError):
            if not store.writable:  # a writer is about to make it anew
                message = f"the record of {name} is damaged; `grokops study` rebuilds it"
                raise GrokopsError(message) from None
    return records


def find_record(
    store: Store, study: str | Path, overrides: Document
) -> tuple[StudyRecord, Document]:
    """The stored study that a name, a label or a file means, and any change of criterion.

    Overrides are those that it was run with; further `run.grok.*` ones rescore it.
    """
    records, overrides = stored_records(store), flatten(overrides)
    named = study_document(study) if find_study(study) else None
    name = overrides.get("name", named["name"] if named else str(study))

    def distance(record: StudyRecord) -> int | None:
        """How many criterion keys set it apart from what was asked for, if only those do."""
        if record.label == str(study) and (record.overrides or record.imported_runs is not None):
            wanted = record.overrides | overrides
        elif record.study.name == name:
            wanted = overrides
        else:
            return None
        used = {
            k: v for k, v in wanted.items() if not k.startswith(_CRITERION) or k in record.overrides
        }
        used |= {
            k: v for k, v in record.overrides.items() if k.startswith(_CRITERION) and k in used
        }
        document = named if named and record.imported_runs is None else {"name": record.study.name}
        if study_label(document, used) != study_label(document, record.overrides):
            return None
        return sum(
            record.overrides.get(k) != v for k, v in wanted.items() if k.startswith(_CRITERION)
        )

    matches = [
        (r.imported_runs is not None, d, r.label)
        for r in records.values()
        if (d := distance(r)) is not None
    ]
    if not matches:
        asked = " ".join([str(study), *(f"{key}={value}" for key, value in overrides.items())])
        raise InputError(f"the store has no study `{asked}`; it has {', '.join(records) or 'none'}")
    _, differences, label = min(matches)
    changes = {
        k.removeprefix(_CRITERION): v for k, v in overrides.items() if k.startswith(_CRITERION)
    }
    return (records[label].rescored(changes), changes) if differences else (records[label], {})
