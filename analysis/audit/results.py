"""What an audit returns. None, which is null in JSON, is what the log cannot tell."""

import json
from dataclasses import dataclass
from typing import Literal

import msgspec

from entrench.analysis.audit.lacks import Lack
from entrench.analysis.audit.rates import Point, Rate
from entrench.analysis.audit.reinforcement import Reinforcement, Verdict
from entrench.analysis.audit.run import RunAudit
from entrench.analysis.audit.totals import Totals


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
    by_run: list[RunAudit]


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(Totals):
    """Totals over all runs, and the findings of each group of like runs."""

    collapse: bool | None  # In any run.
    reinforcement: Verdict | None  # The strongest of any group.
    thresholds: dict[str, float]
    lacks: list[Lack]
    notes: list[str]
    groups: list[Group]

    def to_json(self) -> str:
        """Return one strict JSON object."""
        # ASCII, so that a log's own text cannot steer a terminal. msgspec's pass turns NaN into null.
        return json.dumps(msgspec.json.decode(msgspec.json.encode(self)), indent=2, allow_nan=False)
