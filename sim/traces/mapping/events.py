"""Ratings and changes to the bank from other tables, placed among the steps by a shared key or by the clock."""

import warnings
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from math import inf
from typing import Any

from entrench.models.errors import InputError
from entrench.sim.traces.mapping.rows import Files
from entrench.sim.traces.mapping.source import Placed
from entrench.sim.traces.records import Record, ids_in
from entrench.sim.traces.run_check import slate_ids
from entrench.sim.traces.times import seconds

WRITES = ("add", "create", "insert", "write", "update", "upsert")
DELETES = ("delete", "remove")


class Timeline:
    """What the events of other tables need to know of a log's steps. A step's key is whatever both call it by."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.steps = defaultdict[Any, list[tuple[int, float | None, int]]](list)  # By run: number, time and place.
        self.keyed = defaultdict[Any, list[tuple[Any, int]]](list)
        self.users = defaultdict[str, dict[Any, None]](dict)  # The runs that retrieve or write each entry.
        self.written: set[tuple[Any, str]] = set()

    def add(self, place: int, step: Record, keys: Iterable[Any]) -> None:
        if step.step is None or step.probe:
            return
        self.steps[step.run].append((step.step, None if step.time is None else seconds(step.time), place))
        for key in keys:
            self.keyed[key].append((step.run, step.step))
        written = [*map(str, ids_in(step.written) + ids_in(step.rewritten))]
        self.written.update((step.run, entry) for entry in written)
        for entry in *slate_ids(step.retrieved), *written:
            self.users[entry][step.run] = None

    def _steps_of(self, fields: dict[str, Any]) -> list[tuple[Any, int]]:
        found = self.keyed.get(fields.pop("key", None), [])
        return [(run, step) for run, step in found if fields.get("run", run) == run]

    def amendments(self, rows: Iterable[Placed]) -> Iterator[Placed]:
        """Give each row the run and the number of the steps that have its key. Ratings can come in any order."""
        lost = []
        for place, fields in sorted(rows, key=lambda row: row[1].get("time", inf)):
            if not (steps := self._steps_of(fields)):
                lost.append(place)
            if len({run for run, _ in steps}) > 1:
                raise InputError(
                    f"{self.files.place(place)}: steps of several runs match this row. Add its user to 'on'."
                )
            yield from ((place, fields | {"run": run, "amend": step}) for run, step in steps)
        self._warn(lost, "matches no step, and is not used")

    def changes(self, rows: Iterable[Placed]) -> Iterator[Placed]:
        """Turn rows that each add, update or delete an entry at some time into entry lines and removals."""
        histories, lost, untimed, time = defaultdict[tuple[Any, str], list[Placed]](list), [], [], -inf
        for place, fields in rows:
            if (event := fields.setdefault("event", "add").lower()) not in WRITES + DELETES:
                cure = "Map it with 'words' to add, update or delete, or leave such rows out with 'where'."
                raise InputError(f"{self.files.place(place)}: unknown event {event!r:.40}. {cure}")
            if "time" not in fields:
                untimed.append(place)
            time, writers = fields.setdefault("time", time), self._steps_of(fields)
            if not (runs := self._runs(fields, writers)):
                lost.append(place)
            for run in runs:
                writer = max((step for own, step in writers if own == run), default=None)
                histories[run, fields["entry"]].append((place, fields | {"run": run, "from_step": writer}))
        clocks = {run: self._clock(run) for run in {run for run, _ in histories}}
        lines = [line for (run, _), history in histories.items() for line in self._history(history, *clocks[run])]
        self._warn(untimed, "has no time, and is taken to follow the row above it")
        self._warn(lost, "changes an entry that belongs to none of the runs, as far as the log shows, and is not used")
        return (line for _, line in sorted(lines, key=lambda timed: timed[0]))

    def _runs(self, fields: dict[str, Any], writers: list[tuple[Any, int]]) -> list[Any]:
        """A change is of the run that it names, or else of its writer's, or else of those that use its entry."""
        if "run" in fields:
            return [fields["run"]] if fields["run"] in self.steps else []
        if writers:
            return list(dict.fromkeys(run for run, _ in writers))
        return list(self.steps if len(self.steps) == 1 else self.users.get(fields["entry"], ()))

    def _clock(self, run: Any) -> tuple[list[int], list[float]]:
        """Return a run's step numbers, after one that precedes them all, and the time by which each had begun."""
        steps = sorted(self.steps[run], key=lambda step: step[0])
        if untimed := [place for _, time, place in steps if time is None]:
            cause = "the step has no time, by which changes to the bank are placed. Give each its 'time'."
            raise InputError(f"{self.files.place(untimed[0])}: {cause}")
        return [-1, *(step[0] for step in steps)], list(accumulate((step[1] or 0.0 for step in steps), max))

    def _history(self, history: list[Placed], numbers: list[int], times: list[float]) -> Iterator[tuple[float, Placed]]:
        """Yield one entry's lines with their times. Of its changes between two steps, only the last is ever seen."""
        history.sort(key=lambda change: change[1]["time"])
        first = history[0][1]
        held = first["event"].lower() in ("update", *DELETES)
        if (first["run"], first["entry"]) in self.written and not held:  # A step has this write already.
            history, held = history[1:], True
        for after, between in groupby(history, lambda change: numbers[bisect_right(times, change[1]["time"])]):
            *_, (place, fields) = between
            entry, time, writer = fields.pop("entry"), fields["time"], fields["from_step"]
            if written := fields.pop("event").lower() in WRITES:
                at_once = writer is not None and after <= writer
                own = {
                    "rewritten": entry,
                    "added": None if at_once else after + 1,
                    "time": None if time == -inf else time,
                }
                yield time, (place, fields | own)
            elif held:
                yield time, (place, {"run": fields["run"], "removed": [entry], "after_step": after})
            held = written

    def _warn(self, places: list[int], cause: str) -> None:
        if places:
            warnings.warn(f"{self.files.place(places[0])}: this row ({len(places):,} in all) {cause}.", stacklevel=2)
