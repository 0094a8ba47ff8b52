"""Fields taken from a second file, such as a judge's labels."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any, TypeAlias

from entrench.models.errors import InputError
from entrench.sim.traces.mapping.rows import Row
from entrench.sim.traces.mapping.schema import Join
from entrench.sim.traces.mapping.source import Placed, Source, key_of, merge, needed_files
from entrench.sim.traces.mapping.values import BLANKS

Key: TypeAlias = tuple[str | int, ...]


class Joined:
    """The fields that other rows have for those of the files of a log that share them."""

    def __init__(self, join: Join, logs: list[Source], folder: Path) -> None:
        log = logs[0]
        self.join, self.files, self.keys = join, log.files, list(join.keys)
        self.rows: dict[Key, Placed] = {}
        self.turns = Counter[Key]()
        for path in needed_files(folder, join.options) if join.options.file else [log.path]:
            self._read(Source(log.files, path, join.options, [*join.fields.items()], [*join.keys.values()]))
        self.given, self.turns = self.turns, Counter[Key]()
        if join.options.within and self.rows:
            self._widen(join.options.within, logs)
        self.unused, self.unmatched = dict.fromkeys(self.rows), list[int]()

    def _read(self, source: Source) -> None:
        try:
            for row in source.rows():
                key = self._in_turn(key_of(row, self.join.keys.values()))
                self._add(key, source.place, source.values.read(row, self.join.fields))
        except ValueError as error:
            raise source.error(error) from None
        source.check_met(self.join.fields.values())
        if self.join.options.file and source.place and not source.count:
            names, rows = ", ".join(map(repr, self.join.fields)), sum(1 for _ in source.all_rows())
            warnings.warn(
                f"{source.path}: 'where' keeps none of its {rows:,} rows, so it gives no {names}.", stacklevel=2
            )

    def _in_turn(self, key: Key) -> Key:
        if not self.join.options.in_order:
            return key
        self.turns[key] += 1
        return *key, self.turns[key]

    def _add(self, key: Key, place: int, fields: dict[str, Any]) -> None:
        first, known = self.rows.setdefault(key, (place, {}))
        merge(known, fields, lambda: self.files.place(first))

    def _widen(self, within: str, logs: list[Source]) -> None:
        """Key each row by the group of the log's row that it matches, such as by the trace of its span."""
        left, self.rows = self.rows, {}
        for log in logs:
            try:
                for row in log.all_rows():
                    if found := left.pop(key_of(row, self.keys), None):
                        self._add(key_of(row, [within]), *found)
            except ValueError as error:
                raise log.error(error) from None
        self.rows |= {("", *key): found for key, found in left.items()}  # These match nothing, and are reported.
        self.keys = [within]

    def fields(self, row: Row, place: int) -> Placed | None:
        if self.join.options.optional and not self.rows:
            return None
        shared = key_of(row, self.keys)
        # Two rows that both lack an id have nothing in common.
        if (key := self._in_turn(shared)) not in self.rows or all(text.lower() in BLANKS for text in shared):
            self.unmatched.append(place)
            return None
        self.unused.pop(key, None)
        return self.rows[key]

    def _check_turns(self) -> None:
        """Rows can be paired in order only if none is missing from either side, or if all of them say the same."""
        for key, steps in self.turns.items():
            rows = [self.rows[*key, turn + 1] for turn in range(self.given[key])]
            if rows and (len(rows) < steps or (len(rows) > steps and any(row[1] != rows[0][1] for row in rows))):
                raise InputError(
                    f"{self.files.place(rows[0][0])}: {', '.join(map(str, key))!r:.60} has {len(rows):,} of these rows "
                    f"for {steps:,} of the log's steps, so their order cannot say which belongs to which. Give one row "
                    "for each step: put a failed judgment back in its place, and keep other runs' in another folder."
                )

    def report(self) -> None:
        self._check_turns()
        names = ", ".join(map(repr, self.join.fields))
        if empty := [place for key, (place, fields) in self.rows.items() if not fields and key not in self.unused]:
            cause = f"this row ({len(empty):,} in all) gives no value for {names}, so its step's is unknown."
            warnings.warn(f"{self.files.place(empty[0])}: {cause}", stacklevel=2)
        if self.unmatched:
            cause = f"no joined row gives {names} for this row ({len(self.unmatched):,} in all), so it is unknown."
            warnings.warn(f"{self.files.place(self.unmatched[0])}: {cause}", stacklevel=2)
        if self.unused:
            cause = f"this row ({len(self.unused):,} in all) matches none of the log's, so its {names} is not used."
            warnings.warn(f"{self.files.place(self.rows[next(iter(self.unused))][0])}: {cause}", stacklevel=2)
