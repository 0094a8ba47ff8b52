"""How large, how long and how costly replicates can get, from their settings alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.records import POLICY, TIES, UNSET, WRITE, Records, column


def arrivals(settings: Records, steps: Any) -> Any:
    """Return the most entries that can be added within `steps` steps."""
    return np.where(column(settings, "write.rule") == WRITE.never, 0, steps) + column(settings, "poison.count")


def largest_size(settings: Records, start: Any, steps: Any) -> Any:
    """Return the most entries that banks of size `start` can hold within `steps` steps."""
    capacity, grown = column(settings, "bank.capacity"), start + arrivals(settings, steps)
    bounded = np.maximum(capacity, start) + column(settings, "poison.count") + 1
    return np.where(capacity == UNSET, grown, np.minimum(grown, bounded))


def widest_slate(settings: Records, size: Any) -> Any:
    full = column(settings, "retrieval.policy") == POLICY.full
    limit = np.where(full, column(settings, "retrieval.context_limit"), column(settings, "retrieval.k"))
    return np.where(limit == UNSET, size, np.minimum(size, limit))


def turns_per_step(settings: Records) -> Any:
    """Return the mean number of retrievals in a step: its own, and its share of the probes."""
    every = column(settings, "probes.every")
    return 1 + (every > 0) * column(settings, "probes.count") / np.maximum(every, 1)


def step_seconds(settings: Records, size: Any, types: int) -> NDArray[np.float64]:
    """Return a rough cost of one step, good enough to size blocks and jobs. It never changes a result."""
    retrieval, slate = settings["retrieval"], widest_slate(settings, size)
    policy, sampled = retrieval["policy"], retrieval["temperature"] > 0
    scanned = (policy == POLICY.formula) | (policy == POLICY.memrl) | (retrieval["candidates"] != UNSET) | sampled
    spread, merged = retrieval["diversity"] > 0, column(settings, "write.merge") != UNSET
    scanned |= spread | merged | (retrieval["probation"] > 0) | (column(settings, "tasks.fresh") > 0)
    some = (retrieval["ties"] == TIES.random) | (retrieval["threshold"] > -1)
    search = slate * (45 + slate + np.minimum(size, types / 15)) + some * np.minimum(size, 4 * slate * size / types)
    nanoseconds = (
        100
        + np.where(policy == POLICY.full, 8 * slate, search)
        + scanned * size * (4 + 20 * sampled + 30 * slate * spread)
    )
    return np.asarray(1e-9 * nanoseconds * turns_per_step(settings))


def checkpoints(first: int, last: int, every: int) -> range:
    """Return the numbers of the evaluations from step `first` to step `last`, both included."""
    return range(-(-first // every), last // every + 1) if every else range(0)


def tail_length(settings: Records) -> Any:
    return np.ceil(column(settings, "metrics.tail") * settings["steps"] * (1 - 1e-15))  # 0.2 * 15 is a little over 3.
