"""What a live memory writes to its trace, and how it finds its place there after a restart."""

import hashlib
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


def open_recorder(path: PathLike, scenario: Scenario, replicate: int, append: bool) -> Recorder:
    known = {key: value for key, value in operator_keys(scenario).items() if key not in SIMULATED_ONLY}
    return Recorder(path, run=str(replicate), condition=scenario.retrieval.policy, settings=known, append=append)


def mark_of(path: PathLike, size: int | None = None) -> list[Any] | None:
    """Return a trace's length and a hash of its end, now or when it had `size` bytes. They tell it from any other."""
    if not Path(path).is_file():
        return None
    size = Path(path).stat().st_size if size is None else size
    with Path(path).open("rb") as file:
        file.seek(max(0, size - MARK_BYTES))
        return [size, hashlib.sha256(file.read(min(size, MARK_BYTES))).hexdigest()[:16]]


def log_entry(recorder: Recorder, state: MemoryState, entry: Records, added: int | None = None) -> None:
    facts = state.described(entry)._asdict()
    del facts["payload"]
    facts["score"] = min(1.0, max(0.0, facts["score"]))
    recorder.entry(facts.pop("id"), embedding=state.store.rows[entry["group"]], added=added, **facts)
