"""Rendering a study's report as files, and logging them to MLflow."""

import base64
import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd
from PIL import Image

from grokops.reports import escaping
from grokops.reports.documents import study_document
from grokops.reports.figures import plots
from grokops.reports.figures.joint import speed_up_plots
from grokops.reports.figures.style import STYLE, Plot
from grokops.reports.findings import findings, joint_findings
from grokops.reports.frames import joint_frame, runs_frame, trials_frame
from grokops.reports.joint import JointStudy
from grokops.reports.mlflow_pages import PAGE_FIGURE, describe
from grokops.reports.tables import study_tables
from grokops.reports.tables.conclusions import lag_table, unfinished_table
from grokops.reports.tables.joint import joint_table, settings_table
from grokops.reports.tables.rows import legend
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


def drawn(undrawn: Iterator[Plot]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Render the plots as PNG and PDF, and return the files by path and the captions by name."""
    images, captions = {}, {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script the font lacks
        for plot in undrawn:
            for kind, metadata in (("png", None), ("pdf", {"CreationDate": None})):
                plot.figure.savefig(image := io.BytesIO(), format=kind, metadata=metadata)
                plot.figure.set_layout_engine("none")  # the layout is done
                images[f"figures/{plot.name}.{kind}"] = image.getvalue()
            captions[plot.name] = plot.caption
    return images, captions


def report_files(study_state: StudyState, rescored: Document) -> dict[str, bytes]:
    """Return the report's files by name, with the HTML page first.

    `rescored` holds the changes of grok criterion, if there are any.
    """
    study_state = study_state.portable()
    *details, headline = study_tables(study_state)
    extra = [unfinished_table(study_state)] if rescored else []
    tables = [
        headline,
        *extra,
        *details,
        *([lag_table(study_state)] if study_state.featured else []),
    ]
    context = {
        "study": study_state.record.study,
        "label": study_state.record.label,
        "findings": " ".join(findings(study_state)),
        "summary": _summary(study_state, rescored),
        "tables": [table for table in tables if table.rows or table is not headline],
        "legend": legend(study_state),
        "provenance": _provenance(study_state),
    }
    frames = {"runs.csv": runs_frame(study_state), "trials.csv": trials_frame(study_state)}
    return _files(context, plots(study_state), frames)


def joint_report_files(joint: JointStudy, rescored: Document) -> dict[str, bytes]:
    """Return the files of the report on several settings, with the HTML page first."""
    joint = JointStudy(joint.name, {name: s and s.portable() for name, s in joint.settings.items()})
    alike: dict[str, list[str]] = {}
    for name, study_state in joint.started.items():
        alike.setdefault(_summary(study_state, rescored), []).append(name)
    lines = (line for study_state in joint.started.values() for line in _provenance(study_state))
    context = {
        "study": joint,
        "label": joint.name,
        "findings": " ".join(joint_findings(joint)),
        "summary": " ".join(f"({', '.join(names)}) {text}" for text, names in alike.items()),
        "tables": [joint_table(joint), settings_table(joint)],
        "legend": "",
        "provenance": list(dict.fromkeys(lines)),
    }
    frames = {
        "runs.csv": joint_frame(joint, runs_frame),
        "trials.csv": joint_frame(joint, trials_frame),
    }
    return _files(context, speed_up_plots(joint), frames)


def _files(
    context: Document, undrawn: Iterator[Plot], frames: dict[str, pd.DataFrame]
) -> dict[str, bytes]:
    images, captions = drawn(undrawn)
    figures = [
        {
            "name": name,
            "caption": caption,
            "png": base64.b64encode(images[f"figures/{name}.png"]).decode(),
        }
        for name, caption in captions.items()
    ]
    context = context | {"figures": figures}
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


def _summary(study_state: StudyState, rescored: Document) -> str:
    spec, runs = study_state.record.baseline.spec, study_state.runs.values()
    failed = sum(run_state.outcome.status == "failed" for run_state in runs)
    parts = [
        f"{'Finished' if study_state.finished else 'Unfinished'}: "
        f"{sum(run_state.finished for run_state in runs)} of {len(runs)} runs have ended"
        + (f", and {failed} failed." if failed else "."),
        f"A run has grokked once it has {spec.grok.in_words}; its budget is {spec.steps:,} steps.",
    ]
    for stage in study_state.stages.values():
        if stage.trials and (budget := stage.trials[0].spec.steps) != spec.steps:
            parts.append(f"In stage {stage.spec.title} the budget is {budget:,} steps.")
    if any(s.spec.task.label_noise and s.spec.grok != spec.grok for s in runs):
        parts.append("Runs with label noise go by the test accuracy alone.")
    if spec.task.has_validation:
        parts.append("Winners are picked on the validation set, and reported on the test set.")
    if rescored:
        parts.append(
            f"Rescored from the stored curves with {settings_label(rescored)}; "
            "each stage keeps the configurations that it tried."
        )
    return " ".join(parts)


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
    return [*lines, f"Report by grokops {VERSION}"]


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
        main = made.get("figures/dynamics.png")
        return made | ({PAGE_FIGURE.removeprefix("report/"): _narrowed(main)} if main else {})

    stamp = [study_document(study_state), study_state.record.study, VERSION, probed, arms]
    home.write_report(digest(stamp), files)
    describe(home, study_state, with_report=True)
