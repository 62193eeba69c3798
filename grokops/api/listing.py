"""`grokops.runs`, a table of the runs in a store."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd

from grokops.api.reading import as_trained
from grokops.errors import GrokopsError, InputError
from grokops.plugins.isolation import undisturbed
from grokops.specs.overrides import Document, flatten
from grokops.specs.run import RunSpec
from grokops.specs.validation import keys_of, suggestion
from grokops.storage.location import Location
from grokops.study.record import StudyRecord, stored_records
from grokops.study.removal import studies_by_run
from grokops.tracking.opening import reading
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
lazy from grokops.reports.frames import run_row, typed_frame

log = logging.getLogger("grokops")


@undisturbed()
def runs(
    store: str | Path = "mlruns",
    where: Mapping[str, Any] | None = None,
    *,
    tracking_uri: str | None = None,
) -> pd.DataFrame:
    """Return a row for each run in the store, oldest first: its outcomes, then its settings.

    `where` keeps the runs that have the given value in each given column, as in
    `{"optimizer.weight_decay": 1, "seed": [0, 1]}`. A list allows any of its values, and None
    selects the runs that lack the setting or the outcome.
    """
    with reading(Location.of(store, tracking_uri)) as opened:
        index, rows = Runs(opened), []
        studies = studies_by_run(index)
        conditions = flatten(where or {})
        if "studies" in conditions:
            conditions["studies"] = _labels(conditions["studies"], stored_records(opened).values())
        for run in index.by_id.values():
            try:
                row = run_row(as_trained(run))
            except GrokopsError as error:
                log.warning(f"{run.name} is left out: {error}.")
                continue
            used_by = tuple(studies.get(run.id, ()))
            rows.append(
                {"run_id": run.id, "name": run.name, "studies": used_by, "origin": run.origin} | row
            )
    # The columns come from all the runs, so that they do not depend on which runs are kept.
    blank = {"run_id": None, "name": None, "studies": (), "origin": None}
    frame = typed_frame(rows or [blank | run_row(RunState(RunSpec()))])
    for key, wanted in conditions.items():
        _check(key, wanted, rows, [*map(str, frame.columns), *keys_of(RunSpec)])
    kept = [i for i, row in enumerate(rows) if all(_has(row, *pair) for pair in conditions.items())]
    return frame.iloc[kept].reset_index(drop=True)


def _choices(wanted: object) -> list[Any]:
    """Return the allowed values. NumPy's arrays and numbers become Python's."""
    plain = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    if not isinstance(plain, list | tuple | set | range):
        return [plain]
    return [list(item) if isinstance(item, tuple) else item for item in plain]


def _labels(wanted: object, records: Collection[StudyRecord]) -> list[str | None]:
    """Return the wanted studies' labels. A study with `[across]` stands for its settings."""
    labels: list[str | None] = []
    for name in _choices(wanted):
        found = [
            record.label
            for record in records
            if name == record.label or (record.setting and name == record.setting.study)
        ]
        if name is not None and not found:
            known = ", ".join(record.label for record in records) or "none"
            raise InputError(f"where: the store has no study {name!r}; it has {known}")
        labels += found or [None]
    return labels


def _value(row: Document, key: str) -> Any:
    """Return a column's value, or all the values of a section such as `regularizer`, or None."""
    if key in row:
        return row[key]
    return {column: v for column, v in row.items() if column.startswith(f"{key}.")} or None


def _has(row: Document, key: str, wanted: object) -> bool:
    value, choices = _value(row, key), _choices(wanted)
    if key == "studies":
        return any(study in choices for study in value or [None])
    if isinstance(value, str) and key.endswith((".kind", "task.name")):
        return value in choices or value.rpartition(":")[2] in choices  # a class without its file
    return value in choices or value == choices  # the value may itself be a list, as betas are


def _check(key: str, wanted: object, rows: list[Document], known: list[str]) -> None:
    """Refuse a condition that would match nothing only because it is misspelt or mistyped."""
    values = [value for row in rows if (value := _value(row, key)) is not None]
    if key not in known and not values:
        meant = suggestion(key, known)
        raise InputError(f"where: no run has {key!r}{f'; did you mean {meant}?' if meant else ''}")
    if not values or isinstance(values[0], list | tuple):
        return
    kinds = {str if isinstance(v, str) else int | float for v in values if not isinstance(v, dict)}
    for choice in _choices(wanted):
        if choice is not None and not any(isinstance(choice, kind) for kind in kinds):
            raise InputError(f"where: {key} = {wanted!r}, but its values are like {values[0]!r}")
