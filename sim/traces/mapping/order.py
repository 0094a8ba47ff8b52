"""Numbering the steps of a log that has no step numbers, by its times or other keys."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby, pairwise
from typing import Any, TypeAlias

from dateutil import parser

from entrench.models.errors import InputError
from entrench.sim.traces.columns import FILE_LINES, Span
from entrench.sim.traces.mapping.rows import Files, Row
from entrench.sim.traces.mapping.schema import Field, RowSpec
from entrench.sim.traces.mapping.source import Placed, Source, key_of
from entrench.sim.traces.mapping.values import word
from entrench.sim.traces.times import NO_TIME, RECENT, is_date

_NUMBER = re.compile(r"[+\N{MINUS SIGN}-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")


class Form(str):
    """What a key is: a number, a time, or a text with # for its numbers. Keys of different forms have no order."""

    example: str
    place: str

    def __lt__(self, other: Any) -> bool:
        raise InputError(
            f"{self.place}: {self.example!r:.40} cannot be put in order with {other.example!r:.40}. Order by a time or "
            'a number, or list the words: order = { from = "phase", levels = ["train", "test"] }.'
        )


Key: TypeAlias = tuple[tuple[Form, Any], ...]


class OrderKeys:
    """Reads the `order` fields of one file's rows as keys that sort."""

    def __init__(self, fields: list[Field], source: Source) -> None:
        self.fields, self.source = fields, source
        self.forms: dict[str, Form] = {}

    def key(self, row: Row) -> Key:
        key = []
        for field, text in zip(self.fields, key_of(row, ("|".join(one.source) for one in self.fields)), strict=True):
            try:
                name, value = self._read(text, field)
            except ValueError as error:
                raise ValueError(f"{field.source[0]} {text!r:.40} {error}") from None
            if (form := self.forms.get(name)) is None:
                form = self.forms[name] = Form(name)
                form.example, form.place = text, self.source.files.place(self.source.place)
            key.append((form, value))
        return tuple(key)

    def _read(self, text: str, field: Field) -> tuple[str, Any]:
        if field.levels:
            if word(text) not in (levels := [*map(word, field.levels)]):
                raise ValueError("is not among the 'levels'. Add it in its place")
            return "<number>", levels.index(word(text))
        if _NUMBER.fullmatch(text):
            # A float would round nanoseconds.
            number = int(text) if text.isdecimal() else self.source.values.number(text)
            if field.unit:
                return "<time>", self.source.values.times(field).number(number)
            return "<number>", number
        if is_date(text):
            return "<time>", self.source.values.times(field).date(text)
        if _CLOCK.fullmatch(text) and field is not self.fields[0]:
            return "<clock>", parser.parse(text, default=datetime.min).time()
        if re.search(r"\d[:/]\d|^\d\d?-\d\d?$", text):
            raise ValueError(f"{NO_TIME}. Give the whole date, or leave out 'order' to keep that of the rows")
        return _DIGITS.sub("#", text.lower()), [*map(int, _DIGITS.findall(text))]


def _is_time(key: Key | float) -> bool:
    if not isinstance(key, tuple):
        return True
    form, value = key[-1]
    return form in ("<time>", "<clock>") or (form == "<number>" and value >= RECENT[0])


class Numberer:
    """Numbers each run's steps from 0: by `order`, or else by `time`, or else as the rows stand."""

    def __init__(self, section: RowSpec, files: Files, spans: dict[str, Span]) -> None:
        self.by, self.ties = "order" if section.order else "time", section.options.ties
        self.keyed, self.files, self.spans = bool(section.order) or "time" in section.fields, files, spans

    def numbered(self, steps: Iterable[Placed]) -> Iterator[Placed]:
        following = defaultdict[Any, int](int)
        for place, fields in self._ordered(steps) if self.keyed else steps:
            yield place, fields | {"step": following[fields.get("run")]}
            following[fields.get("run")] += not fields.get("probe")

    def _key(self, step: Placed) -> Any:
        return step[1][self.by]

    def _ordered(self, steps: Iterable[Placed]) -> Iterator[Placed]:
        runs = defaultdict[Any, list[Placed]](list)
        for step in steps:
            runs[step[1].get("run")].append(step)
        tied: list[list[Placed]] = []
        for run, rows in runs.items():
            keys = [fields[self.by] for _, fields in rows if self.by in fields]
            falls = sum(later < earlier for earlier, later in pairwise(keys))
            rises = sum(earlier < later for earlier, later in pairwise(keys))
            # Where the newest comes first, it does so among rows with equal keys, or none, too.
            if falls > rises + (len(keys) == len(rows)):
                rows.reverse()
            if len(keys) == len(rows):
                rows.sort(key=self._key)
                self.spans[run] = self._key(rows[0]), self._key(rows[-1])
                tied += (equal for _, group in groupby(rows, self._key) if len(equal := list(group)) > 1)
            elif falls and rises:
                place = next(place for place, fields in rows if self.by not in fields)
                cause = "the row has no time, and the rows are not in the order of theirs. Give each a time."
                raise InputError(f"{self.files.place(place)}: {cause}")
        repeats = self._repeats(tied) if tied and self.ties != "keep" else set()
        return (step for rows in runs.values() for step in rows if id(step) not in repeats)

    def _repeats(self, tied: list[list[Placed]]) -> set[int]:
        """Return the `id` of each step that only repeats another with its key, and say what became of such steps."""
        alike: list[Placed] = []
        copied: list[Placed] = []
        differing: list[Placed] = []
        timed, same = _is_time(self._key(tied[0][0])), f"has the same '{self.by}' as another"
        for equal in tied:
            first: dict[str, int] = {}
            for step in equal:
                # Two requests can arrive at one time, and differ only in a field that the mapping does not read.
                content = repr(step[1] if timed and not self.ties else step[1] | {"row": None})
                if content in first:
                    (alike if first[content] // FILE_LINES == step[0] // FILE_LINES else copied).append(step)
                elif first:
                    differing.append(step)
                first.setdefault(content, step[0])
        # Where differing steps share a key, it does not tell steps apart, and equal ones need not be repeats.
        if self.ties == "merge" or not differing:
            copied += alike
        elif alike and not timed:
            raise InputError(
                f"{self.files.place(differing[0][0])}: this row {same} and differs from it, while others "
                f"({len(alike):,} in all) are alike and may be logged twice. Add a field to 'order', or give "
                '\'ties = "keep"\' to count every row, or "merge" to count rows that are alike once.'
            )
        elif alike or not timed:
            self._warn(differing + alike, f"{same}. Each is a step, in the order of the rows.")
        if copied:
            self._warn(copied, f"{same} and is alike, so it is counted once. To count each, give 'ties = \"keep\"'.")
        return set(map(id, copied))

    def _warn(self, steps: list[Placed], cause: str) -> None:
        warnings.warn(f"{self.files.place(steps[0][0])}: this row ({len(steps):,} in all) {cause}", stacklevel=2)
