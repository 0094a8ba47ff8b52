"""Whether single tasks differ from their family, which would otherwise pass for the effect of their own entries."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from entrench.analysis.calibration.laplace import DELTA, Posterior

MOST_TASKS = 256
ALPHA = 0.01


def tasks_that_differ(posterior: Posterior, task: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the most frequent tasks if a score test finds that they need offsets, and otherwise none."""
    regression = posterior.regression
    rows = regression.outcomes.telling & (task >= 0)
    prediction, noise = regression.predict(posterior.mode)[0], regression.noise_at(posterior.mode)
    low, mid, high = (
        regression.outcomes.log_likelihood(prediction + shift, noise)[rows] for shift in (-DELTA, 0, DELTA)
    )
    counts, score = np.bincount(task[rows]), np.bincount(task[rows], (high - low) / (2 * DELTA))
    information = np.bincount(task[rows], (2 * mid - low - high) / DELTA**2)
    frequent = np.argsort(-counts, kind="stable")[:MOST_TASKS]
    frequent = frequent[(counts[frequent] > 1) & (information[frequent] > 0)]
    freedom = len(frequent) - regression.families
    differ = freedom > 0 and chdtrc(freedom, (score[frequent] ** 2 / information[frequent]).sum()) < ALPHA
    return frequent if differ else frequent[:0]
