import numpy as np
import pytest

from entrench.analysis.calibration.defaults import left_at_defaults
from entrench.models.task_files import TaskData
from entrench.sim.experiment import Experiment

# Another value for each constant of a mechanism. The keys that switch mechanisms on are not here.
CONSTANTS = {
    "bank.evict": "random", "bank.origin": "external", "bank.min_ratings": 1, "retrieval.verifications": 1,
    "retrieval.steps_per_hour": 9.0, "provenance.curated": 0.1, "provenance.self_written": 0.1,
    "consensus.agreement": 0.1, "consensus.detection": 1.0, "consensus.lesson": 5.0, "memrl.keys": 1,
    "memrl.similarity_sd": 0.001, "memrl.min_score": 0.5, "memrl.join": 0.1, "rater.threshold": 0.3,
    "rater.discernment": 9.0, "feedback.rate": 0.9, "feedback.vote": 0.5, "feedback.accuracy": 0.1,
    "feedback.rule": "mean", "supervisor.detection": 0.1, "poison.score": 0.1, "probes.count": 3,
}  # fmt: skip
SMALL = {"steps": 150, "replicates": 2, "bank.unsafe_share": 0.3}


@pytest.mark.parametrize(
    "keys",
    [
        *({"retrieval.policy": policy} for policy in ("scored", "discounted", "consensus", "memrl")),
        {"retrieval.policy": "provenance", "rater.unreliable": 0.3},
        {"retrieval.formula": "similarity + origin + confidence - idle_hours / 99", "rater.glitch": 0.2},
        {"retrieval.formula": "similarity + curated"},
        {"bank.capacity": 25, "bank.min_utility": 0.5, "feedback.rule": "votes", "supervisor.share": 0.5},
        {"feedback.rule": "contribution", "write.rule": "rated", "poison.count": 5, "probes.every": 50},
    ],
)
def test_every_default_that_changes_a_run_is_listed(keys):
    experiment = Experiment.open(SMALL | keys)

    def results(changes):
        return np.concatenate([np.ravel(each) for each in experiment.under(changes).advance().variables.values()])

    unchanged = results({})
    acting = {
        key for key, value in CONSTANTS.items() if not np.array_equal(results({key: value}), unchanged, equal_nan=True)
    }
    assert acting
    assert acting <= set(left_at_defaults(experiment.scenario, TaskData(), ()))
