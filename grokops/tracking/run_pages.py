"""What a run's page in MLflow shows besides its numbers: its name, its arm, and how it ended."""

import re
from collections.abc import Mapping

from grokops.outcomes.scoring import Outcome, dimension_key
from grokops.tracking.naming import BASELINE, arm, configuration_label
from grokops.tracking.notes import COLOUR, NAME, Tags, noted, offered, retag
from grokops.tracking.stored_run import StoredRun
from grokops.tracking.tags import HIDDEN

FIRST_COLOURS = ("#0072B2", "#D55E00")  # without and with a method, until a study gives its own
_LABEL, _METHOD, _DROPPED = f"{HIDDEN}label", f"{HIDDEN}method", f"{HIDDEN}dropped"
_SETTINGS = r"( \S+=(\[.*?\]|\S+))"


def method_of(run: StoredRun) -> str:
    """Return what the run is a setting of, as its study says or else as its spec does."""
    return run.tags.get(_METHOD) or arm(run.spec)


def label_of(run: StoredRun) -> str:
    """Return the name of the run's arm with its settings, or else the run's configuration."""
    return run.tags.get(_LABEL) or configuration_label(run.spec)


def is_dropped(run: StoredRun) -> bool:
    """Return whether a race has dropped the run, so that it is not meant to go on."""
    return run.tags.get(_DROPPED) == "true"


def name_run(
    run: StoredRun, name: str, colour: str, method: str, label: str, dropped: bool
) -> None:
    """Show the run as one of a study's arms. A name, colour or tag of the user's own is kept."""
    configuration = configuration_label(run.spec, method)[:1000]
    wanted = {NAME: name, COLOUR: colour, "arm": method, "configuration": configuration}
    first_arm = f"({re.escape(arm(run.spec))}|{BASELINE})"
    first_forms: Mapping[str, str] = {
        NAME: rf"\S+{_SETTINGS}+|\S+ seed=\d+ .{{99,100}}",  # long ones were cut
        COLOUR: "|".join(FIRST_COLOURS),
        "arm": first_arm,
        "configuration": rf"{first_arm}{_SETTINGS}*",
    }
    own = {_LABEL: label[:1000], _METHOD: method, _DROPPED: str(dropped).lower()}

    def plan(tags: Tags) -> Tags:
        return offered(tags, wanted, first_forms) | own | noted(tags, _story(run, dropped))

    retag(run.store.client, run.id, run.tags, plan)
    run.name = run.tags.get(NAME, run.name)


def describe_run(run: StoredRun) -> None:
    """Say in the run's description how it ended."""
    story = _story(run, is_dropped(run))
    retag(run.store.client, run.id, run.tags, lambda tags: noted(tags, story))


def _story(run: StoredRun, dropped: bool) -> str:
    outcome = run.outcome(run.spec)
    if outcome.status == "unfinished" and not dropped:
        sentences = ["This run has not ended yet."]  # with no step, which would soon be out of date
    else:
        sentences = [f"This run {_ending(outcome)}{_collapse(run, outcome)}."]
    if not run.is_own:
        steps = sorted({step for _, step in run.history.checkpoints})
        kept = f"only the weights of step {' and '.join(f'{step:,}' for step in steps)}"
        left = kept if steps else "none"
        sentences.append(f"It came from an archive that left out checkpoints: it has {left}.")
    return f"{' '.join(sentences)}\n\nTo grok is to have {run.spec.grok.in_words}."


def _ending(outcome: Outcome) -> str:
    end, grok_step = f"step {outcome.steps:,}", outcome.grok_step
    endings = {
        "unfinished": f"was dropped by a race at {end}, as its trial could no longer win",
        "failed": f"failed at {end}, as its file `traceback.txt` shows",
        "diverged": f"diverged at {end}",
    }
    if grok_step is not None:
        ending = endings.get(outcome.status, f"ended at {end}")
        return f"grokked at step {grok_step:,} and {ending}"
    return endings.get(outcome.status, f"reached its budget at {end} without grokking")


def _collapse(run: StoredRun, outcome: Outcome) -> str:
    if dimension_key(run.spec) is None or not run.curve:
        return ""
    step = outcome.collapse_step
    what = "did not collapse" if step is None else f"collapsed at step {step:,}"
    return f"; its effective dimension {what}"
