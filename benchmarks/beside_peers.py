"""The engine beside its peers, through `entrench.sweep` with every result computed."""

from functools import partial

import numpy as np
import peers
from timing import SCENARIO, step_costs, sweep_of, verdict
from workload import Tape, draw_tape, load_similarity

STEPS_IN_ALL = 3_200_000
TARGETS = {(1000, "numba scan"): 4, (10_000, "numba scan"): 15, (1000, "JAX"): 25, (1000, "Mesa"): 500}


def peer_runs(steps):
    """Return each peer as a function, with the steps that it runs."""
    similarity = load_similarity()
    tapes = [draw_tape(steps, replicate, len(similarity)) for replicate in range(max(4, 100_000 // steps))]
    runs = {"numba scan": (lambda: [peers.scan_for()(similarity, tape) for tape in tapes], len(tapes) * steps)}
    if steps <= 1000:
        batch, stacked = peers.jax_batch(similarity), Tape(*map(np.stack, zip(*tapes, strict=True)))
        runs["JAX"] = lambda: np.asarray(batch(stacked)), len(tapes) * steps
        runs["NumPy loop"] = partial(peers.numpy_loop, similarity, tapes[0]), steps
        runs["Mesa"] = partial(peers.mesa_model, similarity, tapes[0]), steps
    return runs


def main():
    runs = {}
    for steps in 1000, 10_000, 100_000:
        # Cells share a replicate's draws, and the peers are given theirs.
        runs[steps, "entrench"] = sweep_of(SCENARIO, {"steps": steps}, STEPS_IN_ALL)
        runs[steps, "entrench, one cell"] = sweep_of(SCENARIO, {"steps": steps}, STEPS_IN_ALL, cells=1)
        if steps <= 10_000:
            runs |= {(steps, name): run for name, run in peer_runs(steps).items()}
    cost = step_costs(runs, repeats=8)
    ratios = {(steps, name): cost[steps, name] / cost[steps, "entrench"] for steps, name in cost}
    for (steps, name), ratio in ratios.items():
        print(f"{steps:7,} steps  {name:20}{cost[steps, name]:10,.0f} ns a step {ratio:8.2f}x entrench")
    for (steps, name), target in TARGETS.items():
        verdict(f"times as fast as {name}, at {steps:,} steps", ratios[steps, name], at_least=target)
