"""Rendering a study's report as files, and logging them to MLflow."""

import base64
import io
import warnings
from collections.abc import Iterable
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd
from PIL import Image

from grokops.reports import escaping
from grokops.reports.documents import study_document
from grokops.reports.figures.style import STYLE, Plot
from grokops.reports.findings import findings, joint_findings
from grokops.reports.frames import joint_frame, ranking_frame, runs_frame, trials_frame
from grokops.reports.glossary import glossary
from grokops.reports.joint import JointStudy
from grokops.reports.layout import joint_blocks, study_blocks
from grokops.reports.mlflow_pages import PAGE_FIGURE, describe
from grokops.reports.tables.table import Table
from grokops.specs.overrides import Document, digest
from grokops.study.edits import own_plugins, short_digest
from grokops.study.record import Invocation
from grokops.study.state import StudyState
from grokops.tracking.naming import markdown, settings_label
from grokops.tracking.pages import StudyHome
from grokops.tracking.readings import readings_of
from grokops.tracking.store import Store
from grokops.version import VERSION

_PAGES = ("report.html", "report.md", "tables.tex")


def drawn(blocks: Iterable[Table | Plot]) -> tuple[dict[str, bytes], list[Table | Plot]]:
    """Render the plots as PNG and PDF, and return the files by path and the blocks as a list.

    The plots must be made lazily, so that they get the report's style.
    """
    images = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script the font lacks
        blocks = list(blocks)
        for plot in (block for block in blocks if isinstance(block, Plot)):
            for kind, metadata in (("png", None), ("pdf", {"CreationDate": None})):
                plot.figure.savefig(image := io.BytesIO(), format=kind, metadata=metadata)
                plot.figure.set_layout_engine("none")  # the layout is done
                images[f"figures/{plot.name}.{kind}"] = image.getvalue()
    return images, blocks


def report_files(study_state: StudyState, rescored: Document) -> dict[str, bytes]:
    """Return the report's files by name, with the HTML page first.

    `rescored` holds the changes of grok criterion, if there are any.
    """
    study_state = study_state.portable()
    record = study_state.record
    context = {
        "study": record.study,
        "label": record.label,
        "preface": _preface(record.study.description, [study_state], rescored),
        "findings": findings(study_state),
    }
    frames = {"runs.csv": runs_frame(study_state), "trials.csv": trials_frame(study_state)}
    if record.study.reference:
        frames["ranking.csv"] = ranking_frame(JointStudy.of(study_state))
    return _files(context, [study_state], study_blocks(study_state, bool(rescored)), frames)


def joint_report_files(joint: JointStudy, rescored: Document) -> dict[str, bytes]:
    """Return the files of the report on several settings, with the HTML page first."""
    joint = JointStudy(joint.name, {name: s and s.portable() for name, s in joint.settings.items()})
    started = list(joint.started.values())
    context = {
        "study": joint,
        "label": joint.name,
        "preface": _preface(joint.description, started, rescored),
        "findings": joint_findings(joint),
    }
    frames = {
        "runs.csv": joint_frame(joint, runs_frame),
        "trials.csv": joint_frame(joint, trials_frame),
        "ranking.csv": ranking_frame(joint),
    }
    return _files(context, started, joint_blocks(joint), frames)


def _files(
    context: Document,
    study_states: list[StudyState],
    undrawn: Iterable[Table | Plot],
    frames: dict[str, pd.DataFrame],
) -> dict[str, bytes]:
    images, blocks = drawn(undrawn)
    pngs = {Path(n).stem: base64.b64encode(v).decode() for n, v in images.items() if ".png" in n}
    said = [
        b.caption if isinstance(b, Plot) else (b.title, b.columns, b.cells, b.notes) for b in blocks
    ]
    lines = (line for study_state in study_states for line in _provenance(study_state))
    context = context | {
        "blocks": blocks,
        "pngs": pngs,
        "provenance": [*dict.fromkeys(lines), f"Report by grokops {VERSION}"],
        "glossary": glossary(study_states, str([context["preface"], context["findings"], said])),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("grokops.reports"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"tex": escaping.latex, "md": markdown}
    pages = {name: templates.get_template(f"{name}.j2").render(context).encode() for name in _PAGES}
    return pages | {name: escaping.spreadsheet_csv(f) for name, f in frames.items()} | images


def _preface(description: str, study_states: list[StudyState], rescored: Document) -> list[str]:
    """Return what the study is, and anything that changes how its finding must be read."""
    lines = [description] if description else []
    for record in (study_state.record for study_state in study_states):
        paper = record.study.paper
        if record.overrides and (paper.baseline or paper.best or paper.figures):
            changed = " ".join(f"{key}={value}" for key, value in record.overrides.items())
            lines.append(f"Run with {changed}; the paper's figures are for the study as written.")
    if rescored:
        lines.append(
            f"Rescored from the stored curves with {settings_label(rescored)}; "
            "each stage keeps the configurations that it tried."
        )
    return list(dict.fromkeys(lines))


def _provenance(study_state: StudyState) -> list[str]:
    calls: dict[str, list[Invocation]] = {}
    for call in study_state.record.invocations:
        calls.setdefault(call.command, []).append(call)
    lines = []
    for command, times in calls.items():
        commits = dict.fromkeys(_short_commit(call.commit) for call in times)
        lines.append(f"{command} (commit {', '.join(commits)})")
    versions = {pair for call in study_state.record.invocations for pair in call.versions.items()}
    if versions:
        lines.append("With " + ", ".join(f"{name} {number}" for name, number in sorted(versions)))
    for plugin in own_plugins(study_state.record):
        named = f"{plugin.REGISTRY.noun.capitalize()} {Path(plugin.which).name}"
        lines.append(f"{named}, whose text has the digest {short_digest(plugin.own_text or '')}")
    runs = [run_state.stored for run_state in study_state.runs.values() if run_state.stored]
    used = {(str(s.arithmetic), s.hardware) for run in runs for s in run.history.stretches}
    lines += [f"Trained by the {engine} on {hardware}" for engine, hardware in sorted(used)]
    return lines


def _short_commit(commit: str | None) -> str:
    name, dash, state = (commit or "unknown").partition("-")
    return name[:7] + dash + state


def _narrowed(png: bytes) -> bytes:
    """Shrink an image, since MLflow shows it at full size and a wide one pushes the text aside."""
    image = Image.open(io.BytesIO(png))
    image.thumbnail((800, 1600), Image.Resampling.LANCZOS)
    image.save(narrow := io.BytesIO(), "png")
    return narrow.getvalue()


def log_report(store: Store, study_state: StudyState) -> None:
    """Put the report among the artifacts of the study's own run, unless it is there already."""
    home = StudyHome(store, study_state.record.label)
    readings = (one for run in study_state.stored.values() for one in readings_of(run).values())
    probed = [(one.version, one.final, len(one.rows)) for one in readings]
    arms = [repr(study_state.arm(trial)) for _, trial in study_state.groups()]

    def files() -> dict[str, bytes]:
        made = report_files(study_state, {})
        main = next((data for name, data in made.items() if name.endswith(".png")), None)
        return made | ({PAGE_FIGURE.removeprefix("report/"): _narrowed(main)} if main else {})

    stamp = [study_document(study_state), study_state.record.study, VERSION, probed, arms]
    home.write_report(digest(stamp), files)
    describe(home, study_state, with_report=True)
