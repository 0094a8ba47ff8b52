"""The one exception for bad input, and the pieces that its messages share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO


class InputError(ValueError):
    """Something that the user gave cannot be used. The message is one line: the place, the cause and the cure."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if `word` is close to a known one."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


@contextmanager
def open_text(path: Path, megabytes: int) -> Iterator[Iterator[str]]:
    """Give the lines of a UTF-8 file of bounded size. A pipe has no size, so they are counted as they come."""
    too_large = InputError(f"{path}: the file is larger than the limit of {megabytes} MB.")

    def lines(file: TextIO, room: int) -> Iterator[str]:
        while line := file.readline(room + 1):
            if (room := room - len(line)) < 0:
                raise too_large
            yield line

    try:
        if path.stat().st_size > megabytes * 10**6:
            raise too_large
        with path.open(encoding="utf-8-sig") as file:
            yield lines(file, megabytes * 10**6)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text. Save it as UTF-8.") from None


def read_text(path: Path, megabytes: int) -> str:
    with open_text(path, megabytes) as lines:
        return "".join(lines)


def from_extra(module: str, extra: str) -> Any:
    """Import a module that one of the project's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {error.name}. In entrench's folder, run: pip install '.[{extra}]'") from None
