"""The terms that a report uses, each explained once and with the study's own values."""

import re
from collections.abc import Iterable, Sequence

from grokops.reports.cells import listed
from grokops.study.state import StudyState

MARKS = (
    "± is the standard deviation over seeds, and a speed-up's brackets are its 95% interval. "
    "≥ and ≤ mark bounds: a run that did not grok counts at its budget, or as far as it got."
)


def glossary(study_states: Sequence[StudyState], text: str) -> dict[str, str]:
    """Return the meaning of each term that occurs in the text of a report on these studies."""
    specs = [study_state.record.baseline.spec for study_state in study_states]
    trials = [trial for study_state in study_states for _, trial in study_state.groups()]
    criterion = (
        _either(trial.spec.grok.in_words for trial in trials or ()) or specs[0].grok.in_words
    )
    ratio = _either(f"{100 * spec.grok.collapse_ratio:g}%" for spec in specs)
    kinds = {method.kind for trial in trials for method in trial.spec.every_method}
    terms = [
        (
            "Grok step",
            "",
            f"A run has grokked once it has {criterion}. Its grok step is where that begins. A run "
            "is one training, from one seed, and tables give the mean over the seeds.",
        ),
        ("Budget", "", "The most steps that a run may take. " + _budgets(study_states)),
        ("Grokked", "Grokked", "The runs that grokked, out of all."),
        ("Baseline", "baseline", "The study's run with no method added and no setting changed."),
        (
            "Speed-up",
            "peed-up",
            "The baseline's mean steps divided by the method's, unless another reference is named. "
            "From three seeds up it has a jackknife t interval, paired by seed. There is none (–) "
            "if a side is unfinished, or if both have runs that did not grok.",
        ),
        (
            "Verdict",
            "Verdict",
            "Faster or slower if the interval excludes 1, and otherwise not told apart. A side "
            "with a run that did not grok can be shown to lose, but never to win.",
        ),
        ("±, ≥, ≤", "", MARKS),
        (
            "Rank",
            "Rank",
            "The place of the mean, which does not say that neighbours are told apart. A method "
            "with a run that did not grok gets a range of ranks, such as 2 to 4.",
        ),
        ("Winner", "winner", "The trial with the lowest mean. A trial is a setting on all seeds."),
        ("Fresh seeds", "fresh seed", "Seeds that took no part in picking a winner."),
        ("Control", "[Cc]ontrol", "A variant that is run for comparison, and cannot win."),
        ("Pruned", "pruned", "Stopped early by --race, as it could no longer win its stage."),
        ("Paper", "Paper", "The published figure that the study's file quotes for that setting."),
        (
            "Validation step",
            "Validation step",
            "The grok step on the validation set. Winners are picked by it.",
        ),
        (
            "Effective dimension",
            "ffective dimension",
            "How many directions a layer's activations spread over: (Σμ)² / Σμ², for the "
            "eigenvalues μ of their covariance.",
        ),
        (
            "Collapse step",
            "ollapse",
            f"The first evaluation at which the deepest layer's effective dimension is under "
            f"{ratio} of its value at step 0. (3/5) means that 3 of 5 runs have one.",
        ),
        ("Lag", "Lag", "The grok step minus the collapse step, over the runs that collapsed."),
        ("ρ", "ρ", "The mean distance from an example's activations to their nearest neighbours."),
        (
            "Ending",
            "Ending",
            "A run never fitted its train set, memorised it without grokking, grokked late, or "
            "generalised at once, which is within twice the steps that memorising took.",
        ),
        (
            "d*",
            r"d\*=",
            "The number of leading directions that GeomDR spares. 0 is plain shrinkage.",
        ),
        ("λ", "λ", "A method's full strength."),
        ("t_s", "t_s", "The step at which a method starts."),
        ("ramp", "ramp=", "The steps that a method takes from t_s to reach its full strength."),
        ("sample", "sample=", "The share of the examples from which GeomDR takes its covariance."),
    ]
    used = {term: meaning for term, pattern, meaning in terms if re.search(pattern, text)}
    return used | dict(entry for kind, entry in _METHODS.items() if kind in kinds)


_METHODS = {
    "geomdr": (
        "GeomDR",
        "A penalty that presses each hidden layer into few dimensions. It is λ times the variance "
        "of the layer's activations outside their d* leading directions.",
    ),
    "grokfast": ("Grokfast", "It adds a moving average of the gradient to the gradient."),
    "orthograd": ("⊥Grad", "It removes the part of the gradient that only rescales the weights."),
    "egd": ("EGD", "It gives all the singular values of a matrix's gradient the same size."),
    "norm_cap": ("Norm cap", "It limits the norm of the weights after each step."),
}


def _either(texts: Iterable[str]) -> str:
    return ", or in other runs ".join(dict.fromkeys(texts))


def _budgets(study_states: Sequence[StudyState]) -> str:
    sentences = []
    for study_state in study_states:
        usual = study_state.record.baseline.spec.steps
        own = {
            s.spec.title: s.trials[0].spec.steps for s in study_state.stages.values() if s.trials
        }
        others = [f"{steps:,} in stage {title}" for title, steps in own.items() if steps != usual]
        where = f"In {study_state.record.label} it" if len(study_states) > 1 else "It"
        sentences.append(f"{where} is {usual:,}{f', but {listed(others)}' if others else ''}.")
    return " ".join(sentences)
