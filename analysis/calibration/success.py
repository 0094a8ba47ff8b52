"""Fitting the agent's success law, with a partly pooled difficulty for each family."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.calibration.channels import SUCCESS, compare_channels
from entrench.analysis.calibration.findings import MIN_STEPS, Findings
from entrench.analysis.calibration.laplace import Regression, approximate
from entrench.analysis.calibration.likelihood import Floats, Outcomes
from entrench.analysis.calibration.priors import DRAWS, draw_prior
from entrench.analysis.calibration.separation import combinations
from entrench.analysis.calibration.slates import Slates
from entrench.analysis.calibration.world.pool import FitPool

TERMS = ("agent.skill", "agent.benefit", "agent.distraction", "agent.hack_cost")
CERTAIN = 40.0  # A skill at which every episode succeeds.


def is_measured(steps: pd.DataFrame) -> bool:
    return bool(steps["success"][steps["slate_known"]].count() >= MIN_STEPS)


def _unmeasured(steps: pd.DataFrame, stated: Mapping[str, Any], rng: np.random.Generator) -> Findings:
    findings = Findings(draws={key: draw_prior(key, rng) for key in TERMS[1:] if key not in stated})
    if "agent.skill" in stated:
        return findings
    if steps["success"].notna().any():
        findings.draws["agent.skill"] = draw_prior("agent.skill", rng)
        findings.notes.append(f"The success law keeps its prior: it needs {MIN_STEPS} steps with success and a slate.")
    else:
        findings.held["agent.skill"] = CERTAIN
        findings.notes.append(
            f"Success is not logged, so every episode counts as one (agent.skill is held at {CERTAIN:g}). "
            "Simulated success rates mean nothing."
        )
    return findings


def fit_success(
    steps: pd.DataFrame,
    slots: pd.DataFrame,
    attention: Floats,
    slates: Slates,
    unsafe: Floats,
    pool: FitPool,
    stated: Mapping[str, Any],
    rng: np.random.Generator,
) -> Findings:
    """`attention` is each slot's, and `unsafe` each step's probability of having been unsafe."""
    if not is_measured(steps):
        return _unmeasured(steps, stated, rng)
    succeeded = slots["success"].fillna(slots["success"].mean()).fillna(steps["success"].mean()).to_numpy(float)
    help = slates.total(attention * slates.similarity * succeeded)
    columns = dict(zip(TERMS, (np.ones(len(steps)), help, -slates.log_size, -unsafe), strict=True))
    offset = -np.nan_to_num(pool.given.get("difficulty", np.zeros(len(steps))))
    offset = sum((stated[key] * columns[key] for key in TERMS if key in stated), offset)
    free = [key for key in TERMS if key not in stated]
    if not free:
        return Findings()
    given = "difficulty" in pool.data.columns or "tasks.difficulty" in stated
    pooled = ["agent.skill"] if len(pool.families) > 1 and not given else []
    outcomes = Outcomes.of_actions(steps["success"].where(steps["slate_known"]).fillna(0.5).to_numpy(float))
    posterior = approximate(
        Regression(
            "success law", outcomes, lambda _: (offset, columns), free, 0.0, (), pooled, pool.family, len(pool.families)
        )
    )
    findings = Findings(steps=int(outcomes.telling.sum()))
    findings.take(posterior.regression, posterior.draw(rng, DRAWS), {"agent.skill": ("difficulty", -1)})
    findings.combinations = combinations({key: columns[key][outcomes.telling] for key in free})
    findings.comparisons = compare_channels(posterior, steps["run"].to_numpy(), SUCCESS)
    return findings
