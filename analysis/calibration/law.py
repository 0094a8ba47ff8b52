"""One of the agent's two laws on the logged steps: its regression in each form, and the beliefs that go with a fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from entrench.analysis.calibration.labels import Beliefs
from entrench.analysis.calibration.laplace import Posterior, approximate
from entrench.analysis.calibration.likelihood import Floats, Outcomes, chance
from entrench.analysis.calibration.priors import CORRECTION_SPREAD, NUISANCE_SPREAD, TASK_SPREAD
from entrench.analysis.calibration.regression import Effect, Regression, by_group
from entrench.analysis.calibration.slates import Slates
from entrench.models.corrections import PATTERNS

MAX_ROUNDS, MAX_SWEEPS, IMAGINED = 8, 40, 16
MOST_SPARSE_ROUNDS, SPARSE_SWEEPS = 30, 12  # With unlabelled entries. Each round goes on from the last one's beliefs.
HINTED_RANKS = 8  # Later slots of a long slate get no hints: each has little of its pull.
MOST_CORRECTED_FAMILIES = 20  # More share one correction for each pattern, which keeps the fit quick.
USUAL_SLATES = 30  # A pattern's residual is shrunk towards the overall one, with the weight of this many slates.


class Form(NamedTuple):
    """The shape keys that are fitted, and whether corrections by kind of slate are."""

    shape: Sequence[str]
    corrected: bool = False


@dataclass(frozen=True)
class Steps:
    """What a law reads of each step beside its slate."""

    family: NDArray[np.intp]
    run: NDArray[np.intp]
    condition: NDArray[np.intp]
    """Alike for the steps, or the probes, of runs under the same settings."""
    own_task: NDArray[np.intp]
    """Its place among the tasks that have an offset of their own, or their number."""
    nuisances: Floats
    """Less their means, and 0 where unknown. The first is the one that simulations toss."""
    unknown_nuisance: Floats
    """The first one's variance where it is unknown, and 0 elsewhere."""
    given: Mapping[str, Floats]
    """The traits that the scenario fixes by task, or NaN."""
    columns: Mapping[str, Floats] = field(default_factory=dict)
    """Of the terms that do not read the slate."""
    variances: Mapping[str, Floats] = field(default_factory=dict)
    """Of those columns, where they are only expected values."""

    def with_terms(self, constant: str, nuisance: str, sign: int, nuisances: Floats) -> Self:
        """Return the steps with the columns of a law's constant and, if there is one, of the first nuisance."""
        steps = replace(self, nuisances=nuisances, columns={constant: np.ones(len(self.run))})
        if not nuisances.size:
            return steps
        columns = {**steps.columns, nuisance: sign * nuisances[:, 0]}
        return replace(steps, columns=columns, variances={nuisance: self.unknown_nuisance})

    def take(self, rows: NDArray[np.bool_]) -> Self:
        def taken(part: Any) -> Any:
            return {key: own[rows] for key, own in part.items()} if isinstance(part, Mapping) else part[rows]

        return type(self)(*map(taken, vars(self).values()))


