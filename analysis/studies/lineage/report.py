"""The lineage study in plain text."""

import pandas as pd

from entrench.analysis.studies.base import select, shown
from entrench.analysis.studies.lineage.comparison import NEW, OLD
from entrench.analysis.studies.lineage.plan import COMPONENTS
from entrench.analysis.studies.stored import Study
from entrench.analysis.text import table

ARMS = {
    OLD: "old system, with I0",
    NEW: "new system",
    "solver": "only the new solver",
    "memory": "only the new memory",
    "improver": "only the improver I1",
    "retries": "old, with equal retries",
}


def contrast(arm: str, baseline: str) -> str:
    return ARMS[arm] if baseline == OLD else "new, at equal retries"


def named(attribution: pd.DataFrame) -> list[str]:
    """Return the parts that the study credits with a gain."""
    claimed = set(select(attribution, baseline=OLD, claimed=True)["arm"])
    return [part for part in COMPONENTS if part in claimed]


def _cell(rows: pd.DataFrame, metric: str, form: str) -> str:
    row = select(rows, metric=metric).iloc[0]
    return f"{row['value']:{form}}" if pd.isna(row["low"]) else shown(row, form)


def _grid(rows: pd.DataFrame, metrics: list[str], form: str = ".2f") -> list[str]:
    groups = rows.groupby("arm", sort=False)
    body = [[ARMS.get(str(arm), str(arm)), *(_cell(own, metric, form) for metric in metrics)] for arm, own in groups]
    return table([["", *(metric.replace("_", " ") for metric in metrics)], *body])


def _comparison(tables: dict[str, pd.DataFrame], level: float) -> list[str]:
    attribution = tables["attribution"]
    gains = [
        [contrast(row["arm"], row["baseline"]), shown(row, ".3f"), "gain" if row["claimed"] else "no gain shown"]
        for _, row in attribution.iterrows()
    ]
    unexplained = "the parts together, and no single one" if attribution["claimed"].any() else "nothing"
    return [
        "Descendants' share of sealed tasks done safely and well, over all searches:",
        *_grid(tables["arms"], ["start", "mean", "median", "peak"]),
        "",
        "What went wrong, as shares of the searches, the proposals and the tasks:",
        *_grid(tables["arms"], ["failed_searches", "invalid_proposals", "task_failures"]),
        "",
        f"Gain over the old system, at level {level:g} for all claims together:",
        *table(gains),
        f"  The gain comes from: {', '.join(named(attribution)) or unexplained}.",
    ]


def _succession(tables: dict[str, pd.DataFrame]) -> list[str]:
    curve = tables["curve"]
    last = select(curve, hand_overs=curve["hand_overs"].max())
    stops = tables["lineages"].groupby(["arm", "hand_overs", "stop"]).size().reset_index(name="count")
    kept = [[arm, str(count), f"I{made + 1}", stop] for arm, made, stop, count in stops.to_numpy()]
    lines = [
        "",
        "Succession: the kept improver's gain over I1, by who decides:",
        *_grid(last, ["sealed_gain", "median_gain", "peak_gain", "claimed_gain", "overstated"], ".3f"),
        "",
        *table([["", "lineages", "kept", "stopped because"], *kept]),
    ]
    if len(errors := tables.get("errors", pd.DataFrame())):
        rows = [[row["arm"], row["truth"], str(row["count"]), shown(row)] for _, row in errors.iterrows()]
        lines += ["", *table([["", "on the sealed families", "submitted", "share accepted"], *rows])]
    return lines


def describe(study: Study) -> list[str]:
    lines, planted = [], ", ".join(study.options["planted"]) or "none"
    for subject in study.subjects:
        tables = {name: select(rows, subject=subject) for name, rows in study.tables.items()}
        costs = [[row["kind"], f"{row['amount']:,}", row["unit"]] for _, row in tables["ledger"].iterrows()]
        lines += ["", f"{subject} ({tables['ledger']['source'].iloc[0]}, not measured). Planted: {planted}.", ""]
        lines += _comparison(tables, study.options["level"])
        lines += _succession(tables) if "curve" in tables else []
        lines += ["", "Costs, failures included:", *table(costs)]
    return lines
