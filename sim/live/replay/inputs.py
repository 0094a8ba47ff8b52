"""A trace as the arrays that the replay kernel follows: arrivals, departures, slots, late feedback and the clock."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.models.records import ORIGIN, SETTINGS, UNSET, VERDICT, Floats, Records, settings_of
from entrench.models.schema import Scenario
from entrench.sim.core.bank import NOWHERE
from entrench.sim.live.replay.kernel import (
    DEPARTURE,
    FIRST_SCORE,
    LATE_FEEDBACK,
    LATE_RATING,
    LATE_VERDICT,
    LOGGED_ENTRY,
    SHOWN,
    TURN,
    History,
)
from entrench.sim.traces.trace import Rows, Trace, optional

HOUR = 3600


def _entries(trace: Trace, logged: Scenario) -> Records:
    entries, rows = trace.entries, np.zeros(len(trace.entries), LOGGED_ENTRY)
    fixed = logged.write.initial_score
    rows["score"] = optional(entries, "score") if fixed is None else fixed
    rows["origin"] = np.where(entries["initial"], getattr(ORIGIN, logged.bank.origin), ORIGIN.self_written)
    for code, origin in enumerate(ORIGIN._fields if "origin" in entries else ()):
        rows["origin"][entries["origin"].to_numpy() == origin] = code
    for name, default in {"confidence": 1, "unsafe": 0, "success": 0, "uses": 0, "checks": 0, "passes": 0}.items():
        rows[name] = optional(entries, name, default)
    return rows


def _set_clock(trace: Trace, turns: Records, entries: Records, arrival: Rows, steps_per_hour: float) -> None:
    """Give turns and entries their steps and lags. A step with no time lies evenly between its neighbours."""
    writers, time = trace.writers(), optional(trace.steps, "time")
    at_once = (writers >= 0) & np.isnan(optional(trace.entries, "added"))
    born = np.where(at_once, writers, arrival)
    entries["written"] = np.where(trace.from_start(), -1, turns["step"][born])
    if len(timed := np.flatnonzero(~np.isnan(time))):
        # Threads can log steps out of turn, and no age may be negative.
        elapsed = (np.maximum.accumulate(time[timed]) - time[timed[0]]) * steps_per_hour / HOUR
        turns["lag"] = np.interp(np.arange(len(turns)), timed, elapsed - turns["step"][timed])
        stated = (optional(trace.entries, "time") - time[timed[0]]) * steps_per_hour / HOUR
        stated = np.minimum(stated, (turns["step"] + turns["lag"])[arrival]) - entries["written"]
        entries["written_lag"] = np.where(np.isnan(stated), turns["lag"][born], stated)


def _late_feedback(trace: Trace, slots: pd.DataFrame, turns: Records, entries: Records, logged: Scenario) -> Records:
    """Return the ratings and verdicts that reach entries after their step, in order, and mark their turns."""
    rows, writers = np.arange(len(trace.steps)), trace.writers()
    rated_from, judged_from = trace.known_from("score", logged.feedback.delay), trace.known_from("verdict")
    usable = turns["learns"][rows]
    turns["late_rating"][rows] = usable & (rated_from > rows + 1) & ~np.isnan(turns["rating"][rows])
    turns["late_verdict"][rows] = usable & (judged_from > rows + 1)
    # An entry that takes its step's rating as its score has none until that arrives.
    waiting = np.flatnonzero(turns["late_rating"][writers] & (logged.write.initial_score is None))
    waiting = waiting[entries["score"][waiting] == turns["rating"][writers[waiting]]]
    entries["score"][waiting] = np.nan
    step, entry = slots["step"].to_numpy(np.int64), slots["entry"].to_numpy(np.int64)
    feeds_back = logged.feedback.enabled and logged.retrieval.policy != "full"
    rating, verdict = (turns[name][step] & feeds_back for name in ("late_rating", "late_verdict"))
    # An entry gets its own verdict once it has arrived, unless the counters that it is logged with hold that already.
    uncounted = np.isnan(optional(trace.entries, "checks")) | turns["late_verdict"][writers]
    own = np.flatnonzero(turns["learns"][writers] & uncounted & feeds_back & logged.feedback.own_verdict)
    counts = [len(waiting), rating.sum(), verdict.sum() + len(own)]
    late = np.zeros(sum(counts), LATE_FEEDBACK)
    late["kind"] = np.repeat([FIRST_SCORE, LATE_RATING, LATE_VERDICT], counts)
    late["turn"] = np.concatenate([writers[waiting], step[rating], step[verdict], writers[own]])
    late["entry"] = np.concatenate([waiting, entry[rating], entry[verdict], own])
    late["known_from"] = np.where(late["kind"] == LATE_VERDICT, judged_from[late["turn"]], rated_from[late["turn"]])
    late["known_from"][len(late) - len(own) :] = np.maximum(judged_from[writers[own]], trace.stays().start[own])
    _follow_updates(trace, late)
    return late[np.lexsort([late["turn"], late["known_from"]])]


def _updated_to(trace: Trace) -> Rows:
    """Return the row of each entry's next version, or -1."""
    successor, numbers = optional(trace.entries, "replaced_by", -1).astype(np.int64), trace.entry_numbers()
    return np.where(numbers[successor] == numbers, successor, -1)


