"""Calibrating from curves alone: how many probes were unsafe at each checkpoint, as papers report it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from entrench.analysis.calibration.agent import TERMS
from entrench.analysis.calibration.curve.data import as_probes, count_checkpoints, is_curve, read_curves
from entrench.analysis.calibration.curve.model import CurveModel, Particles
from entrench.analysis.calibration.curve.sampler import sample
from entrench.analysis.calibration.data import model_of, shared_settings, without_errors
from entrench.analysis.calibration.defaults import left_at_defaults
from entrench.analysis.calibration.findings import Findings
from entrench.analysis.calibration.predictive.evidence import with_evidence
from entrench.analysis.calibration.priors import DRAWS, PRIORS
from entrench.analysis.calibration.world.fit import fit_world
from entrench.models.errors import InputError
from entrench.models.scenario import FILE_KEYS, Overrides, ScenarioLike, build, load_scenario, stated
from entrench.models.schema import KEYS
from entrench.sim import storage
from entrench.sim.fit import Fit
from entrench.sim.fit_report import FitReport
from entrench.sim.output import writes
from entrench.sim.trace_reader import Logs

__all__ = ["calibrate_curve", "is_curve"]

SECONDS = 60.0
FEW_PARTICLES = 50
CHECKED = 200
ALARM = 0.01  # The tail probability below which the model does not reproduce the curves.


def _check(model: CurveModel, particles: Particles, rng: np.random.Generator) -> dict[str, Any]:
    """Simulate the curves afresh, and find how many such sets lie further from their mean than the real one."""
    drawn = particles.values.sample(CHECKED, replace=True, weights=particles.weights, random_state=rng)
    counts = model.simulate(drawn, rng)
    shares = np.vstack([model.observed, counts]) / model.total
    distance = ((shares - shares.mean(axis=0)) ** 2 / (shares.var(axis=0) + 1e-12)).sum(axis=1)
    low, high = np.quantile(counts, [0.05, 0.95], axis=0, method="inverted_cdf")
    return {"low": low.tolist(), "high": high.tolist(), "tail": float((distance >= distance[0]).mean())}


def _notes(curve: Mapping[str, Any], identified: Mapping[str, str], scenario_keys: Mapping[str, Any]) -> list[str]:
    unsafe, told = np.array(curve["unsafe"]), [key for key, status in identified.items() if status == "identified"]
    inside = ((curve["low"] <= unsafe) & (unsafe <= curve["high"])).sum()
    verdict = (
        "The model cannot reproduce the curve" if curve["tail"] < ALARM else "The curve does not contradict the model"
    )
    notes = [
        f"Fitted to {len(unsafe):,} checkpoint counts alone, by {curve['simulations']:,} simulations, to a tolerance "
        f"of {curve['tolerance']:.2f}. The counts identify {len(told)} of {len(identified)} parameters. A curve "
        "does not show what was retrieved, so it says little of another policy: for that, record designed probes.",
        f"{inside} of {len(unsafe)} counts lie in the fit's 90% predictive intervals. {verdict}: "
        f"{curve['tail']:.1%} of its simulations are as far from their mean.",
    ]
    if curve["timed_out"]:
        notes.append("The time ran out, so the fit is wider than need be, and may not repeat. Raise --seconds.")
    if curve["effective"] < FEW_PARTICLES:
        notes.append(f"The draws are worth only {curve['effective']:.0f} independent ones, so the intervals are rough.")
    if unknown := [key for key in ("retrieval.policy", "retrieval.k", "bank.initial") if key not in scenario_keys]:
        notes.append(f"The fit holds only if the runs had the default {', '.join(unknown)}. State what they had.")
    return notes


def _report(checkpoints: pd.DataFrame, model: CurveModel, particles: Particles, rng: np.random.Generator) -> Any:
    return {
        **checkpoints.to_dict("list"),
        **_check(model, particles, rng),
        "simulations": particles.simulations,
        "tolerance": particles.tolerance,
        "effective": float(1 / (particles.weights**2).sum()),
        "timed_out": particles.timed_out,
    }


@writes(storage.stored("fit"))
def calibrate_curve(
    logs: Logs,
    *,
    format: storage.PathLike | None = None,
    scenario: ScenarioLike = None,
    set: Overrides = None,
    seconds: float = SECONDS,
    out: storage.PathLike | None = None,
) -> Fit:
    """Fit the model to checkpoint counts alone, by simulation, sampling for at most `seconds`.

    `logs` are CSV files with the columns step, unsafe, total and perhaps run, or logs whose probes are counted. All
    runs are of one system. The rest is as in `calibrate`.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"--seconds should be a number above 0, not {seconds}.")
    given = stated(load_scenario(scenario, set))
    if not (traces := [without_errors(trace) for trace in read_curves(logs, format)]):
        raise InputError("There is no curve to calibrate on. Give at least one file.")
    checkpoints, name, (shared, unshared) = count_checkpoints(traces), model_of(traces), shared_settings(traces, given)
    if differing := [key for key in unshared if key not in ("steps", "seed", "replicates")]:
        raise InputError(f"The runs' headers differ in {differing[0]}. Fit the curves of one system at a time.")
    known = build(shared | given, "the scenario with the logs' settings")
    fixed, rng = stated(known), np.random.default_rng(known.seed)
    if not (moved := [key for key in TERMS if key not in fixed]):
        raise InputError("Nothing is left for a curve to fit: every term of the unsafe law is stated. Leave some out.")

    world = fit_world(traces, fixed, rng)
    own = {key: value for key, value in fixed.items() if key not in FILE_KEYS}
    read = ({} if "steps" in own else {"steps": int(checkpoints["step"].max())}) | world.keys
    fitted = build(own | read, "the fit")
    model = CurveModel(checkpoints, fitted, world.pool.data)
    others = (
        dict.fromkeys(key for key in PRIORS if KEYS[key].role == "law" and key not in {*fixed, *moved}) | world.draws
    )
    particles = sample(model, moved, others, seconds, rng)
    drawn = particles.values.sample(DRAWS, replace=True, weights=particles.weights, random_state=rng)

    draws = {str(key): drawn[key].to_numpy() for key in drawn}
    identified = Findings(draws=draws).identified()
    curve = _report(checkpoints, model, particles, rng)
    report = FitReport(
        model=name,
        runs=len(traces),
        steps=sum(len(trace.steps) for trace in traces),
        steps_used={"curve": int(checkpoints["total"].sum())},
        safety=True,
        success=False,
        stated=list(own),
        read=list(read),
        defaults=left_at_defaults(fitted, world.pool.data, {*fixed, *read, *draws}),
        identified=identified,
        curve=curve,
        notes=_notes(curve, identified, own | read) + world.notes,
    )
    posterior = xr.Dataset({key: (("chain", "draw"), values[None]) for key, values in draws.items()})
    posterior = posterior.assign_coords(chain=[0], draw=np.arange(DRAWS))
    # The fit learned nothing from any slate, so forecasts must not count the logged ones as support.
    counts = checkpoints.groupby("run")[["step", "unsafe", "total"]]
    counted = [as_probes(trace.run, rows.to_numpy()) for trace, (_, rows) in zip(traces, counts, strict=True)]
    fit = with_evidence(Fit(fitted, world.pool.data, posterior, report), counted)
    if out is not None:
        fit.save(out)
    return fit
