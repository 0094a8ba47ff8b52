"""`Report`: an answer, tables and notes, rendered as text that fits on a screen, or as JSON, CSV or LaTeX."""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from entrench.analysis.latex import latex_table
from entrench.analysis.stats.estimate import PARTS, Estimate
from entrench.sim.output import csv_text

WIDTH = 110
MOST_LINES = 26  # A command adds the names of up to four files, and stays within 30.
FEWEST_ROWS = 4
MISSING = "-"
INTERVAL, GLUE = re.compile(r" \[\S{1,20}, \S{1,20}\]"), "\N{NO-BREAK SPACE}"


class WithText(NamedTuple):
    """A cell that its column's format does not suit. Text prints `text`, and JSON and CSV keep `value`."""

    value: Any
    text: str


def shown(cell: Any, form: str | None = None) -> str:
    """Return a value as every report prints it, such as "0.31 [0.28, 0.35]" for an `Estimate`.

    `form` is a format such as ".2f" or ".0%". What is unknown is "-", and a step beyond the horizon is "later".
    """
    if isinstance(cell, WithText):
        return cell.text
    if isinstance(cell, Estimate):
        value, low, high = (shown(float(part), form or ".2f") for part in cell)
        return value if MISSING in (value, low) or low == "later" else f"{value} [{low}, {high}]"
    if isinstance(cell, bool | np.bool_):
        return "yes" if cell else "no"
    if not isinstance(cell, Real):
        return MISSING if cell is None else str(cell)
    if not math.isfinite(cell):
        return "later" if float(cell) > 0 else MISSING
    if form is None:
        return f"{cell:,}" if isinstance(cell, Integral) else f"{cell:z.4g}"
    sign = "+" * form.startswith("+")
    return format(float(cell), f"{sign}z{form.removeprefix(sign)}")  # No minus sign on a rounded zero.


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return "1 run" or "2,000 runs"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


class Column(NamedTuple):
    """A heading, and the format of the numbers under it."""

    heading: str
    form: str | None = None


