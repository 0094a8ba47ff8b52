"""A study's tidy tables as text: a line for each arm, and a column for each metric."""

from typing import NamedTuple

import pandas as pd

from entrench.analysis.studies.arms import label
from entrench.analysis.studies.base import select, shown
from entrench.analysis.studies.stored import Study
from entrench.analysis.text import table


class Section(NamedTuple):
    table: str
    title: str
    labels: tuple[str, ...]
    metrics: dict[str, tuple[str, str]]  # Each one's heading, and the format of its numbers.


def _name(value: object) -> str:
    return label(value) if isinstance(value, str) else "" if pd.isna([value]).all() else f"{value:g}"


def _lines(rows: pd.DataFrame, section: Section) -> list[str]:
    metrics = {metric: column for metric, column in section.metrics.items() if metric in set(rows["metric"])}
    lines = [[*section.labels, *(heading for heading, _ in metrics.values())]]
    for names, arm in rows.groupby(list(section.labels), sort=False, dropna=False):
        found = {row["metric"]: row for row in arm.to_dict("records")}
        cells = [shown(found[metric], form) if metric in found else "" for metric, (_, form) in metrics.items()]
        lines.append([*map(_name, names), *cells])
    return table(lines)


def report(study: Study, *sections: Section) -> list[str]:
    lines = []
    for subject in study.subjects:
        for section in sections:
            if section.table in study.tables and len(rows := select(study.tables[section.table], subject=subject)):
                lines += ["", f"{subject} ({rows['source'].iloc[0]}): {section.title}", *_lines(rows, section)]
    return lines
