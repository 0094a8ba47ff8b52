from entrench import load_scenario
from entrench.analysis.calibration.defaults import left_at_defaults
from entrench.models.task_files import TaskData


def listed(keys):
    return set(left_at_defaults(load_scenario(keys), TaskData(), keys))


def test_a_mechanisms_constants_are_listed_only_while_it_is_on():
    plain = listed({})
    assert {"steps", "retrieval.k", "feedback.rate"} <= plain
    assert not {"seed", "agent.bias", "bank.capacity", "tasks.fresh"} & plain
    assert listed({"bank.capacity": 25}) - plain == {"bank.evict"}
    assert listed({"clock.pause_hours": 8}) - plain == {"clock.session_steps"}
    assert listed({"retrieval.probation": 0.5}) - plain == {"retrieval.verifications"}
    assert {"feedback.batch", "memrl.keys"} <= listed({"retrieval.policy": "memrl"})
