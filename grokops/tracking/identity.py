"""The tags that say what a run is. The UI lets anyone edit or delete a tag, but hides those that
begin with `mlflow.`; so each has a hidden twin, which counts."""

import re
from collections.abc import Mapping

from grokops.specs.dotted import digest

HIDDEN = "mlflow.grokops."
ROLE, FAMILY, TRIAL, EXPERIMENT = (
    "grokops.role",
    "grokops.family",
    "grokops.trial",
    "grokops.experiment",
)
RECORD = "study.json"
_FORMS = {
    ROLE: "run|study|trial",
    FAMILY: "[0-9a-f]{16}",
    TRIAL: ".+",
    EXPERIMENT: ".+",
    "spec_hash": "[0-9a-f]{16}",
    "origin": "local|imported|adopted",
}
WRITTEN = f"{HIDDEN}written"


def hidden(key: str) -> str:
    return HIDDEN + key.removeprefix("grokops.")


def protected(tags: Mapping[str, str]) -> dict[str, str]:
    """With their twins."""
    return {**tags, **{hidden(key): tags[key] for key in _FORMS if key in tags}}


def identity(tags: Mapping[str, str]) -> dict[str, str]:
    found = {key: tags.get(hidden(key), tags.get(key, "")) for key in _FORMS}
    return {key: value for key, value in found.items() if re.fullmatch(_FORMS[key], value)}


def is_whole(known: Mapping[str, str]) -> bool:
    """Whether these identity tags are all that one of our runs needs."""
    needed = {FAMILY, "spec_hash", "origin"} if known.get(ROLE) == "run" else {ROLE}
    return known.keys() >= needed


def signature(text: str) -> dict[str, str]:
    """A tag by which `may_replace` knows a description of ours, wherever its store has moved."""
    return {WRITTEN: digest(re.sub(r"set_tracking_uri\(.*", "", text))}


def may_replace(text: str | None, tags: Mapping[str, str]) -> bool:
    """What a user has written in the UI stays."""
    return not text or signature(text).items() <= tags.items()
