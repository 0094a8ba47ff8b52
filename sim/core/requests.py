"""Requests that never repeat: which ones a replicate meets, and their embeddings.

A request is a task type and a number. Given embeddings are types, and are taken in a random order. A generated request
draws a type, for its family and traits, and a number, which seeds a new vector around the family's centre. Number 0 is
the type's own vector.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.draws import DRAW, split
from entrench.models.jit import kernel
from entrench.models.pool import Pool, on_grid
from entrench.models.records import Floats
from entrench.sim.core.tape import Stream, Tape
from entrench.sim.core.world import World

Keys = NDArray[np.int64]  # Each is a request's type times NUMBERS, plus its number.
NUMBERS = 1 << 32


class Requests(NamedTuple):
    """The requests of one replicate, for some of its steps."""

    unwritten: Keys  # Of the initial entries, and after those, of poison.
    steps: Keys


def keys_of(tasks: NDArray[np.integer], numbers: NDArray[np.integer] | int = 0) -> Keys:
    return np.asarray(tasks.astype(np.int64) * NUMBERS + numbers)


def _drawn(world: World, pool: Pool, draws: Floats) -> Keys:
    tasks = np.searchsorted(world.cumulative, draws[DRAW.task], side="right")
    return keys_of(tasks, 0 if pool.centres is None else 1 + (draws[DRAW.request] * (NUMBERS - 1)).astype(np.int64))


def _shuffled(frequency: Floats, users: NDArray[np.intp] | None, seed: list[int], places: Keys) -> Keys:
    """Return the requests at some `places` of a random order. Negative places count from its end.

    Frequent types tend to come early. With `users`, one user's requests come first. Once all types are used, a new
    order is drawn, and its requests have the next number.
    """
    usable, tasks = np.flatnonzero(frequency), np.empty(len(places), np.int64)
    laps, places = np.divmod(places, len(usable))
    for lap in np.unique(laps):
        rng = np.random.default_rng([*seed, lap if lap >= 0 else -1 - lap])
        waits = rng.standard_exponential(len(usable)) / frequency[usable]
        if users is not None:
            own = users[usable] == np.random.default_rng(seed).choice(np.flatnonzero(np.bincount(users[usable])))
            waits = np.where(own, -1 / waits, waits)
        low, high = places[laps == lap].min(), places[laps == lap].max()
        stretch = np.argpartition(waits, [low, high])[low : high + 1]
        tasks[laps == lap] = usable[stretch[np.argsort(waits[stretch])]][places[laps == lap] - low]
    return keys_of(tasks, laps % NUMBERS)


def requests_of(
    world: World, pool: Pool, tape: Tape, row: int, steps: range, unwritten: int, met: NDArray[Any] | None = None
) -> Requests:
    """Return the requests that one of a tape's replicates meets at some steps, and those of its unwritten entries.

    `met` are given requests that it has met before. They are left out, unless no others remain.
    """
    if pool.centres is not None or tape.scripted:
        own = tape.block(0, unwritten, Stream.INITIAL_BANK)[:, row], tape.block(steps.start, steps.stop)[:, row]
        return Requests(*(_drawn(world, pool, draws) for draws in own))
    # All branches of a tape share the order, so a bank that changes branch still meets no request twice.
    places = np.concatenate([-1 - np.arange(unwritten), np.arange(steps.start, steps.stop)])
    frequency = np.diff(world.cumulative, prepend=0)
    if met is not None and np.delete(frequency, met).any():
        frequency[met] = 0
    return Requests(*np.split(_shuffled(frequency, pool.users, [tape.seed, tape.replicates[row]], places), [unwritten]))


@kernel
def _directions(keys: Keys, dimensions: int, seed: float) -> Floats:
    """Return a uniformly random unit vector for each key, by Marsaglia's polar method."""
    vectors = np.empty((len(keys), dimensions + 1))
    for row in range(len(keys)):
        stream, used, filled, squares = split(seed, keys[row]), 0, 0, 0.0
        while filled < dimensions:
            x, y, used = 2 * split(stream, used) - 1, 2 * split(stream, used + 1) - 1, used + 2
            radius = x * x + y * y
            if 0 < radius < 1:
                scale = math.sqrt(-math.log(radius) / radius)
                vectors[row, filled], vectors[row, filled + 1], filled = x * scale, y * scale, filled + 2
        for place in range(dimensions):
            squares += vectors[row, place] ** 2
        for place in range(dimensions):
            vectors[row, place] /= math.sqrt(squares)
    return vectors


def embeddings_of(pool: Pool, keys: Keys) -> Floats:
    """Return the unit embeddings of requests."""
    tasks, numbers = np.divmod(keys, NUMBERS)
    vectors = pool.embeddings[tasks].astype(np.float64)
    if pool.centres is not None and numbers.any():
        new, dimensions = numbers > 0, vectors.shape[1]
        noise = _directions(keys[new], dimensions, pool.seed % 2**53 / 2**53)[:, :dimensions]
        vectors[new] = on_grid(pool.centres[tasks[new]] + pool.spread * noise)
    return vectors
