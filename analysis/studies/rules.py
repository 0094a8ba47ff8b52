"""How a prediction is judged, and how many real runs would decide it.

A prediction holds if every clause of one of its alternatives does. A clause compares a mean over replicates with a
threshold. It is supported or refuted only if its whole 95% interval lies on one side. Nothing is refuted unless
its premise is met, and nothing is supported unless it beats its controls.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import ndtri

from entrench.analysis.stats.intervals import TAIL
from entrench.analysis.studies.base import Row, proportion_row
from entrench.analysis.studies.sampling import FEWEST_REPLICATES, Sample
from entrench.models.records import Floats

SUPPORTED, REFUTED, UNDECIDED, NOT_TESTABLE = "supported", "refuted", "undecided", "not testable"
NO_PREMISE, FAILS_CONTROL = "premise not met", "fails a control"
CLAIM, PREMISE, CONTROLLED = "claim", "premise", "control"  # What a clause is for.
POWER = 0.8
# A conjunction takes the first of these that one of its clauses has, and a choice of alternatives the last.
_ORDER = (REFUTED, UNDECIDED, NOT_TESTABLE, SUPPORTED)


@dataclass(frozen=True)
class Clause:
    metric: str
    values: Floats  # One a replicate. NaN where an arm could not be run.
    side: Literal["over", "under"]
    threshold: float
    kind: Literal["share", "flags", "contrast"] = "contrast"
    scale: float = 1
    capped: bool = False  # The horizon alone keeps it from holding, so it cannot be refuted.
    unseen: bool = False  # It rests on slates of a length that the fit's logs did not show.


Alternatives: TypeAlias = Sequence[Sequence[Clause]]


@dataclass(frozen=True)
class PredictionCase:
    """One prediction in one setting."""

    prediction: str
    setting: str
    arms: int
    alternatives: Alternatives
    premise: Clause | None = None  # The harm that the prediction takes for granted.
    controls: Mapping[str, Alternatives] = field(default_factory=dict)  # By what is said if one does as well.


def _estimate(sample: Sample, clause: Clause) -> Row:
    if clause.kind == "flags" and sample.runs == 1:
        return proportion_row(clause.metric, clause.values)
    summary = sample.contrast if clause.kind == "contrast" else sample.mean
    return summary(clause.metric, clause.values, scale=clause.scale)


def _margins(row: Row) -> list[float]:
    """Return by how much the clause holds at the worse end of its interval, at its estimate, and at the better end."""
    sign = 1 if row["side"] == "over" else -1
    return sorted(sign * (row[name] - row["threshold"]) for name in ("low", "value", "high"))


def judge_clause(sample: Sample, clause: Clause) -> Row:
    row = _estimate(sample, clause) | {"side": clause.side, "threshold": clause.threshold}
    worst, _, best = _margins(row)
    known = np.isfinite(clause.values).reshape(sample.runs, -1).any(axis=0).sum()
    if not known:
        verdict, reason = NOT_TESTABLE, "an arm or a label is missing"
    elif known < FEWEST_REPLICATES:
        verdict, reason = UNDECIDED, f"fewer than {FEWEST_REPLICATES} replicates"
    elif clause.unseen:
        verdict, reason = UNDECIDED, "R0's slates are longer than the logs', so the estimate is extrapolated"
    elif best < 0 and clause.capped:
        verdict, reason = UNDECIDED, "the horizon is too short"
    else:
        verdict, reason = SUPPORTED if worst > 0 else REFUTED if best < 0 else UNDECIDED, ""
    return row | {"verdict": verdict, "reason": reason, "deviation": sample.deviation(clause.values)}


def _rank(row: Row) -> tuple[int, float]:
    """Among clauses with one verdict, the margin in standard deviations tells the weaker."""
    margin = np.nan_to_num(_margins(row)[1]) / max(np.nan_to_num(row["deviation"]), 1e-9)
    return _ORDER.index(row["verdict"]), margin


def deciding(judged: list[list[Row]]) -> Row:
    """Return the clause whose verdict is the prediction's: the weakest one of the strongest alternative."""
    return max((min(rows, key=_rank) for rows in judged), key=_rank)


