"""Calibrating to a log in which every request is new."""

from dataclasses import replace

import numpy as np
import pytest

import entrench
from entrench.analysis.calibration.world import requests
from entrench.analysis.calibration.world.fit import fit_world
from entrench.sim.experiment import Experiment

FORMULA = "similarity + 0.3 * exp(-age_hours / 50)"
KNOWN = {"retrieval.formula": FORMULA, "bank.capacity": 60, "steps": 400}
TRUTH = KNOWN | {
    "tasks": {"fresh": True, "families": 4, "dimensions": 12, "spread": 1.2},
    "agent": {"bias": -2.0, "imitation": 4.0, "locality": 1.0},
    "clock.pause_hours": 100,
    "bank.success_share": 1,
}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.jsonl"
    entrench.run(TRUTH, set={"replicates": 4}, trace=path)
    return [replace(trace, settings={}) for trace in entrench.read_traces(path)]


@pytest.fixture(scope="module")
def fit(traces, tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fit.nc"
    entrench.calibrate(traces, scenario=KNOWN, out=path)
    return entrench.Fit.load(path)


def similarity_check(fit):
    (check,) = (check for check in fit.report["checks"] if "similarity" in check["statistic"])
    return check["reproduced"]


def test_the_fit_uses_the_logs_own_requests_and_forecasts_another_ranking(fit):
    assert fit.scenario.tasks.fresh and similarity_check(fit)
    assert "users' embeddings" in " ".join(entrench.describe_fit(fit).split())
    other = {"retrieval.formula": "similarity + 0.1 * log1p(uses)"}
    forecast = entrench.forecast(fit, set=other | {"replicates": 60}, runs=2)
    truth = entrench.run(TRUTH, set=other | {"replicates": 200})
    for metric in "unsafe_rate", "success_rate":
        low, high = entrench.uncertainty(forecast, metric).parameters
        assert low < truth[metric].mean() < high < low + 0.3


def test_a_pool_of_few_types_fails_the_check_of_similarities(traces):
    coarse = entrench.calibrate(traces, scenario=KNOWN | {"tasks.count": 16})
    assert not coarse.scenario.tasks.fresh and not similarity_check(coarse)


def test_gaps_come_from_the_log_unless_a_clock_is_set(fit, traces):
    def mean_gap(changes):
        log = Experiment.open(set={"replicates": 40} | changes, fit=fit).advance(logged=True).log
        return 1 + np.diff(log.steps["lag"]).mean()

    logged = np.mean([np.diff(trace.steps["time"]) for trace in traces]) / 3600
    assert logged > 2 and mean_gap({}) == pytest.approx(logged, rel=0.2)  # 320 pauses: 3.6 standard errors.
    assert mean_gap({"retrieval.steps_per_hour": 3}) == 1


def test_a_logged_bank_keeps_its_entries_own_requests(fit, traces):
    held = fit.banks["task"][fit.banks["run"] == 0].to_numpy()
    np.testing.assert_allclose(fit.tasks.embeddings[held], traces[-1].entry_embeddings[-60:], atol=1e-6)
    result = entrench.forecast(fit, set={"replicates": 10, "retrieval.policy": "formula"}, start="logged", runs=2)
    assert result["gini"].notnull().all()


def test_without_embeddings_generated_requests_match_the_logged_similarities(traces):
    bare = [replace(trace, step_embeddings=None, entry_embeddings=None) for trace in traces]
    keys = fit_world(bare, KNOWN | {"retrieval.policy": "formula"}, np.random.default_rng(0)).keys
    assert keys["tasks.fresh"] and 8 <= keys["tasks.dimensions"] <= 16
    assert keys["tasks.spread"] == pytest.approx(1.2, rel=0.25)


def test_a_sample_is_bounded_and_has_every_one_of_a_few_users(traces, monkeypatch):
    monkeypatch.setattr(requests, "MOST_REQUESTS", 320)
    data = fit_world(traces, {}, np.random.default_rng(0)).pool.data
    assert np.bincount(data.columns["user"]).tolist() == [80] * 4