@dataclass(frozen=True)
class Table:
    """Rows of texts, numbers and estimates, the most important first.

    A column that has nothing known is left out of text. A `verbose` table is printed only on request. So are the
    rows that `brief` does not number, if it is given.
    """

    title: str
    columns: Sequence[Column | str]
    rows: Sequence[Sequence[Any]]
    verbose: bool = False
    brief: Sequence[int] | None = None

    @property
    def _values(self) -> list[list[Any]]:
        return [[cell.value if isinstance(cell, WithText) else cell for cell in row] for row in self.rows]

    def _briefly(self) -> "Table":
        if self.brief is None or len(self.brief) == len(self.rows):
            return self
        title = f"{self.title.removesuffix(':')} ({len(self.brief):,} of {len(self.rows):,} rows):".lstrip()
        return replace(self, title=title, rows=[self.rows[number] for number in self.brief])

    @property
    def _columns(self) -> list[Column]:
        return [Column(column) if isinstance(column, str) else column for column in self.columns]

    def cells(self) -> list[list[str]]:
        """Return the headings and then the rows, as texts."""
        texts = [
            [column.heading, *(shown(row[place], column.form) for row in self.rows)]
            for place, column in enumerate(self._columns)
        ]
        return [list(row) for row in zip(*(own for own in texts if set(own[1:]) - {MISSING, ""}), strict=True)]

    def lines(self, most: int | None = None) -> list[str]:
        """Return the title and the first `most` rows, aligned."""
        if not (cells := self.cells()):
            return []
        head, *rows = cells
        kept = [head] * any(head) + rows[:most]
        widths = [max(map(len, column)) for column in zip(*kept, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in kept]
        more = [f"  ... and {len(rows) - most:,} more"] if most is not None and len(rows) > most else []
        return ["", *_wrapped(self.title), *lines, *more]

    def frame(self) -> pd.DataFrame:
        """Return the numbers unrounded. An estimate fills its column and two more, `HEADING low` and `HEADING high`."""
        records = []
        for row in self._values:
            records.append(record := dict[str, Any]())
            for (heading, _), cell in zip(self._columns, row, strict=True):
                names = heading, *(f"{heading} {end}" for end in PARTS[1:])
                record |= (
                    dict(zip(names, cell.map(float), strict=True)) if isinstance(cell, Estimate) else {heading: cell}
                )
        frame = pd.DataFrame(records)
        order = [f"{heading}{end}" for heading, _ in self._columns for end in ("", " low", " high")]
        return frame[[name for name in dict.fromkeys(order) if name in frame]]

    def csv(self) -> str:
        """Return `frame` as CSV."""
        return csv_text(self.frame())

    def latex(self, name: str, labels: int = 1, grouped: bool = False) -> str:
        """Return a LaTeX table whose first `labels` columns name its rows. If `grouped`, one more heads them."""
        head, *rows = self.cells()
        groups: dict[str, list[list[str]]] = {}
        for row in rows:
            groups.setdefault(row[0] * grouped, []).append(row[grouped:])
        return latex_table(name, head[grouped:], groups, labels, self.title)


@dataclass(frozen=True)
class Report:
    """What a command has to say.

    Attributes
    ----------
    answer
        The conclusion, in one or two sentences.
    basis
        What it rests on: simulated, calibrated or measured, of what, and at which horizon.
    tables
        The most important first. They give way, from the last, if the report would not fit on a screen.
    notes
        What changes how the answer should be read, the most important first.
    details
        Further notes, which are printed only on request.
    """

    answer: str
    basis: str = ""
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    details: Sequence[str] = ()

    def _lines(self, tables: Sequence[Table], rows: int | None, notes: Sequence[str]) -> list[str]:
        said = [*_brackets(tables), *notes]
        return [
            *_wrapped(self.answer),
            *_wrapped(self.basis),
            *(line for table in tables for line in table.lines(rows)),
            *[""] * bool(said),
            *(line for note in said for line in _wrapped(note, "  ")),
        ]

    def _shorter_forms(self) -> Iterator[tuple[Sequence[Table], int | None, Sequence[str]]]:
        tables = [table._briefly() for table in self.tables if not table.verbose and table.rows]
        for count in range(len(tables), min(len(tables), 1) - 1, -1):
            for rows in None, *range(MOST_LINES, FEWEST_ROWS - 1, -1):
                yield tables[:count], rows, self.notes
        for count in range(len(self.notes) - 1, -1, -1):
            yield tables[:1], FEWEST_ROWS, self.notes[:count]

    def text(self, verbose: bool = False) -> str:
        """Return the report as text: all of it if `verbose`, and otherwise as much as fits on a screen."""
        if verbose:
            return "\n".join(self._lines(self.tables, None, [*self.notes, *self.details]))
        every_row = sum(len(table.rows) for table in self.tables)
        for tables, rows, notes in self._shorter_forms():
            lines, left = self._lines(tables, rows, notes), len(self.notes) - len(notes)
            if rows or left or self.details or sum(len(table.rows) for table in tables) < every_row:
                lines.append(f"--verbose shows {counted(left, 'more note') + ' and ' if left else ''}the rest.")
            if len(lines) <= MOST_LINES:
                break
        return "\n".join(lines)

    def to_json(self) -> str:
        """Return all of the report as one JSON object. What is unknown is null, and beyond the horizon "later"."""
        tables = [
            {
                "title": table.title,
                "columns": [column.heading for column in table._columns],
                "rows": [list(map(_plain, row)) for row in table._values],
            }
            for table in self.tables
        ]
        notes = [*self.notes, *self.details]
        return json.dumps({"answer": self.answer, "basis": self.basis, "tables": tables, "notes": notes})


def _plain(cell: Any) -> Any:
    if isinstance(cell, Estimate):
        return asdict(cell.map(lambda part: _plain(float(part))))
    if isinstance(cell, float | np.floating) and not math.isfinite(cell):
        return "later" if cell > 0 else None
    return cell.item() if isinstance(cell, np.generic) else cell


def _wrapped(text: str, indent: str = "") -> list[str]:
    glued = INTERVAL.sub(lambda found: found[0].replace(" ", GLUE), text)  # An estimate stays on one line.
    lines = textwrap.wrap(glued, WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return [line.replace(GLUE, " ") for line in lines]


def _brackets(tables: Sequence[Table]) -> list[str]:
    """Say what the tables' intervals cover. If they differ in that, name the columns, or else the rows."""
    kinds: dict[str, dict[str, None]] = {}
    for table in tables:
        found = [
            (f"{cell.level:.0%} intervals for {cell.covers}", column.heading, shown(row[0]))
            for row in table._values
            for column, cell in zip(table._columns, row, strict=True)
            if isinstance(cell, Estimate) and not math.isnan(cell.low)
        ]
        by_column = len({(kind, heading) for kind, heading, _ in found}) == len({heading for _, heading, _ in found})
        for kind, heading, name in found:
            kinds.setdefault(kind, {})[heading if by_column else name] = None
    usual, *others = kinds or [""]
    named = ['under "{}", {}'.format('", "'.join(kinds[kind]), kind) for kind in others]
    return [f"Brackets are {'; '.join([usual, *named])}."] if kinds else []
