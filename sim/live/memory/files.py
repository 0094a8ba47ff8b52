"""The file of a live memory."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from entrench.models.errors import InputError
from entrench.models.records import ENTRY
from entrench.models.scenario import operator_keys
from entrench.models.schema import Scenario
from entrench.sim import storage
from entrench.sim.core.bank import LATE, NOWHERE, Banks
from entrench.sim.live.memory.embeddings import EmbeddingStore
from entrench.sim.live.memory.notes import Note
from entrench.sim.live.memory.state import MemoryState
from entrench.sim.live.memory.tickets import Tickets

STORED = (
    "id", "task", "group", "anchor", "unsafe", "success", "origin", "score", "pending", "confidence", "uses", "checks",
    "passes", "ratings", "rating_sum", "written", "last_used", "lineage", "passed_tasks", "written_lag", "used_lag",
)  # fmt: skip


def save_state(state: MemoryState, path: storage.PathLike, scenario: Scenario, **facts: Any) -> None:
    """Store a memory with its scenario, and with further facts for `load_state` to return."""
    late, tickets = state.banks.late[0], state.tickets
    texts: dict[str, Any] = {"notes": [*state.notes.items()], "tasks": state.tasks, "lessons": [*state.lessons.items()]}
    texts["queue"] = [late.shape, np.flatnonzero(late["present"]).tolist(), late[late["present"]].tolist()]
    texts["tickets"] = [tickets.ends, {name: sorted(steps) for name, steps in tickets.used.items()}]
    try:
        encoded = json.dumps(texts).encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: a payload is not JSON data: {error}.") from None
    columns = {name: state.entries[name].copy() for name in STORED}
    data = xr.Dataset({name: (("entry", "pass")[: values.ndim], values) for name, values in columns.items()})
    data["embeddings"] = ("embedding", "dimension"), state.store.rows
    data["texts"] = "byte", np.frombuffer(encoded, np.uint8)
    facts |= {name: int(state.banks.state[name][0]) for name in ("step", "next_id")}
    facts |= {"retrievals": state.retrievals, "latest": state.latest, "timed": state.timed, "skipped": state.skipped}
    keys = operator_keys(scenario) | {"seed": scenario.seed, "rater.threshold": scenario.rater.threshold}
    data.attrs = storage.stamp("memory", scenario=keys, **facts)
    storage.save(data, path)


def load_state(path: storage.PathLike) -> tuple[MemoryState, dict[str, Any]]:
    """Return a memory's state and its file's facts. What an earlier release did not store is empty, or 0."""
    data = storage.load(path, "memory")
    facts, texts = storage.provenance(data), json.loads(data["texts"].to_numpy().tobytes())
    entries = np.zeros((1, data["id"].size), ENTRY)
    for name in data.keys() & STORED:
        entries[name] = data[name].to_numpy()
    by_age = np.argsort(entries["id"][0])
    chain = np.concatenate([[NOWHERE], by_age, [NOWHERE]])
    entries["older"][0, by_age], entries["newer"][0, by_age] = chain[:-2], chain[2:]
    shape, positions, waiting = texts.get("queue", [(0, 0), [], []])
    late = np.zeros((1, *shape), LATE)
    late.reshape(-1)[positions] = np.array(list(map(tuple, waiting)), LATE)
    banks = replace(Banks.allocate(1, 0), entries=entries, late=late)
    banks.state[0] = facts["step"], len(by_age), facts["next_id"], chain[1], chain[-2], 0
    store = EmbeddingStore(np.array(data["embeddings"]))
    if len(by_age) and max(entries["group"].max(), entries["anchor"].max()) >= len(store.rows):
        raise InputError(f"{path}: the file is damaged: an entry has no embedding.")
    notes, tickets = {number: Note(*note) for number, note in texts["notes"]}, Tickets()
    tickets.ends, used = texts.get("tickets", [{}, {}])
    tickets.used |= {name: set(steps) for name, steps in used.items()}
    state = MemoryState(banks, store, notes, texts["tasks"], dict(texts["lessons"]), facts["retrievals"], tickets)
    state.latest, state.timed, state.skipped = facts.get("latest"), facts.get("timed", False), facts.get("skipped", 0)
    return state, facts
