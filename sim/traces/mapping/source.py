"""The files that a mapping names, and the rows that it selects from them."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

from entrench.models.errors import InputError, suggestion
from entrench.models.tables import has_decimal_commas
from entrench.sim.traces.lines import lines
from entrench.sim.traces.mapping.rows import MAX_DOCUMENT, MISSING, Files, NoFit, Row, is_table, lookup, structure
from entrench.sim.traces.mapping.schema import LABELS, LISTS, Field, JoinOptions, Selection, listed
from entrench.sim.traces.mapping.values import BLANKS, Values, is_among, is_blank, is_missing, label
from entrench.sim.traces.records import explain
from entrench.sim.traces.times import TimeColumn

Placed: TypeAlias = tuple[int, dict[str, Any]]


def _natural(path: Path) -> list[Any]:
    """Sort "10" after "9"."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _without_copies(paths: list[Path], by_name: bool) -> list[Path]:
    """Leave out each file whose lines are those of another in its folder or, if `by_name`, of its unzipped self."""
    originals: dict[tuple[Path, bytes], Path] = {}
    for path in paths:
        digest, count = hashlib.sha256(), 0
        for _, line in lines(path, MAX_DOCUMENT):
            digest.update(line.strip())
            count += 1
        # Files of a single line can be equal by chance.
        among = path.with_name(path.name.removesuffix(".gz")) if by_name or count < 2 else path.parent
        if (original := originals.setdefault((among, digest.digest()), path)) != path:
            warnings.warn(f"{path}: its {count:,} lines are a copy of {original}, and are counted once.", stacklevel=2)
    return list(originals.values())


def find(folder: Path, patterns: str | list[str]) -> list[Path]:
    """Return the files that the first pattern to match any does. Some can have been gzipped since."""
    for name in listed(patterns):
        anchor = Path(name).anchor
        globs = (Path(anchor or folder).glob(name.removeprefix(anchor) + ending) for ending in ("", ".gz"))
        if found := sorted({path for paths in globs for path in paths}, key=_natural):
            return found
    return []


def folder_for(path: Path, root: Path, patterns: str | list[str]) -> Path:
    """Return where the files that go with a log's file are: beside it, or else in the folder of the whole log."""
    return path.parent if path.parent == root or find(path.parent, patterns) else root


def needed_files(folder: Path, options: Selection) -> list[Path]:
    if not (found := find(folder, options.file)) and not options.optional:
        raise NoFit(f"{folder}: there is no {' or '.join(listed(options.file))} here, which the mapping needs.")
    # A judge can say the same of each pass over a benchmark.
    passes = isinstance(options, JoinOptions) and options.in_order
    return _without_copies(found, by_name=passes) if len(found) > 1 else found


def first_of(row: Row, paths: str | list[str]) -> Any:
    return next((value for path in listed(paths) if (value := lookup(row, path)) is not MISSING), MISSING)


def key_of(row: Row, paths: Iterable[str]) -> tuple[str, ...]:
    values = {path: first_of(row, path.split("|")) for path in paths}
    if blank := [path for path, value in values.items() if is_blank(value)]:
        raise ValueError(f"the row has no {blank[0]!r}, by which the mapping matches or orders rows")
    try:
        return tuple(map(label, values.values()))
    except ValueError as error:
        raise ValueError(f"{' or '.join(values)} {error}") from None


def _matches(value: Any, wanted: Any) -> bool:
    """Tell whether `where` keeps a value. It has "*" for any, and "" for none."""
    if not is_blank(value) and is_among(value, listed(wanted)):
        return True
    return "" in listed(wanted) if is_missing(value) else wanted == "*"


class Source:
    """The rows that a section or a join selects from one file. `siblings` are all the files that it reads."""

    def __init__(
        self,
        files: Files,
        path: Path,
        options: Selection,
        fields: list[tuple[str, Field]],
        keys: list[str],
        siblings: Sequence[Path] = (),
    ) -> None:
        self.siblings, self.paths = siblings or [path], [path]
        self.files, self.path, self.options, self.fields = files, path, options, fields
        self.columns = [*(source for _, field in fields for source in field.source), *keys]
        self.values = Values(cache(self._decimal_commas), self._times, files.missing)
        self.place, self.count = 0, 0
        self.names: list[str] = []

    def _decimal_commas(self) -> bool:
        numeric = [path for name, field in self.fields if name not in LABELS + LISTS for path in field.source]
        cells = (lookup(row, path) for _, row in self._file() for path in numeric)
        return is_table(self.path) and has_decimal_commas(cell for cell in cells if isinstance(cell, str))

    def _times(self, field: Field) -> TimeColumn:
        if (key := (id(field), self.siblings[0])) not in self.files.times:
            self.files.times[key] = TimeColumn(partial(self._texts, field), field.day_first, field.unit)
        return self.files.times[key]

    def _texts(self, field: Field) -> Iterator[str]:
        names = [name for source in field.source for name in source.split("|")]
        for path in self.siblings:
            for row in Source(self.files, path, self.options, [], self.columns).rows():
                texts = (label(value) for name in names if not is_blank(value := lookup(row, name)))
                yield from (text for text in texts if text.lower() not in BLANKS)

    def error(self, error: Exception) -> InputError:
        return (
            error if isinstance(error, InputError) else InputError(f"{self.files.place(self.place)}: {explain(error)}")
        )

    def _file(self) -> Iterator[tuple[int, Row]]:
        for path in self.paths:
            yield from self.files.rows(path, self.columns, self.options.ragged, self.options.table)

    def all_rows(self) -> Iterator[Row]:
        """Yield every row. `place` is that of the latest."""
        for place, row in self._file():
            self.place = place
            yield row

    def selects(self, row: Row) -> bool:
        return all(_matches(first_of(row, path.split("|")), wanted) for path, wanted in self.options.where.items())

    def rows(self) -> Iterator[Row]:
        for whole in self.all_rows():
            items = structure(first_of(whole, self.options.each))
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
            lacking = [name for name in field.source if name not in self.values.met]
            if lacking and not field.optional and (field.parts or len(lacking) == len(field.source)):
                cause, hint = f"{self.path}: no row has the field {lacking[0]!r}.", suggestion(lacking[0], self.names)
                raise (
                    InputError(cause + hint)
                    if hint
                    else NoFit(f"{cause} Check the format, or make the field optional.")
                )


def merge(into: dict[str, Any], fields: dict[str, Any], earlier: Callable[[], str]) -> None:
    for name, value in fields.items():
        if value is not None and into.setdefault(name, value) != value:
            raise ValueError(f"{name} is {value!r:.40} here, but {into[name]!r:.40} in {earlier()}. Make them agree")
