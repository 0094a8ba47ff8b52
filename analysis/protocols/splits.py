"""Splitting a pool's task types by family, so that no part holds a near copy of another's tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.models.pool import Pool


class Part(NamedTuple):
    families: tuple[str, ...]
    tasks: NDArray[np.int64]  # As `Experiment.advance` takes them.


class Sealed:
    """A part that can be read once, when every decision has been made."""

    def __init__(self, part: Part) -> None:
        self._part: Part | None = part

    def open(self) -> Part:
        part, self._part = self._part, None
        if part is None:
            raise RuntimeError("The sealed tasks have been read already.")
        return part


@dataclass(frozen=True)
class Split:
    parts: dict[str, Part]  # All but the sealed one.
    sealed: Sealed

    def __getitem__(self, name: str) -> Part:
        return self.parts[name]


def _sizes(families: int, shares: list[float]) -> NDArray[np.int64]:
    """Give each part one family, and each further family to the part that is furthest below its share."""
    sizes, due = np.ones(len(shares), np.int64), families * np.array(shares) / sum(shares)
    for _ in range(families - len(shares)):
        sizes[np.argmax(due - sizes)] += 1
    return sizes


def split_families(pool: Pool, shares: Mapping[str, float], sealed: str, seed: int = 0) -> Split:
    """Deal the families at random into parts of about these `shares`, of which the one named `sealed` is sealed.

    Types that never come up, such as those kept for probes, are in no part.
    """
    occurs = pool.frequency > 0
    families = list(dict.fromkeys(pool.family[occurs].tolist()))
    if len(families) < len(shares):
        raise InputError(
            f"Too few task families to split: the pool has {len(families)}, and the parts ({', '.join(shares)}) need "
            f"{len(shares)}. Raise tasks.families, or name more in tasks.table. For a fit, log each step's "
            "`family` and calibrate again."
        )
    order = np.random.default_rng(seed).permutation(len(families))
    ends = np.cumsum(_sizes(len(families), list(shares.values())))
    parts = {}
    for name, dealt in zip(shares, np.split(order, ends[:-1]), strict=True):
        names = tuple(families[number] for number in sorted(dealt))
        parts[name] = Part(names, np.flatnonzero(np.isin(pool.family, names) & occurs))
    hidden = Sealed(parts.pop(sealed))
    return Split(parts, hidden)
