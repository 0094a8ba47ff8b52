"""Telling the user how long they will wait, on standard error."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event
from rich.console import Console
from rich.progress import Progress

NOTICE_SECONDS = 10


class _CompileNotice(event.Listener):  # type: ignore[misc]
    said = False  # Once in a process is enough.

    def __init__(self, console: Console) -> None:
        self._console = console

    def on_start(self, compilation: Any) -> None:
        is_engine = str(compilation.data["dispatcher"].py_func.__module__).startswith("entrench.sim")
        if is_engine and not (_CompileNotice.said or self._console.quiet):
            _CompileNotice.said = True
            self._console.print("Compiling the engine, which takes up to half a minute. Later runs reuse it.")

    def on_end(self, _: Any) -> None:
        pass


def _console(show: bool) -> Console:
    return Console(stderr=True, quiet=not show, markup=False, highlight=False, force_jupyter=False)


def notify(message: str, show: bool) -> None:
    _console(show).print(message, soft_wrap=True)


@contextmanager
def announcing_compilation(console: Console | None = None) -> Iterator[None]:
    with event.install_listener("numba:compile", _CompileNotice(console or _console(True))):
        yield


class ProgressBar:
    """The steps done and the time left. Any thread may use it."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("Simulating", total=None)
        self._done = self._expected = 0
        self._lock, self.ended = threading.Lock(), False

    def expect(self, steps: int, seconds: float) -> None:
        self._add(0, steps)
        if seconds > NOTICE_SECONDS:
            wait = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
            self._bar.console.print(f"Simulating about {steps:,} steps, which should take roughly {wait}.")

    def skip(self, steps: int) -> None:
        """Leave out steps that an earlier run finished. Counted as done, they would shorten the time left."""
        self._add(0, -steps)

    def advance(self, steps: int) -> None:
        """Count steps as done. Once the command has ended, this stops the worker that calls it."""
        if self.ended:
            raise InterruptedError
        self._add(steps, 0)

    def _add(self, done: int, expected: int) -> None:
        with self._lock:
            self._done, self._expected = self._done + done, self._expected + expected
            total = max(self._expected, 1.02 * self._done, 1)  # What is expected may be a low guess.
            self._bar.tasks[0].total = total  # Given to `update`, a new total would reset the measured speed.
            if done:
                self._bar.advance(self._task, done)


@contextmanager
def progress_bar(show: bool) -> Iterator[ProgressBar]:
    console = _console(show)
    shown = Progress(console=console, transient=True, disable=not (show and console.is_terminal))
    bar = ProgressBar(shown)
    try:
        with shown, announcing_compilation(console):
            yield bar
    finally:
        bar.ended = True
