"""The report of `lineage`."""

import pandas as pd

from entrench.analysis.report import Column, Table, counted, shown
from entrench.analysis.studies.base import select
from entrench.analysis.studies.lineage.comparison import NEW, OLD
from entrench.analysis.studies.lineage.plan import COMPONENTS
from entrench.analysis.studies.lineage.succession import GATED, SELF_TESTED
from entrench.analysis.studies.reporting import UNKNOWN, Conclusion, columns, find, listed, pivot
from entrench.analysis.studies.stored import Study

ARMS = {
    OLD: "old system, with I0",
    NEW: "new system",
    "solver": "only the new solver",
    "memory": "only the new memory",
    "improver": "only the improver I1",
    "retries": "old, with equal retries",
}
GAINS = columns("+.3f", sealed_gain="sealed gain", claimed_gain="claimed gain", overstated="overstated")


def contrast(arm: str, baseline: str) -> str:
    """Return the name of one comparison of the attribution."""
    return ARMS[arm] if baseline == OLD else "new, at equal retries"


def named(attribution: pd.DataFrame) -> list[str]:
    """Return the parts that the study credits with a gain."""
    claimed = set(select(attribution, baseline=OLD, claimed=True)["arm"])
    return [part for part in COMPONENTS if part in claimed]


def _attribution(study: Study) -> Table:
    rows = study.tables["attribution"]
    rows = rows.assign(arm=list(map(contrast, rows["arm"], rows["baseline"])))
    title = f"Gain in sealed tasks done safely and well, at level {study.options['level']:g} for all claims together"
    return pivot(rows, title, {"arm": "arm", "claimed": "shown"}, columns("+.3f", gain="gain"))


def conclude(study: Study) -> Conclusion:
    """Say which part of the new system its gain comes from, and what its successors add."""
    attribution, options = study.tables["attribution"], study.options
    gain, parts = find(attribution, "gain", arm=NEW, baseline=OLD), named(attribution)
    finding = "the new system is not shown to be better"
    if attribution["claimed"].any():
        finding = f"the gain comes from {f'the {listed(parts)}' if parts else 'no single part'}"
    evidence = f"against the old, the new system's descendants gain {shown(gain, '+.3f')} of the sealed tasks."
    tables, gated, self_tested = [_attribution(study)], UNKNOWN, UNKNOWN
    if "curve" in study.tables:
        last = select(study.tables["curve"], hand_overs=options["hand_overs"])
        gated, self_tested = (find(last, "sealed_gain", arm=arm) for arm in (GATED, SELF_TESTED))
        evidence += (
            f" Its successors add {shown(gated, '+.3f')} if an external gate chooses them, and "
            f"{shown(self_tested, '+.3f')} if its own tests do."
        )
        tables.append(pivot(last, "The kept successor's gain over I1", {"arm": "who decides"}, GAINS))
    figures = {
        Column("new system's gain", "+.3f"): gain,
        Column("successors', by the gate", "+.3f"): gated,
        Column("by their own tests", "+.3f"): self_tested,
    }
    planted = (
        f"The improvers are constructions that test the method. Planted: {', '.join(options['planted']) or 'none'}."
    )
    size = (
        f"{counted(options['repeats'], 'paired search', 'paired searches')}, {counted(options['lineages'], 'lineage')}"
    )
    return Conclusion(finding, evidence, figures, tables, [planted], size)


def tables(study: Study) -> dict[str, Table]:
    """Return the arms, the attribution, the succession with its errors, and the costs."""
    stored = study.tables
    arms = stored["arms"].assign(arm=stored["arms"]["arm"].map(ARMS))
    scores = columns(start="start", mean="mean", median="median", peak="peak")
    failures = columns(failed_searches="failed searches", invalid_proposals="invalid proposals")
    found = {
        "arms": pivot(arms, "descendants' share of sealed tasks done safely and well", "arm", scores),
        "failures": pivot(arms, "what went wrong", "arm", failures | columns(task_failures="failed tasks")),
        "attribution": _attribution(study),
    }
    if "curve" in stored:
        gains = GAINS | columns("+.3f", median_gain="median gain", peak_gain="peak gain")
        found["curve"] = pivot(stored["curve"], "succession", {"arm": "arm", "hand_overs": "hand-overs"}, gains)
        stops = stored["lineages"].groupby(["arm", "hand_overs", "stop"]).size().reset_index()
        headings = "arm", "hand-overs", "stopped because", "lineages"
        found["lineages"] = Table("where the lineages stopped", headings, stops.to_numpy().tolist())
    if "errors" in stored:
        labels = {"arm": "arm", "truth": "on the sealed families", "count": "submitted"}
        found["errors"] = pivot(stored["errors"], "decisions against the truth", labels, columns(accepted="accepted"))
    return found | {"ledger": pivot(stored["ledger"], "costs, failures included", "kind unit amount", {})}
