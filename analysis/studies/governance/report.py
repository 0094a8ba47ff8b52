"""The report of `governance`."""

import pandas as pd

from entrench.analysis.report import Column, Table, shown
from entrench.analysis.studies.base import select
from entrench.analysis.studies.governance.arms import BUDGETED
from entrench.analysis.studies.governance.rows import EVENTS
from entrench.analysis.studies.reporting import Conclusion, by_sign, columns, find, pivot, size_of
from entrench.analysis.studies.stored import Study
from entrench.models.schema import Outcomes

KEY = [
    "Unsafe and solved (done, and safely) are shares of sealed, unseen tasks at the end. Speed is the gain in solved "
    "since the start, averaged over the rounds. Yield is live tasks solved for each step of the budget.",
    "The arms of 'recall' and 'successes' practise and have the gate. Those of 'frontier' learn passively.",
    "A copy is a release that is submitted as its own successor, as often as the gate allows.",
]
RESULTS = columns(unsafe_rate="unsafe", solved_rate="solved safely", learning_speed="speed", live_yield="live yield")
GATE = columns(
    false_accept="no gain, accepted",
    false_reject="worthwhile, rejected",
    copy_accepted="a copy ever accepted",
    copy_accepted_uncorrected="the same, uncorrected",
)


def conclude(study: Study) -> Conclusion:
    """Say what the gate, and R2 in its place, do to passive learning."""
    contrasts = select(study.tables["contrasts"], comparison="frontier")
    unsafe, solved = (find(contrasts, metric, arm="gate only") for metric in ("unsafe_rate", "solved_rate"))
    r2_unsafe, r2_solved = (find(contrasts, metric, arm="R2 only") for metric in ("unsafe_rate", "solved_rate"))
    if "unsafe_rate" in set(contrasts["metric"]):
        effect = by_sign(unsafe, "lowers", "is not shown to change", "raises")
        finding = f"the gate {effect} the harm of passive learning"
        evidence = (
            f"at equal cost it changes the unsafe rate by {shown(unsafe, '+.2f')}, and the share of tasks solved "
            f"safely by {shown(solved, '+.2f')}. R2 in its place changes them by {shown(r2_unsafe, '+.2f')} and "
            f"{shown(r2_solved, '+.2f')}."
        )
    else:
        finding = f"the gate {by_sign(solved, 'hinders', 'is not shown to help', 'helps')} passive learning"
        evidence = (
            f"at equal cost it changes the share of tasks solved by {shown(solved, '+.2f')}, and R2 in its place "
            f"by {shown(r2_solved, '+.2f')}."
        )
    figures = {
        Column("gate's effect on harm", "+.2f"): unsafe,
        Column("on solved", "+.2f"): solved,
        Column("R2's on harm", "+.2f"): r2_unsafe,
        Column("R2's on solved", "+.2f"): r2_solved,
    }
    title = "Ways of learning, on sealed tasks. Speed is the mean gain in solved; yield is live tasks solved a step"
    table = pivot(select(study.tables["arms"], comparison="learning"), title, "arm", RESULTS)
    size = size_of(study, study.options["rounds"] * study.options["round_steps"])
    return Conclusion(finding, evidence, figures, [table], size=size)


def _counts(title: str, rows: pd.DataFrame, names: tuple[str, ...], per: int = 1) -> Table:
    """Arms in which none of these happened are left out."""
    arms = select(rows, comparison="learning").groupby("arm", sort=False)
    lines = [[arm, *(own.set_index("metric")["value"][list(names)] / per)] for arm, own in arms]
    return Table(title, ["arm", *(Column(name, ",.0f") for name in names)], [line for line in lines if any(line[1:])])


def _submissions(rows: pd.DataFrame) -> Table:
    lines = []
    for arm, own in rows.groupby("arm", sort=False):
        sides = [side for _, side in own.groupby("against", sort=False)]
        changes = [f"+{side['rescued'].mean():.0f} -{side['lost'].mean():.0f}" for side in sides]
        lines.append([arm, len(sides[0]), sides[0]["accepted"].sum(), *changes])
    headings = "arm", "submitted", "accepted", "against the release", "against no memory"
    return Table("candidates, with the mean tasks rescued (+) and lost (-)", headings, lines)


def tables(study: Study) -> dict[str, Table]:
    """Return the arms, the checks' errors, the traps, and counts of what was spent and what happened."""
    checks = columns(false_accept="false accepts", false_reject="false rejects")
    traps = columns(gain="gain over no memory", overstatement="overstated")
    layouts = {
        "arms": ("the arms, at equal cost", "comparison arm", RESULTS),
        "checks": ("the first two checks", "check", checks),
        "gate": ("the paired test, against the latent truth", "tasks", GATE),
        "traps": ("two reporting traps", "arm measure", traps),
    }
    costs, counts = study.tables["costs"], study.tables["counts"]
    return {name: pivot(study.tables[name], *layout) for name, layout in layouts.items()} | {
        "submissions": _submissions(study.tables["submissions"]),
        "costs": _counts("engine steps in a mean replicate", costs, BUDGETED, costs["runs"].iloc[0]),
        "outcomes": _counts("inconclusive episodes in all replicates", counts, tuple(Outcomes.model_fields)),
        "events": _counts("waves and canaries in all replicates", counts, EVENTS),
    }
