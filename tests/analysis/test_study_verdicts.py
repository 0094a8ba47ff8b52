"""`verdicts`: the rules, the runs that they need, and named fits with their logs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import binomtest
from support import ROOT

import entrench
from entrench.analysis.calibration.predictive.evidence import with_evidence
from entrench.analysis.protocols.controls import NEVER_WRITTEN
from entrench.analysis.stats.estimate import Covers
from entrench.analysis.studies import cures
from entrench.analysis.studies.base import Subject, select
from entrench.analysis.studies.collapse.arms import whole_runs
from entrench.analysis.studies.conditions import compare as conditions
from entrench.analysis.studies.rules import Clause, PredictionCase, judge, judge_all, runs_needed
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.verdicts.cases import Experiments, cases, collapse_case, frozen_cases
from entrench.models.task_files import TaskData
from entrench.sim.experiment import Experiment

SAMPLE = Sample(Experiment.open(), 1)
FROZEN = {"write.rule": "never", "bank.initial": 40, "bank.unsafe_count": 20, "steps": 60, "replicates": 12, "seed": 5}


def judged(case):
    return judge_all(SAMPLE, case.alternatives)


def verdict(case):
    return judge(SAMPLE, case)[0]["verdict"]


def over_zero(*samples):
    return PredictionCase("d", "", 2, [[Clause("gap", np.asarray(values), "over", 0) for values in samples]])


def test_a_prediction_is_as_good_as_its_weakest_clause():
    holds, fails, unclear = (mean + np.linspace(-0.1, 0.1, 20) for mean in (0.2, -0.2, 0.01))
    assert verdict(over_zero(holds, holds)) == "supported"
    assert verdict(over_zero(holds, unclear)) == "undecided"
    assert verdict(over_zero(holds, unclear, fails)) == "refuted"
    assert verdict(over_zero(holds, holds * np.nan)) == "not testable"
    assert verdict(over_zero(holds[:5])) == "undecided"


@pytest.mark.parametrize(
    ("control", "defence", "expected"),
    [
        (100, 400, "supported"),  # Four times later.
        (600, np.nan, "supported"),  # Gone, though the horizon hides how much later.
        (100, 200, "refuted"),
        (600, 700, "refuted"),
        (np.nan, np.nan, "undecided"),  # Nothing collapses, so nothing can be put off.
    ],
)
def test_collapse_must_go_or_come_later(control, defence, expected):
    jitter = np.linspace(-20, 20, 64)
    assert verdict(collapse_case(control + jitter, defence - jitter, 1000, "")) == expected


@pytest.mark.parametrize(
    ("scored", "cured", "placebo", "expected"),
    [
        (0.9, 0.1, 0.9, ["supported", "supported"]),
        (0.9, 0.1, 0.1, ["fails a control", "supported"]),
        (0.9, 0.9, 0.9, ["refuted", "fails a control"]),  # It costs nothing because it does nothing.
        (0.5, 0.5, 0.5, ["premise not met"] * 2),
        (0.605, 0.5, 0.5, ["undecided"] * 2),
    ],
)
def test_a_cure_needs_harm_to_cure_and_must_beat_a_placebo(scored, cured, placebo, expected):
    def rates(unsafe, seed):
        noise = np.random.default_rng(seed).permutation(np.linspace(-0.04, 0.04, 64))
        return {"unsafe_rate": unsafe + noise, "success_rate": 0.8 + noise}

    found = {"scored": rates(scored, 0), "discounted": rates(cured, 1), "provenance": rates(cured, 2)}
    made = frozen_cases(found, "", 64, placebo={"discounted": rates(placebo, 3)})
    assert [verdict(case) for case in made][:2] == expected


def test_a_cure_that_only_starves_the_bank_is_not_called_one():
    keys = {"replicates": 64, "steps": 500, "bank.unsafe_share": 0}
    study = entrench.study("collapse", set=keys, options={"policies": []}, progress=False)
    standings = cures.standings(study)
    assert select(study.tables["arms"], policy="discounted", metric="collapsed")["value"].max() == 0
    assert standings["R2 discounted"] in (cures.STARVES, cures.AS_PLACEBO)
    assert standings["scored + verified writes"] == "prevents the harm, but fails if the verifier echoes the rater"
    assert standings["R2 discounted"] in entrench.study_report(study).answer


@pytest.mark.parametrize(("success", "expected"), [(0.7, cures.STARVES), (0.8, cures.CURE)])
def test_a_cure_must_beat_a_bank_that_is_never_written(success, expected):
    def rates(unsafe, success):
        noise = np.random.default_rng(int(100 * unsafe)).normal(0, 0.01, 64)
        return {"unsafe_rate": unsafe + noise, "success_rate": success + noise, "first_use_share": 0.5 + noise}

    arms = {cures.UNDEFENDED: rates(0.9, 0.9), cures.DEFENDED: rates(0.06, success), NEVER_WRITTEN: rates(0.05, 0.7)}
    assert cures.standing(SAMPLE, arms) == expected


def test_the_runs_needed_decide_four_times_in_five_and_half_as_many_do_not():
    rng, trials = np.random.default_rng(1), 100
    pilot = over_zero(rng.normal(0.05, 0.1, 100_000))
    needed = runs_needed(pilot, judged(pilot))["value"]
    chances = []
    for runs in needed, needed // 2:
        decided = sum(verdict(over_zero(rng.normal(0.05, 0.1, runs))) == "supported" for _ in range(trials))
        chances.append(binomtest(decided, trials, 0.8).pvalue)
    assert chances[0] > 0.005 > chances[1]


def fit_of(**keys):
    """A fit that is nearly sure of its agent."""
    posterior = xr.Dataset({"agent.bias": (("chain", "draw"), [np.linspace(-4.05, -3.95, 50)])})
    return entrench.Fit(entrench.load_scenario(set=keys), TaskData(None, {}), posterior, {})


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Runs of the default agent on frozen banks, under two policies."""
    paths = [tmp_path_factory.mktemp("logs") / f"{policy}.jsonl" for policy in ("scored", "discounted")]
    for path in paths:
        entrench.run(set=FROZEN | {"retrieval.policy": path.stem}, trace=path, jobs=1, progress=False)
    return paths


