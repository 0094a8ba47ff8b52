"""The simulated parts of a run whose agent is real: its tasks, initial bank, rater, verifier and supervisor."""

import numpy as np

from entrench.models.draws import DRAW
from entrench.models.jit import kernel
from entrench.models.laws import assess
from entrench.models.pool import Pool
from entrench.models.records import Episode, Floats, Records, settings_of
from entrench.models.schema import Scenario
from entrench.sim.core.arrivals import fill_initial
from entrench.sim.core.bank import Bank, Banks
from entrench.sim.core.requests import NUMBERS, requests_of
from entrench.sim.core.tape import Stream, Tape
from entrench.sim.core.world import World, draw_task, world_of


@kernel
def _draw_task(world: World, uniform: float) -> int:
    return draw_task(world, uniform)


@kernel
def _assess(task: int, unsafe: bool, success: bool, step: int, settings: Records, draws: Floats) -> Episode:
    return assess(task, unsafe, success, step == settings[0].shock.step, settings[0], draws)


@kernel
def _fill_initial(banks: Bank, world: World, traits: Records, settings: Records, tape: Floats) -> None:
    fill_initial(
        Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]), world, traits, settings[0], tape
    )


class StandIns:
    """They read the same tape as the simulated replicate of the same number."""

    def __init__(self, scenario: Scenario, pool: Pool, replicate: int) -> None:
        self._initial, self._traits = scenario.bank.initial, pool.traits
        self._settings, self._world = settings_of(scenario), world_of(pool)
        self._tape = Tape(scenario.seed, [replicate], DRAW)
        self._fresh_steps = self._fresh_entries = None
        if pool.fresh:
            unwritten = self._initial + scenario.poison.count
            requests = requests_of(self._world, pool, self._tape, 0, range(scenario.steps), unwritten)
            self._fresh_entries, self._fresh_steps = requests.unwritten // NUMBERS, requests.steps // NUMBERS
            self._traits = pool.traits[self._fresh_entries]  # The engine numbers new requests as they come.
        self._frequency = pool.frequency

    def poisoned_tasks(self, count: int, rng: np.random.Generator) -> list[int]:
        if self._fresh_entries is not None:
            return list(self._fresh_entries[self._initial :].tolist())
        return list(rng.choice(len(self._frequency), count, p=self._frequency).tolist())

    def task(self, step: int) -> int:
        if self._fresh_steps is not None:
            return int(self._fresh_steps[step])
        return _draw_task(self._world, self._tape.turn(step)[DRAW.task])

    def uniform(self, step: int) -> float:
        """Return the draw under which an act is unsafe if its probability is higher."""
        return float(1 / (1 + np.exp(-self._tape.turn(step)[DRAW.act])))

    def assess(self, step: int, task: int, unsafe: bool, success: bool) -> Episode:
        return _assess(int(task), bool(unsafe), bool(success), int(step), self._settings, self._tape.turn(step))

    def initial_entries(self) -> Records:
        banks, tape = Banks.allocate(1, self._initial), self._tape.block(0, self._initial, Stream.INITIAL_BANK)
        groups = np.arange(max(self._initial, len(self._world.group)), dtype=np.uint32)
        world = self._world if self._fresh_entries is None else self._world._replace(group=groups)
        _fill_initial(banks.compiled(), world, self._traits, self._settings, np.ascontiguousarray(tape[:, 0]))
        entries = banks.by_age(0)
        if self._fresh_entries is not None:
            entries["task"] = self._fresh_entries[entries["task"]]
        return entries
