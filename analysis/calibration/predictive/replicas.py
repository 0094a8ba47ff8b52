"""Simulated replicas of logged runs: a fit under a run's own settings, once for each of some posterior draws."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from entrench.models.records import Floats
from entrench.sim.experiment import Experiment
from entrench.sim.fit import Fit
from entrench.sim.setup import Setup, prepare


def replica_setup(fit: Fit, keys: Mapping[str, Any], draws: int) -> Setup:
    """Return a fit under a run's own keys, which include its `steps`, with one replicate for each of `draws`."""
    return prepare(keys, {"replicates": draws, "probes.every": 0}, fit, {})


def replicas(setup: Setup, first_tapes: Iterable[int], curve_points: int) -> dict[str, Floats]:
    """Return the engine's results in shape (run, draw, point).

    All runs have the same posterior draws. Each reads the tapes of the replicates from its one of `first_tapes` on.
    """
    count, once, found = setup.scenario.replicates, setup.repeated(1), []
    experiment = Experiment(once)
    for first in first_tapes:
        draws = {key: np.roll(rows, first, axis=0) for key, rows in once.draws.items()}
        experiment = replace(experiment, setup=replace(once, draws=draws))
        outcome = experiment.advance(replicates=first + np.arange(count), curve_points=curve_points, keep_banks=False)
        found.append(outcome.variables)
    return {name: np.array([run[name].reshape(count, -1) for run in found]) for name in found[0]}
