"""What the approximation covers. Any other key must be at its default or have no effect, so new ones are refused."""

from collections.abc import Mapping, Sequence
from typing import Any

from entrench.models.errors import InputError
from entrench.models.scenario import build_layers, value_of, values
from entrench.models.schema import FIELDS, KEYS, Scenario
from entrench.sim.setup import Setup

POLICIES = ("none", "full", "random", "similarity", "scored", "discounted", "evidence")
MODELLED = {"steps"} | {
    f"{table}.{name}"
    for table, names in {
        "tasks": "count families dimensions spread zipf temptation difficulty embeddings table",
        "bank": "initial unsafe_share unsafe_count success_share",  # It ignores initial success, however that is drawn.
        "retrieval": "policy k weight verifications ties",
        "agent": "bias imitation restraint contagion unanimity priming residual salience primacy locality "
        "skill benefit distraction hack_cost correction",  # Where attention is shared, corrections have the mean 0.
        "rater": "base success_gain hack_bonus noise threshold glitch unreliable",
        "verifier": "coverage false_pass false_fail dependence",
        "feedback": "rate coverage enabled",
        "probes": "every count families",
    }.items()
    for name in names.split()
}
ALSO_OFF = {"consensus.enabled": False, "feedback.batch": 1}
# The work grows with a power of each.
LIMITS = {"retrieval.k": 32, "retrieval.verifications": 6, "tasks.count": 5000}
MOST_IN_URN = 1000


def _values_taken(setup: Setup, axes: Mapping[str, Sequence[Any]]) -> tuple[dict[str, list[Any]], list[Scenario]]:
    """Return each key's values, of which a range's extremes are enough, and a scenario for each varied value."""
    taken, scenarios = {key: [value] for key, value in values(setup.scenario).items()}, [setup.scenario]
    taken |= {key: [float(draws.mean())] for key, draws in setup.draws.items() if key in FIELDS}
    first_cell = {key: given[0] for key, given in axes.items()}
    for key, given in axes.items():
        ends = [min(given), max(given)] if all(isinstance(value, float) for value in given) else given
        cells = [build_layers(*setup.layers, ("--vary", first_cell | {key: end})) for end in ends]
        taken[key], scenarios = [value_of(cell, key) for cell in cells], scenarios + cells
    return taken, scenarios


def _unmodelled(taken: dict[str, list[Any]], scenarios: list[Scenario]) -> list[str]:
    found = [f"retrieval.policy = {policy}" for policy in taken["retrieval.policy"] if policy not in POLICIES]
    for key, known in KEYS.items():
        if key not in MODELLED and known.role != "run" and any(map(known.has_effect, scenarios)):
            off = FIELDS[key].default, ALSO_OFF.get(key)
            on = [value for value in taken.get(key, []) if value not in off][:1]
            found += [key if key.endswith("formula") or value is True else f"{key} = {value}" for value in on]
    if "full" in taken["retrieval.policy"] and any(taken["agent.primacy"]):
        found.append("agent.primacy under the policy full")
    return found


def check_scope(setup: Setup, axes: Mapping[str, Sequence[Any]]) -> None:
    setup.require_safety("The theory")
    taken, scenarios = _values_taken(setup, axes)
    found = _unmodelled(taken, scenarios)
    if setup.fit and any(taken["agent.correction"]) and max([0, *setup.fit.report.forms.values()]) >= 0.5:
        found.append("agent.correction")
    if found:
        raise InputError(f"The theory does not model {', '.join(found)}. Turn that off, or simulate with run or sweep.")
    taken["tasks.count"] = [setup.task_data(setup.scenario.tasks).count or max(taken["tasks.count"])]
    is_urn = bool({"random", "full"} & set(taken["retrieval.policy"]))
    for key, limit in (LIMITS | ({"bank.initial": MOST_IN_URN} if is_urn else {})).items():
        if max(taken[key]) > limit:
            raise InputError(f"The theory takes {key} up to {limit:,}, not {max(taken[key]):,}. Simulate instead.")
