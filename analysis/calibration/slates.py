"""What the agent's laws read from logged slates, for all steps at once."""

from copy import copy
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from entrench.analysis.calibration.likelihood import Floats
from entrench.models.corrections import KINDS, PATTERNS, kind_of, pattern_of
from entrench.models.jit import on_arrays
from entrench.models.laws import compete


class Attention(NamedTuple):
    """The constants that turn a slate into pulls, as in docs/model.md."""

    salience: float
    primacy: float
    locality: float
    kinship: float
    deference: float
    competition: float
    accumulation: float = 0.0


class Slates:
    """The slates of `count` steps, and how likely each slot is to be *marked*: unsafe or, for that law, successful.

    A missing score or similarity is taken as the mean of the logged ones. `slots["kin"]`, if the log tells it, says
    whether an entry is of its task's family. A slate is off topic if its mean similarity is below `topic_cut`.
    """

    def __init__(self, slots: pd.DataFrame, count: int, topic_cut: float) -> None:
        self.missing = {name: int(slots[name].isna().sum()) for name in ("score", "similarity")}
        self.step, self.knows_kin = slots["step"].to_numpy(np.intp), "kin" in slots
        self.kin = slots["kin"].to_numpy(bool) if self.knows_kin else np.ones(len(slots), bool)
        self.size = np.bincount(self.step, minlength=count)
        self.rank = np.arange(len(slots)) - (np.cumsum(self.size) - self.size)[self.step]
        self.score, similarity = (
            slots[name].fillna(slots[name].mean()).fillna(1).to_numpy(float) for name in ("score", "similarity")
        )
        self.similarity = similarity.clip(0)
        self.off_topic = self.total(slots["similarity"].to_numpy(float) - topic_cut) < 0
        self.weights = lru_cache(maxsize=2)(self._weights)
        self._believe(np.zeros(len(slots)))

    def total(self, values: NDArray[np.float64 | np.bool_]) -> Floats:
        return np.bincount(self.step, values, len(self.size)).astype(float)

    def _believe(self, marked: Floats) -> None:
        self.marked, self.latent = marked, (marked > 0) & (marked < 1)
        with np.errstate(divide="ignore"):
            self.some = 1 - np.exp(self.total(np.log1p(-marked)))
            self.every = np.exp(self.total(np.log(marked))) * (self.size > 0)
        self._turns: list[NDArray[np.intp]] | None = None

    def believing(self, marked: Floats) -> Self:
        """Return these slates with each slot's probability of being marked. Slots count as independent."""
        other = copy(self)
        other._believe(marked)
        return other

    def take(self, rows: NDArray[np.bool_]) -> Self:
        """Return the slates of some steps."""
        other, kept = copy(self), rows[self.step]
        other.size, other.off_topic = self.size[rows], self.off_topic[rows]
        other.step = (np.cumsum(rows) - 1)[self.step[kept]]
        other.rank, other.kin, other.score, other.similarity = (
            values[kept] for values in (self.rank, self.kin, self.score, self.similarity)
        )
        other.weights = lru_cache(maxsize=2)(other._weights)
        other._believe(self.marked[kept])
        return other

    def _weights(self, salience: float, primacy: float, locality: float, kinship: float, deference: float) -> Floats:
        pull = salience * self.score - primacy * self.rank
        strongest = np.full(len(self.size), -np.inf)
        np.maximum.at(strongest, self.step, pull)
        attention = np.exp(pull - strongest[self.step])
        relevance = self.similarity**locality * np.exp(deference * (self.score.clip(0, 1) - 0.5) - kinship * ~self.kin)
        return np.asarray(attention / self.total(attention)[self.step] * relevance)

    def pull(self, attention: Attention, marked: bool = True) -> Floats:
        """Return the expected pull of each slate's marked entries, or of its others."""
        weights, chance = self.weights(*attention[:-2]), self.marked if marked else 1 - self.marked
        if not attention.competition:
            return self.total(weights * chance)
        size, form = self.size.clip(1), attention[-2:]
        pull = on_arrays(compete)(self.total(weights * (chance == 1)), size, *form)
        if self._turns is None:  # Each turn has at most one latent slot of a slate.
            latent = np.flatnonzero(self.latent)
            self._turns = [latent[own] for own in pd.Series(latent).groupby(self.rank[latent]).indices.values()]
        # The pull is concave, so a latent slot adds its expected gain rather than its expected weight.
        for slots in self._turns:
            step = self.step[slots]
            lessened = (
                weights[slots] * (1 + attention.competition * size[step] ** (1 - attention.accumulation)) ** -pull[step]
            )
            pull[step] += chance[slots] * on_arrays(compete)(lessened, size[step], *form)
        return np.asarray(pull)

    def memberships(self, imagined: int = 16) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return each slate's probability of being of each kind, and of having each pattern."""
        rng, own, kinds, patterns = np.random.default_rng(0), self.total(self.kin), [], []
        for _ in range(imagined if self.latent.any() else 1):
            marked = rng.random(len(self.marked)) < self.marked
            kinds.append(on_arrays(kind_of)(self.size, self.total(marked), self.off_topic))
            patterns.append(on_arrays(pattern_of)(own, self.total(marked & self.kin)))
        return _shares(np.array(kinds), KINDS), _shares(np.array(patterns), len(PATTERNS))


def _shares(choices: NDArray[np.intp], count: int) -> sparse.csr_array:
    """From choices in shape (draw, step) to each step's share of each choice."""
    steps = np.broadcast_to(np.arange(choices.shape[1]), choices.shape)
    places = steps.ravel(), choices.ravel()
    return sparse.csr_array((np.full(choices.size, 1 / len(choices)), places), shape=(choices.shape[1], count))
