"""The model and the condition of each run, where columns give them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from entrench.models.errors import InputError
from entrench.sim.traces.mapping.rows import Files
from entrench.sim.traces.mapping.schema import OF_RUN
from entrench.sim.traces.mapping.source import Placed


class Conditions:
    """A run has one model and one condition. A name that comes with several, as a seed does, is a run for each."""

    def __init__(self, steps: list[Placed], files: Files) -> None:
        self.files = files
        self.values = defaultdict[Any, dict[str, dict[str, None]]](lambda: {name: {} for name in OF_RUN})
        self.headers: dict[Any, dict[str, str]] = {}
        for _, fields in steps:
            for name in fields.keys() & OF_RUN:
                self.values[fields.get("run")][name][fields[name]] = None

    def named(self, rows: Iterable[Placed], are_steps: bool) -> Iterator[Placed]:
        """Yield the rows with the names of their runs, and note each run's header."""
        for place, fields in rows:
            given = {name: fields.pop(name) for name in OF_RUN if name in fields}
            if are_steps or given or "run" in fields:
                known = self.values[run := fields.get("run")]
                if lacking := [name for name in OF_RUN if len(known[name]) > 1 and name not in given]:
                    cause = f"the row has no {lacking[0]}, and its run comes with several. Give each row its own."
                    raise InputError(f"{self.files.place(place)}: {cause}")
                if parts := [given[name] for name in OF_RUN if len(known[name]) > 1]:
                    run = fields["run"] = "/".join(parts if run is None else [*parts, str(run)])
                if are_steps and run not in self.headers:
                    self.headers[run] = {name: next(iter(known[name])) for name in OF_RUN if known[name]} | given
            yield place, fields
