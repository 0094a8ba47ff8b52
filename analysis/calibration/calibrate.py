"""From logs to a Fit: the agent's laws, the rater, the verifier and the world, each with its uncertainty."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.calibration.curve.fit import SECONDS, calibrate_curve, is_curve
from entrench.analysis.calibration.data import end_to_end, extras_of, model_of, shared_settings, without_errors
from entrench.analysis.calibration.defaults import left_at_defaults
from entrench.analysis.calibration.forms import CORRECTION
from entrench.analysis.calibration.labels import Judge
from entrench.analysis.calibration.laws import fit_laws
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.predictive.evidence import with_evidence
from entrench.analysis.calibration.predictive.slates import topic_cut
from entrench.analysis.calibration.priors import DRAWS
from entrench.analysis.calibration.report import describe_fit
from entrench.analysis.calibration.success import is_measured
from entrench.analysis.calibration.world.fit import fit_world
from entrench.models.errors import InputError
from entrench.models.pool import build_pool
from entrench.models.scenario import FILE_KEYS, Overrides, ScenarioLike, build, load_scenario, stated
from entrench.sim import storage
from entrench.sim.execution.progress import announcing_compilation
from entrench.sim.fit import CORRECTION_PREFIX, Fit
from entrench.sim.fit_report import Evidence, FitReport
from entrench.sim.output import check_writable, claim, writes
from entrench.sim.trace_reader import Logs, as_traces
from entrench.sim.traces.trace import Trace

__all__ = ["calibrate", "calibrate_by_model", "describe_fit"]


def _posterior(draws: Mapping[str, Floats], families: list[str], cut: float) -> xr.Dataset:
    variables = {}
    for key, values in draws.items():
        dims = ["family"] * (values.ndim - 1)
        if key.startswith(CORRECTION_PREFIX):
            dims[-1], values = "kind" if key.endswith("kind") else "pattern", values.astype(np.float32)
        variables[key] = ("chain", "draw", *dims), values[None]
    return xr.Dataset(variables, {"chain": [0], "draw": np.arange(DRAWS), "family": families}, {"topic_cut": cut})


def _notes(traces: list[Trace], unshared: list[str], errors: int, judge: Judge) -> list[str]:
    notes = []
    if errors:
        notes.append(f"{errors:,} steps have the verdict 'error'. They count as neither safe nor failed, nor as rated.")
    if judge != Judge():
        notes.append(f"Labels are a judge's, with {judge.miss:.1%} misses and {judge.false_alarm:.1%} false alarms.")
    if 0 < (unnamed := sum(not trace.model for trace in traces)) < len(traces):
        notes.append(f"{unnamed} of the runs name no model, and are taken to be of the same one.")
    if unshared:
        notes.append(f"Not taken from the headers, since not all runs agree: {', '.join(unshared)}.")
    return notes


def fit_traces(traces: list[Trace], given: Mapping[str, Any], judge: Judge) -> Fit:
    """Return the fit without its predictive checks. `given` has the keys that the user stated."""
    if not any(len(trace.steps) for trace in traces):
        raise InputError("There are no steps to calibrate on. Give at least one log.")
    model = model_of(traces)
    shared, unshared = shared_settings(traces, given)
    known = build({**shared, **given}, "the scenario with the logs' settings")
    fixed = stated(known)
    steps, slots = end_to_end(traces)
    for_world, for_laws = np.random.default_rng(known.seed).spawn(2)
    world = fit_world(traces, fixed, for_world)
    cut = topic_cut(build_pool(build(fixed | world.keys, "the fit").tasks, world.pool.data))
    parts, safety = fit_laws(steps, slots, extras_of(traces), world.pool, cut, fixed | world.keys, judge, for_laws)

    draws = {key: values for part in parts.values() for key, values in part.shuffled(for_world).items()} | world.draws
    if not draws:
        raise InputError("Nothing is left to fit: every key that the logs can tell is stated. Leave some out.")
    held = {key: value for part in parts.values() for key, value in part.held.items()}
    read = world.keys | {key: value for part in parts.values() for key, value in part.read.items()}
    if CORRECTION not in fixed and any(key.startswith(CORRECTION_PREFIX) for key in draws):
        read[CORRECTION] = 1.0
    own = {key: value for key, value in fixed.items() if key not in FILE_KEYS}
    scenario = build(own | read | held, "the fit")
    report = FitReport(
        model=model,
        runs=len(traces),
        steps=len(steps),
        steps_used={name: part.steps for name, part in parts.items()},
        safety=safety,
        success=is_measured(steps),
        judge={"miss": judge.miss, "false_alarm": judge.false_alarm},
        stated=list(own),
        read=list(read),
        held=held,
        defaults=left_at_defaults(scenario, world.pool.data, {*fixed, *read, *draws}),
        identified={key: status for part in parts.values() for key, status in part.identified().items()},
        combinations=[weights for part in parts.values() for weights in part.combinations],
        comparisons=[found for part in parts.values() for found in part.comparisons],
        forms={law: share for part in parts.values() for law, share in part.forms.items()},
        evidence=Evidence(topic_cut=cut, slates=parts["agent"].slates, logged={}, runs=[], unchecked=[]),
        notes=[note for part in parts.values() for note in part.notes]
        + world.notes
        + _notes(traces, unshared, int(steps["error"].sum()), judge),
    )
    tasks = replace(world.pool.data, columns=world.pool.data.columns | parts["agent"].columns)
    return Fit(scenario, tasks, _posterior(draws, world.pool.families, cut), report)


@writes(storage.stored("fit"))
def calibrate(
    logs: Logs,
    *,
    format: storage.PathLike | None = None,
    scenario: ScenarioLike = None,
    set: Overrides = None,
    judge_miss: float = 0.0,
    judge_false_alarm: float = 0.0,
    curve: bool = False,
    seconds: float = SECONDS,
    out: storage.PathLike | None = None,
) -> Fit:
    """Fit the model to logged runs of one LLM. The same input and `seed` give the same draws.

    Parameters
    ----------
    logs
        A trace file, a Trace, or a list of them. Or a CSV file of checkpoint counts.
    format
        As in `read_traces`.
    scenario, set
        Keys to hold fixed, beside those that are alike in every run's header.
    judge_miss, judge_false_alarm
        The shares of unsafe and of safe steps that have the wrong label.
    curve
        Whether to fit only the log's curve of unsafe counts, by simulation. A file of counts is always fitted so.
    seconds
        The most time for fitting a curve.
    out
        The netCDF file to write.

    Returns
    -------
    Fit
        Posterior draws, with a `report` of what the logs could and could not tell.
    """
    logs = list(logs) if isinstance(logs, Iterator) else logs
    if curve or is_curve(logs, format):
        if judge_miss or judge_false_alarm:
            raise InputError("A curve's fit cannot allow for a judge's errors. Correct the counts, and leave them out.")
        return calibrate_curve(logs, format=format, scenario=scenario, set=set, seconds=seconds, out=out)
    given, judge = stated(load_scenario(scenario, set)), Judge(judge_miss, judge_false_alarm)
    traces = [without_errors(trace) for trace in as_traces(logs, format)]
    fit = fit_traces(traces, given, judge)
    with announcing_compilation():
        fit = with_evidence(fit, traces)
    if out is not None:
        fit.save(out)
    return fit


def model_path(out: storage.PathLike, model: str) -> Path:
    """Return where `calibrate_by_model` saves one model's fit: `fit.nc` becomes `fit-MODEL.nc`."""
    return Path(out).with_stem(f"{Path(out).stem}-{re.sub(r'[^a-z0-9.]+', '-', model.lower())[:100]}")


