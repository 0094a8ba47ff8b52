"""Whether being retrieved makes an entry more likely to be retrieved again.

Entries that were retrieved often go on being retrieved often under any policy, since some tasks are popular and some
entries are close to many. So both tests here compare two entries at one step, in a contest that a memory without
reinforcement leaves to a coin or never holds at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from entrench.analysis.audit.rates import ALPHA, Rate, rate
from entrench.analysis.audit.slots import Integers, Slots, contains, pair_off
from entrench.sim.live.replay.similarities import Similarities
from entrench.sim.traces.trace import Trace, optional

FEWEST_REPEATS = 20  # With fewer, that no entry overtook another says nothing.
MOST_TURNS, STRETCH = 200_000, 1000  # A longer run is sampled, in stretches of one task's steps.
MOST_PROMOTIONS, MOST_RIVALS, CELLS_AT_ONCE = 1000, 4000, 1 << 20
# What lasts no longer than a burst is a retry, or a cache for one session.
BURST_STEPS, BURST_SECONDS = 100, 1800.0
SHORTEST_BURST, LONGEST_BURST = 10, 0.01  # In steps, and as a share of a run, so that a short one keeps some contests.
ROUNDING = 1e-4  # A retriever's own similarities may be rounded, or logged to a few digits.
Verdict = Literal["found", "possible", "not found"]


@dataclass(frozen=True)
class Contests:
    steps: int  # Those that could have held one.
    won: Rate | None  # By the entry that was retrieved more recently. None if there was no contest.
    p_value: float


@dataclass(frozen=True)
class Reinforcement:
    verdict: Verdict
    overtaking: Contests | None
    promotion: Contests | None


def contests_of(steps: int, wins: int, count: int) -> Contests:
    if not count:
        return Contests(steps, None, 1.0)
    return Contests(steps, rate(wins, count), float(bdtrc(wins - 1, count, 0.5)))


def pooled(tests: Sequence[Contests | None]) -> Contests | None:
    ran = [test for test in tests if test]
    won = [test.won for test in ran if test.won]
    totals = sum(test.steps for test in ran), sum(one.hits for one in won), sum(one.count for one in won)
    return contests_of(*totals) if ran else None


def logs_removals(trace: Trace) -> bool:
    """Whether an entry that is not logged as removed is known to have stayed."""
    if np.isfinite(trace.deletions()).any():
        return True
    header = trace.settings
    unlimited = all(header.get(f"bank.{name}") is None for name in ("capacity", "max_idle", "min_utility"))
    return "bank.initial" in header and unlimited and header.get("write.per_task", "all") == "all"


def _sightings(trace: Trace, slots: Slots) -> tuple[Integers, Integers]:
    """Return for each entry the rows strictly between which it was surely there to be retrieved."""
    if logs_removals(trace):
        start, stop = trace.stays()
        return start - 1, stop
    first, last = np.full(len(trace.entries), len(trace.steps)), np.zeros(len(trace.entries), np.int64)
    np.minimum.at(first, slots.entry, slots.row)
    np.maximum.at(last, slots.entry, slots.row)
    return first, last


def _retries(task: Integers, slots: Slots) -> NDArray[np.bool_]:
    """Flag the steps that have the task and the slate of the step before."""
    slate = np.bincount(slots.row, pd.util.hash_array(slots.entry) >> 32, len(task))
    return np.append(False, (np.diff(task) == 0) & (np.diff(slate) == 0))


def _burst(trace: Trace, rows: Integers) -> Integers:
    """Return the number of steps that a burst from each of these rows may take."""
    clock = np.fmax.accumulate(optional(trace.steps, "time", -np.inf))
    steps = np.maximum(np.searchsorted(clock, clock[rows] + BURST_SECONDS) - rows, BURST_STEPS)
    return np.asarray(np.maximum(np.minimum(steps, int(LONGEST_BURST * len(clock))), SHORTEST_BURST))


def _spaced(trace: Trace, rows: Integers, task: Integers) -> NDArray[np.bool_]:
    """Flag turns of each task that are more than a burst apart. The choice does not look at their slates."""
    turns = task[rows] * 2 * (len(task) + SHORTEST_BURST) + rows
    following, kept, turn = np.searchsorted(turns, turns + _burst(trace, rows)), np.zeros(len(rows), bool), 0
    while turn < len(rows):
        kept[turn], turn = True, following[turn]
    return kept


def overtaking(trace: Trace, slots: Slots) -> Contests | None:
    """Follow each task through three slates in a row, as in Chamberlain's test of state dependence.

    If the first has B but not A, and the second A but not B, which does the third have? A fixed ranking, however noisy,
    picks either as often. Both must be in the bank throughout, so that neither writing nor eviction makes a contest.
    Retries are left out and the three are spaced, so that only a change that lasts wins one.
    """
    task, entries = pd.factorize(trace.steps["task"].to_numpy())[0], len(trace.entries)
    task[trace.steps["probe"].to_numpy(bool) | _retries(task, slots)] = -1
    rows = np.argsort(task, kind="stable")[(task < 0).sum() :]  # By turn: a task's steps are neighbours.
    rows = rows[_spaced(trace, rows, task)]
    stretch = np.arange(len(rows)) // STRETCH if len(rows) > MOST_TURNS else np.zeros(len(rows), np.int64)
    kept = stretch % (1 + len(rows) // MOST_TURNS) == 0
    rows, stretch = rows[kept], stretch[kept]
    starts_three = np.append((task[rows[:-2]] == task[rows[2:]]) & (stretch[:-2] == stretch[2:]), [False, False])
    if starts_three.sum() < FEWEST_REPEATS or not entries:
        return None
    first, last = _sightings(trace, slots)
    turn_of = np.full(len(task), -1)
    turn_of[rows] = np.arange(len(rows))
    slots = slots.where((turn_of >= 0)[slots.row])
    keys = np.sort(turn_of[slots.row] * entries + slots.entry)
    keys = keys[np.diff(keys, prepend=-1) > 0]

    def movers(shown: int) -> tuple[Integers, NDArray[np.bool_]]:
        """For entries on only this one of the first two slates: the first's turn, and whether the third has them."""
        alone = keys[~contains(keys, keys + (1 - 2 * shown) * entries)] - shown * entries
        turn, entry = np.divmod(alone[starts_three[alone // entries]], entries)
        there = (first[entry] < rows[turn]) & (rows[turn + 2] < last[entry])
        return turn[there], contains(keys, (turn[there] + 2) * entries + entry[there])

    (fell_at, came_back), (rose_at, stayed) = movers(0), movers(1)
    fallen, risen = pair_off(fell_at, rose_at)
    decided = stayed[risen] != came_back[fallen]
    return contests_of(int(starts_three.sum()), int(stayed[risen][decided].sum()), int(decided.sum()))


def _rivals(trace: Trace, near: Similarities, outsiders: Slots, logged: Slots, null: Slots) -> Integers:
    """Return for each slot the entry that was left out though just as similar, or a little more. -1 if not promoted."""
    rng, entries, (start, stop) = np.random.default_rng(0), len(trace.entries), trace.stays()
    pool = rng.permutation(entries)[:MOST_RIVALS]
    place = np.full(entries, len(pool))
    place[pool] = np.arange(len(pool))
    rivals, size = np.full(len(outsiders.row), -1), max(1, CELLS_AT_ONCE // (near.width + len(pool)))
    for first in range(0, len(rivals), size):
        block = slice(first, first + size)
        rows, of_slot = np.unique(outsiders.row[block], return_inverse=True)
        similarity, bar = near.to_groups(rows), np.full(len(rows), np.inf)
        mine, its = (one.where(np.isin(one.row, rows)) for one in (logged, null))
        at = np.searchsorted(rows, its.row)
        np.minimum.at(bar, at, similarity[at, near.groups[its.entry]])
        left_out = np.pad((start[pool] <= rows[:, None]) & (rows[:, None] < stop[pool]), ((0, 0), (0, 1)))
        left_out[np.searchsorted(rows, mine.row), place[mine.entry]] = False
        own = similarity[of_slot, near.groups[outsiders.entry[block]]]
        gap = np.where(left_out[:, :-1], similarity[:, near.groups[pool]], -np.inf)[of_slot] - own[:, None]
        gap[gap < 0] = np.inf
        promoted = (own >= -1) & (own < bar[of_slot] - ROUNDING) & np.isfinite(gap.min(1))
        # Drawn afresh for each slot: one rival that came up again and again would make the contests dependent.
        closest = (gap == gap.min(1, keepdims=True)) * (1 + rng.random(gap.shape, np.float32))
        rivals[block] = np.where(promoted, pool[closest.argmax(1)], -1)
    return rivals


def promotion(trace: Trace, near: Similarities, slots: Slots, logged: Slots, null: Slots) -> Contests:
    """Pair each entry that similarity would have left out with its equal in similarity. Which was retrieved last?

    A retriever that reads only similarity, however noisily, cannot tell the two apart. `logged` and `null` are of the
    same steps. Only the time that both entries spent in the bank counts, up to a burst before the step.
    """
    entries, steps, replayed = len(trace.entries), len(trace.steps), len(np.unique(null.row))
    retried = _retries(pd.factorize(trace.steps["task"].to_numpy())[0], slots)
    outside = np.flatnonzero(~logged.among(null, entries) & ~retried[logged.row])
    taken = np.sort(np.random.default_rng(1).permutation(outside)[:MOST_PROMOTIONS])
    outsiders = Slots(logged.row[taken], logged.entry[taken])
    rivals = _rivals(trace, near, outsiders, logged, null)
    row, pairs = outsiders.row[rivals >= 0], np.array([outsiders.entry, rivals])[:, rivals >= 0]
    involved = np.zeros(entries, bool)
    involved[pairs] = True
    slots = slots.where(involved[slots.entry])
    uses = np.sort(np.append(slots.entry * steps + slots.row, -1))
    until = np.maximum(row - _burst(trace, row) + 1, 0)
    last_use = uses[np.searchsorted(uses, pairs * steps + until) - 1] - pairs * steps  # Negative if there was none.
    last_use = np.maximum(last_use, trace.stays().start[pairs].max(0) - 1)
    lead = last_use[0] - last_use[1]
    return contests_of(replayed, int((lead > 0).sum()), int((lead != 0).sum()))


def judge(overtaken: Contests | None, promoted: Contests | None) -> Reinforcement | None:
    """Share the error rate between the tests that ran. Promotion alone could also be a fixed preference."""
    if not (tests := (overtaken is not None) + (promoted is not None)):
        return None
    found, possible = (test is not None and test.p_value <= ALPHA / tests for test in (overtaken, promoted))
    return Reinforcement("found" if found else "possible" if possible else "not found", overtaken, promoted)
