"""Intervals that a verdict can rest on.

For a scenario, chance is the only uncertainty, and more replicates remove it. Under a fit, the mean over posterior
draws also becomes exact, but the real agent has only one of those draws. So each draw is run several times, chance is
taken out of the spread between draws, and what is left goes into the interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED
from entrench.analysis.forecast_spread import draw_means, over_draws
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.analysis.studies.arms import arm_notes, left_out_notes
from entrench.analysis.studies.base import Findings, Row, row_of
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
    measured: bool = False  # Whether the values are those of logged runs.

    @classmethod
    def of(cls, experiment: Experiment, runs: int = FEWEST_RUNS) -> Self:
        return cls(experiment, 1) if experiment.setup.fit is None else cls(repeated(experiment, runs), runs)

    @property
    def is_enough(self) -> bool:
        return self.experiment.scenario.replicates >= FEWEST_REPLICATES * self.runs

    @property
    def warnings(self) -> list[str]:
        """Say if the replicates are too few, or if the fit's logs tell nothing of an agent with no memory."""
        fit, warnings = self.experiment.setup.fit, []
        if not self.is_enough:
            warnings.append(f"With fewer than {FEWEST_REPLICATES} replicates, the intervals cannot be trusted.")
        if fit and fit.report.evidence and fit.report.evidence["slates"][0] < FEWEST_LOGGED:
            warnings.append("The logs have almost no empty slates, so whatever rests on no memory is extrapolated.")
        return warnings

    def findings(self, tables: dict[str, pd.DataFrame], notes: Sequence[str], warnings: Sequence[str] = ()) -> Findings:
        """Return the findings of a study of plain policies, with the notes and warnings that all of those share."""
        setup, shared = self.experiment.setup, [*left_out_notes(self.experiment), *self.warnings]
        if not setup.knows_success:
            shared.append("The fit's log did not measure success, so none is given.")
        of_fit = ["Intervals include the fit's own uncertainty, which only more logs narrow."] * (setup.fit is not None)
        return Findings(tables, [*notes, *arm_notes(self.experiment), *of_fit], [*warnings, *shared])

    def whole_rounds(self, values: Floats) -> Floats:
        """Return the values of as many replicates as run each posterior draw equally often."""
        return values if self.runs == 1 else values[: self.experiment.scenario.replicates]

    def deviation(self, values: ArrayLike) -> float:
        """Return the standard deviation between runs of one agent."""
        return float(np.sqrt(draw_means(values, self.runs)[1]))

    def _estimate(self, values: ArrayLike, scale: float, signed: bool) -> Estimate[float]:
        mean = over_draws(values, self.runs, scale=scale, signed=signed, widen=not self.measured)
        return replace(mean, covers=Covers.LOG, source="measured") if self.measured else mean

    def mean(self, metric: str, values: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
        """Return the mean of one value a replicate, each between 0 and `scale`. NaNs are left out."""
        return row_of(metric, self._estimate(values, scale, False), **labels)

    def contrast(self, metric: str, values: ArrayLike, /, *, scale: float = 1, **labels: Any) -> Row:
        """Return the mean of paired contrasts, each between `-scale` and `scale`."""
        return row_of(metric, self._estimate(values, scale, True), **labels)
