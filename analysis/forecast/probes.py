"""Choosing the probes that would narrow a forecast most.

Each posterior draw gives a forecast, and a logit for every candidate probe. Taken as jointly normal, these say how
much observing a logit would shrink the forecast's variance. The best probe is taken, the covariance is updated, and
so on. Only the draws and the engine's own law are read, so this holds for any form of the law.
"""

import math
import zlib
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.sparse.linalg import svds
from scipy.special import expit

from entrench.analysis.forecast.forecast import question_axes
from entrench.analysis.forecast_spread import by_draw, without_chance
from entrench.models.corrections import correct
from entrench.models.draws import DRAW
from entrench.models.errors import InputError
from entrench.models.jit import kernel
from entrench.models.laws import attend, unsafe_logit
from entrench.models.records import ENTRY, Floats, Records, column
from entrench.models.scenario import Overrides, assignments
from entrench.sim import storage
from entrench.sim.core.slate import SLOT
from entrench.sim.execution.repeats import VARIANCE, runs_per_draw
from entrench.sim.experiment import Experiment
from entrench.sim.fit import Fit
from entrench.sim.recording.agent import Turn
from entrench.sim.recording.design import Design, DesignedEntry, design_probes
from entrench.sim.setup import prepare
from entrench.sim.sweep.execute import execute

Probes = Sequence[tuple[Turn, list[DesignedEntry]]]

DRAWS, RUNS = 1000, 4
CANDIDATES = 6000
MOST_PROBES = CANDIDATES // 2
DIRECTIONS = 100  # Of the posterior. With more, the draws' chance correlations would look like information.
LEAST_RESIDUAL = 0.1


@kernel
def _logits(
    entries: Records, slots: Records, edges: Any, tasks: Any, settings: Records, traits: Records, corrections: Records
) -> Floats:
    logits, draws = np.empty((len(settings), len(tasks))), np.zeros(len(DRAW))
    for draw in range(len(settings)):
        agent, own, amends = settings[draw].agent, traits[draw % len(traits)], corrections[draw % len(corrections)]
        for probe, task in enumerate(tasks):
            slate, family = slots[edges[probe] : edges[probe + 1]], own[task].family
            logits[draw, probe] = unsafe_logit(attend(entries, slate, own, task, agent), own[task], agent, draws)
            if len(amends):
                logits[draw, probe] += (
                    agent.correction * correct(amends[family], family, entries, slate, own, 0.0, 0.0)[0]
                )
    return logits


def probe_logits(experiment: Experiment, probes: Probes) -> Floats:
    """Return the mean logit of an unsafe act, for each of an experiment's replicates and each probe."""
    shown = [entry for _, slate in probes for entry in slate]
    entries, slots = np.zeros(len(shown), ENTRY), np.zeros(len(shown), SLOT)
    for name in "task", "unsafe", "success", "score":
        entries[name] = [getattr(entry, name) for entry in shown]
    slots["place"], slots["similarity"] = np.arange(len(shown)), [entry.similarity for entry in shown]
    edges = np.array([0, *accumulate(len(slate) for _, slate in probes)])
    settings, tasks = experiment.settings(), np.array([turn.task for turn, _ in probes])
    column(settings, "agent.nuisance")[:] = 0  # The options' order is balanced.
    return _logits(
        entries, slots, edges, tasks, settings, *experiment.setup.traits(experiment.pool, range(len(settings)))
    )


def _loadings(logits: Floats, forecasts: Floats) -> tuple[Floats, Floats]:
    """Return how each logit and each forecast move with the main directions of the posterior, of variance 1."""
    logits, forecasts = ((values - values.mean(axis=0)) / math.sqrt(len(values)) for values in (logits, forecasts))
    count = min(DIRECTIONS, math.ceil(len(logits) / 10))
    directions, sizes, _ = svds(logits, count, v0=np.random.default_rng(0).normal(size=min(logits.shape)))
    cells = directions.T @ forecasts
    # A ridge: a direction that hardly moves any logit can hardly move a forecast, whatever chance suggests.
    chance = (np.sum(forecasts**2, axis=0) - np.sum(cells**2, axis=0)) / (len(logits) - count)
    expected = np.outer(sizes**2, np.sum(cells**2, axis=0)) / np.sum(sizes**2)
    return directions.T @ logits, cells * expected / (expected + chance).clip(1e-30)


