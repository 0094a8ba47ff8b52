"""What every study is made of: its subjects, its options, and tidy rows of estimates with 95% intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from entrench.analysis.stats.intervals import mean_and_bounds, proportion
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
    """One subject's results. Tables have label columns, `metric`, `value`, `low` and `high`.

    A row has the subject's source unless it gives its own, as a measured one must.
    """

    tables: dict[str, pd.DataFrame]
    notes: list[str] = field(default_factory=list)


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


def _row(metric: str, estimate: Iterable[Any], scale: float, labels: Row) -> Row:
    value, low, high = (scale * float(part) for part in estimate)
    return {**labels, "metric": metric, "value": value, "low": low, "high": high}


def mean_row(metric: str, values: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
    """The mean of one value a replicate, each between 0 and `scale`. NaNs are left out."""
    return _row(metric, mean_and_bounds(np.asarray(values, float) / scale), scale, labels)


def difference_row(metric: str, values: ArrayLike, control: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
    """The mean of `values - control`, paired by replicate. Each difference is between `-scale` and `scale`."""
    differences = (np.asarray(values, float) - np.asarray(control, float)) / scale
    return _row(metric, (2 * part - 1 for part in mean_and_bounds((differences + 1) / 2)), scale, labels)


def proportion_row(metric: str, flags: ArrayLike, /, **labels: Any) -> Row:
    """The share of replicates that are flagged, with an exact interval."""
    return _row(metric, proportion(xr.DataArray(np.asarray(flags, bool), dims="replicate")), 1, labels)


def shown(row: Any, form: str = ".2f") -> str:
    """Write a row's estimate as "0.31 (0.28 to 0.35)"."""
    if np.isnan(row["value"]):
        return "-"
    form = form.replace(".", "z.")  # No minus sign on a rounded zero.
    if np.isnan(row["low"]):
        return f"{row['value']:{form}}"
    return f"{row['value']:{form}} ({row['low']:{form}} to {row['high']:{form}})"


def select(table: pd.DataFrame, /, **labels: Any) -> pd.DataFrame:
    """Return the rows that have all these labels."""
    chosen = np.ones(len(table), bool)
    for name, label in labels.items():
        chosen &= (table[name] == label).to_numpy()
    return table[chosen]
