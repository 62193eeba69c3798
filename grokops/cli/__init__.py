"""The `grokops` command: arguments in, terminal output out."""

from grokops.cli.commands import app


def main() -> None:
    app(prog_name="grokops")
