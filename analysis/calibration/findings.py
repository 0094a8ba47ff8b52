"""What fitting one part of the model (the agent's two laws, the rater or the verifier) found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import COMPETITION, DRAWS, KINSHIP, LOCALITY, PRIORS, RatePrior, draw_prior
from entrench.sim.fit_report import Comparison, Status

MIN_STEPS = 30  # Below this a normal approximation cannot be trusted to be wide enough.
NARROWED = 0.5  # An identified parameter's interval is at most this share of its prior's.


def _on_scale(key: str, values: Floats) -> Floats:
    """Return values on a scale where neither the prior's tail nor its edge decides the width of an interval."""
    if key == LOCALITY:
        return np.asarray(0.5**values)  # The relevance of an entry that is half similar.
    if key in COMPETITION:
        return values / (1 + values)  # An entry's share of the attention, against the agent's prior.
    if key in KINSHIP:
        return np.asarray(expit(-values))  # The share of an entry of another family, against one of the task's own.
    if isinstance(PRIORS[key], RatePrior) or PRIORS[key].floor is None:
        return values
    return np.log(values)


def relative_width(key: str, draws: Floats) -> float:
    """Return the width of the 90% interval as a share of the prior's."""
    prior = draw_prior(key, np.random.default_rng(0), 10_000)
    after, before = (np.ptp(np.quantile(_on_scale(key, values), [0.05, 0.95])) for values in (draws, prior))
    return float(after / before)


@dataclass
class Findings:
    steps: int = 0
    draws: dict[str, Floats] = field(default_factory=dict)
    """By key, with the draws in the first dimension."""
    held: dict[str, float] = field(default_factory=dict)
    """Assumptions without which a simulation would contradict the log. Each has a note."""
    read: dict[str, Any] = field(default_factory=dict)
    """Keys that the log shows exactly."""
    combinations: list[dict[str, float]] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    columns: dict[str, Floats] = field(default_factory=dict)
    """Columns for the task table."""
    forms: dict[str, float] = field(default_factory=dict)
    """The share of a law's draws in which attention competes."""
    slates: list[int] = field(default_factory=list)
    """How many of the steps that told something had each kind of slate."""

    def shuffled(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Return the draws in a random order. They are made form by form, which would tie one law's to another's."""
        order = rng.permutation(DRAWS)
        return {key: values[order] for key, values in self.draws.items()}

    def identified(self) -> dict[str, Status]:
        """Say of each key whether the log told it, told only a combination with others, or left it at its prior."""
        shared = {key: draws for key, draws in self.draws.items() if key in PRIORS}
        combined = {key for weights in self.combinations for key in weights}
        status: dict[str, Status] = dict.fromkeys(self.held, "prior")
        status |= dict.fromkeys(self.read, "identified")
        for key, draws in shared.items():
            others = np.column_stack([np.ones(len(draws)), *(shared[other] for other in shared if other != key)])
            unexplained = np.std(draws - others @ np.linalg.lstsq(others, draws)[0]) / (np.std(draws) or 1)
            width = relative_width(key, draws)
            if key not in combined and width <= NARROWED:
                status[key] = "identified"
            else:
                tied = key in combined or width * unexplained <= NARROWED**2
                status[key] = "combination" if tied else "prior"
        return status
