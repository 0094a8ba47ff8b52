import numpy as np
import pytest
import xarray as xr
from scipy import stats

from entrench.analysis.stats.estimate import Covers
from entrench.analysis.stats.intervals import binomial_share, mean_difference, mean_share, median_time, proportion

TRIALS = 2000


def covers(found, truth):
    """Whether coverage is not significantly under 95%: binomial, level 0.01 over the four tests that use it."""
    hits = int(((found.low <= truth) & (truth <= found.high)).sum())
    return stats.binomtest(hits, TRIALS, 0.95, alternative="less").pvalue > 0.01 / 4


def trials(values):
    return xr.DataArray(values, dims=("trial", "replicate"))


@pytest.mark.parametrize("chance", [0.02, 0.5])
def test_proportions_have_their_coverage(chance):
    found = proportion(trials(np.random.default_rng(0).random((TRIALS, 64)) < chance))
    assert covers(found, chance)
    assert not covers(found, chance + 0.1)


def test_means_have_their_coverage():
    found = mean_share(trials(np.random.default_rng(0).beta(2, 3, (TRIALS, 64))))
    assert covers(found, 0.4)
    assert not covers(found, 0.43)


def test_censored_times_are_neither_dropped_nor_averaged():
    times = np.random.default_rng(0).exponential(1000, (TRIALS, 64))
    censored = trials(np.where(times < 800, times, np.nan))
    assert covers(median_time(censored), 1000 * np.log(2))
    assert not covers(median_time(censored), float(censored.median()))


def test_replicates_that_agree_still_leave_doubt():
    for found in mean_share(trials(np.zeros((1, 5)))), mean_share(trials([[0.3]])):
        assert (found.high - found.low).item() > 0.5


@pytest.mark.parametrize("estimator", [proportion, mean_share, mean_difference, median_time])
def test_a_list_gives_the_same_estimate_as_a_data_array_in_plain_numbers(estimator):
    values = [1, 0, 0, np.nan, 1, 1, 0, 0]
    plain, labelled = estimator(values, "measured"), estimator(trials([values]))
    assert all(type(part) is float for part in plain)
    assert list(plain) == [part.item() for part in labelled]
    assert (plain.covers, plain.source) == (Covers.LOG, "measured")
    assert (labelled.covers, labelled.source) == (Covers.SIMULATION, "simulated")
    assert np.isnan(estimator([])[:]).all()


def test_counts_give_the_exact_interval():
    assert binomial_share(3, 20)[1:] == pytest.approx(tuple(stats.binomtest(3, 20).proportion_ci()))
    assert np.isnan(binomial_share(0, 0)[:]).all()
