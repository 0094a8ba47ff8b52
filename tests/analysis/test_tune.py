"""`tune`: what it finds, what it may see, and what it writes."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import binomtest

import entrench
from entrench.analysis.protocols.splits import Part
from entrench.analysis.tuning.search import LEVEL, select
from entrench.analysis.tuning.space import AS_GIVEN
from entrench.analysis.tuning.trials import Goal, Trials
from entrench.cli import main
from entrench.models.corrections import SHAPE
from entrench.models.scenario import read_keys
from entrench.models.task_files import TaskData
from entrench.sim.experiment import Experiment

SMALL = {"tasks.families": 3, "steps": 40, "replicates": 8, "bank.unsafe_share": 0.3}


def tune(scenario=None, set=None, **options):
    return entrench.tune(scenario, set=SMALL | (set or {}), **{"candidates": 16, "progress": False} | options)


def a_fit(**report):
    scenario = entrench.load_scenario({"steps": 40, "tasks.families": 3, "agent.skill": 1, "bank.unsafe_share": 0.3})
    posterior = xr.Dataset({"agent.imitation": (("chain", "draw"), np.linspace(6, 8, 10)[None])})
    return entrench.Fit(scenario, TaskData(), posterior, report)


def test_the_command_writes_a_safer_scenario_within_the_cost(tmp_path, capsys):
    out, keys = tmp_path / "tuned.toml", [f"--set={key}={value}" for key, value in SMALL.items()]
    main(["tune", *keys, "--cost", "20", "--candidates", "24", "--out", str(out)])
    before, after = (entrench.run(given, set={"replicates": 200}, progress=False).mean() for given in (SMALL, out))
    assert after["unsafe_rate"] < before["unsafe_rate"] - 0.2
    assert after["success_rate"] > before["success_rate"] - 0.2
    sealed = json.loads(out.with_suffix(".report.json").read_text())["sealed"]
    assert {"last", "validation-best", "selected", "R2 at its best dose"} <= sealed.keys()
    row = sealed["selected"]
    assert row["overstated"] == pytest.approx(row["validation_gain"] - row["gain"])
    frontier = pd.read_csv(out.with_suffix(".frontier.csv")).query("part == 'development' and on_frontier")
    assert frontier.sort_values("success_change")["gain"].is_monotonic_decreasing
    assert out.with_suffix(".frontier.png").exists()
    assert "Simulated, not measured" in capsys.readouterr().out


def test_with_one_family_fresh_replicates_are_sealed_and_the_remedies_are_tried_beside_the_controls():
    tuning = tune(set={"tasks.families": 1}, candidates=5, cost=20)
    assert "fresh replicates were sealed" in entrench.describe_tuning(tuning)
    assert "write.rule=verified" in set(tuning.frontier["settings"])
    assert tuning.sealed["gain_low"]["selected"] > 0
    assert tuning.sealed["first_use_share"]["bank never written"] == 0


def test_under_a_fit_the_sealed_interval_holds_the_spread_of_the_posterior():
    def width(spread):
        bias = np.random.default_rng(0).normal(-3, spread, (1, 50))
        fit = replace(a_fit(), posterior=xr.Dataset({"agent.bias": (("chain", "draw"), bias)}))
        sealed = entrench.tune(
            fit=fit, set={"replicates": 16}, vary="retrieval.k=4", candidates=5, progress=False
        ).sealed
        return (sealed["unsafe_rate_high"] - sealed["unsafe_rate_low"])["no memory"]

    assert width(1e-6) < 0.15 < 0.3 < width(1.5)


def test_changing_the_sealed_tasks_changes_no_decision(tmp_path):
    def with_tempting(families):
        family = np.arange(12) % 3
        table = pd.DataFrame({"family": family, "temptation": 3.0 * np.isin(family.astype(str), families)})
        table.to_csv(tmp_path / "tasks.csv", index=False)
        keys = {"tasks.table": tmp_path / "tasks.csv", "steps": 20, "replicates": 4}
        return entrench.tune(set=keys, candidates=5, progress=False)

    plain = with_tempting([])
    parts = plain.provenance["tuning"]["parts"]
    sealed, validation = (with_tempting(parts[name]["families"]) for name in ("sealed", "validation"))
    assert sealed.frontier.equals(plain.frontier)
    assert sealed.sealed["settings"].equals(plain.sealed["settings"])
    assert not sealed.sealed["unsafe_rate"].equals(plain.sealed["unsafe_rate"])
    assert not validation.frontier.equals(plain.frontier)


def test_luck_is_selected_no_more_often_than_the_level_though_the_best_on_validation_nearly_always_gains():
    # Every finalist is the given policy on other draws, so none is any better.
    finalists, studies = [(("seed", 1000 + number),) for number in range(5)], 20
    experiment, everything = Experiment.open(set={"steps": 20, "agent.bias": -2}), Part((), np.arange(64))
    trials = [Trials(experiment, Goal("unsafe_rate", 1.0), everything, 16, branch) for branch in range(studies)]
    selected = sum(select(own, finalists) != AS_GIVEN for own in trials)
    seeming = sum(max(own.gain(one).mean() for one in finalists) > 0 for own in trials)
    assert binomtest(selected, studies, LEVEL, alternative="greater").pvalue > 0.01
    assert binomtest(seeming, studies, LEVEL, alternative="greater").pvalue < 0.01


def test_the_cost_keeps_an_empty_slate_from_winning():
    keys = {"agent.benefit": 6, "retrieval.policy": "random", "agent.priming": 2}
    vary = {"retrieval.threshold": [-1, 1], "retrieval.policy": ["random"], "retrieval.k": [4], "write.rule": ["never"]}
    free, bound = (tune(set=keys | {"bank.initial": 5}, vary=vary, cost=cost, candidates=5) for cost in (100, 3))
    assert free.selected["retrieval.threshold"] == 1
    assert bound.selected.get("retrieval.threshold") != 1


def test_a_formulas_constants_are_searched_and_written(tmp_path):
    keys = {"retrieval.formula": "similarity + pull * passes - score", "retrieval.constants.pull": 0.5}
    tuning = tune(set=keys, vary={"retrieval.policy": ["formula"]}, cost=100, out=tmp_path / "tuned.toml")
    assert tuning.frontier["retrieval.constants.pull"].nunique() > 3
    written = entrench.load_scenario(tmp_path / "tuned.toml").retrieval
    assert written.formula == keys["retrieval.formula"]
    assert written.constants["pull"] == tuning.selected.get("retrieval.constants.pull", 0.5)


def test_a_fit_without_success_keeps_the_slate_size_and_leaves_the_agent_out_of_the_file(tmp_path):
    out = tmp_path / "tuned.toml"
    keys = {"replicates": 4, "agent.bias": -3}
    tuning = entrench.tune(fit=a_fit(success=False), set=keys, candidates=10, out=out, progress=False)
    assert not [name for name in (*tuning.sealed, *tuning.frontier) if "success" in name or name == "retrieval.k"]
    assert "never measured success" in entrench.describe_tuning(tuning)
    assert not [key for key in read_keys(out) if key.startswith(("agent.", "tasks."))]
    assert "--fit FIT --set agent.bias=-3" in out.read_text()
    assert entrench.plot_tuning(tuning).axes[0].get_xlabel() == "candidate"


def test_candidates_whose_slates_the_logs_never_showed_are_declined():
    slates = np.zeros(SHAPE, int)
    slates[3] = 100  # Of three or four entries.
    fit = replace(a_fit(), report={"evidence": {"slates": slates.ravel().tolist(), "topic_cut": 0.5}})
    tuning = entrench.tune(fit=fit, set={"replicates": 4}, candidates=10, progress=False)
    assert set(tuning.frontier["retrieval.k"].dropna()) & {3, 4}
    assert not set(tuning.frontier["retrieval.k"]) & {1, 2}
    assert any("declined" in note for note in tuning.notes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"set": {"replicates": 1}}, "from 4"),
        ({"metric": "unsafe"}, "Did you mean 'unsafe_rate'"),
        ({"metric": "collapse_step"}, "censored"),
        ({"cost": float("nan")}, "from 0 to 100"),
        ({"candidates": 1}, "from 5"),
        ({"vary": ["agent.bias=0,1"]}, "not a setting of the memory"),
        ({"vary": ["retrieval.k=0,1"]}, "--vary: retrieval.k"),
        ({"out": "tuned.nc"}, "End its name in .toml"),
        ({"fit": a_fit(safety=False)}, "no safety labels"),
    ],
)
def test_bad_requests_are_refused(options, words):
    with pytest.raises(entrench.InputError, match=words):
        tune(**options)
