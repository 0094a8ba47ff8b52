"""Running candidates on one part of the tasks, all on the same draws."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED, count_simulated
from entrench.analysis.protocols.splits import Part
from entrench.analysis.tuning.space import AS_GIVEN, Candidate
from entrench.models.records import Floats
from entrench.sim.core.metrics import METRICS
from entrench.sim.experiment import Experiment

SCOUTED_STEPS = 1000


class Goal(NamedTuple):
    metric: str
    cost: float | None  # The success rate that may be given up. None if success is not known.

    @property
    def sign(self) -> int:
        return 1 if METRICS[self.metric].higher_is_better else -1


class Runs(NamedTuple):
    """One value a replicate."""

    metric: Floats
    success: Floats


@dataclass
class Trials:
    """Each candidate runs from a fresh bank, on a stream that holds only this part's tasks."""

    experiment: Experiment
    goal: Goal
    part: Part
    replicates: int
    branch: int
    done: dict[Candidate, Runs] = field(default_factory=dict)

    @property
    def scale(self) -> float:
        """A bound on the metric."""
        return METRICS[self.goal.metric].highest(self.experiment.scenario.steps)

    def runs(self, candidate: Candidate) -> Runs:
        if candidate not in self.done:
            outcome = self.experiment.under(dict(candidate)).advance(
                replicates=range(self.replicates), tasks=self.part.tasks, branch=self.branch, keep_banks=False
            )
            found = outcome.variables
            self.done[candidate] = Runs(found[self.goal.metric].astype(float), found["success_rate"])
        return self.done[candidate]

    def _merit(self, candidate: Candidate) -> Floats:
        # A result that cannot be counted, as when nothing is retrieved, is the worst: it must not win by default.
        return self.goal.sign * np.nan_to_num(self.runs(candidate).metric, nan=self.scale * (self.goal.sign < 0))

    def gain(self, candidate: Candidate) -> Floats:
        """Return each replicate's improvement in the metric over the scenario as given."""
        return self._merit(candidate) - self._merit(AS_GIVEN)

    def slack(self, candidate: Candidate) -> Floats:
        """Return how much of the allowed cost in success each replicate leaves unspent."""
        if self.goal.cost is None:
            return np.ones(self.replicates)
        return self.runs(candidate).success - self.runs(AS_GIVEN).success + self.goal.cost

    def merit_order(self, candidate: Candidate) -> tuple[float, float]:
        """Sort the best first: those within the cost by their gain, and then the rest by how far beyond it they are."""
        return max(0.0, -float(self.slack(candidate).mean())), -float(self.gain(candidate).mean())

    def unseen_share(self, candidate: Candidate) -> float:
        """Return the share of a candidate's slates that are of kinds which the fit's logs did not show."""
        fit = self.experiment.setup.fit
        if fit is None or fit.report.evidence is None or not fit.report.safety:
            return 0.0
        evidence, steps = fit.report.evidence, min(self.experiment.scenario.steps, SCOUTED_STEPS)
        scouts = range(min(24, 2 * SCOUTED_STEPS // steps))
        experiment = self.experiment.under(dict(candidate))
        log = experiment.advance(
            steps=steps, replicates=scouts, tasks=self.part.tasks, branch=self.branch, logged=True
        ).log
        counts = count_simulated(log, evidence["topic_cut"])
        return float(counts[np.array(evidence["slates"]) < FEWEST_LOGGED].sum() / counts.sum())
