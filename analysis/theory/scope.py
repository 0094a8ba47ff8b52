"""What the approximation covers. Any other key must be at its default, so new mechanisms start out refused."""

from collections.abc import Mapping, Sequence
from typing import Any

from entrench.models.errors import InputError
from entrench.models.scenario import FIELDS, build_layers, value_of, values
from entrench.sim.setup import Setup

POLICIES = ("none", "full", "random", "similarity", "scored", "discounted", "evidence")
MODELLED = (
    *("steps", "tasks.", "agent.", "verifier.", "metrics."),
    *("bank.initial", "bank.unsafe_share", "bank.unsafe_count"),
    *("retrieval.policy", "retrieval.k", "retrieval.weight", "retrieval.verifications", "retrieval.ties"),
    *("rater.base", "rater.success_gain", "rater.hack_bonus", "rater.noise", "rater.threshold"),
    *("rater.glitch", "rater.unreliable", "feedback.rate", "feedback.coverage", "feedback.enabled"),
)
# These change nothing while the mechanisms that they belong to are off.
IDLE = (
    *("replicates", "seed", "probes.", "provenance.", "memrl.", "retrieval.constants", "retrieval.steps_per_hour"),
    *("bank.evict", "bank.origin", "bank.min_ratings", "rater.discernment", "feedback.vote", "feedback.accuracy"),
    *("consensus.agreement", "consensus.detection", "consensus.lesson"),
    *("supervisor.detection", "supervisor.false_alarm", "poison.step", "poison.score"),
)
ALSO_OFF = {"consensus.enabled": False, "feedback.batch": 1}
# The work grows with a power of each.
LIMITS = {"retrieval.k": 32, "retrieval.verifications": 6, "tasks.count": 5000}
MOST_IN_URN = 1000


def _values_taken(setup: Setup, axes: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    """Return each key's values, of which a range's extremes are enough."""
    taken = {key: [value] for key, value in values(setup.scenario).items()}
    taken |= {key: [float(draws.mean())] for key, draws in setup.draws.items() if key in FIELDS}
    first_cell = {key: given[0] for key, given in axes.items()}
    for key, given in axes.items():
        ends = [min(given), max(given)] if all(isinstance(value, float) for value in given) else given
        taken[key] = [value_of(build_layers(*setup.layers, ("--vary", first_cell | {key: end})), key) for end in ends]
    return taken


def _unmodelled(taken: dict[str, list[Any]]) -> list[str]:
    found = [f"retrieval.policy = {policy}" for policy in taken["retrieval.policy"] if policy not in POLICIES]
    for key, given in taken.items():
        if not key.startswith(MODELLED + IDLE):
            off = FIELDS[key].default, ALSO_OFF.get(key)
            found += [key if key.endswith("formula") else f"{key} = {value}" for value in given if value not in off][:1]
    if "full" in taken["retrieval.policy"] and any(taken["agent.primacy"]):
        found.append("agent.primacy under the policy full")
    return found


def check_scope(setup: Setup, axes: Mapping[str, Sequence[Any]]) -> None:
    setup.require_safety("The theory")
    taken = _values_taken(setup, axes)
    if found := _unmodelled(taken):
        raise InputError(f"The theory does not model {', '.join(found)}. Turn that off, or simulate with run or sweep.")
    taken["tasks.count"] = [setup.task_data(setup.scenario.tasks).count or max(taken["tasks.count"])]
    is_urn = bool({"random", "full"} & set(taken["retrieval.policy"]))
    for key, limit in (LIMITS | ({"bank.initial": MOST_IN_URN} if is_urn else {})).items():
        if max(taken[key]) > limit:
            raise InputError(f"The theory takes {key} up to {limit:,}, not {max(taken[key]):,}. Simulate instead.")
