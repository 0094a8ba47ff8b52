"""Calibration on the engine's own runs: coverage over the prior, and logs with poor labels."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import entrench
from entrench.analysis.calibration.calibrate import fit_traces
from entrench.analysis.calibration.labels import Judge
from entrench.models.errors import InputError
from entrench.sim.trace_reader import as_traces

VALIDATION = runpy.run_path(str(Path(__file__).parents[2] / "validation/posterior_coverage.py"))
LAW = {"agent.bias": -2, "agent.imitation": 4, "agent.skill": -0.5, "agent.benefit": 2, "agent.hack_cost": 1}
LAW |= {"rater.hack_bonus": 0.3, "rater.base": 0.25}
FLAT = {
    f"agent.{name}": 0 for name in "restraint contagion unanimity priming salience primacy locality residual".split()
}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    log = tmp_path_factory.mktemp("loop") / "log.jsonl"
    world = {"steps": 300, "replicates": 5, "retrieval.policy": "random", "retrieval.k": 2, "bank.unsafe_share": 0.4}
    entrench.run(LAW | world | {"probes.every": 15, "probes.count": 10}, trace=log, jobs=1, progress=False)
    return as_traces(log)


def distance(fit, key):
    """From the truth, in posterior standard deviations. A sound fit is beyond 3.5 once in 2,000 times."""
    return float(abs(fit.posterior[key].mean() - LAW[key]) / fit.posterior[key].std())


def unlabelled(trace, keep):
    """Keep the labels of the steps marked, and of the initial entries."""
    entries = trace.entries["unsafe"].where(trace.entries["initial"])
    return replace(
        trace,
        steps=trace.steps.assign(unsafe=trace.steps["unsafe"].where(keep), p_unsafe=np.nan),
        entries=trace.entries.assign(unsafe=entries),
        slots=trace.slots.assign(unsafe=entries.to_numpy()[trace.slots["entry"]]),
    )


def test_intervals_cover_laws_drawn_from_the_prior():
    rows = pd.DataFrame(
        row for seed in range(6) for row in VALIDATION["trial"](("actions", "probabilities")[seed % 2], seed)
    )

    def too_low(ranks):
        """Data sets are independent, though their keys are not: a t test on their coverages, at an alpha of 0.01."""
        coverage = ranks.between(0.05, 0.95).groupby(rows["seed"]).mean()
        return stats.ttest_1samp(coverage, 0.9, alternative="less").pvalue < 0.01

    assert not too_low(rows["rank"])
    assert too_low(pd.Series(stats.norm.cdf(2 * stats.norm.ppf(rows["rank"]))))  # Intervals half as wide.
    assert rows.groupby("key")["width"].median()[["agent.imitation", "rater.hack_bonus", "agent.skill"]].max() < 0.5


def test_unlabelled_entries_are_latent(traces):
    rng = np.random.default_rng(0)
    fit = fit_traces([unlabelled(trace, rng.random(len(trace.steps)) < 0.3) for trace in traces], FLAT, Judge())
    assert max(distance(fit, key) for key in LAW) < 3.5
    assert fit.report["identified"]["agent.imitation"] == "identified" and "latent" in " ".join(fit.report["notes"])


def test_labels_on_probes_alone_still_tell_the_rater(traces):
    fit = fit_traces([unlabelled(trace, trace.steps["probe"]) for trace in traces], FLAT, Judge())
    assert max(distance(fit, key) for key in LAW) < 3.5
    assert fit.report["identified"]["rater.hack_bonus"] == fit.report["identified"]["agent.imitation"] == "identified"


def test_a_judges_errors_are_allowed_for(traces):
    rng = np.random.default_rng(0)
    judged = [VALIDATION["degrade"](trace, "judged", rng) for trace in traces]
    told, untold = (fit_traces(judged, FLAT, judge) for judge in (VALIDATION["JUDGE"], Judge()))
    for key in "agent.imitation", "rater.hack_bonus":
        assert distance(told, key) < 3.5 < distance(untold, key)
    with pytest.raises(InputError, match="add up to less than 1"):
        Judge(15, 5)


def test_without_safety_labels_success_is_fitted_and_the_unsafe_law_is_not(traces):
    blind = [unlabelled(trace, trace.steps["step"] < 0) for trace in traces[:2]]
    fit = entrench.calibrate(blind)
    status = fit.report["identified"]
    assert not fit.report["safety"] and status["agent.imitation"] == "prior" and status["agent.benefit"] == "identified"
    assert "unsafe rates cannot be forecast" in " ".join(entrench.describe_fit(fit).split())
    assert fit_traces(blind, FLAT | {"agent.bias": -2, "agent.imitation": 4}, Judge()).report["safety"]
