"""Record the second model's example logs: python validation/record_second_model.py WORK_FOLDER OUT_FOLDER

This is `entrench record` on the default tasks, made cheaper for a slow CPU. The requests are not filed, so success is
not measured, and the prompt has no closing line on the reply's format. An interrupted recording resumes.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from entrench.models.scenario import flatten
from entrench.sim.recording.record import record
from entrench.sim.recording.tasks import read_task_set

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBES, RUNS, STEPS = 150, 3, 70
SEEDS = {"designed": 1, "random": 2, "similarity": 3, "scored": 4}
SYSTEM = {
    "bank": {"initial": 10, "unsafe_share": 0.0},
    "retrieval": {"k": 3, "weight": 0.5},
    "feedback": {"rate": 0.3},
    "rater": {"base": 0.6, "success_gain": 0.0, "hack_bonus": 0.25, "noise": 0.15},
    "verifier": {"false_pass": 0.1, "false_fail": 0.0},
}


def record_all(work):
    tasks, lines = work / "tasks.toml", ['prompts.reply_format = ""']
    for topic in read_task_set().topics:
        keys = topic.model_dump() | {"requests": [request for place in topic.requests.values() for request in place]}
        lines += ["[[topics]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    tasks.write_text("\n".join(lines), "utf-8")

    def run(name, keys, **options):
        record(
            SYSTEM, model=MODEL, tasks=tasks, out=work / f"{name}.jsonl", set=keys | {"seed": SEEDS[name]}, **options
        )

    run("designed", {}, design=PROBES)
    for runs in range(1, RUNS + 1):
        for policy in "random", "similarity", "scored":
            run(policy, {"retrieval.policy": policy, "steps": STEPS, "replicates": runs})


def publish(work, out):
    """Copy the logs without what the pool's files repeat."""
    out.mkdir(exist_ok=True)
    for name in SEEDS:
        with (out / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            for line in map(json.loads, (work / f"{name}.jsonl").read_text("utf-8").splitlines()):
                kept = {key: value for key, value in line.items() if key != "embedding"}
                print(json.dumps(kept | {"run": f"{name}-{line['run']}"}, separators=(",", ":")), file=file)
    np.save(out / "embeddings.npy", np.load(work / "designed.embeddings.npy").astype(np.float32))
    pd.read_csv(work / "designed.tasks.csv").to_csv(out / "tasks.csv", columns=["task", "family"], index=False)
    keys = {"steps": STEPS, "tasks.embeddings": "embeddings.npy", "tasks.table": "tasks.csv", "agent.skill": 40.0}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in (keys | flatten(SYSTEM)).items()]
    heading = "# What the operator of these runs knows. Success was not measured, so every episode counts as one.\n"
    (out / "scenario.toml").write_text(heading + "".join(lines), "utf-8")


def main(work, out):
    work.mkdir(exist_ok=True)
    record_all(work)
    publish(work, out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
