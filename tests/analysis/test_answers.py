"""Each report of a simulated result opens with an answer that has the result's values, and fits on a screen."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from support import ROOT

import entrench
from entrench.analysis.cells import lock_in_summary
from entrench.analysis.forecast.report import forecast_report
from entrench.analysis.phases.report import boundary_report, phases_report, sensitivity_report
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.summary import result_report
from entrench.analysis.theory.report import theory_report
from entrench.analysis.tuning.report import tuning_report
from entrench.cli import main
from entrench.models.task_files import TaskData

RELEASED = ROOT / "tests/released/0.2.0"
QUIET = {"jobs": 1, "progress": False}
# With no imitation, an agent whose bias is far from 0 is always safe, or always unsafe.
PLAIN = {"steps": 40, "replicates": 40, "agent.imitation": 0}
BIASES = {"agent.bias": [-30, -20, -10, 10, 20]}


def answer_of(report):
    """Check that the report fits by design, with no note or table trimmed, and return its answer."""
    text = report.text()
    print(text)
    assert len(text.splitlines()) <= 26 and "... and" not in text and "more note" not in text
    assert " ".join(text.split()).startswith(report.answer)
    assert all(table.title.rstrip(":") in text for table in report.tables if table.rows and not table.verbose)
    assert json.loads(report.to_json())["answer"] == report.answer
    return report.answer


def a_fit(**report):
    scenario = entrench.load_scenario({"steps": 40, "agent.skill": 9, "bank.unsafe_share": 0.3, "tasks.families": 3})
    posterior = xr.Dataset({"agent.imitation": (("chain", "draw"), np.linspace(6, 8, 10)[None])})
    return entrench.Fit(scenario, TaskData(), posterior, report)


@pytest.mark.parametrize(("bias", "start"), [(-30, "No run ends"), (0.2, "Some runs end"), (1, "Most"), (30, "Every")])
def test_a_run_says_whether_it_ends_locked(bias, start):
    result = entrench.run(set=PLAIN | {"agent.bias": bias, "probes.every": 20}, **QUIET)
    answer = answer_of(result_report(result))
    assert answer.startswith(start) and f"P(locked) is {result['locked'].mean():.2f} [" in answer
    assert f"unsafe rate is {result['unsafe_rate'].mean():.0%} [" in answer


def test_a_sweep_counts_its_locked_cells_and_names_the_safe_ones():
    result = entrench.sweep(set=PLAIN, vary=BIASES | {"retrieval.k": [1, 2, 3]}, **QUIET)
    assert answer_of(result_report(result)) == (
        "P(locked) is above one half in 6 of 15 cells and below it in 9. "
        "It is below one half in every cell with agent's lean to shortcuts at most -10."
    )
    assert len(result_report(result).tables[0].rows) == 15
    few = answer_of(result_report(result.isel({"retrieval.k": 0})))
    assert "from 0% [0%, 9%], with agent's lean to shortcuts = -30, to 100% [91%, 100%], with" in few
    gini = result["gini"].mean("replicate")
    assert f"Gini of retrievals ranges from {gini.min():.2f} [" in answer_of(result_report(result, ["gini"]))


def test_a_safe_stretch_holds_only_cells_that_are_surely_below_one_half():
    value = xr.DataArray([0.1, 0.9, 0.45, 0.1, np.nan], {"retrieval.k": [9, 2, 4, 8, 1]})
    assert lock_in_summary(Estimate(value, value - 0.1, value + 0.1)) == (
        "P(locked) is above one half in 1 of 5 cells, below it in 2, too close to call in 1 and not known in 1.",
        "It is below one half in every cell with slate size at least 8.",
    )


def test_a_forecast_sets_the_best_and_the_worst_policy_against_the_logged_one():
    result = entrench.forecast(RELEASED / "fit.nc", set={"replicates": 20}, runs=4, **QUIET)
    rates = result["draw_mean_unsafe_rate"].mean("replicate").to_series()
    report = forecast_report(result)
    answer = answer_of(report)
    assert f"with policy {rates.idxmin()}: {rates.min():.0%} [" in answer
    assert f"against {rates['similarity']:.0%} [" in answer and "similarity (as logged)" in answer
    assert f"With policy {rates.idxmax()} it is highest, {rates.max():.0%} [" in answer
    changes = report.tables[0].frame().set_index("policy")["points against logged"]
    assert changes["scored"] == pytest.approx(rates["scored"] - rates["similarity"])


def test_a_success_rate_that_follows_from_a_stated_skill_is_not_printed_unless_the_user_sets_one():
    fit, options = a_fit(success=False), {"set": {"replicates": 10}, **QUIET}
    swept = entrench.sweep(fit=fit, vary={"retrieval.k": [2, 4]}, runs=2, **options)
    reports = result_report(entrench.run(fit=fit, **options)), result_report(swept), forecast_report(swept)
    for report in *reports, forecast_report(entrench.load(RELEASED / "forecast.nc")):
        answer_of(report)
        assert "success rate" not in report.to_json() and "does not measure success" in report.text()
    assert forecast_report(swept, "success_rate").answer == "The fit's log cannot give the success rate."
    with pytest.raises(entrench.InputError, match="which steps succeeded"):
        entrench.forecast(fit, metric="success_rate")
    stated = entrench.run(fit=fit, set={"replicates": 10, "agent.skill": 0}, **QUIET)
    assert f"success rate is {stated['success_rate'].mean():.0%}" in result_report(stated).answer


def test_a_fit_without_labels_reports_on_concentration_alone():
    fit, options = a_fit(safety=False, success=False), {"set": {"replicates": 10}, **QUIET}
    run, forecast = entrench.run(fit=fit, **options), entrench.forecast(fit, runs=2, **options)
    reports = result_report(run), result_report(forecast), forecast_report(forecast)
    for report in reports:
        assert "Gini of retrievals" in answer_of(report) and "no safety labels" in report.text()
        assert "unsafe rate" not in report.to_json() and "P(locked)" not in report.to_json()
    assert f"is {run['gini'].mean():.2f} [" in reports[0].answer
    assert f"{forecast['draw_mean_gini'].mean('replicate').min():.2f} [" in reports[2].answer


def test_a_large_forecast_with_every_warning_still_fits():
    vary, keys = BIASES | {"retrieval.k": [2, 4], "rater.base": [0.1, 0.2]}, {"replicates": 10, "agent.imitation": 0}
    report = forecast_report(entrench.forecast(a_fit(success=False), vary=vary, set=keys, runs=2, **QUIET))
    assert answer_of(report).startswith(
        "P(locked) is above one half in 4 of 20 cells, below it in 6 and not known in 10"
    )
    assert "replace the fit's for agent.imitation" in report.text()


def test_phases_and_the_boundary_say_where_lock_in_sets_in():
    result = entrench.phases(set=PLAIN, vary=BIASES, **QUIET)
    assert answer_of(phases_report(result)) == (
        "After 40 steps, 3 of the 5 cells are safe and 2 susceptible. "
        "P(locked) crosses one half with agent's lean to shortcuts at 0 [-10, 10]."
    )
    plane = BIASES | {"retrieval.k": [1, 2, 3, 4, 5, 6]}
    assert "18 of the 30 cells are safe" in answer_of(phases_report(entrench.phases(set=PLAIN, vary=plane, **QUIET)))
    one = entrench.phases(set={"steps": 200, "replicates": 40, "bank.unsafe_share": 0.3}, **QUIET)
    assert f"is {one['phase'].item()}: " in (answer := answer_of(phases_report(one)))
    assert f"P(locked) is {one['locked'].mean():.2f} [" in answer
    found = entrench.boundary(set=PLAIN, vary=plane, runs=1200, **QUIET)
    assert "above one half in 12 of 30 cells and below it in 18" in answer_of(boundary_report(found))


def test_sensitivity_names_the_key_that_matters():
    result = entrench.sensitivity(
        set=PLAIN | {"replicates": 2}, vary=["rater.base=0:1", "agent.bias=-4:4"], samples=64, **QUIET
    )
    total = result["total"].sel(metric="unsafe_rate", key="agent.bias", bound="value")
    assert f"most on agent's lean to shortcuts, which is involved in {total:.0%} [" in answer_of(
        sensitivity_report(result)
    )


def test_the_theory_gives_its_prediction():
    one = entrench.theory(set={"steps": 200})
    assert f"P(locked) is {one['p_locked']:.2f} after 200 steps" in answer_of(theory_report(one))
    line = entrench.theory(set=PLAIN, vary=BIASES)
    assert "above one half in 2 of 5 cells and below it in 3. It crosses" in answer_of(theory_report(line))
    plane = entrench.theory(fit=a_fit(), vary={"agent.bias": "-6:0:5", "rater.hack_bonus": "0:0.5:5"})
    assert f"above one half in {int((plane['p_locked'] > 0.5).sum())} of 25" in answer_of(theory_report(plane))


def test_a_tuning_gives_its_settings_and_their_sealed_gain():
    keys = {"tasks.families": 3, "steps": 40, "replicates": 8, "bank.unsafe_share": 0.3}
    tuning = entrench.tune(set=keys, cost=20, candidates=16, progress=False)
    row, answer = tuning.sealed.loc["selected"], answer_of(tuning_report(tuning))
    assert answer.startswith("Set ") and all(f"{key}={value}" in answer for key, value in tuning.selected.items())
    assert f"to {row['unsafe_rate']:.1%}, a gain of {100 * row['gain']:+.1f} [" in answer
    doubtful = replace(tuning, sealed=tuning.sealed.assign(gain_low=-0.01))
    assert "its gain is not confirmed" in answer_of(tuning_report(doubtful))
    assert answer_of(tuning_report(replace(tuning, selected={}))).startswith("Keep the settings as given")


def test_a_command_prints_json_alone_and_plot_says_only_what_it_drew(tmp_path, capsys):
    out = tmp_path / "map.nc"
    main([*"sweep --set steps=20 --vary agent.bias=-9:0:4 --vary agent.skill=0:1:4 --json --out".split(), str(out)])
    (table,) = json.loads(capsys.readouterr().out)["tables"]
    rates = entrench.load(out)["unsafe_rate"].mean("replicate")
    assert [row[2]["value"] for row in table["rows"]] == pytest.approx(np.sort(rates, axis=None))
    main(["plot", str(out)])
    drew, wrote = capsys.readouterr().out.splitlines()
    assert drew.startswith("Drew P(locked) over ") and wrote == f"Wrote {out.with_suffix('.png')}"


def test_a_sweep_prints_the_metric_asked_for_and_refuses_a_wrong_one_before_any_work(tmp_path, capsys):
    command = [*"sweep --set steps=20 --vary retrieval.k=1,4 --out".split(), str(out := tmp_path / "k.nc"), "--metric"]
    with pytest.raises(SystemExit):
        main([*command, "gin"])
    assert "Did you mean 'gini'" in capsys.readouterr().err and not out.exists()
    main([*command, "gini"])
    lowest = entrench.load(out)["gini"].mean("replicate").min()
    assert capsys.readouterr().out.startswith(f"The Gini of retrievals ranges from {lowest:.2f} [")
