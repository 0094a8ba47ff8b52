"""The cells of a sweep, validated before any runs.

A real-valued key has an interval for its range and takes part in no rule with another key, so only its extremes need
validating, and its values go straight into the compiled settings. Each combination of the other keys is a Scenario.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError, suggestion
from entrench.models.formula.language import Formula
from entrench.models.formula.native import compile_formula
from entrench.models.records import SETTINGS, Records, column, settings_of
from entrench.models.scenario import CONSTANT, FIELDS, build_layers, value_of
from entrench.models.schema import KEYS, Scenario
from entrench.sim.setup import Setup

MOST_CELLS, MOST_COMBINATIONS = 10**8, 10**6
REFUSALS = {key: known.refusal for key, known in KEYS.items() if known.refusal}


def is_real_key(key: str) -> bool:
    """Whether the rows of a batch can differ in this key, which is valid wherever its extremes are."""
    return key in FIELDS and isinstance(FIELDS[key].default, float) and not key.startswith(("tasks.", "outcomes."))


def checked_values(key: str, given: list[Any], scenario_at: Callable[[dict[str, Any]], Scenario]) -> list[Any]:
    """Validate a key's values, and return them as the scenario holds them."""
    if is_real_key(key) and all(isinstance(value, float) for value in given):
        for extreme in np.min(given), np.max(given):
            scenario_at({key: extreme})
        return given
    return [value_of(scenario_at({key: value}), key) for value in given]


def _effects(scenario: Scenario) -> set[str]:
    """Return which of the keys that can be refused for having no effect are in order in one cell."""
    acting = {key for key in REFUSALS if not KEYS[key].is_refused(scenario)}
    return acting | {CONSTANT + name for name in scenario.retrieval.names_read}


def _refuse_idle_keys(setup: Setup, acting: set[str]) -> None:
    """Refuse a key that was given in order to have an effect, and has none in any cell."""
    if unread := sorted(key for key in setup.chosen - acting if key.startswith(CONSTANT)):
        hint = suggestion(unread[0], [key for key in acting if key.startswith(CONSTANT)])
        raise InputError(f"{unread[0]} has no effect, since no formula reads it.{hint}")
    for key, refusal in REFUSALS.items():
        if key not in acting and (refusal.inherited or key in setup.chosen):
            raise InputError(f"{key} {refusal.why}")


@dataclass(frozen=True)
class CellGroup:
    """Cells that share a task pool, probes, a tape and a horizon, and so can run in one batch."""

    scenario: Scenario
    combinations: list[int]


class Grid:
    """Cells are numbered by combination of the discrete axes, and within it by the real axes."""

    def __init__(self, setup: Setup, axes: dict[str, list[Any]]) -> None:
        def scenario_at(cell: dict[str, Any]) -> Scenario:
            return build_layers(*setup.layers, ("--vary", {key: given[0] for key, given in axes.items()} | cell))

        self._discrete = [key for key in axes if not is_real_key(key)]
        self._real = [key for key in axes if is_real_key(key)]
        self.coordinates: dict[str, list[Any]] = {key: list(given) for key, given in axes.items()}
        for keys, most in (axes, MOST_CELLS), (self._discrete, MOST_COMBINATIONS):
            if (count := math.prod(len(axes[key]) for key in keys)) > most:
                raise InputError(f"--vary: {' x '.join(keys)} has {count:,} values, and the limit is {most:,}.")
        self.combinations: Records = np.empty(count, SETTINGS)
        self.formulas: dict[int, tuple[Formula, tuple[str, ...]]] = {}  # By the address of their code.
        acting: set[str] = set()
        groups: dict[object, CellGroup] = {}
        for number, places in enumerate(itertools.product(*(range(len(axes[key])) for key in self._discrete))):
            scenario = scenario_at({key: axes[key][place] for key, place in zip(self._discrete, places, strict=True)})
            for key, place in zip(self._discrete, places, strict=True):
                self.coordinates[key][place] = value_of(scenario, key)
            self.combinations[number], retrieval = settings_of(scenario)[0], scenario.retrieval
            if retrieval.formula is not None:
                formula = retrieval.formula, tuple(sorted(retrieval.constants))
                self.formulas[compile_formula(*formula)] = formula
            if scenario.clock.logged and (setup.fit is None or setup.fit.tasks.gaps is None):
                raise InputError("clock.logged needs a fit to a log with times. Give --fit, or use clock.pause_hours.")
            acting |= _effects(scenario)
            shared = scenario.tasks, scenario.probes, scenario.seed, scenario.steps
            groups.setdefault(shared, CellGroup(scenario, [])).combinations.append(number)
        _refuse_idle_keys(setup, acting)
        self.coordinates |= {key: checked_values(key, axes[key], scenario_at) for key in self._real}
        for key, given in self.coordinates.items():
            if len(set(given)) < len(given):
                raise InputError(f"--vary: {key} has the same value twice.")
        self.groups = list(groups.values())
        self.cells_each = math.prod(len(axes[key]) for key in self._real)
        self._real_values = [np.array(self.coordinates[key]) for key in self._real]

    def cells(self, group: CellGroup) -> NDArray[np.intp]:
        return np.ravel(np.array(group.combinations)[:, None] * self.cells_each + np.arange(self.cells_each))

    def settings(self, cells: NDArray[np.intp]) -> Records:
        combination, *places = np.unravel_index(cells, [len(self.combinations), *map(len, self._real_values)])
        settings = self.combinations[combination]
        for key, given, place in zip(self._real, self._real_values, places, strict=True):
            column(settings, key)[:] = given[place]
        return settings

    def places(self, cells: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the numbers that some cells have in a result, whose axes are in the user's order."""
        keys = self._discrete + self._real
        along = dict(
            zip(keys, np.unravel_index(cells, [len(self.coordinates[key]) for key in keys] or [1]), strict=False)
        )
        places = np.zeros_like(cells)
        for key, given in self.coordinates.items():
            places = places * len(given) + along[key]
        return places

    def arrange(self, by_cell: NDArray[Any]) -> NDArray[Any]:
        """Replace an array's first dimension, the cells, with the axes in the order that the user gave them."""
        keys = self._discrete + self._real
        shaped = by_cell.reshape(*(len(self.coordinates[key]) for key in keys), *by_cell.shape[1:])
        return np.moveaxis(shaped, [keys.index(key) for key in self.coordinates], range(len(keys)))
