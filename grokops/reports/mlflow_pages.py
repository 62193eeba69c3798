"""A study's pages in MLflow: the comparison of runs, a row for each trial, and its own page."""

from collections.abc import Iterator
from urllib.parse import quote

from grokops.outcomes.scoring import dimension_key
from grokops.reports import cells, inference, statistics
from grokops.reports.findings import findings
from grokops.reports.tables import headline_table
from grokops.reports.tables.table import comparison
from grokops.specs import limits
from grokops.study.stages import Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import markdown, parameters, settings_label
from grokops.tracking.pages import StudyHome, TrialSummary, home_route, homes
from grokops.tracking.store import Store
from grokops.tracking.ui import address
from grokops.tracking.views import COLOUR, COLOURS, Comparison, route, save_table

_COLUMNS = {"stage": 100, "steps": 140, "k/n": 60, "speed-up": 150, "result": 110, "verdict": 120}
_GREY, _COLOURS = "#BBBBBB", {"study winner": COLOURS[1], "stage winner": "#E69F00"}
_MARKS = {"study winner": "★", "stage winner": "★", "control": "control ", "fresh seeds": "fresh "}
PAGE_FIGURE = "report/page.png"


def _comparison(study_state: StudyState) -> Comparison | None:
    arms = [
        [run_state.stored for run_state in trial.runs if run_state.stored]
        for trial in study_state.compared
    ]
    if not any(arms):
        return None
    dimensions = dict.fromkeys(key for t in study_state.compared if (key := dimension_key(t.spec)))
    return Comparison(study_state.record.label, arms, ["test/acc", "train/acc", *dimensions])


def comparison_url(store: Store, study_state: StudyState) -> str | None:
    found = _comparison(study_state)
    return f"{address(store.location)}/{found.route(store)}" if found else None


def page_url(store: Store, label: str) -> str | None:
    home = homes(store, label).get(label)
    return f"{address(store.location)}/{home_route(home)}" if home else None


def present(home: StudyHome, study_state: StudyState, final: bool) -> None:
    """Write the study's comparison, trial rows and page. This is the study's `Presenter`."""
    if found := _comparison(study_state):
        found.save(home.store)
    home.show_trials(list(_summaries(study_state)), only=final)
    describe(home, study_state, with_report=final)


def describe(home: StudyHome, study_state: StudyState, with_report: bool) -> None:
    """Write the study's own page.

    The page shows the report only if `with_report`, since an earlier command's may be out of date.
    """
    info, label, store = home.run.info, study_state.record.label, home.store
    files = home.artifacts.names("report") if with_report else []
    links = {}
    if found := _comparison(study_state):
        links["Compare the curves"] = found.route(store)
    links["Every trial"] = save_table(store, info.experiment_id, "Every trial", _COLUMNS)
    if "report/report.html" in files:
        report = f"experiments/{info.experiment_id}/runs/{info.run_id}/artifacts/report/report.html"
        links["The report"] = route(report)
    if study_state.winner and study_state.winner.fastest:
        links["The champion"] = route(f"models/{quote(label)}")
    parts = [
        " · ".join(f"[{text}]({target})" for text, target in links.items()),
        markdown(" ".join(findings(study_state))),
    ]
    table = headline_table(study_state)
    if columns := table.columns:
        rows = [columns, *table.cells]
        # MLflow leaves no room between cells, so each gets an em space. Numbers get no-break
        # spaces, or MLflow would wrap them before it wraps the settings in the first column.
        rows = [[name, *(cell.replace(" ", "\u00a0") for cell in rest)] for name, *rest in rows]
        head, *body = ("".join(f"| {markdown(cell)}&emsp;" for cell in row) + "|" for row in rows)
        parts.append("\n".join([head, "|:--" * len(columns) + "|", *body]))
    if PAGE_FIGURE in files:
        source = f"get-artifact?path={PAGE_FIGURE}&run_uuid={info.run_id}"
        parts.append(f"![The figure of the finding]({source})")
    home.describe("\n\n".join([*parts, *map(markdown, table.notes)]))


def _summaries(study_state: StudyState) -> Iterator[TrialSummary]:
    """Yield a summary of each complete trial, in the report's order."""
    winner = study_state.winner
    entries: list[tuple[str, Trial | None, Trial | None, str]] = []
    groups = [[("baseline", study_state.baseline, None, "")]]
    for stage in study_state.stages.values():
        name = stage.spec.title
        groups.append(entries := [])
        for trial in stage.trials:
            result = "" if stage.spec.competes else "survey" if stage.spec.survey else "control"
            if trial is stage.winner and stage.spec.competes:
                result = "study winner" if trial is winner else "stage winner"
            entries += [(name, trial, trial.plain or stage.baseline, result)]
            entries += [(name, trial.plain, None, "paired baseline")]
    groups.append(
        entries := [("confirm baseline", study_state.fresh_baseline, None, "fresh seeds")]
    )
    for name, trial in study_state.confirmation.items():
        title = f"confirm {study_state.stages[name].spec.title}"
        entries += [(title, trial, trial.plain or study_state.fresh_baseline, "fresh seeds")]
        entries += [(title, trial.plain, None, "fresh seeds")]
    for number, group in enumerate(groups):
        for place, (name, shown, reference, result) in enumerate(
            group, 2 * limits.STAGE_TRIALS * number
        ):
            if shown and shown.state == "COMPLETE":
                yield _summary(study_state, place, name, shown, reference, result)


def _summary(
    study_state: StudyState,
    place: int,
    stage: str,
    trial: Trial,
    reference: Trial | None,
    result: str,
) -> TrialSummary:
    count, sample = len(trial.runs), statistics.steps(trial)
    metrics = {
        "mean_steps": trial.value,
        "sd_steps": trial.sd,
        "grokked": trial.crossed,
        "runs": count,
    }
    setting = settings_label(trial.configuration.params) if reference or result == "survey" else ""
    titles = [spec.title for spec in study_state.record.stages]
    setting = setting or (stage if reference and stage in titles else study_state.label(trial))
    found = inference.compare(reference, trial)
    # By default, MLflow's list of runs shows only about 22 characters of the name, and no metrics.
    name = [
        _MARKS.get(result, "") + setting,
        f"{'' if sample.exact else '≥'}{_short(sample.mean)}",
        cells.grokked(trial),
        found and f"{found.bound}{found.value:.1f}×",
    ]
    return TrialSummary(
        place=place,
        params={key: str(value) for key, value in parameters(trial.spec).items() if key != "seed"},
        metrics={key: value for key, value in metrics.items() if value is not None},
        run_ids=trial.run_ids,
        name=" ".join(part for part in name if part),
        tags={
            "stage": stage,
            "steps": cells.mean_and_sd(trial),
            "k/n": f"{trial.crossed}/{count}",
            **{key.lower(): text for key, text in comparison(reference, trial).items()},
            "result": result,
            COLOUR: _COLOURS.get(result, COLOURS[0] if reference is None else _GREY),
            "mean_is_lower_bound": str(trial.crossed < count).lower(),
            "run_ids": " ".join(map(str, trial.run_ids))[:5000],
        },
    )


def _short(steps: float) -> str:
    if steps < 1000:
        return f"{steps:.0f}"
    decimals = 1 if steps < 10_000 else 0
    return f"{steps / 1000:.{decimals}f}K"