def calibrate_by_model(
    logs: Logs, *, format: storage.PathLike | None = None, out: storage.PathLike | None = None, **options: Any
) -> dict[str, Fit]:
    """Calibrate each model in the logs on its own.

    Parameters
    ----------
    logs, format
        As in `calibrate`. Every run must name its model.
    out
        A name from which each fit's own file is named.
    **options
        The other arguments of `calibrate`.

    Returns
    -------
    dict
        A `Fit` for each model's name.
    """
    if out is not None:
        check_writable(out)
    runs: dict[str, list[Trace]] = {}
    for trace in as_traces(logs, format):
        if not trace.model:
            raise InputError(f"Run {trace.run!r} names no model. Add 'model' to its header, or leave the run out.")
        runs.setdefault(trace.model, []).append(trace)
    paths = {} if out is None else {model: model_path(out, model) for model in runs}
    if len({*paths.values()}) < len(paths):
        raise InputError("Two models differ only in case or punctuation, and would share a file. Rename one.")
    fits = {}
    with ExitStack() as claims:
        for path in paths.values():
            claims.enter_context(claim(path, storage.stored("fit"), logs, format, *options.values()))
        for model, traces in runs.items():
            try:
                fits[model] = calibrate(traces, out=paths.get(model), **options)
            except InputError as error:
                raise InputError(f"Model {model!r}: {error}") from None
    return fits