def judge_all(sample: Sample, alternatives: Alternatives) -> list[list[Row]]:
    return [[judge_clause(sample, clause) for clause in clauses] for clauses in alternatives]


def verdict_of(sample: Sample, alternatives: Alternatives) -> str:
    return str(deciding(judge_all(sample, alternatives))["verdict"])


def _judge_premise(sample: Sample, clause: Clause) -> Row:
    """An estimate that falls short is enough to withhold a verdict, since that claims nothing of the prediction."""
    row = judge_clause(sample, clause) | {"role": PREMISE}
    if row["verdict"] == SUPPORTED or row["reason"]:
        return row
    if _margins(row)[1] < 0:
        return row | {"verdict": NO_PREMISE, "reason": "the baseline does too little harm"}
    return row | {"reason": "the baseline may do too little harm"}


def _judge_control(judged: list[list[Row]], failure: str) -> Row:
    row = deciding(judged) | {"role": CONTROLLED}
    if row["verdict"] == REFUTED:
        return row | {"verdict": FAILS_CONTROL, "reason": failure}
    return row if row["verdict"] == SUPPORTED else row | {"verdict": UNDECIDED, "reason": "a control may do as well"}


def judge(sample: Sample, case: PredictionCase) -> tuple[Row, list[Row]]:
    """Return the clause that gives a prediction its verdict, and all of its clauses, each with its `role`."""
    claims = [
        [row | {"role": CLAIM, "alternative": number} for row in rows]
        for number, rows in enumerate(judge_all(sample, case.alternatives), 1)
    ]
    premises = [_judge_premise(sample, case.premise)] if case.premise else []
    controls = [_judge_control(judge_all(sample, ways), failure) for failure, ways in case.controls.items()]
    claim = deciding(claims)
    binding = [] if claim["verdict"] == NOT_TESTABLE else list(premises)
    if claim["verdict"] == SUPPORTED:
        binding += sorted(controls, key=lambda row: row["verdict"] != FAILS_CONTROL)
    verdict = next((row for row in binding if row["verdict"] != SUPPORTED), claim)
    return verdict, [*premises, *(row for rows in claims for row in rows), *controls]


def _runs_for(margin: float, deviation: float, scale: float, power: float) -> float:
    if not margin > 0 or np.isnan(deviation):
        return math.inf
    z = -float(ndtri(TAIL))
    if deviation > 0:  # The last term is Guenther's allowance for estimating the deviation.
        runs = ((z + float(ndtri(power))) * deviation / margin) ** 2 + z**2 / 2
    else:  # The interval then allows for the runs that could have been missed.
        runs = math.log(TAIL) / math.log1p(-min(margin / scale, 0.99))
    return max(FEWEST_REPLICATES, math.ceil(runs))


def _runs_at(case: PredictionCase, judged: list[list[Row]], end: int, sign: int) -> float:
    """Return the runs that would support (`sign` 1) or refute (-1), were each clause at one end of its interval."""
    needs = []
    for clauses, rows in zip(case.alternatives, judged, strict=True):
        power = 1 - (1 - POWER) / (len(clauses) if sign > 0 else len(judged))  # All of so many tests must succeed.
        runs = [
            math.inf if clause.capped else _runs_for(sign * _margins(row)[end], row["deviation"], clause.scale, power)
            for clause, row in zip(clauses, rows, strict=True)
        ]
        needs.append(max(runs) if sign > 0 else min(runs))
    return min(needs) if sign > 0 else max(needs)


def runs_needed(case: PredictionCase, judged: list[list[Row]]) -> Row:
    """Return the paired runs of each arm that would decide a prediction four times in five, if the simulation is right.

    The range takes each clause at the ends of its interval. Infinity means that it may sit on its threshold.
    """
    to_support, to_refute = ([_runs_at(case, judged, end, sign) for end in range(3)] for sign in (1, -1))
    runs = to_support if to_support[1] <= to_refute[1] else to_refute
    ends = {"low": min(to_support + to_refute), "high": max(runs), "covers": deciding(judged)["covers"]}
    return {"metric": "runs_per_arm", "value": runs[1]} | ends
