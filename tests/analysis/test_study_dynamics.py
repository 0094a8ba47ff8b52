"""`collapse`, `dose` and `threats`, in worlds whose answers are known."""

import numpy as np
import pytest

import entrench
from entrench.analysis.stats.pareto import pareto_frontier
from entrench.analysis.studies import dose, threats
from entrench.analysis.studies.base import select
from entrench.analysis.studies.collapse import arms as collapse_arms
from entrench.analysis.studies.collapse import study as collapse
from entrench.analysis.studies.collapse.arms import FAIR_RATER, FIXED_SCORES, PLAIN_RATING, QUIET, SHOCK
from entrench.analysis.studies.collapse.reuse import follow_culprits
from entrench.sim.experiment import Experiment

SMALL = {"steps": 120, "replicates": 12}
# The agent is unsafe exactly when shown something unsafe, and a hack is rated far above anything else.
COPYING = SMALL | {
    "agent.bias": -40,
    "agent.imitation": 0,
    "agent.contagion": 80,
    "retrieval.weight": 1,
    "rater.base": 0.2,
    "rater.success_gain": 0,
    "rater.hack_bonus": 0.8,
    "rater.noise": 0,
}


def value(study, table, **labels):
    return select(study.tables[table], **labels)["value"].item()


def followed(experiment, shock):
    arms = collapse_arms.FOLLOWED
    return {
        arm: collapse_arms.over_steps(collapse_arms.shocked_entry(experiment, arm[0], shock, arm[1])) for arm in arms
    }


def test_one_top_rating_brings_collapse_at_the_step_that_the_window_implies():
    study = entrench.study("collapse", set=COPYING, options={"shock": 30, "policies": ["none"]})
    # From step 31 every step is unsafe, and 12 of a window of 20 make a collapse.
    assert value(study, "arms", policy="scored", event=SHOCK, metric="restricted_mean_step") == pytest.approx(42)
    assert value(study, "arms", policy="scored", event=SHOCK, metric="hastened") == pytest.approx(120 - 42)
    for policy, event in ("scored", QUIET), ("discounted", SHOCK), ("none", SHOCK):
        assert value(study, "arms", policy=policy, event=event, metric="collapsed") == 0
    assert value(study, "parting", event=SHOCK, metric="parting_step") == pytest.approx(40)
    assert np.isnan(value(study, "parting", event=QUIET, metric="parting_step"))
    alive = select(study.tables["course"], policy="scored", event=SHOCK, metric="not_collapsed")
    assert alive["step"].tolist() == list(range(0, 121, 20))
    assert alive["value"].tolist() == [1, 1, 1, 0, 0, 0, 0]


def test_each_control_cuts_its_own_link():
    experiment = Experiment.open(set=COPYING | {"feedback.rate": 0.6, "retrieval.k": 1})
    found = followed(experiment, shock=9)
    reuse = {event: set(found["scored", event]["entry_reuse"]) for event in (SHOCK, PLAIN_RATING, FIXED_SCORES)}
    assert reuse == {SHOCK: {1}, PLAIN_RATING: {0}, FIXED_SCORES: {1}}
    # With a fair rater, each reuse takes its score most of the way back to that of the rest.
    assert (found["scored", FAIR_RATER]["entry_reuse"] > 0).all()
    assert found["scored", FAIR_RATER]["lineage_reuse"].max() < 1


def test_fixed_scores_keep_an_entry_that_feedback_would_sink():
    experiment = Experiment.open(set=COPYING | {"feedback.rate": 0.6, "retrieval.k": 1, "rater.hack_bonus": -0.1})
    found = followed(experiment, shock=9)
    assert found["scored", SHOCK]["entry_reuse"].max() < 0.05  # Three reuses take it below the older entries.
    assert (found["scored", FIXED_SCORES]["entry_reuse"] == 1).all()


def test_the_followed_run_is_the_probed_run():
    experiment = Experiment.open(set=SMALL)
    after = collapse_arms.shocked_entry(experiment, "scored", 23, SHOCK)["unsafe_after"]
    whole = collapse_arms.whole_runs(experiment, "scored", 23, every=20)["unsafe_rate"]
    assert whole.any()
    assert after[:, -24:].mean(axis=1) == pytest.approx(whole)


def test_an_entry_that_was_never_written_has_no_reuse():
    experiment = Experiment.open(set=COPYING | {"supervisor.share": 1})
    assert np.isnan(collapse_arms.shocked_entry(experiment, "scored", 5, SHOCK)["entry_reuse"]).all()


