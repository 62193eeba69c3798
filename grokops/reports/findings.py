"""The sentences that answer what a study asks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from grokops.outcomes.scoring import CROSSING
from grokops.reports import cells, inference, statistics
from grokops.reports.cells import listed
from grokops.reports.inference import SpeedUp
from grokops.reports.joint import JointStudy
from grokops.reports.question import MOST_LISTED, Question, Result
from grokops.specs import limits
from grokops.specs.study import PAPER_STAGE
from grokops.study.stages import Stage, Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import BASELINE, arm, settings_label, short_key, show

_BASELINE = "the baseline"
_NO_RATIO = "both sides have runs that did not grok"


def findings(study_state: StudyState) -> list[str]:
    """Return the short paragraphs that a report opens with."""
    question = Question(study_state)
    paragraphs = [_progress(study_state), _lag(question) if question.asks_for_lag else ""]
    for stage in question.sweeps:
        paragraphs += [_survey(stage)] if stage.spec.survey else []
        paragraphs += _pairs(question, stage) if stage.spec.paired else [_sweep(question, stage)]
    paragraphs += [*_rivals(question), _papers_setting(question)]
    paragraphs += [_control(question, stage) for stage in question.controls]
    if crossed := sum(run_state.only_crossed for run_state in study_state.runs.values()):
        paragraphs.append(
            f"{crossed} of the runs reached {CROSSING:.0%} accuracy but missed the grok criterion. "
            f"To score that crossing, run `grokops report` with run.grok.threshold={CROSSING}."
        )
    return [paragraph for paragraph in paragraphs if paragraph]


def joint_findings(joint: JointStudy) -> list[str]:
    """Return the paragraphs that a report on several settings opens with."""
    paragraphs, whole = [], {}
    if waiting := [name for name, s in joint.settings.items() if not (s and s.finished)]:
        paragraphs.append(f"Unfinished: {listed(waiting)}.")
    for row in joint.rows:
        if len(row.trials) == len(joint.settings):
            whole[row.title if row.stage else _BASELINE] = row.trials
    if len(whole) > 1:
        seeds = "fresh seeds" if joint.fresh else "the seeds that they were tuned on"
        paragraphs += _ranking(whole, joint.over, f"Over the settings together, on {seeds}")
        firsts = [
            f"{min(whole, key=lambda name: statistics.merit([whole[name][i]]))} in {setting}"
            for i, setting in enumerate(joint.settings)
            if any(trials[i].crossed for trials in whole.values())
        ]
        paragraphs += [f"The lowest mean is that of {listed(firsts)}."] if firsts else []
    if not joint.fresh:
        paragraphs.append("`grokops study --confirm` tests the winners on fresh seeds.")
    return paragraphs


def claim(found: SpeedUp, over: str) -> str:
    """Return what a speed-up shows, as in "groks 1.9 times sooner than the baseline (…)"."""
    if found.verdict == "slower":
        assert found.interval
        inverse = (1 / found.interval[1], 1 / found.interval[0])
        found = replace(found, value=1 / found.value, interval=inverse, bound=found.bound and "≥")
    value, interval = cells.value_and_interval(found)
    value, interval = _in_words(value), interval and f"95% interval: {interval}"
    if found.verdict == "not told apart":
        figures = "; ".join(filter(None, [f"speed-up {value}", interval]))
        return f"is not told apart from {over} ({figures})"
    verb = (
        "groks {} times sooner than" if found.verdict == "faster" else "takes {} times as long as"
    )
    return f"{verb.format(value)} {over}" + (f" ({interval})" if interval else "")


def to_decide(found: SpeedUp | None) -> str:
    """Return a sentence on what a verdict would take, if the speed-up has none."""
    if found is None or found.verdict != "not told apart":
        return ""
    if found.interval is None:
        return f"A verdict needs {inference.FEWEST_SEEDS} seeds."
    if found.seeds_to_decide:
        return f"About {found.seeds_to_decide:,} seeds would decide."
    if found.bound == ("≤" if found.value > 1 else "≥"):
        return "A verdict needs a budget within which all runs grok."
    return f"Not even {limits.SEEDS:,} seeds would decide."


def _in_words(text: str) -> str:
    return text.replace("≥", "at least").replace("≤", "at most")


def _paragraph(*sentences: str) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def _steps(trial: Trial, unit: str = " steps") -> str:
    sample = statistics.steps(trial)
    text = _in_words(cells.mean(sample)) + unit
    return text if sample.exact else f"{text} ({sample.grokked.sum()} of {len(trial.runs)} grokked)"


def _sentence(subject: str, result: Result, over: str = _BASELINE) -> str:
    """Return a result's speed-up and steps, or as much of them as is known."""
    trial, reference = result.trial, result.reference
    if trial.state != "COMPLETE":
        return f"{subject} {'failed' if trial.state == 'FAIL' else 'has not finished'}."
    if not (reference and reference.state == "COMPLETE" and trial.compares_with(reference)):
        return f"{subject} takes {_steps(trial)}."
    if result.speed_up is None:
        why = f"There is no speed-up, since {_NO_RATIO}."
        return f"{subject} takes {_steps(trial)}, and {over} {_steps(reference, '')}. {why}"
    steps = f"{_steps(trial)} against {_steps(reference, '')}"
    return f"{subject} {claim(result.speed_up, over)}: it takes {steps}."


