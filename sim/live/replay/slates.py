"""Replay: the slates that a policy would have taken from a logged bank, step by step.

The bank stays the logged one, with the logged entries, scores and counters. Only the ranking changes.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from entrench.models.draws import DRAW
from entrench.models.errors import InputError
from entrench.models.records import settings_of
from entrench.models.scenario import build_layers, stated
from entrench.models.schema import Scenario
from entrench.sim.core.bank import Banks
from entrench.sim.core.sizing import widest_slate
from entrench.sim.core.tape import Tape, purposes_read
from entrench.sim.execution.progress import announcing_compilation
from entrench.sim.live.replay.inputs import Rows, history_of, lost_entries_unlogged, replay_settings, similarities
from entrench.sim.live.replay.kernel import replay_turns
from entrench.sim.traces.trace import Trace

FOUND = np.dtype([("step", "i8"), ("entry", "i8"), ("similarity", "f8")], align=True)
BLIND_TO_FEEDBACK = "none", "full", "random", "similarity", "consensus"
CELLS_AT_ONCE, SCANNED_AT_ONCE = 1 << 22, 1 << 28


def _logged_scenario(trace: Trace, scenario: Scenario) -> Scenario:
    """Return the settings that made the log: the header's, and the user's where it is silent."""
    given = {key: value for key, value in stated(scenario).items() if not key.startswith(("retrieval.", "bank."))}
    return build_layers(
        ("scenario", given), (f"run {trace.run}", {"bank.initial": 0, "bank.unsafe_count": None} | trace.settings)
    )


def why_not_replayable(trace: Trace, scenario: Scenario) -> str | None:
    """Return what the log lacks for a replay under `scenario`, if anything."""
    if not trace.has_ids:
        return "the log names no retrieved entries. Log their ids in `retrieved`"
    if similarities(trace, scenario) is None:
        return (
            "the log has no similarities for the entries that were not retrieved. Log each step's and entry's "
            "`embedding`, or each step's `candidates`, or number the tasks and give tasks.embeddings"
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
    scoreless = trace.entries["score"].isna().all() and trace.slots["score"].isna().all()
    if scoreless and (by_score or "score" in scenario.retrieval.names_read):
        return f"the policy {scenario.retrieval.policy} reads scores, and the log has none. Log each step's `score`"
    return None


def replayable_rows(trace: Trace) -> Rows:
    """Return the rows of `trace.steps` that a replay covers: all but the probes."""
    return np.flatnonzero(~trace.steps["probe"].to_numpy())


def replayed_slots(trace: Trace, scenario: Scenario, rows: ArrayLike | None = None) -> pd.DataFrame:
    """Return the slates that the scenario takes at some rows of `trace.steps`, as `slots` without scores."""
    if cause := why_not_replayable(trace, scenario):
        raise InputError(f"Run {trace.run!r} cannot be replayed: {cause}.")
    near: Any = similarities(trace, scenario)
    asked = replayable_rows(trace) if rows is None else np.unique(np.asarray(rows, np.intp))
    asked = asked[~trace.steps["probe"].to_numpy()[asked]]
    logged = _logged_scenario(trace, scenario)
    settings = replay_settings(scenario, logged)
    if near.partial:
        settings["retrieval"]["threshold"][0] = max(settings["retrieval"]["threshold"][0], np.nextafter(-1, 0))
    history, order = history_of(trace, near.groups, logged, scenario.retrieval.policy not in BLIND_TO_FEEDBACK)
    room = max(1, len(order), int(np.diff(history.turns["slots"], prepend=0).max(initial=0)))
    banks, width = Banks.empty(room), int(widest_slate(settings[:1], room)[0])
    tape = Tape(scenario.seed, [0], (*purposes_read(settings), DRAW.retrieval))
    size = max(1, min(CELLS_AT_ONCE // (near.width + width + 16), SCANNED_AT_ONCE // room))
    parts, first = [np.empty(0, FOUND)], 0
    for start in range(0, len(asked), size):
        block = asked[start : start + size]
        similarity, found = near.to_groups(block), np.empty(len(block) * width, FOUND)
        draws = np.ascontiguousarray(tape.block(start, start + len(block))[:, 0])
        with announcing_compilation():
            count = replay_turns(
                banks.compiled(), history, first, block, similarity, near.vectors, settings, draws, found
            )
        parts.append(found[:count].copy())
        first = block[-1] + 1
    slots = pd.DataFrame(np.concatenate(parts))
    slots["entry"] = order[slots["entry"]]
    slots["unsafe"] = trace.entries["unsafe"].to_numpy()[slots["entry"]]
    return slots
