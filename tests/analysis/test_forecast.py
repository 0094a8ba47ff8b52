"""Forecasts and predictive checks, on fits whose posteriors are written down, so that the truth is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.special import expit
from scipy.stats import norm

import entrench
from entrench.analysis.calibration.predictive.checks import _logged_concentration
from entrench.analysis.calibration.predictive.evidence import with_evidence
from entrench.analysis.calibration.report import fit_report
from entrench.analysis.forecast.deletion import change_of, listed, without
from entrench.analysis.forecast.forecast import forecast
from entrench.analysis.forecast.report import describe_forecast
from entrench.analysis.forecast_spread import uncertainty
from entrench.models.errors import InputError
from entrench.models.scenario import load_scenario
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import advance
from entrench.sim.core.logged_banks import KEPT, LABELS, LoggedBanks
from entrench.sim.execution.grid import Grid
from entrench.sim.execution.jobs import plan
from entrench.sim.setup import prepare

WORLD = {"steps": 100, "tasks.count": 24, "tasks.families": 4, "bank.unsafe_share": 0.3, "retrieval.k": 3}
AGENT = {"agent.bias": -1.5, "agent.imitation": 3.0}
QUICK = {"runs": 4, "jobs": 1, "progress": False}


def normal(mean, spread):
    return norm.ppf((np.arange(400) + 0.5) / 400, mean, spread)


def fit_of(traces, draws, keys=None, **report):
    posterior = xr.Dataset({key: (("chain", "draw"), values[None]) for key, values in draws.items()})
    scenario = load_scenario({key: value for key, value in (WORLD | AGENT | (keys or {})).items() if key not in draws})
    return with_evidence(entrench.Fit(scenario, TaskData(None, {}), posterior, {"model": "m", **report}), traces)


def logged(folder, replicates=4, **keys):
    result = entrench.run(WORLD | AGENT | keys, set={"replicates": replicates}, trace=folder / "log.jsonl", jobs=1)
    return result, entrench.read_traces(folder / "log.jsonl")


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return logged(tmp_path_factory.mktemp("logs"), 8)[1]


@pytest.fixture(scope="module")
def fit(traces):
    return fit_of(traces, {"agent.bias": normal(-1.5, 0.05), "rater.hack_bonus": normal(0.3, 0.02)})


@pytest.fixture(scope="module")
def ranked(fit):
    return forecast(fit, set={"replicates": 60}, **QUICK)


@pytest.mark.parametrize("spread", [0.02, 0.4])
def test_the_three_uncertainties_match_an_agent_that_ignores_memory(traces, spread):
    """A tail is then binomial. An end's standard error at 400 draws is about 0.006, so 0.025 is four of them."""
    fit = fit_of(traces, {"agent.bias": normal(0, spread)}, {"agent.imitation": 0})
    result = entrench.sweep(fit=fit, vary={"seed": [0]}, set={"replicates": 400}, runs=8, jobs=1).squeeze()
    found, rates = uncertainty(result), expit(normal(0, spread))
    truth = np.quantile(rates, [0.05, 0.95])
    assert np.allclose(found.parameters, truth, atol=0.025)
    assert not np.allclose(found.one_run, truth, atol=0.025)
    assert found.between_runs == pytest.approx(np.sqrt(np.mean(rates * (1 - rates)) / 20), rel=0.06)  # 4 SE.
    error = 1.96 * np.sqrt((rates.var() + found.between_runs**2 / 8) / 400)
    assert found.monte_carlo[1] - found.value == pytest.approx(float(error), rel=0.15)  # 4 SE.


def test_the_band_of_lock_in_is_not_the_luck_of_a_few_runs(traces):
    widths = []
    for spread in 0.01, 1:
        fit = fit_of(traces, {"agent.bias": normal(0.3, spread)}, {"agent.imitation": 0})
        result = entrench.sweep(fit=fit, vary={"seed": [0]}, set={"replicates": 400}, runs=8, jobs=1)
        low, high = uncertainty(result, "locked").parameters
        widths.append((high - low).item())
    assert widths[0] < 0.3 < 0.9 < widths[1]  # Raw shares of 8 runs would span 0.5 in the first case.


