"""Fitting the agent's success law, with a partly pooled difficulty for each family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.calibration.findings import MIN_STEPS, Findings
from entrench.analysis.calibration.forms import CORRECTION, record, weigh
from entrench.analysis.calibration.held_out import Contrasts, compare_terms
from entrench.analysis.calibration.labels import Beliefs, Judge
from entrench.analysis.calibration.law import Form, Law, Steps
from entrench.analysis.calibration.likelihood import Floats, Outcomes
from entrench.analysis.calibration.priors import draw_prior
from entrench.analysis.calibration.separation import combinations
from entrench.analysis.calibration.slates import Attention, Slates
from entrench.analysis.calibration.world.pool import FitPool

TERMS = ("agent.skill", "agent.benefit", "agent.distraction", "agent.hack_cost")
SHAPE = ("agent.benefit_kinship", "agent.benefit_competition")
NUISANCE = "agent.nuisance_cost"
TRAITS = {"agent.skill": ("difficulty", -1)}
CONTRASTS: Contrasts = {"memory over none": ((), ("agent.benefit", "agent.distraction"))}
CERTAIN = 40.0  # A skill at which every episode succeeds.


def is_measured(steps: pd.DataFrame) -> bool:
    return bool(steps["success"][steps["slate_known"]].count() >= MIN_STEPS)


def unmeasured(steps: pd.DataFrame, stated: Mapping[str, Any], rng: np.random.Generator) -> Findings:
    """Return the success law's prior, for a log that cannot tell it."""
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


def _columns(slates: Slates, value: Mapping[str, float]) -> dict[str, Floats]:
    kinship, competition = (value.get(key, 0.0) for key in SHAPE)
    attention = Attention(value["agent.salience"], value["agent.primacy"], 1, kinship, 0, competition)
    return {"agent.benefit": slates.pull(attention), "agent.distraction": -np.log1p(slates.size)}


def success_law(
    log: pd.DataFrame,
    slots: pd.DataFrame,
    slates: Slates,
    steps: Steps,
    unsafe: Floats,
    pool: FitPool,
    stated: Mapping[str, Any],
) -> Law:
    """Return the success law on the logged steps. `unsafe` is each one's probability of having been unsafe.

    `stated` must have the salience and the primacy.
    """
    steps = steps.with_terms("agent.skill", NUISANCE, -1, steps.nuisances[:, :1])
    columns, variances = {"agent.hack_cost": -unsafe}, {"agent.hack_cost": unsafe * (1 - unsafe)}
    steps = replace(steps, columns={**steps.columns, **columns}, variances={**steps.variances, **variances})
    free = [key for key in (*TERMS, *{NUISANCE} & steps.columns.keys()) if key not in stated]
    pooled = ["agent.skill"] * (len(pool.families) > 1 and "difficulty" not in pool.given)
    believed = np.full(len(log), usual := Judge().prevalence(log["success"]))
    beliefs = Beliefs(slots, "success", Judge().evidence(log["success"]), usual, stated.get("bank.success_share"))
    outcomes = Outcomes.of_actions(log["success"].where(log["slate_known"]).fillna(0.5).to_numpy(float))
    slates, families = slates.believing(beliefs.of_slots(believed)), len(pool.families)
    return Law(
        "success law", _columns, TRAITS, free, pooled, 0.0, stated, families, beliefs, slates, steps, outcomes, believed
    )


def fit_success(law: Law, rng: np.random.Generator) -> tuple[Findings, Floats]:
    """Return what the log tells of the law, and each step's chance of success under it."""
    if not law.terms:
        return Findings(), law.believed
    findings, competing = Findings(steps=int(law.outcomes.telling.sum())), None
    plain = law.settle(Form(()), int(rng.integers(2**32)))
    shape = [key for key in SHAPE[0 if law.slates.knows_kin else 1 :] if key not in law.stated]
    if "agent.benefit" in law.terms and (shape or law.stated.get(CORRECTION) != 0):
        competing = Form(shape, law.stated.get(CORRECTION) != 0)
    record(drawn := weigh("success", [plain], competing, findings, rng), "success_", findings, rng)
    columns = plain.law.telling.design({})[1]
    findings.combinations = combinations({key: columns[key] for key in law.terms})
    findings.comparisons[:0] = compare_terms("success", plain.posterior, law.telling.steps.run, CONTRASTS)
    main = drawn[0].settled
    return findings, main.law.filtered(main.form, main.posterior.mode).believed
