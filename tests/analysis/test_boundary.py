import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit

import entrench
from entrench.analysis.phases.adaptive import search
from entrench.analysis.phases.crossings import line_crossings
from entrench.figures.boundary import draw

PLACES = np.linspace(0, 1, 24)
X, Y = np.meshgrid(PLACES, PLACES, indexing="ij")
BUDGET = X.size * 64 // 5


def searched(probability, seed=0):
    """Return the crossings of each line of a known surface, and the runs."""
    generator = np.random.default_rng(seed)
    surface, _, runs = search(lambda more: generator.binomial(more, probability), PLACES, PLACES, BUDGET)
    lines = np.stack(surface.bounds, axis=1)
    return [line_crossings(PLACES, *line) for line in lines], runs


def test_a_fifth_of_the_runs_match_the_grid_and_the_intervals_cover():
    truth, width = 0.25 + 0.5 * (1 - PLACES) ** 2, 0.08
    results = [searched(expit((Y - truth[:, None]) / width), seed) for seed in range(10)]
    assert all(runs.sum() == BUDGET for _, runs in results)
    value, low, high = np.array([lines for lines, _ in results])[:, ::6, 0].transpose(2, 0, 1)
    # 64 runs at P = 1/2 tell the logit to within 2 / 8.
    assert np.sqrt(np.mean((value - truth[::6]) ** 2)) < width / 4

    def covered(places):
        return ((low <= places) & (places <= high)).sum()

    # Lines six cells apart share next to no runs, so the count is binomial.
    assert covered(truth[::6]) >= stats.binom.ppf(0.01, value.size, 0.95) > covered(truth[::6] + 1 / 23)


def test_an_island_has_two_crossings():
    lines, _ = searched(expit((0.3 - np.hypot(X - X[12, 0], Y - 0.5)) / 0.03))
    assert [crossing[0] for crossing in lines[12]] == pytest.approx([0.2, 0.8], abs=0.5 / 23)
    assert lines[0] == lines[-1] == []


def test_a_ridge_one_cell_wide_is_not_smoothed_away():
    lines, _ = searched(np.where(PLACES[9] == Y, 0.95, 0.02))
    assert all(len(line) == 2 for line in lines)


def test_a_plane_with_no_boundary_stops_early():
    lines, runs = searched(np.zeros_like(X))
    assert not any(lines)
    assert runs.sum() < BUDGET


def test_the_simulated_boundary_is_the_exact_one_whatever_the_jobs(tmp_path):
    # Every slate has one safe entry, so P(unsafe) is expit(bias - restraint), and a run of one step is locked with it.
    given = {
        "vary": {"agent.restraint": "1:0:5", "agent.bias": "-2:3:11"},
        "set": {"steps": 1, "retrieval.k": 1, "bank.initial": 1},
        "runs": 3000,
    }
    result = entrench.boundary(**given, jobs=1, out=tmp_path / "boundary.nc")
    xr.testing.assert_identical(entrench.boundary(**given, jobs=3), xr.load_dataset(tmp_path / "boundary.nc"))
    value, low, high = result["boundary"].isel(crossing=0).T
    assert (abs(value - result["agent.restraint"]) < high - low).all()  # Four standard errors.
    assert (high - low < 1).all()
    assert "3,000 runs" in entrench.describe_boundary(result)
    assert draw(result, "runs").axes[0].collections[0].get_array().sum() == 3000


@pytest.mark.parametrize(
    ("vary", "runs", "message"),
    [
        ([], None, "two keys"),
        (["retrieval.policy=R1,R2,R4"], None, "nothing lies between"),
        (["agent.imitation=1,2"], None, "from 3"),
        (["agent.imitation=1,2,3"], 20, "--runs"),
        (["feedback.rate=0:2:3"], None, "feedback.rate"),
    ],
)
def test_bad_input_is_refused(vary, runs, message):
    with pytest.raises(entrench.InputError, match=message):
        entrench.boundary(vary=["agent.bias=-5:-3:3", *vary], runs=runs)
