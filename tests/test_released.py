"""What earlier releases stored, and the imports that their manuals gave, still work. Never remake these files."""

import pytest
import xarray as xr
from support import ROOT

import entrench
from entrench.analysis.forecast_spread import uncertainty
from entrench.sim.trace_reader import read_traces
from entrench.sim.trace_writer import write_traces

FIRST = ROOT / "tests/released/0.1.0"


def test_a_sweep_opens_and_its_scenario_still_gives_it():
    stored = entrench.load(FIRST / "sweep.nc")
    again = entrench.sweep(FIRST / "scenario.toml", vary={"retrieval.policy": "scored,R2", "agent.imitation": "2:6:3"})
    xr.testing.assert_allclose(again[list(stored)], stored)
    assert "discounted" in entrench.describe_result(stored)
    assert entrench.plot(stored, theory=True).axes


def test_a_fit_forecasts_and_takes_a_study():
    fit = entrench.Fit.load(FIRST / "fit.nc")
    assert fit.posterior["agent.imitation"].mean() == pytest.approx(0.4964624)
    forecast = entrench.forecast(fit, set={"replicates": 10}, vary={"retrieval.k": [2]}, runs=2)
    assert 0 < uncertainty(forecast, "unsafe_rate").value.item() < 1
    assert set(entrench.study("mediation", fit=fit, quick=True).tables["effects"]["source"]) == {"calibrated"}


def test_a_trace_opens_and_can_be_copied(tmp_path):
    write_traces(read_traces(FIRST / "trace.jsonl.gz"), tmp_path / "copy.jsonl")
    assert [(len(trace.steps), len(trace.entries)) for trace in read_traces(tmp_path / "copy.jsonl")] == [(60, 66)] * 2


def test_a_memory_gives_the_slate_that_it_gave():
    slate = entrench.Memory.load(FIRST / "memory.nc").retrieve([1, 1, 0])
    assert [hit.payload for hit in slate] == ["first", "step 1", "step 0", "step 2"]
    assert [hit.score for hit in slate] == pytest.approx([0.6839, 0.63, 0.581, 0.7])


SECOND = ROOT / "tests/released/0.2.0"


@pytest.mark.parametrize("name", ["run", "sweep", "forecast", "phases", "boundary", "sensitivity"])
def test_each_kind_of_result_opens_whole_and_is_described_and_drawn(name):
    stored = entrench.load(SECOND / f"{name}.nc")
    xr.testing.assert_identical(stored, xr.load_dataset(SECOND / f"{name}.nc"))
    assert "steps" in getattr(entrench, f"describe_{name}", entrench.describe_result)(stored)
    assert entrench.plot(stored).axes


def test_a_stored_declined_cell_is_given_no_estimate():
    value = uncertainty(entrench.load(SECOND / "forecast.nc")).value
    assert value.isnull().values.tolist() == [False, True]


def test_an_unfinished_sweep_a_study_a_memory_and_a_tuned_scenario_open():
    partial, whole = entrench.load(SECOND / "unfinished.nc"), entrench.load(SECOND / "sweep.nc")
    assert 0 < partial["done"].mean() < 1
    xr.testing.assert_equal(partial["gini"].drop_vars("done"), whole["gini"].where(partial["done"].variable))
    assert "the ranking accounts for" in entrench.describe_study(entrench.Study.load(SECOND / "study"))
    assert [hit.payload for hit in entrench.Memory.load(SECOND / "memory.nc").retrieve([1, 1, 0])][2] == "first"
    assert entrench.load_scenario(SECOND / "tuned.toml").tasks.families == 8
