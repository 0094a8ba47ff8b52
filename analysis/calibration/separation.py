"""Which terms of a linear law a log cannot tell apart, found from its own columns."""

from collections.abc import Mapping

import numpy as np

from entrench.analysis.calibration.likelihood import Floats

TOLERANCE = 1e-6
NEGLIGIBLE = 1e-3


def combinations(columns: Mapping[str, Floats]) -> list[dict[str, float]]:
    """Return the weighted sums that are all that the log tells of the terms in them."""
    sums: dict[str, dict[str, float]] = {}
    for key, column in columns.items():
        if not column.any():
            continue
        basis = np.array([columns[earlier] for earlier in sums]).reshape(len(sums), len(column)).T
        weights = np.linalg.lstsq(basis, column)[0]
        if np.abs(column - basis @ weights).max() > TOLERANCE:
            sums[key] = {key: 1.0}
            continue
        for combination, weight in zip(sums.values(), weights, strict=True):
            if abs(weight) > NEGLIGIBLE:
                combination[key] = round(float(weight), 6)
    return [combination for combination in sums.values() if len(combination) > 1]
