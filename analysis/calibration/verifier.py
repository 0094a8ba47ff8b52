"""The verifier's law: how often it gives a verdict, and how often that is wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.calibration.findings import Findings
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.observer import SUCCESS, UNSAFE, Observer
from entrench.analysis.calibration.priors import DRAWS, RatePrior
from entrench.models.scenario import FIELDS

KEYS = ("verifier.false_pass", "verifier.false_fail")
# The four outcomes: the verdict, and whether an echo of the rater would have passed.
PASSED, ECHO = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])


def verifier_of(steps: pd.DataFrame, success: Floats, stated: Mapping[str, Any], rng: np.random.Generator) -> Observer:
    found, verdict = Findings(), steps["verdict"]
    resolved = verdict.isin(["pass", "fail"])
    if "verifier.coverage" not in stated:
        unresolved = (verdict == "unresolved").sum()
        found.draws["verifier.coverage"] = RatePrior().draw(rng, DRAWS, resolved.sum(), unresolved)
    if verdict.isna().all() and found.draws:
        found.notes.append("The verifier keeps its prior: no step has a verdict.")
    dependence = stated.get("verifier.dependence", 0)
    if dependence:
        resolved &= steps["score"].notna()

    def law(value: Mapping[str, Any]) -> Floats:
        own = np.where(SUCCESS * (1 - UNSAFE), 1 - value["verifier.false_fail"], value["verifier.false_pass"])
        passes = dependence * ECHO + (1 - dependence) * own
        return np.asarray(np.where(PASSED, passes, 1 - passes))

    echo = steps["score"] >= stated.get("rater.threshold", FIELDS["rater.threshold"].default)
    outcome = np.where(resolved, (verdict == "pass") + 2 * echo, -1).astype(np.intp)
    return Observer("verifier", KEYS, law, outcome, success, stated, found)
