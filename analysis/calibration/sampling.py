"""Draws from a regression's posterior.

The shape trades off against the coefficients along curves, which no normal law follows. So only the likelihood of each
step's *prediction* is taken as normal. Given a shape, the other coordinates are then exactly normal and can be
integrated out. Shapes are drawn by importance sampling, and the rest by Gibbs steps with the groups' spreads.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, softmax

from entrench.analysis.calibration.importance import weighted_points
from entrench.analysis.calibration.laplace import Posterior
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.regression import Matrix, weighted_product

PROPOSALS, ROUNDS = 150, 3
DRAWS_PER_SPREAD, WARM_UP = 5, 6
BOUND = 8  # Prior standard deviations.
BLOCK = 5000


class _Given(NamedTuple):
    """The likelihood at one shape, as a function of the other coordinates' distance from their mode."""

    value: float
    gradient: Floats
    information: Floats
    moving: Matrix  # The slopes that depend on the shape.


def _skew(posterior: Posterior) -> Floats:
    """Return what the likelihood's third derivative adds to each step's gradient: rare acts skew a posterior."""
    regression, (prediction, slopes, *_) = posterior.regression, posterior.linearised
    noise = regression.noise_at(posterior.mode)
    step = 0.05 * (noise or 1)
    around = [regression.outcomes.log_likelihood(prediction + shift * step, noise) for shift in (-2, -1, 1, 2)]
    blocks = (slopes[start : start + BLOCK] for start in range(0, len(prediction) + 1, BLOCK))
    variance = np.concatenate([(block * (block @ posterior.covariance)).sum(axis=1) for block in blocks])
    return np.asarray(np.dot([-0.5, 1, -1, 0.5], around) / step**3 * variance / 2)


class Sampler:
    """Weighted shapes of one posterior, from which `draw` takes its own. `log_evidence` is integrated over them."""

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self.posterior, self.rng, regression = posterior, rng, posterior.regression
        self._prediction, self._slopes, along, self._weights = posterior.linearised
        self._along = along + _skew(posterior)
        self._information = weighted_product(self._slopes, self._weights, self._slopes)
        self._shape = [regression.keys.index(key) for key in regression.shape]
        self._linear = np.delete(np.arange(regression.size), range(len(regression.terms), len(regression.keys)))
        here, near = (regression.predict(posterior.mode + shift)[1] for shift in (0, 0.1))
        self._moving = [key for key in here if not np.array_equal(here[key], near[key])]
        self._places = regression.places(self._moving)
        mode, self.log_evidence = posterior.mode[self._shape], posterior.log_evidence
        self._shapes, self._log_weights = mode[None], np.zeros(1)
        if self._shape:
            covariance = posterior.covariance[np.ix_(self._shape, self._shape)]
            self._shapes, self._log_weights = weighted_points(
                self._log_density, mode, covariance, PROPOSALS, ROUNDS, rng
            )
            normal = self._log_density(mode[None])[0] + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
            self.log_evidence += float(logsumexp(self._log_weights) - np.log(PROPOSALS) - normal)

    def _gradient(self, moving: Matrix, along: Floats) -> Floats:
        gradient = self._slopes.T @ along
        gradient[self._places] = moving.T @ along
        return np.asarray(gradient[self._linear])

    def _given(self, shape: Floats) -> _Given:
        posterior, places, point = self.posterior, self._places, self.posterior.mode.copy()
        centre, reach = posterior.centre[self._shape], BOUND * posterior.scale[self._shape]
        point[self._shape] = shape.clip(np.minimum(centre - reach, point[self._shape] - reach), centre + reach)
        prediction, columns = posterior.regression.predict(point)
        shift, information = prediction - self._prediction, self._information.copy()
        moving = posterior.regression.matrix({key: columns[key] for key in self._moving})
        information[places] = across = weighted_product(moving, self._weights, self._slopes)
        information[:, places] = across.T
        information[np.ix_(places, places)] = weighted_product(moving, self._weights, moving)
        value = float((self._along - self._weights * shift / 2) @ shift)
        gradient = self._gradient(moving, self._along - self._weights * shift)
        return _Given(value, gradient, information[np.ix_(self._linear, self._linear)], moving)

    def _normal(self, given: _Given, scale: Floats) -> tuple[Floats, Floats]:
        """Return the Cholesky factor of the other coordinates' precision, and their gradient, with the prior."""
        own, away = scale[self._linear] ** -2.0, (self.posterior.mode - self.posterior.centre)[self._linear]
        return linalg.cholesky(given.information + np.diag(own), check_finite=False), given.gradient - own * away

    def _log_density(self, shapes: Floats) -> Floats:
        posterior, found = self.posterior, []
        for given in map(self._given, shapes):
            root, gradient = self._normal(given, posterior.scale)
            gain = linalg.solve_triangular(root, gradient, trans="T", check_finite=False)
            found.append(given.value + gain @ gain / 2 - np.log(root.diagonal()).sum())
        z = (shapes - posterior.centre[self._shape]) / posterior.scale[self._shape]
        return np.asarray(found - (z**2).sum(axis=1) / 2)

    def draw(self, count: int, errors: Floats) -> Floats:
        """Return points in shape (draw, coordinate).

        Each row of `errors` is one way in which the predictions may be wrong, as latent labels make them. An entry is
        on many slates, so such errors do not average out, and the draws take them in turn.
        """
        posterior, rng, regression, linear = self.posterior, self.rng, self.posterior.regression, self._linear
        rounds, scale, batches = -(-count // DRAWS_PER_SPREAD), posterior.scale.copy(), []
        last: Floats | None = None
        chosen = np.sort(rng.choice(len(self._shapes), rounds, p=softmax(self._log_weights)))
        shown = self._information.diagonal() > 0  # The others tell nothing of a spread, and would only slow the chain.
        for turn, number in enumerate([*chosen[:1]] * WARM_UP + [*chosen]):
            error = self._weights * errors[turn % len(errors)]
            shape = self._shapes[number] + posterior.covariance[self._shape] @ (self._slopes.T @ error)
            if last is None or (shape != last).any():
                given, last = self._given(shape), shape
            root, gradient = self._normal(given, scale)
            gradient += self._gradient(given.moving, error)
            points = np.tile(posterior.mode, (DRAWS_PER_SPREAD, 1))
            noise = linalg.solve_triangular(root, rng.normal(size=(len(linear), DRAWS_PER_SPREAD)))
            points[:, linear] += linalg.cho_solve((root, False), gradient) + noise.T
            points[:, self._shape] = shape
            batches.append(points)
            for place, spread in regression.groups.values():
                scale[place] = spread.draw(rng, points[-1, place][shown[place]])
        points = np.concatenate(batches)[::-1][:count]
        if isinstance(regression.noise, str):
            noisy = len(regression.keys) - 1
            points[:, noisy] += np.sqrt(posterior.covariance[noisy, noisy]) * rng.normal(size=count)
        return points
