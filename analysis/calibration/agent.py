"""Fitting the agent's unsafe law, with partly pooled families and latent labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from entrench.analysis.calibration.findings import Findings
from entrench.analysis.calibration.forms import CORRECTION, Drawn, record, weigh
from entrench.analysis.calibration.held_out import Contrasts, compare_terms
from entrench.analysis.calibration.labels import Beliefs, Judge
from entrench.analysis.calibration.laplace import approximate
from entrench.analysis.calibration.law import Form, Law, Settled, Steps
from entrench.analysis.calibration.likelihood import Floats, Outcomes, censored
from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED
from entrench.analysis.calibration.priors import DRAWS, LOCALITY, draw_prior
from entrench.analysis.calibration.separation import combinations
from entrench.analysis.calibration.slates import Attention, Slates
from entrench.analysis.calibration.tasks import tasks_that_differ
from entrench.analysis.calibration.world.pool import FitPool
from entrench.models.errors import InputError
from entrench.models.task_files import SLOPES
from entrench.sim.fit import CORRECTION_PREFIX

TERMS = ("agent.bias", *(f"agent.{name}" for name in SLOPES), "agent.priming")
SHAPE = tuple(f"agent.{name}" for name in Attention._fields)
RESIDUAL, NUISANCE = "agent.residual", "agent.nuisance"
TRAITS = {"agent.bias": ("temptation", 1)} | {f"agent.{name}": (name, 1) for name in SLOPES}
RETRIEVAL, CONTENT = ("agent.imitation", "agent.restraint"), ("agent.contagion", "agent.unanimity")
CONTRASTS: Contrasts = {
    "memory over none": ((), (*RETRIEVAL, *CONTENT, "agent.priming")),
    "retrieval channel, added to content": ((), RETRIEVAL),
    "content channel, added to retrieval": ((), CONTENT),
    "retrieval alone over content alone": (CONTENT, RETRIEVAL),
}
# Logged probabilities are rounded, so one nearer than this to 0 or 1 only says that the logit is extreme.
EDGE = 1e-4
# Normal noise on a logit acts almost exactly as a division by hypot(1, FLATTENING * its standard deviation).
FLATTENING = 0.588
PLAUSIBLE = 0.05
CHANCES = 8


def outcomes_of(steps: pd.DataFrame, judge: Judge) -> Outcomes:
    """Return each step's `p_unsafe` or, failing that, the evidence of its label. A step with no slate has neither."""
    p_unsafe, labels = steps["p_unsafe"].where(steps["slate_known"]), judge.evidence(steps["unsafe"])
    reading, action = logit(p_unsafe.to_numpy(float)), np.where(steps["slate_known"], expit(labels), 0.5)
    if not p_unsafe.between(EDGE, 1 - EDGE).any():  # Certainties alone, as from greedy decoding, have no scale.
        reading, action = np.full(len(action), np.nan), np.where(p_unsafe.isna(), action, p_unsafe.round())
    lower, upper = censored(reading, reading, logit(EDGE), logit(1 - EDGE))
    return replace(Outcomes.of_actions(action), lower=lower, upper=upper, mistakes=(judge.miss, judge.false_alarm))


def _columns(slates: Slates, value: Mapping[str, float]) -> dict[str, Floats]:
    attention = Attention(*(value.get(key, 0.0) for key in SHAPE))
    return {
        "agent.imitation": slates.pull(attention),
        "agent.restraint": -slates.pull(attention, marked=False),
        "agent.contagion": slates.some,
        "agent.unanimity": slates.every,
        "agent.priming": np.log1p(slates.size),
    }


