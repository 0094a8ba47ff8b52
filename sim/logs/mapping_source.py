"""The files that a mapping names, and the rows that it selects from them."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from entrench.models.errors import InputError, suggestion
from entrench.models.tables import has_decimal_commas
from entrench.sim.logs.mapping import LABELS, LISTS, Field, Selection, listed
from entrench.sim.logs.mapping_rows import MISSING, Files, Row, is_table, lookup, structure
from entrench.sim.logs.mapping_values import Values, is_among, is_blank, label
from entrench.sim.logs.records import explain

Placed: TypeAlias = tuple[int, dict[str, Any]]


def _by_number(path: Path) -> list[int | str]:
    """Sort run2 before run10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", str(path)))]


def _find(folder: Path, patterns: str | list[str]) -> list[Path]:
    """Return the files that the first pattern to match any does. A file can have been gzipped since."""
    for pattern in (Path(name + ending) for name in listed(patterns) for ending in ("", ".gz")):
        if found := sorted(
            Path(pattern.anchor or folder).glob(str(pattern.relative_to(pattern.anchor))), key=_by_number
        ):
            return found
    return []


def needed_files(folder: Path, options: Selection) -> list[Path]:
    if not (found := _find(folder, options.file)) and not options.optional:
        raise InputError(f"{folder}: there is no {' or '.join(listed(options.file))} here, which the mapping needs.")
    return found


def _first(row: Row, paths: str | list[str]) -> Any:
    return next((value for path in listed(paths) if (value := lookup(row, path)) is not MISSING), MISSING)


def key_of(row: Row, paths: Iterable[str]) -> tuple[str, ...]:
    values = {path: _first(row, path.split("|")) for path in paths}
    if blank := [path for path, value in values.items() if is_blank(value)]:
        raise ValueError(f"the row has no {blank[0]!r}, by which the mapping matches or orders rows")
    return tuple(map(label, values.values()))


def _matches(value: Any, wanted: Any) -> bool:
    return not is_blank(value) and (wanted == "*" or is_among(value, listed(wanted)))


class Source:
    """The rows that a section or a join selects from one file."""

    def __init__(
        self, files: Files, path: Path, options: Selection, fields: list[tuple[str, Field]], keys: list[str]
    ) -> None:
        self.files, self.path, self.options, self.fields = files, path, options, fields
        self.columns = [*(source for _, field in fields for source in field.source), *keys]
        self.values = Values(cache(self._decimal_commas))
        self.place, self.count = 0, 0
        self.names: list[str] = []

    def _decimal_commas(self) -> bool:
        numeric = [path for name, field in self.fields if name not in LABELS + LISTS for path in field.source]
        cells = (lookup(row, path) for _, row in self._file() for path in numeric)
        return is_table(self.path) and has_decimal_commas(cell for cell in cells if isinstance(cell, str))

    def error(self, error: Exception) -> InputError:
        return (
            error if isinstance(error, InputError) else InputError(f"{self.files.place(self.place)}: {explain(error)}")
        )

    def _file(self) -> Iterator[tuple[int, Row]]:
        return self.files.rows(self.path, self.columns, self.options.ragged)

    def all_rows(self) -> Iterator[Row]:
        """Yield every row. `place` is that of the latest."""
        for place, row in self._file():
            self.place = place
            yield row

    def selects(self, row: Row) -> bool:
        return all(_matches(_first(row, path.split("|")), wanted) for path, wanted in self.options.where.items())

    def rows(self) -> Iterator[Row]:
        for whole in self.all_rows():
            items = structure(_first(whole, self.options.each))
            for item in [{}] if is_blank(items) else listed(items):
                if not isinstance(item, dict):
                    raise ValueError(f"'each' should name a list of objects, but one item is {item!r:.40}")
                row = whole | item if item else whole
                if self.selects(row):
                    self.names, self.count = self.names or list(row), self.count + 1
                    yield row

    def check_met(self, fields: Iterable[Field]) -> None:
        """A field that no row has is misspelt, or the log is of another format."""
        for field in fields if self.count else ():
            if not field.optional and self.values.met.isdisjoint(field.source):
                hint = suggestion(field.source[0], self.names) or " Check the format, or make the field optional."
                raise InputError(f"{self.path}: no row has the field {field.source[0]!r}.{hint}")


def merge(into: dict[str, Any], fields: dict[str, Any], earlier: Callable[[], str]) -> None:
    for name, value in fields.items():
        if value is not None and into.setdefault(name, value) != value:
            raise ValueError(f"{name} is {value!r:.40} here, but {into[name]!r:.40} in {earlier()}. Make them agree")
