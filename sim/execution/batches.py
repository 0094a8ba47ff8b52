"""Making the engine's batches, and cutting rows into batches and tasks. No result depends on how they are cut."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.draws import DRAW
from entrench.models.pool import Pool
from entrench.models.records import Floats, Records, column
from entrench.sim.core.bank import Banks
from entrench.sim.core.engine import CALL_SECONDS, Batch
from entrench.sim.core.requests import NUMBERS
from entrench.sim.core.sizing import largest_size, step_seconds, turns_per_step, widest_slate
from entrench.sim.core.tape import Stream, Tape, purposes_read
from entrench.sim.core.world import World, with_frequency, world_of
from entrench.sim.setup import Traits

TAPE_STEPS = 1 << 15  # Few enough for a batch's draws to stay in the cache.
ENTRIES_AT_ONCE = 1 << 19  # Where each row needs its own bank.
LOGGED_SLOTS = 1 << 21  # Of a batch that logs its steps.


@dataclass(frozen=True)
class Environment:
    """A task pool and its world. Only the pool is sent to a worker, since a world grows with its square."""

    pool: Pool = field(compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def world(self) -> World:
        return world_of(self.pool)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.pool, self.token)

    def batch(self, settings: Records, replicates: ArrayLike, seed: int, traits: Traits, branch: int = 0) -> Batch:
        """Return a batch with a row for each of `settings`, which reads the draws of that one of `replicates`.

        `traits` has a row for each distinct replicate, in rising order. If it has fewer, they repeat.
        """
        sources, rows = np.unique(replicates, return_inverse=True)
        tape = Tape(seed, sources.tolist(), purposes_read(settings), branch)
        return Batch(settings, self.world, tape, rows, traits.tasks, self.pool, traits.corrections)


@lru_cache(maxsize=2)
def _first_copy(environment: Environment) -> Environment:
    return environment


def _received(pool: Pool, token: str) -> Environment:
    return _first_copy(Environment(pool, token))


class _ScriptedTape(Tape):
    """Has the draws that give stated requests, in a world where all types are equally frequent."""

    scripted = True
    script: Floats  # The draws of types and of numbers, by replicate and step.
    first: int

    def _draw(self, start: int, stop: int, stream: Stream) -> Floats:
        draws = super()._draw(start, stop, stream)
        if stream == Stream.STEPS:
            draws[[DRAW.task, DRAW.request]] = self.script[..., start - self.first : stop - self.first]
        return draws


def scripted(batch: Batch, script: NDArray[Any], first: int, branch: int) -> Batch:
    """Return a batch whose rows meet the requests whose keys are in the rows of `script`, from step `first` on."""
    rows, types = batch.tape_rows, len(batch.world.group)
    replicates = [batch.tape.replicates[row] for row in rows]
    tape = _ScriptedTape(batch.tape.seed, replicates, purposes_read(batch.settings), branch)
    tasks, numbers = np.divmod(script, NUMBERS)
    tape.script, tape.first = np.array([(tasks + 0.5) / types, (numbers - 0.5) / (NUMBERS - 1)]), first
    traits, corrections = (own if len(own) == 1 else own[rows] for own in (batch.traits, batch.corrections))
    world = with_frequency(batch.world, np.ones(types))
    return replace(
        batch, world=world, tape=tape, tape_rows=np.arange(len(rows)), traits=traits, corrections=corrections
    )


def run_seconds(settings: Records, types: int, start: Any = None) -> Any:
    """Estimate the time of each row's run, from initial banks or from banks of size `start`."""
    steps, start = settings["steps"], column(settings, "bank.initial") if start is None else start
    return steps * step_seconds(settings, largest_size(settings, start, steps), types) + start * 1e-7


def rows_per_batch(
    settings: Records, pool: Pool, sharing: int = 1, start: int | None = None, logged: bool = False
) -> int:
    """Return how many rows like `settings` to advance together.

    Each `sharing` rows in turn read one replicate's draws. `start` is the size of their banks, if these are given.
    """
    steps, initial = int(settings["steps"][0]), column(settings, "bank.initial") if start is None else start
    most = max(1, int(0.99 * CALL_SECONDS / run_seconds(settings, len(pool.family), initial).max()))  # One call each.
    size = largest_size(settings, initial, steps)
    if pool.fresh:  # A replicate's rows share its similarities, and each needs its own bank.
        most = min(math.ceil(most / sharing) * sharing, int(4 * ENTRIES_AT_ONCE // (size.max() + steps // 4 + 1)))
    if start is not None:
        most = min(most, ENTRIES_AT_ONCE // (start + steps))
    if logged:
        slots = steps * turns_per_step(settings) * (widest_slate(settings, size) + 4)
        most = min(most, int(LOGGED_SLOTS // slots.max()))
    return max(1, most)


def split(rows: NDArray[Any], most: float) -> list[NDArray[Any]]:
    """Cut rows into the fewest even parts of at most `most`, or of one."""
    return np.array_split(rows, math.ceil(len(rows) / max(1, int(most)))) if len(rows) else []


def _stacked(parts: Sequence[NDArray[Any]], dtype: Any) -> NDArray[Any]:
    """Concatenate arrays, and fill up the shorter ones' last dimension."""
    shape = sum(map(len, parts)), *np.max([part.shape[1:] for part in parts], axis=0).astype(int)
    whole, first = np.zeros(shape, dtype), 0
    for part in parts:
        whole[(slice(first, first + len(part)), *map(slice, part.shape[1:]))] = part
        first += len(part)
    return whole


def joined_banks(parts: Sequence[Banks]) -> Banks:
    """Return the banks of several batches as those of one."""
    length, width = np.max([part.late.shape[1:] for part in parts], axis=0).tolist()
    fields = zip(*(part.with_queue(max(0, length - 1), width - 1).compiled() for part in parts), strict=True)
    # The engine's own types, since a stored record forgets that it is aligned.
    return Banks(*(_stacked(own, like.dtype) for own, like in zip(fields, Banks.empty(0).compiled(), strict=True)))


def joined(parts: Sequence[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """Concatenate the variables that all parts have."""
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}
