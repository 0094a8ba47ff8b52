"""What a step's outcome says about a prediction, given the standard deviation of the noise on that prediction."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_ndtr, roots_hermitenorm

Floats: TypeAlias = NDArray[np.float64]

DELTA = 1e-3  # The step of finite differences.
NODES, WEIGHTS = roots_hermitenorm(16)
TINY = 1e-300  # Keeps the logarithm of an impossible outcome finite, so that an optimiser can back away from it.


@dataclass(frozen=True)
class Outcomes:
    """For each step, either a reading of `prediction + noise * z` or an action drawn with that as its logit.

    A reading lies between `lower` and `upper`, which are equal if it is exact and NaN if there is none. An `action`
    is 1 or 0 if it is known. In between, it is the probability that the evidence would give it at even prior odds.
    `blur` is each prediction's own standard deviation, which adds to the noise, and `scale` multiplies the noise.
    `mistakes` are the rates of misses and false alarms behind the actions that are not known.
    """

    lower: Floats
    upper: Floats
    action: Floats
    blur: Floats
    scale: Floats
    mistakes: tuple[float, float] = 0, 0

    @classmethod
    def of_actions(cls, action: Floats) -> Self:
        unread = np.full(len(action), np.nan)
        return cls(unread, unread, action, np.zeros(len(action)), np.ones(len(action)))

    @property
    def exact(self) -> NDArray[np.bool_]:
        return np.equal(self.lower, self.upper)

    @property
    def telling(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.lower) | (self.action != 0.5))

    def take(self, rows: NDArray[np.bool_ | np.intp]) -> Self:
        return replace(self, **{name: own[rows] for name, own in vars(self).items() if name != "mistakes"})

    def spread(self, noise: float) -> Floats:
        return np.asarray(np.hypot(noise * self.scale, self.blur))

    def log_likelihood(self, prediction: Floats, noise: float) -> Floats:
        result, spread = np.zeros(len(prediction)), self.spread(noise)
        if (rows := self.exact).any():
            result[rows] = -0.5 * ((self.lower[rows] - prediction[rows]) / spread[rows]) ** 2 - np.log(spread[rows])
        if (rows := self.lower < self.upper).any():
            lower, upper = ((bound[rows] - prediction[rows]) / spread[rows] for bound in (self.lower, self.upper))
            result[rows] = _log_normal_mass(lower, upper)
        if (rows := np.isnan(self.lower) & (self.action != 0.5)).any():
            sure = 2 * self.action[rows] - 1
            likelier = chance(np.sign(sure) * prediction[rows], spread[rows])
            result[rows] = np.log((1 - abs(sure)) / 2 + abs(sure) * likelier + TINY)
        return result

    def expand(self, prediction: Floats, noise: float) -> tuple[Floats, Floats, Floats]:
        """Return each step's log likelihood, its slope in the prediction, and its information, which is at least 0."""
        step = DELTA * (noise or 1)
        low, mid, high = (self.log_likelihood(prediction + shift, noise) for shift in (-step, 0, step))
        information = ((2 * mid - low - high) / step**2).clip(0)
        if any(self.mistakes):
            # A label that may be wrong can bend the likelihood upwards. Leaving those bends out would overstate what
            # the labels tell, several times over where the act is rare, so they get their expected information.
            rows, (miss, false_alarm) = np.isnan(self.lower) & (self.action != 0.5), self.mistakes
            below, above = (chance(prediction[rows] + shift, self.spread(noise)[rows]) for shift in (-step, step))
            flagged = false_alarm + (1 - miss - false_alarm) * (below + above) / 2
            slope = (1 - miss - false_alarm) * (above - below) / (2 * step)
            information[rows] = slope**2 / (flagged * (1 - flagged) + TINY)
        return mid, (high - low) / (2 * step), information


def censored(lower: Floats, upper: Floats, bottom: float, top: float) -> tuple[Floats, Floats]:
    """Open the bounds that reach an end of the scale: a clipped reading could have been anything beyond it."""
    return (
        np.where(lower <= bottom, -np.inf, np.minimum(lower, top)),
        np.where(upper >= top, np.inf, np.maximum(upper, bottom)),
    )


def _log_normal_mass(lower: Floats, upper: Floats) -> Floats:
    mirrored = lower > 0  # The distribution function keeps its precision only in the left tail.
    near, far = log_ndtr(np.where(mirrored, -lower, upper)), log_ndtr(np.where(mirrored, -upper, lower))
    return np.asarray(near + np.log(-np.expm1(far - near)))


def chance(logit: Floats, noise: Floats) -> Floats:
    """Return the probability of an action whose logit has normal noise."""
    if not noise.any():
        return expit(logit)
    return np.asarray(expit(logit[:, None] + noise[:, None] * NODES) @ (WEIGHTS / WEIGHTS.sum()))