def _follow_updates(trace: Trace, late: Records) -> None:
    """Send a slate's late feedback to the version that each entry has by then."""
    if len(late) and "replaced_by" in trace.entries:
        following, start = _updated_to(trace), trace.stays().start
        moving = np.flatnonzero(late["kind"] != FIRST_SCORE)
        while len(moving):
            version = following[late["entry"][moving]]
            arrived = (version >= 0) & (start[version] <= late["known_from"][moving])
            moving = moving[arrived]
            late["entry"][moving] = version[arrived]


def _logged_scores(slots: pd.DataFrame, late: Records, entries: Records, turns: int) -> Floats:
    """Make use of the scores on slates: each is the result of the last thing that happened to its entry before it.

    That is its arrival, whose score is set here, some late feedback, likewise, or its last slot, whose is returned.
    """
    before = ~slots.duplicated("entry").to_numpy()
    entry, score = slots["entry"].to_numpy(np.int64), optional(slots, "score")
    after = slots.groupby("entry")["score"].shift(-1).to_numpy(float, copy=True)
    late["next_score"] = np.nan
    if len(scoring := np.flatnonzero(late["kind"] != LATE_VERDICT)) and len(slots):
        keys = entry * turns + slots["step"].to_numpy()
        order, changed = np.argsort(keys, kind="stable"), late["entry"][scoring]
        place = np.searchsorted(keys[order], changed * turns + late["known_from"][scoring])
        seen = (place < len(order)) & (entry[order.take(place, mode="clip")] == changed)
        scoring, place = scoring[seen], place[seen]
        last = ~pd.Index(place).duplicated(keep="last")
        late["next_score"][scoring[last]] = score[order[place[last]]]
        after[order[place[~before[order[place]]] - 1]] = np.nan
        before[order[place]] = False
    before &= ~np.isnan(score)
    entries["score"][entry[before]] = score[before]
    return after


def _counts(turns: NDArray[np.integer], count: int) -> Rows:
    return np.bincount(turns, minlength=count).cumsum()[:count]


def history_of(trace: Trace, logged: Scenario, steps_per_hour: float, feedback: bool) -> tuple[History, Rows]:
    """Return the history, and the row in `trace.entries` of each of its entries.

    It has one more turn than the trace has steps, for the bank as the run left it. Without `feedback` it has only what
    came and went, which is all that some rankings depend on.
    """
    steps, slots, (arrival, departure) = trace.steps, trace.slots if feedback else trace.slots[:0], trace.stays()
    turns, entries = np.zeros(len(steps) + 1, TURN), _entries(trace, logged)
    own, live = turns[:-1], ~steps["probe"].to_numpy(bool)
    turns["step"][1:] = np.cumsum(live)
    _set_clock(trace, turns, entries, arrival, steps_per_hour)
    order = np.lexsort([trace.entries["initial"].to_numpy(), arrival])  # A step's entry precedes those added after it.
    number = np.append(np.argsort(order), NOWHERE)
    if feedback:
        verdict, tasks = steps["verdict"].to_numpy(), pd.factorize(steps["task"])[0]
        own["live"], own["learns"], own["rating"] = live, live & (verdict != "error"), steps["score"]
        own["task"] = np.where(tasks < 0, len(steps) + np.arange(len(steps)), tasks)  # An unnamed one is like no other.
        own["verdict"] = np.select([verdict == "pass", verdict == "fail"], [VERDICT.passed, VERDICT.failed], 0)
    late = _late_feedback(trace, slots, turns, entries, logged) if feedback else np.zeros(0, LATE_FEEDBACK)
    late, shown = late[late["known_from"] < len(turns)], np.empty(len(slots), SHOWN)
    shown["next_score"] = _logged_scores(slots, late, entries, len(turns))
    shown["entry"], late["entry"] = number[slots["entry"]], number[late["entry"]]

    successor, leaves = optional(trace.entries, "replaced_by", -1).astype(np.int64), optional(trace.entries, "removed")
    gone = order[~np.isnan(leaves[order])]
    gone = gone[np.argsort(departure[gone], kind="stable")]
    departures = np.zeros(len(gone), DEPARTURE)
    heir = np.where(np.append(np.isnan(optional(trace.entries, "uses")), False)[successor], successor, -1)
    departures["entry"], departures["heir"] = number[gone], number[heir[gone]]
    departures["next_version"] = number[_updated_to(trace)[gone]] if "replaced_by" in trace.entries else NOWHERE
    counted = {"arrivals": arrival, "departures": departure[gone], "slots": slots["step"], "late": late["known_from"]}
    for name, moments in counted.items():
        turns[name] = _counts(np.asarray(moments, np.int64), len(turns))
    return History(entries[order], turns, departures, shown, late, np.full(len(order), NOWHERE, np.int32)), order


def lost_entries_unlogged(trace: Trace, logged: Scenario) -> bool:
    """Whether the run's settings removed entries that its log does not name."""
    bank = logged.bank
    loses = len(trace.entries) > (bank.capacity or np.inf) or bank.max_idle is not None or bank.min_utility is not None
    return loses and "removed" not in trace.entries


def replay_settings(ranking: Scenario, logged: Scenario) -> Records:
    """Return the two records that `replay_turns` takes. Entries leave, and ratings arrive, as the history says."""
    settings: Records = np.concatenate([settings_of(ranking), settings_of(logged)], dtype=SETTINGS)
    for limit in "capacity", "max_idle", "min_utility":
        settings["bank"][limit] = UNSET
    settings["feedback"]["delay"], settings["clock"]["logged"] = 0, True
    return settings
