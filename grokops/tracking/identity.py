"""The tags that say what a run is. The UI lets anyone edit or delete a tag, but hides those that
begin with `mlflow.`; so each has a hidden twin, which counts."""

import json
import re
from collections.abc import Callable, Mapping

from grokops.specs.base import STORED
from grokops.specs.dotted import digest
from grokops.specs.lineage import family
from grokops.specs.run import RunSpec
from grokops.tracking.artifacts import Artifacts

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


def run_identity(
    tags: Mapping[str, str], experiment: str, files: Callable[[], Artifacts]
) -> dict[str, str]:
    """Empty for someone else's run. The first release wrote no twins: what has been deleted from
    one of its runs is worked out from the run's files."""
    known = identity(tags)
    if experiment.endswith("-summary"):
        if ROLE not in known and (TRIAL in known or files().read(RECORD)):
            known[ROLE] = "trial" if TRIAL in known else "study"
        return known
    if known.keys() >= {ROLE, FAMILY, "spec_hash", "origin"}:
        return known
    if not (known or files().names("state")):
        return {}
    try:
        spec = RunSpec.model_validate(json.loads(files().read("spec.json") or ""), context=STORED)
    except ValueError:
        return {}
    origin = "imported" if experiment.startswith("imported-") else "local"
    hashes = {"spec_hash": spec.spec_hash, FAMILY: family(spec)}
    return {"origin": origin} | known | hashes | {ROLE: "run"}


def signature(text: str) -> dict[str, str]:
    """A tag by which `may_replace` knows a description of ours, wherever its store has moved."""
    return {WRITTEN: digest(re.sub(r"set_tracking_uri\(.*", "", text))}


def may_replace(text: str | None, tags: Mapping[str, str]) -> bool:
    """What a user has written in the UI stays."""
    return not text or signature(text).items() <= tags.items()
