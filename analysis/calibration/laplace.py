"""The posterior of a regression with partly pooled families, as a normal law around its mode.

    prediction = offset + sum over terms of (coefficient + its family's deviation) * column

The offset and the columns may depend on a few `shape` parameters. The coordinates are the coefficients, the shape,
the noise (if it is fitted), the deviations and any offsets of single tasks, in that order.

Variances are not taken at the joint mode, where they shrink towards zero. The spread of the deviations and the noise
are corrected for the degrees of freedom that the fit used up, and the mode is found again until both settle
(MacKay's evidence updates). The draws then range over the spreads too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse

from entrench.analysis.calibration.likelihood import Floats, Outcomes
from entrench.analysis.calibration.priors import PRIORS, SPREAD, SPREAD_FAMILIES, TASK_SPREAD, draw_spread
from entrench.models.errors import InputError

Design: TypeAlias = Callable[[Mapping[str, float]], tuple[Floats, Mapping[str, Floats]]]

MAX_ROUNDS = 50
DELTA = 1e-3  # The step of finite differences.
PINNED = 1e-3  # The prior standard deviation that holds a coordinate in place.
DRAWS_PER_SPREAD = 5
DENSE = 60
CLOSE, CONVERGED = 0.03, 0.1  # Distances from the peak: one to stop at, and the most to accept.


def _weighted_square(slopes: Any, weights: Floats) -> Floats:
    square = slopes.T @ (slopes * weights[:, None])
    return np.asarray(square if isinstance(square, np.ndarray) else square.toarray())


@dataclass(frozen=True)
class Regression:
    name: str
    outcomes: Outcomes
    design: Design
    terms: Sequence[str]
    noise: str | float
    """The key of the noise if it is fitted, or else its value."""
    shape: Sequence[str] = ()
    pooled: Sequence[str] = ()
    """The terms in which families differ."""
    family: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))
    families: int = 1
    task: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))
    """Which of the `tasks` offsets each step has; `tasks` itself means none."""
    tasks: int = 0

    @cached_property
    def keys(self) -> list[str]:
        return [*self.terms, *self.shape, *([self.noise] if isinstance(self.noise, str) else [])]

    def deviations(self, point: Floats) -> Floats:
        """Return the families' coordinates in shape (..., pooled term, family)."""
        own = point[..., len(self.keys) : point.shape[-1] - self.tasks]
        return own.reshape(*point.shape[:-1], len(self.pooled), self.families)

    def offsets(self, point: Floats) -> Floats:
        return point[..., point.shape[-1] - self.tasks :]

    def noise_at(self, point: Floats, shift: float = 0) -> float:
        if isinstance(self.noise, str):
            return float(PRIORS[self.noise].value(point[len(self.keys) - 1] + shift))
        return self.noise

    def predict(self, point: Floats) -> tuple[Floats, Mapping[str, Floats]]:
        value = {key: PRIORS[key].value(coordinate) for key, coordinate in zip(self.keys, point, strict=False)}
        offset, columns = self.design({key: value[key] for key in self.shape})
        if self.tasks:
            offset = offset + np.append(self.offsets(point), 0)[self.task]
        for key, deviation in zip(self.pooled, self.deviations(point), strict=True):
            offset = offset + deviation[self.family] * columns[key]
        return sum((value[key] * columns[key] for key in self.terms), offset), columns

    def linearise(self, point: Floats) -> tuple[Floats, Any]:
        """Return the predictions and their derivatives in every coordinate: a sparse array if there are many."""
        prediction, columns = self.predict(point)
        shared = np.zeros((len(prediction), len(self.keys)))
        for place, key in enumerate(self.keys):
            if key in self.terms:
                shared[:, place] = columns[key]
            elif key in self.shape:
                step = DELTA * (np.arange(len(point)) == place)
                shared[:, place] = (self.predict(point + step)[0] - self.predict(point - step)[0]) / (2 * DELTA)
        if len(point) <= DENSE and not self.tasks:
            member = self.family[:, None] == np.arange(self.families)
            return prediction, np.hstack([shared, *(columns[key][:, None] * member for key in self.pooled)])
        starts, size = np.arange(len(prediction) + 1), (len(prediction), self.families)
        own = [sparse.csr_array((columns[key], self.family, starts), shape=size) for key in self.pooled]
        if self.tasks:
            member = sparse.csr_array((np.ones(size[0]), self.task, starts), shape=(size[0], self.tasks + 1))
            own.append(member[:, : self.tasks])
        return prediction, sparse.csr_array(sparse.hstack([sparse.csr_array(shared), *own], format="csr"))

    def log_likelihood(self, point: Floats) -> float:
        return float(self.outcomes.log_likelihood(self.predict(point)[0], self.noise_at(point)).sum())

    def expand(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Return the log likelihood, its gradient, and its Gauss-Newton curvature."""
        prediction, slopes = self.linearise(point)
        step = DELTA * (self.noise_at(point) or 1)

        def along_prediction(noise_shift: float) -> tuple[float, Floats, Floats]:
            noise = self.noise_at(point, noise_shift)
            low, mid, high = (self.outcomes.log_likelihood(prediction + shift, noise) for shift in (-step, 0, step))
            return mid.sum(), slopes.T @ (high - low) / (2 * step), (low - 2 * mid + high) / step**2

        value, gradient, bend = along_prediction(0)
        curvature = _weighted_square(slopes, bend.clip(max=0))
        if isinstance(self.noise, str):
            place = len(self.keys) - 1
            (low, low_gradient, _), (high, high_gradient, _) = along_prediction(-DELTA), along_prediction(DELTA)
            gradient[place] = (high - low) / (2 * DELTA)
            curvature[place] = curvature[:, place] = (high_gradient - low_gradient) / (2 * DELTA)
            curvature[place, place] = (low - 2 * value + high) / DELTA**2
        return value, gradient, curvature


@dataclass(frozen=True)
class Posterior:
    regression: Regression
    mode: Floats
    covariance: Floats
    centre: Floats
    scale: Floats
    spent: float

    def log_density(self, point: Floats) -> float:
        prior = -0.5 * ((point - self.centre) / self.scale) ** 2 - np.log(self.scale)
        return self.regression.log_likelihood(point) + float(prior.sum())

    @property
    def log_evidence(self) -> float:
        """How well the model as a whole predicts the outcomes, after paying for its parameters."""
        return self.log_density(self.mode) + 0.5 * float(np.linalg.slogdet(self.covariance)[1])

    @property
    def contraction(self) -> Floats:
        """The share of each coordinate's prior variance that the data removed."""
        return np.asarray(1 - self.covariance.diagonal() / self.scale**2)

    @cached_property
    def mean(self) -> Floats:
        """The mode, corrected for the likelihood's third derivative: rare actions skew a posterior outwards."""
        regression = self.regression
        prediction, slopes = regression.linearise(self.mode)
        noise = regression.noise_at(self.mode)
        step = 0.05 * (noise or 1)
        around = [regression.outcomes.log_likelihood(prediction + shift * step, noise) for shift in (-2, -1, 1, 2)]
        third = np.dot([-0.5, 1, -1, 0.5], around) / step**3
        blocks = (slopes[start : start + 5000] for start in range(0, len(prediction), 5000))
        variance = np.concatenate([(block * (block @ self.covariance)).sum(axis=1) for block in blocks])
        return np.asarray(self.mode + self.covariance @ (slopes.T @ (third * variance)) / 2)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Alternate between the coordinates and the families' spreads, under the normal law of the likelihood."""
        regression, shared = self.regression, len(self.regression.keys)
        precision = np.linalg.inv(self.covariance)
        pull = precision @ self.mean  # Deviations are centred on 0, so their spread does not change this.
        sizes, axes = np.linalg.eigh(precision - np.diag(self.scale**-2.0))
        from_data = (axes * sizes.clip(0)) @ axes.T
        pull += (from_data + np.diag(self.scale**-2.0) - precision) @ self.mean
        scale, batches = self.scale.copy(), []
        for _ in range(count // DRAWS_PER_SPREAD + 6):  # The surplus is the warm-up.
            root = linalg.cholesky(from_data + np.diag(scale**-2.0))
            noise = linalg.solve_triangular(root, rng.normal(size=(len(scale), DRAWS_PER_SPREAD)))
            batches.append(linalg.cho_solve((root, False), pull) + noise.T)
            spreads = draw_spread(rng, regression.deviations(batches[-1][-1]))
            scale[shared : len(scale) - regression.tasks] = spreads.repeat(regression.families)
        return np.concatenate(batches)[::-1][:count]

    def pinned(self, place: int, coordinate: float, start: Floats) -> "Posterior":
        """Return the posterior with one coordinate held. Its evidence is conditional on that value."""
        centre, scale, start = self.centre.copy(), self.scale.copy(), start.copy()
        centre[place], start[place], scale[place] = coordinate, coordinate, PINNED
        return find_mode(self.regression, start, centre, scale, self.spent)


def unconverged(name: str) -> InputError:
    return InputError(f"The fit of the {name} did not converge. Log more varied steps, or state some of its keys.")


def find_mode(regression: Regression, start: Floats, centre: Floats, scale: Floats, spent: float) -> Posterior:
    """Maximise the posterior. `spent` degrees of freedom are given back to the noise."""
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
        if np.linalg.eigvalsh(precision)[0] <= 0:
            return np.inf
        return float(np.sqrt(gradient @ np.linalg.solve(precision, gradient)))

    def stop_when_close(intermediate_result: Any) -> None:
        if distance(intermediate_result.x) < CLOSE:
            raise StopIteration

    options: Any = {"initial_trust_radius": 4.0, "gtol": 1e-4}
    mode = optimize.minimize(
        part(0), start, jac=part(1), hess=part(2), method="trust-exact", callback=stop_when_close, options=options
    ).x
    if distance(mode) > CONVERGED:
        raise unconverged(regression.name)
    precision = loss(mode.tobytes())[2]
    return Posterior(regression, mode, np.asarray(np.linalg.inv(precision), np.float64), centre, scale, spent)


def _spent_on_readings(posterior: Posterior) -> float:
    """Return the degrees of freedom that the fit took from the exact readings: the sum of their leverages."""
    regression = posterior.regression
    if not isinstance(regression.noise, str):
        return 0
    outcomes = regression.outcomes
    slopes = regression.linearise(posterior.mode)[1][outcomes.exact]
    weights = 1 / (regression.noise_at(posterior.mode) ** 2 + outcomes.blur[outcomes.exact] ** 2)
    return float((_weighted_square(slopes, weights) * posterior.covariance).sum())


def approximate(regression: Regression, start: Floats | None = None) -> Posterior:
    priors = [PRIORS[key] for key in regression.keys]
    spread, spent = np.full(len(regression.pooled), SPREAD), 0.0
    centre = np.append(
        [prior.centre for prior in priors], np.zeros(len(spread) * regression.families + regression.tasks)
    )
    between_tasks = TASK_SPREAD
    point = centre if start is None else start
    for _ in range(MAX_ROUNDS):
        scale = np.append([prior.scale for prior in priors], spread.repeat(regression.families))
        scale, old_between = np.append(scale, np.full(regression.tasks, between_tasks)), between_tasks
        posterior = find_mode(regression, point, centre, scale, spent)
        point, old_spread, old_spent = posterior.mode, spread, spent
        squares = (regression.deviations(point) ** 2).sum(axis=1)
        measured = regression.deviations(posterior.contraction).sum(axis=1)
        spread = np.sqrt((SPREAD_FAMILIES * SPREAD**2 + squares) / (SPREAD_FAMILIES + measured))
        spent = _spent_on_readings(posterior)
        squares, measured = (regression.offsets(values).sum() for values in (point**2, posterior.contraction))
        between_tasks = float(np.sqrt((TASK_SPREAD**2 + squares) / (1 + measured)))
        if (
            np.allclose([*spread, between_tasks], [*old_spread, old_between], rtol=0.02)
            and abs(spent - old_spent) < 0.2
        ):
            return posterior
    raise unconverged(regression.name)
