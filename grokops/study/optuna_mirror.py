"""Each stage as a study in optuna.db, kept in step with the runs.

A trial is added in one transaction when it has ended, so no kill can leave one RUNNING, and no
two workers can claim one. Optuna cannot change a finished trial: if one no longer holds (the grid
was edited, a pruned trial completed, a run was deleted), that study is written anew.
"""

from pathlib import Path

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from grokops.specs.dotted import digest
from grokops.specs.hashing import without_added_keys
from grokops.study.record import StudyRecord
from grokops.study.search import as_choice, distributions, quiet
from grokops.study.stages import Stage
from grokops.tracking.database import create_once
from grokops.tracking.location import sqlite_uri


def study_name(record: StudyRecord, stage: Stage) -> str:
    """Another base, seed list, budget or criterion makes another study."""
    spec = stage.trials[0].configuration.spec
    base = without_added_keys(
        spec.model_dump(mode="json", exclude={"task": {"path"}, "trace": True, "probes": True})
    )
    for key in stage.spec.axes:
        *sections, leaf = key.split(".")
        table = base
        for section in sections:
            table = table.get(section) or {}
        table.pop(leaf, None)
    return (
        f"{record.label}/{stage.spec.name}/{digest([base, record.study.seeds_of(stage.spec)], 8)}"
    )


class OptunaMirror:
    @quiet()
    def __init__(self, folder: Path) -> None:
        path = folder / "optuna.db"
        create_once(path, lambda uri: RDBStorage(uri).engine.dispose())
        self.storage = RDBStorage(sqlite_uri(path), engine_kwargs={"connect_args": {"timeout": 60}})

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
