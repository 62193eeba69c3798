"""Format 1 kept no list of a report's or an analysis's files, so they are known by their text."""

import re
from pathlib import Path

_MARKS = {
    "report": {
        "report.html": r">Report by grokops \S+</p>\s</body>",
        "report.md": r"\n- Report by grokops \S+\s\Z",
        "tables.tex": r"\A% Needs \\usepackage\{booktabs,graphicx\}\. Each table is scaled down",
        "runs.csv": r"\Astages,arm,configuration,",
        "trials.csv": r"\Astage,arm,configuration,",
    },
    "analysis": {"probes.csv": r"\Astep(,probe/|,run_id,|\n)"},
}


def unlisted_files(folder: Path, kind: str) -> list[str]:
    """Return the names of those in the folder. `kind` is `report` or `analysis`."""
    texts = {
        name: path.read_text(encoding="utf-8", errors="replace")
        for name in _MARKS[kind]
        if (path := folder / name).is_file()
    }
    pages = {name: text for name, text in texts.items() if re.search(_MARKS[kind][name], text)}
    figures = re.findall(r"\]\(figures/([\w-]+)\.png\)", pages.get("report.md", ""))
    if "probes.csv" in pages:
        figures = ["progress", "frequencies", "circles"]
    images = (f"figures/{name}.{suffix}" for name in figures for suffix in ("png", "pdf"))
    return [*pages, *(name for name in images if (folder / name).is_file())]
