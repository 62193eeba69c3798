"""Formatting each command's result for a person to read."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from grokops.api.mlflow_ui import Links
from grokops.api.reporting import summary
from grokops.cli.progress import active_run
from grokops.execution.timing import duration
from grokops.reports.joint import JointStudy
from grokops.reports.tables import stage_tables
from grokops.reports.tables.joint import settings_tables
from grokops.reports.tables.table import Table
from grokops.specs.overrides import Document
from grokops.specs.study import PAPER_STAGE
from grokops.storage.location import Location
from grokops.study.state import StudyState

View = Iterator[RenderableType]


def _tables(tables: Iterable[Table | str]) -> View:
    for table in tables:
        if isinstance(table, str):
            if table:
                yield f"\n{table}"
            continue
        if not (table.rows or table.notes):
            continue
        yield Text(f"\n{table.title}", style="bold")
        columns = table.columns
        shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name in columns:
            shown.add_column(
                name, justify="left" if name == columns[0] else "right", overflow="fold"
            )
        for row in table.cells:
            shown.add_row(*map(Text, row))
        if table.rows:
            yield shown
        yield from table.notes


def run(document: Document) -> View:
    for key, value in document.items():
        if value is not None and value is not False:
            yield f"{key:22} {f'{value:.4g}' if isinstance(value, float) else value}"


def study(stored: StudyState | JointStudy, links: Links, location: Location) -> View:
    yield from _joint(stored) if isinstance(stored, JointStudy) else _study(stored)
    yield from links.lines(location)


def _joint(joint: JointStudy) -> View:
    yield Text(f"\n{joint.name}", style="bold")
    if joint.description:
        yield joint.description
    yield from _tables([*settings_tables(joint), *summary(joint)])
    labels = ", ".join(study_state.record.label for study_state in joint.started.values())
    yield f"\nEach setting is a study for `grokops status`, `report` and `ui`: {labels}"


def _study(study_state: StudyState) -> View:
    record = study_state.record
    yield Text(f"\n{record.label}", style="bold")
    if record.study.description:
        yield record.study.description
    yield from _tables([*stage_tables(study_state), *summary(study_state)])
    if study_state.winner and study_state.finished:
        yield f"\nThe champion: models:/{record.label}@champion"
        if study_state.contest[0].spec.name == PAPER_STAGE:
            yield "The paper's setting holds that alias only until the study has its own winner."


def arrival(document: Document, location: Location) -> View:
    yield f"MLflow's UI for {location}"
    if document["comparison_url"]:
        yield f"Compare the runs of {document['model_name']}: {document['comparison_url']}"
    if document["page_url"]:
        yield f"The study's page: {document['page_url']}"
    yield f"All experiments: {document['experiments_url']}"


def plan(document: Document) -> View:
    for setting in document.get("across", {}).values():
        yield from (*plan(setting), "")
    yield (
        f"{document['model_name']}: {document['runs']} distinct runs; the store has "
        f"{document['finished']} finished and {document['started']} started."
    )
    low, high = (
        {key: document[key][i] for key in ("steps", "hours", "disk_bytes")} for i in (0, 1)
    )
    for case, values in (("If all grok early", low), ("If none groks", high)):
        yield (
            f"{case}: {values['steps']:,} steps, {duration(values['hours'] * 3600)} on "
            f"{document['workers']} worker(s), {values['disk_bytes'] / 1e6:,.0f} MB."
        )


def _writer(document: Document) -> str:
    return (
        f"Being written by {document['writer']}." if document["writer"] else "Nothing is running."
    )


def store_status(document: Document) -> View:
    rows = [
        {
            "Study": entry["model_name"],
            "Runs": ", ".join(
                f"{count} {status}" for status, count in entry["runs"].items() if count
            ),
            "State": "finished" if entry["finished"] else "unfinished",
        }
        for entry in document["studies"]
    ]
    yield from _tables([Table("Studies", rows, [] if rows else ["None yet."])])
    yield _writer(document)


def study_status(
    document: Document, stored: StudyState | JointStudy, links: Links, location: Location
) -> View:
    yield from study(stored, links, location)
    counts = ", ".join(f"{count} {status}" for status, count in document["runs"].items() if count)
    yield f"\nRuns so far: {counts}. {_writer(document)}"
    for study_state in stored.started.values() if isinstance(stored, JointStudy) else [stored]:
        runs = study_state.runs.values()
        yield from (active_run(s, study_state) for s in runs if s.stored and not s.finished)


def report(document: Document, tables: list[Table | str]) -> View:
    yield from _tables(tables)
    yield f"\nWrote {len(document['files'])} files; open {document['files'][0]}"


def analysis(document: Document) -> View:
    for entry in document.get("runs", [document]):
        keys = ", ".join(map(str, entry["key_frequencies"] or ()))
        found = f"; key frequencies {keys}" if keys else ""
        yield Text(f"{entry['name']}: measured at {len(entry['curve']):,} steps{found}.")
        yield from (Text(f"  {name}: {fault}") for name, fault in entry["faults"].items())
    yield Text(f"Wrote {', '.join(document['files']) or 'nothing'}")


def exported(document: Document) -> View:
    for entry in document["across"].values() if "across" in document else [document]:
        yield f"Wrote {entry['runs']} runs to {entry['file']} ({entry['bytes'] / 1e6:.1f} MB)."


def imported(document: Document, location: Location, adopted: bool) -> View:
    for entry in document["studies"]:
        yield "{model_name}: {runs} runs, {changed} of them new or extended.".format_map(entry)
        yield from (f"  {line}" for line in Links(entry["comparison_url"], None).lines(location))
    if adopted:
        yield "Adopted: `grokops study`, given the study's own name or file, goes on from here."


def removal(document: Document) -> View:
    runs, studies, done = document["runs"], document["studies"], document["removed"]
    what = ", ".join(studies) or "run {run_id} ({name})".format_map(runs[0])
    yield f"{'Removed' if done else 'This would remove'} {what}:"
    yield f"  {len(runs):,} run(s) and {document['bytes'] / 1e6:,.1f} MB of files"
    models = Counter(uri.split("/")[1] for uri in document["model_versions"])
    yield from (f"  {count:,} version(s) of the model {name}" for name, count in models.items())
    if studies:
        yield f"  the pages in MLflow, and {len(document['optuna_studies'])} stage(s) in Optuna"
    for reason, count in Counter(run["reason"] for run in document["kept"]).items():
        yield f"{count:,} run(s) stay: {reason}."
    if not done:
        yield "Nothing was deleted. Add --yes to delete it, or --json to list every run."


def models(document: Document) -> View:
    rows = [
        {
            "Model": entry["uri"],
            "Aliases": " ".join(f"@{alias}" for alias in entry["aliases"]),
            "Configuration": entry["configuration"],
            "Seed": str(entry["seed"]),
            "Grok step": "–" if entry["grok_step"] is None else f"{entry['grok_step']:,}",
            "Weights of step": f"{entry['step']:,}",
            "Test accuracy": f"{entry['test_accuracy']:.4f}",
        }
        for entry in document["models"]
    ]
    yield from _tables(
        [Table("Registered models", rows, [] if rows else ["None: no run has grokked."])]
    )
