"""The paragraphs that answer what a study asks."""

from collections import Counter
from collections.abc import Iterator

from grokops.outcomes.scoring import CROSSING
from grokops.reports import cells, inference, sentences, statistics
from grokops.reports.cells import listed
from grokops.reports.joint import JointStudy
from grokops.reports.question import MOST_LISTED, Question, Result
from grokops.reports.sentences import THE_BASELINE, called, outcome, paragraph, steps, verdicts
from grokops.specs.study import PAPER_STAGE
from grokops.study.stages import Stage, Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import BASELINE, arm, settings_label, short_key, show

_FLATTERED = "Tuning flatters a method on its own seeds; --confirm tests it on fresh ones."


def findings(study_state: StudyState) -> list[str]:
    """Return the short paragraphs that a report opens with."""
    question, runs = Question(study_state), study_state.runs.values()
    paragraphs = []
    if not study_state.finished:
        ended = sum(run_state.finished for run_state in runs)
        paragraphs.append(
            f"Unfinished: {ended} of {len(runs)} runs have ended, so this may change."
        )
    paragraphs.append(lag := _lag(question) if question.asks_for_lag else "")
    for stage in question.sweeps:
        paragraphs += [_survey(stage)] if stage.spec.survey else []
        if stage.spec.paired:
            paragraphs += _pairs(question, stage)
        elif not lag:
            paragraphs.append(_sweep(question, stage))
    paragraphs += [*_rivals(question), _papers_setting(question), *_controls(question)]
    if crossed := sum(run_state.only_crossed for run_state in runs):
        paragraphs.append(
            f"{crossed} of the runs reached {CROSSING:.0%} accuracy but missed the grok criterion. "
            f"To score that crossing, run `grokops report` with run.grok.threshold={CROSSING}."
        )
    return [text for text in paragraphs if text]


def joint_findings(joint: JointStudy) -> list[str]:
    """Return the paragraphs that a report on several settings opens with."""
    waiting = [name for name, s in joint.settings.items() if not (s and s.finished)]
    paragraphs = [f"Unfinished: {listed(waiting)}."] if waiting else []
    whole = {called(r.title): r.trials for r in joint.rows if len(r.trials) == len(joint.settings)}
    if len(whole) > 1:
        lead = f"Over all the settings, on {'fresh' if joint.fresh else 'the tuning'} seeds"
        paragraphs += sentences.ranking(whole, joint.over, lead)
        leaders: dict[str, list[str]] = {}
        for place, setting in enumerate(joint.settings):
            merits = {name: statistics.merit([trials[place]]) for name, trials in whole.items()}
            if whole[leader := min(merits, key=merits.__getitem__)][place].crossed:
                leaders.setdefault(leader, []).append(setting)
        if len(leaders) > 1:
            places = "; ".join(f"{name} in {listed(where)}" for name, where in leaders.items())
            paragraphs.append(f"The lowest mean differs by setting: {places}.")
    return [text for text in (*paragraphs, "" if joint.fresh else _FLATTERED) if text]


def _on(result: Result) -> str:
    count = len(result.seeds)
    return f"On {count} {'fresh ' if result.is_fresh else ''}seed{'s' if count > 1 else ''}"


def _settled(question: Question, stage: Stage, result: Result) -> Result:
    """Return a stage's result on fresh seeds once that is complete, and until then `result`."""
    fresh = question.confirmed(stage)
    return fresh if fresh and fresh.trial.state == "COMPLETE" else result


def _lag(question: Question) -> str:
    ours, theirs, none = [], [], []
    for result in (result for result in question.shown if result.trial.state == "COMPLETE"):
        name, lags = called(result.arm.name), statistics.lags(result.trial)
        if len(lags.values):
            ours.append(f"{sentences.in_words(cells.mean(lags))} for {name}")
        if uncollapsed := len(result.seeds) - len(lags.values):
            none.append(f"{uncollapsed} for {name}")
        if result.paper and result.paper.lag:
            theirs.append(f"{cells.count(result.paper.lag.mean)} for {name}")
    lead = "The mean lag, in steps from the collapse of effective dimension to grokking, is"
    return paragraph(
        f"{lead} {listed(ours)}." if ours else "",
        f"Runs with no collapse have no lag: {listed(none)}." if none else "",
        f"The paper has {listed(theirs)}." if theirs else "",
    )


def _survey(stage: Stage) -> str:
    if not (ended := [trial for trial in stage.trials if trial.state == "COMPLETE"]):
        return ""
    counts = Counter(statistics.commonest(trial)[0] for trial in ended)
    endings = [f"“{name}” in {counts[name]}" for name in statistics.REGIMES if counts[name]]
    late = [trial for trial in ended if statistics.commonest(trial)[0] == "grokked late"]
    spans = []
    for key in stage.spec.axes if late else ():
        values = [trial.configuration.params[key] for trial in late]
        if statistics.are_numbers(values):
            ends = dict.fromkeys(map(show, (min(values), max(values))))
            spans.append(f"{short_key(key)} {' to '.join(ends)}")
    return paragraph(
        f"Of {len(ended)} settings, each trained for up to {ended[0].spec.steps:,} steps, the "
        f"commonest ending is {listed(endings)}.",
        f"Those that grok late lie within {listed(spans)}." if spans else "",
    )


