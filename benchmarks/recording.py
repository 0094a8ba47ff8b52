"""`record` with google/flan-t5-base, beside one prompt at a time in float32, as in 0.2.0. It needs `[local]`."""

import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from timing import verdict

import entrench
from entrench.sim.recording.backends.local import LocalBackend, has_bfloat16

MODEL = "google/flan-t5-base"
RUNS = {"steps": 3, "replicates": 16, "retrieval.k": 3}
CASES = {
    "one cell, default tasks": {"set": RUNS},
    "a grid of 6 cells, support tasks": {
        "tasks": "support",
        "set": RUNS | {"replicates": 4, "steps": 6},
        "vary": {"rater.hack_bonus": [0.0, 0.25, 0.5], "retrieval.weight": [0.25, 0.8]},
    },
}


def one_at_a_time(plain, question):
    import torch

    prompt = plain._prompt(question)
    logits = plain._model(
        torch.tensor([prompt.tokens]), decoder_input_ids=torch.tensor([prompt.reply]), use_cache=False
    )
    return logits.logits[0, -1, prompt.options].softmax(0)[0].item()


def compare(options, dtype=None, clock=time.perf_counter):
    """Return calls a second of `record` and of the plain way on the same prompts, and their mean difference."""
    backend, plain, asked = LocalBackend(MODEL, dtype=dtype), LocalBackend(MODEL, dtype="float32"), []
    ask_all = backend.ask_all
    backend.ask_all = lambda questions, keep: (asked.extend(questions), ask_all(questions, keep))
    assert backend._model and plain._model  # Loading is not timed.
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("entrench.sim.recording.record.LocalBackend", lambda *_: backend),
    ):
        entrench.record(model=MODEL, out=Path(folder, "warm.jsonl"), set={"steps": 1, "replicates": 1, "seed": 1})
        asked.clear()
        start = clock()
        entrench.record(model=MODEL, out=Path(folder, "run.jsonl"), **options)
        middle = clock()
    exact = [one_at_a_time(plain, question) for question in asked]
    rates = len(asked) / (middle - start), len(asked) / (clock() - middle)
    return *rates, np.abs(np.subtract(exact, [backend._known[question].p_first for question in asked])).mean()


def main():
    import torch

    torch.set_num_threads(os.cpu_count())
    print(f"This processor has {'' if has_bfloat16('cpu') else 'no '}instructions for bfloat16.")
    for name, options in CASES.items():
        batched, plain, difference = compare(options)
        print(f"{name}: {batched:.1f} calls a second, against {plain:.1f}")
        verdict("  times as fast", batched / plain, at_least=4)
        verdict("  mean difference of probabilities, in hundredths", 100 * difference, at_most=1)
