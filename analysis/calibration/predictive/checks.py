"""Predictive checks: whether the fitted model, run under a log's own settings, makes runs like the log's."""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from scipy.special import ndtri

from entrench.analysis.calibration.predictive.replicas import replica_setup, replicas
from entrench.analysis.calibration.world.requests import slate_similarities
from entrench.models.records import settings_of
from entrench.sim.core.metrics import concentration_of
from entrench.sim.core.sizing import widest_slate
from entrench.sim.execution.jobs import ROUND
from entrench.sim.experiment import Experiment
from entrench.sim.fit import Fit
from entrench.sim.fit_report import Check
from entrench.sim.setup import Setup
from entrench.sim.traces.trace import Trace

DRAWS = 100
PARTS = ("first", "second", "last")
SHORTEST, LONGEST = 30, 1500  # Of the steps that are checked, from the start of a run.
STEPS_PER_DRAW = 1600
FALSE_ALARMS = 0.01
LOGGED_SLOTS, FEWEST_REPEATS = 500_000, 5
SIMILARITY_RESOLUTION = 0.01  # A smaller difference in mean similarity is not held against a pool.


def _logged_concentration(trace: Trace, steps: int, k: int) -> tuple[float, float]:
    live = np.flatnonzero(~trace.steps["probe"])[:steps]
    tail, entries, (start, stop) = live[-math.ceil(steps / 5) :], trace.entries, trace.stays()
    alive = ((start <= tail[-1]) | np.isin(trace.writers(), tail)) & (stop > tail[0])
    counts = np.bincount(trace.slots["entry"][trace.slots["step"].isin(tail)], minlength=len(entries))[alive]
    return concentration_of(counts, k)


def _check(name: str, measured: float, simulated: Any, resolution: float = 0.002) -> dict[str, Any]:
    low, middle, high = np.quantile(simulated, [0.05, 0.5, 0.95]).tolist()
    beyond = not simulated.min() <= measured <= simulated.max()
    distance = beyond * abs(measured - simulated.mean()) / max(simulated.std(), resolution)
    return {"statistic": name, "measured": measured, "simulated": [low, middle, high], "distance": float(distance)}


def _check_similarity(setup: Setup, traces: list[Trace], steps: int) -> list[dict[str, Any]]:
    """Compare how similar retrieved entries are to their requests, which a wrong task pool gets wrong."""
    first = [trace.slots["step"].isin(np.flatnonzero(~trace.steps["probe"])[:steps]) for trace in traces]
    logged = np.array([trace.slots["similarity"][rows].mean() for trace, rows in zip(traces, first, strict=True)])
    slots = steps * widest_slate(settings_of(setup.scenario), setup.scenario.bank.initial + steps).item()
    if np.isnan(logged).any() or (repeats := min(DRAWS // 2, LOGGED_SLOTS // (slots * len(traces)))) < FEWEST_REPEATS:
        return []
    log = Experiment(setup).advance(replicates=range(repeats * len(traces)), logged=True).log
    means = (
        np.array([own.mean() if len(own) else 0 for own in slate_similarities(log)]).reshape(repeats, -1).mean(axis=1)
    )
    return [_check("similarity of slates", float(logged.mean()), means, SIMILARITY_RESOLUTION)]


def check_runs(fit: Fit, traces: list[Trace], keys: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Compare the mean of some runs that share their settings with the mean of as many under each posterior draw."""
    steps = min(LONGEST, *(int((~trace.steps["probe"]).sum()) for trace in traces))
    traces = traces[: max(1, STEPS_PER_DRAW // steps)]
    setup = replica_setup(fit, {**keys, "steps": steps, "metrics.tail": 0.2}, DRAWS)
    means = {
        name: array.mean(axis=0) for name, array in replicas(setup, ROUND * np.arange(len(traces)), len(PARTS)).items()
    }
    part, rng, checks = np.arange(steps) * len(PARTS) // steps, np.random.default_rng(0), []
    for fact in [fact for fact in ("unsafe", "success") if fact not in setup.unknown]:
        flags = np.array([trace.steps[fact][~trace.steps["probe"]].iloc[:steps] for trace in traces])
        for number, name in enumerate(PARTS):
            some = flags[:, part == number]
            if labelled := int(np.isfinite(some).sum()):  # The simulated steps are thinned to as many.
                hits = np.rint(means[f"{fact}_curve"][:, number] * some.size).astype(int)
                rates = rng.hypergeometric(hits, some.size - hits, labelled) / labelled
                checks.append(_check(f"{fact} rate, {name} third", float(np.nanmean(some)), rates))
    if all(trace.has_ids and trace.bank_known for trace in traces):
        logged = np.mean([_logged_concentration(trace, steps, setup.scenario.retrieval.k) for trace in traces], axis=0)
        for name, measured in zip(("gini", "top_share"), logged.tolist(), strict=True):
            if np.isfinite([measured, *means[name][:, 0]]).all():
                checks.append(_check(f"{name} in the tail", measured, means[name][:, 0]))
    checks += _check_similarity(setup, traces, steps)
    return [{"runs": len(traces), "steps": steps, **check} for check in checks]


def judged(checks: list[dict[str, Any]]) -> list[Check]:
    """A check fails if the log lies beyond every simulation, and further than chance allows among so many checks."""
    limit = -ndtri(FALSE_ALARMS / 2 / max(len(checks), 1))
    return [cast(Check, check | {"reproduced": bool(check["distance"] <= limit)}) for check in checks]
