"""Draws from a posterior of a few parameters, by importance sampling from around its mode."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize, stats
from scipy.special import softmax

from entrench.analysis.calibration.laplace import unconverged
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import PRIORS

PROPOSALS, ROUNDS = 2000, 20
GOOD = 0.35  # The effective share of the proposals at which to stop.
# Effective sample sizes: the least to accept, and the least from which to shape the next proposal.
ENOUGH, SHAPING = 100, 50
BOUND = 12  # Prior standard deviations.


def _effective(log_weights: Floats) -> float:
    return float(1 / (softmax(log_weights) ** 2).sum())


def weighted_points(
    log_density: Callable[[Floats], Floats],
    mean: Floats,
    covariance: Floats,
    count: int,
    rounds: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Propose points from a t law, and adapt that for some rounds. Return the best round's points and log weights."""
    best = mean[None], np.zeros(1)
    for _ in range(rounds):
        proposal = stats.multivariate_t(mean, covariance + 1e-12 * np.eye(len(mean)), df=4, allow_singular=True)
        points = proposal.rvs(count, random_state=rng).reshape(count, -1)
        log_weights = log_density(points) - proposal.logpdf(points)
        best = max((points, log_weights), best, key=lambda pair: _effective(pair[1]))
        if _effective(log_weights) >= GOOD * count:
            break
        while _effective(log_weights) < SHAPING:
            log_weights = log_weights / 2
        weights = softmax(log_weights)
        mean, covariance = weights @ points, np.atleast_2d(np.cov(points.T, aweights=weights))
    return best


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
    points, log_weights = weighted_points(log_density, peak.x, np.asarray(peak.hess_inv), PROPOSALS, ROUNDS, rng)
    if _effective(log_weights) < ENOUGH:
        raise unconverged(name)
    return values(rng.choice(points, count, p=softmax(log_weights)))
