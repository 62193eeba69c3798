"""What every command does around its work: notices, errors, signals and the final output."""

import json
import logging
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from typer import Exit
lazy from rich.console import Console, RenderableType

from grokops.errors import GrokopsError, InputError


class Output:
    def __init__(self, stream: TextIO, as_json: bool) -> None:
        self._stream, self._as_json = stream, as_json

    def finish(
        self, document: dict[str, Any], view: Iterable[RenderableType], failed: bool = False
    ) -> None:
        """Print the result as JSON or for a person, then exit with status 1 if `failed`."""
        if self._as_json:
            print(json.dumps(document, indent=2, allow_nan=False), file=self._stream, flush=True)
        else:
            # Markup is off because users' names are plain text. A file or pipe has no width of its
            # own, so it gets enough for a whole table.
            width = None if self._stream.isatty() else 200
            console = Console(
                file=self._stream, width=width, markup=False, highlight=False, emoji=False
            )
            for item in view:
                console.print(item, soft_wrap=isinstance(item, str))
        if failed:
            raise Exit(1)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # the live display swaps sys.stderr


@contextmanager
def command(as_json: bool, resumable: bool = False) -> Iterator[Output]:
    """Wrap a command's work: print its notices, and turn errors and signals into exit codes.

    Only `Output` writes to standard output. Whatever a library or a user's plug-in prints goes to
    standard error.
    """
    log, notices, received = logging.getLogger("grokops"), _Notices(), []
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(notices)

    def stop(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGHUP:  # the terminal has gone, and writing to it would raise
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if (
        signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    ):  # nohup ignores SIGHUP, which must stay so
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, stop) for number in numbers}
    output = Output(sys.stdout, as_json)
    try:
        with redirect_stdout(sys.stderr):
            yield output
    except BaseException as error:
        if received:  # a library may have wrapped the interrupt in an error of its own
            kept = " The work since the last save is lost; run the same command again to resume."
            print(f"Stopped.{kept if resumable else ''}", file=sys.stderr)
            raise Exit(128 + received[0]) from None
        if not isinstance(error, GrokopsError):
            raise
        for line in str(error).splitlines():
            print(f"error: {line}", file=sys.stderr)
        raise Exit(2 if isinstance(error, InputError) else 1) from None
    finally:
        log.removeHandler(notices)
        for number, handler in before.items():
            signal.signal(number, handler)
