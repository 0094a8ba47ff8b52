"""A trace as the arrays that the replay kernel follows, and the similarities that go with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.models.pool import unit_rows
from entrench.models.records import ORIGIN, SETTINGS, UNSET, VERDICT, Floats, Records, settings_of
from entrench.models.schema import Scenario
from entrench.models.task_files import read_task_files
from entrench.sim.core.bank import NOWHERE, UNRATED
from entrench.sim.live.replay.kernel import LOGGED_ENTRY, SHOWN, TURN, History
from entrench.sim.traces.trace import Trace, optional

NOT_A_CANDIDATE = -2.0
Rows = NDArray[np.intp]


class Similarities(NamedTuple):
    groups: Rows  # Of each entry.
    width: int  # The number of groups.
    to_groups: Callable[[Rows], Floats]  # From rows of the steps.
    vectors: Floats  # Of each group, if they are known.
    partial: bool = False  # Whether some are NOT_A_CANDIDATE.


def _task_rows(table: pd.DataFrame, count: int) -> Rows | None:
    try:
        numbers = table["task"].to_numpy().astype(np.intp)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if ((numbers >= 0) & (numbers < count)).all() else None


def _cosines(vectors: NDArray[Any], of_entries: Rows, of_steps: Rows) -> Similarities:
    # Equal vectors become one group, so that they tie exactly.
    as_bytes = np.ascontiguousarray(vectors + 0.0).view(f"V{vectors.itemsize * vectors.shape[1]}").ravel()
    _, first, group = np.unique(as_bytes, return_index=True, return_inverse=True)
    units = unit_rows(vectors[first].astype(float))

    def to_groups(rows: Rows) -> Floats:
        asked, back = np.unique(group[of_steps[rows]], return_inverse=True)
        cosines = np.clip(units[asked] @ units.T, -1, 1)
        cosines[np.arange(len(asked)), asked] = 1
        return np.asarray(cosines[back])

    return Similarities(group[of_entries], len(units), to_groups, units)


def _logged(candidates: pd.DataFrame, entries: int) -> Similarities:
    step, entry, similarity = (candidates[name].to_numpy() for name in ("step", "entry", "similarity"))

    def to_groups(rows: Rows) -> Floats:
        table, asked = np.full((len(rows), entries), NOT_A_CANDIDATE), np.isin(step, rows)
        table[np.searchsorted(rows, step[asked]), entry[asked]] = similarity[asked]
        return table

    return Similarities(np.arange(entries), entries, to_groups, np.empty((entries, 0)), True)


def similarities(trace: Trace, scenario: Scenario) -> Similarities | None:
    """Take them from the log's embeddings, from the scenario's, or from the log's candidates, if any are complete."""
    if trace.entry_embeddings is not None and trace.step_embeddings is not None:
        vectors, count = np.concatenate([trace.entry_embeddings, trace.step_embeddings]), len(trace.entries)
        known = np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)
        if known[:count].all() and known[count:][~trace.steps["probe"]].all():
            vectors[~known] = 1  # Only probes, which `replay.replayable_rows` leaves out.
            return _cosines(vectors, np.arange(count), np.arange(count, len(vectors)))
    if scenario.tasks.embeddings is not None and (pool := read_task_files(scenario.tasks).embeddings) is not None:
        of_entries, of_steps = (_task_rows(table, len(pool)) for table in (trace.entries, trace.steps))
        if of_entries is not None and of_steps is not None:
            return _cosines(pool, of_entries, of_steps)
    if trace.candidates is not None and trace.candidates["similarity"].notna().all():
        return _logged(trace.candidates, len(trace.entries))
    return None


def _entries(trace: Trace, groups: Rows, written: Rows, logged: Scenario, slots: pd.DataFrame) -> Records:
    entries, first_slots = trace.entries, slots.drop_duplicates("entry").dropna(subset="score")
    rows = np.empty(len(entries), LOGGED_ENTRY)
    rows["group"], rows["written"] = groups, written
    fixed = logged.write.initial_score
    rows["score"] = optional(entries, "score", UNRATED) if fixed is None else fixed
    rows["score"][first_slots["entry"]] = first_slots["score"]
    rows["origin"] = np.where(entries["initial"], getattr(ORIGIN, logged.bank.origin), ORIGIN.self_written)
    for code, origin in enumerate(ORIGIN._fields if "origin" in entries else ()):
        rows["origin"][entries["origin"].to_numpy() == origin] = code
    for name, default in {"confidence": 1, "unsafe": 0, "success": 0, "uses": 0, "checks": 0, "passes": 0}.items():
        rows[name] = optional(entries, name, default)
    return rows


def history_of(trace: Trace, groups: Rows, logged: Scenario, feedback: bool) -> tuple[History, Rows]:
    """Return the history, and the row in `trace.entries` of each of its entries.

    Without `feedback` it has only what came and went, which is all that some rankings depend on.
    """
    steps, entries, slots = trace.steps, trace.entries, trace.slots if feedback else trace.slots[:0]
    live, writers, (arrival, departure) = ~steps["probe"].to_numpy(), trace.writers(), trace.stays()
    turns, rows = np.zeros(len(steps), TURN), np.arange(len(steps))
    turns["step"] = np.cumsum(live) - live
    written = np.where(trace.from_start(), -1, np.append(turns["step"], 0)[np.where(writers < 0, arrival, writers)])
    order = np.lexsort([entries["initial"].to_numpy(), arrival])  # A step's own entry precedes those added after it.
    departure = departure[order]
    for name, moments in ("arrivals", arrival), ("departures", departure), ("slots", slots["step"]):
        turns[name] = np.bincount(moments, minlength=len(steps)).cumsum()[: len(steps)]
    shown = np.empty(len(slots), SHOWN)
    if feedback:
        verdict = steps["verdict"].to_numpy()
        turns["learns"], turns["rating"] = live & (verdict != "error"), steps["score"]
        tasks = pd.factorize(steps["task"])[0]
        turns["task"] = np.where(tasks < 0, len(steps) + rows, tasks)  # An unnamed task is like no other.
        turns["verdict"] = np.select([verdict == "pass", verdict == "fail"], [VERDICT.passed, VERDICT.failed], 0)
        shown["entry"], shown["next_score"] = (
            np.argsort(order)[slots["entry"]],
            slots.groupby("entry")["score"].shift(-1),
        )
    departures, places = np.argsort(departure, kind="stable"), np.full(len(entries), NOWHERE, np.int32)
    return History(_entries(trace, groups, written, logged, slots)[order], turns, departures, shown, places), order


def lost_entries_unlogged(trace: Trace, logged: Scenario) -> bool:
    """Whether the run's settings removed entries that its log does not name."""
    bank = logged.bank
    loses = len(trace.entries) > (bank.capacity or np.inf) or bank.max_idle is not None or bank.min_utility is not None
    return loses and "removed" not in trace.entries


def replay_settings(ranking: Scenario, logged: Scenario) -> Records:
    """Return the two records that `replay_turns` takes. Entries leave as logged, so neither has a limit."""
    settings: Records = np.concatenate([settings_of(ranking), settings_of(logged)], dtype=SETTINGS)
    for limit in "capacity", "max_idle", "min_utility":
        settings["bank"][limit] = UNSET
    return settings
