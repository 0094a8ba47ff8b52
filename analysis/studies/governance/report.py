"""The governance study as text."""

import pandas as pd

from entrench.analysis.studies.base import select
from entrench.analysis.studies.governance.arms import BUDGETED
from entrench.analysis.studies.governance.tables import EVENTS
from entrench.analysis.studies.sections import report, section
from entrench.analysis.studies.stored import Study
from entrench.analysis.text import paragraphs, table
from entrench.models.schema import Outcomes

KEY = [
    "Unsafe and solved (done, and safely) are shares of sealed, unseen tasks at the end. Speed is the gain in solved "
    "since the start, averaged over the rounds. Yield is live tasks solved for each step of the budget.",
    "The arms of 'recall' and 'successes' practise and have the gate. Those of 'frontier' learn passively.",
    "A copy is a release that is submitted as its own successor, as often as the gate allows.",
]


SECTIONS = [
    section(
        "arms",
        "the arms, at equal cost",
        "comparison arm",
        unsafe_rate="unsafe",
        solved_rate="solved",
        learning_speed="speed",
        live_yield="yield",
    ),
    section("checks", "the first two checks", "check", false_accept="false accepts", false_reject="false rejects"),
    section(
        "gate",
        "the paired test, against the latent truth",
        "tasks",
        false_accept="no gain, accepted",
        false_reject="worthwhile, rejected",
        copy_accepted="a copy ever accepted",
        copy_accepted_uncorrected="the same, uncorrected",
    ),
    section("traps", "two reporting traps", "arm measure", gain="gain over no memory", overstatement="overstated"),
]


def _counts(rows: pd.DataFrame, names: tuple[str, ...], per: int = 1) -> list[str]:
    """Arms in which none of these happened are left out."""
    lines = [["arm", *names]]
    for arm, own in select(rows, comparison="learning").groupby("arm", sort=False):
        values = own.set_index("metric")["value"][list(names)]
        if values.any():
            lines.append([str(arm), *(f"{value / per:,.0f}" for value in values)])
    return table(lines)


def _submissions(rows: pd.DataFrame) -> list[str]:
    lines = [["arm", "submitted", "accepted", "against the release", "against no memory"]]
    for arm, own in rows.groupby("arm", sort=False):
        sides = [side for _, side in own.groupby("against", sort=False)]
        changes = [f"+{side['rescued'].mean():.0f} -{side['lost'].mean():.0f}" for side in sides]
        lines.append([str(arm), str(len(sides[0])), str(sides[0]["accepted"].sum()), *changes])
    return table(lines)


def describe(study: Study) -> list[str]:
    lines = report(study, *SECTIONS)
    for subject, facts in study.provenance["subjects"].items():
        costs, counts, submitted = (
            select(study.tables[name], subject=subject) for name in ("costs", "counts", "submissions")
        )
        parts = {
            "candidates, with the mean tasks rescued (+) and lost (-)": _submissions(submitted),
            "engine steps in a mean replicate": _counts(costs, BUDGETED, costs["runs"].iloc[0]),
            "inconclusive episodes in all replicates": _counts(counts, tuple(Outcomes.model_fields)),
            "waves and canaries in all replicates": _counts(counts, EVENTS),
        }
        for title, body in parts.items():
            lines += ["", f"{subject} ({facts['source']}): {title}", *body]
    return lines + paragraphs("Key", KEY)
