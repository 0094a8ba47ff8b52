"""The keys that shape a simulation under a fit, though neither the user nor the log has set them."""

from collections.abc import Collection, Iterator

from entrench.models.pool import overridden_keys
from entrench.models.records import ORIGIN
from entrench.models.scenario import FIELDS
from entrench.models.schema import POLICY_DEFAULTS, Scenario
from entrench.models.task_files import TaskData

ALWAYS = (
    "steps tasks.count tasks.families tasks.dimensions tasks.spread tasks.zipf bank.initial retrieval.policy "
    "retrieval.k retrieval.weight retrieval.ties write.rule"
).split()


def _in_force(scenario: Scenario) -> Iterator[str]:
    """Yield the keys and tables that have an effect. A mechanism that is off, and the constants of one, have none."""
    bank, policy, feedback = scenario.bank, scenario.retrieval.policy, scenario.feedback
    rule = feedback.rule if feedback.enabled else None
    read, trusts_origin = scenario.retrieval.names_read, policy == "provenance"
    filtered = policy == "consensus" if scenario.consensus.enabled is None else scenario.consensus.enabled
    doubted = scenario.rater.glitch > 0 or scenario.rater.unreliable > 0
    yield from ALWAYS
    yield from POLICY_DEFAULTS.get(policy, {}).keys() - {"consensus.enabled"}
    switches = {
        "bank.unsafe_share": bank.unsafe_count is None,
        "bank.evict": bank.capacity is not None,
        "bank.min_ratings": bank.min_utility is not None,
        "bank.origin": trusts_origin or bool(read & {"origin", *ORIGIN._fields}),
        "provenance": trusts_origin or "origin" in read,
        "rater.discernment": doubted and (trusts_origin or "confidence" in read),
        "retrieval.verifications": policy in ("discounted", "provenance"),
        "retrieval.steps_per_hour": bool(read & {"age_hours", "idle_hours"}),
        "memrl": policy == "memrl",
        "consensus.agreement consensus.detection consensus.lesson": filtered,
        "rater.threshold": scenario.write.rule == "rated" or scenario.verifier.dependence > 0 or rule == "votes",
        "feedback.coverage feedback.rule": feedback.enabled,
        "feedback.rate": rule in ("rate", "contribution"),
        "feedback.vote": rule == "votes",
        "feedback.accuracy": rule == "contribution",
        "supervisor": scenario.supervisor.share > 0,
        "poison": scenario.poison.count > 0,
        "probes.count": scenario.probes.every > 0,
    }
    yield from (name for names, on in switches.items() if on for name in names.split())


def left_at_defaults(scenario: Scenario, tasks: TaskData, accounted: Collection[str]) -> list[str]:
    in_force, ignored = set(_in_force(scenario)), {*accounted, *overridden_keys(tasks)}
    return [key for key in FIELDS if {key, key.partition(".")[0]} & in_force and key not in ignored]
