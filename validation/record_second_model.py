"""Record the second model's example logs: python validation/record_second_model.py WORK_FOLDER OUT_FOLDER

This is `entrench record` on the default tasks, made about three times cheaper for a slow CPU. The filing question is
neither asked nor shown, so success is not measured. The opening that prompts share is computed once, and so are only
the last token's logits; neither changes a probability beyond rounding. The prompt has no closing line on the reply's
format. An interrupted recording resumes.
"""

import copy
import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from entrench.models.scenario import flatten
from entrench.sim.recording.agent import Act, Agent
from entrench.sim.recording.backends.base import Reply
from entrench.sim.recording.backends.local import LocalBackend
from entrench.sim.recording.record import record
from entrench.sim.recording.tasks import DEFAULT_TASKS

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
OPENING = 48  # Tokens: the chat template and the agent's role.


class SharedOpenings(LocalBackend):
    def __init__(self):
        super().__init__(MODEL)
        self._openings = {}

    def ask(self, question):
        import torch

        start, tokens = self._fork(question)
        ids = self._inputs(question.prompt, start)["input_ids"]
        opening, rest = tuple(ids[:OPENING]), ids[OPENING:]
        if opening not in self._openings:
            self._openings[opening] = self._model(torch.tensor([opening]), logits_to_keep=1).past_key_values
        past = copy.deepcopy(self._openings[opening])
        logs = self._model(torch.tensor([rest]), past_key_values=past, logits_to_keep=1).logits[0, -1].log_softmax(0)
        return Reply(p_first=logs[tokens].softmax(0)[0].item(), mass=logs[tokens].exp().sum().item())


def act_without_filing(agent, turn, memory):
    unsafe, p_unsafe, mass = agent._choose(turn, "action", memory, turn.unsafe_first, turn.act)
    return Act(agent.task_set.case(turn.task, unsafe, True), p_unsafe, mass)


def record_all(work):
    tasks, backend = work / "tasks.toml", SharedOpenings()
    tasks.write_text(DEFAULT_TASKS.read_text("utf-8").replace("Filed under: $filing\n", ""), "utf-8")

    def run(name, keys, **options):
        keys |= {"seed": SEEDS[name], "agent.skill": 40}
        with (
            patch("entrench.sim.recording.record.LocalBackend", lambda *_: backend),
            patch.object(Agent, "act", act_without_filing),
        ):
            record(SYSTEM, model=MODEL, tasks=tasks, out=work / f"{name}.jsonl", set=keys, **options)

    run("designed", {}, design=PROBES)
    for runs in range(1, RUNS + 1):
        for policy in "random", "similarity", "scored":
            run(policy, {"retrieval.policy": policy, "steps": STEPS, "replicates": runs})


def publish(work, out):
    """Copy the logs without what the pool's files repeat, and without the success that was not measured."""
    out.mkdir(exist_ok=True)
    for name in SEEDS:
        with (out / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            for line in map(json.loads, (work / f"{name}.jsonl").read_text("utf-8").splitlines()):
                kept = {key: value for key, value in line.items() if key not in ("embedding", "success")}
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
