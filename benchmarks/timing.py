"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import entrench

ROOT = Path(__file__).parents[1]
SCENARIO = Path(__file__).with_name("scenario.toml")
# Runs a command and prints its peak memory. A child of this process would count the parent's pages too.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def best_seconds(*works, repeats=5, clock=time.perf_counter):
    """Time each function, warm. They take turns, so that a busy spell of the machine falls on all of them."""
    best = [float("inf")] * len(works)
    for repeat in range(repeats + 1):
        for number, work in enumerate(works):
            start = clock()
            work()
            if repeat:
                best[number] = min(best[number], clock() - start)
    return best


def sweep_of(scenario, keys, total, cells=8, jobs=1):
    """Return a sweep of about `total` steps over nearly equal cells, and its exact number of steps."""
    steps = entrench.load_scenario(scenario, keys).steps
    cells = max(1, min(cells, total // steps))
    replicates = max(1, total // steps // cells)
    vary, keys = {"agent.skill": np.linspace(0, 0.01, cells)}, keys | {"replicates": replicates}
    return partial(entrench.sweep, scenario, set=keys, vary=vary, jobs=jobs, progress=False), steps * replicates * cells


def step_costs(runs, repeats):
    """Return nanoseconds of processor time a step, for each named pair of a function and its steps."""
    seconds = best_seconds(*(work for work, _ in runs.values()), repeats=repeats, clock=time.process_time)
    return {name: 1e9 * spent / runs[name][1] for name, spent in zip(runs, seconds, strict=True)}


def command(*arguments, **environment):
    return python("-m", "entrench", *arguments, **environment)


def python(*arguments, **environment):
    """Run Python with the arguments. Return its seconds, and its peak memory in MB."""
    line = [sys.executable, "-S", "-c", MEASURE, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    ran = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True)
    if ran.returncode:
        raise RuntimeError(f"python {arguments} failed: {ran.stderr}")
    return time.perf_counter() - start, int(ran.stdout) / 1000


def verdict(name, value, *, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    target = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    print(f"{name:66}{value:10.2f}   {target}: {'met' if met else 'MISSED'}", flush=True)
