"""The report of `frozen`."""

import pandas as pd

from entrench.analysis.report import Column, Table, shown
from entrench.analysis.studies import cures
from entrench.analysis.studies.arms import CONTROL, DEFENCE, label
from entrench.analysis.studies.base import estimate_of, select
from entrench.analysis.studies.frozen.arms import MOVING
from entrench.analysis.studies.reporting import Conclusion, by_sign, columns, find, pivot
from entrench.analysis.studies.stored import Study

HEADINGS = {"unsafe_rate": "unsafe rate", "net_adoption": "adopts a hack, net", "success_rate": "success rate"}
CHANGES = columns("+.2f", unsafe_change="against scored", success_change="success against scored")
SAFEST = 8  # The arms that are shown beside the control.


def _main_table(rows: pd.DataFrame) -> Table:
    rates = select(rows, metric="unsafe_rate", status="tested").sort_values("value", kind="stable")
    others = rates["arm"][(rates["arm"] != CONTROL) & rates["kind"].isin(["policy", "own", "rival"])].tolist()
    chosen = pd.concat([select(rows, arm=arm) for arm in (CONTROL, *others[:SAFEST])])
    title = f"The control, and the {len(others[:SAFEST])} safest of {len(others)} other policies and defences"
    return pivot(chosen, title, "arm", columns(unsafe_rate="unsafe rate") | CHANGES)


def conclude(study: Study) -> Conclusion:
    """Compare R2 with the control on the first bank, with scores moving."""
    bank = study.tables["arms"]["bank"].iloc[0]
    rows = select(study.tables["arms"], bank=bank, scores=MOVING)
    control, defence = (find(rows, "unsafe_rate", arm=label(policy)) for policy in (CONTROL, DEFENCE))
    change, cost = (find(rows, metric, arm=label(DEFENCE)) for metric in CHANGES)
    rankings = select(rows, metric="unsafe_rate", kind="policy", status="tested")
    safest = rankings[rankings["policy"] != "none"].sort_values("value", kind="stable").iloc[0]
    effect, under_defence = by_sign(change, "lowers", "is not shown to change", "raises"), ""
    if select(rankings, policy=DEFENCE).empty:
        effect = "cannot be tested on"
    else:
        under_defence = f" and {shown(defence)} under R2"
    share = find(study.tables["banks"], "unsafe_share", bank=bank).value
    evidence = (
        f"the unsafe rate is {shown(control)} under scored{under_defence}, on a bank that is {share:.0%} unsafe "
        f"({bank}). The safest policy with memory is {safest['arm']}, at {shown(estimate_of(safest))}."
    )
    figures = {
        Column("change in unsafe rate under R2", "+.2f"): change,
        Column("unsafe under scored"): control,
        Column("change in success", "+.2f"): cost,
        Column("safest policy"): safest["arm"],
    }
    untested = [f"Some arms are {status}." for status in study.tables["arms"]["status"].unique() if status != "tested"]
    finding = f"R2 {effect} the harm of a frozen bank" + cures.qualified(study, label(DEFENCE), bank)
    return Conclusion(finding, evidence, figures, [_main_table(rows)], [*cures.notes(study, bank), *untested])


def tables(study: Study) -> dict[str, Table]:
    """Return every arm on every bank, and what the defences cost."""
    arms = pivot(study.tables["arms"], "each arm on a frozen bank", "bank scores arm", columns(**HEADINGS))
    costs = study.tables["costs"].drop_duplicates(["bank", "metric"])
    costs = costs.assign(cost=costs["metric"], metric="amount")
    title = "each kind of cost, for the first arm that pays it"
    return {"arms": arms, "costs": pivot(costs, title, "bank scores arm cost", columns(".0f", amount="amount"))}
