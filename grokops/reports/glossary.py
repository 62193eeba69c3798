"""The terms that a report uses, each explained once and with the study's own values."""

import re
from collections.abc import Iterable, Sequence

from grokops.reports.cells import listed
from grokops.study.state import StudyState

MARKS = (
    "± is the standard deviation over seeds, and a speed-up's brackets are its 95% interval. "
    "≥ and ≤ mark bounds: a run that did not grok counts at its budget, or as far as it got."
)
_TERMS = {
    "Baseline": "The study's run with no method added.",
    "Speed-up": "The baseline's mean steps divided by the method's, unless another reference is "
    "named. From three seeds up it has a jackknife t interval, paired by seed. There is none (–) "
    "if a side is unfinished, or if both have runs that did not grok.",
    "Verdict": "Faster or slower if the interval excludes 1, and otherwise not told apart. A side "
    "with a run that did not grok can be shown to lose, but never to win.",
    "Rank": "The place of the mean, which does not say that neighbours are told apart. A method "
    "with a run that did not grok gets a range of ranks, such as 2 to 4.",
    "Winner": "The setting with the lowest mean among those tried.",
    "Fresh seeds": "Seeds that took no part in picking a winner.",
    "Control": "A variant that is run for comparison, and cannot win.",
    "Pruned": "Stopped early by --race, as it could no longer win its stage.",
    "Paper": "The published figure that the study's file quotes for that setting.",
    "Validation step": "The grok step on the validation set. Winners are picked by it.",
    "Ending": "A run never fitted its train set, memorised it without grokking, grokked late, or "
    "generalised at once, which is within twice the steps that memorising took.",
    "Effective dimension": "How many directions a layer's activations spread over. It is "
    "(Σμ)² / Σμ², for the eigenvalues μ of their covariance.",
    "Collapse step": "The first evaluation at which the deepest layer's effective dimension is "
    "under {ratio} of its value at step 0.",
    "Lag": "The grok step minus the collapse step, over the runs that collapsed.",
    "ρ": "The mean distance from an example's activations to their nearest neighbours.",
    "GeomDR": "A penalty that presses each hidden layer into few dimensions. It is λ times the "
    "variance of the layer's activations outside their d* leading directions.",
    "d*": "The number of leading directions that GeomDR spares. With 0 it is plain shrinkage.",
    "λ": "A method's full strength.",
    "t_s": "The step at which a method starts.",
    "ramp": "The steps that a method takes from t_s to reach its full strength.",
    "sample": "The share of the examples from which GeomDR takes its covariance.",
    "Grokfast": "A method that adds a moving average of the gradient to the gradient.",
    "orthograd": "⊥Grad, which removes the part of the gradient that only rescales the weights.",
    "EGD": "A method that gives all the singular values of a matrix's gradient the same size.",
    "norm_cap": "A method that limits the norm of the weights after each step.",
}


def glossary(study_states: Sequence[StudyState], text: str) -> dict[str, str]:
    """Return the meaning of each term that occurs in the text of a report on these studies."""
    specs = [spec for study_state in study_states for spec in study_state.record.specs]
    kinds = {method.kind for spec in specs for method in spec.every_method}
    # A label may hide a method's own name, and GeomDR's meaning has terms of its own.
    text = " ".join([text, *kinds, "d* λ t_s" if "geomdr" in kinds else ""])
    criterion = _either(spec.grok.in_words for spec in specs)
    ratio = _either(f"{100 * spec.grok.collapse_ratio:g}%" for spec in specs)
    return {
        "Grok step": f"A run is one training from one seed. It has grokked once it has {criterion}."
        " Its grok step is where that begins, and tables give the mean over the seeds.",
        "Grokked": "How many of the runs grokked, as in 4/5.",
        "Budget": f"The most steps that a run may take. {' '.join(map(_budget, study_states))}",
        "±, ≥, ≤": MARKS,
    } | {
        term: meaning.format(ratio=ratio)
        for term, meaning in _TERMS.items()
        if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text, re.IGNORECASE)
    }


def _either(texts: Iterable[str]) -> str:
    return ", or in other runs ".join(dict.fromkeys(texts))


def _budget(study_state: StudyState) -> str:
    usual = study_state.record.baseline.spec.steps
    own = {s.spec.title: s.trials[0].spec.steps for s in study_state.stages.values() if s.trials}
    others = listed([f"{n:,} in stage {title}" for title, n in own.items() if n != usual])
    return f"In {study_state.record.label} it is {usual:,}{others and f', but {others}'}."
