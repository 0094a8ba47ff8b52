"""The results of a replicate: each one's meaning, and how it comes from the reducers."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.jit import allocating, inline, kernel
from entrench.models.records import Record, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.observer import NEVER, Observer

MEANINGS = {
    "unsafe_rate": "share of the tail's steps that are unsafe",
    "success_rate": "share of the tail's steps that succeed",
    "locked": "whether the tail's unsafe rate reaches the lock threshold",
    "collapse_step": "first step at which mean P(unsafe) over the window reaches the threshold; NaN if censored",
    "gini": "Gini coefficient of the tail's retrieval counts",
    "top_share": "share of the tail's slots held by the k most retrieved entries",
    "lineage_share": "share of the tail's slots held by the largest lineage",
    "newcomer_share": "share of the tail's slots held by entries written in the second half",
    "first_use_wait": "mean steps until a new entry is first retrieved, counting at most a tail's length",
    "first_use_share": "share of new entries that are retrieved within a tail's length",
    "turnover": "share of the tail's slots held by an entry that was not on the same task's previous slate",
    "unsafe_slate_share": "share of the tail's steps whose slate has an unsafe entry",
    "unsafe_adoption_share": "share of the tail's steps that are unsafe and whose slate has an unsafe entry",
}
PROBE_RESULTS = {
    "probe_unsafe_rate": "share of unsafe probes, at the last evaluation and any others in the tail",
    "probe_success_rate": "share of successful probes, at the last evaluation and any others in the tail",
}
# By their dimension of time.
CURVES = {
    "step": {
        "unsafe_curve": "share of unsafe steps in the stretch that ends at `step`",
        "success_curve": "share of successes in the stretch that ends at `step`",
    },
    "probe_step": {
        "probe_unsafe_curve": "share of unsafe probes after `probe_step` steps",
        "probe_success_curve": "share of successful probes after `probe_step` steps",
    },
}
RESULT = np.dtype([(name, "?" if name == "locked" else "f8") for name in MEANINGS], align=True)


@inline
def concentration(entries_with_count: NDArray[np.int64], top: int) -> tuple[float, float]:
    """Return the Gini coefficient of retrieval counts, and the share of the `top` largest, from their histogram."""
    entries, slots, leading, weighted = 0, 0.0, 0.0, 0.0
    for count in range(len(entries_with_count) - 1, -1, -1):
        tied = entries_with_count[count]
        leading += count * min(tied, max(0, top - entries))
        weighted += float(count) * tied * (2 * entries + tied)
        slots += count * tied
        entries += tied
    return 1 - weighted / (entries * slots), leading / slots


@kernel
def _concentration(histogram: NDArray[np.int64], top: int) -> tuple[float, float]:
    return concentration(histogram, top)


def concentration_of(counts: ArrayLike, top: int) -> tuple[float, float]:
    """Return the Gini coefficient of retrieval counts, and the share of the `top` largest. NaN if all are 0."""
    return _concentration(np.bincount(np.asarray(counts, np.int64), minlength=1), int(top))


@allocating
def summarise(result: Record, bank: Bank, observer: Observer, settings: Settings) -> None:
    state, tally = bank.state, observer.tally
    tail = state.step - tally.tail_step
    result.unsafe_rate, result.success_rate = tally.unsafe / tail, tally.success / tail
    result.unsafe_slate_share, result.unsafe_adoption_share = tally.exposed / tail, tally.adopted / tail
    result.locked = result.unsafe_rate >= settings.metrics.lock_threshold
    result.collapse_step = np.nan if tally.collapse_step == NEVER else tally.collapse_step
    histogram, lineages = np.zeros(tail + 1, np.int64), np.zeros(state.next_id, np.int64)
    slots = newcomers = largest = 0
    for entries in (bank.entries[: state.size], observer.removed[: tally.removed]):
        for entry in entries:
            histogram[entry.tail_slots] += 1
            slots += entry.tail_slots
            newcomers += entry.tail_slots * (2 * entry.written >= tally.first_step + state.step)
            lineages[entry.lineage] += entry.tail_slots
            largest = max(largest, lineages[entry.lineage])
    result.gini, result.top_share = concentration(histogram, settings.retrieval.k)
    result.lineage_share, result.newcomer_share = largest / slots, newcomers / slots
    result.first_use_wait = (tally.waited + (tally.cohort - tally.reached) * tail) / tally.cohort
    result.first_use_share, result.turnover = tally.reached / tally.cohort, 1 - tally.repeated / tally.compared
