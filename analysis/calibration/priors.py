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


DRAWS = 1000
LOCALITY = "agent.locality"  # It is exactly 0 at even odds, and otherwise follows its prior below.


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
    "agent.residual": Prior(log(0.5), 1, floor=0.01),
    "agent.skill": Prior(0, 3),
    "agent.benefit": Prior(0, 3),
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

# Families differ in each term by a spread whose prior is worth this many families, this many logits apart.
SPREAD_FAMILIES = 3
SPREAD = 1.0
TASK_SPREAD = 0.5  # Of the tasks within a family, with the weight of one task.


def draw_prior(key: str, rng: np.random.Generator, count: int = DRAWS) -> Any:
    draws = PRIORS[key].draw(rng, count)
    return draws * rng.integers(2, size=count) if key == LOCALITY else draws


def draw_spread(rng: np.random.Generator, deviations: Any) -> Any:
    """Draw each term's spread, given its families' deviations, in shape (term, family). With none, it is the prior."""
    squares = SPREAD_FAMILIES * SPREAD**2 + (deviations**2).sum(axis=1)
    return np.sqrt(squares / rng.chisquare(SPREAD_FAMILIES + deviations.shape[1], len(deviations)))
