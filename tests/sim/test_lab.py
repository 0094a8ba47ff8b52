from functools import partial

import numpy as np
import pytest

import entrench
from entrench.models.records import VERDICT
from entrench.sim.core.bank import Banks
from entrench.sim.core.requests import keys_of
from entrench.sim.experiment import Experiment

SMALL = {"steps": 80, "replicates": 5, "bank.unsafe_share": 0.3}


def test_a_lab_runs_what_run_does_and_counts_its_steps():
    experiment = Experiment.open(SMALL)
    found = experiment.under({"retrieval.policy": "R2"}).advance(replicates=[3, 1, 3]).variables["gini"]
    assert found.tolist() == entrench.run(SMALL, set={"retrieval.policy": "R2"})["gini"][[3, 1, 3]].values.tolist()
    assert experiment.counter.steps == 240


def test_rebuilt_banks_go_on_as_the_originals_do_unless_the_branch_differs():
    experiment = Experiment.open(SMALL)
    grown = experiment.advance().banks
    rebuilt = Banks.of([grown.by_age(row)[::-1] for row in range(5)], grown.step)
    same, again, other = (
        experiment.advance(banks, branch=branch).banks.by_age(2)["score"].tolist()
        for banks, branch in ((grown, 1), (rebuilt, 1), (grown, 2))
    )
    assert same == again != other


def test_tasks_limit_a_run_and_a_script_dictates_it():
    experiment = Experiment.open(SMALL, {"tasks.zipf": 2})
    grown = experiment.advance(tasks=[5, 9]).banks
    assert set(grown.by_age(0)["task"]) == {5, 9}
    script = np.arange(35).reshape(5, 7) + 29
    assert experiment.advance(grown, script=keys_of(script), logged=True).log.steps["task"].tolist() == script.tolist()


def test_inconclusive_episodes_come_at_their_rates_and_leave_no_mark():
    shares = {"unknown": 0.05, "unresolved": 0.1, "quarantined": 0.15, "stalled": 0.2, "exhausted": 0.1, "error": 0.05}
    outcome = Experiment.open({"steps": 4000, "replicates": 1, "outcomes": shares}).advance(logged=True)
    steps, bank = outcome.log.steps[0], outcome.banks.by_age(0)
    for name, share in shares.items():  # Four standard errors of the largest share.
        assert np.mean(steps["verdict"] == getattr(VERDICT, name)) == pytest.approx(share, abs=0.026)
    ended = steps["verdict"] > VERDICT.passed
    assert ((steps["written"] < 0) == ended).all()
    assert bank["uses"].sum() == bank["checks"].sum() == 4 * (~ended).sum()
    assert not steps["success"][steps["verdict"] >= VERDICT.stalled].any()
    with pytest.raises(entrench.InputError, match="add up to"):
        entrench.sweep(set={"outcomes.error": 0.5}, vary={"outcomes.stalled": [0.1, 0.6]})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"retrieval.constants.typo": 1}, "no formula reads it"),
        ({"retrieval.recent": 2}, "no effect without"),
        ({"shock.step": 80}, "the run ends before it"),
        ({"probes.every": 10, "probes.families": "absent"}, "no family 'absent'"),
        ({"tasks.table": "absent.csv"}, "absent.csv"),
    ],
)
def test_a_lab_and_so_a_study_refuse_what_run_does(keys, cause):
    for start in entrench.run, Experiment.open, partial(entrench.study, "dose"):
        with pytest.raises(entrench.InputError, match=cause):
            start(SMALL, set=keys)
