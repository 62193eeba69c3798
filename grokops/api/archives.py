"""Exporting and importing studies. Each function returns what `--json` prints."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from grokops.api.mlflow_ui import log_joint_report, log_reports
from grokops.api.reading import read_stored
from grokops.archive.exporting import Size, write_archive
from grokops.archive.importing import import_archive
from grokops.archive.reading import open_archive
from grokops.reports.mlflow_pages import comparison_url, present
from grokops.specs.overrides import Document
from grokops.storage.location import Location, folder_name
from grokops.study.edits import own_plugins
from grokops.study.state import StudyState
from grokops.tracking.opening import reading, writing
from grokops.tracking.ui import note_latest

log = logging.getLogger("grokops")


def export_study(
    location: Location,
    study: str,
    overrides: Document,
    path: str | Path,
    slim: bool,
    minimal: bool = False,
) -> Document:
    """Write a study to an archive. With `[across]`, each setting gets an archive of its own."""
    size: Size = "minimal" if minimal else "slim" if slim else "whole"

    def export(study_state: StudyState, where: str) -> Document:
        runs, written = write_archive(study_state, where, size)
        return {"file": where, "runs": runs, "bytes": written}

    with reading(location) as store:
        stored, _ = read_stored(store, study, overrides)
        if isinstance(stored, StudyState):
            return export(stored, str(path))
        across = {name: export(s, _path_of(name, str(path))) for name, s in stored.started.items()}
    if waiting := [name for name in stored.settings if name not in across]:
        log.warning(f"Not started, and so not exported: {', '.join(waiting)}.")
    totals = {key: sum(done[key] for done in across.values()) for key in ("runs", "bytes")}
    return totals | {"across": across}


def _path_of(setting: str, where: str) -> str:
    """Return `FOLDER/SETTING/` for a folder, and `FILE-SETTING.zip` for a zip file."""
    path, name = Path(where), folder_name(setting)
    if path.is_dir() or where.endswith("/"):
        return f"{path / name}/"
    return str(path.with_name(f"{path.stem}-{name}{path.suffix}"))


def import_studies(
    location: Location, paths: Sequence[Path], adopt: bool, trust: bool = False
) -> Document:
    with ExitStack() as stack:
        log.info(f"Checking {', '.join(map(str, paths))}.")
        archives = [stack.enter_context(open_archive(path)) for path in paths]
        store = stack.enter_context(writing(location, "grokops import"))
        studies: list[Document] = []
        for archive in archives:
            log.info(
                f"Importing {archive.record.label}: {len(archive)} runs, its models and its report."
            )
            for plugin in own_plugins(archive.record) if trust else ():
                plugin.trust()
            done = import_archive(archive, store, adopt, present)
            label = done.study_state.record.label
            log_reports(done.store_runs, label)
            log_joint_report(done.store_runs, done.study_state.record, {})
            if not studies:
                note_latest(location, label)
            if len(archives) > 1:
                log.info(f"Ready: `grokops ui {label}` shows it, also while the rest come in.")
            studies.append(
                {
                    "model_name": label,
                    "runs": done.runs,
                    "changed": done.changed,
                    "without_weights": done.without_weights,
                    "comparison_url": comparison_url(store, done.study_state),
                }
            )
        return {"studies": studies}
