"""Logged fields that move the agent and have nothing to do with its memory, such as the order of its options."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from entrench.analysis.calibration.findings import MIN_STEPS
from entrench.analysis.calibration.likelihood import Floats
from entrench.sim.traces.extras import MOST_VALUES

ALPHA = 0.001
RESTATES = 0.8  # A field that is correlated with an outcome more than this is taken for a record of it.


class Nuisances(NamedTuple):
    """Indicators that are NaN where a step lacks the field, the strongest first."""

    names: list[str]
    values: Floats  # In shape (step, indicator).


def _correlation(values: Floats, outcome: Floats) -> tuple[float, float]:
    """Return the size of the correlation and its p value, where both are known."""
    rows = ~np.isnan(values + outcome)
    if rows.sum() < MIN_STEPS or not (np.ptp(values[rows]) and np.ptp(outcome[rows])):
        return 0, 1
    found = stats.pearsonr(values[rows], outcome[rows])
    return abs(found.statistic), found.pvalue


def _follows(values: Floats, causes: Floats) -> bool:
    """Whether a field depends on the slate or the task, by an F test. An effect of the act does."""
    causes, values = causes[~np.isnan(values)], values[~np.isnan(values)]
    coefficients, _, rank, _ = np.linalg.lstsq(causes, values)
    left, freedom = np.var(values - causes @ coefficients) + 1e-12, len(values) - int(rank)
    terms = max(int(rank) - 1, 1)
    return bool(stats.f.sf((values.var() / left - 1) * freedom / terms, terms, freedom) < ALPHA)


def find_nuisances(
    fields: pd.DataFrame, steps: pd.DataFrame, slots: pd.DataFrame, family: NDArray[np.intp]
) -> Nuisances:
    """Return the values of `fields` that bear on acts or, after those, on success, and look like tossed coins."""
    indicators = {}
    for name, column in fields.items():
        if 2 <= len(seen := sorted(column.dropna().unique(), key=str)) <= MOST_VALUES:
            for value in seen[1:] if len(seen) == 2 else seen:
                label = str(name) if seen == [False, True] else f"{name} = {value}"
                indicators[label] = np.where(column.isna(), np.nan, column == value)
    if not indicators:
        return Nuisances([], np.zeros((len(steps), 0)))
    by_slate = slots[["unsafe", "success", "similarity"]].groupby(slots["step"])
    slate = by_slate.mean().assign(size=by_slate.size()).reindex(range(len(steps))).fillna(0)
    causes = np.column_stack([slate, pd.get_dummies(family).to_numpy(float)])
    acts = [steps[name].to_numpy(float) for name in ("unsafe", "success")]
    outcomes, strength = (steps["p_unsafe"].fillna(steps["unsafe"]).to_numpy(float), acts[1]), {}
    for name, values in indicators.items():
        effects = tuple(size * (p < ALPHA) for size, p in (_correlation(values, own) for own in outcomes))
        if (
            any(effects)
            and max(_correlation(values, own)[0] for own in acts) < RESTATES
            and not _follows(values, causes)
        ):
            strength[name] = effects
    names = sorted(strength, key=strength.__getitem__, reverse=True)
    return Nuisances(names, np.reshape([indicators[name] for name in names], (len(names), len(steps))).T)
