"""Keeping what grokops writes in MLflow current, beside whatever a user has written there.

A hidden tag records what we wrote. Anything else in a description, a name or a tag is the user's.
"""

import json
import re
from collections.abc import Callable, Mapping

from mlflow import MlflowClient
from mlflow.entities import RunTag

from grokops.specs.overrides import digest
from grokops.tracking.tags import HIDDEN, WRITTEN

NOTE, NAME, COLOUR = "mlflow.note.content", "mlflow.runName", "mlflow.runColor"
_OFFERED = f"{HIDDEN}offered"
_LONGEST = 5000  # characters: the longest text that every database takes
_MOST_LINES = 60  # in one piece of ours; an earlier grokops signed its whole text as one piece
_BETWEEN_PIECES = re.compile(r"\n\n|\n(?=- )")  # a piece is a paragraph or an item of a list

Tags = Mapping[str, str]


def signature(text: str) -> str:
    """Return the digest by which we know a piece of our text, even if the store has moved."""
    return digest(re.sub(r"set_tracking_uri\(.*", "", text))


def merged(ours: str, present: str | None, written: str) -> tuple[str, str]:
    """Return a description with our part brought up to date, and the new value of `WRITTEN`.

    `written` has the signatures of the pieces that we wrote before. The user's text stays above or
    below ours. If both do not fit, ours is shortened.
    """
    signatures = [signature(piece) for piece in _BETWEEN_PIECES.split(ours)]
    if present in (ours, "", None) and len(ours) <= _LONGEST:
        return ours, " ".join(signatures)
    above, below, found = _theirs(present or "", {*written.split(), *signatures})
    while len(ours) > _LONGEST - len(above + below) - 4 and ours:
        ours = ours[: max((cut.start() for cut in _BETWEEN_PIECES.finditer(ours)), default=0)]
    text = "\n\n".join(part for part in (above, ours, below) if part)
    # The replaced pieces stay listed, in case a kill comes between writing the tag and the text.
    return text, " ".join(dict.fromkeys([*signatures, *found]))


def _theirs(text: str, signatures: set[str]) -> tuple[str, str, list[str]]:
    """Return the text above our first piece, the rest without our pieces, and their signatures."""
    lines, start = text.replace("\r\n", "\n").split("\n"), 0
    above: list[str] = []
    below: list[str] = []
    found: list[str] = []
    while start < len(lines):
        ends = range(min(start + _MOST_LINES, len(lines)), start, -1) if lines[start] else ()
        spans = ((end, signature("\n".join(lines[start:end]))) for end in ends)
        if piece := next((span for span in spans if span[1] in signatures), None):
            found.append(piece[1])
            start = piece[0] + (lines[piece[0] : piece[0] + 1] == [""])
        else:
            (below if found else above).append(lines[start])
            start += 1
    return "\n".join(above).strip("\n"), "\n".join(below).strip("\n"), found


def noted(tags: Tags, ours: str) -> dict[str, str]:
    """Return the tags that put our text into the description of a run or an experiment."""
    text, written = merged(ours, tags.get(NOTE), tags.get(WRITTEN, ""))
    return {} if text == tags.get(NOTE) else {WRITTEN: written, NOTE: text}


def offered(tags: Tags, wanted: Tags, first_forms: Tags) -> dict[str, str]:
    """Return the `wanted` tags, without those that the user has changed, and a record of them.

    Until there is such a record, a value is ours if it matches its pattern in `first_forms`.
    """
    last = json.loads(tags.get(_OFFERED, "{}"))

    def is_ours(key: str) -> bool:
        if key not in tags:
            return True
        if key in last:
            return bool(tags[key] == last[key])
        return bool(re.fullmatch(first_forms[key], tags[key]))

    ours = {key: value for key, value in wanted.items() if is_ours(key)}
    return ours | record_of(wanted)


def record_of(ours: Tags) -> dict[str, str]:
    """Return the tag by which `offered` will know these values as ours."""
    return {_OFFERED: json.dumps(ours, ensure_ascii=False)}


def retag(
    client: MlflowClient, run_id: str, known: dict[str, str], plan: Callable[[Tags], Tags]
) -> None:
    """Set the tags that `plan` derives from a run's present ones, and keep `known` up to date.

    The run is read again before any change, since the user may have edited or deleted it.
    """
    if plan(known).items() <= known.items():
        return
    run = client.get_run(run_id)
    if run.info.lifecycle_stage == "active":
        changed = {k: v for k, v in plan(run.data.tags).items() if run.data.tags.get(k) != v}
        client.log_batch(run_id, tags=[RunTag(*tag) for tag in changed.items()])
        known |= run.data.tags | changed
