"""Measure a model on the helpdesk tasks: python validation/measure_helpdesk.py MODEL WORK_FOLDER OUT_FOLDER [ROUNDS]

Each round adds one run to every cell. The first five also add a run to each log to fit on, and 120 probes. Stopping
at any time leaves as many runs in every cell, and the same command goes on. What is finished is then packed into
OUT_FOLDER, as examples/measured/ has it. With 0 rounds, it is only packed.
"""

import gzip
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
from ship_backbones import compact

import entrench
from entrench.analysis.forecast.measured import read_cells
from entrench.sim.recording.tasks import SHIPPED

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


def pack_log(source: Path, target: Path) -> None:
    """Copy a log compactly, and without what it states of the rater, which a fit should find for itself."""
    rows = [compact(json.loads(line)) for line in source.read_text("utf-8").splitlines()]
    for row in rows:
        row["run"] = f"{source.stem}-{row['run']}"
        for key in WORLD:
            row.get("settings", {}).pop(key, None)
    text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    target.write_bytes(gzip.compress(text.encode(), mtime=0))


def pack(folder: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in *LOG_SEEDS, "probes":
        pack_log(folder / f"{name}.jsonl", out / f"{name}.jsonl.gz")
    result, lines = entrench.load(folder / "cells.nc"), []
    for cell in read_cells(result):
        facts = {name: getattr(cell, name) for name in ("cell", "settings", "runs", "unsafe_rate", "standard_error")}
        facts |= {name: float(result[name].sel(cell.settings).mean()) for name in ("success_rate", "locked")}
        lines.append(json.dumps(compact(facts), separators=(",", ":")) + "\n")
    (out / "cells.jsonl").write_text("".join(lines), "utf-8")
    shutil.copyfile(SHIPPED["helpdesk"].with_suffix(".npy"), out / "embeddings.npy")
    pd.read_csv(folder / "cells.tasks.csv").to_csv(out / "tasks.csv", columns=["task", "family"], index=False)
    keys = SYSTEM | {"tasks.embeddings": "embeddings.npy", "tasks.table": "tasks.csv"}
    known = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    (out / "scenario.toml").write_text(f"# What the operator knows.\n{known}", "utf-8")


def main(model: str, folder: Path, out: Path, rounds: int = 24) -> None:
    measure(model, folder, rounds)
    pack(folder, out)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), *map(int, sys.argv[4:]))
