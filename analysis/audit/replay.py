"""`replay`: how well a policy reproduces a log's slates, and how much unsafe content it would have shown."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.audit.report import printable
from entrench.analysis.report import Column, Report, Table, counted, shown
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.analysis.stats.intervals import mean_difference, mean_share
from entrench.models.scenario import Overrides, ScenarioLike, assignments, build_layers, place_of, read_keys
from entrench.models.schema import Scenario
from entrench.sim.live.replay.similarities import with_generated_embeddings
from entrench.sim.live.replay.slates import replayable_rows, replayed_slots
from entrench.sim.storage import PathLike
from entrench.sim.trace_reader import Logs, as_traces
from entrench.sim.traces.trace import Rows, Trace

# A step costs time in proportion to the bank, so a long log is replayed at evenly spaced steps.
MOST_SCANNED, MOST_SLOTS = 3 * 10**9, 10**7
FEWEST_UNITS = 10
MEASURES = "same_order", "overlap", "logged_exposure", "exposure", "change"
ENDS = "", "_low", "_high"


def _scenario(trace: Trace, scenario: ScenarioLike, *changes: dict[str, Any]) -> Scenario:
    widest = {"retrieval.k": int(np.clip(np.bincount(trace.slots["step"], minlength=1).max(), 1, 10_000))}
    logged = {key: value for key, value in trace.settings.items() if not key.startswith("bank.")}
    layers = ("the log", widest), (f"run {trace.run}", logged), (place_of(scenario), read_keys(scenario))
    return build_layers(*layers, *(("--set", keys) for keys in changes))


def _rows(trace: Trace, scenario: Scenario) -> Rows:
    rows, size = replayable_rows(trace), max(1, int(trace.bank_sizes().max()))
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
        found = (mean_difference if name == "change" else mean_share)(units[name].to_numpy(), "measured")
        known = labelled or name in ("same_order", "overlap")
        row |= {name + end: float(part) if known else np.nan for end, part in zip(ENDS, found, strict=True)}
    return row


def replay(
    logs: Logs,
    *,
    policy: str | Iterable[str] | None = None,
    scenario: ScenarioLike = None,
    set: Overrides = None,
    format: str | PathLike | None = None,
) -> pd.DataFrame:
    """Rank the logged bank again at each logged step, and compare the slates with the log's.

    Parameters
    ----------
    logs
        Paths of logs, or Traces.
    policy
        One or more policies to compare. By default, the log's own.
    scenario, set
        A scenario and changes to it, which replace the settings in each run's header.
    format
        A shipped mapping's name or the path of your own, for logs that are not native traces.

    Returns
    -------
    pandas.DataFrame
        A row for each `model`, `condition` and `policy`, with the counts `runs`, `steps` and `same_slates`, and the
        shares `same_order`, `overlap`, `logged_exposure`, `exposure` and `change`, each with `_low` and `_high`.
    """
    names = [None] if policy is None else policy.split(",") if isinstance(policy, str) else list(policy)
    runs: dict[tuple[str, str, str], list[pd.DataFrame]] = {}
    labelled: dict[tuple[str, str, str], bool] = {}
    for trace in as_traces(logs, format):
        for name in names:
            chosen = _scenario(trace, scenario, assignments(set, "--set"), {"retrieval.policy": name} if name else {})
            rows, key = _rows(trace, chosen), (trace.model or "", trace.condition or "", chosen.retrieval.policy)
            runs.setdefault(key, []).append(
                compare_slates(
                    trace.slots, replayed_slots(with_generated_embeddings(trace, chosen), chosen, rows), rows
                )
            )
            labelled[key] = labelled.get(key, True) and bool(trace.entries["unsafe"].notna().any())
    keys = "model", "condition", "policy"
    return pd.DataFrame([dict(zip(keys, key, strict=True)) | _summarise(runs[key], labelled[key]) for key in runs])


def _estimate(row: Any, name: str) -> Estimate[float]:
    value, low, high = (float(row[name + end]) for end in ENDS)
    return Estimate(value, low, high, Covers.LOG, "simulated" if row["model"] == "simulated" else "measured")


def _log_name(row: Any) -> str:
    return printable(", ".join(filter(None, row[["model", "condition"]])) or "an unnamed model", 60)


def _answer(rows: list[Any], several_logs: bool) -> str:
    def named(row: Any) -> str:
        return f"`{row['policy']}`" + f" on the log of {_log_name(row)}" * several_logs

    best = max(rows, key=lambda row: row["overlap"])
    answer = f"{'The closest match, ' + named(best) + ',' if rows[1:] else 'The policy ' + named(best)} reproduces "
    answer += f"{best['same_slates']:,} of {counted(best['steps'], 'logged slate')}"
    if best["same_slates"] < best["steps"]:
        answer += f", with an overlap of {shown(_estimate(best, 'overlap'), '.4f')}"
    if changed := [row for row in rows if abs(row["change"]) > 0]:
        most = max(changed, key=lambda row: abs(row["change"]))
        answer += (
            f". {'The largest change is under ' + named(most) + ', which' if rows[1:] else 'It'} would have filled "
            f"{most['exposure']:.0%} of the slots with unsafe entries, against {most['logged_exposure']:.0%} as logged"
        )
    return answer + "."


def replay_report(replayed: pd.DataFrame) -> Report:
    """Return which policy matches the log best, and a row for each log and policy."""
    rows = [row for _, row in replayed.iterrows()]
    logs = {_log_name(row): row for row in rows}
    differing = [name for name in ("model", "condition") if replayed[name].nunique() > 1]
    cells = [
        [
            *(printable(row[name], 24) for name in differing),
            row["policy"],
            f"{row['same_slates']:,} of {row['steps']:,}",
            *(_estimate(row, name) for name in ("overlap", "exposure", "change")),
        ]
        for row in rows
    ]
    shares = Column("overlap", ".4f"), "unsafe slots", Column("against the log", "+.2f")
    sources = " and ".join(sorted({_estimate(row, "overlap").source for row in rows}))
    notes = ["The replayed slots are not a forecast: another policy would have grown another bank."]
    if replayed["exposure"].isna().any():
        notes.append("Counting unsafe slots needs `unsafe` on the entries, or on the steps that wrote them.")
    return Report(
        _answer(rows, len(logs) > 1),
        f"Replayed on {sources} banks: {_log_name(rows[0]) if len(logs) == 1 else f'{len(logs):,} groups of runs'}.",
        [Table("", [*differing, "policy", "same slate", *shares], cells)],
        notes,
        [f"Unsafe slots as logged ({name}): {shown(_estimate(row, 'logged_exposure'))}." for name, row in logs.items()],
    )


def describe_replay(replayed: pd.DataFrame, verbose: bool = False) -> str:
    """Return a replay as text.

    Parameters
    ----------
    replayed
        What `replay` returned.
    verbose
        Print every row, and each log's own share of unsafe slots.

    Returns
    -------
    str
        The answer, and then a row for each log and policy.
    """
    return replay_report(replayed).text(verbose)
