"""A study's tables, as text that any format can lay out."""

from dataclasses import dataclass, field

from grokops.reports import cells, statistics
from grokops.specs.dotted import flatten
from grokops.specs.naming import configuration_label, parameters, settings_label, short_key, show
from grokops.specs.study import PAPER_STAGE, PaperFigure, Range
from grokops.study.results import Stage, Standing, Trial, best

_LEGEND = (
    "≥ marks a lower bound: a run that did not grok counts at its budget, or as far as it got. "
    "± is the standard deviation over seeds. Brackets are 95% bootstrap intervals, paired by seed; "
    "with few seeds they are too narrow."
)
_EARLY = " † grokked before its regulariser started, and so says nothing about the method."
DETAILS = (
    "Sustained step",
    "Kaplan–Meier median",
    "Seconds",
    "Each seed",
)  # too wide for a terminal


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict[str, str]]
    notes: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """Those that have something in them."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [n for n in names if any(row.get(n, cells.NONE) != cells.NONE for row in self.rows)]

    @property
    def cells(self) -> list[list[str]]:
        return [[row.get(name, cells.NONE) for name in self.columns] for row in self.rows]


def legend(standing: Standing) -> str:
    early = any(scored.outcome.grokked_before_start for scored in standing.runs.values())
    return _LEGEND + _EARLY * early


def label(trial: Trial) -> str:
    return configuration_label(trial.runs[0].target.spec)


def method_label(standing: Standing, trial: Trial) -> str:
    """Without what the whole study shares."""
    shared = set(configuration_label(standing.record.baseline.spec).split()[1:])
    words = [w for w in label(trial).split() if w not in shared and not w.startswith("source=")]
    # A stage without a regulariser, such as tuned weight decay, is a rival and not the baseline.
    return " ".join(words[1:] if words[1:] and not trial.configuration.spec.regularizer else words)


def _row(
    name: str, trial: Trial, reference: Trial | None, figure: PaperFigure | None
) -> dict[str, str]:
    validated, failed = trial.configuration.spec.task.validation_fraction, trial.state == "FAIL"
    return {
        "Configuration": name,
        "Validation step": cells.mean_and_sd(statistics.steps(trial, "validation_step"))
        if validated
        else cells.NONE,
        "Grok step": cells.NONE if failed else cells.mean_and_sd(statistics.steps(trial)),
        "Grokked": cells.grokked(trial),
        "Speed-up": cells.speed_up(reference, trial) if reference else cells.NONE,
        "Paper": cells.paper(figure),
        "Sustained step": cells.mean_where_known(trial, "sustained_step"),
        "Kaplan–Meier median": cells.median(trial),
        "Seconds": cells.seconds(trial),
        "Each seed": "; ".join(map(cells.one_run, trial.runs)),
    }


def paper_figure(standing: Standing, trial: Trial) -> PaperFigure | None:
    """What the paper reports for this very configuration."""
    paper, spec = standing.record.study.paper, trial.runs[0].target.spec
    ours = parameters(spec)
    known = [(figure.set, figure) for figure in paper.figures]
    for settings, figure in (*known, (paper.winner, paper.best), ({}, paper.baseline)):
        theirs = flatten(settings)
        same_arm = any(key.startswith("regularizer") for key in theirs) == bool(spec.regularizer)
        plain = theirs or trial.runs[0].target.hash in standing.baseline_hashes
        if same_arm and plain and all(ours.get(key) == value for key, value in theirs.items()):
            return figure
    return None


def stage_table(standing: Standing, stage: Stage) -> Table:
    rows = []
    if not stage.spec.paired:
        rows.append(_row("baseline", stage.baseline, None, standing.record.study.paper.baseline))
    for number, trial in enumerate(stage.trials, start=1):
        name = settings_label(trial.configuration.params) or method_label(standing, trial)
        if stage.spec.ranges or len(stage.spec.grid) > 1:  # as the stage's figure numbers them
            name = f"{number}: {name}"
        if trial.plain:
            rows.append(
                _row(f"{name}, baseline", trial.plain, None, paper_figure(standing, trial.plain))
            )
        marks = {
            " (winner)": trial is stage.winner and not stage.spec.control,
            " (pruned)": trial.state == "PRUNED",
        }
        name += "".join(mark for mark, applies in marks.items() if applies)
        rows.append(_row(name, trial, trial.plain or stage.baseline, paper_figure(standing, trial)))
    seeds = ", ".join(map(str, standing.record.study.seeds_of(stage.spec)))
    kind = "Control" if stage.spec.control else "Stage"
    return Table(f"{kind}: {stage.spec.name} (seeds {seeds})", rows, _stage_notes(standing, stage))


def _stage_notes(standing: Standing, stage: Stage) -> list[str]:
    if not stage.trials:
        return [f"Waits for the winner of {stage.spec.after}."]
    if not stage.decided:
        leader = best(stage.trials)
        return [
            f"Unfinished. The leader so far is {method_label(standing, leader)}."
            if leader
            else "Unfinished."
        ]
    if stage.winner is None:
        carried = stage.carried
        later = carried and any(s.after == stage.spec.name for s in standing.record.stages)
        onward = (
            f" Carried on for its final accuracy: {method_label(standing, carried)}."
            if carried and later
            else ""
        )
        return [f"No winner: nothing grokked.{onward}"]
    notes = [] if stage.spec.control else [f"Winner: {method_label(standing, stage.winner)}."]
    acted = not all(scored.outcome.grokked_before_start for scored in stage.winner.runs)
    for key, axis in stage.spec.axes.items() if acted else ():
        value = stage.winner.configuration.params[key]
        values = [axis.low, axis.high] if isinstance(axis, Range) else axis
        numeric = len(values) > 1 and all(type(v) in (int, float) for v in values)
        if numeric and value in (min(values), max(values)):
            notes.append(
                f"{short_key(key)} = {show(value)} lies on the grid's edge: try beyond it."
            )
    early = sum(
        scored.outcome.grokked_before_start for trial in stage.trials for scored in trial.runs
    )
    if early:
        notes.append(
            f"{early} run(s) grokked before their regulariser started, and say nothing about it."
        )
    return notes


def headline_table(standing: Standing) -> Table:
    """Baseline against winner against the paper."""
    paper, winner = standing.record.study.paper, standing.winner
    reference = standing.reference(winner) if winner else standing.baseline
    rows, notes = (
        [
            _row(
                method_label(standing, reference),
                reference,
                None,
                paper_figure(standing, reference),
            )
        ],
        [],
    )
    if winner:
        same = paper_figure(standing, winner)
        rows.append(_row(method_label(standing, winner), winner, reference, same or paper.best))
        if paper.best and not same:
            notes.append(
                f"The paper's figure is for its own winner: {settings_label(paper.winner)}."
            )
        stage = standing.stage_of(winner)
        if fresh := standing.confirmation.get(stage.spec.name):
            base = fresh.plain or standing.fresh_baseline
            assert base
            rows.append(_row(f"{method_label(standing, base)}, fresh seeds", base, None, None))
            rows.append(_row(f"{method_label(standing, fresh)}, fresh seeds", fresh, base, None))
        elif (
            stage.spec.name != PAPER_STAGE
            and sum(len(s.trials) for s in standing.stages.values()) > 1
        ):
            notes.append(
                "The winner was picked on the seeds it is scored on, which flatters it; "
                "--confirm tests it on fresh ones."
            )
    else:
        notes.append(
            "No winner: nothing grokked." if standing.contest else "The study has no winner yet."
        )
    if standing.record.overrides and (paper.baseline or paper.best or paper.figures):
        changed = " ".join(f"{key}={value}" for key, value in standing.record.overrides.items())
        notes.append(f"Run with {changed}; the paper's figures are for the study as written.")
    return Table("Baseline against winner", rows, notes)


def ranking_table(standing: Standing) -> Table | None:
    """Each confirmed method on the fresh seeds, ranked by steps and by seconds."""
    baseline = standing.fresh_baseline
    if baseline is None or len(standing.confirmation) < 2:
        return None
    entries = {"baseline": baseline} | {
        f"{name}: {method_label(standing, trial)}": trial
        for name, trial in standing.confirmation.items()
    }
    ranked = [
        trial
        for trial in entries.values()
        if trial.state == "COMPLETE" and statistics.steps(trial).grokked.any()
    ]
    rows = []
    for name, trial in sorted(
        entries.items(), key=lambda e: (e[1].state != "COMPLETE", statistics.steps(e[1]).mean)
    ):
        steps, seconds = statistics.steps(trial), statistics.seconds(trial)
        has_rank, engine = any(trial is other for other in ranked), statistics.clock(trial)
        peers = [other for other in ranked if statistics.clock(trial, other)]
        timed = (
            trial is not baseline
            and has_rank
            and baseline.state == "COMPLETE"
            and statistics.clock(trial, baseline)
        )
        ahead = sum(statistics.steps(other).mean < steps.mean for other in ranked)
        quicker = sum(statistics.seconds(other).mean < seconds.mean for other in peers)
        rows.append(
            {
                "Method": name,
                "Rank by steps": str(ahead + 1) if has_rank else cells.NONE,
                "Grok step": cells.estimate(statistics.mean_estimate(steps), 0, ""),
                "Grokked": cells.grokked(trial),
                "Speed-up": cells.NONE if trial is baseline else cells.speed_up(baseline, trial),
                "Rank by seconds": f"{quicker + 1} of {len(peers)} ({engine})"
                if has_rank and engine
                else cells.NONE,
                "Seconds to grok": cells.estimate(statistics.mean_estimate(seconds), 1, ""),
                "Speed-up in seconds": cells.estimate(
                    statistics.speed_up(statistics.seconds(baseline), seconds)
                )
                if timed
                else cells.NONE,
            }
        )
    notes = ["Seconds are compared only among runs of one engine on one kind of processor."]
    if not statistics.clock(*entries.values()):
        notes.append(
            "These used several: for one, run the study with --engine torch in a new store."
        )
    confirm = standing.record.study.confirm
    unconfirmed = [
        name
        for name in (confirm.stages if confirm else ())
        if name in standing.stages and not standing.stages[name].winner
    ]
    if unconfirmed:
        notes.append(f"No winner to confirm in: {', '.join(unconfirmed)}.")
    return Table("Methods on fresh seeds", rows, notes)


def study_tables(standing: Standing) -> list[Table]:
    """The stages in order, then the conclusions."""
    stages = [stage_table(standing, stage) for stage in standing.stages.values()]
    return [
        table for table in (*stages, ranking_table(standing), headline_table(standing)) if table
    ]


def unfinished_table(standing: Standing) -> Table:
    """After rescoring: the runs that the new criterion leaves undecided."""
    rows = [
        {
            "Run": scored.run.name,
            "Stopped at": cells.count(scored.outcome.steps),
            "Needs": "its tail" if scored.outcome.grok_step is not None else "more steps to grok",
        }
        for scored in standing.runs.values()
        if scored.run and scored.outcome.status == "unfinished"
    ]
    note = "`grokops study` with the same overrides trains them on." if rows else "None."
    return Table("Runs that would need more steps", rows, [note])


def lag_table(standing: Standing) -> Table:
    """From memorising to collapse to grokking, for the baselines and the winners."""
    rows = [
        {
            "Configuration": method_label(standing, trial),
            "Seeds": ", ".join(str(scored.target.spec.seed) for scored in trial.runs),
            "Memorise step": cells.mean_where_known(trial, "memorize_step"),
            "Collapse step": cells.mean_where_known(trial, "collapse_step"),
            "Grok step": cells.mean_where_known(trial, "grok_step"),
            "Lag": cells.mean_where_known(trial, "lag"),
            "Relapses": cells.mean_where_known(trial, "relapses", digits=1),
        }
        for trial in standing.featured
    ]
    return Table("Collapse and lag", rows, ["Each mean is over the k of n runs that have one."])