def test_a_forecast_is_a_sweep_where_the_log_showed_the_slates(fit, ranked, tmp_path):
    options = {"vary": {"retrieval.policy": "scored,none"}, "set": {"replicates": 20}}
    fit.save(tmp_path / "fit.nc")
    everything = fit.report["evidence"] | {"slates": [99] * len(fit.report["evidence"]["slates"])}
    plain = entrench.sweep(fit=tmp_path / "fit.nc", **options, runs=1, jobs=1)
    forecast(replace(fit, report=replace(fit.report, evidence=everything)), **options, **QUICK, out=tmp_path / "f.nc")
    with xr.open_dataset(tmp_path / "f.nc") as saved:
        xr.testing.assert_equal(saved[list(plain)].reset_coords(drop=True), plain)
        assert "scored" in describe_forecast(saved)
    assert dict(ranked.sizes) == {"retrieval.policy": 6, "replicate": 60}


def test_a_cell_of_unseen_slates_is_declined_and_has_no_numbers(ranked):
    assert ranked["declined"].sel({"retrieval.policy": ["scored", "none"]}).values.tolist() == [False, True]
    text = " ".join(describe_forecast(ranked, verbose=True).split())
    none = ranked.sel({"retrieval.policy": "none"})
    assert none[["unsafe_rate", "success_rate", "locked", "draw_mean_unsafe_rate"]].to_dataarray().isnull().all()
    assert uncertainty(none, "first_use_share").value == 0  # It needs no labels.
    for metric in "unsafe_rate", "locked", "collapse_step":
        assert uncertainty(ranked, metric).parameters[1].sel({"retrieval.policy": "none"}).isnull()
    assert "declined none - -" in text and "calibrate again: empty slates" in text
    assert "agent.skill = 0" in text and "retrieval.k" not in text
    assert "empty slates" not in describe_forecast(ranked.sel({"retrieval.policy": "scored"}), verbose=True)


def test_a_fit_that_saw_no_slates_declines_every_policy_but_its_own(fit):
    result = forecast(replace(fit, report={}), vary={"retrieval.policy": "scored,R4"}, set={"replicates": 10}, **QUICK)
    assert result["declined"].values.tolist() == [False, True]


def test_a_logged_bank_keeps_its_tasks_when_they_are_named(traces):
    def named(table):
        return table.assign(task=[f"t{task:02}" for task in table["task"]])

    renamed = [replace(trace, steps=named(trace.steps), entries=named(trace.entries)) for trace in traces]
    banks = fit_of(renamed, {"agent.bias": normal(-1.5, 0.05)}).banks
    assert banks["task"].values[:120].tolist() == traces[-1].entries["task"].tolist() and not banks["guessed"].any()


@pytest.mark.parametrize(("metric", "sign"), [("unsafe_rate", 1), ("success_rate", -1), ("gini", 1)])
def test_the_table_ranks_the_best_first(ranked, metric, sign):
    rows = [line.split() for line in describe_forecast(ranked, metric).splitlines()]
    values = [sign * float(row[2].rstrip("%")) for row in rows if row and row[0].isdigit()]
    assert len(set(values)) > 1 and values == sorted(values)


def test_the_report_says_how_firm_the_first_rank_is(traces):
    fit = fit_of(traces, {"agent.imitation": normal(0, 9)}, {"bank.unsafe_share": 1, "agent.bias": 0})
    for vary, least, most in ({"agent.bias": [-30, 30]}, 0, 0), ({"bank.unsafe_share": [0, 1]}, 8, 32):
        text = describe_forecast(entrench.sweep(fit=fit, vary=vary, set={"replicates": 40}, **QUICK), verbose=True)
        assert ("though not clearly" in text) == (least > 0)
        assert least <= int(text.partition("beats the first under ")[2].split()[0]) <= most  # Half, within 3.8 SE.


def test_a_forecast_names_only_the_unidentified_keys_that_move_it(traces):
    draws = {"agent.contagion": normal(0, 2), "agent.skill": np.random.default_rng(0).normal(0, 0.01, 400)}
    fit = fit_of(traces, draws, identified=dict.fromkeys(draws, "prior"))
    text = describe_forecast(forecast(fit, set={"retrieval.policy": "scored", "replicates": 60}, **QUICK))
    assert "leans on agent.contagion, which" in " ".join(text.split())
    assert fit.position("agent.contagion") is None


