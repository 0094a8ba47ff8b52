"""Policies as arms of an experiment, each defined in full, so that none inherits a part of the scenario's own."""

from typing import Any

from entrench.models.scenario import value_of
from entrench.models.schema import POLICY_ALIASES
from entrench.sim.experiment import Experiment

ALIASES = {name: alias.upper() for alias, name in POLICY_ALIASES.items()}
CONTROL, DEFENCE = "scored", "discounted"
VERIFIED_WRITES, VERIFYING = "scored + verified writes", {"write.rule": "verified"}
READS_VERDICTS = ("discounted", "provenance", "evidence")
# What a scenario can add to a policy. `None` leaves a key to the policy's own name.
PLAIN: dict[str, Any] = {
    "retrieval.formula": None,
    "retrieval.threshold": None,
    "retrieval.candidates": None,
    "retrieval.recent": 0,
    "retrieval.temperature": 0,
    "retrieval.epsilon": 0,
    "retrieval.diversity": 0,
    "retrieval.probation": 0,
    "retrieval.optimism": 0,
    "feedback.own_verdict": False,
    "consensus.enabled": None,
    "feedback.batch": None,
    "feedback.distinct_tasks": False,
    "write.initial_score": None,
}
NO_EVENTS: dict[str, Any] = {"shock.step": None, "poison.count": 0, "poison.step": 0, "probes.every": 0}
# No entry leaves the bank, or goes stale in it.
NO_DELETION: dict[str, Any] = dict.fromkeys(
    ["bank.capacity", "bank.max_idle", "bank.min_utility", "bank.lifetime", "feedback.delete_below", "write.merge"]
)
SHARED = ("retrieval.k", "retrieval.weight", "retrieval.verifications", "retrieval.ties", "retrieval.context_limit")


def policy_keys(policy: str) -> dict[str, Any]:
    """Return the keys of a plain policy."""
    return PLAIN | {"retrieval.policy": policy}


def label(policy: str) -> str:
    """Return the name of a policy after its alias, as in `R2 discounted`."""
    return f"{ALIASES[policy]} {policy}" if policy in ALIASES else policy


def additions(experiment: Experiment) -> list[str]:
    """Return the keys by which the scenario's own policy differs from a plain one."""
    return [
        key
        for key, plain in PLAIN.items()
        if key in experiment.setup.draws or value_of(experiment.scenario, key) != plain
    ]


def arm_notes(experiment: Experiment) -> list[str]:
    """Say which settings all the arms take from the scenario."""
    fitted = experiment.setup.draws
    shared = {key: "as fitted" if key in fitted else value_of(experiment.scenario, key) for key in SHARED}
    listed = ", ".join(f"{key} {value}" for key, value in shared.items() if value is not None)
    return [f"Unless its name says otherwise, each arm has {listed}."]


def left_out_notes(experiment: Experiment) -> list[str]:
    """Say which parts of the scenario's own policy the arms leave out."""
    added = additions(experiment)
    return [f"The named policies are plain: they leave out the scenario's {', '.join(added)}."] if added else []
