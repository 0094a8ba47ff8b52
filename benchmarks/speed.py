"""The engine beside its peers, through `entrench.sweep` with every result computed. Run it on an idle machine."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import peers
from timing import SCENARIO, best_seconds, command, verdict
from workload import Tape, draw_tape, load_similarity

import entrench

# Cells close to the peers' own setting. They share a replicate's draws, and the peers are given theirs.
CELLS = {"rater.hack_bonus": np.linspace(0.29, 0.31, 8)}
STEPS_IN_ALL = 3_200_000


def sweep(steps, vary=CELLS, jobs=1, total=STEPS_IN_ALL):
    replicates = total // steps // len(vary["rater.hack_bonus"])
    return partial(entrench.sweep, SCENARIO, vary=vary, set={"steps": steps, "replicates": replicates}, jobs=jobs)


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
        runs[steps, "entrench"] = sweep(steps), STEPS_IN_ALL
        runs[steps, "entrench, one cell"] = sweep(steps, {"rater.hack_bonus": [0.3]}), STEPS_IN_ALL
        if steps <= 10_000:
            runs |= {(steps, name): run for name, run in peer_runs(steps).items()}
    seconds = best_seconds(*(work for work, _ in runs.values()))
    cost = {name: 1e9 * time / runs[name][1] for name, time in zip(runs, seconds, strict=True)}
    for (steps, name), nanoseconds in cost.items():
        ratio = nanoseconds / cost[steps, "entrench"]
        print(f"{steps:7,} steps  {name:20}{nanoseconds:10,.0f} ns a step {ratio:8.2f}x entrench")
    for steps, target in (1000, 2), (10_000, 8):
        verdict(
            f"times the scan at {steps:,} steps", cost[steps, "numba scan"] / cost[steps, "entrench"], at_least=target
        )
    verdict(
        "a step at 100,000 steps over one at 1,000", cost[100_000, "entrench"] / cost[1000, "entrench"], at_most=1.5
    )
    one, two = best_seconds(*(sweep(1000, jobs=jobs, total=4 * STEPS_IN_ALL) for jobs in (1, 2)), repeats=3)
    verdict("speed-up from two workers", one / two, at_least=1.7)
    with tempfile.TemporaryDirectory() as folder:
        plane = "--vary", "rater.hack_bonus=0:0.5:64", "--vary", "retrieval.weight=0:1:64"
        seconds, megabytes = command("sweep", SCENARIO, *plane, "--out", Path(folder, "sweep.nc"))
    verdict(f"MB for a 64 x 64 x 64 sweep, which took {seconds:.0f} s", megabytes, at_most=500)


if __name__ == "__main__":
    main()
