"""Intervals that a verdict can rest on.

For a scenario, chance is the only uncertainty, and more replicates remove it. Under a fit, the mean over posterior
draws also becomes exact, but the real agent has only one of those draws. So each draw is run several times, chance is
taken out of the spread between draws, and what is left goes into the interval.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from entrench.analysis.forecast.support import FEWEST_LOGGED
from entrench.analysis.forecast_spread import without_chance
from entrench.analysis.stats.intervals import TAIL
from entrench.analysis.studies.base import Row, difference_row, mean_row
from entrench.models.records import Floats
from entrench.sim.execution.repeats import FEWEST_RUNS
from entrench.sim.experiment import Experiment

FEWEST_REPLICATES = 10  # Runs often end at one of two extremes, and Student's interval cannot be trusted on fewer.


def repeated(experiment: Experiment, runs: int) -> Experiment:
    """Return `runs` rounds of these replicates: the same posterior draws each round, on new tapes."""
    return replace(experiment, setup=experiment.setup.repeated(runs)).under(
        {"replicates": experiment.scenario.replicates * runs}
    )


@dataclass(frozen=True)
class Sample:
    """Run arms in `experiment`, and summarise their per-replicate arrays here."""

    experiment: Experiment
    runs: int  # Under each posterior draw.

    @classmethod
    def of(cls, experiment: Experiment, runs: int = FEWEST_RUNS) -> Self:
        return cls(experiment, 1) if experiment.setup.fit is None else cls(repeated(experiment, runs), runs)

    @property
    def is_enough(self) -> bool:
        return self.experiment.scenario.replicates >= FEWEST_REPLICATES * self.runs

    @property
    def fit_notes(self) -> list[str]:
        if (fit := self.experiment.setup.fit) is None:
            return []
        notes = ["Intervals include the fit's own uncertainty, which only more logs narrow."]
        if fit.report.evidence and fit.report.evidence["slates"][0] < FEWEST_LOGGED:
            notes.append("The logs have almost no empty slates, so whatever rests on no memory is extrapolated.")
        return notes

    @property
    def notes(self) -> list[str]:
        lacking = (
            [] if self.experiment.setup.knows_success else ["The fit's log did not measure success, so none is given."]
        )
        return self.fit_notes + lacking

    def _by_draw(self, values: ArrayLike) -> tuple[Floats, float]:
        """Return each draw's mean, and the variance of one run about it. NaNs are left out."""
        rounds = np.ma.masked_invalid(np.asarray(values, float).reshape(self.runs, -1))
        spread = rounds.var(axis=0, ddof=1).mean() if self.runs > 1 else rounds.var(ddof=1)
        return rounds.mean(axis=0).compressed(), float(np.ma.filled(spread, np.nan))

    def deviation(self, values: ArrayLike) -> float:
        """Return the standard deviation between runs of one agent."""
        return float(np.sqrt(self._by_draw(values)[1]))

    def _widened(self, row: Row, means: Floats, variance: float, least: float, most: float) -> Row:
        if self.runs == 1 or len(means) < 2 or not means.var() > 0:
            return row
        total, chance = means.var(ddof=1), np.nan_to_num(variance) / self.runs
        from_draws = without_chance(total, chance, len(means))
        # The usual quantiles of a few dozen draws would hold a further draw only nine times in ten.
        reach = (np.quantile(means, [TAIL, 1 - TAIL], method="weibull") - row["value"]) * np.sqrt(from_draws / total)
        below, above = np.hypot(reach, [row["value"] - row["low"], row["high"] - row["value"]])
        return row | {"low": max(least, row["value"] - below), "high": min(most, row["value"] + above)}

    def mean(self, metric: str, values: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
        """As `mean_row`."""
        means, variance = self._by_draw(values)
        return self._widened(mean_row(metric, means, scale=scale, **labels), means, variance, 0, scale)

    def contrast(self, metric: str, values: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
        """The mean of paired contrasts, each between `-scale` and `scale`."""
        means, variance = self._by_draw(values)
        return self._widened(difference_row(metric, means, 0, scale=scale, **labels), means, variance, -scale, scale)