def _verdicts(found: Mapping[str, SpeedUp | None], over: str) -> str:
    """Return one sentence with the verdicts of several arms against the same reference."""
    clauses = []
    for verdict in ("faster", "slower", "not told apart", None):
        if names := [name for name, one in found.items() if (one and one.verdict) == verdict]:
            verb = "is" if len(names) == 1 else "are"
            clauses.append(f"{listed(names)} {verb} {verdict or f'not judged, as {_NO_RATIO}'}")
    return f"Against {over}, {'; '.join(clauses)}." if clauses else ""


def _on(result: Result, kind: str = "") -> str:
    return f"On {len(result.seeds)} {kind}seed{'s' if len(result.seeds) > 1 else ''}"


def _progress(study_state: StudyState) -> str:
    if study_state.finished:
        return ""
    runs = study_state.runs.values()
    ended = sum(run_state.finished for run_state in runs)
    return f"Unfinished: {ended} of the {len(runs)} runs so far have ended, so this may change."


def _lag(question: Question) -> str:
    ended = [result for result in question.shown if result.trial.state == "COMPLETE"]
    lags = {r.arm.name: cells.among(statistics.lags(r.trial), r.trial) for r in ended}
    ours = [f"{_in_words(lag)} for {name}" for name, lag in lags.items() if lag != cells.NONE]
    none = [name for name, lag in lags.items() if lag == cells.NONE]
    theirs = [f"{r.paper.lag.mean:,.0f} for {r.arm.name}" for r in ended if r.paper and r.paper.lag]
    lead = "Grokking lags behind the collapse of effective dimension by this many steps"
    return _paragraph(
        f"{lead}: {listed(ours)}." if ours else "",
        f"No run of {listed(none)} collapses." if none else "",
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
    return _paragraph(
        f"Of {len(ended)} settings, each trained for up to {ended[0].spec.steps:,} steps, the "
        f"commonest ending is {listed(endings)}.",
        f"Those that grok late lie within {listed(spans)}." if spans else "",
    )


def _ended(question: Question, stage: Stage) -> dict[str, Result]:
    """Return a stage's complete trials, each under its swept values."""
    results = (r for r in question.results_of(stage) if r.reference and r.trial.state == "COMPLETE")
    return {settings_label(r.trial.configuration.params) or r.arm.name: r for r in results}


def _pairs(question: Question, stage: Stage) -> list[str]:
    ended = _ended(question, stage)
    if len(ended) > MOST_LISTED:
        compared = {at: r.speed_up for at, r in ended.items() if r.speed_up}
        return [_verdicts(compared, "a baseline of its own")]
    return [_sentence(f"At {at}, {r.arm.method}", r, "its baseline") for at, r in ended.items()]


def _sweep(question: Question, stage: Stage) -> str:
    if not (ended := _ended(question, stage)):
        return ""
    (first, start), *others = ended.items()
    methods = {result.arm.method for result in ended.values()}
    lead = (
        f"Under {methods.pop()}, the"
        if len(methods) == 1 and start.trial.spec.every_method
        else "The"
    )
    means = [f"{_steps(result.trial, '')} at {at}" for at, result in ended.items()]
    sentences = [f"{lead} mean grok step is {listed(means)}."]
    if (baseline := stage.baseline) and baseline.state == "COMPLETE":
        sentences.append(f"The baseline takes {_steps(baseline)}.")
        sentences.append(_verdicts({at: result.speed_up for at, result in ended.items()}, "it"))
    along = {at: inference.compare(start.trial, result.trial) for at, result in others}
    return _paragraph(*sentences, _verdicts(along, first))


def _rivals(question: Question) -> Iterator[str]:
    """Yield the ranking if the stages try different methods, and else what the winner achieved."""
    pairs = [(stage, question.leader(stage)) for stage in question.rivals]
    leaders = [(stage, result) for stage, result in pairs if result]
    # Stages that all tune one method, under no labels, are not rivals to be ranked.
    methods = {stage.spec.label or arm(result.trial.spec) for stage, result in leaders}
    if len(leaders) < 2 or (len(methods) == 1 and methods != {BASELINE}):
        yield _winner(question)
        return
    fresh = {stage.spec.name: r for stage, _ in leaders if (r := _confirmed(question, stage))}
    every = {stage.spec.name: fresh.get(stage.spec.name, result) for stage, result in leaders}
    first = next(iter((fresh or every).values()))
    ranked = {
        result.arm.name: [result.trial]
        for result in every.values()
        if result.seeds == first.seeds and not result.trial.plain
        if inference.comparable(result.reference, result.trial)
    }
    if ranked:
        baseline = next(r.reference for r in every.values() if r.arm.name in ranked and r.reference)
        reference = every.get(question.study.reference or "")
        over = reference.arm.name if reference else _BASELINE
        lead = _on(first, "fresh " if fresh else "")
        yield from _ranking(ranked | {_BASELINE: [baseline]}, over, lead)
    for stage, result in leaders:
        if result.arm.name not in ranked and not question.sweeps_over(stage):
            shown, kind = every[stage.spec.name], "fresh " if stage.spec.name in fresh else ""
            yield _sentence(f"{_on(shown, kind)}, {result.title}", shown)
    if not fresh and any(stage.spec.size > 1 for stage, _ in leaders):
        yield "A tuned method is flattered by the seeds that picked it; --confirm tests fresh ones."


def _ranking(ranked: Mapping[str, Sequence[Trial]], over: str, lead: str) -> Iterator[str]:
    """Yield the order of the arms, each with a trial for each setting, and then their verdicts."""
    order = sorted(ranked, key=lambda name: statistics.merit(ranked[name]))
    never = [name for name in order if not any(trial.crossed for trial in ranked[name])]
    if not (placed := [name for name in order if name not in never]):
        yield f"{lead}, nothing grokked."
        return
    samples = {name: [statistics.steps(trial) for trial in ranked[name]] for name in placed}
    bounded = [name for name in placed if not all(sample.exact for sample in samples[name])]
    places = [
        f"{name} ({_in_words(cells.mean(sample))})" if not more else name
        for name, (sample, *more) in samples.items()
    ]
    yield _paragraph(
        f"{lead}, the ranking by steps to grok is {listed(places)}.",
        f"Some runs of {listed(bounded)} did not grok, so the order may change." if bounded else "",
        f"No run of {listed(never)} grokked." if never else "",
    )

    def versus(reference: str, name: str) -> SpeedUp | None:
        return inference.mean_speed_up(list(zip(ranked[reference], ranked[name], strict=True)))

    best, *rest = order
    sentences = []
    for other in dict.fromkeys([over, *rest[:1]]):
        if other != best and other in ranked and (found := versus(other, best)):
            sentences.append(
                f"{'It' if sentences else f'The first, {best},'} {claim(found, other)}."
            )
    if over in ranked:
        unsaid = [name for name in (rest if sentences else order) if name != over]
        sentences.append(_verdicts({name: versus(over, name) for name in unsaid}, over))
    yield _paragraph(*sentences)


def _confirmed(question: Question, stage: Stage) -> Result | None:
    fresh = question.confirmed(stage)
    return fresh if fresh and fresh.trial.state == "COMPLETE" else None


def _winner(question: Question) -> str:
    study_state = question.study_state
    if (winner := study_state.winner) is None:
        return _without_winner(question)
    stage = study_state.stage_of(winner)
    result, fresh = (
        question.result(winner, study_state.reference(winner)),
        _confirmed(question, stage),
    )
    if stage.spec.name == PAPER_STAGE or (
        question.sweeps_over(stage) and winner.plain and not fresh
    ):
        return ""  # another paragraph has it
    name = f"the winner, {result.title}," if study_state.was_picked else result.title
    if fresh:
        return _paragraph(
            _sentence(f"{_on(fresh, 'fresh ')}, {name}", fresh), to_decide(fresh.speed_up)
        )
    flattered = "It was picked on these seeds, which flatters it; --confirm tests it on fresh ones."
    return _paragraph(
        _sentence(f"{_on(result)}, {name}", result),
        to_decide(result.speed_up),
        flattered if study_state.was_picked else "",
    )


def _without_winner(question: Question) -> str:
    contest, baseline = question.study_state.contest, question.study_state.baseline
    failed = ", and trials failed" if any(stage.failed for stage in contest) else ""
    verdict = f"No winner: nothing grokked{failed}." if contest else "The study has no winner yet."
    if question.sweeps or not question.rivals:
        return ""
    ended = baseline and baseline.state == "COMPLETE"
    return _paragraph(
        verdict, f"The baseline takes {_steps(baseline)}." if baseline and ended else ""
    )


def _papers_setting(question: Question) -> str:
    paper, result = question.study.paper, question.papers_setting
    theirs = ""
    if paper.best:
        against = f", against {cells.paper(paper.baseline)}" if paper.baseline else ""
        theirs = f"The paper has {cells.paper(paper.best)} steps for it{against}."
    if result is None:
        unrun = f"The paper's setting is {settings_label(paper.winner)}; --paper runs it."
        return _paragraph(unrun, theirs) if paper.winner and theirs else ""
    study_state = question.study_state
    if (
        study_state.winner
        and study_state.arm(study_state.winner) == result.arm
        and study_state.was_picked
    ):
        return _paragraph("The winner is also the paper's setting.", theirs)
    stage = study_state.stages.get(PAPER_STAGE)
    fresh = stage and _confirmed(question, stage)
    return _paragraph(
        _sentence(f"{_on(result)}, the paper's setting, {result.title},", result),
        _sentence(f"{_on(fresh, 'fresh ')}, it", fresh) if fresh else "",
        theirs,
    )


def _control(question: Question, stage: Stage) -> str:
    if (result := question.leader(stage)) is None:
        return ""
    sentences = [_sentence(f"The control, {result.title},", result)]
    winner = question.study_state.winner
    comparable = winner and inference.comparable(winner, result.trial)
    if winner and comparable and (found := inference.mean_speed_up([(winner, result.trial)])):
        sentences.append(f"It {claim(found, question.study_state.label(winner))}.")
    return _paragraph(*sentences)
