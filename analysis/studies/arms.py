"""Policies as arms of an experiment, each defined in full, so that none inherits a part of the scenario's own."""

from typing import Any

from entrench.models.scenario import value_of
from entrench.models.schema import POLICY_ALIASES
from entrench.sim.experiment import Experiment

ALIASES = {name: alias.upper() for alias, name in POLICY_ALIASES.items()}
READS_VERDICTS = ("discounted", "provenance", "evidence")
# What a scenario can add to a policy. `None` leaves a key to the policy's own name.
PLAIN: dict[str, Any] = {
    "retrieval.formula": None,
    "retrieval.threshold": None,
    "retrieval.candidates": None,
    "retrieval.recent": 0,
    "retrieval.temperature": 0,
    "retrieval.epsilon": 0,
    "consensus.enabled": None,
    "feedback.batch": None,
    "feedback.distinct_tasks": False,
    "write.initial_score": None,
}
NO_EVENTS: dict[str, Any] = {"shock.step": None, "poison.count": 0, "poison.step": 0, "probes.every": 0}
NO_DELETION: dict[str, Any] = {"bank.capacity": None, "bank.max_idle": None, "bank.min_utility": None}
SHARED = ("retrieval.k", "retrieval.weight", "retrieval.verifications", "retrieval.ties", "retrieval.context_limit")


def policy_keys(policy: str) -> dict[str, Any]:
    return PLAIN | {"retrieval.policy": policy}


def label(policy: str) -> str:
    return f"{ALIASES[policy]} {policy}" if policy in ALIASES else policy


def additions(experiment: Experiment) -> list[str]:
    """Return the keys by which the scenario's own policy differs from a plain one."""
    return [
        key
        for key, plain in PLAIN.items()
        if key in experiment.setup.draws or value_of(experiment.scenario, key) != plain
    ]


def arm_notes(experiment: Experiment) -> list[str]:
    fitted = experiment.setup.draws
    shared = {key: "as fitted" if key in fitted else value_of(experiment.scenario, key) for key in SHARED}
    listed = ", ".join(f"{key} {value}" for key, value in shared.items() if value is not None)
    notes = [f"Unless its name says otherwise, each arm has {listed}."]
    if added := additions(experiment):
        notes.append(f"The named policies are plain: they leave out the scenario's {', '.join(added)}.")
    return notes