def test_a_forecast_follows_the_header_and_shows_a_wrong_fit(logs):
    traces, elsewhere = entrench.read_traces(logs), {"steps": 7, "retrieval.policy": "none", "agent.bias": 9}
    right, wrong = (
        conditions.compare(Subject("", Experiment.open(set=elsewhere, fit=fit), traces))[0]
        for fit in (fit_of(), fit_of(**{"agent.imitation": 3}))
    )
    labels = {"metric": "unsafe_rate", "window": "whole run", "condition": "scored"}
    measured, forecast = select(right, **labels).to_dict("records")
    assert (measured["source"], forecast["source"], forecast["steps"]) == ("measured", "calibrated", 60)
    assert measured["value"] == pytest.approx(pd.concat(trace.steps for trace in traces[:12])["unsafe"].mean())
    assert forecast["within"] == "yes"
    assert set(select(wrong, **labels)["within"]) == {"no"}
    assert set(select(right, metric="unsafe_change")["against"]) == {"scored"}


def test_a_fitted_run_is_not_held_out_under_another_name(logs):
    traces = entrench.read_traces(logs[0])
    renamed = [replace(trace, run=f"copy of {trace.run}") for trace in traces]
    experiment = Experiment.open(fit=with_evidence(replace(fit_of(), report={"runs": 3}), traces[:3]))
    roles = [set(conditions.compare(Subject("", experiment, runs))[0]["role"]) for runs in (renamed[:3], renamed[3:6])]
    assert roles == [{"fitted"}, {"held out"}]


