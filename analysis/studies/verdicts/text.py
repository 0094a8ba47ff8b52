"""The report of `verdicts`."""

import math
import textwrap
from typing import Any

import pandas as pd

from entrench.analysis.studies.base import select, shown
from entrench.analysis.studies.conditions import compare as conditions
from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.verdicts.cases import CLAIMS
from entrench.analysis.studies.verdicts.rules import REFUTED, SUPPORTED
from entrench.analysis.text import WIDTH, table

OVERALL = "overall"
QUESTIONS = {name: f"({name}) {claim}" for name, claim in CLAIMS.items()} | {OVERALL: "What drives the harm"}


def _runs(row: Any) -> str:
    value, low, high = (
        f"{row[name]:,.0f}" if math.isfinite(row[name]) else "any number" for name in ("value", "low", "high")
    )
    if not math.isfinite(row["value"]):
        return "Real runs: no number would decide it, if the estimate is right."
    spread = "" if low == high else f" ({low} to {high})"
    return f"Real runs to decide it: {value}{spread} in each of {row['arms']} arms, of {row['steps']:,} steps."


def _cells(row: Any) -> list[str]:
    setting = f"measured: {row['setting']}" if row["source"] == "measured" else row["setting"]
    estimate = shown(row, ".0f" if "steps" in row["metric"] else ".3f")
    return [f"  {setting}", row["verdict"], f"{row['metric']}: {estimate}, to be {row['side']} {row['threshold']:g}"]


def _headline(question: str, rows: list[Any]) -> str:
    main = rows[0]["verdict"]
    opposed = {SUPPORTED, REFUTED} <= {row["verdict"] for row in rows} and main in (SUPPORTED, REFUTED)
    return f"{question}: {main.upper()}{', but not in every setting' * opposed}"


def _verdict_lines(study: Study, subject: str) -> list[str]:
    lines, verdicts = [], select(study.tables["verdicts"], subject=subject)
    for name, question in QUESTIONS.items():
        rows = select(verdicts, prediction=name).to_dict("records")
        lines += textwrap.wrap(_headline(question, rows), WIDTH, initial_indent="  ", subsequent_indent="      ")
        for line, row in zip(table([_cells(row) for row in rows]), rows, strict=True):
            lines += [line, f"      ({row['reason']})"][: 1 + bool(row["reason"])]
        if "runs" in study.tables:
            needed = select(study.tables["runs"], subject=subject, prediction=name)
            lines += [f"    {_runs(row)}" for row in needed.to_dict("records")]
    return lines


def _map_lines(cells: pd.DataFrame) -> list[str]:
    first, rows = cells.iloc[0], []
    for name, own in cells.groupby("prediction", sort=False):
        counts = own["verdict"].value_counts()
        rows.append([str(name), ", ".join(f"{verdict} in {count}" for verdict, count in counts.items())])
    return ["", f"  Cells of the map over {first['across']} and {first['up']}:", *(f"  {line}" for line in table(rows))]


def _agreement_lines(study: Study) -> list[str]:
    main = select(study.tables["verdicts"], main=True, source="calibrated")
    rows = [["", *main["subject"].unique(), ""]]
    for row in study.tables["agreement"].to_dict("records"):
        rows.append([row["prediction"], *select(main, prediction=row["prediction"])["verdict"], row["agreement"]])
    return ["", "Whether the fits agree (calibrated)", *table(rows)]


def describe(study: Study) -> list[str]:
    lines = []
    for subject in study.subjects:
        source = study.provenance["subjects"][subject]["source"]
        lines += ["", f"{subject} ({source}). The first setting gives the verdict, by the clause shown."]
        lines += _verdict_lines(study, subject)
        if "map" in study.tables:
            lines += _map_lines(select(study.tables["map"], subject=subject))
    return lines + (_agreement_lines(study) if "agreement" in study.tables else []) + conditions.describe(study)