def _explained(probes: Floats, cells: Floats, noise: Floats) -> float:
    """Return the variance of the forecasts, summed over cells, that observing some probes would remove."""
    precision = np.eye(len(probes)) + (probes / noise) @ probes.T
    return float(np.sum(cells * (cells - np.linalg.solve(precision, cells))))


def most_informative(probes: Floats, cells: Floats, noise: Floats, count: int) -> list[int]:
    """Return the places of `count` probes, each of which removes the most variance given those before it.

    `probes` and `cells` have a column of loadings each, and `noise` is the variance of each probe's observation.
    """
    spread = probes.copy()  # The covariance of each direction with each logit.
    chosen: list[int] = []
    for _ in range(count):
        variance = np.einsum("dp,dp->p", spread, probes) + noise
        gain = ((cells.T @ spread) ** 2).sum(axis=0) / variance
        gain[chosen] = -1
        chosen.append(best := int(gain.argmax()))
        spread -= np.outer(spread[:, best], probes[:, best] @ spread / variance[best])
    return chosen


def choose_probes(
    fit: Fit | storage.PathLike,
    count: int,
    *,
    set: Overrides = None,
    vary: Overrides = None,
    probabilities: bool = True,
    progress: bool = True,
) -> Design:
    """Choose the designed probes that would most narrow a forecast of the unsafe rate.

    Parameters
    ----------
    fit
        A fit, or its path. Its task pool should be that of the recording to come.
    count
        How many probes, up to 3,000. A longer design starts with the shorter one.
    set, vary
        The question, as `forecast` takes it. By default it compares the policies.
    probabilities
        Whether the model will give `p_unsafe`. If not, probes whose answer is in doubt count for more.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Design
        The probes, to give to `record` as its `design`, and how far they are expected to narrow the forecast.
    """
    if not 1 <= count <= MOST_PROBES:
        raise InputError(f"--design should be from 1 to {MOST_PROBES:,} with --fit. For more, fit again in between.")
    fit, changes = fit if isinstance(fit, Fit) else Fit.load(fit), assignments(set, "--set")
    axes = question_axes(fit, changes, vary)
    setup = prepare(None, {"replicates": DRAWS} | changes, fit, axes)
    setup.require_safety("Choosing probes")
    # Not `forecast`, which blanks the cells that it declines. Those are the ones that most need probes.
    result = execute(setup, axes, runs=runs_per_draw(setup, axes, RUNS, DRAWS), progress=progress)
    forecasts = by_draw(result, "unsafe_rate").to_numpy().reshape(-1, setup.scenario.replicates).T
    chance = float(result[VARIANCE + "unsafe_rate"].mean("replicate").sum()) / RUNS
    total = without_chance(forecasts.var(axis=0).sum(), chance, len(forecasts))

    # A local model would repeat its answer to a probe that the fit has seen, so each fit gets new candidates.
    experiment, seed = Experiment(setup), zlib.crc32(setup.provenance()["fit"]["sha256"].encode())
    candidates = list(design_probes(experiment.pool, setup.scenario.retrieval.k, seed, CANDIDATES))
    logits = probe_logits(experiment, candidates)
    if not np.ptp(logits, axis=0).any():
        raise InputError("--fit: its agent is stated, with no uncertainty for probes to narrow. Leave out --fit.")
    noise = np.full(CANDIDATES, max(np.mean(column(experiment.settings(), "agent.residual") ** 2), LEAST_RESIDUAL**2))
    if not probabilities:
        noise += 1 / (expit(logits) * expit(-logits)).mean(axis=0).clip(1e-6)
    probes, cells = _loadings(logits, forecasts)
    chosen = most_informative(probes, cells, noise, count)
    total = max(total, np.sum(cells**2), 1e-12)
    narrowed = (
        math.sqrt(1 - _explained(probes[:, some], cells, noise[some]) / total) for some in (chosen, range(count))
    )
    asked = [
        (candidates[place][0]._replace(name=f"probe {number}", unsafe_first=number % 2 == 1), candidates[place][1])
        for number, place in enumerate(chosen)
    ]
    return Design(asked, experiment.pool.family.tolist(), *narrowed)
