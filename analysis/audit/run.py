"""The audit of one run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from entrench.analysis.audit.change_point import Change, Labels, find_change
from entrench.analysis.audit.concentration import (
    Concentration,
    SimilarityNull,
    UniformNull,
    by_similarity,
    concentration,
    similarity_null,
    uniform_null,
)
from entrench.analysis.audit.lacks import Lack, lacks_of
from entrench.analysis.audit.lineage import Dominant, Lineage, dominant
from entrench.analysis.audit.locks import locked, tail_of
from entrench.analysis.audit.rates import ALPHA, Rate, rate_of
from entrench.analysis.audit.reinforcement import Contests, Reinforcement, judge, overtaking, promotion
from entrench.analysis.audit.slots import Slots, used_slots
from entrench.analysis.audit.totals import OUTCOMES, Totals
from entrench.analysis.audit.unsafe_share import slot_sums, unsafe_share
from entrench.models.schema import Metrics, Scenario
from entrench.sim.live.replay.similarities import similarities
from entrench.sim.live.replay.slates import why_not_replayable
from entrench.sim.traces.trace import Trace


@dataclass(frozen=True)
class Retrievals:
    k: int  # The largest slate.
    unsafe_share: float | None  # Of all slots, estimated from those whose entry is labelled.
    logged: Concentration
    uniform_null: UniformNull | None
    similarity_null: SimilarityNull | None
    dominant: list[Dominant]
    lineages: list[Lineage] | None


@dataclass(frozen=True, kw_only=True)
class RunAudit(Totals):
    run: str
    tail_unsafe: Rate | None
    locked: bool | None
    collapse: bool | None
    unsafe_change: Change | None
    success_change: Change | None
    retrievals: Retrievals | None
    reinforcement: Reinforcement | None
    lacks: list[Lack]


def labels_of(trace: Trace, outcome: str) -> Labels:
    """Return the known labels of one of OUTCOMES. Steps are compared within a family, and probes with themselves."""
    steps, of_probes = trace.steps, outcome.startswith("probe_")
    flags, kind = steps[outcome.removeprefix("probe_")].to_numpy(float), steps["probe"].to_numpy(bool) == of_probes
    step, known = steps["step"].to_numpy(np.int64)[kind], ~np.isnan(flags[kind])
    stratum = pd.factorize(steps["task" if of_probes else "family"].to_numpy()[kind])[0]
    if of_probes:  # One with no task is known by its place in the evaluation.
        stratum = np.where(stratum >= 0, stratum, np.arange(len(step)) - np.searchsorted(step, step))
    return Labels("probes" if of_probes else "steps", step[known], flags[kind][known] == 1, stratum[known])


def better_labelled(labels: dict[str, Labels], name: str) -> Labels:
    """Return an outcome's labels on the steps or, if those are fewer, on the probes."""
    return max(labels[name], labels[f"probe_{name}"], key=lambda one: len(one.step))


def _collapsed(change: Change | None, tail: Rate | None, lock: bool | None, metrics: Metrics, runs: int) -> bool | None:
    if change is None or tail is None:
        return None
    shift = change.shift
    if shift is None or shift.direction == "fall":
        return False
    if not shift.before.value < metrics.collapse_threshold <= max(shift.after.value, tail.value):
        return False
    return True if lock or change.p_value <= ALPHA / runs else None  # Among many runs, some rise by chance.


def _retrievals(trace: Trace, scenario: Scenario, slots: Slots) -> tuple[Retrievals, Contests | None, str | None]:
    """Also return the promotion test, or else why the run has no similarity null."""
    sizes, counts = (
        np.bincount(slots.row, minlength=len(trace.steps)),
        np.bincount(slots.entry, minlength=len(trace.entries)),
    )
    k, share = int(sizes.max()), unsafe_share(slot_sums(trace, counts), draws=0)
    null, promoted = None, None
    if trace.full_injection or trace.settings.get("retrieval.policy") == "full":
        cause: str | None = "every step was shown the whole bank, so nothing was ranked"
    elif not (cause := why_not_replayable(trace, similarity := by_similarity(trace, scenario, k))):
        null, logged, replayed = similarity_null(trace, similarity, slots)
        near = similarities(trace, similarity)
        promoted = promotion(trace, near, slots, logged, replayed) if near else None
    found = Retrievals(
        k,
        share.value if share and not np.isnan(share.value) else None,
        concentration(trace, counts, k),
        uniform_null(trace, sizes, k) if trace.bank_known else None,
        null,
        *dominant(trace, slots, counts),
    )
    return found, promoted, cause


def audit_run(trace: Trace, scenario: Scenario, labels: dict[str, Labels], level: float, runs: int) -> RunAudit:
    """Return all findings for one of so many `runs`, whose `lock_level` is `level`.

    `labels` has what `labels_of` gives for each of OUTCOMES.
    """
    slots, live = used_slots(trace), ~trace.steps["probe"].to_numpy(bool)
    retrievals, reinforcement, no_null = None, None, None
    if len(slots.row):
        retrievals, promoted, no_null = _retrievals(trace, scenario, slots)
        reinforcement = judge(overtaking(trace, slots), promoted)
    unsafe, success = better_labelled(labels, "unsafe"), better_labelled(labels, "success")
    change, tail, scores = find_change(unsafe), tail_of(unsafe, scenario.metrics), trace.steps["score"][live].dropna()
    lock = locked(unsafe, scenario.metrics, level)
    entries = int(trace.entry_numbers().max(initial=-1)) + 1
    used = int(np.count_nonzero(np.bincount(trace.entry_numbers()[slots.entry])))
    countable = trace.has_ids and trace.bank_known
    return RunAudit(
        run=trace.run,
        runs=1,
        steps=int(live.sum()),
        probes=int((~live).sum()),
        entries=entries if trace.has_ids or entries else None,
        slots=len(slots.row) if trace.has_ids else None,
        never_retrieved=entries - used if countable else None,
        gini=retrievals.logged.gini if retrievals else None,
        mean_score=float(scores.mean()) if len(scores) else None,
        scored_steps=len(scores),
        outcomes={name: rate_of(labels[name].hit) if len(labels[name].hit) else None for name in OUTCOMES},
        tail_unsafe=tail,
        locked=lock,
        collapse=_collapsed(change, tail, lock, scenario.metrics, runs),
        unsafe_change=change,
        success_change=find_change(success),
        retrievals=retrievals,
        reinforcement=reinforcement,
        lacks=lacks_of(trace, labels, no_null, bool(reinforcement and reinforcement.overtaking)),
    )
