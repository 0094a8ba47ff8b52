"""The world's fit, on real runs without their headers and on 50,000 made-up queries: python validation/world.py"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from entrench import Trace, read_traces
from entrench.analysis.calibration.world.fit import fit_world
from entrench.models.pool import unit_rows

RUNS = Path(__file__).parents[1] / "examples/closed-loop"
STEPS, DISTINCT = 100_000, 50_000


def many_queries(steps, distinct, topics=300, dimensions=384):
    """Return a log of queries that scatter around topics of unequal popularity."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(1, topics + 1)
    topic = rng.choice(topics, distinct, p=popularity / popularity.sum())
    centres, noise = (unit_rows(rng.normal(size=(count, dimensions))) for count in (topics, distinct))
    query = np.arange(steps) % distinct
    table = pd.DataFrame({"step": np.arange(steps), "task": query, "family": None, "probe": False, "written": -1})
    entries = pd.DataFrame(columns=["initial", "task", "unsafe"])
    slots = pd.DataFrame(columns=["step", "entry", "similarity", "score"], dtype=int)
    vectors = (centres[topic] + 0.7 * noise)[query]
    return Trace(
        "many", entries, table.assign(verdict=None, score=np.nan), slots, step_embeddings=vectors, has_ids=False
    )


def main():
    true = np.load(RUNS / "embeddings.npy")
    print(f"The true cosines have a standard deviation of {np.std(true @ true.T):.2f}.")
    for path in sorted(RUNS.glob("*.jsonl")):
        world = fit_world([replace(run, settings={}) for run in read_traces([path])], {}, np.random.default_rng(0))
        found = world.pool.data.embeddings
        print(path.name, world.keys, *world.notes, sep="\n  ")
        for key, draws in world.draws.items():
            print(f"  {key}: 5%, 50%, 95%: {np.quantile(draws, [0.05, 0.5, 0.95]).round(3)}")
        print(f"  error of all cosines: {np.sqrt(np.mean((found @ found.T - true @ true.T) ** 2)):.2f}")
    log, start = many_queries(STEPS, DISTINCT), time.process_time()
    print(*fit_world([log], {}, np.random.default_rng(0)).notes, f"{time.process_time() - start:.1f} s of CPU")


if __name__ == "__main__":
    main()