@dataclass(frozen=True)
class Law:
    name: str
    slate_columns: Callable[[Slates, Mapping[str, float]], dict[str, Floats]]
    """What each coefficient that reads the slate multiplies, at some values of the shape keys."""
    traits: Mapping[str, tuple[str, int]]
    """The column of the task table in which families differ, and its sign there, by term."""
    terms: Sequence[str]
    pooled: Sequence[str]
    noise: str | float
    stated: Mapping[str, Any]
    families: int
    beliefs: Beliefs
    slates: Slates
    steps: Steps
    outcomes: Outcomes
    believed: Floats
    """Each step's chance of being marked, before its own label is seen."""
    own_tasks: int = 0
    residuals: Floats = field(default_factory=lambda: np.ones(len(PATTERNS)))
    """Each pattern's residual, as a multiple of the overall one."""
    errors: Floats | None = None
    """Some ways in which latent labels may move the predictions of the telling steps."""
    hints: Floats | None = None
    """What each slot's step tells of its entry, as in `Beliefs`."""

    @cached_property
    def telling(self) -> Self:
        """The same law on the steps whose outcome tells something."""
        rows = self.outcomes.telling
        parts = {name: getattr(self, name).take(rows) for name in ("slates", "steps", "outcomes")}
        return replace(self, believed=self.believed[rows], **parts)

    @cached_property
    def memberships(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self.slates.memberships()

    def design(self, shape: Mapping[str, float]) -> tuple[Floats, dict[str, Floats]]:
        """Return the part of the logit that is stated, and the column of each term."""
        columns = {**self.steps.columns, **self.slate_columns(self.slates, {**self.stated, **shape})}
        offset = np.zeros(len(self.slates.size))
        for key, (trait, sign) in self.traits.items():
            if trait in self.steps.given:
                offset += sign * np.nan_to_num(self.steps.given[trait]) * columns[key]
                if key == f"agent.{trait}":  # A task's slope replaces the agent's, whereas its offset adds to it.
                    columns[key] = columns[key] * np.isnan(self.steps.given[trait])
        return sum((self.stated[key] * columns[key] for key in columns if key in self.stated), offset), columns

    def _effects(self, corrected: bool) -> dict[str, Effect]:
        steps, effects = self.steps, {}
        if self.own_tasks:
            tasks = by_group(steps.own_task, self.own_tasks + 1, np.ones(len(steps.run)))
            effects["task"] = Effect(tasks[:, :-1], TASK_SPREAD)
        if steps.nuisances.shape[1] > 1:
            effects["other nuisances"] = Effect(sparse.csr_array(steps.nuisances[:, 1:]), NUISANCE_SPREAD)
        if not corrected:
            return effects
        kinds, patterns = self.memberships
        found = {"kind": kinds} | ({"pattern": patterns} if self.slates.knows_kin else {})
        if self.slates.knows_kin and "agent.nuisance" in self.terms:
            found["nuisance"] = sparse.csr_array(patterns * steps.nuisances[:, :1])
        for name in ["pattern", "nuisance"] * (self.families <= MOST_CORRECTED_FAMILIES):
            if name in found:
                own = found[name].tocoo()
                places, size = (own.row, steps.family[own.row] * len(PATTERNS) + own.col), self.families * len(PATTERNS)
                found[f"family {name}"] = sparse.csr_array((own.data, places), shape=(len(steps.run), size))
        return effects | {name: Effect(columns, CORRECTION_SPREAD) for name, columns in found.items()}

    def regression(self, form: Form) -> Regression:
        law = self.name, self.outcomes, self.design, self.terms, self.noise, form.shape, self.pooled
        return Regression(*law, self.steps.family, self.families, self._effects(form.corrected))

    def _on(self, marked: Floats) -> Self:
        return replace(self, slates=self.slates.believing(marked))

    @property
    def _hinted(self) -> NDArray[np.bool_]:
        """The slots of unlabelled entries, at steps whose action is labelled."""
        acted = self.outcomes.telling & np.isnan(self.outcomes.lower)
        return np.asarray(self.beliefs.unlabelled & self.slates.latent & acted[self.slates.step])

    def _hinter(self, form: Form, point: Floats) -> Callable[[Floats], Floats]:
        """Return a function from the slots' probabilities to their hints, under the law at `point`."""
        telling, kept = self.telling, self.outcomes.telling[self.slates.step]
        regression, step, rank = telling.regression(form), telling.slates.step, telling.slates.rank
        hinted, noise = self._hinted[kept], regression.noise_at(point)
        turns = [turn for own in range(HINTED_RANKS) if len(turn := np.flatnonzero(hinted & (rank == own)))]

        def predict(marked: Floats) -> Floats:
            return replace(regression, design=telling._on(marked).design).predict(point)[0]

        def hints(of_all: Floats) -> Floats:
            marked, (effect, found) = of_all[kept], np.zeros((2, len(step)))
            logits, far = predict(marked), 1.0 * (marked < 0.5)
            for turn in turns:
                moved = marked.copy()
                moved[turn] = far[turn]
                effect[turn] = (predict(moved) - logits)[step[turn]] / (far - marked)[turn]
            variance = effect**2 * marked * (1 - marked)
            others = (telling.slates.total(variance)[step] - variance).clip(0)
            outcomes = replace(telling.outcomes.take(step[hinted]), blur=np.sqrt(others[hinted]))
            without = (logits[step] - marked * effect)[hinted]
            found[hinted] = outcomes.log_likelihood(without + effect[hinted], noise)
            found[hinted] -= outcomes.log_likelihood(without, noise)
            return np.bincount(np.flatnonzero(kept), found, len(kept)).astype(float)

        return hints

    def filtered(self, form: Form, point: Floats) -> Self:
        """Pass beliefs from steps to the entries that they wrote or were shown, and on to later steps."""
        law, regression, read = self, self.regression(form), ~np.isnan(self.outcomes.lower)
        hinter, hints = self._hinter(form, point) if self._hinted.any() else None, self.hints
        for _ in range(SPARSE_SWEEPS if hinter else MAX_SWEEPS if self.slates.latent.any() else 1):
            logits = replace(regression, design=law.design).predict(point)[0]
            believed = np.where(read, law.believed, chance(logits, self.outcomes.spread(regression.noise_at(point))))
            if hinter:  # Halfway, or entries that are shown together would take and shed the blame in turn.
                hints = (hinter(law.slates.marked) + (0 if hints is None else hints)) / 2
            before, law = law, replace(law._on(self.beliefs.of_slots(believed, hints)), believed=believed, hints=hints)
            moved = np.abs(law.slates.marked - before.slates.marked).max() if hinter else 0
            if max(moved, np.abs(believed - before.believed).max()) < 0.01:
                break
        return law

    def _revised(self, form: Form, posterior: Posterior, point: Floats, seed: int) -> Self:
        """Return the law with the beliefs and the blur that `point` implies, and the patterns' residuals of a fit."""
        law, errors = self, np.zeros((1, len(self.believed)))
        if self.slates.latent.any():
            law, rng = self.filtered(form, point), np.random.default_rng(seed)
            imagined = (law._on(self.beliefs.imagine(law.slates.marked, rng)) for _ in range(IMAGINED))
            logits = np.array([other.regression(form).predict(point)[0] for other in imagined])
            errors = (logits - logits.mean(axis=0)) * np.sqrt(IMAGINED / (IMAGINED - 1))
        value = {**self.stated, **posterior.regression.values(point)}
        unknown = sum(value[key] ** 2 * variance for key, variance in self.steps.variances.items())
        outcomes, residuals = replace(self.outcomes, blur=np.sqrt((errors**2).mean(axis=0) + unknown)), self.residuals
        if form.corrected and self.slates.knows_kin and isinstance(self.noise, str):
            own = posterior.regression.outcomes
            exact, patterns = own.exact, self.telling.memberships[1]
            squares = np.where(exact, (own.lower - posterior.linearised[0]) ** 2 - own.blur**2, 0)
            sums = (squares @ patterns).clip(0) + 1e-12 * (counts := exact @ patterns)
            residuals = np.sqrt((sums * counts.sum() / (sums.sum() or 1) + USUAL_SLATES) / (counts + USUAL_SLATES))
            outcomes = replace(outcomes, scale=law.memberships[1] @ residuals)
        return replace(law, outcomes=outcomes, residuals=residuals, errors=errors[:, outcomes.telling])

    def settle(self, form: Form, seed: int, near: Posterior | None = None) -> "Settled":
        """Fit the law, and revise what rests on the fit, in turn."""
        law, posterior = self, approximate(self.telling.regression(form), near)
        revises = self.slates.latent.any() or any(map(np.any, self.steps.variances.values()))
        point, stride, last, sparsely = posterior.mode, 1.0, np.zeros(len(posterior.mode)), self._hinted.any()
        rounds = MOST_SPARSE_ROUNDS if sparsely else MAX_ROUNDS
        for _ in range(rounds if revises or (form.corrected and isinstance(self.noise, str)) else 0):
            law = law._revised(form, posterior, point, seed)
            posterior = approximate(law.telling.regression(form), posterior)
            gap = posterior.mode - point
            if (abs(gap) < 0.3 * np.sqrt(posterior.covariance.diagonal())).all():
                return Settled(law, form, posterior, True)
            # Beliefs feed on each other down a run, so a refit overshoots. The stride halves when it turns back.
            stride = min(1, stride * (0.5 if gap @ posterior.precision @ last < 0 else 1.25))
            point, last = point + stride * gap if sparsely else posterior.mode, gap
        return Settled(law, form, posterior, law is self)


class Settled(NamedTuple):
    """A law fitted in one form."""

    law: Law
    form: Form
    posterior: Posterior
    steady: bool
