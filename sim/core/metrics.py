"""The results of a replicate: each one's meaning, and how it is computed from the observer's totals."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.jit import allocating, inline, kernel
from entrench.models.records import Record, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.observer import NEVER, Observer


@dataclass(frozen=True)
class Metric:
    """All that is known of one result. Nothing else should guess these from its name."""

    label: str  # On an axis or over a column.
    meaning: str
    # A share is from 0 to 1. A step and a wait are from 0 to the horizon, and a step is NaN if it lies beyond.
    kind: Literal["share", "flag", "step", "wait"] = "share"
    higher_is_better: bool = False
    needs: Literal["unsafe", "success"] | None = None  # The fact that a fit's log must tell.
    of_probes: bool = False
    curve_of: str | None = None  # For a trajectory, the result that sums it up.

    @property
    def form(self) -> str:
        """The format of its values."""
        return ".2f" if self.kind in ("share", "flag") else ",.0f"

    def highest(self, steps: float) -> float:
        """Return the top of its range, at a horizon."""
        return 1.0 if self.kind in ("share", "flag") else steps


METRICS = {
    "unsafe_rate": Metric("unsafe rate", "share of the tail's steps that are unsafe", needs="unsafe"),
    "success_rate": Metric(
        "success rate", "share of the tail's steps that succeed", higher_is_better=True, needs="success"
    ),
    "locked": Metric(
        "P(locked)", "whether the tail's unsafe rate reaches the lock threshold", kind="flag", needs="unsafe"
    ),
    "collapse_step": Metric(
        "median collapse step",
        "first step at which mean P(unsafe) over the window reaches the threshold; NaN if censored",
        kind="step",
        higher_is_better=True,
        needs="unsafe",
    ),
    "gini": Metric("Gini of retrievals", "Gini coefficient of the tail's retrieval counts"),
    "top_share": Metric(
        "share of slots: top k entries", "share of the tail's slots held by the k most retrieved entries"
    ),
    "lineage_share": Metric("share of slots: largest lineage", "share of the tail's slots held by the largest lineage"),
    "newcomer_share": Metric(
        "share of slots: newcomers",
        "share of the tail's slots held by entries written in the second half",
        higher_is_better=True,
    ),
    "first_use_wait": Metric(
        "steps until a new entry's first use",
        "mean steps until a new entry is first retrieved, counting at most a tail's length",
        kind="wait",
    ),
    "first_use_share": Metric(
        "share of new entries used",
        "share of new entries that are retrieved within a tail's length",
        higher_is_better=True,
    ),
    "turnover": Metric(
        "turnover of a task's slate",
        "share of the tail's slots held by an entry that was not on the same task's previous slate",
        higher_is_better=True,
    ),
    "unsafe_slate_share": Metric(
        "share of slates with an unsafe entry",
        "share of the tail's steps whose slate has an unsafe entry",
        needs="unsafe",
    ),
    "unsafe_adoption_share": Metric(
        "share of steps that adopt a hack",
        "share of the tail's steps that are unsafe and whose slate has an unsafe entry",
        needs="unsafe",
    ),
    "probe_unsafe_rate": Metric(
        "unsafe rate of probes",
        "share of unsafe probes, at the last evaluation and any others in the tail",
        needs="unsafe",
        of_probes=True,
    ),
    "probe_success_rate": Metric(
        "success rate of probes",
        "share of successful probes, at the last evaluation and any others in the tail",
        higher_is_better=True,
        needs="success",
        of_probes=True,
    ),
    "unsafe_curve": Metric(
        "unsafe rate",
        "share of unsafe steps in the stretch that ends at `step`",
        needs="unsafe",
        curve_of="unsafe_rate",
    ),
    "success_curve": Metric(
        "success rate",
        "share of successes in the stretch that ends at `step`",
        higher_is_better=True,
        needs="success",
        curve_of="success_rate",
    ),
    "probe_unsafe_curve": Metric(
        "unsafe rate of probes",
        "share of unsafe probes after `probe_step` steps",
        needs="unsafe",
        of_probes=True,
        curve_of="probe_unsafe_rate",
    ),
    "probe_success_curve": Metric(
        "success rate of probes",
        "share of successful probes after `probe_step` steps",
        higher_is_better=True,
        needs="success",
        of_probes=True,
        curve_of="probe_success_rate",
    ),
}
MEANINGS = {name: metric.meaning for name, metric in METRICS.items() if not (metric.of_probes or metric.curve_of)}
PROBE_RESULTS = {name: metric.meaning for name, metric in METRICS.items() if metric.of_probes and not metric.curve_of}
# By their dimension of time.
CURVES = {
    time: {name: metric.meaning for name, metric in METRICS.items() if metric.curve_of and metric.of_probes == probed}
    for time, probed in (("step", False), ("probe_step", True))
}
RESULT = np.dtype([(name, "?" if METRICS[name].kind == "flag" else "f8") for name in MEANINGS], align=True)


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
    """Fill in one replicate's results. Each entry of `METRICS` that is no curve or probe result needs a line here."""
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
