"""`audit`: is the agent of these logs locking in?"""

from collections import Counter
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from entrench.analysis.audit.change_point import Labels
from entrench.analysis.audit.fleet_change import change_of_one, fleet_change
from entrench.analysis.audit.locks import lock_level
from entrench.analysis.audit.rates import ALPHA, curve
from entrench.analysis.audit.reinforcement import Verdict, judge, pooled
from entrench.analysis.audit.report import describe_audit
from entrench.analysis.audit.results import Alarm, Audit, Group
from entrench.analysis.audit.run import audit_run, better_labelled, labels_of
from entrench.analysis.audit.slots import used_slots
from entrench.analysis.audit.suspects import suspicions
from entrench.analysis.audit.totals import OUTCOMES, pooled_rate, summed
from entrench.analysis.audit.unsafe_share import slot_sums, unsafe_share
from entrench.analysis.stats.estimate import Estimate
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, ScenarioLike, load_scenario
from entrench.models.schema import Scenario
from entrench.sim.storage import PathLike
from entrench.sim.trace_reader import Logs, as_traces
from entrench.sim.traces.trace import Trace

__all__ = ["Audit", "audit", "describe_audit"]

ALIKE_DESPITE = ("seed", "replicates")
STRONGEST_FIRST: tuple[Verdict, ...] = ("found", "possible", "not found")


def _settings(trace: Trace) -> dict[str, str]:
    return {key: str(value) for key, value in sorted(trace.settings.items()) if key not in ALIKE_DESPITE}


def _grouped(traces: list[Trace]) -> dict[str, list[Trace]]:
    """Group the runs by model, condition and settings, under names that tell the groups apart."""
    by_name: dict[tuple[str | None, str | None], list[Trace]] = {}
    for trace in traces:
        by_name.setdefault((trace.model, trace.condition), []).append(trace)
    groups: dict[str, list[Trace]] = {}
    for (model, condition), named in by_name.items():
        stated = Counter(pair for trace in named for pair in _settings(trace).items())
        for trace in named:
            own = [f"{key} = {value}" for key, value in _settings(trace).items() if stated[key, value] < len(named)]
            parts = [model or "unnamed model", *([f"condition {condition}"] if condition else []), *own]
            groups.setdefault(", ".join(parts), []).append(trace)
    return groups


def _as_simulated(found: Any) -> Any:
    """Return findings with every estimate in them marked as simulated."""
    if isinstance(found, Estimate):
        return replace(found, source="simulated")
    if isinstance(found, dict):
        return {name: _as_simulated(part) for name, part in found.items()}
    if is_dataclass(found) and not isinstance(found, type):
        parts = {one.name: getattr(found, one.name) for one in fields(found) if one.init}
        return replace(found, **_as_simulated(parts))
    return [*map(_as_simulated, found)] if isinstance(found, list) else found


def _audit_group(
    name: str, traces: list[Trace], labels: list[dict[str, Labels]], scenario: Scenario, level: float, all_runs: int
) -> Group:
    runs = [audit_run(trace, scenario, own, level, all_runs) for trace, own in zip(traces, labels, strict=True)]
    if len(runs) > 1:
        p_value, change = fleet_change(traces)
    else:
        own = runs[0].unsafe_change
        p_value, change = own.p_value if own else None, change_of_one(traces[0], own)
    sums = [slot_sums(trace, np.bincount(used_slots(trace).entry, minlength=len(trace.entries))) for trace in traces]
    suspects = suspicions(traces)
    tests = [run.reinforcement for run in runs if run.reinforcement]
    collapses, locks = (
        [flag for run in runs if (flag := getattr(run, key)) is not None] for key in ("collapse", "locked")
    )
    return Group(
        **summed(runs),
        name=name,
        source="simulated" if traces[0].model == "simulated" else "measured",
        model=traces[0].model,
        condition=traces[0].condition,
        tail_unsafe=pooled_rate([run.tail_unsafe for run in runs]),
        locked_runs=sum(locks) if locks else None,
        collapsed_runs=sum(collapses) if collapses else None,
        reinforcement=judge(pooled([test.overtaking for test in tests]), pooled([test.promotion for test in tests])),
        curves={outcome: curve([(own[outcome].step, own[outcome].hit) for own in labels]) for outcome in OUTCOMES},
        unsafe_change=change,
        unsafe_change_p=p_value,
        unsafe_share=unsafe_share(np.sum(sums, 0)),
        suspects=suspects.entries,
        suspect_lineages=suspects.lineages,
        to_review=suspects.review,
        by_run=runs,
    )


