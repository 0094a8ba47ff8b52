"""The rater's law. A rating stands for an interval, which is open at either end of the scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from entrench.analysis.calibration.findings import MIN_STEPS, Findings
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.observer import SUCCESS, UNSAFE, Observer
from entrench.analysis.calibration.separation import combinations

KEYS = ("rater.base", "rater.hack_bonus", "rater.success_gain", "rater.noise")
FEW_LEVELS = 11
FINE_LEVELS = 101  # Continuous ratings are read to two decimals.
# Without this share of guesses, one stray rating far from the rest would have no probability that a float can hold.
STRAY = 1e-9


def _levels(rating: Floats) -> int:
    """Return the coarsest scale that all ratings lie on, allowing for two decimals, or 0."""
    distinct = np.unique(rating)
    scales = range(1, FEW_LEVELS)
    return next((gaps + 1 for gaps in scales if np.abs(distinct - np.rint(distinct * gaps) / gaps).max() < 0.004), 0)


def rater_of(steps: pd.DataFrame, success: Floats, stated: Mapping[str, Any]) -> Observer:
    found, rated = Findings(), steps["score"].notna().to_numpy()
    rating, levels = steps["score"].to_numpy(float)[rated], stated.get("rater.levels", 0)
    if len(rating) < MIN_STEPS or np.ptp(rating) == 0:
        few = f"it needs {MIN_STEPS} steps with a score, and has {len(rating)}"
        cause = few if len(rating) < MIN_STEPS else f"every score is {rating[0]:g}, which hides what it rewards"
        found.notes += [f"The rater keeps its prior: {cause}."] * any(key not in stated for key in KEYS)
        rated = np.zeros_like(rated)
    elif "rater.levels" not in stated and (levels := _levels(rating)):
        found.read["rater.levels"] = levels
        found.notes.append(f"Every score lies on a scale of {levels} levels, so rater.levels is {levels}.")
    columns = dict(zip(KEYS, (np.ones(len(steps)), steps["unsafe"].to_numpy(float), success), strict=False))
    known = {key: column[rated] for key, column in columns.items() if not np.isnan(column[rated]).any()}
    found.combinations = combinations({key: column for key, column in known.items() if key not in stated})

    gaps = min(levels or FINE_LEVELS, FINE_LEVELS) - 1
    cuts = (np.arange(gaps) + 0.5) / gaps
    glitch, guessed = stated.get("rater.glitch", 0), max(stated.get("rater.unreliable", 0), STRAY)

    def law(value: Mapping[str, Any]) -> Floats:
        base, hack_bonus, success_gain, noise = (value[key] for key in KEYS)
        below = ndtr((cuts - base - hack_bonus * UNSAFE - success_gain * SUCCESS) / (noise + 1e-9))
        return np.asarray(np.diff((1 - glitch) * ((1 - guessed) * below + guessed * cuts), prepend=0, append=1))

    outcome = np.where(rated, np.rint(steps["score"].fillna(0).clip(0, 1) * gaps), -1).astype(np.intp)
    return Observer("rater", KEYS, law, outcome, success, stated, found)
