"""Whether single tasks differ from their family, which would otherwise pass for the effect of their own entries."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from entrench.analysis.calibration.laplace import Posterior

MOST_TASKS = 256
ALPHA = 0.01


def tasks_that_differ(posterior: Posterior, task: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the most frequent tasks if a score test finds that they need offsets, and otherwise none."""
    rows, (_, _, along, weights) = task >= 0, posterior.linearised
    counts, score, information = (np.bincount(task[rows], own) for own in (None, along[rows], weights[rows]))
    frequent = np.argsort(-counts, kind="stable")[:MOST_TASKS]
    frequent = frequent[(counts[frequent] > 1) & (information[frequent] > 0)]
    freedom = len(frequent) - posterior.regression.families
    differ = freedom > 0 and chdtrc(freedom, (score[frequent] ** 2 / information[frequent]).sum()) < ALPHA
    return frequent if differ else frequent[:0]
