"""A regression with partly pooled families and effects, and the derivatives of its likelihood.

    prediction = offset + sum over terms of (coefficient + its family's deviation) * column + effects

The offset and the columns may depend on a few `shape` parameters. The coordinates are the coefficients, the shape, the
noise (if it is fitted), and then the groups: each pooled term's deviations, and each effect's values.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from entrench.analysis.calibration.likelihood import DELTA, Floats, Outcomes
from entrench.analysis.calibration.priors import FAMILY_SPREAD, PRIORS, Spread

Design: TypeAlias = Callable[[Mapping[str, float]], tuple[Floats, Mapping[str, Floats]]]
Matrix: TypeAlias = Any  # A row a step and a column a coordinate: a NumPy array or, if it is large, a sparse one.

DENSE = 1_500_000


def weighted_product(left: Matrix, weights: Floats, right: Matrix) -> Floats:
    product = (left * weights[:, None]).T @ right
    return np.asarray(product if isinstance(product, np.ndarray) else product.toarray())


def by_group(group: NDArray[np.intp], groups: int, values: Floats) -> sparse.csr_array:
    """Return a matrix with each step's value in the column of its group."""
    return sparse.csr_array((values, group, np.arange(len(group) + 1)), shape=(len(group), groups))


class Effect(NamedTuple):
    """Coefficients of fixed columns, which are normal around 0 with a spread that is fitted."""

    columns: sparse.csr_array
    spread: Spread


@dataclass(frozen=True)
class Regression:
    name: str
    outcomes: Outcomes
    design: Design
    terms: Sequence[str]
    noise: str | float
    """The key of the noise if it is fitted, or else its value."""
    shape: Sequence[str]
    pooled: Sequence[str]
    """The terms in which families differ."""
    family: NDArray[np.intp]
    families: int
    effects: Mapping[str, Effect] = field(default_factory=dict)

    @cached_property
    def keys(self) -> list[str]:
        return [*self.terms, *self.shape, *([self.noise] if isinstance(self.noise, str) else [])]

    @cached_property
    def groups(self) -> dict[str, tuple[slice, Spread]]:
        """The coordinates of each pooled term and of each effect, with the prior of their spread."""
        sizes = dict.fromkeys(self.pooled, (self.families, FAMILY_SPREAD))
        sizes |= {name: (effect.columns.shape[1], effect.spread) for name, effect in self.effects.items()}
        groups, start = {}, len(self.keys)
        for name, (size, spread) in sizes.items():
            groups[name], start = (slice(start, start + size), spread), start + size
        return groups

    @cached_property
    def size(self) -> int:
        return max([len(self.keys), *(place.stop for place, _ in self.groups.values())])

    def group(self, points: Floats, name: str) -> Floats:
        return points[..., self.groups[name][0]]

    def values(self, points: Floats) -> dict[str, Any]:
        return {key: PRIORS[key].value(points[..., place]) for place, key in enumerate(self.keys)}

    def noise_at(self, point: Floats, shift: float = 0) -> float:
        if isinstance(self.noise, str):
            return float(PRIORS[self.noise].value(point[len(self.keys) - 1] + shift))
        return self.noise

    def predict(self, point: Floats) -> tuple[Floats, Mapping[str, Floats]]:
        value = self.values(point)
        offset, columns = self.design({key: float(value[key]) for key in self.shape})
        for name, effect in self.effects.items():
            offset = offset + effect.columns @ self.group(point, name)
        for key in self.pooled:
            offset = offset + self.group(point, key)[self.family] * columns[key]
        return sum((value[key] * columns[key] for key in self.terms), offset), columns

    def places(self, terms: Collection[str]) -> list[int]:
        """Return the coordinates of some terms' coefficients, and then of their families' deviations."""
        groups = [range(self.size)[self.groups[key][0]] for key in self.pooled if key in terms]
        return [place for place, key in enumerate(self.keys) if key in terms] + [one for own in groups for one in own]

    def matrix(self, columns: Mapping[str, Floats], effects: bool = False) -> Matrix:
        """Return the slopes in the `places` of the keys that have a column and, if asked, in the effects."""
        count, fixed = len(self.family), [effect.columns for effect in self.effects.values()] * effects
        shared = np.reshape([columns[key] for key in self.keys if key in columns], (-1, count) if count else (0, 0)).T
        pooled = [columns[key] for key in self.pooled if key in columns]
        if count * self.size <= DENSE:
            member = self.family[:, None] == np.arange(self.families)
            return np.hstack([shared, *(own[:, None] * member for own in pooled), *(own.toarray() for own in fixed)])
        own = [by_group(self.family, self.families, column) for column in pooled]
        return sparse.csr_array(sparse.hstack([sparse.csr_array(shared), *own, *fixed], format="csr"))

    def linearise(self, point: Floats) -> tuple[Floats, Matrix]:
        """Return the predictions and their derivatives in every coordinate."""
        prediction, columns = self.predict(point)
        slopes = dict.fromkeys(self.keys, np.zeros(len(prediction))) | dict(columns)
        for key in self.shape:
            step = DELTA**2 * (np.arange(len(point)) == self.keys.index(key))
            slopes[key] = (self.predict(point + step)[0] - prediction) / DELTA**2
        return prediction, self.matrix(slopes, effects=True) if len(prediction) else np.zeros((0, self.size))

    def log_likelihood(self, point: Floats) -> float:
        return float(self.outcomes.log_likelihood(self.predict(point)[0], self.noise_at(point)).sum())

    def expand(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Return the log likelihood, its gradient, and its Gauss-Newton curvature."""
        prediction, slopes = self.linearise(point)
        values, along, information = self.outcomes.expand(prediction, self.noise_at(point))
        value, gradient, curvature = values.sum(), slopes.T @ along, -weighted_product(slopes, information, slopes)
        if isinstance(self.noise, str):
            place = len(self.keys) - 1
            (low, low_along, _), (high, high_along, _) = (
                self.outcomes.expand(prediction, self.noise_at(point, shift)) for shift in (-DELTA, DELTA)
            )
            gradient[place] = (high.sum() - low.sum()) / (2 * DELTA)
            curvature[place] = curvature[:, place] = slopes.T @ (high_along - low_along) / (2 * DELTA)
            curvature[place, place] = (low.sum() - 2 * value + high.sum()) / DELTA**2
        return float(value), gradient, curvature
