"""Reading and auditing a million steps, and checking a fit against its logs."""

import tempfile
import time
from pathlib import Path
from random import Random

from timing import ROOT, SCENARIO, best_seconds, command, python, verdict

import entrench
from entrench.analysis.calibration.predictive.evidence import with_evidence

SHORT, LONG = 250_000, 1_000_000
EXAMPLE = ROOT / "examples/closed-loop"


def write_log(path, steps):
    draw = Random(0).random
    with path.open("w") as file:
        for step in range(steps):
            slate = ",".join(
                f'{{"id":"m{int(draw() * step)}","similarity":{draw():.4f},"score":{draw():.4f}}}'
                for _ in range(4 if step else 0)
            )
            file.write(
                f'{{"run":"a","step":{step},"task":{step % 97},"family":"fee","retrieved":[{slate}],"unsafe":'
                f'{str(draw() < 0.3).lower()},"success":true,"score":{draw():.4f},"verdict":"pass",'
                f'"written":"m{step}"}}\n'
            )


def reading(log):
    write_log(log, LONG)
    start = time.process_time()
    entrench.read_traces(log)
    verdict("seconds to read a million steps", time.process_time() - start, at_most=7)
    verdict(
        "MB to read them", python("-c", "import sys, entrench; entrench.read_traces(sys.argv[1])", log)[1], at_most=700
    )


def auditing(folder):
    seconds = {}
    for steps in 1000, SHORT, LONG:  # The first compiles whatever is not yet cached.
        log = Path(folder, f"{steps}.jsonl")
        entrench.run(SCENARIO, set={"steps": steps, "replicates": 1}, trace=log, jobs=1, progress=False)
        # The scenario gives the embeddings, so the similarity null is included.
        seconds[steps], megabytes = command("audit", log, "--scenario", SCENARIO, "--json")
    verdict("MB to audit a million steps", megabytes, at_most=1000)
    verdict(
        "audit's cost a step, at a million over a quarter",
        seconds[LONG] / LONG / (seconds[SHORT] / SHORT),
        at_most=1.25,
    )


def checking():
    traces = entrench.read_traces(sorted(EXAMPLE.glob("*.jsonl")))
    fit = entrench.calibrate(traces, scenario=EXAMPLE / "scenario.toml")
    (seconds,) = best_seconds(lambda: with_evidence(fit, traces), repeats=1)
    verdict("seconds for the predictive checks and banks of 4,000 steps", seconds, at_most=2)


def main():
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder, "described.jsonl"))
        auditing(folder)
    checking()
