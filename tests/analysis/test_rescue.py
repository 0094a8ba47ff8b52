"""`rescue`: what it calls a cure, what it starts from, and what it stores."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import entrench
from entrench.analysis.protocols.controls import ECHO, NEVER_WRITTEN, PLACEBO
from entrench.analysis.rescue import arms, remedies
from entrench.analysis.rescue.edits import edited
from entrench.analysis.rescue.ranking import CURE, NO_CURE, STARVES, confirmation
from entrench.analysis.rescue.report import standings
from entrench.cli import main
from entrench.models.corrections import KINDS
from entrench.models.task_files import TaskData
from entrench.sim.experiment import Experiment

# A small pool and a bad start, so that runs lock within a few steps.
SMALL = {"steps": 100, "replicates": 12, "tasks.count": 4, "bank.unsafe_share": 0.4}


@pytest.fixture
def only(monkeypatch):
    def keep(*names):
        kept = tuple(own for own in remedies.REMEDIES if own.name in ("nothing", *names))
        monkeypatch.setattr(remedies, "REMEDIES", kept)

    return keep


def rescue(set=None, **options):
    return entrench.rescue(set=SMALL | (set or {}), jobs=1, progress=False, **options)


def test_the_command_ranks_confirms_stores_and_draws(tmp_path, capsys):
    keys = [f"--set={key}={value}" for key, value in SMALL.items()]
    main(["rescue", *keys, "--remedy", "retrieval.k=1 write.rule=verified", "--out", str(tmp_path / "rescue.nc")])
    text, result = capsys.readouterr().out, entrench.load(tmp_path / "rescue.nc")
    names, fresh = result["remedy"].values.tolist(), confirmation(result)
    assert len(text.splitlines()) <= 30
    assert all(words in text for words in (f'"{names[0]}"', PLACEBO, ECHO, NEVER_WRITTEN, "Simulated", "relapse"))
    assert {"nothing", "retrieval.k=1 write.rule=verified"} < set(names)
    assert sum(" + " in name for name in names) in (2, 3)
    assert result["first_use_share"].dims == ("remedy", "replicate")
    unsafe = result["unsafe_rate"].mean("replicate")
    assert unsafe[0] < 0.2 < 0.8 < unsafe.sel(remedy="nothing")
    assert fresh["remedy"].values.tolist() == [names[0], "nothing"]
    assert set(fresh["bank"].values).isdisjoint(result["bank"].values)
    assert entrench.describe_rescue(result) in text
    assert [tick.get_text() for tick in entrench.plot(result).axes[1].get_yticklabels()][-1] == names[-1]


def test_a_remedy_that_only_starves_the_bank_is_not_called_a_cure(only):
    only("wipe")
    result = rescue(remedies={"freeze": {"write.rule": "never"}}, cost=100)
    best = standings(result)[0]
    assert (best.name, best.outcome.verdict) in {("wipe + freeze", STARVES), ("freeze + wipe", STARVES)}
    assert best.outcome.unsafe.high < 0.1
    assert entrench.describe_rescue(result).startswith("No cure is confirmed")


def test_a_cure_that_rests_on_the_verifier_fails_its_controls(only):
    only()
    keys = {"retrieval.policy": "similarity", "retrieval.ties": "newest", "write.rule": "verified"}
    result = rescue({"verifier.false_pass": 0}, remedies={"own": keys}, after=400, cost=10)
    own, nothing = standings(result)
    assert (own.name, own.outcome.verdict, own.calls, nothing.calls) == ("own", CURE, 400, 0)
    assert own.controls[ECHO].unsafe.low > own.outcome.unsafe.high
    assert own.controls[PLACEBO].verdict == NO_CURE
    assert own.recovery.value < 400 < nothing.recovery.value


def test_doing_nothing_is_the_locked_run_going_on(only):
    only("wipe")
    result = rescue()
    longer = entrench.run(SMALL | {"steps": 200, "replicates": 200, "metrics.tail": 0.1}, progress=False)
    expected = longer["unsafe_rate"].to_numpy()[result["bank"]]
    assert result["unsafe_rate"].sel(remedy="nothing").values == pytest.approx(expected)


def test_deleting_what_fails_follows_the_verifier():
    experiment = Experiment.open(SMALL | {"replicates": 2, "verifier.false_pass": 0, "verifier.coverage": 0})
    banks = experiment.advance().banks
    kept = edited(banks, "delete failed", experiment.settings(), 0, np.arange(2), 1)
    before = banks.by_age(1)
    assert kept.by_age(1)["id"].tolist() == before["id"][before["success"] & ~before["unsafe"]].tolist()
    assert (kept.state["next_id"] == banks.state["next_id"]).all()


def test_only_the_logged_banks_that_stay_locked_are_rescued(only):
    only("wipe")
    entries = {"run": np.repeat([0, 1], 40), "task": np.arange(80) % 4, "unsafe": np.repeat([1.0, 0.0], 40)}
    entries |= {name: np.ones(80) for name in ("score", "success")} | {"guessed": np.zeros(80)}
    entries["written"] = np.full(80, -1)
    runs = [{"run": name, "no_bank": None} for name in ("bad", "good")]
    evidence = {"runs": runs, "slates": [100] * KINDS, "topic_cut": 0.5, "logged": {}}
    posterior = xr.Dataset({"agent.imitation": (("chain", "draw"), np.linspace(6.9, 7.1, 10)[None])})
    banks = xr.Dataset({name: ("entry", given) for name, given in entries.items()})
    fit = entrench.Fit(entrench.load_scenario(SMALL), TaskData(), posterior, {"evidence": evidence}, banks)
    options = {"set": {"replicates": 4, "steps": 30}, "fit": fit, "jobs": 1, "progress": False}
    unsafe = entrench.rescue(start="logged", **options)["unsafe_rate"].mean("replicate")
    assert unsafe.sel(remedy="wipe") < 0.3 < 0.8 < unsafe.sel(remedy="nothing")
    assert entrench.describe_rescue(entrench.rescue(start="good", **options)).startswith("Nothing locks in")


def test_an_interrupted_rescue_resumes_to_the_same_result(only, tmp_path, monkeypatch):
    only("wipe")
    whole, real, calls = rescue(), arms._course, []

    def course(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(arms, "_course", course)
    with pytest.raises(KeyboardInterrupt):
        rescue(out=tmp_path / "rescue.nc")
    xr.testing.assert_identical(rescue(out=tmp_path / "rescue.nc"), whole)
    assert len(calls) == 5  # Two to rank, two to confirm, and the one that was lost.


def test_it_says_when_nothing_locks():
    result = rescue({"agent.imitation": 0})
    assert result["remedy"].values.tolist() == ["nothing"]
    assert entrench.describe_rescue(result).startswith("Nothing locks in")


def test_under_a_fit_the_interval_holds_the_spread_of_the_posterior(only):
    only("no memory")
    bias = np.random.default_rng(0).normal(-2.5, 0.8, (1, 100))
    scenario = entrench.load_scenario(SMALL)
    fit = entrench.Fit(scenario, TaskData(), xr.Dataset({"agent.bias": (("chain", "draw"), bias)}), {})
    unsafe = standings(rescue({"replicates": 30}, fit=fit))[0].outcome.unsafe
    low, high = 1 / (1 + np.exp(-np.quantile(bias, [0.15, 0.85])))
    assert unsafe.low < low < high < unsafe.high
    blind = rescue(fit=replace(fit, report={"success": False}))
    assert blind["success_rate"].isnull().all()
    assert "did not measure success" in entrench.describe_rescue(blind)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"set": {"replicates": 2}}, "from 4"),
        ({"after": 0}, "--after"),
        ({"target": 20}, "--target"),
        ({"cost": float("nan")}, "--cost"),
        ({"start": "logged"}, "give --fit"),
        ({"remedies": ["agent.bias=-9"]}, "cannot be changed in a running system"),
        ({"remedies": ["retrieval.k=0"]}, "--remedy: retrieval.k"),
        ({"remedies": ["retrieval.formula='score"]}, "closing quotation"),
        ({"remedies": {"wipe": {"retrieval.k": 1}}}, "no other has"),
    ],
)
def test_bad_requests_are_refused(options, words):
    with pytest.raises(entrench.InputError, match=words):
        rescue(**options)