def _ended(question: Question, stage: Stage) -> dict[str, Result]:
    """Return a stage's complete trials, each under its swept values."""
    results = (r for r in question.results_of(stage) if r.reference and r.trial.state == "COMPLETE")
    return {settings_label(r.trial.configuration.params) or r.arm.name: r for r in results}


def _pairs(question: Question, stage: Stage) -> list[str]:
    ended = _ended(question, stage).items()
    if len(ended) > MOST_LISTED:
        return [verdicts({at: r.speed_up for at, r in ended if r.speed_up}, "its own baseline")]
    return [
        outcome(f"At {at}, {result.arm.method}", result, "its baseline") for at, result in ended
    ]


def _sweep(question: Question, stage: Stage) -> str:
    """Give the steps at each value, and the verdicts against the baseline and the first value."""
    if not (ended := _ended(question, stage)):
        return ""
    (first, start), *others = ended.items()
    means = listed([f"{steps(result.trial)} at {at}" for at, result in ended.items()])
    parts = [f"The mean grok step is {means}."]
    if stage.baseline and stage.baseline.state == "COMPLETE":
        parts.append(f"The baseline takes {steps(stage.baseline, ' steps')}.")
        parts.append(verdicts({at: result.speed_up for at, result in ended.items()}, THE_BASELINE))
    along = {at: inference.compare(start.trial, result.trial) for at, result in others}
    return paragraph(*parts, verdicts(along, first))


def _rivals(question: Question) -> Iterator[str]:
    """Yield the ranking if the stages try different methods, and else what the winner achieved."""
    stages = [stage for stage in question.rivals if not question.sweeps_over(stage)]
    leaders = {s.spec.name: _settled(question, s, r) for s in stages if (r := question.leader(s))}
    # Stages that all tune one method, under no labels, are not rivals to be ranked.
    methods = {s.spec.label or arm(s.trials[0].spec) for s in stages if s.spec.name in leaders}
    if len(leaders) < 2 or (len(methods) == 1 and methods != {BASELINE}):
        yield _winner(question)
        return
    # Only results on the same seeds are ranked, and those are fresh ones if there are any.
    first = max(leaders.values(), key=lambda result: result.is_fresh)
    ranked: dict[str, list[Trial]] = {}
    others = []
    for result in leaders.values():
        alike = result.seeds == first.seeds and not result.trial.plain
        if alike and result.reference and inference.comparable(result.reference, result.trial):
            ranked |= {THE_BASELINE: [result.reference], called(result.arm.name): [result.trial]}
        else:
            others.append(outcome(f"{_on(result)}, {result.title}", result))
    reference = leaders.get(question.study.reference or "")
    over = called(reference.arm.name) if reference else THE_BASELINE
    yield from (*(sentences.ranking(ranked, over, _on(first)) if ranked else ()), *others)
    if not first.is_fresh and any(stage.spec.size > 1 for stage in stages):
        yield _FLATTERED


def _winner(question: Question) -> str:
    study_state = question.study_state
    if (winner := study_state.winner) is None:
        if question.sweeps or not question.rivals:
            return ""
        failed = ", and trials failed" if any(s.failed for s in study_state.contest) else ""
        return f"No winner: nothing grokked{failed}." if study_state.contest else "No winner yet."
    stage, picked = study_state.stage_of(winner), study_state.was_picked
    result = _settled(question, stage, question.result(winner, study_state.reference(winner)))
    is_pair = question.sweeps_over(stage) and stage.spec.paired
    if stage.spec.name == PAPER_STAGE or (is_pair and not result.is_fresh):
        return ""  # another paragraph has it
    name = f"the winner, {result.title}," if picked else result.title
    return paragraph(
        outcome(f"{_on(result)}, {name}", result, "its baseline" if is_pair else THE_BASELINE),
        sentences.to_decide(result.speed_up),
        _FLATTERED if picked and not result.is_fresh else "",
    )


def _papers_setting(question: Question) -> str:
    paper, result, study_state = question.study.paper, question.papers_setting, question.study_state
    against = f", against {cells.paper(paper.baseline)}" if paper.baseline else ""
    theirs = f"The paper has {cells.paper(paper.best)} steps for it{against}." if paper.best else ""
    if result is None:
        unrun = f"The paper's setting is {settings_label(paper.winner)}, which --paper runs."
        return paragraph(unrun, theirs) if paper.winner and theirs else ""
    if any(r.arm == result.arm and "winner" in r.role for r in question.headline):
        return paragraph(f"The winner, {result.arm.name}, is the paper's setting.", theirs)
    stage = study_state.stages.get(PAPER_STAGE)
    fresh = _settled(question, stage, result) if stage else result
    return paragraph(
        outcome(f"{_on(result)}, the paper's setting, {result.title},", result),
        theirs,
        outcome(f"{_on(fresh)}, it", fresh) if fresh.is_fresh else "",
    )


def _controls(question: Question) -> Iterator[str]:
    """Yield each control's result against the baseline, and against the study's winner."""
    winner = question.study_state.winner
    for stage in question.controls:
        if (result := question.leader(stage)) is None:
            continue
        name = "" if result.title == "control" else result.title
        changes = settings_label(stage.spec.set)
        parts = [outcome(paragraph("The control", name, changes and f"({changes})"), result)]
        comparable = inference.comparable(winner, result.trial)
        if winner and comparable and (found := inference.mean_speed_up([(winner, result.trial)])):
            parts.append(f"It {sentences.claim(found, question.study_state.label(winner))}.")
        yield paragraph(*parts)
