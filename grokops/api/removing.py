"""`grokops remove`, which deletes a study or a run."""

import logging

from grokops.errors import InputError
from grokops.specs.across import setting_overrides
from grokops.specs.files import find_file, label_with, read_study, study_label
from grokops.specs.overrides import Document
from grokops.storage.location import Location
from grokops.study.record import stored_records
from grokops.study.removal import Removal, study_labels
from grokops.tracking.deleting import AnyRun, trained_runs
from grokops.tracking.opening import check_exists, reading, writing
from grokops.tracking.runs import Runs, could_be_id, only_one, starts_with

log = logging.getLogger("grokops")
# A shorter id could be a mistyped study, such as `add`, that happens to begin some run's id.
_SHORTEST_ID = 6


def remove(location: Location, subject: str, overrides: Document, yes: bool) -> Document:
    """Return what goes with a study or a run, as `--json` prints it. With `yes`, delete that."""
    check_exists(location)
    with writing(location, "grokops remove") if yes else reading(location) as store:
        removal = _removal(Runs(store), subject, overrides)
        if yes:
            removal.carry_out()
    if yes and location.web_address:
        log.info("The server keeps the deleted runs' metrics until its admin runs `mlflow gc`.")
    return {
        "removed": yes,
        "studies": removal.labels,
        "runs": [{"run_id": r.id, "name": r.name} for r in removal.runs],
        "kept": [
            {"run_id": run.id, "name": run.name, "reason": reason} for run, reason in removal.kept
        ],
        "model_versions": [version.uri for version in removal.versions],
        "optuna_studies": removal.optuna_studies,
        "bytes": removal.bytes,
    }


def _removal(runs: Runs, subject: str, overrides: Document) -> Removal:
    stored = study_labels(runs)
    if labels := _labels(subject, overrides, stored):
        return Removal(runs, labels)
    if labels := _labels_of_settings(runs, subject, overrides):
        return Removal(runs, labels)
    if could_be_id(subject) and not overrides:
        found = [run.entity for run in trained_runs(runs.store) if starts_with(run.entity, subject)]
        if found:
            run = AnyRun(runs.store, only_one(subject, found))
            if len(subject) < _SHORTEST_ID:
                raise InputError(f"give {_SHORTEST_ID} or more characters to remove run {run.id}")
            removal = Removal(runs, run=run)
            for _, reason in removal.kept:
                raise InputError(f"run {run.id} stays, as it is {reason}")
            return removal
    asked = " ".join([subject, *(f"{key}={value}" for key, value in overrides.items())])
    raise InputError(
        f"the store {runs.store.location} has no study or run `{asked}`; its studies are: "
        f"{', '.join(stored) or 'none'}"
    )


def _labels(subject: str, overrides: Document, stored: list[str]) -> list[str]:
    """Return the stored studies that `subject` names exactly.

    Other commands fall back on an imported or earlier study of the same name. Here that would let
    a repeated command delete a second study.
    """
    label = label_with(str(overrides.get("name", subject)), overrides)
    if label not in stored and find_file(subject, "studies"):
        label = study_label(read_study(subject), overrides)
    return [label] if label in stored else []


def _labels_of_settings(runs: Runs, subject: str, overrides: Document) -> list[str]:
    """Return the stored settings of the study with `[across]` that `subject` names exactly."""
    name = read_study(subject)["name"] if find_file(subject, "studies") else subject
    return [
        record.label
        for record in stored_records(runs.store).values()
        if record.setting and record.setting.study == overrides.get("name", name)
        if record.label
        == label_with(record.study.name, setting_overrides(overrides, record.setting.name))
    ]
