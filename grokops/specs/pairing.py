"""Works out the baseline that a trial of a paired stage is compared with.

A stage that sets `optimizer.kind = "muon"` and sweeps `model.width` pairs each trial with AdamW at
the same width. A pair always learns the same task as its trial.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from grokops.errors import InputError
from grokops.specs.base import Files
from grokops.specs.lineage import without_regularizer
from grokops.specs.overrides import Document, flatten, override
from grokops.specs.run import RunSpec
from grokops.specs.study import StageSpec
from grokops.specs.validation import validate

_TRAINING = ("optimizer", "loss", "changes")  # the sections that say how a run is trained
_METHOD_KEY = re.compile(r"(changes\.[^.]+\.set\.)?(regularizer|methods)\b")


def _only(values: Document, sections: Sequence[str]) -> Document:
    return {key: value for key, value in values.items() if key.partition(".")[0] in sections}


def _without(values: Document, sections: Sequence[str]) -> Document:
    return {key: value for key, value in values.items() if key.partition(".")[0] not in sections}


def _shared(
    stage: StageSpec, run: Document, inherited: Document, point: Document
) -> tuple[Document, Document]:
    """Return the fixed and the swept settings that a trial shares with its pair.

    The pair leaves out the first of these that the stage has: its methods and the training that it
    sets; the training that it inherits; the model that it sets; the training that it sweeps.
    """
    fixed = override(inherited, stage.set)
    has_methods = any(map(_METHOD_KEY.match, flatten(override(fixed, point))))
    if has_methods or _only(stage.set, _TRAINING):
        return override(inherited, _without(stage.set, _TRAINING)), point
    if _only(inherited, _TRAINING) != _only(run, _TRAINING):
        return _without(fixed, _TRAINING) | _only(run, _TRAINING), point
    if _only(stage.set, ["model"]):
        return override(inherited, _without(stage.set, ["model"])), point
    return fixed, _without(point, _TRAINING)


def pair_of(
    stage: StageSpec, run: Document, inherited: Document, point: Document, files: Files
) -> tuple[Document, RunSpec]:
    """Return the swept values that the trial at `point` shares with its pair, and the pair's spec.

    `run` is the study's `[run]`, and `inherited` is what the stage starts from, before its `set`.
    """
    fixed, swept = _shared(stage, run, inherited, point)

    def spec_at(values: Document) -> RunSpec:
        return without_regularizer(validate(RunSpec, override(fixed, values), files=files))

    with suppress(InputError):
        return swept, spec_at(swept)
    # Some swept key belongs to what was left out, as Muon's momentum does, and so goes with it.
    kept = _without(swept, _TRAINING)
    for key, value in _only(swept, _TRAINING).items():
        with suppress(InputError):
            spec_at(kept | {key: value})
            kept[key] = value
    try:
        return kept, spec_at(kept)
    except InputError as error:
        raise InputError(f"paired = true, but a trial's baseline cannot run: {error}") from None


def check_pairs(
    stage: StageSpec, run: Document, bases: list[Document], points: list[Document], files: Files
) -> None:
    """Refuse a paired stage if a pair cannot run, or if every trial would be its own pair."""
    differ = [
        pair_of(stage, run, base, point, files)[1].spec_hash
        != validate(RunSpec, override(override(base, stage.set), point), files=files).spec_hash
        for base in bases
        for point in points
    ]
    if not any(differ):
        raise InputError(
            "paired = true needs something to leave out, but each trial would be its own baseline; "
            "put the method, optimiser, loss or model to be tested in `set`"
        )
