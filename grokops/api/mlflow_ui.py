"""Putting reports and analyses where MLflow's UI shows them, and building the links to them."""

from dataclasses import dataclass

from grokops.api.reading import read_study_state
from grokops.reports.mlflow_pages import comparison_url, page_url
from grokops.specs.overrides import Document
from grokops.storage.location import Location
from grokops.study.record import stored_records
from grokops.study.state import StudyState
from grokops.tracking import ui
from grokops.tracking.naming import configuration_label
from grokops.tracking.opening import exists, reading, writing
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.store import Store
from grokops.tracking.views import route
lazy from grokops.reports.escaping import spreadsheet_csv
lazy from grokops.reports.figures.probes import probe_plots
lazy from grokops.reports.frames import readings_frame
lazy from grokops.reports.report import drawn, log_report


@dataclass(frozen=True)
class Links:
    """The URLs of a study's comparison of runs and of its own page."""

    comparison: str | None
    page: str | None

    @classmethod
    def of(cls, store: Store, study_state: StudyState) -> Links:
        return cls(comparison_url(store, study_state), page_url(store, study_state.record.label))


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
        study_state = read_study_state(store, study, overrides)[0] if study else _latest(store)
        links = Links.of(store, study_state) if study_state else Links(None, None)
    url = ui.address(location, port)
    query = f"?token={token}" if token else ""

    def served(link: str | None) -> str | None:
        return link and f"{url}/{query}#{link.partition('#')[2]}"

    return {
        "url": url,
        "model_name": study_state.record.label if study_state else None,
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


def log_analysis(run_state: RunState) -> dict[str, bytes]:
    """Save a table and figures of a run's probe readings as artifacts, and return those files."""
    assert run_state.stored
    files = {"probes.csv": spreadsheet_csv(readings_frame(run_state))}
    files |= drawn(probe_plots([(configuration_label(run_state.spec), run_state)]))[0]
    for name, data in files.items():
        run_state.stored.artifacts.write(f"analysis/{name}", data)
    return files
