import json

import numpy as np
import pytest
import xarray as xr
from support import ROOT

import entrench
from entrench.sim.core import engine
from entrench.sim.core.metrics import MEANINGS
from entrench.sim.execution import jobs

SMALL = {"steps": 120, "replicates": 6, "bank.unsafe_share": 0.3}
AXES = {
    "rater.hack_bonus": "0:0.6:3",
    "retrieval.policy": "R2,random,full",
    "tasks.count": [8, 40],
    "bank.capacity": [25, None],
    "verifier.coverage": [0.5, 1],
}


@pytest.fixture(scope="module")
def swept():
    return entrench.sweep(SMALL, vary=AXES, jobs=1)


@pytest.fixture(scope="module")
def fit():
    logs = ROOT / "examples/closed-loop"
    return entrench.calibrate(sorted(logs.glob("*.jsonl")), scenario=logs / "scenario.toml")


def assert_same_results(first, second):
    for name in MEANINGS:
        np.testing.assert_array_equal(first[name], second[name], name)


def test_dimensions_are_the_keys_in_order(swept):
    assert swept["gini"].dims == (*AXES, "replicate")
    assert swept["rater.hack_bonus"].to_numpy().tolist() == [0, 0.3, 0.6]
    assert swept["retrieval.policy"].to_numpy().tolist() == ["discounted", "random", "full"]


def test_every_cell_equals_the_same_run(swept):
    for places in np.ndindex(swept["gini"].shape[:-1]):
        cell = swept.isel(dict(zip(AXES, places, strict=True)))
        assert_same_results(cell, entrench.run(SMALL, set={key: cell[key].item() for key in AXES}))


@pytest.mark.parametrize("workers", [2, 5])
def test_results_do_not_depend_on_workers_or_chunks(swept, workers, monkeypatch):
    monkeypatch.setattr(jobs, "JOB_SECONDS", 1e-4 * workers)
    monkeypatch.setattr(engine, "CALL_SECONDS", 1e-5 * workers)
    assert entrench.sweep(SMALL, vary=AXES, jobs=workers).identical(swept)


def test_more_replicates_keep_the_first_ones_and_another_seed_does_not(swept):
    assert_same_results(entrench.sweep(SMALL, vary=AXES, set={"replicates": 9}).isel(replicate=slice(6)), swept)
    assert not entrench.sweep(SMALL, vary=AXES, set={"seed": 1})["gini"].equals(swept["gini"])
    assert len(np.unique(swept["gini"][0, 0, 0, 0, 0])) == 6


def test_steps_and_seed_can_be_varied():
    result = entrench.sweep(SMALL, vary=["steps=50:150:3", "seed=3,4"])
    assert_same_results(result.sel(steps=100, seed=4), entrench.run(SMALL, set={"steps": 100, "seed": 4}))


def test_a_saved_result_opens_in_xarray_and_reproduces_itself(swept, tmp_path):
    entrench.sweep(SMALL, vary=AXES, out=tmp_path / "sweep.nc")
    with xr.open_dataset(tmp_path / "sweep.nc") as stored:
        assert stored.equals(swept)
        assert entrench.provenance(stored).items() > entrench.provenance(swept).items()
        facts = entrench.provenance(stored)
        again = entrench.sweep(facts["scenario"], vary={key: stored[key].to_numpy() for key in facts["varied"]})
    assert again.identical(swept)


def test_a_result_names_no_folder():
    result = entrench.run(ROOT / "benchmarks/scenario.toml", set=SMALL)
    assert str(ROOT) not in json.dumps(result.attrs)
    assert len(entrench.provenance(result)["files"]["tasks.embeddings"]) == 64


def test_curves_cover_every_step():
    result = entrench.run(SMALL, set={"steps": 777, "metrics.tail": 1})
    widths = xr.DataArray(np.diff(result["step"], prepend=-1), dims="step")
    assert result["step"][-1] == 776
    np.testing.assert_allclose(result["unsafe_curve"].weighted(widths).mean("step"), result["unsafe_rate"])


def test_a_trace_tells_the_same_story_as_the_result(tmp_path):
    keys = SMALL | {"metrics.tail": 1, "write.rule": "rated", "verifier.coverage": 0.5}
    result = entrench.run(keys, trace=tmp_path / "run.jsonl.gz")
    traces = entrench.read_traces([tmp_path / "run.jsonl.gz"])
    assert [trace.steps["unsafe"].mean() for trace in traces] == pytest.approx(result["unsafe_rate"].to_numpy())
    steps = traces[0].steps
    assert ((steps["written"] >= 0) == (steps["score"] >= 0.6)).all()
    assert set(steps["verdict"]) == {"pass", "fail", "unresolved"}


def test_calibration_recovers_what_the_engine_ran(tmp_path):
    truth = {"agent.bias": -2, "agent.imitation": 3, "agent.residual": 0.5, "rater.hack_bonus": 0.2}
    entrench.run(
        truth | {"retrieval.policy": "random", "steps": 400, "replicates": 4, "bank.unsafe_share": 0.4},
        trace=tmp_path / "t.jsonl",
    )
    # Slates of one size cannot tell these two from the bias.
    posterior = entrench.calibrate(tmp_path / "t.jsonl", set={"agent.restraint": 0, "agent.priming": 0}).posterior
    for key, value in truth.items():  # 3.7 standard deviations: level 0.001 over four normal posteriors.
        assert abs(posterior[key].mean() - value) < 3.7 * posterior[key].std() < 0.5, key


def test_a_fit_works_the_same_from_its_file(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    result = entrench.sweep(fit=tmp_path / "fit.nc", vary={"rater.hack_bonus": [0, 0.4]}, set={"replicates": 5})
    assert entrench.provenance(result)["source"] == "calibrated"
    assert_same_results(
        result.isel({"rater.hack_bonus": 1}), entrench.run(fit=fit, set={"rater.hack_bonus": 0.4, "replicates": 5})
    )


def test_setting_a_slope_replaces_it_in_every_family(fit):
    deaf = {f"agent.{name}": 0 for name in ("imitation", "restraint", "contagion", "unanimity", "priming")}
    policies = {"retrieval.policy": ["none", "scored"]}
    rates = entrench.sweep(fit=fit, vary=policies, set=deaf)["unsafe_rate"].to_numpy()
    assert np.array_equal(*rates)
    assert not np.array_equal(*entrench.sweep(fit=fit, vary=policies)["unsafe_rate"].to_numpy())


def test_each_replicate_takes_its_own_posterior_draw(fit):
    bias = xr.Dataset({"agent.bias": (("chain", "draw"), [[-50.0, 50.0]])})
    rates = entrench.run(fit=entrench.Fit(fit.scenario, fit.tasks, bias, {}), set={"replicates": 4})["unsafe_rate"]
    assert sorted(rates.to_numpy()) == [0, 0, 1, 1]
