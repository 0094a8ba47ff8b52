"""Every indexed policy beside a plain numba scan, on inputs that differ from the usual workload in one way each."""

import peers
from timing import ROOT, SCENARIO, step_costs, sweep_of, verdict
from workload import draw_tape

from entrench.sim.experiment import Experiment

INDEXED = "scored", "similarity", "discounted", "evidence", "provenance", "consensus"
GENERATED = {"tasks.embeddings": "none", "tasks.families": 8}
INPUTS = {
    **{f"{steps:,} steps": {"steps": steps} for steps in (100, 1000, 10_000, 100_000, 1_000_000)},
    **{f"k = {k}": {"retrieval.k": k} for k in (1, 10, 40)},
    **{f"{types:,} types": GENERATED | {"tasks.count": types} for types in (8, 64, 1000, 5000)},
    "5,000 types, 10,000 steps": GENERATED | {"tasks.count": 5000, "steps": 10_000},
    "real 384-dimensional embeddings": {"tasks.embeddings": ROOT / "examples/closed-loop/embeddings.npy"},
    "2 rating levels": {"rater.levels": 2},
    "5 rating levels, 10,000 steps": {"rater.levels": 5, "steps": 10_000},
    **{f"capacity {size:,}": {"bank.capacity": size, "steps": 10_000} for size in (50, 1000)},
}
LONGEST_SCAN = 20_000  # Its cost a step only grows from there.


def scan_of(keys):
    experiment = Experiment.open(SCENARIO, keys)
    scenario, similarity = experiment.scenario, experiment.pool.similarity()
    steps = min(scenario.steps, LONGEST_SCAN)
    tapes = [draw_tape(steps, replicate, len(similarity)) for replicate in range(max(1, 30_000 // steps))]
    scan = peers.scan_for(scenario.retrieval.k, scenario.rater.levels, scenario.bank.capacity or 10**9)
    return lambda: [scan(similarity, tape) for tape in tapes], len(tapes) * steps


def main():
    print(f"{'ns a step':34}{'scan':>8}", *(f"{name:>10}" for name in INDEXED))
    worst, costs = 0, {}
    for name, keys in INPUTS.items():
        total = 800_000 if keys.get("tasks.count", 0) > 1000 else 320_000
        runs = {policy: sweep_of(SCENARIO, keys | {"retrieval.policy": policy}, total) for policy in INDEXED}
        cost = costs[name] = step_costs(runs | {"scan": scan_of(keys)}, repeats=2)
        worst = max(worst, max(cost[policy] for policy in INDEXED) / cost["scan"])
        print(f"{name:34}{cost['scan']:8,.0f}", *(f"{cost[policy]:10,.0f}" for policy in INDEXED), flush=True)
    verdict("the slowest indexed policy over the scan, on the worst input", worst, at_most=1)
    usual = costs["1,000 steps"], costs["100,000 steps"]
    verdict(
        "the dearest over scored", max(cost[name] / cost["scored"] for cost in usual for name in INDEXED), at_most=2
    )
    growth = max(costs["100,000 steps"][name] / costs["1,000 steps"][name] for name in INDEXED)
    verdict("the steepest growth of a step, from 1,000 to 100,000 steps", growth, at_most=1.5)