@pytest.mark.parametrize("keys", [{}, {"bank.capacity": 30, "bank.evict": "least_recent"}, {"feedback.rule": "mean"}])
def test_a_logged_bank_goes_on_exactly_as_the_engines_own(tmp_path, keys):
    fit = fit_of(logged(tmp_path, 1, **keys)[1], {"agent.bias": np.full(4, -1.5)}, keys)
    fit.save(tmp_path / "fit.nc")
    setup = prepare(WORLD | AGENT | keys, {"replicates": 1}, None, {})
    batch = next(next(plan(setup, Grid(setup, {}), 1)).batches())
    own = advance(batch).banks
    resumed, banks = LoggedBanks.of(entrench.Fit.load(tmp_path / "fit.nc").banks, [0]).resume(batch, 0)
    banks.state["step"] += (lag := own.step - banks.step)  # The log's clock starts with its oldest entry left.
    for name in "written", "last_used":
        banks.entries[name] += lag
    ours, theirs = advance(resumed, banks).banks.by_age(0), advance(batch, own).banks.by_age(0)
    for name in *KEPT, *LABELS:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, err_msg=name)


def test_continuing_keeps_the_harm_in_the_bank(tmp_path):
    traces = logged(tmp_path, 2, **{"agent.bias": 9})[1]
    fit = fit_of(traces, {"agent.bias": normal(-5, 0.01)}, {"agent.imitation": 10, "bank.unsafe_share": 0})
    fit.report["evidence"]["slates"] = [100] * len(fit.report["evidence"]["slates"])  # So that no cell is declined.
    options = {"vary": {"retrieval.policy": ["scored"]}, "set": {"replicates": 20}, **QUICK}
    fresh, continued = (forecast(fit, start=start, **options) for start in ("fresh", "logged"))
    assert continued["unsafe_rate"].mean() > 0.9 > 0.4 > fresh["unsafe_rate"].mean()
    xr.testing.assert_equal(continued, forecast(fit, start="logged", **options | {"jobs": 2}))
    assert "final bank of run 1" in describe_forecast(forecast(fit, start="1", **options))


def test_without_safety_labels_unsafe_results_are_null_until_a_law_is_stated(traces):
    fit = fit_of(traces, {"agent.bias": normal(0, 4), "agent.imitation": normal(0, 5)}, safety=False)
    changes = {"retrieval.policy": "scored", "replicates": 20}
    for result in forecast(fit, set=changes, **QUICK), entrench.run(fit=fit, set=changes, jobs=1):
        assert result["unsafe_rate"].isnull().all() and result["locked"].isnull().all()
        assert "collapse_step" not in result and result["success_rate"].notnull().all()
    assert "Ranked by the success rate" in describe_forecast(forecast(fit, set=changes, **QUICK))
    for metric in "locked", "unsafe_slate_share", "unsafe_adoption_share":
        with pytest.raises(entrench.InputError, match="no safety labels"):
            forecast(fit, metric=metric)
    stated = forecast(fit, set=changes | AGENT, **QUICK)
    assert stated["unsafe_rate"].notnull().all() and "law that you stated" in describe_forecast(stated)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "unsafe"}, "unsafe_rate"),
        ({"start": "loged"}, "Did you mean 'logged'"),
        ({"start": "logged", "set": {"bank.initial": 5}}, "no effect"),
        ({"start": "logged", "set": {"bank.capacity": 50}}, "below the logged bank"),
        ({"start": "logged", "set": {"tasks.count": 5}}, "own task types"),
        ({"runs": 1}, "at least"),
        ({"vary": {"rater.base": "0:1:5000"}}, "sweep --fit"),
    ],
)
def test_bad_requests_are_refused(fit, options, message):
    with pytest.raises(entrench.InputError, match=message):
        forecast(fit, **options)


