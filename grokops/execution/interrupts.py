"""Holding Ctrl-C and other signals back until the coordinator is between two uses of the store.

The store survives an interrupt at any point. But an interrupt inside a query leaves SQLite locked
until the process ends, and the runs could then not be marked as stopped.
"""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_PATIENCE_SECONDS = 2.0


class Interrupts:
    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._pending: tuple[int, threading.Timer] | None = None

    def hold(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, self._receive)

    def _receive(self, number: int, _: FrameType | None) -> None:
        """Hold the signal back. A second signal acts at once, and a timer sends one if need be."""
        if self._pending:
            self.deliver()
            return
        timer = threading.Timer(
            _PATIENCE_SECONDS, signal.pthread_kill, (threading.get_ident(), number)
        )
        self._pending = (number, timer)
        timer.start()

    def deliver(self) -> None:
        """Pass a held signal to its original handler. Call this wherever it is safe to stop."""
        if self._pending:
            (number, timer), self._pending = self._pending, None
            timer.cancel()
            self._handlers[number](number, None)

    def release(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self.deliver()
