"""The `grokops` command: arguments in, terminal output out."""

import os

from grokops.cli.commands import app


def main() -> None:
    # MLflow logs a traceback for errors that it then raises, and that we explain in one line.
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    app(prog_name="grokops")
