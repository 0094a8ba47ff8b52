import numpy as np
import pytest
from scipy import stats

from entrench.analysis.stats.survival import restricted_mean, survival_curve


def test_censored_replicates_survive_to_the_horizon():
    times = [3, 5, np.nan, 5]
    curve = survival_curve(times, 10)
    assert curve.steps.tolist() == [0, 3, 5, 10]
    assert curve.share.value == pytest.approx([1, 0.75, 0.25, 0.25])
    assert restricted_mean(times, 10)[0] == pytest.approx(np.diff(curve.steps) @ curve.share.value[:-1])


def test_a_curve_with_no_collapse_still_has_an_interval():
    curve = survival_curve([np.nan] * 20, 100)
    assert curve.share.value.tolist() == [1, 1]
    assert curve.share.low == pytest.approx(0.025 ** (1 / 20))


def test_intervals_cover_an_exponential_law_which_dropping_the_censored_would_miss():
    # Each count of 100 is binomial with p >= 0.95. Two tests share an alpha of 0.01.
    times = np.random.default_rng(0).exponential(100, (100, 64))
    times[times >= 100] = np.nan
    fewest, mean = stats.binom.ppf(0.005, 100, 0.95), 100 * (1 - np.exp(-1))
    curves = [survival_curve(row, 100, [50]) for row in times]
    assert sum(curve.share.low[0] <= np.exp(-0.5) <= curve.share.high[0] for curve in curves) >= fewest

    def covered(rows):
        return sum(low <= mean <= high for _, low, high in (restricted_mean(row, 100) for row in rows))

    assert covered(times) >= fewest
    assert covered(row[~np.isnan(row)] for row in times[:10]) < 5
