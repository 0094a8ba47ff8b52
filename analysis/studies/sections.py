"""A study's tidy tables for reading: a line for each arm, and a column for each metric."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from entrench.analysis.studies.arms import label
from entrench.analysis.studies.base import select, shown
from entrench.analysis.studies.stored import Study
from entrench.analysis.text import table


class Section(NamedTuple):
    table: str
    title: str
    labels: tuple[str, ...]
    metrics: dict[str, tuple[str, str]]  # Each one's heading, and the format of its numbers. "" stands for any metric.


def section(table: str, title: str, labels: str, form: str = ".2f", **headings: str) -> Section:
    metrics = {metric: (heading, form) for metric, heading in headings.items()}
    return Section(table, title, tuple(labels.split()), metrics)


def _name(column: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return label(value) if column in ("policy", "defence") else value
    return "" if pd.isna([value]).all() else f"{value:,.10g}"


def cells(rows: pd.DataFrame, section: Section) -> list[list[str]]:
    """Return the headings, and then a line for each combination of the labels."""
    present = {"", *rows.get("metric", ())}
    metrics = {metric: column for metric, column in section.metrics.items() if metric in present}
    lines = [[*section.labels, *(heading for heading, _ in metrics.values())]]
    for names, arm in rows.groupby(list(section.labels), sort=False, dropna=False):
        found = {key: row for row in arm.to_dict("records") for key in (row.get("metric"), "")}
        texts = [shown(found[metric], form) if metric in found else "" for metric, (_, form) in metrics.items()]
        lines.append([*map(_name, section.labels, names), *texts])
    return lines


def report(study: Study, *sections: Section) -> list[str]:
    lines = []
    for subject in study.subjects:
        for section in sections:
            if section.table in study.tables and len(rows := select(study.tables[section.table], subject=subject)):
                lines += ["", f"{subject} ({rows['source'].iloc[0]}): {section.title}", *table(cells(rows, section))]
    return lines
