"""Fitting the world around the agent: the task pool, the bank, and how the memory ranks, learns and writes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import median_high
from typing import Any

import numpy as np

from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.world.clock import read_gaps
from entrench.analysis.calibration.world.feedback import read_feedback
from entrench.analysis.calibration.world.memory import Reading, read_bank, read_write_rule
from entrench.analysis.calibration.world.pool import FitPool, fit_pool
from entrench.analysis.calibration.world.ranking import read_policy, read_slate_size
from entrench.models.scenario import build
from entrench.sim.traces.trace import Trace


@dataclass(frozen=True)
class WorldFit:
    pool: FitPool
    keys: dict[str, Any]
    """Scenario keys that were read off the log. None of them is stated."""
    draws: dict[str, Floats]
    """Posterior draws of real-valued keys."""
    notes: list[str]


def _read_horizon(runs: list[Trace], reading: Reading) -> None:
    lengths = [int((~run.steps["probe"].to_numpy(bool)).sum()) for run in runs]
    reading.take("steps", median_high(lengths))
    if "steps" in reading.keys and min(lengths) < max(lengths):
        reading.notes.append(
            f"The runs have {min(lengths):,} to {max(lengths):,} steps. The horizon is their median, "
            f"{reading.keys['steps']:,}: to see the longer ones' future, --set steps."
        )


def fit_world(traces: list[Trace], stated: Mapping[str, Any], rng: np.random.Generator) -> WorldFit:
    """Return what the logs show of the keys that `stated` leaves open."""
    reading = Reading(stated, rng)
    # A run of probes alone has made-up slates, which say nothing of a memory system.
    runs, probed = list[Trace](), list[Trace]()
    for trace in traces:
        (probed if trace.steps["probe"].to_numpy().all() else runs).append(trace)
    if runs:
        _read_horizon(runs, reading)
        for read in read_bank, read_write_rule, read_policy, read_feedback:
            read(runs, reading)
    read_slate_size(runs, probed, reading)
    pool = fit_pool(traces, build(stated, "the scenario").tasks, reading)
    pool = replace(pool, data=replace(pool.data, gaps=read_gaps(runs)))
    return WorldFit(pool, reading.keys, reading.draws, reading.notes)
