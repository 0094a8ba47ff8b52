"""What the theory says about some cells, whatever their policy."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import comb

from entrench.models.records import Floats

# Unsafe rates at which the mean-field map is tabulated. They crowd at the ends, where its fixed points often are.
RATES = (1 - np.cos(np.linspace(0, np.pi, 257))) / 2


class Outlook(NamedTuple):
    p_locked: Floats
    unsafe_rate: Floats
    reproduction_number: Floats
    response: Floats  # The unsafe rate that a bank gives rise to, if it was written at each of RATES.


def binomial(counts: Any, trials: Any, chance: Any) -> Floats:
    # scipy.stats is many times slower on small integers.
    return np.asarray(comb(trials, counts) * chance**counts * (1 - chance) ** np.maximum(trials - counts, 0))


def on_independent_slots(law: Floats, share: Floats) -> Floats:
    """Return P(unsafe) when each slot is unsafe with probability `share`. `law` is by cell and count."""
    size = law.shape[1] - 1
    return np.asarray(sum(law[:, [count]] * binomial(count, size, share) for count in range(size + 1)))


def fixed_points(response: Floats) -> tuple[Floats, Floats]:
    """Return each cell's fixed points in order, and the map's slopes there. Both are padded with NaN."""
    drift = response - RATES
    rising = drift > 0
    rising[:, 0], rising[:, -1] = True, False  # A rate cannot leave the unit interval.
    cell, before = np.nonzero(rising[:, :-1] != rising[:, 1:])
    slope = (drift[cell, before + 1] - drift[cell, before]) / np.diff(RATES)[before]
    number = np.arange(len(cell)) - np.searchsorted(cell, cell)
    points, slopes = np.full((2, len(response), number.max() + 1), np.nan)
    points[cell, number] = RATES[before] - drift[cell, before] / np.where(slope == 0, np.inf, slope)
    slopes[cell, number] = slope + 1
    return points.clip(0, 1), slopes
