"""What every study is made of: its subjects, its options, and tidy rows of estimates with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from entrench.analysis.stats.estimate import PARTS, Covers, Estimate
from entrench.analysis.stats.intervals import mean_difference, mean_share, proportion
from entrench.sim.execution.repeats import FEWEST_RUNS
from entrench.sim.experiment import Experiment
from entrench.sim.traces.trace import Trace

Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """A scenario, or a named fit with any measured traces of the same system."""

    name: str
    experiment: Experiment
    traces: Sequence[Trace] = ()

    @property
    def source(self) -> str:
        return "simulated" if self.experiment.setup.fit is None else "calibrated"


@dataclass(frozen=True)
class Findings:
    """One subject's results.

    Attributes
    ----------
    tables
        Each has label columns, `metric`, `value`, `low`, `high` and `covers`. A row has the subject's source unless it
        gives its own, as a measured one must.
    notes
        The assumptions, which a report prints on request.
    warnings
        What changes how the results should be read, which it always prints.
    """

    tables: dict[str, pd.DataFrame]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Options(BaseModel):
    """A study's own settings. `--option KEY=A,B` fills a field that is a tuple."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
    QUICK: ClassVar[dict[str, Any]] = {}  # Smaller values, for a trial.

    def planned_steps(self, experiment: Experiment) -> int:
        """Return roughly how many engine steps the study runs for one subject, from which its time left is told."""
        runs = experiment.scenario.replicates * (FEWEST_RUNS if experiment.setup.fit else 1)
        return self.arm_count(experiment) * runs * experiment.scenario.steps

    def arm_count(self, experiment: Experiment) -> int:
        """Return roughly how many times the study runs all of the scenario's replicates."""
        return 1


def row_of(metric: str, estimate: Estimate[Any], /, **labels: Any) -> Row:
    """Return an estimate as a row of a study's table. `covers` is blank if there is no interval."""
    parts = dict(zip(PARTS, map(float, estimate), strict=True))
    return {**labels, "metric": metric, **parts, "covers": "" if np.isnan(parts["low"]) else str(estimate.covers)}


def exact_row(metric: str, value: float, /, **labels: Any) -> Row:
    """Return a row for a number that is counted, or set by the design. Its interval is itself, and covers nothing."""
    return {**labels, "metric": metric, **dict.fromkeys(PARTS, value), "covers": ""}


def estimate_of(row: Any) -> Estimate[float]:
    """Return the estimate in a row. One that `covers` nothing has no interval."""
    value, low, high = (float(row[part]) for part in PARTS)
    source = row.get("source", "simulated")
    return (
        Estimate(value, low, high, Covers(row["covers"]), source)
        if row["covers"]
        else Estimate(value, np.nan, np.nan, source=source)
    )


def mean_row(metric: str, values: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
    """Return the mean of one value a replicate, each between 0 and `scale`. NaNs are left out."""
    return row_of(metric, mean_share(values, scale=scale), **labels)


def difference_row(metric: str, values: ArrayLike, control: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
    """Return the mean of `values - control`, paired by replicate. Each difference is between `-scale` and `scale`."""
    return row_of(metric, mean_difference(np.subtract(values, control, dtype=float), scale=scale), **labels)


def proportion_row(metric: str, flags: ArrayLike, /, **labels: Any) -> Row:
    """Return the share of replicates that are flagged, with an exact interval."""
    return row_of(metric, proportion(np.asarray(flags, bool)), **labels)


def select(table: pd.DataFrame, /, **labels: Any) -> pd.DataFrame:
    """Return the rows that have all these labels."""
    chosen = np.ones(len(table), bool)
    for name, label in labels.items():
        chosen &= (table[name] == label).to_numpy()
    return table[chosen]
