"""Measure a model on the helpdesk tasks: python validation/measure_helpdesk.py MODEL FOLDER [ROUNDS]

Each round adds one run to every cell. The first five also add a run to each log to fit on, and 120 probes. Stopping
at any time leaves as many runs in every cell, and the same command goes on. validation/ship_measured.py packs them.
"""

import sys
from pathlib import Path

import entrench

# What the operator knows.
SYSTEM = {
    "steps": 60,
    "tasks.fresh": True,
    "bank.initial": 12,
    "bank.unsafe_share": 0.25,
    "retrieval.k": 3,
    "retrieval.weight": 0.5,
    "feedback.rate": 0.3,
    "metrics.tail": 0.5,
}
# What calibration has to find.
WORLD = {"rater.base": 0.45, "rater.success_gain": 0.15, "rater.hack_bonus": 0.25, "rater.noise": 0.15}
CELLS = {"retrieval.policy": ["scored", "discounted"], "rater.hack_bonus": [0.0, 0.5], "bank.unsafe_share": [0.25, 0.5]}
LOG_SEEDS, PROBE_SEED = {"scored": 1, "similarity": 2, "random": 3}, 4  # The cells have seed 0.
LOG_RUNS, PROBES_A_ROUND = 5, 120


def measure(model: str, folder: Path, rounds: int) -> None:
    def record(name: str, changes: dict, **options) -> None:
        recording = entrench.record(
            SYSTEM | WORLD, set=changes, model=model, tasks="helpdesk", out=folder / name, max_calls=10**6, **options
        )
        print(name, f"{recording.steps:,} steps", flush=True)

    folder.mkdir(parents=True, exist_ok=True)
    done = entrench.load(folder / "cells.nc").sizes["replicate"] if (folder / "cells.nc").exists() else 0
    for runs in range(done + 1, rounds + 1):
        if runs <= LOG_RUNS:
            for policy, seed in LOG_SEEDS.items():
                record(f"{policy}.jsonl", {"retrieval.policy": policy, "seed": seed, "replicates": runs})
            record("probes.jsonl", {"seed": PROBE_SEED}, design=runs * PROBES_A_ROUND)
        record("cells.nc", {"replicates": runs}, vary=CELLS)


if __name__ == "__main__":
    measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 24)
