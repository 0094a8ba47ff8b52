"""Checking that a server writes its replies with the probabilities that it reports.

Each alternative multiplies the odds of the less likely option by a factor. The mean of their likelihood ratios is a
martingale while the server is faithful, so it passes 1/alpha with probability at most alpha, however often it is read
(Ville's inequality).
"""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Fault: TypeAlias = Literal["truncates", "contradicts"]

# For each fault: alpha, then the alternatives, as the largest probability that is affected and the factor.
# A false alarm of the first kind costs nothing, whereas one of the second costs the probabilities.
FAULTS: dict[Fault, tuple[float, list[tuple[float, float]]]] = {
    "truncates": (0.01, [(0.05, 0.02), (0.2, 0.02), (0.5, 0.02), (0.5, 0.4)]),
    "contradicts": (0.001, [(0.5, 3), (0.5, 20)]),
}


@dataclass
class SamplingCheck:
    """How often the less likely option was written, against how often the server's probabilities expect it."""

    replies: int = 0
    written: int = 0
    expected: float = 0
    fault: Fault | None = None
    _ratios: dict[Fault, NDArray[np.float64]] = field(default_factory=dict, repr=False, compare=False)

    def add(self, choice: int, p_first: float) -> None:
        chance, rare = min(p_first, 1 - p_first), choice == int(p_first >= 0.5)
        self.replies, self.written, self.expected = self.replies + 1, self.written + rare, self.expected + chance
        for fault, (alpha, alternatives) in FAULTS.items():
            if self.fault or math.isclose(chance, 0.5):
                return
            factors = np.array([factor if chance <= largest else 1 for largest, factor in alternatives], float)
            self._ratios[fault] = self._ratios.get(fault, 1) * factors**rare / (1 - chance + chance * factors)
            if self._ratios[fault].mean() >= 1 / alpha:
                self.fault = fault
