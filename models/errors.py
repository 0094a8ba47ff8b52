"""The one exception for bad input, and the pieces that its messages share."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """Something that the user gave cannot be used. The message is one line: the place, the cause and the cure."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if `word` is close to a known one."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def read_text(path: Path, megabytes: int) -> str:
    """Read a UTF-8 file of bounded size."""
    try:
        if path.stat().st_size > megabytes * 10**6:
            raise InputError(f"{path}: the file is larger than the limit of {megabytes} MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text. Save it as UTF-8.") from None


def from_extra(module: str, extra: str) -> Any:
    """Import a module that one of the project's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {error.name}. In entrench's folder, run: pip install '.[{extra}]'") from None
