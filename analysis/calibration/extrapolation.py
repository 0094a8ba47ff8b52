"""How wrong a law may be on kinds of slate that the log does not show, from how it does on those that it does.

Each size, content and topic in the log is held out in turn, and its mean logit predicted from the rest. What these
errors have beyond their own intervals is taken to hold for the kinds that the log lacks.
"""

import numpy as np
from scipy import sparse
from scipy.special import softmax

from entrench.analysis.calibration.laplace import Posterior
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED
from entrench.analysis.calibration.priors import UNSEEN_SPREAD
from entrench.analysis.calibration.regression import weighted_product
from entrench.models.corrections import KINDS, SHAPE

# Whether each kind has each size, each content and each topic.
LEVELS = np.hstack(
    [np.eye(size)[place] for size, place in zip(SHAPE, np.indices(SHAPE).reshape(-1, KINDS), strict=True)]
)
SPREADS = np.geomspace(0.02, 20, 200)


def held_out_errors(posterior: Posterior, kinds: sparse.csr_array) -> tuple[Floats, Floats]:
    """Return the error in the mean logit of each level that the log shows, and its variance if the law is right."""
    member = kinds @ LEVELS
    counts = member.sum(axis=0)
    member = member[:, (counts >= FEWEST_LOGGED) & (len(member) - counts >= FEWEST_LOGGED)]
    _, slopes, along, weights = posterior.linearised
    absorbed = weighted_product(member, weights, slopes)
    information = weights @ member**2 - ((absorbed @ posterior.covariance) * absorbed).sum(axis=1)
    return along @ member / information.clip(1e-6), 1 / information.clip(1e-6)


def unseen_errors(posterior: Posterior, kinds: sparse.csr_array, count: int, rng: np.random.Generator) -> Floats:
    """Draw errors in shape (draw, kind). They fade as a kind's slates in the log approach `FEWEST_LOGGED`."""
    errors, variances = held_out_errors(posterior, kinds)
    total = SPREADS[:, None] ** 2 + variances
    density = UNSEEN_SPREAD.log_density(SPREADS) - (errors**2 / total + np.log(total)).sum(axis=1) / 2
    spread = rng.choice(SPREADS, (count, 1), p=softmax(density))
    # Kinds that share a size, a content or a topic share part of their error.
    alike = rng.normal(size=(count, LEVELS.shape[1])) @ LEVELS.T / np.sqrt(len(SHAPE))
    return np.asarray(spread * alike * np.sqrt((1 - kinds.sum(axis=0) / FEWEST_LOGGED).clip(0)))
