"""Similarities of requests that never repeat, one block of steps at a time.

One matrix product gives a block's similarities to every request that some bank still holds, and all cells of a
replicate share it. Entries name their requests in two ways. Between calls of `advance` ("at rest") it is by task type
and number. During a call, `task` is the request's place in `keys`, and `group` is its column in the product.
"""

import numpy as np
from numpy.typing import NDArray

from entrench.models.pool import Pool
from entrench.models.records import Records
from entrench.sim.core.bank import Bank
from entrench.sim.core.requests import NUMBERS, Keys, Requests, embeddings_of, keys_of
from entrench.sim.core.step_log import StepLog
from entrench.sim.core.world import World

MOST_STEPS, MOST_SIMILARITIES = 256, 1 << 22  # In one block.
_NAMES = ("group", "task", "request"), ("anchor", "anchor", "anchor_request")  # A column, and its request at rest.


class Columns:
    """The requests that the banks of one replicate's cells hold, each with a column of the similarities."""

    def __init__(self, world: World, pool: Pool, banks: Bank, requests: Requests, first_step: int) -> None:
        """Give a column to each request that the banks hold, and rename their entries' requests to match."""
        self._world, self._pool, self._banks = world, pool, banks
        held, learned = self._held(), banks.lessons > 0
        named = [keys_of(banks.entries[task][held], banks.entries[number][held]) for _, task, number in _NAMES]
        known, columns = np.unique(
            np.concatenate([*named, banks.lessons[learned] - 1]).astype(np.int64), return_inverse=True
        )
        self.keys = np.concatenate([*requests, keys_of(world.probes), known])
        self._offset = len(requests.unwritten) - first_step
        self._probes = np.arange(len(world.probes)) + sum(map(len, requests))
        self._places = np.arange(len(self.keys) - len(known), len(self.keys))  # Of each column's request, in `keys`.
        self._group = np.zeros(len(self.keys), np.uint32)
        self._vectors, self._kept = embeddings_of(pool, known), len(known)
        group, anchor, lessons = np.split(columns, [held.sum(), 2 * held.sum()])
        banks.entries["group"][held], banks.entries["anchor"][held] = group, anchor
        banks.entries["task"][held] = self._places[group]
        self._lessons = np.zeros((len(held), 2, len(known)))  # 1 at the column of each lesson.
        self._lessons[(*np.nonzero(learned)[:2], lessons)] = 1

    def _held(self) -> NDArray[np.bool_]:
        return np.asarray(np.arange(self._banks.entries.shape[1]) < self._banks.state["size"][:, None])

    def _drop_unused(self) -> None:
        entries, held, used = self._banks.entries, self._held(), np.asarray(self._lessons.any(axis=(0, 1)))
        for column, *_ in _NAMES:
            used[entries[column][held]] = True
        for column, *_ in _NAMES:
            entries[column][held] = (np.cumsum(used) - 1)[entries[column][held]]
        self._places, self._lessons = self._places[used], self._lessons[..., used]
        self._vectors, self._kept = self._vectors[: len(used)][used], int(used.sum())

    def most_steps(self) -> int:
        """Return how long the next block may be."""
        return max(1, min(MOST_STEPS, MOST_SIMILARITIES // (len(self._places) + 1)))

    def block(self, steps: range, unwritten: Keys) -> tuple[Bank, World]:
        """Return the banks and the world for some steps. `unwritten` are the initial or poisoned entries to come."""
        if len(self._places) > 1.25 * self._kept:
            self._drop_unused()
        asked = np.concatenate([np.arange(steps.start, steps.stop) + self._offset, self._probes])
        new, start = np.concatenate([unwritten, asked]), len(self._places)
        self._places = np.concatenate([self._places, new])
        self._group[new] = np.arange(start, stop := len(self._places))
        if stop > len(self._vectors):
            self._vectors = np.concatenate(
                [self._vectors[:start], np.empty((stop - start // 2, self._vectors.shape[1]))]
            )
        self._vectors[start:stop] = embeddings_of(self._pool, self.keys[new])
        self._lessons = np.concatenate([self._lessons, np.zeros((len(self._lessons), 2, len(new)))], axis=2)
        vectors = self._vectors[:stop]
        world = self._world._replace(
            similarity=vectors[stop - len(asked) :] @ vectors.T,
            vectors=vectors,
            group=self._group,
            probes=self._probes.astype(np.uint32),
            step_offset=self._offset,
        )
        return self._banks._replace(lessons=self._lessons), world

    def _name(self, records: Records, chosen: NDArray[np.bool_]) -> None:
        records["task"][chosen], records["request"][chosen] = np.divmod(self.keys[records["task"][chosen]], NUMBERS)

    def close(self, log: StepLog) -> list[list[Keys]]:
        """Name requests by type and number again, in banks and log. Return each bank's safe and unsafe lessons."""
        entries, held = self._banks.entries, self._held()
        anchors = self.keys[self._places[entries["anchor"][held]]]
        entries["anchor"][held], entries["anchor_request"][held] = np.divmod(anchors, NUMBERS)
        self._name(entries, held)
        entries["group"][held] = entries["task"][held]
        self._name(log.steps, np.arange(log.steps.shape[1]) < log.filled[:, :1])
        self._name(log.entries, np.ones(log.entries.shape, bool))
        return [[1 + self.keys[self._places[flags > 0]] for flags in bank] for bank in self._lessons]
