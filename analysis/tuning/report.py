"""A tuning in plain text."""

from collections.abc import Mapping, Sequence

import pandas as pd

from entrench.analysis.text import paragraphs, table
from entrench.analysis.tuning.tables import BEST, GIVEN, LAST, NONE, R2, SELECTED, Tuning

FAMILIES_NAMED = 6


def _estimate(row: "pd.Series[float]", name: str) -> str:
    if pd.isna(row[name]):
        return "null"
    value, low, high = (f"{row[name + end]:z.3f}" for end in ("", "_low", "_high"))
    return value if row[f"{name}_low"] == row[f"{name}_high"] else f"{value} [{low}, {high}]"


def _section(title: str, sealed: pd.DataFrame, roles: Sequence[str], columns: Mapping[str, str]) -> list[str]:
    shown = {name: heading for name, heading in columns.items() if name in sealed}
    rows = [[role, *(_estimate(sealed.loc[role], name) for name in shown)] for role in roles]  # type: ignore[arg-type]
    return ["", title, *table([["", *shown.values()], *rows])]


def _families(names: Sequence[str]) -> str:
    more = f" and {len(names) - FAMILIES_NAMED} more" if len(names) > FAMILIES_NAMED else ""
    return ", ".join(names[:FAMILIES_NAMED]) + more


def describe_tuning(tuning: Tuning) -> str:
    """Return the selected settings, how they did on the sealed families, and how far validation overstated that."""
    made, facts, sealed = tuning.provenance, tuning.provenance["tuning"], tuning.sealed
    metric, scenario, tried = facts["metric"], made["scenario"], (tuning.frontier["part"] == "development").sum()
    cost = (
        "with no cost counted" if facts["cost"] is None else f"at a cost of at most {facts['cost']:g} points of success"
    )
    parts = [[name, f"{own['replicates']:,}", _families(own["families"])] for name, own in facts["parts"].items()]
    results = {metric: metric, "success_rate": "success_rate", "gain": "gain", "success_change": "change in success"}
    overstated = {
        "validation_gain": "gain on validation",
        "overstated": "less the sealed gain",
        "overstated_by_luck": "less a rerun's gain (luck)",
    }
    whole = {f"whole_{name}": heading for name, heading in results.items()}
    over_r2 = {"gain_over_r2": "gain", "success_change_over_r2": "change in success"}
    lines = [
        f"Tuned {metric} {cost}, against the scenario as given ({scenario['retrieval.policy']}).",
        f"{made['source'].capitalize()}, not measured: {tried} candidates, each run for {scenario['steps']:,} steps.",
        "",
        *table([["part", "replicates", "families"], *parts]),
        "",
        "Candidates:",
        *table([[role, str(sealed.at[role, "settings"])] for role in (R2, LAST, BEST, SELECTED)]),
        *_section("On the sealed families:", sealed, [GIVEN, NONE, R2, LAST, BEST, SELECTED], results),
        *_section(f"The same, against {R2}:", sealed, [SELECTED], over_r2),
        *_section("How far validation overstated the gain:", sealed, [LAST, BEST, SELECTED], overstated),
        *_section("On all families together, as in use. This is not held out:", sealed, [GIVEN, R2, SELECTED], whole),
        *paragraphs(
            "Notes:", [*tuning.notes, "Brackets are 95% intervals over replicates. They hold for these families only."]
        ),
    ]
    return "\n".join(lines)
