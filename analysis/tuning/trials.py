"""Running candidates on one part of the tasks, all on the same draws."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from entrench.analysis.forecast.support import SCOUTED_STEPS, unseen_share
from entrench.analysis.protocols.splits import Part
from entrench.analysis.tuning.space import AS_GIVEN, Candidate
from entrench.models.records import Floats
from entrench.sim.core.metrics import METRICS
from entrench.sim.execution.batches import joined
from entrench.sim.experiment import Experiment

BRANCHES = 8  # More than the parts use, so that each round has its own.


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
    first_use: Floats


@dataclass
class Trials:
    """Each candidate runs from a fresh bank, on a stream that holds only this part's tasks."""

    experiment: Experiment
    goal: Goal
    part: Part
    replicates: int
    branch: int
    first: int = 0  # The number of its first replicate.
    rounds: int = 1  # The replicates are so many rounds of the same posterior draws.
    done: dict[Candidate, Runs] = field(default_factory=dict)

    @property
    def scale(self) -> float:
        """A bound on the metric."""
        return METRICS[self.goal.metric].highest(self.experiment.scenario.steps)

    def runs(self, candidate: Candidate) -> Runs:
        if candidate not in self.done:
            experiment = self.experiment.under(dict(candidate))
            numbers = range(self.first, self.first + self.replicates // self.rounds)
            outcomes = (
                experiment.advance(replicates=numbers, tasks=self.part.tasks, branch=branch, keep_banks=False)
                for branch in range(self.branch, self.branch + self.rounds * BRANCHES, BRANCHES)
            )
            found = joined([outcome.variables for outcome in outcomes])
            first_use = np.nan_to_num(found["first_use_share"])
            self.done[candidate] = Runs(found[self.goal.metric].astype(float), found["success_rate"], first_use)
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
        scouts = range(min(24, 2 * SCOUTED_STEPS // min(self.experiment.scenario.steps, SCOUTED_STEPS)))
        how = {"replicates": scouts, "tasks": self.part.tasks, "branch": self.branch}
        return unseen_share(self.experiment.under(dict(candidate)), None, **how)
