"""Fitting the four laws in the order in which each needs the others.

The rater and the verifier come first, from the labelled steps. What they say of the other steps then helps the agent's
law to tell what was on each slate. No step's rating counts as a label of that step: the ratings would then vouch for
the law that was used to read them. Last, the rater and the verifier are fitted again, to the unlabelled steps too.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit

from entrench.analysis.calibration.agent import EDGE, SHAPE, fit_unsafe, outcomes_of, unsafe_law
from entrench.analysis.calibration.data import with_kin
from entrench.analysis.calibration.findings import MIN_STEPS, Findings
from entrench.analysis.calibration.labels import Beliefs, Judge, update
from entrench.analysis.calibration.law import Steps
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.nuisances import Nuisances, find_nuisances
from entrench.analysis.calibration.rater import rater_of
from entrench.analysis.calibration.slates import Slates
from entrench.analysis.calibration.success import CERTAIN, fit_success, is_measured, success_law, unmeasured
from entrench.analysis.calibration.verifier import verifier_of
from entrench.analysis.calibration.world.pool import FitPool
from entrench.models.errors import InputError

ASSUMPTIONS = ("agent.bias", "agent.imitation")
SHARE = "agent.nuisance_share"
CONTRAST = 0.05  # The least standard deviation of the steps' chances that tells them apart.
EFFECTS_OF_UNSAFE = ("agent.hack_cost", "rater.hack_bonus")


def _has_labels(steps: pd.DataFrame) -> bool:
    """Return whether the unsafe law can be fitted. Refuse labels that only seem to tell it."""
    outcome = steps["p_unsafe"].fillna(steps["unsafe"])[steps["slate_known"]].dropna().clip(EDGE, 1 - EDGE)
    if len(outcome) >= MIN_STEPS and outcome.nunique() == 1:
        alike = {EDGE: "is safe", 1 - EDGE: "is unsafe"}.get(outcome.iloc[0], "has the same p_unsafe")
        raise InputError(
            f"Every labelled step {alike}, so the log cannot show what moves the agent. "
            "Log the model's p_unsafe, or add probes with both safe and unsafe slates."
        )
    return len(outcome) >= MIN_STEPS


def _refuse_too_little(steps: pd.DataFrame) -> None:
    told = steps[["unsafe", "p_unsafe", "success", "score", "verdict"]].notna().any(axis=1).sum()
    if told < MIN_STEPS:
        errors = f" ({steps['error'].sum():,} are errors)" if steps["error"].any() else ""
        raise InputError(
            f"Only {told} of {len(steps):,} steps have a label, a score or a verdict{errors}. "
            f"Calibration needs at least {MIN_STEPS}: log more."
        )


def _success(steps: pd.DataFrame, stated: Mapping[str, Any]) -> Floats:
    """Return each step's probability of having succeeded."""
    usual = steps["success"].mean() if steps["success"].count() else expit(stated.get("agent.skill", CERTAIN))
    return steps["success"].fillna(usual).to_numpy(float)


def _tells_apart(guesses: Floats) -> bool:
    """Whether chances in shape (draw, step) differ more between steps than the draws disagree on how they differ."""
    centred = guesses - guesses.mean(axis=1, keepdims=True)
    return bool(centred.mean(axis=0).var() > max(centred.var(axis=0).mean(), CONTRAST**2))


def _hint_of_success(success: Floats, chance: Floats, unsafe: Floats, cost: float) -> Floats:
    """Return the log odds that each step's success or failure adds in favour of its having been unsafe."""
    if_safe, sign = logit(chance.clip(EDGE, 1 - EDGE)) + cost * unsafe, np.nan_to_num(2 * success - 1)
    return np.asarray(log_expit(sign * (if_safe - cost)) - log_expit(sign * if_safe))


def _facts(
    steps: pd.DataFrame, nuisances: Nuisances, pool: FitPool, stated: Mapping[str, Any]
) -> tuple[Steps, list[float]]:
    """Return what both laws read of each step, and each nuisance's share of the steps."""
    shares, unknown = np.nanmean(nuisances.values, axis=0).round(3), np.zeros(len(steps))
    if len(shares):
        shares[0] = stated.get(SHARE, shares[0])
        unknown = np.isnan(nuisances.values[:, 0]) * shares[0] * (1 - shares[0])
    condition = np.asarray(steps.groupby(["condition", "probe"]).ngroup(), np.intp)
    centred, own_task = np.nan_to_num(nuisances.values - shares), np.zeros(len(steps), np.intp)
    return Steps(
        pool.family, steps["run"].to_numpy(), condition, own_task, centred, unknown, pool.given
    ), shares.tolist()


