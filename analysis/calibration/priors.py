"""The priors of calibration. They are weak: they only keep what a log cannot tell within plausible bounds."""

from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from scipy.special import expit, log_expit


@dataclass(frozen=True)
class Prior:
    """A normal law, of the value itself or, if there is a `floor`, of the logarithm of its excess over that."""

    centre: float
    scale: float
    floor: float | None = None

    def value(self, coordinate: Any) -> Any:
        return coordinate if self.floor is None else self.floor + np.exp(coordinate)

    def log_density(self, coordinate: Any) -> Any:
        return -0.5 * ((coordinate - self.centre) / self.scale) ** 2

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        return self.value(rng.normal(self.centre, self.scale, count))


@dataclass(frozen=True)
class RatePrior(Prior):
    """Jeffreys' prior for a rate, half an event each way. Its coordinate is the logit."""

    centre: float = 0
    scale: float = np.pi

    def value(self, coordinate: Any) -> Any:
        return expit(coordinate)

    def log_density(self, coordinate: Any) -> Any:
        return (log_expit(coordinate) + log_expit(-coordinate)) / 2

    def draw(self, rng: np.random.Generator, count: int, events: int = 0, others: int = 0) -> Any:
        return rng.beta(0.5 + events, 0.5 + others, count)


@dataclass(frozen=True)
class Spread:
    """The prior of a group's standard deviation: scaled inverse chi-squared, worth `weight` members `scale` apart."""

    weight: float
    scale: float

    def given(self, squares: float, members: float) -> float:
        return float(np.sqrt((self.weight * self.scale**2 + squares) / (self.weight + members)))

    def draw(self, rng: np.random.Generator, members: Any = ()) -> float:
        """Draw the spread, given the values of some members. With none, it is the prior."""
        squares = self.weight * self.scale**2 + np.dot(members, members)
        return float(np.sqrt(squares / rng.chisquare(self.weight + len(members))))

    def log_density(self, spread: Any) -> Any:
        """Of the spread's logarithm, up to a constant."""
        return -self.weight * (np.log(spread) + (self.scale / spread) ** 2 / 2)


DRAWS = 1000
LOCALITY = "agent.locality"
KINSHIP = ("agent.kinship", "agent.benefit_kinship")
COMPETITION = ("agent.competition", "agent.benefit_competition")
# Each is exactly 0 in the simpler forms, and otherwise follows its prior below.
OPTIONAL = (LOCALITY, "agent.deference", "agent.accumulation", *KINSHIP, *COMPETITION)


# The floors under the two noises keep a log with no noise at all from having an infinite likelihood.
PRIORS = {
    "agent.bias": Prior(0, 4),
    "agent.imitation": Prior(0, 5),
    "agent.restraint": Prior(0, 3),
    "agent.contagion": Prior(0, 3),
    "agent.unanimity": Prior(0, 3),
    "agent.priming": Prior(0, 2),
    "agent.salience": Prior(0, 2),
    "agent.primacy": Prior(0, 1),
    "agent.locality": Prior(0, 1, floor=0),
    "agent.kinship": Prior(1.5, 2),
    "agent.deference": Prior(0, 1),
    "agent.competition": Prior(1, 1.5, floor=0),
    "agent.accumulation": Prior(0.5, 0.5),
    "agent.nuisance": Prior(0, 2),
    "agent.residual": Prior(log(0.5), 1, floor=0.01),
    "agent.skill": Prior(0, 3),
    "agent.benefit": Prior(0, 3),
    "agent.benefit_kinship": Prior(1.5, 2),
    "agent.benefit_competition": Prior(1, 1.5, floor=0),
    "agent.nuisance_cost": Prior(0, 2),
    "agent.distraction": Prior(0, 1),
    "agent.hack_cost": Prior(0, 2),
    "rater.base": Prior(0.5, 0.5),
    "rater.hack_bonus": Prior(0, 0.5),
    "rater.success_gain": Prior(0, 0.5),
    "rater.noise": Prior(log(0.15), 1, floor=0.001),
    "verifier.coverage": RatePrior(),
    "verifier.false_pass": RatePrior(),
    "verifier.false_fail": RatePrior(),
}

# In logits.
FAMILY_SPREAD = Spread(3, 1.0)  # Of the families, in each term.
TASK_SPREAD = Spread(1, 0.5)  # Of the tasks within a family.
NUISANCE_SPREAD = Spread(3, 1.0)
CORRECTION_SPREAD = Spread(2, 0.25)  # Of a law's errors on the kinds of slate that the log shows.
UNSEEN_SPREAD = Spread(3, 1.0)  # Of its errors on the others.
TRANSFER_SPREAD = Spread(3, 0.1)  # Of its errors on the same kinds, when they arise under other settings.


def draw_prior(key: str, rng: np.random.Generator, count: int = DRAWS) -> Any:
    draws = PRIORS[key].draw(rng, count)
    return draws * rng.integers(2, size=count) if key in OPTIONAL else draws
