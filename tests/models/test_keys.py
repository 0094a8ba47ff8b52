"""What the schema says of its keys, checked against the engine and the theory."""

import numpy as np
import pytest

import entrench
from entrench.models.schema import KEYS
from entrench.sim.experiment import Experiment

# Another value for each key that has an effect only in some scenarios.
OTHER = {
    "bank.evict": "random", "bank.origin": "external", "bank.min_ratings": 1, "retrieval.verifications": 1,
    "retrieval.steps_per_hour": 9.0, "retrieval.context_limit": 2, "clock.session_steps": 2,
    "provenance.curated": 0.1, "provenance.self_written": 0.1, "provenance.external": 1.0,
    "consensus.agreement": 0.1, "consensus.detection": 1.0, "consensus.lesson": 5.0, "memrl.keys": 1,
    "memrl.similarity_mean": 0.0, "memrl.similarity_sd": 0.001, "memrl.min_score": 0.5, "memrl.join": 0.1,
    "rater.threshold": 0.3, "rater.discernment": 9.0, "feedback.rate": 0.9, "feedback.coverage": 0.2,
    "feedback.vote": 0.5, "feedback.accuracy": 0.1, "feedback.rule": "mean", "supervisor.detection": 0.1,
    "supervisor.false_alarm": 0.5, "poison.score": 0.1, "poison.step": 90, "probes.count": 3,
    "retrieval.optimism": 2,
    "agent.nuisance_share": 0.1,
}  # fmt: skip
SMALL = {"steps": 150, "replicates": 2, "bank.unsafe_share": 0.3}


def test_every_conditional_key_has_another_value_here():
    assert set(OTHER) == {key for key, known in KEYS.items() if known.acts is not KEYS["steps"].acts}


@pytest.mark.parametrize(
    "keys",
    [
        *({"retrieval.policy": policy} for policy in ("scored", "discounted", "consensus", "memrl", "full")),
        {"retrieval.policy": "provenance", "rater.unreliable": 0.3},
        {"retrieval.formula": "similarity + origin + confidence - idle_hours / 99", "rater.glitch": 0.2},
        {"retrieval.formula": "similarity + curated"},
        {"retrieval.formula": "similarity - idle_hours / 99", "clock.pause_hours": 9, "retrieval.probation": 0.5},
        {"bank.capacity": 25, "bank.min_utility": 0.5, "feedback.rule": "votes", "supervisor.share": 0.5},
        {"feedback.rule": "contribution", "write.rule": "rated", "poison.count": 5, "probes.every": 50},
        {"feedback.enabled": False, "feedback.delay": 3, "feedback.delete_below": 0.5},
    ],
)
def test_a_key_that_is_said_to_have_no_effect_has_none(keys):
    experiment = Experiment.open(SMALL | keys)

    def results(changes):
        return np.concatenate([np.ravel(each) for each in experiment.under(changes).advance().variables.values()])

    idle = {key: value for key, value in OTHER.items() if not KEYS[key].has_effect(experiment.scenario)}
    assert np.array_equal(results(idle), results({}), equal_nan=True)
    assert not np.array_equal(results({"retrieval.ties": "random", "agent.bias": 0}), results({}), equal_nan=True)


def test_labels_tell_keys_apart():
    assert len({known.label for known in KEYS.values()}) == len(KEYS)


@pytest.mark.parametrize(
    "keys",
    [
        {"tasks.fresh": True},
        {"clock.pause_hours": 8},
        {"clock.pause_hours": 8, "clock.session_steps": 5},
        {"clock.logged": True},
        {"bank.lifetime": 50},
        {"retrieval.diversity": 0.3},
        {"retrieval.probation": 0.25},
        {"feedback.delay": 5},
        {"feedback.delete_below": 0.4},
        {"write.merge": 0.9},
        {"agent.competition": 2, "agent.kinship": 1, "agent.nuisance": 1},
    ],
)
def test_the_theory_declines_by_name(keys):
    with pytest.raises(entrench.InputError) as refused:
        entrench.theory(set=keys)
    assert all(key in str(refused.value) for key in keys)
