"""Speed-ups, verdicts and rankings in words, claiming no more than the statistics show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from grokops.reports import cells, inference, statistics
from grokops.reports.cells import listed
from grokops.reports.inference import SpeedUp
from grokops.reports.question import Result
from grokops.specs import limits
from grokops.study.stages import Trial
from grokops.tracking.naming import BASELINE

THE_BASELINE = "the baseline"
_NO_RATIO = "both sides have runs that did not grok"


def paragraph(*sentences: str) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def called(name: str) -> str:
    return THE_BASELINE if name == BASELINE else name


def in_words(text: str) -> str:
    return text.replace("≥", "at least").replace("≤", "at most")


def steps(trial: Trial, unit: str = "") -> str:
    """Return a trial's mean grok step, and how many runs grokked unless all did."""
    sample = statistics.steps(trial)
    text = in_words(cells.mean(sample)) + unit
    return text if sample.exact else f"{text} ({sample.grokked.sum()} of {len(trial.runs)} grokked)"


def claim(found: SpeedUp, over: str) -> str:
    """Return what a speed-up shows, as in "groks 1.9 times sooner than the baseline (…)"."""
    wording = "groks {} times sooner than"
    if found.verdict == "slower" and found.interval:
        wording, inverse = (
            "takes {} times as long as",
            (1 / found.interval[1], 1 / found.interval[0]),
        )
        found = replace(found, value=1 / found.value, interval=inverse, bound=found.bound and "≥")
    value, interval = map(in_words, cells.value_and_interval(found))
    interval = interval and f"95% interval: {interval}"
    if found.verdict == "not told apart":
        return f"is not told apart from {over} (speed-up {value}{interval and f'; {interval}'})"
    return paragraph(wording.format(value), over, interval and f"({interval})")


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


def outcome(subject: str, result: Result, over: str = THE_BASELINE) -> str:
    """Return a result's speed-up and steps, or as much of them as is known."""
    trial, reference = result.trial, result.reference
    if trial.state != "COMPLETE":
        return f"{subject} {'failed' if trial.state == 'FAIL' else 'has not finished'}."
    takes = f"takes {steps(trial, ' steps')}"
    if not (reference and inference.comparable(reference, trial)):
        return f"{subject} {takes}."
    if not statistics.steps(trial).grokked.any():
        within = f"does not grok on any seed within {trial.spec.steps:,} steps"
        return f"{subject} {within}, and {over} takes {steps(reference)}."
    if result.speed_up is None:
        why = f"There is no speed-up, as {_NO_RATIO}."
        return f"{subject} {takes}, and {over} {steps(reference)}. {why}"
    return f"{subject} {claim(result.speed_up, over)}: it {takes} against {steps(reference)}."


def verdicts(found: Mapping[str, SpeedUp | None], over: str) -> str:
    """Return a sentence with the verdicts of several arms against one reference, if any has one."""
    clauses = []
    for verdict in ("faster", "slower", "not told apart", None):
        if names := [name for name, one in found.items() if (one and one.verdict) == verdict]:
            verb = "is" if len(names) == 1 else "are"
            clauses.append(f"{listed(names)} {verb} {verdict or f'not judged, as {_NO_RATIO}'}")
    return f"Compared with {over}: {'; '.join(clauses)}." if any(found.values()) else ""


def ranking(ranked: Mapping[str, Sequence[Trial]], over: str, lead: str) -> Iterator[str]:
    """Yield the order of the arms, each with a trial for each setting, and then their verdicts."""
    order = sorted(ranked, key=lambda name: statistics.merit(ranked[name]))
    samples = {name: [statistics.steps(trial) for trial in ranked[name]] for name in order}
    never = [name for name in order if not any(sample.grokked.any() for sample in samples[name])]
    placed = {name: own for name, own in samples.items() if name not in never}
    if not placed:
        yield f"{lead}, nothing grokked."
        return
    bounded = [name for name in [*placed][:-1] if not all(own.exact for own in placed[name])]
    places = [
        name if more else f"{name} ({in_words(cells.mean(sample))})"
        for name, (sample, *more) in placed.items()
    ]
    yield paragraph(
        f"{lead}, the ranking from fewest steps to most is {listed(places)}.",
        f"Some runs of {listed(bounded)} did not grok, so the order may change." if bounded else "",
        f"No run of {listed(never, 'or')} grokked within its budget." if never else "",
    )

    def versus(reference: str, name: str) -> SpeedUp | None:
        return inference.mean_speed_up(list(zip(ranked[reference], ranked[name], strict=True)))

    first, *rest = order
    rivals = [name for name in dict.fromkeys([over, *rest[:1]]) if name in rest]
    claims = [claim(found, name) for name in rivals if (found := versus(name, first))]
    others = {name: versus(over, name) for name in rest if over in ranked and name != over}
    yield paragraph(
        f"The first, {first}, {'. It '.join(claims)}." if claims else "", verdicts(others, over)
    )
