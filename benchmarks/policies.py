"""A step's cost under each policy that has no index, and under each preset."""

from inputs import scan_of
from timing import SCENARIO, step_costs, sweep_of, verdict

from entrench.models.scenario import PRESETS

SCANNED = {
    **{policy: {"retrieval.policy": policy} for policy in ("none", "random", "full", "memrl")},
    "a formula equal to scored": {"retrieval.formula": "0.5 * similarity + 0.5 * score"},
    "a temperature": {"retrieval.temperature": 0.05},
    "20 candidates": {"retrieval.candidates": 20},
    "random ties": {"retrieval.ties": "random"},
    "a threshold of 0.7": {"retrieval.threshold": 0.7},
}
HORIZONS = 100, 1000, 10_000
SECONDS = 0.3


def sized(scenario, keys):
    """Return a sweep long enough that its setting up does not count."""
    pilot = step_costs({"pilot": sweep_of(scenario, keys, 10_000)}, repeats=1)["pilot"]
    return sweep_of(scenario, keys, int(SECONDS * 1e9 / pilot))


def main():
    cases = {name: (SCENARIO, keys) for name, keys in SCANNED.items()}
    cases |= {f"preset {name}": (name, {}) for name in PRESETS}
    costs = []
    for steps in HORIZONS:
        runs = {name: sized(scenario, keys | {"steps": steps}) for name, (scenario, keys) in cases.items()}
        costs.append(step_costs(runs | {"numba scan": scan_of({"steps": steps})}, repeats=2))
    print(f"{'ns a step, at a horizon of':34}", *(f"{steps:10,}" for steps in HORIZONS))
    for name in costs[0]:
        print(f"{name:34}", *(f"{cost[name]:10,.0f}" for cost in costs))
    worst = max(cost["a formula equal to scored"] / cost["numba scan"] for cost in costs)
    verdict("a formula over the scan, at the worst horizon", worst, at_most=2)