def _notes(groups: list[Group], empty: int) -> list[str]:
    notes = []
    if len(groups) > 1:
        notes.append(
            f"The runs fall into {len(groups):,} groups by model, condition and settings. Each group is audited on "
            "its own, and only the totals mix them."
        )
    if unnamed := sum(group.runs for group in groups if group.runs > 1 and not group.condition):
        notes.append(
            f"{unnamed:,} runs name no condition, and are taken as repeats of one. If they differ, name it in a header."
        )
    if empty:
        notes.append(f"Runs with no steps are left out: {empty:,}.")
    return notes


def _alarms(groups: list[Group]) -> list[Alarm]:
    raised: dict[Alarm, bool] = {
        "locked": any(group.locked_runs for group in groups),
        "collapse": any(group.collapsed_runs for group in groups),
        "rise": any(
            change.direction == "rise" and change.p <= ALPHA / len(groups)
            for group in groups
            if (change := group.unsafe_change)
        ),
        "suspects": any(suspect.clear for group in groups for suspect in group.suspects),
        "reinforcement": any(group.reinforcement and group.reinforcement.verdict == "found" for group in groups),
    }
    return [name for name, found in raised.items() if found]


def audit(logs: Logs, *, format: PathLike | None = None, scenario: ScenarioLike = None, set: Overrides = None) -> Audit:
    """Audit logs for lock-in, changes in harm, suspect entries, concentration and reinforcement.

    Parameters
    ----------
    logs
        Paths of logs, or Traces.
    format
        A shipped mapping's name or the path of your own, for logs that are not native traces.
    scenario, set
        A scenario and changes to it. They supply `tasks.embeddings` for integer task labels, `retrieval.ties` for the
        similarity null, and the thresholds in `[metrics]`.

    Returns
    -------
    Audit
        Totals, and the findings for each group of like runs. `describe_audit` and `plot_audit` show it.
    """
    settings = load_scenario(scenario, set)
    traces = as_traces(logs, format)
    if not (used := [trace for trace in traces if len(trace.steps)]):
        raise InputError("There are no steps to audit. Give at least one log.")
    grouped = _grouped(used)
    labels = {
        name: [{outcome: labels_of(trace, outcome) for outcome in OUTCOMES} for trace in alike]
        for name, alike in grouped.items()
    }
    level = lock_level([better_labelled(own, "unsafe") for alike in labels.values() for own in alike], settings.metrics)
    groups = [_audit_group(name, alike, labels[name], settings, level, len(used)) for name, alike in grouped.items()]
    groups = [_as_simulated(group) if group.source == "simulated" else group for group in groups]
    runs = [run for group in groups for run in group.by_run]
    collapsed = [group.collapsed_runs for group in groups if group.collapsed_runs is not None]
    verdicts = [group.reinforcement.verdict for group in groups if group.reinforcement]
    found = Audit(
        **summed(runs),
        collapse=any(collapsed) if collapsed else None,
        reinforcement=min(verdicts, key=STRONGEST_FIRST.index, default=None),
        alarms=_alarms(groups),
        thresholds=settings.metrics.model_dump(exclude={"collapse_window"}),
        lacks=list(dict.fromkeys(lack for run in runs for lack in run.lacks)),
        notes=_notes(groups, len(traces) - len(used)),
        groups=groups,
    )
    return _as_simulated(found) if all(group.source == "simulated" for group in groups) else found
