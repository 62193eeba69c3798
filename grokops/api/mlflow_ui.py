"""Putting reports and analyses where MLflow's UI shows them, and building the links to them."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from grokops.api.reading import read_stored
from grokops.reports.documents import study_document
from grokops.reports.joint import JointStudy
from grokops.reports.mlflow_pages import (
    comparison_url,
    describe,
    describe_joint,
    joint_label,
    page_url,
)
from grokops.specs.overrides import Document, digest
from grokops.storage.files import replace_files
from grokops.storage.location import Location
from grokops.study.record import StudyRecord, stored_records
from grokops.study.state import StudyState
from grokops.tracking import ui
from grokops.tracking.naming import configuration_label
from grokops.tracking.opening import exists, reading, writing
from grokops.tracking.pages import StudyHome
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.store import Store
from grokops.tracking.views import route
from grokops.version import VERSION
lazy from grokops.reports.escaping import spreadsheet_csv
lazy from grokops.reports.figures.probes import probe_plots
lazy from grokops.reports.frames import readings_frame
lazy from grokops.reports.report import drawn, joint_report_files, log_report


@dataclass(frozen=True)
class Links:
    """The URLs of a study's comparison of runs and of its own page."""

    comparison: str | None
    page: str | None

    @classmethod
    def of(cls, store: Store, study: StudyState | JointStudy) -> Links:
        if isinstance(study, JointStudy):  # only each of its settings has a comparison
            return cls(None, page_url(store, _joint_label(study)))
        return cls(comparison_url(store, study), page_url(store, study.record.label))

    def lines(self, location: Location) -> Iterator[str]:
        """Yield a line for each link. The first says how to start the UI, if none is running."""
        elsewhere = location.folder != Path("mlruns").resolve()
        start = "grokops ui" + (
            f" --store {shlex.quote(str(location.folder))}" if elsewhere else ""
        )
        hint = "" if location.web_address or ui.port_in_use(location) else f" (after `{start}`)"
        for text, url in (("Compare the runs", self.comparison), ("The study's page", self.page)):
            if url:
                yield f"{text}{hint}: {url}"
                hint = ""


def _joint_label(joint: JointStudy) -> str:
    return joint_label(*(study_state.record for study_state in joint.started.values()))


def arrival(
    location: Location,
    study: str | None,
    overrides: Document,
    port: int | None,
    token: str | None = None,
) -> Document:
    """Return what `ui --json` prints: a study's URLs on this port, by default the latest study's.

    With a `token`, each link signs in the browser that opens it.
    """
    if not (exists(location) or study):
        with writing(location, "grokops ui"):
            pass
    with reading(location) as store:
        shown = read_stored(store, study, overrides)[0] if study else _latest(store)
        links = Links.of(store, shown) if shown else Links(None, None)
    url = ui.address(location, port)
    query = f"?token={token}" if token else ""

    def served(link: str | None) -> str | None:
        return link and f"{url}/{query}#{link.partition('#')[2]}"

    return {
        "url": url,
        "model_name": shown.name if isinstance(shown, JointStudy) else shown and shown.record.label,
        "comparison_url": served(links.comparison),
        "page_url": served(links.page),
        "experiments_url": served(route("experiments")),
    } | ({"token": token} if token else {})


def _latest(store: Store) -> StudyState | None:
    records = stored_records(store)
    record = records.get(ui.latest_study(store.location) or "") or next(
        reversed(records.values()), None
    )
    return StudyState.read(record, Runs(store)) if record else None


def log_reports(runs: Runs, label: str) -> None:
    """Log the report of this study, and of any study that was set aside to free its label."""
    for record in stored_records(runs.store).values():
        if label in (record.label, record.superseded):
            log_report(runs.store, StudyState.read(record, runs))


def log_joint_report(
    runs: Runs, record: StudyRecord, known: Mapping[str, StudyState]
) -> str | None:
    """Write the joint page and report of the study that this is a setting of. Return the URL.

    `known` has the settings that this command has trained, which may have overrides of their own.
    """
    if not (setting := record.setting):
        return None
    stored = {
        other.setting.name: StudyState.read(other, runs)
        for other in stored_records(runs.store).values()
        if other.setting and not other.superseded and joint_label(other) == joint_label(record)
    } | dict(known)
    if not stored:
        return None
    joint = JointStudy(setting.study, dict.fromkeys(setting.among) | stored)
    home = StudyHome(runs.store, _joint_label(joint))
    stamp = [(study_document(own), own.record.study) for own in joint.started.values()]
    home.write_report(
        digest([stamp, setting.among, VERSION]), lambda: joint_report_files(joint, {})
    )
    describe_joint(home, joint)
    for own in joint.started.values():  # each setting's page leads to the joint one
        describe(StudyHome(runs.store, own.record.label), own, with_report=True)
    return page_url(runs.store, home.label)


def log_analysis(run_state: RunState) -> dict[str, bytes]:
    """Save a table and figures of a run's probe readings as artifacts, and return those files."""
    assert run_state.stored
    files = {"probes.csv": spreadsheet_csv(readings_frame(run_state))}
    files |= drawn(probe_plots([(configuration_label(run_state.spec), run_state)]))[0]
    replace_files(run_state.stored.artifacts, "analysis", files)
    return files
