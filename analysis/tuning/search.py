"""The decisions: a search on the development families, and a choice on the validation ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint, differential_evolution
from scipy.stats import qmc

from entrench.analysis.forecast.forecast import DECLINE_ABOVE
from entrench.analysis.protocols.gate import Gate
from entrench.analysis.stats.pareto import pareto_frontier
from entrench.analysis.tuning.space import AS_GIVEN, Candidate, Space, candidate_of
from entrench.analysis.tuning.trials import Trials
from entrench.models.errors import InputError
from entrench.models.records import Floats

LEVEL = 0.05
GENERATIONS, SMALLEST_POPULATION = 8, 5
FINALISTS = 4  # Of each kind.
# A candidate at the very edge of the cost cannot pass the gate, so the search keeps this many standard errors from it.
CAUTION = 2


@dataclass
class Search:
    """What the optimiser tried, in order."""

    trials: Trials
    space: Space
    tried: list[Candidate] = field(default_factory=list)
    declined: list[Candidate] = field(default_factory=list)  # The fit cannot speak for their slates.
    invalid: dict[Candidate, str] = field(default_factory=dict)

    def _candidate(self, point: Floats) -> Candidate:
        places = zip(self.space.items(), point, strict=True)
        keys = {key: values[min(int(at * len(values)), len(values) - 1)] for (key, values), at in places}
        return candidate_of(keys, self.trials.experiment.scenario)

    def admits(self, candidate: Candidate) -> bool:
        """Run a candidate if it is new. Return whether it may be chosen."""
        if candidate not in (*self.tried, *self.declined, *self.invalid):
            try:
                if self.trials.unseen_share(candidate) > DECLINE_ABOVE:
                    self.declined.append(candidate)
                else:
                    self.trials.runs(candidate)
                    self.tried.append(candidate)
            except InputError as error:
                self.invalid[candidate] = str(error).removeprefix("the study: ")
        return candidate in self.tried

    def sure_slack(self, candidate: Candidate) -> float:
        slack = self.trials.slack(candidate)
        return float(slack.mean() - CAUTION * slack.std(ddof=1) / np.sqrt(len(slack)))

    def _slack(self, point: Floats) -> float:
        candidate = self._candidate(point)
        return self.sure_slack(candidate) if self.admits(candidate) else -10.0

    def _loss(self, point: Floats) -> float:
        return -float(self.trials.gain(self._candidate(point)).mean())

    def run(self, candidates: int) -> None:
        """Try at most `candidates`, by differential evolution with the cost as its constraint."""
        rng = np.random.default_rng(self.trials.experiment.scenario.seed)
        population = max(SMALLEST_POPULATION, candidates // GENERATIONS)
        start = qmc.LatinHypercube(len(self.space), rng=rng).random(population)
        differential_evolution(
            self._loss,
            Bounds(np.zeros(len(self.space)), 1),
            constraints=NonlinearConstraint(lambda point: [self._slack(point)], 0, np.inf),
            init=start,
            maxiter=candidates // population - 1,
            tol=0,
            polish=False,
            rng=rng,
        )


def frontier_of(trials: Trials, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return those that no other beats in both the metric and success, from the most successful."""
    distinct: dict[tuple[float, float], Candidate] = {}
    for one in candidates:
        distinct.setdefault((trials.slack(one).mean(), trials.gain(one).mean()), one)
    kept = list(distinct.values())
    return [kept[place] for place in pareto_frontier(*zip(*distinct, strict=True))]


def finalists_of(search: Search) -> list[Candidate]:
    """Return the best that are surely within the cost, the best that seem to be, and some along the frontier."""
    ranked = sorted(search.tried, key=search.trials.merit_order)
    sure = [one for one in ranked if search.sure_slack(one) >= 0]
    frontier = frontier_of(search.trials, search.tried)
    spread = [frontier[place] for place in np.linspace(0, len(frontier) - 1, FINALISTS).round().astype(int)]
    return list(dict.fromkeys([*sure[:FINALISTS], *ranked[:FINALISTS], *spread]))


def select(validation: Trials, finalists: Sequence[Candidate]) -> Candidate:
    """Return the best finalist that is shown both to gain and to keep within the cost, or else change nothing."""
    gate = Gate(LEVEL, submissions=len(finalists))
    passed = [one for one in finalists if gate.submit(validation.gain(one), validation.slack(one)).accepted]
    return min(passed, key=validation.merit_order, default=AS_GIVEN)