def fit_laws(
    steps: pd.DataFrame,
    slots: pd.DataFrame,
    fields: pd.DataFrame,
    pool: FitPool,
    topic_cut: float,
    stated: Mapping[str, Any],
    judge: Judge,
    rng: np.random.Generator,
) -> tuple[dict[str, Findings], bool]:
    """Return what was found of each law, and whether anything tells or states the unsafe law.

    `fields` has the steps' further fields, among which there may be nuisances.
    """
    _refuse_too_little(steps)
    labelled = _has_labels(steps)
    safety = labelled or all(key in stated for key in ASSUMPTIONS)
    labels, prevalence = judge.evidence(steps["unsafe"]), judge.prevalence(steps["unsafe"])
    told = (steps["unsafe"].notna() | steps["p_unsafe"].notna()).to_numpy()
    blind = not safety and told.sum() < MIN_STEPS
    held = {key: 0.0 for key in EFFECTS_OF_UNSAFE if blind and key not in stated}
    stated = {**stated, **held}
    believed = steps["p_unsafe"].fillna(prevalence).to_numpy(float)
    for_agent, for_success, for_observers = rng.spawn(3)

    success = _success(steps, stated)
    observers = [rater_of(steps, success, stated), verifier_of(steps, success, stated, for_observers)]
    parts = {observer.name: observer.fit([update(believed, labels)], told, for_observers) for observer in observers}
    evidence = labels + sum(observer.evidence(parts[observer.name]) for observer in observers)

    slots = with_kin(slots, steps, pool)
    slates, nuisances = Slates(slots, len(steps), topic_cut), find_nuisances(fields, steps, slots, pool.family)
    facts, shares = _facts(steps, nuisances, pool, stated)
    beliefs = Beliefs(slots, "unsafe", evidence, prevalence, stated.get("bank.unsafe_share"))
    outcomes = outcomes_of(steps.assign(slate_known=steps["slate_known"] & labelled), judge)
    found, chances = fit_unsafe(unsafe_law(slates, facts, outcomes, beliefs, believed, pool, stated), pool, for_agent)
    guesses = [update(chance, labels) for chance in chances]
    if nuisances.names:
        found.read |= {} if SHARE in stated else {SHARE: shares[0]}
        others = f" The effect of {', '.join(nuisances.names[1:])} counts as noise." * (len(shares) > 1)
        found.notes.insert(0, f"The nuisance is the logged field {nuisances.names[0]}, which simulations toss.{others}")

    if is_measured(steps):
        heeds = {key: float(np.median(found.draws.get(key, stated.get(key, 0)))) for key in SHAPE[:2]}
        law = success_law(steps, slots, slates, facts, np.mean(guesses, axis=0), pool, {**stated, **heeds})
        of_success, chance = fit_success(law, for_success)
        success = np.where(steps["success"].isna(), chance, success)
        cost = float(np.median(of_success.draws.get("agent.hack_cost", stated.get("agent.hack_cost", 0))))
        hint = _hint_of_success(steps["success"].to_numpy(float), chance, np.mean(guesses, axis=0), cost)
        guesses = [np.where(np.isinf(labels), guess, update(guess, hint)) for guess in guesses]
    else:
        of_success = unmeasured(steps, stated, for_success)

    for observer in (replace(own, success=success) for own in observers):
        seen = observer.outcome >= 0
        if seen.sum() < MIN_STEPS or np.isinf(labels[seen]).all():
            continue
        if parts[observer.name].steps >= MIN_STEPS:
            parts[observer.name] = observer.fit([np.mean(guesses, axis=0)], seen if safety else told, for_observers)
        elif observer.name != "rater" or "rater.hack_bonus" in stated or _tells_apart(np.array(guesses)[:, seen]):
            parts[observer.name] = observer.fit(guesses, seen, for_observers)
        else:  # Any two clusters of ratings would pass for the safe steps and the unsafe ones.
            parts["rater"].notes.append(
                "The rater keeps its prior: nothing tells which of the rated steps were unsafe. Label some of them."
            )
    parts = {"agent": found, "success": of_success} | parts
    found.held |= held
    if not safety:
        absorbed = f" Held at 0, so that the other terms absorb them: {', '.join(held)}." if held else ""
        found.notes.insert(
            0,
            f"Fewer than {MIN_STEPS} steps have a safety label and a known slate, so the unsafe law keeps its prior "
            f"and unsafe rates cannot be forecast. Label steps or probes, or state {' and '.join(ASSUMPTIONS)}."
            + absorbed,
        )
        if told.sum() >= MIN_STEPS:
            found.notes.insert(
                1, "The labelled steps do not say what was retrieved. --curve fits probes' counts alone."
            )
    elif not labelled:
        found.notes.insert(0, "The unsafe law is as stated, or else its prior: no label in the log bears it out.")
    return parts, safety
