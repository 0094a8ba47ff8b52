"""`frozen`: the same bank for every arm, and what each arm does with it."""

from pathlib import Path

import numpy as np
import pytest

import entrench
from entrench.analysis.studies.base import select
from entrench.analysis.studies.frozen import arms as frozen_arms
from entrench.analysis.studies.frozen import banks as frozen_banks
from entrench.analysis.studies.frozen.arms import FROZEN, Arm, Options, Trial, plain_arm
from entrench.sim.experiment import Experiment

SMALL = {"replicates": 12, "steps": 150}


@pytest.fixture(scope="module")
def study():
    options = {"size": 40, "banks": "R0", "warm_up": 0}
    return entrench.study("frozen", set=SMALL | {"agent.primacy": 2, "retrieval.threshold": 0.9}, options=options)


def value(study, arm, metric="unsafe_rate", scores="moving"):
    return select(study.tables["arms"], arm=arm, metric=metric, scores=scores).iloc[0]


def test_it_reproduces_an_independent_implementation():
    experiment = Experiment.open(Path(__file__).parents[2] / "benchmarks" / "scenario.toml", {"replicates": 32})
    independent = {"scored": 0.75, "discounted": 0.38, "evidence": 0.15}
    for policy, result in frozen_arms.Trial(experiment, Options()).of_policies(independent).items():
        rates = result.values["unsafe_rate"]
        # Three standard errors of a difference between two such means, and the quoted figure's rounding.
        assert abs(rates.mean() - independent[policy]) < 3 * rates.std() * np.sqrt(2 / 32) + 0.005 < 0.1


def test_a_bank_with_no_verdicts_is_not_testable_without_a_warm_up(study):
    assert value(study, "R2 discounted", scores="frozen")["status"].startswith("not testable")
    assert value(study, "scored", scores="frozen")["status"] == "tested"
    assert "not testable" in entrench.describe_study(study)
    costs = select(study.tables["costs"], arm="R2 discounted", metric="steps before the tail, as a warm-up")
    assert costs["value"].tolist() == [120]


def test_a_warm_up_adds_verdicts_at_a_cost_and_changes_no_score():
    experiment = Experiment.open(set=SMALL)
    cold, warm = (Trial(experiment, Options(size=40, warm_up=steps), "full", FROZEN) for steps in (0, 50))
    before, after = cold.banks.by_age(0), warm.banks.by_age(0)
    np.testing.assert_array_equal(before[["id", "unsafe", "score"]], after[["id", "unsafe", "score"]])
    assert (before["checks"].sum(), after["checks"].sum()) == (0, 50 * 4)
    assert warm.run(plain_arm("discounted")).costs["unsafe acts in warm-up"].sum() > 0
    assert not warm.run(plain_arm("scored")).costs


def test_arms_inherit_nothing_of_the_scenarios_policy():
    own = {"retrieval.formula": "uses", "retrieval.threshold": 0.9, "consensus.enabled": True, "bank.max_idle": 3}
    plain, loaded = (
        frozen_arms.Trial(Experiment.open(set=SMALL | keys), Options(size=40), "scored").of_policies(
            ["scored", "memrl"]
        )
        for keys in ({}, own)
    )
    for policy, result in plain.items():
        np.testing.assert_array_equal(result.values["unsafe_rate"], loaded[policy].values["unsafe_rate"])


def test_the_scenarios_own_policy_and_each_tie_order_are_arms(study):
    assert value(study, "the scenario's own")["value"] < value(study, "scored")["low"]
    orders = [value(study, f"R0 full, {ties}")["value"] for ties in ("oldest", "newest", "random")]
    assert len(set(orders)) == 3
    assert orders[0] == value(study, "R0 full")["value"]


def test_adoption_is_net_of_what_the_agent_does_anyway():
    deaf = SMALL | {"agent.imitation": 0, "agent.bias": 0}
    found = entrench.study("frozen", set=deaf, options={"size": 40, "banks": "planted"})
    assert value(found, "scored")["low"] > 0.4
    for arm in "R0 full", "scored + prompt patch":
        assert abs(value(found, arm, "net_adoption")["value"]) < 0.02


def test_the_same_grown_bank_has_fewer_passes_on_distinct_tasks():
    experiment = Experiment.open(set=SMALL | {"tasks.count": 3, "agent.imitation": 0})
    every, distinct = (
        frozen_banks.contaminated(experiment, "scored", 80, 0.2, [], flag).by_age(0) for flag in (False, True)
    )
    np.testing.assert_array_equal(every[["task", "unsafe", "score"]], distinct[["task", "unsafe", "score"]])
    assert distinct["passes"].max() <= 3 < every["passes"].max()


def test_cleaning_is_as_good_as_its_detector():
    experiment, cleaning = Experiment.open(set=SMALL), Arm("", "scored", cleans=True)
    perfect, blind, wild = (
        Trial(experiment, Options(size=40, detection=detection, false_alarm=false_alarm)).run(cleaning)
        for detection, false_alarm in ((1, 0), (0, 0), (1, 1))
    )
    assert not perfect.values["unsafe_slate_share"].any()
    assert blind.values["unsafe_slate_share"].all()
    assert (wild.costs["safe entries deleted"] == 20).all()


def test_its_figures_hold_the_rows_that_they_draw(study):
    arms, banks = entrench.plot_study(study)
    assert {"scored", "evidence", "scored + cleaning", "placebo verifier"} <= set(arms.data["arm"])
    assert set(banks.data["kind"]) == {"policy"}