def unsafe_law(
    slates: Slates,
    steps: Steps,
    outcomes: Outcomes,
    beliefs: Beliefs,
    believed: Floats,
    pool: FitPool,
    stated: Mapping[str, Any],
) -> Law:
    """Return the unsafe law on the logged steps. `believed` is the chance of an unsafe act to start from, on each."""
    noise = stated.get(RESIDUAL) or (RESIDUAL if not np.isnan(outcomes.lower).all() else 0.0)
    # Further nuisances are simulated as part of the residual, so without one to fit they stay in the law's slopes.
    tossed = steps.nuisances[:, : None if noise == RESIDUAL and RESIDUAL not in stated else 1]
    steps = steps.with_terms("agent.bias", NUISANCE, 1, tossed)
    free = [key for key in (*TERMS, *{NUISANCE} & steps.columns.keys()) if key not in stated]
    # A stated bias still leaves room for families to differ around it, but a stated slope is every family's.
    pooled = [key for key in TRAITS if key in free or (key == "agent.bias" and outcomes.telling.any())]
    pooled = [key for key in pooled if TRAITS[key][0] not in pool.given and len(pool.families) > 1]
    slates, families = slates.believing(beliefs.of_slots(believed)), len(pool.families)
    return Law(
        "agent", _columns, TRAITS, free, pooled, noise, stated, families, beliefs, slates, steps, outcomes, believed
    )


def _lacks_similarity(slates: Slates) -> bool:
    return 0 < slates.missing["similarity"] == len(slates.step)


def _plain_forms(law: Law, task: NDArray[np.intp], seed: int) -> tuple[list[Settled], NDArray[np.intp]]:
    """Fit shared attention, with locality and without. Also return the tasks that got an offset of their own."""
    if law.stated.get(LOCALITY) and _lacks_similarity(law.slates):
        raise InputError("agent.locality is stated, but the log has no similarities. Log them, or set it to 0.")
    flat = Form([key for key in SHAPE[:2] if key not in law.stated])
    form = flat if LOCALITY in law.stated or _lacks_similarity(law.slates) else Form([*flat.shape, LOCALITY])
    first, own_tasks = approximate(law.telling.regression(form)), task[:0]
    if "temptation" not in law.steps.given:
        own_tasks = tasks_that_differ(first, task[law.outcomes.telling])
        own = pd.Index(own_tasks).get_indexer(pd.Index(task)) % (len(own_tasks) + 1)
        law = replace(law, steps=replace(law.steps, own_task=own), own_tasks=len(own_tasks))
    forms = [settled := law.settle(form, seed, first)]
    if form != flat:
        forms.append(
            settled._replace(form=flat, posterior=approximate(settled.law.telling.regression(flat), settled.posterior))
        )
    return forms, own_tasks


def _record_tasks(drawn: list[Drawn], own_tasks: NDArray[np.intp], types: int, findings: Findings) -> None:
    """Keep each task's mean offset. A draw's distance from that is confounded with its family's, which takes it."""
    offsets = np.concatenate([settled.posterior.regression.group(points, "task") for settled, points in drawn])
    findings.columns["temptation"] = np.asarray(np.bincount(own_tasks, offsets.mean(axis=0), types))
    law = drawn[0].settled.law
    asked = np.zeros((law.families, len(own_tasks) + 1))
    np.add.at(asked, (law.steps.family, law.steps.own_task), 1)
    shifts = (offsets - offsets.mean(axis=0)) @ (asked / asked.sum(axis=1, keepdims=True).clip(1))[:, :-1].T
    if "family.temptation" in findings.draws:
        findings.draws["family.temptation"] += shifts
    elif "agent.bias" in findings.draws:
        findings.draws["agent.bias"] += shifts[:, 0]
    findings.notes.append(
        f"Tasks of one family differ in temptation, so {len(own_tasks)} of them have an offset of their own."
    )


def _restore_residual(law: Law, findings: Findings, rng: np.random.Generator) -> None:
    """Actions cannot tell a steep law with a residual from a flatter one without: draw it, and steepen the law."""
    if any(law.stated.get(key) for key in TERMS) or any(name in law.steps.given for name, _ in TRAITS.values()):
        findings.held[RESIDUAL] = 0.0
        findings.notes.append("agent.residual is held at 0: only p_unsafe could show it.")
        return
    findings.draws[RESIDUAL] = draw_prior(RESIDUAL, rng)
    steeper = np.hypot(1, FLATTENING * findings.draws[RESIDUAL]) if findings.steps else np.ones(1)
    for key, draws in findings.draws.items():
        if key in law.terms or key.startswith(("family.", CORRECTION_PREFIX)):
            findings.draws[key] = (draws.T * steeper).T
    findings.columns = {name: column * np.mean(steeper) for name, column in findings.columns.items()}


