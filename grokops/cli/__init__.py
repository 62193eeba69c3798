"""The `grokops` command, which parses arguments and prints to the terminal."""

import atexit
import gc
import os
import sys

from grokops.cli.commands import app


def _skip_last_collection() -> None:
    if "torch" not in sys.modules:  # its extensions would print a warning about leaks
        gc.freeze()


def main() -> None:
    # MLflow logs a traceback before it raises an error. We explain such errors in one line instead.
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    # The libraries make a million objects that live for good. Python would spend a quarter of a
    # short command searching them for garbage, both as they load and when it exits.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    app(prog_name="grokops")
