"""P(locked) over a plane of cells, each with its own number of independent runs.

The estimate is linear in the cells' shares: a local quadratic fit along one axis, and then along the other. So its
variance is a sum of binomial ones, and the same weights say where a further run helps most.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.stats import binom

from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.stats.intervals import exact_bounds
from entrench.models.records import Floats

WIDTHS = 0, 0.7, 1, 1.4, 2, 2.8, 4  # Standard deviations of the Gaussian window, in cells.
CONTRADICTION = 1e-4  # Among the few hundred cells near a boundary, chance alone seldom gives so small a tail.


def _weights(places: Floats, width: float) -> Floats:
    """Return the matrix that takes values at `places` to their local quadratic fits."""
    if not width or len(places) < 4:
        return np.eye(len(places))
    offsets = (places - places[:, None]) / np.gradient(places)[:, None] / width
    roots = np.exp(-(offsets**2) / 4)
    design = roots[..., None] * offsets[..., None] ** np.arange(3)
    return np.asarray(np.linalg.pinv(design)[:, 0] * roots)


@dataclass(frozen=True)
class Smoother:
    width: float
    across: Floats
    up: Floats

    def __call__(self, values: Floats) -> Floats:
        return self.across @ values @ self.up.T

    def variance(self, variances: Floats) -> Floats:
        return self.across**2 @ variances @ self.up.T**2

    def influence(self, wanted: Floats) -> Floats:
        """Return how much each cell's variance adds to the variance of the `wanted` estimates."""
        return self.across.T**2 @ wanted @ self.up**2


def smoothers(across: Floats, up: Floats) -> list[Smoother]:
    return [Smoother(width, _weights(across, width), _weights(up, width)) for width in WIDTHS]


@dataclass(frozen=True)
class Surface:
    smoother: Smoother
    value: Floats
    runs: Floats  # As many as would give one cell, alone, this precision.

    @property
    def spread(self) -> Floats:
        """The variance of one run, kept above 0 where all runs agreed."""
        shrunk = (self.value * self.runs + 1) / (self.runs + 2)
        return shrunk * (1 - shrunk)

    @property
    def bounds(self) -> Estimate[xr.DataArray]:
        value, runs = xr.DataArray(self.value), xr.DataArray(self.runs)
        return Estimate(value, *exact_bounds(value * runs, runs))


def _surface(smoother: Smoother, locked: NDArray[Any], runs: NDArray[Any]) -> Surface:
    value = smoother(locked / runs).clip(0, 1)
    spread = Surface(smoother, value, 1 / smoother.variance(1 / runs)).spread
    return Surface(smoother, value, spread / smoother.variance(spread / runs))


def smooth(choices: list[Smoother], locked: NDArray[Any], runs: NDArray[Any]) -> Surface:
    """Use the window just narrower than the one of least estimated error (Mallows' Cp, weighing cells by their runs).

    At the least error the bias is a fair part of it, and an interval knows nothing of bias.
    A cell whose own runs contradict the smooth surface, as on a cliff or a narrow ridge, keeps its own share.
    """
    shares = locked / runs
    variances = shares * (1 - shares) / np.maximum(runs - 1, 1)

    def error(smoother: Smoother) -> float:
        own_weight = np.outer(smoother.across.diagonal(), smoother.up.diagonal())
        return float(np.sum(runs * ((smoother(shares) - shares) ** 2 + 2 * own_weight * variances)))

    best = int(np.argmin([error(smoother) for smoother in choices]))
    found = _surface(choices[max(0, best - 1)], locked, runs)
    expected = found.value.clip(0.05, 0.95)  # Errors so far from one half do not move the boundary.
    too_few = (binom.cdf(locked, runs, expected) < CONTRADICTION) & (found.value > 0.05)
    too_many = (binom.sf(locked - 1, runs, expected) < CONTRADICTION) & (found.value < 0.95)
    alone = too_few | too_many
    return Surface(found.smoother, np.where(alone, shares, found.value), np.where(alone, runs, found.runs))
