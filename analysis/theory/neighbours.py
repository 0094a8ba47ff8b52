"""How far apart two tasks are, when both are drawn by frequency. Distance is 1 - similarity."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from entrench.models.pool import Pool
from entrench.models.records import Floats

DISTANCES = np.linspace(0, 2, 401)


@dataclass(frozen=True)
class Neighbours:
    shares: Floats  # Of pairs at each of DISTANCES. The first is that of tasks with the very same embedding.

    @classmethod
    def of(cls, pool: Pool) -> Self:
        place = np.ceil((1 - pool.similarity()) / DISTANCES[1]).astype(int).clip(0, len(DISTANCES) - 1)
        pairs = np.outer(pool.frequency, pool.frequency)
        return cls(np.bincount(place.ravel(), pairs.ravel(), len(DISTANCES)).astype(float))

    @property
    def similarity(self) -> Floats:
        return np.maximum(0, 1 - DISTANCES)

    def within(self, distance: Floats, blur: Any) -> Floats:
        """Return the share of tasks within a distance that is uniformly blurred over a width of `blur`."""
        knots = np.append(DISTANCES, 1e12)
        integral = np.append(0, np.cumsum(np.cumsum(self.shares) * np.diff(knots)))
        above, below = (np.interp(distance + side * blur / 2, knots, integral) for side in (1, -1))
        return np.asarray(np.clip((above - below) / blur, 0, 1))

    def mean_within(self, share: Floats, values: Floats) -> Floats:
        """Return the mean of `values`, one for each distance, over the nearest `share` of tasks."""
        met = self.shares > 0
        total = np.cumsum(self.shares[met])
        return np.interp(share, total, np.cumsum((self.shares * values)[met]) / total)
