"""How wrong a law may be beyond its log, from how it predicts parts of the log that are held out.

A part's error is that of its mean logit. What such errors have beyond their own intervals has a spread, which is
estimated twice. Held-out sizes, contents and topics give that for the kinds of slate that the log lacks. Held-out
conditions, scores and similarities give that for the kinds that it has, when they arise under other settings.
"""

import numpy as np
import pandas as pd
from scipy.special import softmax

from entrench.analysis.calibration.laplace import Posterior
from entrench.analysis.calibration.law import Law
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED
from entrench.analysis.calibration.priors import TRANSFER_SPREAD, UNSEEN_SPREAD, Spread
from entrench.analysis.calibration.regression import weighted_product
from entrench.models.corrections import KINDS, SHAPE

# Whether each kind has each size, each content and each topic.
SIZE, CONTENT, TOPIC = (
    np.eye(count)[own] for count, own in zip(SHAPE, np.indices(SHAPE).reshape(-1, KINDS), strict=True)
)
LEVELS = np.hstack([SIZE, CONTENT, TOPIC])
SPREADS = np.geomspace(0.005, 20, 250)
MOST_CONDITIONS = 8


def _contrasts(law: Law) -> Floats:
    """Return, within each content, a column for each condition, and two for the halves by similarity and by score."""
    kinds, slates, conditions = law.memberships[0], law.slates, pd.Series(law.steps.condition)
    means = pd.DataFrame([slates.total(own) / slates.size.clip(1) for own in (slates.similarity, slates.score)]).T
    halves = np.sign((means - means.groupby(kinds.argmax(axis=1)).transform("median")).round(9))
    common = conditions.value_counts().index[: MOST_CONDITIONS * (conditions.nunique() > 1)]
    parts = np.column_stack([halves, *(conditions == own for own in common)])
    return np.asarray((parts[:, :, None] * (kinds @ CONTENT)[:, None]).reshape(len(parts), -1))


def _spreads(posterior: Posterior, parts: Floats, prior: Spread, count: int, rng: np.random.Generator) -> Floats:
    """Draw the spread of the errors in the columns of `parts`, each as if the law had been fitted without it."""
    sizes = np.abs(parts).sum(axis=0)
    parts = parts[:, (sizes >= FEWEST_LOGGED) & (np.abs(1 - parts).sum(axis=0) >= FEWEST_LOGGED)]
    _, slopes, along, weights = posterior.linearised
    absorbed = weighted_product(parts, weights, slopes)
    information = (weights @ parts**2 - np.vecdot(absorbed @ posterior.covariance, absorbed)).clip(1e-6)
    variance = SPREADS[:, None] ** 2 + 1 / information
    misfit = ((along @ parts / information) ** 2 / variance + np.log(variance)).sum(axis=1) / 2
    return rng.choice(SPREADS, (count, 1), p=softmax(prior.log_density(SPREADS) - misfit))


def draw_errors(posterior: Posterior, law: Law, count: int, rng: np.random.Generator) -> Floats:
    """Return errors of the logit in shape (draw, kind). `law` has the steps that the posterior was fitted to."""
    kinds = law.memberships[0]
    unseen = _spreads(posterior, kinds @ LEVELS, UNSEEN_SPREAD, count, rng)
    transfer = _spreads(posterior, _contrasts(law), TRANSFER_SPREAD, count, rng)
    lacking = (1 - kinds.sum(axis=0) / FEWEST_LOGGED).clip(0)
    # Kinds that share a size, a content or a topic share part of their error.
    alike = rng.normal(size=(count, LEVELS.shape[1])) @ LEVELS.T / np.sqrt(len(SHAPE))
    return np.asarray(alike * np.sqrt(transfer**2 + lacking * unseen**2))
