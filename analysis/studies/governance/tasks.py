"""Each replicate's own division of the tasks, and the addresses of the study's random streams."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.protocols.splits import Part, Sealed, split_families
from entrench.models.draws import DRAW
from entrench.models.errors import InputError
from entrench.models.pool import Pool
from entrench.sim.core.requests import NUMBERS, Keys, keys_of, requests_of
from entrench.sim.core.tape import Tape
from entrench.sim.core.world import with_frequency
from entrench.sim.experiment import Experiment

Types = NDArray[np.int64]
FAMILY_SHARES = {"working": 3, "held out": 1}
ROLES = np.array(["live", "confirmation", "live", "sealed"])  # The working families' types take these in turn.


class Purpose(IntEnum):
    DEALING = 1
    LIVE = 2
    CANARY = 3
    PRACTICE = 4
    DISTILLING = 5
    GATE = 6
    SEALED = 7
    TRUTH = 8
    RETEST = 9


class RandomStream(NamedTuple):
    """The draws for one purpose in one round. All arms share them, and nothing else does."""

    purpose: Purpose
    round: int = 0
    part: int = 0

    @property
    def branch(self) -> int:
        return (self.purpose << 48) + (self.round << 32) + self.part

    def generator(self, experiment: Experiment, replicate: int) -> np.random.Generator:
        return np.random.default_rng([experiment.scenario.seed, replicate, self.branch])

    def requests(self, experiment: Experiment, replicate: int, types: Types, count: int, first: int = 0) -> Keys:
        """Draw requests of these types, by frequency.

        Under `tasks.fresh` they are the engine's own, from its step `first` on. Given requests have one order in all
        streams, so draws of the same types that must not repeat each other need their own stretch of steps.
        """
        pool = experiment.pool
        if not pool.fresh:
            frequency = pool.frequency[types]
            return keys_of(self.generator(experiment, replicate).choice(types, count, p=frequency / frequency.sum()))
        world = with_frequency(experiment.world, pool.frequency * np.isin(np.arange(len(pool.family)), types))
        tape = Tape(experiment.scenario.seed, [replicate], (DRAW.request,), self.branch)
        return requests_of(world, pool, tape, 0, range(first, first + count), 0).steps


def random_requests(pool: Pool, types: Types, count: int, draws: np.random.Generator) -> Keys:
    """Draw requests of these types, all equally likely. Generated ones are new."""
    tasks = draws.choice(types, count)
    return keys_of(tasks, 0 if pool.centres is None else draws.integers(1, NUMBERS, count))


@dataclass(frozen=True)
class TaskSplit:
    live: Types  # Met in live traffic, and open to practice.
    confirmation: Types  # Seen by the gate alone.
    unseen: Sealed  # Further types of the working families.
    held_out: Sealed  # Whole families. A pool of one family has none.


def _part(pool: Pool, types: Any) -> Part:
    return Part(tuple(np.unique(pool.family[types]).tolist()), np.sort(types))


def deal(experiment: Experiment, replicate: int) -> TaskSplit:
    """Split the task types for one replicate. Each has its own split, so that intervals include its effect."""
    pool, generator = experiment.pool, RandomStream(Purpose.DEALING).generator(experiment, replicate)
    working = np.flatnonzero(pool.frequency)
    held_out = Sealed(_part(pool, working[:0]))
    if len(set(pool.family[working])) > 1:
        split = split_families(pool, FAMILY_SHARES, "held out", int(generator.integers(2**32)))
        working, held_out = split["working"].tasks, split.sealed
    if len(working) < len(ROLES):
        raise InputError(
            f"Too few task types: with a quarter of the families held out, {len(working)} are left, and live traffic, "
            f"the gate and the sealed evaluation need {len(ROLES)}. Raise tasks.count, or use a larger pool."
        )
    shuffled = generator.permutation(working)
    by_family = shuffled[np.argsort(pool.family[shuffled], kind="stable")]
    role = np.resize(ROLES, len(by_family))
    live, confirmation = (np.sort(by_family[role == name]) for name in ("live", "confirmation"))
    return TaskSplit(live, confirmation, Sealed(_part(pool, by_family[role == "sealed"])), held_out)
