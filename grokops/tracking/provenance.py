"""Which code made a run."""

import functools
import platform
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from grokops.version import VERSION


@functools.cache
def commit() -> str | None:
    """Of the checkout that grokops runs from, else of the working folder."""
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