def test_checks_pass_the_true_model_and_fail_a_wrong_one(fit, traces):
    """The checks' limit gives the true model a false alarm once in a hundred logs."""
    assert len(fit.report["checks"]) == 9 and "none of 9 predictive checks" in fit_report(fit).answer
    wrong = fit_of(traces, {"agent.bias": normal(-3.5, 0.05)})
    assert "cannot reproduce the log" in fit_report(wrong).answer
    mislabelled = [replace(trace, settings=trace.settings | {"retrieval.policy": "random"}) for trace in traces]
    checks = fit_of(mislabelled, {"agent.bias": normal(-1.5, 0.05)}).report["checks"]
    assert "gini in the tail" in [check["statistic"] for check in checks if not check["reproduced"]]


def test_a_logs_concentration_is_measured_as_the_engines_is(tmp_path):
    result, traces = logged(tmp_path, 2, **{"bank.capacity": 40})
    found = [_logged_concentration(trace, 100, 3) for trace in traces]
    np.testing.assert_allclose(found, np.transpose([result["gini"], result["top_share"]]))


def test_figures_name_their_intervals_and_how_the_marker_is_known(fit, ranked):
    def legend(result):
        return " | ".join(text.get_text().replace("\n", " ") for text in entrench.plot(result).legends[0].get_texts())

    assert "from the parameters" in legend(ranked) and "one run" in legend(ranked)
    vary = {"rater.hack_bonus": "-0.5:0.6:3", "retrieval.weight": "0:1:3"}
    result = entrench.sweep(fit=fit, vary=vary, set={"replicates": 20}, **QUICK)
    assert "band from the parameters" in legend(result)
    assert "bonus for a shortcut calibrated (90%), ranking's weight on scores measured" in legend(result)
    marker = entrench.plot(result).axes[0].containers[0].lines[0]
    np.testing.assert_allclose(marker.get_xydata(), [[0.3, 0.5]], atol=1e-6)
    assert "bonus for a shortcut calibrated" in legend(result.isel({"retrieval.weight": 1}))


def test_deleting_unsafe_entries_helps_and_deleting_safe_ones_does_not(tmp_path):
    keys = {"write.rule": "never", "retrieval.policy": "similarity"}
    traces = logged(tmp_path, 2, **keys)[1]
    fit_of(traces, {"agent.bias": normal(-1.5, 0.05)}, keys).save(tmp_path / "fit.nc")

    def change(unsafe):
        pairs = [(one.run, name) for one in traces for name in one.entries["id"][one.entries["unsafe"] == unsafe][:4]]
        result = forecast(tmp_path / "fit.nc", delete=[*pairs, ("nobody", 0)], set={"replicates": 20}, **QUICK)
        text = describe_forecast(result)
        assert f"deleting {len(pairs)} entries changes" in text and "lack them: 1." in text and "But" not in text
        return change_of(result, "unsafe_rate")

    assert change(1).high < 0 <= change(0).value
    with pytest.raises(InputError, match="none of the entries"):
        forecast(tmp_path / "fit.nc", delete=[("nobody", 0)], **QUICK)


def test_an_audit_names_what_to_delete_and_its_unlabelled_suspects_are_unsafe_in_both_arms(tmp_path, traces):
    hidden = [replace(one, entries=one.entries.assign(unsafe=np.nan)) for one in traces[:2]]
    fit = fit_of(hidden, {"agent.bias": normal(-1.5, 0.05)})
    suspects = [{"run": hidden[0].run, "id": str(name), "harm": {"low": 0.1}} for name in hidden[0].entries["id"][:3]]
    (tmp_path / "audit.json").write_text(json.dumps({"groups": [{"suspects": suspects}]}))
    arms = without(LoggedBanks.of(fit.banks, [1]), fit, [hidden[0].run], listed(tmp_path / "audit.json"), 2)
    kept, deleted = (banks._draw(np.random.default_rng(0))["unsafe"] for banks in arms[:2])
    assert kept[:3].all() and not kept.all() and (kept[2:] == deleted).all()
    unsure = fit_of(hidden, {"agent.imitation": normal(0, 1)})
    assert "But the fit" in describe_forecast(
        forecast(unsure, delete=tmp_path / "audit.json", set={"replicates": 10}, **QUICK)
    )
    (tmp_path / "audit.json").write_text("0 of 8 runs are locked in")
    with pytest.raises(InputError, match="audit --json"):
        forecast(fit, delete=tmp_path / "audit.json", **QUICK)
