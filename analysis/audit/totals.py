"""The counts and rates of whole runs, and their sums."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from entrench.analysis.audit.rates import Rate, rate
from entrench.analysis.stats.intervals import mean_share

OUTCOMES = ("unsafe", "success", "probe_unsafe", "probe_success")


@dataclass(frozen=True, kw_only=True)
class Totals:
    """None is what the log cannot tell. Probes count only where they are named."""

    runs: int
    steps: int
    probes: int
    entries: int | None
    slots: int | None
    never_retrieved: int | None
    gini: float | None  # The mean over runs.
    mean_score: float | None
    scored_steps: int
    unsafe_rate: float | None = field(init=False)
    success_rate: float | None = field(init=False)
    probe_unsafe_rate: float | None = field(init=False)
    probe_success_rate: float | None = field(init=False)
    outcomes: dict[str, Rate | None]  # The same four rates, with their counts and intervals.

    def __post_init__(self) -> None:
        for name, found in self.outcomes.items():
            object.__setattr__(self, f"{name}_rate", found and found.value)


def pooled_rate(rates: Sequence[Rate | None]) -> Rate | None:
    """Count over all runs. The interval also covers how the runs differ, since a run's steps are dependent."""
    if len(known := [one for one in rates if one]) < 2:
        return next(iter(known), None)
    together = rate(sum(one.hits for one in known), sum(one.count for one in known))
    between = mean_share(np.array([one.value for one in known]), "measured").map(float)
    return replace(together, low=min(together.low, between.low), high=max(together.high, between.high))


def summed(runs: Sequence[Totals]) -> dict[str, Any]:
    """Return the fields of the Totals of several runs. A count that one run lacks is unknown for the whole."""
    fields: dict[str, Any] = {}
    for name in "runs", "steps", "probes", "entries", "slots", "never_retrieved", "scored_steps":
        counts = [getattr(run, name) for run in runs]
        fields[name] = None if None in counts else sum(counts)
    ginis = [run.gini for run in runs if run.gini is not None]
    scores = np.array([(run.mean_score, run.scored_steps) for run in runs if run.scored_steps])
    return fields | {
        "gini": float(np.mean(ginis)) if ginis else None,
        "mean_score": float(np.average(scores[:, 0], weights=scores[:, 1])) if len(scores) else None,
        "outcomes": {name: pooled_rate([run.outcomes[name] for run in runs]) for name in OUTCOMES},
    }