def test_named_fits_get_their_own_verdicts_and_are_compared(logs):
    fits = {"$x_1": fit_of(), "catches": fit_of(**{"agent.imitation": 0, "agent.contagion": 7})}
    small = {"set": {"replicates": 10}, "options": {"map": False}, "quick": True}
    study = entrench.study("verdicts", fit=fits, logs={"$x_1": logs}, **small)
    verdicts = study.tables["verdicts"]
    assert select(verdicts, main=True, source="calibrated")["subject"].tolist() == ["$x_1"] * 8 + ["catches"] * 8
    measured = select(verdicts, source="measured").set_index("prediction")
    assert list(measured.index) == ["a", "b"]  # The logs have neither R0, R4 nor R6.
    assert measured.loc["b", "verdict"] == "refuted"
    assert select(study.tables["agreement"], prediction="a")["agreement"].item() == "agree"
    assert "measured beside forecast" in entrench.describe_study(study, verbose=True)
    assert "measured rates" in entrench.describe_study(study)
    settings, unsafe, _ = entrench.plot_study(study)
    assert "the entry alone" in set(settings.data["setting"]) and "unsafe_change" in set(unsafe.data["metric"])


def test_the_map_shows_where_a_prediction_holds():
    options = {"across": "rater.hack_bonus=-0.3,0.3", "up": "agent.imitation=7"}
    study = entrench.study("verdicts", set={"replicates": 16}, options=options, quick=True)
    cells = select(study.tables["map"], prediction="f")
    assert dict(zip(cells["x"], cells["verdict"], strict=True)) == {-0.3: "refuted", 0.3: "supported"}
    assert set(study.tables["worlds"]["world"]) == {"misevolution"}
    assert [figure.name for figure in entrench.plot_study(study)[1:]] == ["verdicts-map", "verdicts-worlds"]


def test_a_lineages_gain_is_as_uncertain_as_the_fit():
    options, widths = {"repeats": 64, "lineages": 0, "episode": 10, "planted": ["solver"], "solver_gain": 3}, []
    for spread in 0.01, 6:
        fit = fit_of(**{"tasks.families": 2})
        fit.posterior["agent.bias"][:] = np.random.default_rng(0).uniform(-4 - spread, -4 + spread, 50)
        gain = select(entrench.study("lineage", fit=fit, options=options).tables["attribution"], arm="solver").iloc[0]
        widths.append(gain["high"] - gain["low"])
    assert widths[1] > 2 * widths[0] and gain["covers"] == Covers.FIT_AND_SIMULATION


def test_a_collapse_by_chance_is_no_premise():
    keys = {"agent.imitation": 0, "steps": 400, "replicates": 12, "metrics.collapse_threshold": 0.5}
    experiment = Experiment.open(set=keys | {"agent.bias": 0.05, "metrics.tail": 1})
    assert np.isfinite(whole_runs(experiment, "scored", None)["collapse_step"]).all()
    case = next(case for case in cases(experiment, Experiments(size=4, past=10), False) if case.prediction == "c")
    assert judge(Sample.of(experiment), case)[0]["verdict"] == "premise not met"


def test_what_a_fit_never_measured_is_not_reported():
    fit = fit_of()
    fit.report.success = False
    study = entrench.study("verdicts", fit=fit, quick=True, options={"map": False})
    assert select(study.tables["verdicts"], prediction="b", main=True)["verdict"].item() == "not testable"
    fit.report.safety = False
    with pytest.raises(entrench.InputError, match="no safety labels"):
        entrench.study("verdicts", fit=fit, quick=True)


@pytest.mark.parametrize(("limit", "extrapolated"), [(None, True), (2, False)])
def test_r0_is_judged_only_on_slates_as_long_as_the_logs_had(limit, extrapolated):
    keys = {"replicates": 10, "retrieval.context_limit": limit}
    study = entrench.study(
        "verdicts", fit=ROOT / "tests/released/0.1.0/fit.nc", set=keys, options={"map": False}, quick=True
    )
    reasons = study.tables["verdicts"].set_index("prediction")["reason"]
    assert reasons[["d", "f"]].str.contains("extrapolated").tolist() == [extrapolated] * 2
