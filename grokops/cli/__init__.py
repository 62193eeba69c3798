"""The `grokops` command, which parses arguments and prints to the terminal."""

import atexit
import gc
import os

from grokops.cli.commands import app


def main() -> None:
    # MLflow logs a traceback before it raises an error. We explain such errors in one line instead.
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    # The libraries make a million objects that live for good. Python would spend a quarter of a
    # short command searching them for garbage, both as they load and when it exits.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="grokops")
