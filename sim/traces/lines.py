"""The lines of a log, plain or gzipped, and JSON Lines decoded from them."""

import codecs
import gzip
import json
import os
import warnings
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from entrench.models.errors import InputError
from entrench.models.tables import CUT_OFF
from entrench.sim.storage import PathLike
from entrench.sim.traces.records import Record, explain

MAX_LINE = 16 * 10**6
INSPECTED = 1000
FORMAT = "A trace is UTF-8 text with one JSON object a line (ending in LF or CRLF), and null in place of NaN."

Decoded = TypeVar("Decoded")

# Not strict, so that 1, "true" and "0.5" are read as what they stand for.
decode_record = msgspec.json.Decoder(Record, strict=False).decode


def _plain(value: Any) -> Any:
    """Turn a NumPy value or a path into something that JSON has."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


encode = msgspec.json.Encoder(enc_hook=_plain).encode


def is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def lines(path: Path, limit: int | None = None) -> Generator[tuple[int, bytes]]:
    """Yield each line with its number."""
    number, limit = 0, limit or MAX_LINE
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb", buffering=1 << 20) as file:
            for number, line in enumerate(iter(partial(file.readline, limit + 1), b""), 1):
                if len(line) > limit:
                    raise InputError(f"{path}, line {number}: longer than the limit of {limit // 10**6} MB a line.")
                yield number, line.removeprefix(codecs.BOM_UTF8)
    except EOFError:
        warnings.warn(f"{path}: the file is cut off after line {number}. The lines up to there are used.", stacklevel=2)
    except (gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path}: not valid gzip data. If it is plain text, drop the .gz from its name.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def is_cut_off(line: bytes, error: Exception) -> bool:
    """A line can be cut just after a slot's closing brace, or in the middle of a number."""
    ran_out = "truncated" in str(error) or "Unterminated" in str(error)
    ran_out |= isinstance(error, json.JSONDecodeError) and error.pos == len(error.doc)
    return line.startswith(b"{") and (ran_out or not line.endswith(b"}"))


def json_lines(
    path: Path,
    decode: Callable[[bytes], Decoded],
    inspect: Callable[[int, bytes], None] | None = None,
    numbered: Iterator[tuple[int, bytes]] | None = None,
) -> Iterator[tuple[int, Decoded]]:
    """Yield each line that is not blank, decoded, with its number. The first `INSPECTED` are shown to `inspect`.

    If only some of the file's lines are wanted, `numbered` gives them.
    """
    rest = numbered or lines(path)
    for number, line in rest:
        if not (line := line.strip()):
            continue
        try:
            decoded = decode(line)
        except msgspec.ValidationError as error:
            cure = "Correct it, or write null if it is unknown." if " - at " in str(error) else FORMAT
            raise InputError(f"{path}, line {number}: {explain(error)} {cure}") from None
        except RecursionError:
            raise InputError(f"{path}, line {number}: the values are nested too deeply.") from None
        except ValueError as error:
            if not is_cut_off(line, error) or any(later.strip() for _, later in rest):
                raise InputError(f"{path}, line {number}: {getattr(error, 'msg', error)}. {FORMAT}") from None
            warnings.warn(f"{path}, line {number}: {CUT_OFF}", stacklevel=2)
        else:
            if number <= INSPECTED and inspect:
                inspect(number, line)
            yield number, decoded
