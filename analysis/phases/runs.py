"""What the three analyses share: checking their input, running replicates at scattered points, and the result."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import joblib
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from entrench.analysis.stats.estimate import PARTS, Estimate
from entrench.models.errors import InputError
from entrench.models.records import column, settings_of
from entrench.models.scenario import Overrides, ScenarioLike, assignments, read_keys
from entrench.sim import storage
from entrench.sim.core.sizing import largest_size, step_seconds
from entrench.sim.execution.budget import require_memory, working_bytes
from entrench.sim.execution.grid import checked_values, is_real_key
from entrench.sim.execution.progress import announcing_compilation, reporting
from entrench.sim.experiment import Experiment, StepCounter
from entrench.sim.setup import FitLike, Setup, prepare
from entrench.sim.sweep.run import sweep

Arrays: TypeAlias = dict[str, NDArray[Any]]
Axes: TypeAlias = dict[str, list[Any]]

BATCH_STEPS = 1 << 16  # Of one call of the engine, whose tape and banks grow with them.


def _corners(key: str, given: list[Any], checked: list[Any]) -> list[Any]:
    if is_real_key(key):
        return given[:1]
    return sorted({min(checked), max(checked)}) if np.array(checked).dtype.kind in "iuf" else given


def batches(rows: NDArray[Any], steps: int) -> list[NDArray[Any]]:
    return np.array_split(rows, min(len(rows), math.ceil(len(rows) * steps / BATCH_STEPS)))


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Concatenate the variables that all parts have."""
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}


def bounded(estimate: Estimate[xr.DataArray]) -> xr.DataArray:
    """Return an estimate as one variable, whose last dimension is `bound`: value, low and high."""
    return xr.concat(list(estimate), pd.Index(PARTS, name="bound")).transpose(..., "bound")


@dataclass(frozen=True)
class Runner:
    """Runs replicates of a setup, at any values of its varied keys. No result depends on the number of workers."""

    setup: Setup
    axes: Axes
    coordinates: Arrays
    jobs: int
    counter: StepCounter

    @classmethod
    def open(cls, scenario: ScenarioLike, axes: Axes, set: Overrides, fit: FitLike, jobs: int | None) -> Self:
        """Refuse what a sweep would, by making one: of one replicate, at the corners of the axes."""
        setup = prepare(scenario, set, fit, axes)
        first = {key: given[0] for key, given in axes.items()}
        checked = {
            key: checked_values(key, given, lambda cell: setup.changed(first | cell, "--vary").scenario)
            for key, given in axes.items()
        }
        corners = {key: _corners(key, given, checked[key]) for key, given in axes.items()}
        once = assignments(set, "--set") | {"replicates": 1}
        if not corners:
            corners["seed"] = [setup.scenario.seed]
            once.pop("seed", None)
        with announcing_compilation():
            sweep(read_keys(scenario), vary=corners, set=once, fit=setup.fit, jobs=jobs, runs=1, progress=False)
        named = {key: [str(each).lower() for each in held] for key, held in checked.items() if None in held}
        return cls(
            setup, axes, {key: np.array(held) for key, held in (checked | named).items()}, jobs or -1, StepCounter()
        )

    @property
    def steps(self) -> NDArray[np.int64]:
        return np.atleast_1d(self.coordinates.get("steps", self.setup.scenario.steps))

    def require_distinct_values(self) -> None:
        for key, values in self.coordinates.items():
            if len(np.unique(values)) < len(values):
                raise InputError(f"--vary: {key} has the same value twice. Give each once.")

    def require_room(self, steps: int, banks: int) -> None:
        settings = settings_of(self.setup.scenario.model_copy(update={"steps": steps}))
        needed = working_bytes(settings, 0, banks * joblib.effective_n_jobs(self.jobs), False)
        require_memory(needed, f"Runs of {steps:,} steps", "Use fewer steps or --jobs, or set bank.capacity.")

    def experiment(self, changes: Mapping[str, Any]) -> Experiment:
        # A new experiment, so that task pools are not kept: each point may have its own.
        return Experiment(self.setup.changed(changes, "--vary"), self.counter)

    @contextmanager
    def reporting(self, steps: int, show: bool) -> Iterator[None]:
        settings = settings_of(self.setup.scenario)
        size = largest_size(settings, column(settings, "bank.initial"), self.steps.mean())
        seconds = steps * step_seconds(settings, size, self.setup.scenario.tasks.count)[0]
        with reporting(steps, seconds / joblib.effective_n_jobs(self.jobs), show) as self.counter.report:
            yield

    def each(self, function: Callable[..., Arrays], calls: Sequence[tuple[Any, ...]]) -> Arrays:
        parallel = joblib.Parallel(self.jobs, backend="threading")
        return joined(parallel(joblib.delayed(function)(*arguments) for arguments in calls))

    def at(self, places: NDArray[Any], replicates: NDArray[Any]) -> Arrays:
        """Run one replicate for each row of `places`, whose columns index the axes."""
        table = pd.DataFrame(places, columns=list(self.axes))
        reals = {key: given[table[key]] for key, given in self.coordinates.items() if is_real_key(key)}
        others = [key for key in self.axes if key not in reals]

        def changes(row: int) -> dict[str, Any]:
            return {key: given[place] for (key, given), place in zip(self.axes.items(), places[row], strict=True)}

        def run(rows: NDArray[Any]) -> Arrays:
            columns = {key: given[rows] for key, given in reals.items()}
            found = self.experiment(changes(rows[0])).advance(
                replicates=replicates[rows], columns=columns, keep_banks=False
            )
            return {name: array for name, array in found.variables.items() if array.ndim == 1} | {"row": rows}

        groups = table.groupby(others).indices.values() if others else [np.arange(len(table))]
        found = self.each(run, [(rows,) for group in groups for rows in batches(np.asarray(group), self.steps.max())])
        order = np.argsort(found.pop("row"))
        return {name: array[order] for name, array in found.items()}

    def finish(self, result: xr.Dataset, analysis: str, out: storage.PathLike | None, **options: Any) -> xr.Dataset:
        result.attrs = storage.stamp("result", **self.setup.provenance(), analysis=analysis, options=options)
        if out is not None:
            storage.save(result, out)
        return result
