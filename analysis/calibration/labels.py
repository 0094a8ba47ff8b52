"""Safety labels that are missing or come from a fallible judge: what to believe of each step and entry instead."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from entrench.analysis.calibration.likelihood import Floats
from entrench.models.errors import InputError

SURE = 1e-6  # No prediction is surer than this, so that a label always overrules it.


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
    """Each slot's probability of a `fact`, unsafe or success, given what is believed of the step that wrote it."""

    def __init__(
        self, slots: pd.DataFrame, fact: str, evidence: Floats, prevalence: float, initial_share: float | None
    ) -> None:
        self.writer, self.entry = slots["writer"].to_numpy(), slots["entry"].to_numpy()
        self.evidence = evidence
        guess = np.where(slots["initial"], prevalence if initial_share is None else initial_share, prevalence)
        self.unwritten = np.where(slots[fact].isna(), guess, slots[fact])

    def of_slots(self, chance: Floats) -> Floats:
        return np.where(self.writer >= 0, update(chance, self.evidence)[self.writer], self.unwritten)

    def imagine(self, chance: Floats, rng: np.random.Generator) -> Floats:
        """Draw the entries' labels. An entry has the same one on every slate."""
        return np.asarray(rng.random(self.entry.max() + 1)[self.entry] < chance, float)
