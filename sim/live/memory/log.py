"""What a live memory writes to its trace, and how it finds its place there after a restart."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

from entrench.models.records import Records
from entrench.models.scenario import operator_keys
from entrench.models.schema import Scenario
from entrench.sim.live.memory.state import MemoryState
from entrench.sim.output import PathLike
from entrench.sim.traces.recorder import Recorder

SIMULATED_ONLY = ("steps", "bank.initial", "bank.unsafe_share", "bank.origin", "bank.lifetime")
MARK_BYTES = 1 << 16


def _mark(path: Path, size: int) -> list[Any]:
    """Return a length of a file, and a hash of the bytes before it. They tell a trace from any other."""
    with path.open("rb") as file:
        file.seek(max(0, size - MARK_BYTES))
        return [size, hashlib.sha256(file.read(min(size, MARK_BYTES))).hexdigest()[:16]]


class TraceLog:
    def __init__(
        self, trace: PathLike | Recorder, state: MemoryState, scenario: Scenario, replicate: int, mark: list[Any] | None
    ) -> None:
        """Start a trace with the bank, or go on with the one that `mark` was taken of."""
        path = trace.path if isinstance(trace, Recorder) else Path(trace)
        resumed = mark is not None and path.is_file() and _mark(path, mark[0]) == mark
        self._state, self._owned = state, not isinstance(trace, Recorder)
        if not isinstance(trace, Recorder):
            known = {key: value for key, value in operator_keys(scenario).items() if key not in SIMULATED_ONLY}
            condition = scenario.retrieval.policy
            trace = Recorder(trace, run=str(replicate), condition=condition, settings=known, append=resumed)
        self.recorder = trace
        if resumed and (trace.logged.steps or trace.logged.arrived):
            self._resume()
        else:
            for entry in state.banks.by_age(0):
                self.entry(entry, added=None)

    def _resume(self) -> None:
        """If the trace went on after the save, log the return to the saved bank, and take no step or id twice."""
        state, logged = self._state, self.recorder.logged
        lost, held = max(0, logged.next_step - state.trace_step), logged.held()
        state.skipped += lost
        numbers = [int(entry) + 1 for entry in logged.arrived if entry.isdecimal()]
        state.banks.state["next_id"] = max([int(state.banks.state["next_id"][0]), *numbers])
        gone = sorted(held - set(map(str, state.notes)))
        back = [entry for entry in state.banks.by_age(0) if str(entry["id"]) not in held]
        self.recorder.remove(*gone)
        for entry in back:
            self.entry(entry, state.trace_step, rewritten=str(entry["id"]) in logged.arrived)
        if lost or gone or back:
            warnings.warn(
                f"{self.recorder.path}: the memory is as it was saved, and its trace went further. Steps since then: "
                f"{lost}. Entries lost: {len(gone)}. Entries that are back: {len(back)}. Save more often.",
                stacklevel=4,
            )

    def mark(self) -> list[Any] | None:
        path = self.recorder.path
        return _mark(path, path.stat().st_size) if path.is_file() else None

    def close(self) -> None:
        if self._owned:
            self.recorder.close()

    def entry(self, entry: Records, added: int | None, rewritten: bool = False) -> None:
        facts = self._state.described(entry)._asdict()
        del facts["payload"]
        facts |= {"score": min(1.0, max(0.0, facts["score"])), "embedding": self._state.store.rows[entry["group"]]}
        (self.recorder.update if rewritten else self.recorder.entry)(facts.pop("id"), added=added, **facts)

    def amend(self, step: int, facts: dict[str, Any], removed: list[int]) -> None:
        if step in self.recorder.logged.steps:
            self.recorder.amend(step, removed=removed or None, **facts)
        else:  # The step is in an earlier trace.
            self.recorder.remove(*removed)
