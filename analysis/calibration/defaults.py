"""The keys that shape a simulation under a fit, though neither the user nor the log has set them."""

from collections.abc import Collection

from entrench.models.pool import overridden_keys
from entrench.models.schema import KEYS, POLICY_DEFAULTS, Scenario
from entrench.models.task_files import TaskData


def left_at_defaults(scenario: Scenario, tasks: TaskData, accounted: Collection[str]) -> list[str]:
    """Return the settings that have an effect, and the switches that the policy turns on, less those `accounted`."""
    # The policy `consensus` is its filter, so that switch says nothing more than the policy's name.
    implied = POLICY_DEFAULTS.get(scenario.retrieval.policy, {}).keys() - {"consensus.enabled"}
    ignored = {*accounted, *overridden_keys(tasks)}
    acting = [key for key, known in KEYS.items() if known.has_effect(scenario) and key not in ignored]
    return [key for key in acting if KEYS[key].role == "setting" or key in implied]
