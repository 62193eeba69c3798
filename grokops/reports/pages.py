"""A study as MLflow shows it: the comparison, a row for each trial, and its own page."""

from collections.abc import Iterator
from urllib.parse import quote

from grokops.outcomes import dimension_key
from grokops.reports import cells, inference, statistics
from grokops.reports.findings import findings
from grokops.reports.tables.conclusions import headline_table
from grokops.reports.tables.rows import DETAILS, comparison
from grokops.specs import limits
from grokops.specs.naming import markdown, parameters, settings_label
from grokops.study.stages import Trial
from grokops.study.standing import Standing
from grokops.tracking.store import Store
from grokops.tracking.summaries import StudyHome, TrialSummary, home_route, homes
from grokops.tracking.ui import address
from grokops.tracking.views import COLOUR, COLOURS, Comparison, route, save_table

_COLUMNS = {"stage": 100, "steps": 140, "k/n": 60, "speed-up": 150, "result": 110, "verdict": 120}
_GREY, _COLOURS = "#BBBBBB", {"study winner": COLOURS[1], "stage winner": "#E69F00"}
_MARKS = {"study winner": "★", "stage winner": "★", "control": "control ", "fresh seeds": "fresh "}
PAGE_FIGURE = "report/page.png"


def _comparison(standing: Standing) -> Comparison | None:
    arms = [[scored.run for scored in trial.runs if scored.run] for trial in standing.compared]
    if not any(arms):
        return None
    dimensions = dict.fromkeys(key for t in standing.compared if (key := dimension_key(t.spec)))
    return Comparison(standing.record.label, arms, ["test/acc", "train/acc", *dimensions])


def comparison_url(store: Store, standing: Standing) -> str | None:
    found = _comparison(standing)
    return f"{address(store.location)}/{found.route(store)}" if found else None


def page_url(store: Store, label: str) -> str | None:
    home = homes(store, label).get(label)
    return f"{address(store.location)}/{home_route(home)}" if home else None


def present(home: StudyHome, standing: Standing, final: bool) -> None:
    if found := _comparison(standing):
        found.save(home.store)
    home.show_trials(list(_summaries(standing)), only=final)
    describe(home, standing, with_report=final)


def describe(home: StudyHome, standing: Standing, with_report: bool) -> None:
    """The study's own page. A report from before this command may be out of date."""
    info, label, store = home.run.info, standing.record.label, home.store
    files = home.artifacts.names("report") if with_report else []
    links = {}
    if found := _comparison(standing):
        links["Compare the curves"] = found.route(store)
    links["Every trial"] = save_table(store, info.experiment_id, "Every trial", _COLUMNS)
    if "report/report.html" in files:
        report = f"experiments/{info.experiment_id}/runs/{info.run_id}/artifacts/report/report.html"
        links["The report"] = route(report)
    if standing.winner and standing.winner.fastest:
        links["The champion"] = route(f"models/{quote(label)}")
    parts = [
        " · ".join(f"[{text}]({target})" for text, target in links.items()),
        markdown(" ".join(findings(standing))),
    ]
    table = headline_table(standing)
    if columns := [name for name in table.columns if name not in DETAILS]:
        rows = [columns, *([row[c] for c in columns] for row in table.rows)]
        # MLflow leaves no room between cells, and would break a figure before a setting.
        rows = [[name, *(cell.replace(" ", "\u00a0") for cell in rest)] for name, *rest in rows]
        head, *body = ("".join(f"| {markdown(cell)}&emsp;" for cell in row) + "|" for row in rows)
        parts.append("\n".join([head, "|:--" * len(columns) + "|", *body]))
    if PAGE_FIGURE in files:
        source = f"get-artifact?path={PAGE_FIGURE}&run_uuid={info.run_id}"
        parts.append(f"![Accuracy and effective dimension over steps]({source})")
    home.describe("\n\n".join([*parts, *map(markdown, table.notes)]))


def _summaries(standing: Standing) -> Iterator[TrialSummary]:
    """Of the trials that have ended, in the report's order."""
    winner = standing.winner
    entries: list[tuple[str, Trial | None, Trial | None, str]] = []
    groups = [[("baseline", standing.baseline, None, "")]]
    for name, stage in standing.stages.items():
        groups.append(entries := [])
        for trial in stage.trials:
            result = "" if stage.spec.competes else "survey" if stage.spec.survey else "control"
            if trial is stage.winner and stage.spec.competes:
                result = "study winner" if trial is winner else "stage winner"
            entries += [(name, trial, trial.plain or stage.baseline, result)]
            entries += [(name, trial.plain, None, "paired baseline")]
    groups.append(entries := [("confirm baseline", standing.fresh_baseline, None, "fresh seeds")])
    for name, trial in standing.confirmation.items():
        entries += [
            (f"confirm {name}", trial, trial.plain or standing.fresh_baseline, "fresh seeds")
        ]
        entries += [(f"confirm {name}", trial.plain, None, "fresh seeds")]
    for number, group in enumerate(groups):
        for place, (name, shown, reference, result) in enumerate(
            group, 2 * limits.STAGE_TRIALS * number
        ):
            if shown and shown.state == "COMPLETE":
                yield _summary(standing, place, name, shown, reference, result)


def _summary(
    standing: Standing, place: int, stage: str, trial: Trial, reference: Trial | None, result: str
) -> TrialSummary:
    count, sample = len(trial.runs), statistics.steps(trial)
    metrics = {
        "mean_steps": trial.value,
        "sd_steps": trial.sd,
        "grokked": trial.crossed,
        "runs": count,
    }
    setting = settings_label(trial.configuration.params) if reference or result == "survey" else ""
    setting = setting or (
        stage if reference and stage in standing.stages else standing.label(trial)
    )
    found = inference.compare(reference, trial)
    # The list's default columns show nothing but some 22 characters of the name.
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
    return f"{steps / 1000:.{int(steps < 10_000)}f}K"
