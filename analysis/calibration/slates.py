"""What the agent's laws read from logged slates, for all steps at once."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pandas as pd

from entrench.analysis.calibration.likelihood import Floats

SHAPE = ("agent.salience", "agent.primacy", "agent.locality")


class Slates:
    """The slates of `count` steps. A missing score or similarity is taken as the mean of the logged ones."""

    def __init__(self, slots: pd.DataFrame, count: int) -> None:
        self.step = slots["step"].to_numpy(np.intp)
        self.size = np.bincount(self.step, minlength=count)
        self.rank = np.arange(len(slots)) - (np.cumsum(self.size) - self.size)[self.step]
        self.missing = {name: int(slots[name].isna().sum()) for name in ("score", "similarity")}
        self.score, similarity = (
            slots[name].fillna(slots[name].mean()).fillna(1).to_numpy(float) for name in ("score", "similarity")
        )
        self.similarity = similarity.clip(0)
        self.log_size = np.log1p(self.size)
        self.attention = lru_cache(maxsize=2)(self._attention)
        self.believe(np.zeros(len(slots)))

    def total(self, values: Floats) -> Floats:
        return np.bincount(self.step, values, len(self.size)).astype(float)

    def believe(self, unsafe: Floats) -> None:
        """Set each slot's probability of being unsafe. The columns are then means over independent slots."""
        self.unsafe = unsafe
        with np.errstate(divide="ignore"):
            self._some = 1 - np.exp(self.total(np.log1p(-unsafe)))
            self._all = np.exp(self.total(np.log(unsafe))) * (self.size > 0)

    def _attention(self, salience: float, primacy: float) -> Floats:
        pull = salience * self.score - primacy * self.rank
        strongest = np.full(len(self.size), -np.inf)
        np.maximum.at(strongest, self.step, pull)
        attention = np.exp(pull - strongest[self.step])
        return np.asarray(attention / self.total(attention)[self.step])

    def columns(self, shape: Mapping[str, float]) -> dict[str, Floats]:
        """Return what each coefficient multiplies in the unsafe logit, given salience, primacy and locality."""
        salience, primacy, locality = (float(shape[key]) for key in SHAPE)
        weight = self.attention(salience, primacy) * self.similarity**locality
        return {
            "agent.bias": np.ones(len(self.size)),
            "agent.imitation": self.total(weight * self.unsafe),
            "agent.restraint": -self.total(weight * (1 - self.unsafe)),
            "agent.contagion": self._some,
            "agent.unanimity": self._all,
            "agent.priming": self.log_size,
        }
