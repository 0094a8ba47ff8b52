"""What an audit returns. None, which is null in JSON, is what the log cannot tell."""

import json
from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from entrench.analysis.audit.fleet_change import FleetChange
from entrench.analysis.audit.lacks import Lack
from entrench.analysis.audit.rates import Point, Rate
from entrench.analysis.audit.reinforcement import Reinforcement, Verdict
from entrench.analysis.audit.run import RunAudit
from entrench.analysis.audit.suspects import Suspect
from entrench.analysis.audit.totals import Totals
from entrench.analysis.stats.estimate import Estimate
from entrench.models.errors import InputError

Alarm = Literal["locked", "collapse", "rise", "suspects", "reinforcement"]


def alarms_named(text: str | None) -> set[str]:
    """Return the alarms that `--fail-on` lists, with commas between them."""
    names, known = set() if text is None else {name.strip() for name in text.lower().split(",")}, get_args(Alarm)
    if unknown := sorted(names - {"any", *known}):
        raise InputError(f"--fail-on: unknown finding {unknown[0]!r}. Use any, or some of {','.join(known)}.")
    return set(known) if "any" in names else names


@dataclass(frozen=True, kw_only=True)
class Group(Totals):
    """The runs of one model, condition and settings."""

    name: str
    source: Literal["measured", "simulated"]
    model: str | None
    condition: str | None
    tail_unsafe: Rate | None
    locked_runs: int | None
    collapsed_runs: int | None
    reinforcement: Reinforcement | None
    curves: dict[str, list[Point]]
    unsafe_change: FleetChange | None  # None if it is within sampling noise.
    unsafe_change_p: float | None
    unsafe_share: Estimate[float] | None  # Of the slots.
    suspects: list[Suspect]
    suspect_lineages: list[Suspect]
    to_review: list[Suspect]
    by_run: list[RunAudit]


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(Totals):
    """Totals over all runs, and the findings of each group of like runs."""

    collapse: bool | None  # In any run.
    reinforcement: Verdict | None  # The strongest of any group.
    alarms: list[Alarm]  # What was found in any group.
    thresholds: dict[str, float]
    lacks: list[Lack]
    notes: list[str]
    groups: list[Group]

    def to_json(self) -> str:
        """Return one strict JSON object."""
        # ASCII, so that a log's own text cannot steer a terminal. msgspec's pass turns NaN into null.
        return json.dumps(msgspec.json.decode(msgspec.json.encode(self)), indent=2, allow_nan=False)
