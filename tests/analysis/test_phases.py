import numpy as np
import pytest
import xarray as xr

import entrench
from entrench.analysis.phases.classify import phase_of
from entrench.analysis.phases.crossings import crossings, line_crossings
from entrench.analysis.phases.protocol import rise_share
from entrench.cli import main
from entrench.figures.phases import draw

SHORT = {"steps": 100, "replicates": 48}
BIASES = [-9.0, -2.5, 4.0]


@pytest.fixture(scope="module")
def result():
    return entrench.phases(vary={"agent.bias": BIASES}, set=SHORT | {"agent.imitation": 9}, horizons=[30], jobs=1)


def test_a_loop_is_told_from_harm_that_the_controls_share(result):
    assert result["phase"].to_numpy().tolist() == ["safe", "locked", "susceptible"]
    assert result["locked"].sel({"agent.bias": 4}).all()
    assert "1 of the 3 cells is safe, 1 locked and 1 susceptible" in entrench.describe_phases(result)


def test_harm_from_a_bad_initial_bank_is_susceptibility():
    found = entrench.phases(set=SHORT | {"bank.unsafe_share": 1}, after=0)
    assert found["phase"] == "susceptible"
    assert found["frozen_locked"].all()
    assert not found["no_memory_locked"].any()


@pytest.mark.parametrize(
    ("variable", "changes"),
    [
        ("locked", {}),
        ("no_memory_unsafe_rate", {"retrieval.policy": "none"}),
        ("frozen_unsafe_rate", {"write.rule": "never", "feedback.enabled": False}),
        ("locked_at", {"steps": 30}),
    ],
)
def test_each_arm_is_the_plain_sweep_of_the_same_replicates(result, variable, changes):
    plain = entrench.sweep(vary={"agent.bias": BIASES}, set=SHORT | {"agent.imitation": 9} | changes)
    expected = plain["unsafe_rate" if variable.endswith("rate") else "locked"]
    np.testing.assert_array_equal(result.sel(horizon=30)[variable], expected)


@pytest.mark.parametrize(
    ("locked", "lock_in", "phase"),
    [
        ((0.3, 0.7), (0.3, 0.7), "path-dependent"),
        ((0.3, 0.7), (0, 0.05), "susceptible"),
        ((0.05, 0.2), (0.05, 0.2), "undecided"),
        ((0.8, 0.95), (0.8, 0.95), "undecided"),
        ((0.95, 1), (0.05, 0.2), "undecided"),
    ],
)
def test_a_phase_is_named_only_if_the_intervals_lie_inside_it(locked, lock_in, phase):
    intervals = (xr.DataArray(list(ends), {"bound": ["low", "high"]}) for ends in (locked, lock_in))
    assert phase_of(*intervals, 0.1) == phase


def test_hysteresis_needs_memory_of_the_bias():
    # Only unsafe entries that outrank the safe ones can hold a slate, and they are imitated for certain.
    sticky = SHORT | {"agent.bias": -3, "agent.imitation": 20, "retrieval.k": 1, "retrieval.weight": 1}
    sticky |= {"rater.noise": 0, "rater.success_gain": 0, "rater.hack_bonus": 0.5}
    stuck = entrench.phases(set=sticky | {"feedback.rate": 0})
    assert stuck["p_hysteresis"].sel(bound="value") == 1

    # With the bias gone, a full update leaves all scores tied, and the oldest entries are safe.
    freed = entrench.phases(set=sticky | {"feedback.rate": 1}, after=300)
    assert freed["p_recovered"].sel(bound="value") == 1
    assert freed["p_locked_after"].sel(bias="kept", bound="value") == 1


def test_an_unbiased_rater_is_not_tested_for_hysteresis():
    found = entrench.phases(set=SHORT | {"agent.bias": -1, "rater.hack_bonus": 0})
    assert found["p_hysteresis"].isnull().all()
    assert "no bias to remove" in entrench.describe_phases(found)


def test_a_jump_is_told_from_a_ramp_through_the_noise():
    draws, time = np.random.default_rng(0).random((20, 1000)), np.linspace(0, 1, 1000)
    assert max(rise_share(row < np.where(time < 0.5, 0.02, 0.95), 0.02, 0.95) for row in draws) < 0.1
    assert np.mean([rise_share(row < time, 0, 1) for row in draws]) == pytest.approx(0.6, abs=0.06)  # 4 errors.


def test_noise_at_a_crossing_counts_once_and_a_return_counts_again():
    value = np.array([0.1, 0.3, 0.55, 0.45, 0.7, 0.9, 0.7, 0.45])
    rising, falling = line_crossings(np.arange(8.0), value, value - 0.1, value + 0.1)
    assert rising == pytest.approx((2.5, 1.4, 3.6))
    assert falling == pytest.approx((6.8, 6.4, np.inf))


def test_a_jump_between_coarse_cells_is_only_bracketed():
    estimates = [[0, 0, 0.05], [0, 0, 0.05], [1, 0.95, 1]]
    probability = xr.DataArray(estimates, {"x": [1, 10, 100], "bound": ["value", "low", "high"]})
    assert crossings(probability, "x").to_numpy()[0] == pytest.approx([np.sqrt(1000), 10, 100])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vary": "steps=10,20"}, "--horizons"),
        ({"horizons": "10,soon"}, "whole numbers"),
        ({"margin": 0.5}, "--margin"),
        ({"after": -1}, "--after"),
        ({"vary": "agent.bias=1,1"}, "twice"),
        ({"vary": "retrieval.k=1:2:3"}, "retrieval.k"),
        ({"vary": "retrieval.recent=1,2"}, "no effect"),
        ({"jobs": 0}, "--jobs"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(entrench.InputError, match=message):
        entrench.phases(**given)


def test_the_command_saves_what_any_number_of_jobs_gives(result, tmp_path, capsys):
    changes = "--set steps=100 --set replicates=48 --set agent.imitation=9 --horizons 30 --jobs 3"
    main(["phases", "--vary", "agent.bias=-9,-2.5,4", *changes.split(), "--out", str(tmp_path / "phases.nc")])
    assert "The boundary: agent's lean to shortcuts" in capsys.readouterr().out
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "phases.nc"), result)


def test_the_figure_draws_the_survival_of_each_phase(result):
    assert len(draw(result).axes) == 5
    safe, locked, _ = draw(result, "survival").axes[0].lines
    assert (safe.get_ydata()[-1], locked.get_ydata()[-1]) == (pytest.approx(1, abs=0.1), 0)
    with pytest.raises(entrench.InputError, match="p_sudden"):
        draw(result, "p_suden")