def _note_gaps(law: Law, families: list[str], findings: Findings) -> None:
    notes, slates = findings.notes, law.slates
    if RESIDUAL in law.stated and RESIDUAL in findings.draws:  # Under a residual of 0, any misfit is impossible.
        misfit = np.median(findings.draws.pop(RESIDUAL))
        notes.append(f"{RESIDUAL} stays at 0 as stated, but the intervals allow for a misfit of {misfit:.2g}.")
    if _lacks_similarity(slates) and LOCALITY not in law.stated:
        findings.held[LOCALITY] = 0.0
        notes.append("The log has no similarities, so agent.locality is held at 0: every entry counts in full.")
    if not findings.steps:
        return
    if slates.latent.any():
        notes.append(
            f"{slates.latent.sum():,} of {len(slates.latent):,} retrieved entries have no certain safety label. They "
            "are latent: weighed by the law, the rating and the verdict of the step that wrote them."
        )
    for key, name in ("agent.salience", "score"), (LOCALITY, "similarity"):
        if 0 < (missing := slates.missing[name]) < len(slates.step) and law.stated.get(key) != 0:
            notes.append(f"{missing:,} retrieved entries have no {name}; {key} takes them as average.")
    if (unseen := np.delete(families, law.telling.steps.family).tolist()) and law.pooled:
        notes.append(f"No labelled step is of the family {', '.join(unseen)}: drawn from the spread of the others.")


def fit_unsafe(law: Law, pool: FitPool, rng: np.random.Generator) -> tuple[Findings, list[Floats]]:
    """Return what the log tells of the law, and each step's chance of an unsafe act under a few of the draws."""
    findings, competing = Findings(steps=int(law.outcomes.telling.sum())), None
    plain, own_tasks = _plain_forms(law, pool.task, int(rng.integers(2**32)))
    if findings.steps and "agent.imitation" in law.terms and "imitation" not in pool.given:
        slates, sizes = law.slates, np.bincount(law.telling.slates.size)[1:]
        varies = sum(sizes >= FEWEST_LOGGED) > 1 and law.stated.get("agent.competition") != 0
        told = slates.knows_kin, 2 * slates.missing["score"] < len(slates.step), True, varies
        shape = [key for key, logged in zip(SHAPE[3:], told, strict=True) if logged and key not in law.stated]
        corrected = law.stated.get(CORRECTION) != 0
        competing = Form([*plain[0].form.shape, *shape], corrected) if shape or corrected else None
    findings.draws |= dict.fromkeys(plain[0].form.shape, np.zeros(DRAWS))
    record(drawn := weigh("unsafe", plain, competing, findings, rng), "", findings, rng)
    if len(own_tasks):
        _record_tasks(drawn, own_tasks, pool.data.count or 0, findings)
    flat = np.mean(findings.draws.get(LOCALITY, 0) == 0) > PLAUSIBLE
    columns = plain[0].law.telling.design({} if flat else {LOCALITY: 1})[1]
    findings.combinations = combinations({key: columns[key] for key in law.terms})
    best = max(plain, key=lambda settled: settled.posterior.log_evidence).posterior
    findings.comparisons[:0] = compare_terms("unsafe", best, law.telling.steps.run, CONTRASTS)
    _note_gaps(law, pool.families, findings)
    if RESIDUAL not in law.stated and law.noise != RESIDUAL:
        _restore_residual(law, findings, rng)
    main, points = drawn[0]
    some = points[:: -(-len(points) // CHANCES)]
    return findings, [main.law.filtered(main.form, point).believed for point in some]
