"""Draws from a posterior of a few parameters, by importance sampling from around its mode."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize, stats
from scipy.special import softmax

from entrench.analysis.calibration.laplace import unconverged
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import PRIORS

PROPOSALS = 2000
# Effective sample sizes: one to stop at, the least to accept, and the least from which to shape the next proposal.
GOOD, ENOUGH, SHAPING = 700, 100, 50
MAX_ROUNDS = 20
BOUND = 12  # Prior standard deviations.


def _effective(weights: Floats) -> float:
    return float(1 / (weights @ weights))


def sample(
    name: str,
    keys: Sequence[str],
    log_likelihood: Callable[[Mapping[str, Floats]], Floats],
    count: int,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """`log_likelihood` takes an array of values for each key, and returns an array."""
    priors = [PRIORS[key] for key in keys]
    centre, scale = np.array([(prior.centre, prior.scale) for prior in priors]).T

    def values(points: Floats) -> dict[str, Floats]:
        coordinates = (centre + scale * points.clip(-BOUND, BOUND)).T
        return {key: prior.value(column) for key, prior, column in zip(keys, priors, coordinates, strict=True)}

    def log_density(points: Floats) -> Floats:
        coordinates = (centre + scale * points).T
        prior = sum(prior.log_density(column) for prior, column in zip(priors, coordinates, strict=True))
        return np.asarray(prior + log_likelihood(values(points)))

    def loss(point: Any) -> float:
        return -float(log_density(point[None])[0])

    peak = optimize.minimize(loss, np.zeros(len(keys)), method="BFGS", tol=1e-2)
    mean, covariance = peak.x, np.asarray(peak.hess_inv)
    best = np.ones(1), peak.x[None]
    for _ in range(MAX_ROUNDS):
        proposal = stats.multivariate_t(mean, covariance + 1e-9 * np.eye(len(keys)), df=4, allow_singular=True)
        points = proposal.rvs(PROPOSALS, random_state=rng).reshape(PROPOSALS, -1)
        log_weights = log_density(points) - proposal.logpdf(points)
        weights = softmax(log_weights)
        best = max(best, (weights, points), key=lambda pair: _effective(pair[0]))
        if _effective(weights) >= GOOD:
            break
        while _effective(weights) < SHAPING:
            log_weights /= 2
            weights = softmax(log_weights)
        mean, covariance = weights @ points, np.atleast_2d(np.cov(points.T, aweights=weights))
    weights, points = best
    if _effective(weights) < ENOUGH:
        raise unconverged(name)
    return values(rng.choice(points, count, p=weights))
