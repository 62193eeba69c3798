"""Where in MLflow's UI a study is to be seen."""

from dataclasses import dataclass

from grokops.api.reading import read_standing
from grokops.execution.wants import Scored
from grokops.reports.pages import comparison_url, page_url
from grokops.specs.dotted import Document
from grokops.specs.naming import configuration_label
from grokops.study.record import stored_records
from grokops.study.standing import Standing
from grokops.tracking import ui
from grokops.tracking.location import Location
from grokops.tracking.opening import exists, reading, writing
from grokops.tracking.runs import Runs
from grokops.tracking.store import Store
from grokops.tracking.views import route


@dataclass(frozen=True)
class Links:
    comparison: str | None
    page: str | None

    @classmethod
    def of(cls, store: Store, standing: Standing) -> Links:
        return cls(comparison_url(store, standing), page_url(store, standing.record.label))


def arrival(
    location: Location,
    study: str | None,
    overrides: Document,
    port: int | None,
    token: str | None = None,
) -> Document:
    """What `ui --json` prints: the study's addresses, or the latest's, on this port.

    With a `token`, each link signs in the browser that opens it.
    """
    if not (exists(location) or study):
        with writing(location, "grokops ui"):
            pass
    with reading(location) as store:
        standing = read_standing(store, study, overrides)[0] if study else _latest(store)
        links = Links.of(store, standing) if standing else Links(None, None)
    url = ui.address(location, port)
    query = f"?token={token}" if token else ""

    def served(link: str | None) -> str | None:
        return link and f"{url}/{query}#{link.partition('#')[2]}"

    return {
        "url": url,
        "model_name": standing.record.label if standing else None,
        "comparison_url": served(links.comparison),
        "page_url": served(links.page),
        "experiments_url": served(route("experiments")),
    } | ({"token": token} if token else {})


def _latest(store: Store) -> Standing | None:
    records = stored_records(store)
    record = records.get(ui.latest_study(store.location) or "") or next(
        reversed(records.values()), None
    )
    return Standing.read(record, Runs(store)) if record else None


def log_reports(runs: Runs, label: str) -> None:
    """Of this study, and of any that has had to make way for it."""
    from grokops.reports.report import log_report  # which loads matplotlib

    for record in stored_records(runs.store).values():
        if label in (record.label, record.superseded):
            log_report(runs.store, Standing.read(record, runs))


def log_analysis(scored: Scored) -> dict[str, bytes]:
    """Put what its probes measured among a run's artifacts, as a table and figures."""
    from grokops.reports.escaping import spreadsheet_csv
    from grokops.reports.figures.progress import probe_plots
    from grokops.reports.frames import readings_frame
    from grokops.reports.report import drawn

    assert scored.run
    files = {"probes.csv": spreadsheet_csv(readings_frame(scored))}
    files |= drawn(probe_plots([(configuration_label(scored.target.spec), scored)]))[0]
    for name, data in files.items():
        scored.run.artifacts.write(f"analysis/{name}", data)
    return files
