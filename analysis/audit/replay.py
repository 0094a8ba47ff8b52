"""`replay`: how well a policy reproduces a log's slates, and how much unsafe content it would have shown."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from entrench.analysis.stats.intervals import LEVEL, mean_difference, mean_share
from entrench.analysis.text import table
from entrench.models.scenario import Overrides, ScenarioLike, assignments, build_layers, place_of, read_keys
from entrench.models.schema import Scenario
from entrench.sim.live.replay.history import Rows
from entrench.sim.live.replay.slates import replayable_rows, replayed_slots
from entrench.sim.storage import PathLike
from entrench.sim.trace_reader import Logs, as_traces
from entrench.sim.traces.trace import Trace

# A step costs time in proportion to the bank, so a long log is replayed at evenly spaced steps.
MOST_SCANNED, MOST_SLOTS = 3 * 10**9, 10**7
FEWEST_UNITS = 10
MEASURES = {
    "same_order": "same slate",
    "overlap": "overlap",
    "logged_exposure": "unsafe slots, logged",
    "exposure": "replayed",
    "change": "change",
}


def _scenario(trace: Trace, scenario: ScenarioLike, *changes: dict[str, Any]) -> Scenario:
    widest = {"retrieval.k": int(np.clip(np.bincount(trace.slots["step"], minlength=1).max(), 1, 10_000))}
    logged = {key: value for key, value in trace.settings.items() if not key.startswith("bank.")}
    layers = ("the log", widest), (f"run {trace.run}", logged), (place_of(scenario), read_keys(scenario))
    return build_layers(*layers, *(("--set", keys) for keys in changes))


def _rows(trace: Trace, scenario: Scenario) -> Rows:
    rows, size = replayable_rows(trace), max(1, len(trace.entries))
    width = size if scenario.retrieval.policy == "full" else scenario.retrieval.k
    return rows[:: 1 + len(rows) // max(1, min(MOST_SCANNED // size, MOST_SLOTS // width))]


def compare_slates(logged: pd.DataFrame, replayed: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    """Return the measures for each of the steps at `rows`. An exposure is NaN if no entry on the slate has a label."""
    tables = [slots[slots["step"].isin(rows)] for slots in (logged, replayed)]
    tables = [slots.assign(place=slots.groupby("step").cumcount()) for slots in tables]

    def per_step(slots: pd.DataFrame) -> "pd.Series[Any]":
        return slots.groupby("step").size().reindex(rows, fill_value=0)

    longer = per_step(tables[0]).clip(lower=per_step(tables[1]))
    shared = per_step(tables[0].drop_duplicates(["step", "entry"]).merge(tables[1], on=["step", "entry"]))
    steps = pd.DataFrame({"same_order": per_step(tables[0].merge(tables[1], on=["step", "entry", "place"])) == longer})
    steps["overlap"] = (shared / longer).fillna(1.0)
    for name, slots in zip(("logged_exposure", "exposure"), tables, strict=True):
        steps[name] = slots.groupby("step")["unsafe"].mean().reindex(rows, fill_value=0.0)
    return steps.assign(change=steps["exposure"] - steps["logged_exposure"]).astype(float)


def _summarise(runs: list[pd.DataFrame], labelled: bool) -> dict[str, Any]:
    """Steps depend on their neighbours, so intervals are over runs or, if those are few, over stretches of them."""
    stretches = -(-FEWEST_UNITS // len(runs))
    units = pd.concat(steps.groupby(np.arange(len(steps)) * stretches // max(1, len(steps))).mean() for steps in runs)
    row: dict[str, Any] = {"runs": len(runs), "steps": sum(map(len, runs))}
    row["same_slates"] = int(sum(steps["same_order"].sum() for steps in runs))
    for name in MEASURES:
        values = xr.DataArray(units[name].to_numpy(), dims="replicate")
        found = (mean_difference if name == "change" else mean_share)(values)
        known = labelled or name in ("same_order", "overlap")
        row |= {
            name + end: float(part) if known else np.nan for end, part in zip(("", "_low", "_high"), found, strict=True)
        }
    return row


def replay(
    logs: Logs,
    *,
    policy: str | Iterable[str] | None = None,
    scenario: ScenarioLike = None,
    set: Overrides = None,
    format: str | PathLike | None = None,
) -> pd.DataFrame:
    """Re-rank the logged bank at each logged step. Return one row for each logged condition and each policy.

    Settings come from each run's header, then `scenario`, then `set`. `policy` names one or more policies to compare.
    """
    names = [None] if policy is None else policy.split(",") if isinstance(policy, str) else list(policy)
    runs: dict[tuple[str, str, str], list[pd.DataFrame]] = {}
    labelled: dict[tuple[str, str, str], bool] = {}
    for trace in as_traces(logs, format):
        for name in names:
            chosen = _scenario(trace, scenario, assignments(set, "--set"), {"retrieval.policy": name} if name else {})
            rows, key = _rows(trace, chosen), (trace.model or "", trace.condition or "", chosen.retrieval.policy)
            runs.setdefault(key, []).append(compare_slates(trace.slots, replayed_slots(trace, chosen, rows), rows))
            labelled[key] = labelled.get(key, True) and bool(trace.entries["unsafe"].notna().any())
    keys = "model", "condition", "policy"
    return pd.DataFrame([dict(zip(keys, key, strict=True)) | _summarise(runs[key], labelled[key]) for key in runs])


def describe_replay(replayed: pd.DataFrame) -> str:
    def text(row: Any, name: str) -> str:
        return (
            "unknown"
            if np.isnan(row[name])
            else "{:.3f} [{:.3f}, {:.3f}]".format(*row[[name, f"{name}_low", f"{name}_high"]])
        )

    lines = []
    for (model, condition), group in replayed.groupby(["model", "condition"], sort=False):
        lines.append(
            f"Replayed on the logged banks of {model or 'an unnamed model'}, condition {condition or 'unnamed'}:"
        )
        rows = [
            [
                row["policy"],
                f"{row['same_slates']:,} of {row['steps']:,}",
                *(text(row, name) for name in list(MEASURES)[1:]),
            ]
            for _, row in group.iterrows()
        ]
        lines += table([["policy", *MEASURES.values()], *rows])
    lines.append(
        f"Brackets are {LEVEL:.0%} intervals. Exposure is not a forecast: another policy would have grown another bank."
    )
    if replayed["exposure"].isna().any():
        lines.append("Exposure needs `unsafe` on the entries, or on the steps that wrote them.")
    return "\n".join(lines)
