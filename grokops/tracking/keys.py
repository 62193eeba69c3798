"""A plug-in may call a setting anything, such as `d*`, but MLflow takes only some names."""

import posixpath
import re
from collections.abc import Mapping

from mlflow.entities import Param

from grokops.specs.dotted import digest


def mlflow_key(name: str) -> str:
    """Return the name itself if MLflow takes it, and otherwise a likeness that no other has."""
    if re.fullmatch(r"[\w.\- :/]{1,250}", name) and posixpath.normpath(name) == name:
        return name
    likeness = re.sub(r"[^\w.\- :]", "_", name)
    return f"{likeness[:240]}-{digest(name, 6)}"


def as_params(values: Mapping[str, object]) -> list[Param]:
    return [Param(mlflow_key(name), str(value)) for name, value in values.items()]
