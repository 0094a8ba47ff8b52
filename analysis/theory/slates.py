"""One task's slate, as a birth-death chain on its count of unsafe entries, among others like it.

Arrays are by cell, by threshold and by count. A threshold sets how early the first wholly unsafe slate appears.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_banded

from entrench.analysis.theory.contest import TINY, Contest
from entrench.analysis.theory.outlook import binomial
from entrench.models.records import Floats

# Equally likely values of the hazard that has built up when that slate appears: quantiles of an exponential law.
THRESHOLDS = -np.log1p(-(np.arange(16) + 0.5) / 16)


@dataclass(frozen=True)
class Chain:
    """The rates of change, in one stage of a run."""

    law: Floats
    contest: Contest  # At each count's P(unsafe).
    nearby: Floats  # P(unsafe) where visitors are bred: by cell, the count elsewhere, and the count here.
    pace: Floats  # Of the moves between each count and the next.

    @classmethod
    def of(cls, law: Floats, contest: Contest) -> Self:
        k, counts = law.shape[1] - 1, np.arange(law.shape[1])
        overlap = contest.overlap.clip(0, 1)[..., None]
        shared = binomial(counts, counts[:, None], overlap)
        unshared = binomial(counts, counts[:, None], 1 - overlap[..., None])
        together = law[:, np.minimum(counts[:, None] + counts, k)]
        nearby = np.einsum("cjb,cjib->cij", shared @ together, unshared)
        # The entry that makes way is more often of the kind that is used less.
        pace = k * contest.unsafe_uses / ((k - counts) * contest.unsafe_uses + counts * contest.safe_uses)
        return cls(law[:, None], Contest(*(part[:, None] for part in contest)), nearby, pace[:, None, :-1])

    def rates(self, slates: Floats) -> tuple[Floats, Floats]:
        """Return the rates from each count to the next, and back."""
        contest, counts = self.contest, np.arange(1, slates.shape[-1])
        difference = slates @ self.nearby - self.law
        unsafe = (self.law + difference * contest.unsafe_away).clip(0) * contest.unsafe_uses
        safe = (1 - self.law - difference * contest.safe_away).clip(0) * contest.safe_uses
        rising, falling = (contest.turnover * part / (unsafe + safe + TINY) for part in (unsafe, safe))
        return counts[::-1] * rising[..., :-1] * self.pace, counts * falling[..., 1:] * self.pace


def _implicit_step(slates: Floats, up: Floats, down: Floats) -> Floats:
    """All the chains form one tridiagonal system. An implicit step is stable however fast they are."""
    bands = np.zeros((3, *slates.shape))
    bands[0, ..., 1:], bands[2, ..., :-1] = -down, -up
    bands[1] = 1 - bands[0] - bands[2]
    return np.asarray(solve_banded((1, 1), bands.reshape(3, -1), slates.ravel())).reshape(slates.shape)


class Slates:
    """The law of the count. Until the first slate is wholly unsafe, the flow into that count is only a hazard."""

    def __init__(self, start: Floats) -> None:
        self.shares = start[:, None].repeat(len(THRESHOLDS), axis=1)
        self._overdue = np.broadcast_to(-THRESHOLDS, self.shares.shape[:2])  # The hazard so far, less the threshold.

    def advance(self, chain: Chain, steps: float) -> None:
        waiting, reach = self._overdue < 0, chain.contest.reach[..., -1].clip(TINY, 1)
        up, down = chain.rates(self.shares)
        down[..., -1] *= ~waiting
        shares = _implicit_step(self.shares, steps * up, steps * down).clip(TINY, 1 - TINY)
        self._overdue = self._overdue - waiting * np.log1p(-shares[..., -1]) / reach  # There are 1 / reach slates.
        first = np.where(self._overdue < 0, 0, 1 - (1 - reach) * np.exp(-reach * self._overdue.clip(0)))
        whole = np.where(waiting, first, shares[..., -1])[..., None]
        rest = shares[..., :-1] / shares[..., :-1].sum(-1, keepdims=True)
        self.shares = np.concatenate([(1 - whole) * rest, whole], axis=-1)
