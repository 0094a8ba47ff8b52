"""The rows of a JSON Lines, JSON or CSV file, and the values in them."""

import ast
import json
import re
import sqlite3
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

from entrench.models.errors import InputError
from entrench.models.tables import CUT_OFF, column_name, read_rows
from entrench.sim.traces.columns import FILE_LINES, name_place
from entrench.sim.traces.lines import MAX_LINE, is_gzipped, json_lines, lines
from entrench.sim.traces.mapping.otlp import unwrap
from entrench.sim.traces.times import TimeColumn

Row: TypeAlias = dict[str, Any]

MISSING: Any = object()  # A field that a row does not have, as against one that is null.
MAX_DOCUMENT = 200 * 10**6
_SPACE = re.compile(r"\s*")


class NoFit(InputError):
    """The mapping is not for this kind of log."""


def is_database(path: Path) -> bool:
    return path.suffix.lower() in (".db", ".sqlite", ".sqlite3")


def suffix(path: Path) -> str:
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def is_table(path: Path) -> bool:
    return suffix(path) in (".csv", ".tsv")


def _database_rows(path: Path, table: str) -> Iterator[tuple[int, Row]]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.row_factory = sqlite3.Row
            tables = [row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            if (table := table or "".join(tables[:1] if len(tables) == 1 else [])) not in tables:
                raise NoFit(f"{path}: give the mapping a 'table' of this database: {', '.join(tables):.200}.")
            quoted = table.replace('"', '""')
            yield from enumerate(map(dict, database.execute(f'SELECT * FROM "{quoted}"')), 1)
    except sqlite3.Error as error:
        raise InputError(f"{path}: not a readable SQLite database: {error}.") from None


def _text_lines(path: Path, limit: int) -> Iterator[str]:
    for number, line in lines(path, limit):
        try:
            yield from (part.decode() for part in line.splitlines(keepends=True))
        except UnicodeDecodeError:
            raise InputError(f"{path}, line {number}: the file is not UTF-8 text. Save it as UTF-8.") from None


def _document(path: Path) -> str:
    parts, size = [], 0
    for line in _text_lines(path, MAX_DOCUMENT):
        if (size := size + len(line)) > MAX_DOCUMENT:
            raise InputError(f"{path}: over the limit of {MAX_DOCUMENT // 10**6} MB for JSON. Save it as JSON Lines.")
        parts.append(line)
    return "".join(parts).rstrip()


def _json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each of the JSON values that follow one another in a text, with the line on which it starts."""
    decode, line, start, end = json.JSONDecoder().raw_decode, 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            if end and text[start] == "{" and "\n" not in text[start:]:
                warnings.warn(f"{path}, line {line}: {CUT_OFF}", stacklevel=2)
                return
            raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path}, line {line}: the values are nested too deeply, or a number too long.") from None
        yield line, value


class Files:
    """Reads the files of one log. A row's place tells its file and its line, by `FILE_LINES`."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self.starts: dict[str, int] = {}
        self.times: dict[tuple[int, Path], TimeColumn] = {}
        self.missing = Counter[tuple[str, str]]()  # By field and spelling, the words taken to mean "missing".

    def place(self, place: int) -> str:
        return name_place(self.sources, place)

    def rows(self, path: Path, columns: Collection[str], ragged: bool, table: str = "") -> Iterator[tuple[int, Row]]:
        """Yield each row with its place. `columns` are names by which a table's header can be recognised."""
        unit, values = "row" if is_database(path) else "line", self._values(path, columns, ragged, table)
        for number, value in values:
            if isinstance(value, list) and suffix(path) == ".json":
                unit, items = "item", list(enumerate(value, 1))  # A whole array is often on one line.
            else:
                items = [(number, value)]
            if (source := f"{path}, {unit}") not in self.starts:
                self.starts[source] = len(self.sources) * FILE_LINES
                self.sources.append(source)
            start = self.starts[source]
            for position, item in items:
                if not isinstance(item, dict):
                    raise InputError(f"{source} {position}: a row should be a JSON object, not {item!r:.40}.")
                try:
                    rows = unwrap(item)
                except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
                    raise InputError(f"{source} {position}: this is not valid OTLP JSON.") from None
                for row in rows:
                    yield start + position, row

    def _values(self, path: Path, columns: Collection[str], ragged: bool, table: str) -> Iterator[tuple[int, Any]]:
        if is_database(path):
            return _database_rows(path, table)
        if is_table(path):
            known = list(dict.fromkeys(map(column_name, columns)))
            return read_rows(_text_lines(path, MAX_LINE), path, known, whole=not ragged)
        if suffix(path) == ".json":
            return _json_values(_document(path), path)
        # Python's own decoder, because other people's logs have NaN in them.
        return json_lines(path, lambda line: json.loads(line.decode()))


def structure(value: Any) -> Any:
    """Return the list or object that a text spells, as JSON or as pandas saves it. Other values stay as they are."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    for parse in json.loads, ast.literal_eval:
        try:
            return parse(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError(f"{value!r:.40} is not a whole list or object")


def lookup(row: Any, path: str) -> Any:
    """Return the value at a dotted path in any letter case, be it nested, flattened into dotted keys, or both."""
    if isinstance(row, dict) and path in row:
        return row[path]
    row, path = structure(row), column_name(path)
    if isinstance(row, list):
        row = dict(enumerate(row))
    if not isinstance(row, dict):
        return MISSING
    fields = {column_name(str(key)): value for key, value in row.items()}
    if path in fields:
        return fields[path]
    head = path
    while head := head.rpartition(".")[0]:
        if head in fields and (value := lookup(fields[head], path[len(head) + 1 :])) is not MISSING:
            return value
    # A list can be flattened too: documents.0.id, documents.1.id.
    items: dict[int, Any] = {}
    for key, value in fields.items():
        index, _, rest = key[len(path) + 1 :].partition(".")
        if key.startswith(f"{path}.") and index.isdecimal() and value not in (None, ""):
            if rest and isinstance(item := items.setdefault(int(index), {}), dict):
                item[rest] = value
            else:
                items[int(index)] = value
    return [items[index] for index in sorted(items)] if items else MISSING
