"""A study's own page in MLflow, the joint page of a study with `[across]`, and links to them."""

from itertools import chain
from urllib.parse import quote

from grokops.reports.findings import findings, joint_findings
from grokops.reports.joint import JointStudy
from grokops.reports.mlflow_trials import COLUMNS, trial_summaries
from grokops.reports.tables import headline_table
from grokops.reports.tables.joint import joint_tables
from grokops.reports.tables.table import Table
from grokops.specs.files import label_with
from grokops.study.charted import charted_arms
from grokops.study.record import IMPORTED, StudyRecord
from grokops.study.state import StudyState
from grokops.tracking.naming import markdown
from grokops.tracking.pages import JOINT, StudyHome, homes
from grokops.tracking.store import Store
from grokops.tracking.ui import address
from grokops.tracking.views import Comparison, curves_route, route, run_route, save_table

PAGE_FIGURE = "report/page.png"


def _comparison_route(store: Store, study_state: StudyState) -> str | None:
    """Return the route of the study's saved view, or else of a plain chart.

    There is no saved view if the study was rescored, or was stored before grokops saved views.
    """
    record = study_state.record
    if saved := Comparison(store, record.label).route(record.baseline.spec.grok):
        return saved
    return curves_route(runs) if (runs := [*chain(*charted_arms(study_state))]) else None


def comparison_url(store: Store, study_state: StudyState) -> str | None:
    found = _comparison_route(store, study_state)
    return f"{address(store.location)}/{found}" if found else None


def page_url(store: Store, label: str) -> str | None:
    home = homes(store, label).get(label)
    return f"{address(store.location)}/{run_route(home)}" if home else None


def joint_label(*records: StudyRecord) -> str:
    """Return the label of the page that these settings of one study share."""
    first = records[0]
    prefix = "" if first.imported_runs is None else IMPORTED
    overrides = {key: value for record in records for key, value in record.overrides.items()}
    name = first.setting.study if first.setting else first.study.name
    return prefix + label_with(name, overrides) + JOINT


def present(home: StudyHome, study_state: StudyState, final: bool) -> None:
    """Write the study's trial rows and page. This is the study's `Presenter`."""
    home.show_trials(list(trial_summaries(study_state)), only=final)
    describe(home, study_state, with_report=final)


def describe(home: StudyHome, study_state: StudyState, with_report: bool) -> None:
    """Write the study's own page.

    The page shows the report only if `with_report`, since an earlier command's may be out of date.
    """
    record, store = study_state.record, home.store
    files = home.artifacts.names("report") if with_report else []
    links = {
        "Compare the curves": _comparison_route(store, study_state),
        "Every trial": save_table(store, home.run.info.experiment_id, "Every trial", COLUMNS),
        "The report": _report_route(home, files),
    }
    if study_state.winner and study_state.winner.fastest:
        links["The champion"] = route(f"models/{quote(record.label)}")
    if record.setting and (joint := homes(store, label := joint_label(record)).get(label)):
        links["All settings"] = run_route(joint)
    table = headline_table(study_state)
    parts = [_links(links), markdown(" ".join(findings(study_state))), _table(table)]
    if PAGE_FIGURE in files:
        source = f"get-artifact?path={PAGE_FIGURE}&run_uuid={home.run.info.run_id}"
        parts.append(f"![The figure of the finding]({source})")
    home.describe(
        [*parts, *map(markdown, table.notes)],
        f"{record.label}: a row for each trial. The row named study has the findings.",
    )


def describe_joint(home: StudyHome, joint: JointStudy) -> None:
    """Write the page that compares the settings of a study, and leads to each setting's own."""
    labels = {name: study_state.record.label for name, study_state in joint.started.items()}
    pages = homes(home.store)
    links = {"The report": _report_route(home, home.artifacts.names("report"))}
    links |= {f"Setting {n}": run_route(pages[own]) for n, own in labels.items() if own in pages}
    table = joint_tables(joint)[0]
    parts = [_links(links), markdown(" ".join(joint_findings(joint))), _table(table)]
    home.list_settings(labels.values())
    home.describe(
        [*parts, *map(markdown, table.notes)],
        f"{home.label.removesuffix(JOINT)}: this study in all its settings, {', '.join(labels)}.",
    )


def _report_route(home: StudyHome, files: list[str]) -> str | None:
    path = "report/report.html"
    return run_route(home.run, f"artifacts/{path}") if path in files else None


def _links(links: dict[str, str | None]) -> str:
    return " · ".join(f"[{markdown(text)}]({target})" for text, target in links.items() if target)


def _table(table: Table) -> str:
    if not (columns := table.columns):
        return ""
    rows = [columns, *table.cells]
    # MLflow leaves no room between cells, so each gets an em space. Numbers get no-break spaces,
    # or MLflow would wrap them before it wraps the settings in the first column.
    rows = [[name, *(cell.replace(" ", "\u00a0") for cell in rest)] for name, *rest in rows]
    head, *body = ("".join(f"| {markdown(cell)}&emsp;" for cell in row) + "|" for row in rows)
    return "\n".join([head, "|:--" * len(columns) + "|", *body])
