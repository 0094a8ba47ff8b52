"""What studies are written in: a setup's paired replicates, whose banks can be advanced under changed settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.draws import DRAW
from entrench.models.pool import Pool
from entrench.models.records import Floats, Records, column, settings_of
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.models.schema import Scenario
from entrench.sim.core.bank import Banks
from entrench.sim.core.engine import Batch, Outcome, advance
from entrench.sim.core.tape import Stream, Tape, purposes_read
from entrench.sim.core.world import World, with_frequency, world_of
from entrench.sim.setup import FitLike, Setup, prepare
from entrench.sim.sweep.execute import checked_grid


@dataclass
class StepCounter:
    """Counts the steps that the engine ran."""

    steps: int = 0
    report: Callable[[int], None] = lambda steps: None

    def __call__(self, steps: int) -> None:
        self.steps += steps
        self.report(steps)


class _ScriptedTape(Tape):
    """Has the draws that give stated tasks, in a world where all types are equally frequent."""

    scripted = True
    script: Floats
    first: int

    def _draw(self, start: int, stop: int, stream: Stream) -> Floats:
        draws = super()._draw(start, stop, stream)
        if stream == Stream.STEPS:
            draws[DRAW.task] = self.script[:, start - self.first : stop - self.first]
        return draws


@dataclass(frozen=True)
class Experiment:
    """Under a fit, each replicate has its own posterior draw, which it keeps in every arm."""

    setup: Setup
    counter: StepCounter = field(
        default_factory=StepCounter
    )  # Shared with the experiments made from this one, as are the worlds.
    _worlds: dict[Any, tuple[Pool, World]] = field(default_factory=dict)

    @classmethod
    def open(cls, scenario: ScenarioLike = None, set: Overrides = None, fit: FitLike = None) -> Self:
        """Return an experiment for a scenario, after refusing whatever `run` would refuse."""
        setup = prepare(scenario, set, fit, {})
        checked_grid(setup, {}, 1)
        return cls(setup)

    def under(self, changes: Mapping[str, Any]) -> Self:
        """Return an experiment with some dotted keys replaced, as `--set` would replace them."""
        return replace(self, setup=self.setup.changed(changes, "the study"))

    @property
    def scenario(self) -> Scenario:
        """A fitted key has a placeholder here. Its values are in `settings`."""
        return self.setup.scenario

    @cached_property
    def _place(self) -> tuple[Pool, World]:
        slopes = frozenset(key for key in self.setup.overrides if self.setup.fit and key.startswith("agent."))
        key = self.scenario.tasks, self.scenario.probes, slopes
        if key not in self._worlds:
            pool = self.setup.pool(self.scenario)
            self._worlds[key] = pool, world_of(pool)
        return self._worlds[key]

    @property
    def pool(self) -> Pool:
        return self._place[0]

    @property
    def world(self) -> World:
        return self._place[1]

    @cached_property
    def _settings(self) -> Records:
        return settings_of(self.scenario)

    def _numbers(self, replicates: Sequence[int] | NDArray[Any] | None) -> NDArray[np.int64]:
        return np.arange(self.scenario.replicates) if replicates is None else np.asarray(replicates, np.int64)

    def settings(self, replicates: Sequence[int] | NDArray[Any] | None = None) -> Records:
        """Return each replicate's settings. Read one key with `column`."""
        numbers = self._numbers(replicates)
        settings = self._settings.repeat(len(numbers))
        self.setup.apply_draws(settings, numbers, 0)
        return settings

    def advance(
        self,
        banks: Banks | None = None,
        *,
        steps: int | None = None,
        branch: int = 0,
        replicates: Sequence[int] | NDArray[Any] | None = None,
        columns: Mapping[str, ArrayLike] | None = None,
        tasks: ArrayLike | None = None,
        script: ArrayLike | None = None,
        **options: Any,
    ) -> Outcome:
        """Advance one row for each of `replicates`, which may repeat, from `banks` or from initial banks.

        Rows with the same replicate, `branch` and step read the same draws. Events such as `shock.step` count from a
        bank's step 0. `columns` gives rows their own values of compiled settings, which are not validated.
        `tasks` limits the run, and its initial bank, to some types. `script` instead gives each row's task at each
        step. `options` are those of `engine.advance`.
        """
        numbers, world = self._numbers(replicates), self.world
        settings = self.settings(numbers)
        for key, given in (columns or {}).items():
            column(settings, key)[:] = given
        settings["steps"] = steps or self.scenario.steps
        seed, purposes = self.scenario.seed, purposes_read(settings)
        if script is None:
            sources, rows = np.unique(numbers, return_inverse=True)
            tape = Tape(seed, sources.tolist(), purposes, branch)
        else:
            assert banks is not None, "A script gives no tasks for an initial bank."
            sources, rows, types = numbers, np.arange(len(numbers)), len(world.group)
            tape = _ScriptedTape(seed, sources.tolist(), purposes, branch)
            listed = np.atleast_2d(script)
            tape.script, tape.first = np.broadcast_to((listed + 0.5) / types, (len(rows), listed.shape[1])), banks.step
            world, settings["steps"] = with_frequency(world, np.ones(types)), listed.shape[1]
        if tasks is not None:
            kept = np.zeros(len(world.group))
            kept[np.asarray(tasks)] = 1
            world = with_frequency(world, kept * self.pool.frequency)
        assert banks is None or len(banks.state) == len(numbers), "Each row needs its own bank."
        batch = Batch(settings, world, tape, rows, self.setup.traits(self.pool, sources.tolist()), self.pool)
        return advance(batch, banks, report=self.counter, **options)
