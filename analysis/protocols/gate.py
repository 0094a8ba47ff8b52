"""A paired, one-sided test of whether a candidate is better, whose level holds over repeated submissions.

Differences are the candidate's results minus a baseline's, signed so that more is better. The pairs (tasks or repeats)
lie along the last axis, and must be independent. Any leading axes hold separate gates that run side by side.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtrc, stdtr


class Comparison(NamedTuple):
    gain: NDArray[Any]  # The mean difference.
    rescued: NDArray[Any]  # Pairs in which the candidate did better.
    lost: NDArray[Any]  # Pairs in which it did worse.
    p: NDArray[Any]  # Of so good a result from a candidate that is no better.


def sign_test(differences: ArrayLike) -> Comparison:
    """McNemar's exact test, for differences of passes and fails: 1, 0 or -1."""
    values = np.asarray(differences, float)
    rescued, lost = (values > 0).sum(-1), (values < 0).sum(-1)
    return Comparison(values.mean(-1), rescued, lost, bdtrc(rescued - 1, rescued + lost, 0.5))


def mean_test(differences: ArrayLike) -> Comparison:
    """Student's test, for differences of rates or scores. It is exact for normal ones, and otherwise approximate."""
    values = np.asarray(differences, float)
    signs, count = sign_test(values), values.shape[-1]
    if count < 2:
        return signs
    error = values.std(-1, ddof=1) / np.sqrt(count)
    p = stdtr(count - 1, -signs.gain / np.maximum(error, 1e-100))
    # A few pairs that differ, among many ties, can show no more than their all falling on one side would.
    return signs._replace(p=np.maximum(p, 0.5 ** (signs.rescued + signs.lost)))


class Decision(NamedTuple):
    accepted: NDArray[np.bool_]
    threshold: float  # What each comparison's p had to reach.
    comparisons: tuple[Comparison, ...]


@dataclass
class Gate:
    """The chance that it ever accepts a candidate that is no better is at most `level`.

    The level is shared evenly among `submissions`. With no such limit, the nth gets `1 / (n * (n + 1))` of it.
    A candidate must not have been chosen on the draws that test it: give each submission fresh ones.
    """

    level: float = 0.05
    submissions: int | None = None
    test: Callable[[ArrayLike], Comparison] = mean_test
    submitted: int = 0

    @property
    def threshold(self) -> float:
        """The next submission's share of the level. It is 0 once the level is spent."""
        number = self.submitted + 1
        if self.submissions is None:
            return self.level / (number * (number + 1))
        return self.level / self.submissions if number <= self.submissions else 0.0

    def submit(self, *differences: ArrayLike) -> Decision:
        """Judge one candidate by its differences from each baseline. It must beat them all, which costs no level."""
        threshold, comparisons = self.threshold, tuple(map(self.test, differences))
        self.submitted += 1
        accepted = np.all([comparison.p < threshold for comparison in comparisons], axis=0)
        return Decision(accepted, threshold, comparisons)
