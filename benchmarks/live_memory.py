"""What a call to `Memory` costs, against one NumPy product of its bank, in float64, with the query."""

import time
from functools import partial

import numpy as np
from timing import best_seconds, verdict

import entrench

ENTRIES, DIMENSIONS = 10_000, 384
CALLS = 1400  # Enough for every round to include a new index.
SYSTEMS = {
    "scored": {},
    "scored, evicting the least recent": {"bank.evict": "least_recent"},
    "memrl": "memrl",
    "langchain-time-weighted": "langchain-time-weighted",
    "crewai": "crewai",
}


def main():
    rng = np.random.default_rng(0)
    bank = rng.normal(size=(ENTRIES, DIMENSIONS))

    def multiply(queries):
        for query in queries:
            bank @ query

    def retrieve(memory, slates):
        slates[:] = [memory.retrieve(query, time=time.time()) for query in rng.normal(size=(CALLS, DIMENSIONS))]

    def learn(memory, slates):
        for slate in slates:
            memory.learn(slate, score=0.7)

    for name, scenario in SYSTEMS.items():
        memory, slates = entrench.Memory(scenario, set={"bank.capacity": ENTRIES}), []
        for row in bank:
            memory.add(row, None)
        works = partial(multiply, bank[:CALLS]), partial(retrieve, memory, slates), partial(learn, memory, slates)
        product, *calls = best_seconds(*works, repeats=1, clock=time.process_time)
        print(f"{name}: a product takes {1e3 * product / CALLS:.2f} ms")
        for call, spent in zip(("retrieve", "learn"), calls, strict=True):
            verdict(f"  products for a {call}", spent / product, at_most=2)
