"""Replay: the slates that a policy would have taken from a logged bank, step by step.

The bank stays the logged one, with the logged entries, scores and counters. Only the ranking changes.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from entrench.models.draws import DRAW
from entrench.models.errors import InputError
from entrench.models.records import Floats, Records, settings_of
from entrench.models.scenario import build_layers, stated
from entrench.models.schema import Scenario
from entrench.sim.core.bank import Banks
from entrench.sim.core.sizing import widest_slate
from entrench.sim.core.tape import PAGE, Tape, purposes_read
from entrench.sim.execution.progress import announcing_compilation
from entrench.sim.live.replay.inputs import history_of, lost_entries_unlogged, replay_settings
from entrench.sim.live.replay.kernel import replay_turns
from entrench.sim.live.replay.similarities import Similarities, similarities
from entrench.sim.traces.trace import Rows, Trace

FOUND = np.dtype([("step", "i8"), ("entry", "i8"), ("similarity", "f8")], align=True)
BLIND_TO_FEEDBACK = "none", "full", "random", "similarity", "consensus"
CELLS_AT_ONCE, SCANNED_AT_ONCE = 1 << 22, 1 << 28
MOST_ASKED, MOST_TURNS = 512, PAGE  # In one compiled call.
ENTRIES_A_TURN = 32  # Each call indexes the bank anew, so that of a large bank takes more turns.


def _logged_scenario(trace: Trace, scenario: Scenario) -> Scenario:
    """Return the settings that made the log: the header's, and the user's where it is silent."""
    given = {key: value for key, value in stated(scenario).items() if not key.startswith(("retrieval.", "bank."))}
    return build_layers(
        ("scenario", given), (f"run {trace.run}", {"bank.initial": 0, "bank.unsafe_count": None} | trace.settings)
    )


def why_not_replayable(trace: Trace, scenario: Scenario) -> str | None:
    """Return what the log lacks for a replay under `scenario`, if anything."""
    return _lack(trace, scenario, similarities(trace, scenario))


def _lack(trace: Trace, scenario: Scenario, near: Similarities | None) -> str | None:
    if not trace.has_ids:
        return "the log names no retrieved entries. Log their ids in `retrieved`"
    if near is None:
        return (
            "the log has no similarities for the entries that were not retrieved. Log each step's and entry's "
            "`embedding`, or each step's `candidates`, or number the tasks and give tasks.embeddings"
        )
    if near.partial and scenario.retrieval.diversity:
        return (
            "retrieval.diversity compares entries with each other, and the log has only their similarities to the "
            "task. Log each step's and entry's `embedding`"
        )
    if not trace.bank_known and trace.candidates is None:
        return (
            "the log does not say which entries the bank held. Log `written`, and an `entry` line for each initial one"
        )
    if lost_entries_unlogged(trace, _logged_scenario(trace, scenario)):
        return "the bank lost entries, and the log does not say which. Log them in each step's `removed`"
    settings = settings_of(scenario)
    if settings["consensus"]["enabled"].item() and trace.entries["unsafe"].isna().any():
        return "the consensus filter needs `unsafe` on every entry"
    by_score = scenario.retrieval.policy in ("scored", "discounted", "provenance", "memrl")
    scoreless = all(table["score"].isna().all() for table in (trace.entries, trace.slots, trace.steps))
    if scoreless and (by_score or "score" in scenario.retrieval.names_read):
        return f"the policy {scenario.retrieval.policy} reads scores, and the log has none. Log each step's `score`"
    return None


def replayable_rows(trace: Trace) -> Rows:
    """Return the rows of `trace.steps` that a replay covers: all but the probes."""
    return np.flatnonzero(~trace.steps["probe"].to_numpy())


class _Replay:
    """A logged bank, which advances through its turns in blocks."""

    def __init__(self, trace: Trace, ranking: Scenario, logged: Scenario, feedback: bool) -> None:
        self.settings = replay_settings(ranking, logged)
        self.history, self.order = history_of(trace, logged, ranking.retrieval.steps_per_hour, feedback)
        turns = self.history.turns
        held = turns["arrivals"] - np.append(0, turns["departures"][:-1])  # Entries come before others go.
        self.room = int(max(1, held.max(), np.diff(turns["slots"], prepend=0).max() + 1))
        self.banks, self.width = Banks.empty(self.room), int(widest_slate(self.settings[:1], self.room)[0])
        self.seed, self.replicate = trace.tape or (ranking.seed, 0)
        self.purposes = *purposes_read(self.settings), DRAW.retrieval
        self.turn, self.most_turns = 0, max(MOST_TURNS, self.room // ENTRIES_A_TURN)
        self.taken = np.arange(len(turns))  # The turns that `history` has.

    def skip_all_but(self, needed: Rows) -> None:
        """Drop the other turns, unless an entry leaves in them. Without feedback they only add what can wait."""
        kept = np.diff(self.history.turns["departures"], prepend=0) > 0
        kept[needed] = True
        self.history, self.taken = self.history._replace(turns=self.history.turns[kept]), np.flatnonzero(kept)

    def columns(self, stop: int, groups: Rows) -> Rows:
        """Return the groups in the bank from now up to turn `stop`, and number the entries' groups by that list."""
        state, entries = self.banks.state[0], self.banks.entries[0]
        arrivals = self.history.turns["arrivals"][np.searchsorted(self.taken, stop) - 1]
        held, coming = entries[: state["size"]], np.arange(state["next_id"], arrivals)
        own, columns = pd.factorize(groups[self.order[np.append(held["id"], coming)]], sort=True)
        held["group"] = held["anchor"] = own[: len(held)]
        self.history.entries["group"][coming] = own[len(held) :]
        return np.asarray(columns, np.int64)

    def advance(self, stop: int, asked: Rows, similarity: Floats, vectors: Floats) -> Records:
        """Go on up to turn `stop`, and return the slots at the turns `asked`."""
        stop, asked = int(np.searchsorted(self.taken, stop)), np.searchsorted(self.taken, asked)
        first, last = self.history.turns["step"][[self.turn, stop - 1]].tolist()
        tape = Tape(self.seed, [self.replicate], self.purposes)  # One for all blocks would keep their draws.
        draws = np.pad(tape.block(max(0, first - 1), last + 1)[:, 0], ((0, 0), (int(first == 0), 0)))
        found, given = np.empty(len(asked) * self.width, FOUND), (asked, similarity, vectors, self.settings, draws)
        with announcing_compilation():
            count = replay_turns(self.banks.compiled(), self.history, self.turn, stop, *given, found)
        self.turn, found = stop, found[:count].copy()
        found["step"] = self.taken[found["step"]]
        return found


