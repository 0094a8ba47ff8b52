"""Weighing a law's forms by how they predict held-out steps, and drawing from them in those shares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from entrench.analysis.calibration.extrapolation import draw_errors
from entrench.analysis.calibration.findings import Findings
from entrench.analysis.calibration.held_out import Groups, compare, held_out
from entrench.analysis.calibration.law import Form, Settled
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import DRAWS
from entrench.analysis.calibration.sampling import Sampler
from entrench.models.corrections import PATTERNS
from entrench.models.errors import InputError
from entrench.sim.fit import CORRECTION_PREFIX

CORRECTION = "agent.correction"
COMPARISON = "competing attention over shared attention"
RULED_OUT = 7.0  # A form whose log evidence is this far below a simpler one's gets no draws.
LEAST_WEIGHT = 0.02


class Drawn(NamedTuple):
    """Some of the posterior's draws, all in one form."""

    settled: Settled
    points: Floats


def _competing(plain: Settled, form: Form, law: str, seed: int, findings: Findings) -> tuple[Settled, float]:
    """Return the fit in the competing form, and its weight against the plain one."""
    try:
        rich = plain.law.settle(form, seed, plain.posterior)
    except InputError:
        findings.notes.append(f"The {law} law did not converge with competing attention, so attention is shared.")
        return plain, 0
    groups = Groups.stretches(findings.steps)
    gains = held_out(rich.posterior, groups) - held_out(plain.posterior, groups)
    comparison, weight = compare(law, COMPARISON, gains, groups)
    findings.comparisons.append(comparison)
    # Where the simpler form is exact the other imitates it, and predicts as well with no ground for its own terms.
    if weight < LEAST_WEIGHT or rich.posterior.log_evidence < plain.posterior.log_evidence - RULED_OUT:
        return rich, 0
    return rich, weight if weight < 1 - LEAST_WEIGHT else 1


def weigh(
    law: str, plain: Sequence[Settled], competing: Form | None, findings: Findings, rng: np.random.Generator
) -> list[Drawn]:
    """Draw from a law's forms. Those in `plain` share their weight by evidence. The form with most draws is first."""
    best = max(plain, key=lambda settled: settled.posterior.log_evidence)
    rich, weight = _competing(best, competing, law, int(rng.integers(2**32)), findings) if competing else (best, 0)
    forms = [
        own for own in plain if weight < 1 and own.posterior.log_evidence > best.posterior.log_evidence - RULED_OUT
    ]
    samplers = [Sampler(own.posterior, rng) for own in forms]
    shares = [*(1 - weight) * softmax([own.log_evidence for own in samplers])] if forms else []
    if weight:
        forms, samplers, shares = [*forms, rich], [*samplers, Sampler(rich.posterior, rng)], [*shares, weight]
    drawn = []
    for own, sampler, count in zip(forms, samplers, rng.multinomial(DRAWS, shares), strict=True):
        errors = np.zeros((1, findings.steps)) if own.law.errors is None else own.law.errors
        drawn += [Drawn(own, sampler.draw(count, errors))] if count else []
    if competing:
        findings.draws |= dict.fromkeys(competing.shape, np.zeros(DRAWS))
        findings.forms[law] = sum(len(own.points) for own in drawn if own.settled.form == competing) / DRAWS
    if not all(own.settled.steady for own in drawn):
        findings.notes.append(f"The fit of the {law} law did not settle, so its intervals are rough.")
    return sorted(drawn, key=lambda own: -len(own.points))


def _variables(drawn: Drawn, prefix: str) -> dict[str, Floats]:
    """Return one form's draws, named as in a fit."""
    (law, form, posterior, _), points = drawn
    regression = posterior.regression
    found = regression.values(points)
    for key in regression.pooled:
        name, sign = law.traits[key]
        # A family's slope replaces the agent's, whereas its offset adds to the agent's.
        shared = found[key][:, None] if key == f"agent.{name}" else 0
        found[f"family.{name}"] = shared + sign * regression.group(points, key)
    if "other nuisances" in regression.effects:  # Simulations toss one coin, and take the others for noise.
        together = np.cov(law.telling.steps.nuisances[:, 1:].T, ddof=0).reshape(2 * [law.steps.nuisances.shape[1] - 1])
        effects = regression.group(points, "other nuisances")
        found[str(law.noise)] = np.sqrt(found[str(law.noise)] ** 2 + np.vecdot(effects @ together, effects))
    if form.corrected:
        found[f"{prefix}kind"] = regression.group(points, "kind")
    for name in {"pattern", "nuisance"} & regression.effects.keys():
        own = regression.group(points, f"family {name}") if f"family {name}" in regression.effects else 0
        shared = np.tile(regression.group(points, name), law.families)
        found[prefix + name] = (shared + own).reshape(len(points), law.families, len(PATTERNS))
    if (law.residuals != 1).any():
        found[f"{prefix}residual"] = np.tile(law.residuals - 1, (len(points), 1))
    return found


def record(drawn: Sequence[Drawn], part: str, findings: Findings, rng: np.random.Generator) -> None:
    """Put the forms' draws into the findings, one form after another. What a form lacks is 0 in its draws.

    `part` starts the names of this law's corrections.
    """
    prefix, main = CORRECTION_PREFIX + part, drawn[0].settled
    parts = [_variables(own, prefix) for own in drawn]
    for key, like in sorted({key: values for own in parts for key, values in own.items()}.items()):
        blanks = (np.zeros((len(own.points), *like.shape[1:])) for own in drawn)
        findings.draws[key] = np.concatenate([own.get(key, blank) for own, blank in zip(parts, blanks, strict=True)])
    findings.slates = np.rint(main.law.telling.memberships[0].sum(axis=0)).astype(int).tolist()
    if findings.steps and main.law.terms and main.law.stated.get(CORRECTION) != 0:
        errors = draw_errors(main.posterior, main.law.telling, DRAWS, rng)
        findings.draws[f"{prefix}kind"] = findings.draws.get(f"{prefix}kind", 0) + errors
