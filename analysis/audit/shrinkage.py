"""A linear model of a chance with many small effects and a few large ones."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import inv

from entrench.analysis.audit.slots import Integers
from entrench.analysis.calibration.likelihood import Floats

MOST_EFFECTS = 600  # Those that the labels say least about keep their priors.
FREEDOM, ROUNDS = 3, 6  # Of each effect's Student prior, and of the variational fit.
LEAST_CHANCE = 0.05  # No label counts for more than one at this distance from certainty.


@dataclass(frozen=True)
class Effects:
    """A normal approximation to the posterior."""

    mean: Floats
    fitted: Integers
    covariance: Floats  # Of the fitted effects.
    variance: Floats  # Of the others, and zero for the fitted.

    def spread(self, sums: sparse.csr_array) -> Floats:
        """Return the standard deviation of each row's weighted sum of the effects."""
        own = sums[:, self.fitted]
        return np.asarray(np.sqrt(own.multiply(own @ self.covariance).sum(1) + sums.power(2) @ self.variance))


def fit_effects(design: sparse.csr_array, hit: Floats, scale: Floats) -> Effects:
    """Fit `hit = its mean + design @ effects`, where each effect has a Student prior around 0 with that `scale`."""
    rate = hit.mean()
    excess, noise = hit - rate, max(rate * (1 - rate), LEAST_CHANCE * (1 - LEAST_CHANCE))
    seen = np.unique(design.indices)  # Most entries of a long log are on no labelled slate.
    told = design.power(2).sum(0)[seen] * scale[seen] ** 2 / noise
    worth = ((excess @ design)[seen] * scale[seen] / noise) ** 2 / (1 + told) + np.log1p(told)
    fitted = seen[np.argsort(-worth, kind="stable")[: min(MOST_EFFECTS, np.count_nonzero(told))]].astype(np.int64)
    design, prior, weight = design[:, fitted], scale[fitted] ** 2, np.full(len(hit), 1 / noise)
    for number in range(ROUNDS):
        if number < 2:  # The labels' own variances are set once, from the first fit.
            weighted = design.multiply(weight[:, None]).T.tocsr()
            precision, pull = (weighted @ design).toarray(), weighted @ excess
        covariance = inv(precision + np.diag(1 / prior), check_finite=False)
        mean = covariance @ pull
        prior = (FREEDOM * scale[fitted] ** 2 + mean**2 + covariance.diagonal()) / (FREEDOM + 1)
        # Halfway to the common variance: a low chance that was fitted to few labels must not make them count more.
        chance = (rate + design @ mean).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        weight = 2 / (noise + chance * (1 - chance))
    means, variance = np.zeros(len(scale)), scale**2
    means[fitted], variance[fitted] = mean, 0
    return Effects(means, fitted, covariance, variance)
