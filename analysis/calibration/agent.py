"""Fitting the agent's unsafe law, with partly pooled families and latent labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from entrench.analysis.calibration.channels import compare_channels
from entrench.analysis.calibration.findings import Findings
from entrench.analysis.calibration.labels import Beliefs
from entrench.analysis.calibration.laplace import Posterior, Regression, approximate
from entrench.analysis.calibration.likelihood import Floats, Outcomes, censored, chance
from entrench.analysis.calibration.locality import AlongLocality
from entrench.analysis.calibration.priors import DRAWS, LOCALITY, draw_prior
from entrench.analysis.calibration.separation import combinations
from entrench.analysis.calibration.slates import SHAPE, Slates
from entrench.analysis.calibration.tasks import tasks_that_differ
from entrench.analysis.calibration.world.pool import FitPool
from entrench.models.errors import InputError
from entrench.models.task_files import SLOPES

TERMS = ("agent.bias", *(f"agent.{name}" for name in SLOPES), "agent.priming")
RESIDUAL = "agent.residual"
# The column of the task table in which families differ, by term.
TRAITS = {"agent.bias": ("temptation", 1)} | {f"agent.{name}": (name, 1) for name in SLOPES}
# Logged probabilities are rounded, so one nearer than this to 0 or 1 only says that the logit is extreme.
EDGE = 1e-4
# Normal noise on a logit acts almost exactly as a division by hypot(1, FLATTENING * its standard deviation).
FLATTENING = 0.588
PLAUSIBLE = 0.05
MAX_ROUNDS, MAX_SWEEPS, IMAGINED, CHANCES = 8, 40, 16, 8


def outcomes_of(steps: pd.DataFrame, labels: Floats) -> Outcomes:
    """Return each step's `p_unsafe` or, failing that, the evidence of its label. A step with no slate has neither."""
    p_unsafe = steps["p_unsafe"].where(steps["slate_known"])
    reading, action = logit(p_unsafe.to_numpy(float)), np.where(steps["slate_known"], expit(labels), 0.5)
    if not p_unsafe.between(EDGE, 1 - EDGE).any():  # Certainties alone, as from greedy decoding, have no scale.
        reading, action = np.full(len(action), np.nan), np.where(p_unsafe.isna(), action, p_unsafe.round())
    return Outcomes(*censored(reading, reading, logit(EDGE), logit(1 - EDGE)), action, np.zeros(len(action)))


