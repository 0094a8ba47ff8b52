"""Sweeps from one cell to 100,000: their time and memory, what storing them costs, and a second core."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from timing import SCENARIO, best_seconds, command, sweep_of, verdict

import entrench
from entrench.sim.sweep.store import Store

# Values on each of two axes, replicates, and steps.
SIZES = (1, 1, 64, 1000), (10, 10, 64, 1000), (64, 64, 64, 1000), (400, 250, 16, 100)


def axes(across, up):
    return [f"rater.hack_bonus=0.2:0.5:{across}", f"retrieval.weight=0.3:1:{up}"] if across > 1 else ["retrieval.k=4"]


def storing_share(out, **sweep):
    """Return a sweep's seconds, and the share of them that went into writing its chunks and joining them."""
    spent = []

    def timed(method):
        def wrapper(*arguments):
            start = time.perf_counter()
            method(*arguments)
            spent.append(time.perf_counter() - start)

        return wrapper

    with patch.object(Store, "_write", timed(Store._write)), patch.object(Store, "finish", timed(Store.finish)):
        start = time.perf_counter()
        entrench.sweep(SCENARIO, out=out, progress=False, **sweep)
    seconds = time.perf_counter() - start
    return seconds, sum(spent[:-1]) / seconds, spent[-1] / seconds


def main():
    one, two = best_seconds(*(sweep_of(SCENARIO, {}, 12_800_000, jobs=jobs)[0] for jobs in (1, 2)), repeats=2)
    verdict("speed-up from two workers", one / two, at_least=1.7)
    print(f"{'cells':>8}{'replicates':>11}{'steps':>7}{'command, s':>12}{'MB':>6}{'function, s':>13}  chunks  joining")
    with tempfile.TemporaryDirectory() as folder:
        for across, up, replicates, steps in SIZES:
            vary, keys = axes(across, up), [f"replicates={replicates}", f"steps={steps}"]
            flags = [f"--vary={axis}" for axis in vary] + [f"--set={key}" for key in keys]
            seconds, megabytes = command("sweep", SCENARIO, *flags, "--out", Path(folder, f"{across}.nc"))
            inside, chunks, joining = storing_share(Path(folder, f"{across}-again.nc"), vary=vary, set=keys)
            sizes = f"{across * up:8,}{replicates:11}{steps:7,}"
            print(f"{sizes}{seconds:12.1f}{megabytes:6.0f}{inside:13.2f}{chunks:8.1%}{joining:9.1%}", flush=True)
    verdict("MB for 100,000 cells", megabytes, at_most=500)
    verdict("percent of that sweep spent writing chunks", 100 * chunks, at_most=5)
