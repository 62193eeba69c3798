"""The tags that identify a run and record the code that made it, and keys that MLflow accepts.

The UI lets anyone edit or delete a tag, but hides the tags that begin with `mlflow.`. So each
identity tag has a hidden twin, which takes precedence.
"""

import functools
import platform
import posixpath
import re
import shutil
import subprocess
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from mlflow.entities import Param

from grokops.specs.overrides import digest
from grokops.version import VERSION

HIDDEN = "mlflow.grokops."
ROLE, FAMILY, TRIAL, EXPERIMENT = (
    "grokops.role",
    "grokops.family",
    "grokops.trial",
    "grokops.experiment",
)
RECORD = "study.json"
SUMMARY_SUFFIX = "-summary"  # ends the name of a study's own experiment
_FORMS = {
    ROLE: "run|study|trial",
    FAMILY: "[0-9a-f]{16}",
    TRIAL: ".+",
    EXPERIMENT: ".+",
    "spec_hash": "[0-9a-f]{16}",
    "origin": "local|imported|adopted",
}
WRITTEN = f"{HIDDEN}written"  # the signatures of our part of a description
LONE = f"{HIDDEN}lone"  # marks a run that `grokops run` began, so that it outlasts any study


def hidden(key: str) -> str:
    """Return the key of a tag's hidden twin."""
    return HIDDEN + key.removeprefix("grokops.")


def protected(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the tags, together with a hidden twin for each identity tag."""
    return {**tags, **{hidden(key): tags[key] for key in _FORMS if key in tags}}


def identity(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the well-formed identity tags, taking each from its hidden twin if it has one."""
    found = {key: tags.get(hidden(key), tags.get(key, "")) for key in _FORMS}
    return {key: value for key, value in found.items() if re.fullmatch(_FORMS[key], value)}


def is_whole(known: Mapping[str, str]) -> bool:
    """Return whether these identity tags include all that a run of grokops needs."""
    needed = {FAMILY, "spec_hash", "origin"} if known.get(ROLE) == "run" else {ROLE}
    return known.keys() >= needed


def mlflow_key(name: str) -> str:
    """Return the name if MLflow accepts it as a key, or else a similar but unique name."""
    if re.fullmatch(r"[\w.\- :/]{1,250}", name) and posixpath.normpath(name) == name:
        return name
    likeness = re.sub(r"[^\w.\- :]", "_", name)
    return f"{likeness[:240]}-{digest(name, 6)}"


def as_params(values: Mapping[str, object]) -> list[Param]:
    return [Param(mlflow_key(name), str(value)) for name, value in values.items()]


@functools.cache
def commit() -> str | None:
    """Return the git commit of grokops's own checkout, or else of the working folder."""
    checkout = Path(__file__).parents[2]
    folder = checkout if (checkout / ".git").exists() else Path.cwd()
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return (
        subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip() or None
    )


@functools.cache
def version_tags() -> dict[str, str]:
    tags = {f"version.{name}": version(name) for name in ("torch", "numpy", "mlflow")}
    tags |= {"version.grokops": VERSION, "version.python": platform.python_version()}
    if found := commit():
        tags |= {"commit": found, "mlflow.source.git.commit": found.removesuffix("-dirty")}
    return tags