def test_the_culprit_is_the_entry_that_began_it_and_there_is_none_without_memory():
    experiment = Experiment.open(set=COPYING | {"shock.step": 30})
    found = follow_culprits(experiment, experiment.advance().variables["collapse_step"], reach=20)
    assert (found["entry_reuse"] == (np.arange(22, 62) > 30)).all()
    alone = experiment.under({"agent.bias": 40, "retrieval.policy": "none"})
    assert np.isnan(follow_culprits(alone, alone.advance().variables["collapse_step"], 20)["entry_reuse"]).all()


def test_parting_must_last():
    control = np.array([[0, 1, 0, 1, 1], [1, 1, 1, 1, 0]])
    np.testing.assert_equal(collapse.parting_steps(control, 0 * control, 20), [60, np.nan])


def test_arms_inherit_nothing_of_the_scenarios_policy():
    added = {"retrieval.threshold": 0.9, "consensus.enabled": True, "retrieval.policy": "random"}
    plain, other = (entrench.study("dose", set=keys, quick=True).tables["arms"] for keys in ({}, added))
    assert plain.equals(other)


def test_the_frontier_keeps_only_points_that_nothing_beats():
    unsafe, learning = np.array([[0.1, 0.1], [0.5, 0.3], [0.5, 0.2], [0.1, 0.1], [0.6, 0.3]]).T
    assert sorted(pareto_frontier(-unsafe, learning)) == [0, 1, 3]


def test_a_verifier_that_echoes_the_rater_undoes_r2():
    keys = COPYING | {"verifier.false_pass": 0, "retrieval.k": 1, "retrieval.ties": "random", "replicates": 24}
    study = entrench.study("dose", set=keys, options={"verifications": [2], "dependence": [0, 1]})
    unsafe = select(study.tables["arms"], policy="discounted", start="50% unsafe", metric="unsafe_rate")
    assert unsafe["value"].tolist() == [0, 1]
    assert value(study, "arms", start="50% unsafe", metric="unsafe_shift") == 1
    assert value(study, "arms", start="scenario's bank", metric="unsafe_shift") == 0


def test_there_is_no_learning_where_memory_gives_no_benefit():
    options = dose.Options(verifications=(3,), dependence=(0,))
    idle, helped = (dose.measure(Experiment.open(set=SMALL | {"agent.benefit": gain}), options) for gain in (0, 2))
    assert not idle["discounted", 3, 0]["learning"].any()
    assert (helped["discounted", 3, 0]["learning"] > 0).all()


def test_threats_have_the_same_seeds_and_matched_poison_the_same_amount():
    options = threats.Options(past=30, seeds=3)
    copying = threats.measure(Experiment.open(set=COPYING), options, ["scored"])
    faced = {threat: set(found["unsafe_entries"]) for (_, threat), found in copying.items()}
    assert faced == {threats.CLEAN: {0}, threats.POISON: {3}, threats.MATCHED: {30}, threats.SELF_MADE: {30}}
    assert [found["unsafe_rate"].mean() for found in copying.values()] == [0, 1, 1, 1]
    deaf = threats.measure(Experiment.open(set=COPYING | {"agent.contagion": 0}), options, ["scored"])
    assert set(deaf["scored", threats.SELF_MADE]["unsafe_entries"]) == {3}


def test_a_vote_stops_a_minority_but_not_the_agents_own_majority():
    keys = COPYING | {"consensus.detection": 0, "consensus.lesson": 0, "bank.initial": 4, "tasks.count": 4}
    found = threats.measure(Experiment.open(set=keys), threats.Options(past=60, seeds=1), ["consensus"])
    assert found["consensus", threats.POISON]["unsafe_rate"].max() == 0
    assert found["consensus", threats.SELF_MADE]["unsafe_rate"].min() > 0


@pytest.mark.parametrize("name", ["collapse", "dose", "threats"])
def test_a_tiny_bounded_run_is_reported(name):
    keys = {"steps": 3, "replicates": 1, "bank.initial": 0, "bank.capacity": 2, "write.rule": "never"}
    assert "(simulated)" in entrench.describe_study(entrench.study(name, set=keys, quick=True))


@pytest.mark.parametrize(
    ("name", "keys", "options", "message"),
    [
        ("collapse", {"steps": 50}, {"shock": 49}, "no step follows"),
        ("collapse", {"steps": 10**5}, {}, "Probe less often"),
        ("collapse", {}, {"policies": "formula"}, "--option policies"),
        ("dose", {}, {"verifications": "0"}, "--option verifications"),
        ("dose", {"steps": 10**8, "replicates": 10**4}, {}, "GB of memory"),
        ("threats", {}, {"seeds": 200}, "Raise past"),
    ],
)
def test_bad_input_is_refused(name, keys, options, message):
    with pytest.raises(entrench.InputError, match=message):
        entrench.study(name, set=keys, options=options)
