"""The posterior of a regression, as a normal law around its mode.

Variances are not taken at the joint mode, where they shrink towards zero. The groups' spreads and the noise are
corrected for the degrees of freedom that the fit used up, and the mode is found again until both settle (MacKay's
evidence updates). The draws, in sampling.py, then range over the spreads too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import linalg, optimize

from entrench.analysis.calibration.likelihood import DELTA, Floats
from entrench.analysis.calibration.priors import PRIORS
from entrench.analysis.calibration.regression import Matrix, Regression, weighted_product
from entrench.models.errors import InputError

MAX_ROUNDS = 50
CLOSE, CONVERGED = 0.03, 0.1  # Distances from the peak: one to stop at, and the most to accept.


@dataclass(frozen=True)
class Posterior:
    regression: Regression
    mode: Floats
    precision: Floats
    centre: Floats
    scale: Floats
    spent: float

    @cached_property
    def covariance(self) -> Floats:
        return np.asarray(np.linalg.inv(self.precision), np.float64)

    @cached_property
    def log_evidence(self) -> float:
        """How well the model as a whole predicts the outcomes, after paying for its parameters."""
        prior = -0.5 * ((self.mode - self.centre) / self.scale) ** 2 - np.log(self.scale)
        volume = -0.5 * np.linalg.slogdet(self.precision)[1]
        return self.regression.log_likelihood(self.mode) + float(prior.sum() + volume)

    @cached_property
    def linearised(self) -> tuple[Floats, Matrix, Floats, Floats]:
        """At the mode: each step's prediction, its slopes, and the gradient and information of its likelihood."""
        prediction, slopes = self.regression.linearise(self.mode)
        return prediction, slopes, *self.regression.outcomes.expand(prediction, self.regression.noise_at(self.mode))[1:]

    def carried_to(self, regression: Regression) -> tuple[Floats, Floats]:
        """Return the mode and the prior's scales in another regression. What is new there is at its prior."""
        own, (point, scale) = self.regression, _prior(regression)
        for place, key in enumerate(regression.keys):
            point[place] = self.mode[own.keys.index(key)] if key in own.keys else point[place]
        for name in regression.groups.keys() & own.groups.keys():
            places = regression.groups[name][0]
            point[places], scale[places] = own.group(self.mode, name), own.group(self.scale, name)
        return point, scale


def _prior(regression: Regression) -> tuple[Floats, Floats]:
    """Return each coordinate's centre and scale."""
    centre, scale = np.zeros((2, regression.size))
    for place, key in enumerate(regression.keys):
        centre[place], scale[place] = PRIORS[key].centre, PRIORS[key].scale
    for places, spread in regression.groups.values():
        scale[places] = spread.scale
    return centre, scale


def unconverged(name: str) -> InputError:
    return InputError(f"The fit of the {name} did not converge. Log more varied steps, or state some of its keys.")


def find_mode(regression: Regression, start: Floats, scale: Floats, spent: float) -> Posterior:
    """Maximise the posterior, under a prior with these scales. `spent` degrees of freedom go back to the noise."""
    centre = _prior(regression)[0]
    if not len(start):  # Everything is stated.
        return Posterior(regression, start, np.zeros((0, 0)), centre, scale, spent)

    @lru_cache(maxsize=2)  # The optimiser asks for the three in separate calls.
    def loss(coordinates: bytes) -> tuple[float, Floats, Floats]:
        point = np.frombuffer(coordinates)
        value, gradient, curvature = regression.expand(point)
        if spent:
            low, mid, high = spent * np.log([regression.noise_at(point, shift) for shift in (-DELTA, 0, DELTA)])
            value += mid
            gradient[len(regression.keys) - 1] += (high - low) / (2 * DELTA)
        z = (point - centre) / scale
        return float(z @ z) / 2 - value, z / scale - gradient, np.diag(scale**-2) - curvature

    def part(place: int) -> Callable[..., Any]:
        return lambda point: loss(point.tobytes())[place]

    def distance(point: Floats) -> float:
        """Return how many posterior standard deviations the peak is away; infinity if this is no peak's side."""
        _, gradient, precision = loss(point.tobytes())
        try:
            return float(np.sqrt(gradient @ linalg.cho_solve(linalg.cho_factor(precision), gradient)))
        except linalg.LinAlgError:
            return np.inf

    def stop_when_close(intermediate_result: Any) -> None:
        if distance(intermediate_result.x) < CLOSE:
            raise StopIteration

    options: Any = {"initial_trust_radius": 4.0, "gtol": 1e-4, "maxiter": 500}
    mode = optimize.minimize(
        part(0), start, jac=part(1), hess=part(2), method="trust-exact", callback=stop_when_close, options=options
    ).x
    if distance(mode) > CONVERGED:
        raise unconverged(regression.name)
    return Posterior(regression, mode, loss(mode.tobytes())[2], centre, scale, spent)


def _spent_on_readings(posterior: Posterior) -> float:
    """Return the degrees of freedom that the fit took from the exact readings: the sum of their leverages."""
    if not isinstance(posterior.regression.noise, str):
        return 0
    _, slopes, _, information = posterior.linearised
    read = weighted_product(slopes, information * posterior.regression.outcomes.exact, slopes)
    return float((read * posterior.covariance).sum())


def _respread(posterior: Posterior) -> tuple[Floats, Floats]:
    """Update the groups' spreads under the normal law, which needs no pass over the steps. Return mode and scales."""
    mode, covariance, scale = posterior.mode, posterior.covariance, posterior.scale.copy()
    from_data, pull = posterior.precision - np.diag(scale**-2.0), posterior.precision @ mode
    for _ in range(MAX_ROUNDS):
        before, measured = scale.copy(), 1 - covariance.diagonal() / scale**2
        for place, spread in posterior.regression.groups.values():
            scale[place] = spread.given(float(mode[place] @ mode[place]), measured[place].sum())
        if np.allclose(scale, before, rtol=0.01):
            break
        covariance = np.asarray(np.linalg.inv(from_data + np.diag(scale**-2.0)), np.float64)
        mode = covariance @ pull
    return mode, scale


def approximate(regression: Regression, near: Posterior | None = None) -> Posterior:
    """Return the posterior, starting from the prior or from that of a similar regression."""
    (point, scale), spent = near.carried_to(regression) if near else _prior(regression), near.spent if near else 0.0
    for _ in range(MAX_ROUNDS):
        posterior = find_mode(regression, point, scale, spent)
        (point, scale), spent = _respread(posterior), _spent_on_readings(posterior)
        if np.allclose(scale, posterior.scale, rtol=0.03) and abs(spent - posterior.spent) < 0.2 + 0.01 * spent:
            return posterior
    raise unconverged(regression.name)
