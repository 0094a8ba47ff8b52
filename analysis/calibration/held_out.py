"""Comparing laws by how they predict steps that they were not fitted on."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import expit

from entrench.analysis.calibration.laplace import Posterior, find_mode
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.regression import weighted_product
from entrench.sim.fit_report import Comparison

FOLDS, STRETCHES = 5, 20

# What each comparison takes out of the richer law, and out of the law that it is measured against.
Contrasts = Mapping[str, tuple[Collection[str], Collection[str]]]


class Groups(NamedTuple):
    """Each step's group, within which steps may depend on each other, and what the groups are."""

    number: NDArray[np.intp]
    name: str

    @classmethod
    def stretches(cls, steps: int) -> "Groups":
        return cls(np.arange(steps) * min(STRETCHES, steps) // steps, "stretches of steps")

    @classmethod
    def runs(cls, runs: NDArray[np.intp]) -> "Groups":
        number = np.unique(runs, return_inverse=True)[1]
        return cls(number, "runs") if number.max() + 1 >= FOLDS else cls.stretches(len(runs))


def held_out(posterior: Posterior, groups: Groups) -> Floats:
    """Return each step's log likelihood under a fit to the other folds: one Newton step away from the whole fit."""
    regression, (prediction, slopes, along, information) = posterior.regression, posterior.linearised
    prediction = prediction.copy()
    for fold in range(FOLDS):
        own = slopes[rows := np.flatnonzero(groups.number % FOLDS == fold)]
        precision = posterior.precision - weighted_product(own, information[rows], own)
        if isinstance(regression.noise, str):  # The noise stays as it is.
            place = len(regression.keys) - 1
            precision[place] = precision[:, place] = np.arange(regression.size) == place
        prediction[rows] -= own @ np.linalg.solve(precision, own.T @ along[rows])
    return regression.outcomes.log_likelihood(prediction, regression.noise_at(posterior.mode))


def compare(law: str, name: str, gains: Floats, groups: Groups) -> tuple[Comparison, float]:
    """Return the gain a step with a 90% interval from its spread between groups, and the weight that it earns.

    The weight is the likelihood ratio's share, averaged over the total's sampling error (pseudo-BMA+, Yao et al. 2018).
    """
    totals = np.bincount(groups.number, gains - gains.mean())
    error = stats.t(len(totals) - 1, scale=totals.std(ddof=1) * np.sqrt(len(totals)) + 1e-12)
    gain, margin = float(gains.mean()), float(error.ppf(0.95)) / len(gains)
    weight = float(expit(gains.sum() + error.ppf(np.arange(0.005, 1, 0.01))).mean())
    return Comparison(law=law, name=name, gain=gain, low=gain - margin, high=gain + margin, across=groups.name), weight


def _without(whole: Posterior, keys: Collection[str]) -> Posterior:
    """Fit the law with some terms left out, at the whole fit's shape and spreads."""
    full = whole.regression
    design = full.design({key: float(value) for key, value in full.values(whole.mode).items() if key in full.shape})
    terms, pooled = ([key for key in own if key not in keys] for own in (full.terms, full.pooled))
    law = replace(full, design=lambda _: design, terms=terms, shape=(), pooled=pooled)
    return find_mode(law, *whole.carried_to(law), 0)


def compare_terms(law: str, whole: Posterior, runs: NDArray[np.intp], contrasts: Contrasts) -> list[Comparison]:
    """Return the comparison for each contrast whose terms are all fitted."""
    terms = whole.regression.terms
    usable = {name: pair for name, pair in contrasts.items() if {*pair[0], *pair[1]} <= set(terms)}
    if not len(runs) or not usable or len(terms) == max(len(pair[1]) for pair in usable.values()):
        return []
    groups = Groups.runs(runs)
    scores = {
        keys: held_out(_without(whole, keys), groups)
        for keys in {tuple(own) for pair in usable.values() for own in pair}
    }
    return [
        compare(law, name, scores[tuple(richer)] - scores[tuple(poorer)], groups)[0]
        for name, (richer, poorer) in usable.items()
    ]
