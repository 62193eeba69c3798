"""The `grokops` command, which parses arguments and prints to the terminal."""

import os

from grokops.cli.commands import app


def main() -> None:
    # MLflow logs a traceback before it raises an error. We explain such errors in one line instead.
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    app(prog_name="grokops")
