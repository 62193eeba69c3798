"""The sentences that say what follows from a study's numbers."""

from grokops.outcomes.scoring import CROSSING
from grokops.reports import cells, inference, statistics
from grokops.reports.inference import SpeedUp
from grokops.reports.joint import JointStudy
from grokops.specs import limits
from grokops.specs.study import PAPER_STAGE
from grokops.study.stages import Trial
from grokops.study.state import StudyState
from grokops.tracking.naming import settings_label


def verdict(found: SpeedUp) -> str:
    """Return the verdict as a phrase that follows "is", such as "faster than the baseline"."""
    if found.verdict != "not told apart":
        return f"{found.verdict} than the baseline"
    if found.interval is None:
        needed = f"an interval needs {inference.FEWEST_SEEDS} seeds"
    elif found.seeds_to_decide:
        needed = f"about {found.seeds_to_decide:,} seeds would decide"
    elif found.bound == ("≤" if found.value > 1 else "≥"):
        needed = "that needs a budget within which all runs grok"
    else:
        needed = f"not even {limits.SEEDS:,} seeds would decide"
    return f"not told apart from the baseline; {needed}"


def against(reference: Trial | None, trial: Trial) -> str | None:
    """Return a clause with the trial's speed-up and verdict, or None if it has no speed-up."""
    if (found := inference.compare(reference, trial)) is None:
        return None
    return f"at {cells.estimate(found)} it is {verdict(found)}"


def doubts(winner: Trial, reference: Trial | None) -> list[str]:
    """Return notes on why a winner may not be a real one: it only has its stage's lowest mean."""
    notes = []
    if winner.crossed < len(winner.runs):
        notes.append(
            f"Only {winner.crossed} of the winner's {len(winner.runs)} runs grokked: its mean is "
            "a lower bound, and a larger budget may crown another."
        )
    if (found := inference.compare(reference, winner)) and found.value < 1 and found.bound != "≥":
        notes.append("The winner is only the best of those tried: the baseline's mean is lower.")
    return notes


def _steps(trial: Trial) -> str:
    sample = statistics.steps(trial)
    mean = f"{'' if sample.exact else 'at least '}{cells.count(sample.mean)}"
    return f"{mean} steps ({sample.grokked.sum()} of {len(trial.runs)} seeds grokked)"


def _takes(trial: Trial, reference: Trial | None) -> str:
    text = f"takes on average {_steps(trial)}"
    if reference and reference.state == "COMPLETE":
        text += f", and the baseline {_steps(reference)}"
    return text


def findings(study_state: StudyState) -> list[str]:
    """Return the few sentences that a report opens with."""
    sentences = _about_the_winner(study_state)
    if crossed := sum(run_state.only_crossed for run_state in study_state.runs.values()):
        sentences.append(
            f"{crossed} run(s) crossed {CROSSING} but missed the grok criterion; to score the "
            f"crossing, run `grokops report` with run.grok.threshold={CROSSING}."
        )
    return sentences


def joint_findings(joint: JointStudy) -> list[str]:
    """Return the sentences that a report on several settings opens with."""
    sentences = []
    if waiting := [name for name, s in joint.settings.items() if not (s and s.finished)]:
        sentences.append(f"Unfinished: {', '.join(waiting)}.")
    verdicts: dict[str, list[str]] = {}
    for row in joint.rows:
        if row is not joint.reference and (found := joint.speed_up(row)):
            verdicts.setdefault(found.verdict, []).append(row.title)
    for verdict, titles in verdicts.items():
        word = "from" if verdict == "not told apart" else "than"
        sentences.append(f"{verdict.capitalize()} {word} {joint.over}: {', '.join(titles)}.")
    if not joint.fresh:
        sentences.append("`grokops study --confirm` tests the winners on fresh seeds.")
    return sentences


def _about_the_winner(study_state: StudyState) -> list[str]:
    winner, baseline = study_state.winner, study_state.baseline
    if winner is None:
        return _without_winner(study_state, baseline)
    reference, stage = study_state.reference(winner), study_state.stage_of(winner)
    lead = "The paper's setting" if stage.spec.name == PAPER_STAGE else "The winner"
    sentences = [f"{lead}, {study_state.label(winner)}, {_takes(winner, reference)}."]
    if judged := against(reference, winner):
        picked = "On the seeds that picked it" if study_state.was_picked else "On these seeds"
        sentences.append(f"{picked}, {judged}.")
    fresh = study_state.confirmation.get(stage.spec.name)
    if fresh and fresh.state == "COMPLETE":
        # If both sides are censored there is no speed-up. Give the means then, so that the
        # speed-up on the tuning seeds does not stand alone.
        other = fresh.plain or study_state.fresh_baseline
        judged = against(other, fresh) or f"it {_takes(fresh, other)}"
        sentences.append(f"On {len(fresh.runs)} fresh seeds, {judged}.")
    if stage.spec.paired and len(stage.trials) > 1:  # the label omits what the baseline shares
        sentences.append(
            f"That is at {settings_label(winner.configuration.params)}, one of "
            f"{len(stage.trials)} settings that stage {stage.spec.name} runs in pairs."
        )
    return sentences


def _without_winner(study_state: StudyState, baseline: Trial | None) -> list[str]:
    runs = study_state.runs.values()
    ended = [run_state for run_state in runs if run_state.finished]
    grokked = sum(run_state.outcome.status == "grokked" for run_state in ended)
    sentences = [f"{len(ended)} of {len(runs)} runs have ended, and {grokked} of them grokked."]
    if baseline and baseline.state == "COMPLETE":
        sentences.append(f"The baseline takes on average {_steps(baseline)}.")
    return [*sentences, no_winner(study_state)]


def no_winner(study_state: StudyState) -> str:
    """Return a sentence that says why the study has no winner."""
    if all(not stage.spec.competes for stage in study_state.stages.values()):
        return "Surveys and controls have no winner."
    if not study_state.contest:
        return "The study has no winner yet."
    failed = any(stage.failed for stage in study_state.contest)
    return f"No winner: nothing grokked{', and trials failed' if failed else ''}."
