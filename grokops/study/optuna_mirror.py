"""Mirroring each stage as an Optuna study in optuna.db.

A trial is added in one transaction after it has ended, so a kill cannot leave it RUNNING and two
workers cannot both claim it. Optuna cannot change a finished trial. If one becomes out of date (the
grid was edited, a pruned trial completed, a run was deleted), its whole study is rewritten.
"""

import logging
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import optuna
from alembic.util import CommandError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from grokops.specs.hashing import without_added_keys
from grokops.specs.overrides import digest
from grokops.storage.location import sqlite_uri
from grokops.study.record import StudyRecord
from grokops.study.search import as_choice, distributions, quiet
from grokops.study.stages import Stage
from grokops.tracking.database import create_once
from grokops.tracking.deleting import shrink

log = logging.getLogger("grokops")


def study_name(record: StudyRecord, stage: Stage) -> str:
    """Return the stage's name in Optuna, which depends on its base, seeds, budget and criterion."""
    spec = stage.trials[0].configuration.spec
    base = without_added_keys(
        spec.model_dump(mode="json", exclude={"task": {"path"}, "trace": True, "probes": True})
    )
    base["grok"] = spec.grok.shortened(spec.eval_every)
    for key in stage.spec.axes:
        *sections, leaf = key.split(".")
        table = base
        for section in sections:
            table = table.get(section) or {}
        table.pop(leaf, None)
    return (
        f"{record.label}/{stage.spec.name}/{digest([base, record.study.seeds_of(stage.spec)], 8)}"
    )


class _Unusable(Exception):
    """The database is damaged, or has the schema of another version of Optuna."""


def _opened(path: Path) -> RDBStorage:
    create_once(path, lambda uri: RDBStorage(uri).engine.dispose())
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            if database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise _Unusable("it is damaged")
        return RDBStorage(sqlite_uri(path), engine_kwargs={"connect_args": {"timeout": 60}})
    except sqlite3.OperationalError:  # a new database would not mend a lock or a disk fault
        raise
    except (sqlite3.DatabaseError, RuntimeError, CommandError) as error:
        raise _Unusable(str(error).partition(". ")[0]) from None


class OptunaMirror:
    @quiet()
    def __init__(self, folder: Path) -> None:
        path = folder / "optuna.db"
        try:
            self.storage = _opened(path)
        except _Unusable as fault:
            path.replace(aside := path.with_name("optuna-unusable.db"))
            log.warning(
                f"{path} is unusable ({fault}), and is now {aside.name}. It only mirrors the runs: "
                "each study writes its part anew when it is next run."
            )
            self.storage = _opened(path)

    @quiet()
    def update(self, record: StudyRecord, stage: Stage) -> None:
        name, wanted = study_name(record, stage), _ended_trials(stage)
        study = self._open(name)
        present = [trial.user_attrs.get("digest") for trial in study.get_trials(deepcopy=False)]
        if not set(present) <= wanted.keys():
            optuna.delete_study(study_name=name, storage=self.storage)
            study, present = self._open(name), []
        for key, trial in wanted.items():
            if key not in present:
                study.add_trial(trial)

    def _open(self, name: str) -> optuna.Study:
        return optuna.create_study(
            storage=self.storage, study_name=name, direction="minimize", load_if_exists=True
        )


def names_of(folder: Path, labels: Sequence[str]) -> list[str]:
    """Return the names of the Optuna studies that mirror these studies, without writing."""
    uri, names = f"{(folder / 'optuna.db').as_uri()}?mode=rw", []
    # A missing or damaged database mirrors nothing. Its next writer builds it anew.
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(uri, timeout=60, uri=True)) as database,
    ):
        names = [name for (name,) in database.execute("SELECT study_name FROM studies")]
    ours = (re.fullmatch(r"([^/]+)/.+/[0-9a-f]{8}", name) for name in names)
    return [found[0] for found in ours if found and found[1] in labels]


@quiet()
def delete(folder: Path, names: Sequence[str]) -> None:
    if names:
        storage = OptunaMirror(folder).storage
        for name in set(names).intersection(optuna.get_all_study_names(storage)):
            optuna.delete_study(study_name=name, storage=storage)
        shrink(folder / "optuna.db")


def _ended_trials(stage: Stage) -> dict[str, FrozenTrial]:
    space = distributions(stage.spec, stage.trials[0].configuration.spec)
    ended = {}
    for trial in stage.trials:
        if not trial.ended:
            continue
        params = {key: as_choice(value) for key, value in trial.configuration.params.items()}
        about = {"run_ids": trial.run_ids, "grokked": trial.crossed, "sd": trial.sd}
        key = digest([params, space, trial.state, trial.value, about])
        ended[key] = optuna.create_trial(
            state=TrialState[trial.state],
            value=trial.value,
            params=params,
            distributions=space,
            user_attrs=about | {"digest": key},
        )
    return ended
