"""Writing a study's report to a folder."""

from pathlib import Path

from grokops.api.folders import write_files
from grokops.api.reading import read_standing
from grokops.api.results import StudyResult
from grokops.reports.findings import findings
from grokops.reports.pages import comparison_url
from grokops.reports.tables.conclusions import headline_table, unfinished_table
from grokops.reports.tables.table import Table
from grokops.specs.dotted import Document
from grokops.tracking.location import Location, folder_name
from grokops.tracking.opening import reading


def write_report(
    location: Location, study: str, overrides: Document, folder: Path | None
) -> tuple[Document, list[Table | str]]:
    """Also returns what is worth showing at once."""
    from grokops.reports.report import report_files

    with reading(location) as store:
        standing, rescored = read_standing(store, study, overrides)
        files = report_files(standing, rescored)
        document = StudyResult(standing, comparison_url(store, standing)).to_dict()
    folder = folder or Path(
        "reports", folder_name(standing.record.label + ("-rescored" if rescored else ""))
    )
    write_files(folder, files, "report")
    waiting = [
        s.run.id for s in standing.runs.values() if s.run and s.outcome.status == "unfinished"
    ]
    document |= {"files": [str(folder / name) for name in files], "need_more_steps": waiting}
    shown: list[Table | str] = [headline_table(standing), " ".join(findings(standing))]
    return document, [*shown, unfinished_table(standing)] if rescored else shown