def _blocks(asked: Rows, size: int, turns: int) -> Iterator[tuple[int, Rows]]:
    """Yield where each block of turns stops, and the turns asked in it."""
    if len(asked):
        end = asked[-1] + 1
        stops = np.union1d(np.append(asked[size - 1 :: size] + 1, end), np.arange(turns, end, turns))
        yield from zip(stops.tolist(), np.split(asked, np.searchsorted(asked, stops[:-1])), strict=True)


def replayed_slots(trace: Trace, scenario: Scenario, rows: ArrayLike | None = None) -> pd.DataFrame:
    """Return the slates that the scenario takes at some rows of `trace.steps`, as `slots` without scores."""
    near, retrieval = similarities(trace, scenario), scenario.retrieval
    if (cause := _lack(trace, scenario, near)) or near is None:
        raise InputError(f"Run {trace.run!r} cannot be replayed: {cause}.")
    asked = replayable_rows(trace) if rows is None else np.unique(np.asarray(rows, np.int64))
    asked = asked[~trace.steps["probe"].to_numpy()[asked]]
    feedback = retrieval.policy not in BLIND_TO_FEEDBACK or retrieval.probation > 0
    replay = _Replay(trace, scenario, _logged_scenario(trace, scenario), feedback)
    if near.partial:
        thresholds = replay.settings["retrieval"]["threshold"]
        thresholds[0] = max(thresholds[0], np.nextafter(-1, 0))
    cells = min(near.width, replay.room + replay.most_turns) + replay.width
    size = max(1, min(MOST_ASKED, CELLS_AT_ONCE // cells, SCANNED_AT_ONCE // replay.room))
    parts, blocks = [np.empty(0, FOUND)], list(_blocks(asked, size, replay.most_turns))
    if not feedback:
        replay.skip_all_but(np.append(asked, np.array([stop - 1 for stop, _ in blocks], np.int64)))
    for stop, block in blocks:
        if len(block):
            columns = replay.columns(stop, near.groups)
            vectors = near.vectors[columns] if retrieval.diversity else np.empty((0, 0))
            parts.append(replay.advance(stop, block, np.ascontiguousarray(near.between(block, columns)), vectors))
        else:
            replay.advance(stop, block, np.empty((0, 0)), np.empty((0, 0)))
    slots = pd.DataFrame(np.concatenate(parts))
    slots["entry"] = replay.order[slots["entry"]]
    slots["unsafe"] = trace.entries["unsafe"].to_numpy()[slots["entry"]]
    return slots


def final_entries(trace: Trace, scenario: Scenario) -> tuple[Records, Rows]:
    """Follow a log's feedback, under the scenario's rule, to its end.

    Return the entries that are left, oldest first, and their rows in `trace.entries`. Their steps and lags count back
    from the next step, which comes one even step after the last: that has the number 0 and the lag 0. Lags are in steps
    of the scenario's `retrieval.steps_per_hour`.
    """
    clock = {"policy": "none", "steps_per_hour": scenario.retrieval.steps_per_hour}
    replay = _Replay(trace, Scenario.model_validate({"retrieval": clock}), scenario, feedback=True)
    for stop, block in _blocks(np.array([len(trace.steps)]), 1, replay.most_turns):
        replay.advance(stop, block[:0], np.empty((0, 0)), np.empty((0, 0)))
    entries, state = replay.banks.by_age(0), replay.banks.state[0]
    for name, now in ("written", "step"), ("last_used", "step"), ("written_lag", "lag"), ("used_lag", "lag"):
        entries[name] -= state[now]
    return entries, replay.order[entries["id"]]
