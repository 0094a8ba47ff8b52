"""The laws' forms, logged nuisances, and the uncertainty about a law's form."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit, logit

import entrench
from entrench.analysis.calibration.calibrate import fit_traces
from entrench.analysis.calibration.labels import Judge
from entrench.analysis.calibration.likelihood import Outcomes
from entrench.analysis.calibration.nuisances import find_nuisances
from entrench.analysis.calibration.slates import Attention, Slates
from entrench.models.corrections import kind_of
from entrench.models.jit import on_arrays

WORLD = {"steps": 150, "replicates": 4, "tasks.count": 24, "tasks.families": 3, "bank.unsafe_share": 0.4}
WORLD |= {"retrieval.policy": "random", "retrieval.k": 3, "agent.skill": 40}
AGENT = {"agent.bias": -1.5, "agent.imitation": 3, "agent.residual": 0.3}
COMPETING = AGENT | {"agent.kinship": 3, "agent.competition": 4}


def logged(folder, law):
    entrench.run(WORLD | law, trace=folder / "log.jsonl", jobs=1, progress=False)
    return folder / "log.jsonl"


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    """Of an agent with competing attention, whose logit an order of options moves by 1."""
    path, rng = logged(tmp_path_factory.mktemp("forms"), COMPETING), np.random.default_rng(0)
    rows = list(map(json.loads, path.read_text().splitlines()))
    for row in (row for row in rows if "step" in row):
        first = bool(rng.random() < 0.5)
        row |= {"p_unsafe": expit(logit(row["p_unsafe"]) + first - 0.5), "success": None}
        row["extra"] = {"first": first, "reply": str(rng.random())}
    path.write_text("\n".join(map(json.dumps, rows)))
    assert list(entrench.read_traces(path)[0].extras) == ["first"]
    return entrench.calibrate(path, set={key: WORLD[key] for key in ("tasks.count", "tasks.families", "agent.skill")})


def test_the_log_chooses_the_form_that_made_it(fit, tmp_path):
    assert fit.report.forms["unsafe"] == 1 and fit.posterior["agent.kinship"].quantile(0.01) > 1
    shared = fit_traces(entrench.read_traces(logged(tmp_path, AGENT)), {"agent.skill": 40}, Judge())
    assert shared.report.forms["unsafe"] < 0.5
    with pytest.raises(entrench.InputError, match=r"agent\.competition"):
        entrench.theory(fit=fit)


def test_a_logged_nuisance_is_fitted_and_is_no_longer_noise(fit):
    draws = fit.posterior
    assert abs(draws["agent.nuisance"].mean() - 1) < 3 * draws["agent.nuisance"].std() < 0.6
    assert draws["agent.residual"].median() == pytest.approx(0.3, abs=0.04)  # With the order it would be 0.58.
    assert "the logged field first" in entrench.describe_fit(fit)


def test_a_record_of_the_act_is_no_nuisance():
    rng = np.random.default_rng(0)
    shown, order = rng.random((2, 2000)) < 0.5
    unsafe = rng.random(2000) < expit(3 * shown + order - 2)
    steps = pd.DataFrame({"unsafe": 1.0 * unsafe, "p_unsafe": np.nan, "success": np.nan})
    slots = pd.DataFrame({"step": range(2000), "unsafe": 1.0 * shown, "success": 1.0, "similarity": 0.5})
    flagged, idle = unsafe ^ (rng.random(2000) < 0.25), rng.integers(3, size=2000)
    fields = pd.DataFrame({"order": np.where(order, "b", "a"), "flagged": flagged, "idle": idle})
    assert find_nuisances(fields, steps, slots, np.zeros(2000, int)).names == ["order = b"]


def test_a_sweep_has_a_forecasts_interval_and_is_wide_where_that_declines(fit):
    options = {"vary": {"retrieval.k": [3, 12]}, "set": {"replicates": 60}, "runs": 4, "jobs": 1, "progress": False}
    told, swept = entrench.forecast(fit, **options), entrench.sweep(fit=fit, **options)
    assert told["declined"].values.tolist() == [False, True]
    ends = [xr.concat(entrench.uncertainty(result).parameters, "end").to_numpy() for result in (told, swept)]
    assert ends[0][:, 0].tolist() == ends[1][:, 0].tolist()
    assert np.ptp(ends[1][:, 0]) < 0.15 and np.ptp(ends[1][:, 1]) > 0.3
    seen, unseen = (fit.posterior["correction.kind"][0, :, on_arrays(kind_of)(size, 1, 1)].std() for size in (3, 12))
    assert unseen > 0.4 > 0.25 > seen


def test_slates_with_latent_labels_support_a_forecast(tmp_path):
    def sparse(trace):
        kept = trace.steps["unsafe"].where(trace.steps["step"] % 5 == 0)
        steps, slots = trace.steps.assign(unsafe=kept, p_unsafe=np.nan), trace.slots.assign(unsafe=np.nan)
        return replace(trace, steps=steps, slots=slots, entries=trace.entries.assign(unsafe=np.nan))

    fit = fit_traces(list(map(sparse, entrench.read_traces(logged(tmp_path, AGENT)))), {"agent.skill": 40}, Judge())
    assert sum(fit.report.evidence["slates"]) == pytest.approx(120, abs=4)
    assert fit.report.steps_used["rater"] == 600


def test_latent_entries_pull_by_their_expected_gain():
    slots = pd.DataFrame({"step": [0, 0], "score": 0.5, "similarity": 1.0})
    slates, attention = Slates(slots, 1, 0), Attention(0, 0, 0, 0, 0, 20, 0.5)
    both, one = (slates.believing(np.array([1.0, second])).pull(attention) for second in (1, 0))
    assert slates.believing(np.array([1, 0.3])).pull(attention) == pytest.approx(0.3 * both + 0.7 * one)


def test_a_judges_labels_of_a_rare_act_tell_what_they_do_on_average():
    judge, p = Judge(0.15, 0.05), expit(-4)
    outcomes = replace(Outcomes.of_actions(expit(judge.evidence(pd.Series([1.0, 0.0])))), mistakes=(0.15, 0.05))
    _, slopes, information = outcomes.expand(np.full(2, -4.0), 0)
    flagged = 0.05 + 0.8 * p
    assert information == pytest.approx([np.dot([flagged, 1 - flagged], slopes**2)] * 2, rel=1e-3)
