"""Telling the user how long they will wait, on standard error."""

import threading
from collections.abc import Callable, Iterator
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


@contextmanager
def reporting(steps: int, seconds: float, show: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that workers call with the steps that they ran. Once the block ends, it stops them."""
    console = _console(show)
    bar = Progress(console=console, transient=True, disable=not (show and console.is_terminal))
    task, ended = bar.add_task("Simulating", total=steps), threading.Event()
    if seconds > NOTICE_SECONDS:
        wait = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
        console.print(f"Simulating {steps:,} steps, which should take roughly {wait}.")

    def report(done: int) -> None:
        if ended.is_set():
            raise InterruptedError
        bar.advance(task, done)

    try:
        with bar, announcing_compilation(console):
            yield report
    finally:
        ended.set()
