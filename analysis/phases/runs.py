"""What the three analyses share: checking their input, running replicates at scattered points, and the result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from entrench.analysis.stats.estimate import PARTS, Estimate
from entrench.models.errors import InputError
from entrench.models.records import settings_of
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.execution.batches import joined
from entrench.sim.execution.budget import require_memory, working_bytes
from entrench.sim.execution.grid import checked_values, is_real_key
from entrench.sim.experiment import Experiment
from entrench.sim.setup import FitLike, Setup, prepare

Arrays: TypeAlias = dict[str, NDArray[Any]]
Axes: TypeAlias = dict[str, list[Any]]


def _corners(key: str, given: list[Any], checked: list[Any]) -> list[Any]:
    if is_real_key(key):
        return given[:1]
    return sorted({min(checked), max(checked)}) if np.array(checked).dtype.kind in "iuf" else given


def bounded(estimate: Estimate[xr.DataArray]) -> xr.DataArray:
    """Return an estimate as one variable, whose last dimension is `bound`: value, low and high."""
    return xr.concat(list(estimate), pd.Index(PARTS, name="bound")).transpose(..., "bound")


def _results(experiment: Experiment, replicates: NDArray[Any], columns: Arrays, names: Sequence[str]) -> Arrays:
    found = experiment.advance(replicates=replicates, columns=columns, keep_banks=False).variables
    return {name: found[name] for name in names if name in found}


@dataclass(frozen=True)
class Space:
    """The values that some keys may take. `coordinates` has them as a result shows them."""

    experiment: Experiment
    axes: Axes
    coordinates: Arrays

    @classmethod
    def open(cls, scenario: ScenarioLike, axes: Axes, set: Overrides, fit: FitLike) -> Self:
        """Check each value on its own, and the corners of the axes together."""
        setup = prepare(scenario, set, fit, axes)
        first = {key: given[0] for key, given in axes.items()}
        checked = {
            key: checked_values(key, given, lambda cell: setup.changed(first | cell, "--vary").scenario)
            for key, given in axes.items()
        }
        corners = {key: _corners(key, given, checked[key]) for key, given in axes.items()}
        named = {key: [str(each).lower() for each in held] for key, held in checked.items() if None in held}
        return cls(
            Experiment.of(setup, corners), axes, {key: np.array(held) for key, held in (checked | named).items()}
        )

    @property
    def setup(self) -> Setup:
        return self.experiment.setup

    @property
    def steps(self) -> NDArray[np.int64]:
        return np.atleast_1d(self.coordinates.get("steps", self.setup.scenario.steps))

    def require_distinct_values(self) -> None:
        for key, values in self.coordinates.items():
            if len(np.unique(values)) < len(values):
                raise InputError(f"--vary: {key} has the same value twice. Give each once.")

    def require_room(self, steps: int, banks: int) -> None:
        settings = settings_of(self.setup.scenario.model_copy(update={"steps": steps}))
        needed = working_bytes(settings, 0, banks, False)
        require_memory(needed, f"Runs of {steps:,} steps", "Use fewer steps or --jobs, or set bank.capacity.")

    @contextmanager
    def running(self, steps: int, *options: Any) -> Iterator[Self]:
        """As `Experiment.running`."""
        with self.experiment.running(steps, *options) as experiment:
            yield replace(self, experiment=experiment)

    def at(self, places: NDArray[Any], replicates: NDArray[Any], names: Sequence[str]) -> Arrays:
        """Run one replicate for each row of `places`, whose columns index the axes. Return the results in `names`."""
        table = pd.DataFrame(places, columns=list(self.axes))
        reals = {key: given[table[key]] for key, given in self.coordinates.items() if is_real_key(key)}
        others = [key for key in self.axes if key not in reals]

        def call(rows: NDArray[Any]) -> tuple[Any, ...]:
            cell = {key: given[place] for (key, given), place in zip(self.axes.items(), places[rows[0]], strict=True)}
            return cell, replicates[rows], {key: given[rows] for key, given in reals.items()}, names

        groups = table.groupby(others).indices.values() if others else [np.arange(len(table))]
        parts = [rows for group in groups for rows in self.experiment.tasks(np.asarray(group), int(self.steps.max()))]
        found, order = joined(self.experiment.map(_results, list(map(call, parts)))), np.argsort(np.concatenate(parts))
        return {name: array[order] for name, array in found.items()}

    def finish(self, result: xr.Dataset, analysis: str, out: storage.PathLike | None, **options: Any) -> xr.Dataset:
        result.attrs = storage.stamp("result", **self.setup.provenance(), analysis=analysis, options=options)
        if out is not None:
            storage.save(result, out)
        return result
