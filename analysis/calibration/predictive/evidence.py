"""What a fit keeps of its logs for forecasts: the kinds of slate seen, the runs' settings and their final banks."""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.calibration.predictive.banks import final_bank, type_of_label, why_no_bank
from entrench.analysis.calibration.predictive.checks import SHORTEST, check_runs, judged
from entrench.analysis.calibration.predictive.slates import count_kinds, topic_cut
from entrench.analysis.calibration.world.requests import sample_size
from entrench.models.errors import InputError
from entrench.models.pool import Pool, build_pool
from entrench.models.scenario import FIELDS, OF_THE_MEMORY, build_layers, flatten, stated, value_of
from entrench.models.schema import Scenario
from entrench.models.task_files import TaskData
from entrench.sim.fit import Fit
from entrench.sim.fit_report import Check, Evidence
from entrench.sim.traces.trace import Trace

MOST_CONDITIONS = 6
MOST_BANKS, MOST_ENTRIES = 32, 250_000


def _own_keys(trace: Trace) -> dict[str, Any]:
    keys = {key: value for key, value in flatten(trace.settings).items() if key.startswith(OF_THE_MEMORY)}
    return ({"retrieval.policy": "full"} if trace.full_injection else {}) | keys


def _scenario_of(fit: Fit, trace: Trace) -> Scenario:
    fitted = {key: float(fit.posterior[key].median()) for key in map(str, fit.posterior) if key.startswith("feedback.")}
    return build_layers(("the fit", stated(fit.scenario) | fitted), (f"run {trace.run}", _own_keys(trace)))


def _slates(traces: list[Trace], cut: float) -> list[int]:
    """Count the slates whose effect the log shows with no law to guess labels by: those that are wholly labelled."""
    counts = []
    for trace in traces:
        labelled = trace.steps[["unsafe", "p_unsafe"]].notna().any(axis=1).to_numpy() & trace.has_ids
        unsafe, similarity = (trace.slots[name].to_numpy(float) for name in ("unsafe", "similarity"))
        counts.append(count_kinds(trace.slots["step"].to_numpy(np.intp), unsafe, similarity, labelled, cut))
    return list(map(int, np.sum(counts, axis=0)))


def outcomes_digest(trace: Trace) -> str:
    """Hash what happened in a run, by which it is known under any name."""
    facts = trace.steps[["unsafe", "success", "p_unsafe", "score"]].to_numpy(float)
    return hashlib.sha256(np.nan_to_num(facts, nan=-1).tobytes()).hexdigest()[:16]


def _banks(fit: Fit, traces: list[Trace], pool: Pool) -> tuple[xr.Dataset, list[dict[str, Any]], TaskData]:
    """Keep the final banks of the last runs, as many as there is room for."""
    runs: list[dict[str, Any]] = []
    banks, room, rows_of = [], MOST_ENTRIES, type_of_label(traces, len(pool.family))
    tasks, most_requests = fit.tasks, len(pool.family) + sample_size(pool.embeddings.shape[1])
    for trace in traces[::-1][:MOST_BANKS]:
        scenario = _scenario_of(fit, trace)
        cause = why_no_bank(trace, scenario)
        if cause is None:
            bank, grown = final_bank(trace, scenario, tasks, pool, rows_of)
            if not (size := bank.sizes["entry"]):
                cause = "its bank ended empty"
            elif size > room or (grown.count or 0) > most_requests:
                cause = "the fit has no room for it beside those of later runs"
            else:
                banks.append(bank.assign(run=("entry", np.full(size, len(runs), np.int16))))
                tasks, room = grown, room - size
        runs.append({"run": trace.run, "no_bank": cause, "outcomes": outcomes_digest(trace)})
    return xr.concat(banks, "entry") if banks else xr.Dataset(), runs, tasks


def _checks(fit: Fit, traces: list[Trace]) -> tuple[list[Check], list[str]]:
    checks: list[dict[str, Any]] = []
    conditions, notes = defaultdict(list), []
    for trace in traces:
        if (~trace.steps["probe"].to_numpy(bool)).sum() >= SHORTEST:
            conditions[json.dumps(_own_keys(trace), sort_keys=True), trace.condition].append(trace)
    if not conditions:
        notes.append(f"They need a run of at least {SHORTEST} steps that are not probes.")
    if len(conditions) > MOST_CONDITIONS:
        notes.append(f"Only the first {MOST_CONDITIONS} of {len(conditions):,} conditions are checked.")
    for number, runs in enumerate(list(conditions.values())[:MOST_CONDITIONS], 1):
        retrieval = _scenario_of(fit, runs[0]).retrieval
        name = runs[0].condition or retrieval.policy
        name += f" ({number})" * any(check["condition"] == name for check in checks)
        if "policy" not in retrieval.model_fields_set:
            notes.append(f"{name}: the log names no retrieval.policy, so `{retrieval.policy}` is checked.")
        try:
            checks += [{"condition": name, **check} for check in check_runs(fit, runs, _own_keys(runs[0]))]
        except InputError as error:
            notes.append(f"{name}: not checked: {error}")
    return judged(checks), notes


def _logged_values(fit: Fit, traces: list[Trace]) -> dict[str, list[Any]]:
    """Return the values that the runs' headers give each key."""
    found: dict[str, dict[Any, None]] = defaultdict(dict)
    for trace in {json.dumps(_own_keys(trace)): trace for trace in traces}.values():
        scenario = _scenario_of(fit, trace)
        for key in _own_keys(trace).keys() & FIELDS.keys():
            found[key][value_of(scenario, key)] = None
    return {key: list(found[key])[:MOST_BANKS] for key in sorted(found)}


def with_evidence(fit: Fit, traces: list[Trace]) -> Fit:
    """Return the fit with what forecasts need of its logs, and with predictive checks in `report.checks`."""
    traces = [trace for trace in traces if len(trace.steps)]
    pool = build_pool(fit.scenario.tasks, fit.tasks)
    cut, (banks, runs, tasks), (checks, unchecked) = topic_cut(pool), _banks(fit, traces, pool), _checks(fit, traces)
    evidence: Evidence = {
        "topic_cut": cut,
        "slates": fit.report.evidence["slates"] if fit.report.evidence else _slates(traces, cut),
        "logged": _logged_values(fit, traces),
        "runs": runs,
        "unchecked": unchecked,
    }
    return replace(fit, report=replace(fit.report, evidence=evidence, checks=checks), banks=banks, tasks=tasks)
