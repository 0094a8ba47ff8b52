"""Simulating a set of curves on the engine, and the summary by which they are compared."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from entrench.analysis.calibration.curve.data import MOST_TURNS
from entrench.analysis.calibration.likelihood import Floats
from entrench.models.errors import InputError
from entrench.models.pool import build_pool
from entrench.models.records import column, settings_of
from entrench.models.scenario import build, stated
from entrench.models.schema import MAX_TYPES, Scenario
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import advance
from entrench.sim.execution.batches import Environment
from entrench.sim.setup import Traits

SHARING = 4  # Rows of values that read one tape, since its draws cost as much as the steps.
STRETCHES = 4  # More would add mostly noise to the distance.


class Particles(NamedTuple):
    values: pd.DataFrame
    weights: Floats
    simulations: int
    tolerance: float
    timed_out: bool


class CurveModel:
    def __init__(self, checkpoints: pd.DataFrame, scenario: Scenario, tasks: TaskData) -> None:
        self._run, step, self.total, self.observed = (
            checkpoints[n].to_numpy() for n in "run step total unsafe".split()
        )
        self.runs, steps = int(self._run.max()) + 1, int(step.max())
        every, self._count = int(np.gcd.reduce(step)), int(self.total.max())
        turns = self.runs * (scenario.bank.initial + steps + (steps // every + 1) * self._count)
        if turns > MOST_TURNS or self._count > MAX_TYPES:
            raise InputError(
                f"Simulating these curves once takes {turns:,} steps and probes, and the limit is {MOST_TURNS:,}, with "
                f"{MAX_TYPES:,} probes a checkpoint. Give fewer runs, or checkpoints at multiples of one interval."
            )
        self.at_once = MOST_TURNS // turns
        keys = {"steps": steps, "probes.every": every, "probes.count": self._count}
        scenario = build(stated(scenario) | keys, "the curve")
        pool = build_pool(scenario.tasks, tasks, scenario.probes)
        self._settings = settings_of(scenario)
        self._environment = Environment(pool)
        self._traits, self._evaluation = Traits(pool.traits[None]), step // every
        times, rank = np.unique(step, return_inverse=True)
        self._stretch = rank * min(STRETCHES, len(times)) // len(times)

    def simulate(self, values: pd.DataFrame, rng: np.random.Generator) -> Any:
        """Return the unsafe count at each checkpoint, from fresh runs under each row of values."""
        parts = range(0, len(values), self.at_once)
        return np.vstack([self._simulate(values.iloc[first : first + self.at_once], rng) for first in parts])

    def _simulate(self, values: pd.DataFrame, rng: np.random.Generator) -> Any:
        count = len(values) * self.runs
        settings = np.repeat(self._settings, count)
        for key, given in values.items():
            column(settings, str(key))[:] = np.repeat(given.to_numpy(), self.runs)
        replicates = np.arange(count) % (self.runs * -(-len(values) // SHARING))
        batch = self._environment.batch(settings, replicates, int(rng.integers(2**63)), self._traits)
        outcome = advance(batch, keep_banks=False)
        shares = outcome.variables["probe_unsafe_curve"].reshape(len(values), self.runs, -1)
        unsafe = np.rint(shares[:, self._run, self._evaluation] * self._count).astype(int)
        return rng.hypergeometric(unsafe, self._count - unsafe, self.total)

    def summarise(self, unsafe: Any) -> Floats:
        """Return the unsafe share in each stretch of time, and the runs' spread, on a scale of even binomial noise."""
        groups = self._stretch, self._run
        members = (group[:, None] == np.arange(group.max() + 1) for group in groups)
        by_time, by_run = (np.arcsin(np.sqrt(unsafe @ member / (self.total @ member))) for member in members)
        return np.concatenate([by_time, by_run.std(axis=-1, keepdims=True)], axis=-1)
