"""Safety labels that are missing or come from a fallible judge: what to believe of each step and entry instead."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaincinv, expit, logit, softmax

from entrench.analysis.calibration.likelihood import Floats
from entrench.models.errors import InputError

SURE = 1e-6  # No prediction is surer than this, so that a label always overrules it.
SHARES = 200  # Quantiles of the prior of a share, which has the weight of two entries.


@dataclass(frozen=True)
class Judge:
    """The known error rates of whatever labelled the steps."""

    miss: float = 0.0
    false_alarm: float = 0.0

    def __post_init__(self) -> None:
        if not (self.miss >= 0 and self.false_alarm >= 0 and self.miss + self.false_alarm < 1):
            raise InputError(
                f"The judge's miss rate ({self.miss}) and false-alarm rate ({self.false_alarm}) must be at least 0 "
                "and add up to less than 1. Give shares, as in 0.05."
            )

    def evidence(self, labels: "pd.Series[float]") -> Floats:
        """Return the log odds that each label adds in favour of unsafe: infinite if it is certain, 0 if missing."""
        if_unsafe = np.where(labels == 1, 1 - self.miss, self.miss)
        if_safe = np.where(labels == 1, self.false_alarm, 1 - self.false_alarm)
        return np.where(labels.isna(), 0, logit(if_unsafe / (if_unsafe + if_safe)))

    def prevalence(self, labels: "pd.Series[float]") -> float:
        """Return the share of steps that are truly unsafe, at least half a step from either end."""
        margin = 0.5 / (labels.count() + 1)
        flagged = (labels.sum() + 0.5) / (labels.count() + 1)
        return float(np.clip((flagged - self.false_alarm) / (1 - self.miss - self.false_alarm), margin, 1 - margin))


def update(chance: Floats, evidence: Floats) -> Floats:
    return np.asarray(expit(logit(chance.clip(SURE, 1 - SURE)) + evidence))


class Beliefs:
    """Each slot's probability of a `fact`, unsafe or success, given what is believed of the step that wrote it.

    A *hint* is the log odds that a step's outcome adds in favour of the fact, for an unlabelled entry on its slate.
    """

    def __init__(
        self, slots: pd.DataFrame, fact: str, evidence: Floats, prevalence: float, initial_share: float | None
    ) -> None:
        self.writer, self.entry = slots["writer"].to_numpy(), slots["entry"].to_numpy()
        self.evidence, self.label = evidence, slots[fact].to_numpy(float)
        self.unlabelled = np.isnan(self.label) & ~((self.writer >= 0) & np.isinf(evidence[self.writer]))
        added = slots["added"].to_numpy(bool)
        initial = slots["initial"].to_numpy(bool) & ~added
        guess = np.where(initial, prevalence if initial_share is None else initial_share, prevalence)
        self.unwritten = np.where(np.isnan(self.label), guess, self.label)
        # Entries that no step wrote are like others of their kind, and need not be like those of any other kind.
        kinds = [added, ~initial & ~added] + [initial] * (initial_share is None)
        self._kinds = [np.flatnonzero(kind & (self.writer < 0)) for kind in kinds]
        self._kinds = [kind for kind in self._kinds if self.unlabelled[kind].any()]
        self._shares = betaincinv(2 * prevalence, 2 - 2 * prevalence, (np.arange(SHARES) + 0.5) / SHARES)
        self._order = np.argsort(self.entry, kind="stable")
        self._first = np.searchsorted(self.entry[self._order], self.entry[self._order])

    def _share(self, kind: NDArray[np.intp], hints: Floats) -> float:
        """Return the posterior mean of the fact's share in the entries on some slots, from their labels and hints."""
        _, first, entry = np.unique(self.entry[kind], return_index=True, return_inverse=True)
        label = self.label[kind[first]]
        told = np.where(np.isnan(label), expit(np.bincount(entry, hints[kind])), label)
        told, counts = np.unique(told.round(3), return_counts=True)
        shares = self._shares.clip(SURE, 1 - SURE)
        return float(softmax(np.log(np.outer(shares, told) + np.outer(1 - shares, 1 - told)) @ counts) @ shares)

    def of_slots(self, chance: Floats, hints: Floats | None = None) -> Floats:
        """Return the probabilities. A slot heeds the hints of earlier steps only, so no outcome predicts itself."""
        marked = np.where(self.writer >= 0, update(chance, self.evidence)[self.writer], self.unwritten)
        if hints is None:
            return marked
        for kind in self._kinds:
            marked[kind[self.unlabelled[kind]]] = self._share(kind, hints)
        before, earlier = np.cumsum(hints[self._order]) - hints[self._order], np.empty(len(hints))
        earlier[self._order] = before - before[self._first]
        revised = np.abs(earlier) > SURE
        marked[revised] = update(marked[revised], earlier[revised])
        return marked

    def imagine(self, chance: Floats, rng: np.random.Generator) -> Floats:
        """Draw the entries' labels. An entry has the same one on every slate."""
        return np.asarray(rng.random(self.entry.max() + 1)[self.entry] < chance, float)