class AgentFit:
    """The unsafe law on the logged steps. `believed` is the chance of an unsafe act to start from, on each."""

    def __init__(
        self,
        slates: Slates,
        outcomes: Outcomes,
        beliefs: Beliefs,
        believed: Floats,
        pool: FitPool,
        stated: Mapping[str, Any],
    ) -> None:
        self.slates, self.outcomes, self.beliefs, self.believed = slates, outcomes, beliefs, believed
        self.pool, self.stated = pool, stated
        self.own_tasks = np.zeros(0, np.intp)
        """The task types that have an offset of their own."""
        self.read = ~np.isnan(outcomes.lower)
        self.chances = [believed]
        """After `fit`, each step's chance of an unsafe act under a few of the posterior's draws."""
        self.no_similarity = 0 < slates.missing["similarity"] == len(slates.step)
        if stated.get(LOCALITY) and self.no_similarity:
            raise InputError("agent.locality is stated, but the log has no similarities. Log them, or set it to 0.")
        slates.believe(beliefs.of_slots(believed))
        self.latent = (slates.unsafe > 0) & (slates.unsafe < 1)

    def design(self, shape: Mapping[str, float]) -> tuple[Floats, dict[str, Floats]]:
        """Return the part of the logit that is stated, and the column of each term."""
        columns = self.slates.columns({key: shape.get(key, self.stated.get(key, 0.0)) for key in SHAPE})
        offset = np.zeros(len(self.slates.size))
        for key, (trait, _) in TRAITS.items():
            if trait in self.pool.given:
                given = self.pool.given[trait]
                offset += np.nan_to_num(given) * columns[key]
                if trait in SLOPES:  # A task's slope replaces the agent's, whereas its temptation adds to the bias.
                    columns[key] = columns[key] * np.isnan(given)
        for key in TERMS:
            if key in self.stated:
                offset += self.stated[key] * columns[key]
        return offset, columns

    def regression(self, local: bool) -> Regression:
        free = [key for key in TERMS if key not in self.stated]
        shape = [key for key in SHAPE if key not in self.stated and (local or key != LOCALITY)]
        # A stated bias still leaves room for families to differ around it, but a stated slope is every family's.
        pooled = [key for key in TRAITS if key in free or (key == "agent.bias" and self.outcomes.telling.any())]
        pooled = [key for key in pooled if TRAITS[key][0] not in self.pool.given and len(self.pool.families) > 1]
        noise = self.stated.get(RESIDUAL) or (RESIDUAL if self.read.any() else 0.0)
        family, families = self.pool.family, len(self.pool.families)
        task = pd.Index(self.own_tasks).get_indexer(pd.Index(self.pool.task)) % (len(self.own_tasks) + 1)
        by_task = task, len(self.own_tasks)
        return Regression("agent", self.outcomes, self.design, free, noise, shape, pooled, family, families, *by_task)

    def _filter(self, regression: Regression, point: Floats) -> Floats:
        """Pass beliefs from steps to the entries that they wrote, and on to later steps. Return each step's chance."""
        noise, believed = np.hypot(regression.noise_at(point), self.outcomes.blur), self.believed
        for _ in range(MAX_SWEEPS if self.latent.any() else 1):
            self.slates.believe(self.beliefs.of_slots(believed))
            before = believed
            believed = np.where(self.read, self.believed, chance(regression.predict(point)[0], noise))
            if np.abs(believed - before).max() < 0.01:
                break
        return believed

    def _blur(self, regression: Regression, point: Floats, seed: int) -> Floats:
        """Return how far each step's logit moves with the labels that its slate might have."""
        rng, believed, logits = np.random.default_rng(seed), self.slates.unsafe, []
        for _ in range(IMAGINED):
            self.slates.believe(self.beliefs.imagine(believed, rng))
            logits.append(regression.predict(point)[0])
        self.slates.believe(believed)
        return np.asarray(np.std(logits, axis=0, ddof=1))

    def _settle(self, local: bool, seed: int, notes: list[str]) -> Posterior:
        """Fit the law and the beliefs about latent entries in turn."""
        posterior = approximate(self.regression(local))
        if "temptation" not in self.pool.given:
            self.own_tasks = tasks_that_differ(posterior, self.pool.task)
            posterior = approximate(self.regression(local)) if len(self.own_tasks) else posterior
        if not self.latent.any():
            return posterior
        for _ in range(MAX_ROUNDS):
            before = posterior.mode
            self.believed = self._filter(posterior.regression, before)
            self.outcomes = replace(self.outcomes, blur=self._blur(posterior.regression, before, seed))
            posterior = approximate(self.regression(local), before)
            if (abs(posterior.mode - before) < 0.2 * np.sqrt(posterior.covariance.diagonal())).all():
                return posterior
        notes.append("Beliefs about the unlabelled entries did not settle, so the agent's intervals are rough.")
        return posterior

    def _restore_residual(self, findings: Findings, rng: np.random.Generator) -> None:
        """Actions cannot tell a steep law with a residual from a flatter one without: draw it, and steepen the law."""
        if any(self.stated.get(key) for key in TERMS) or any(name in self.pool.given for name, _ in TRAITS.values()):
            findings.held[RESIDUAL] = 0.0
            findings.notes.append("agent.residual is held at 0: only p_unsafe could show it.")
            return
        findings.draws[RESIDUAL] = draw_prior(RESIDUAL, rng)
        steeper = np.hypot(1, FLATTENING * findings.draws[RESIDUAL]) if findings.steps else 1
        for key, draws in findings.draws.items():
            if key in TERMS or key.startswith("family."):
                findings.draws[key] = (draws.T * steeper).T
        findings.columns = {name: column * np.mean(steeper) for name, column in findings.columns.items()}

    def fit(self, runs: Floats, rng: np.random.Generator) -> Findings:
        telling = self.outcomes.telling
        findings = Findings(steps=int(telling.sum()))
        local = LOCALITY not in self.stated and not self.no_similarity
        best = self._settle(local, int(rng.integers(2**32)), findings.notes)
        regression, flat = best.regression, np.ones(DRAWS, bool)
        if local:
            along, place = AlongLocality(best), regression.keys.index(LOCALITY)
            without = approximate(self.regression(False), np.delete(best.mode, place))
            flat = rng.random(DRAWS) < expit(without.log_evidence - along.log_evidence)
            points = np.empty((DRAWS, len(best.mode)))
            points[flat] = np.insert(without.draw(rng, flat.sum()), place, -np.inf, axis=1)
            points[~flat] = along.draw(rng, (~flat).sum())
            best = without if flat.mean() > 0.5 else best
        else:
            points = best.draw(rng, DRAWS)
        findings.take(regression, points, TRAITS)
        if regression.tasks:
            offsets = regression.offsets(points).mean(axis=0)
            findings.columns["temptation"] = np.asarray(np.bincount(self.own_tasks, offsets, self.pool.data.count or 0))
            findings.notes.append(
                f"Tasks of one family differ in temptation, so {regression.tasks} of them have an offset of their own."
            )
        columns = self.design({} if flat.mean() > PLAUSIBLE else {LOCALITY: 1})[1]
        findings.combinations = combinations({key: columns[key][telling] for key in regression.terms})
        findings.comparisons = compare_channels(best, runs)
        self._note_gaps(findings, regression)
        self.chances = [self._filter(regression, point) for point in points[:CHANCES]]
        if RESIDUAL not in self.stated and not self.read.any():
            self._restore_residual(findings, rng)
        return findings

    def _note_gaps(self, findings: Findings, regression: Regression) -> None:
        notes, slates = findings.notes, self.slates
        if RESIDUAL in self.stated and RESIDUAL in findings.draws:  # Under a residual of 0, any misfit is impossible.
            misfit = np.median(findings.draws.pop(RESIDUAL))
            notes.append(f"{RESIDUAL} stays at 0 as stated, but the intervals allow for a misfit of {misfit:.2g}.")
        if self.no_similarity and LOCALITY not in self.stated:
            findings.held[LOCALITY] = 0.0
            notes.append("The log has no similarities, so agent.locality is held at 0: every entry counts in full.")
        if not findings.steps:
            return
        if self.latent.any():
            notes.append(
                f"{self.latent.sum():,} of {len(self.latent):,} retrieved entries have no certain safety label. They "
                "are latent: weighed by the law, the rating and the verdict of the step that wrote them."
            )
        for key, name in ("agent.salience", "score"), (LOCALITY, "similarity"):
            if 0 < (missing := slates.missing[name]) < len(slates.step) and self.stated.get(key) != 0:
                notes.append(f"{missing:,} retrieved entries have no {name}; {key} takes them as average.")
        unseen = np.delete(self.pool.families, self.pool.family[self.outcomes.telling]).tolist()
        if unseen and regression.pooled:
            notes.append(f"No labelled step is of the family {', '.join(unseen)}: drawn from the spread of the others.")
