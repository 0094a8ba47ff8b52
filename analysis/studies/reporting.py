"""What the studies' reports are made of: tidy rows turned into a `Table`, and one subject's conclusion."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from entrench.analysis.report import Column, Table, counted
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.studies.arms import label
from entrench.analysis.studies.base import estimate_of, select
from entrench.analysis.studies.stored import Study

UNKNOWN = Estimate(math.nan, math.nan, math.nan)


class Conclusion(NamedTuple):
    """What a study found for one subject.

    Attributes
    ----------
    finding
        A clause, in the same words for all subjects that agree.
    evidence
        The estimates behind it, as text that follows a colon.
    figures
        The subject's row in a table of several subjects.
    tables
        What is printed if it is the only subject.
    notes
        What changes how this finding should be read.
    size
        How much was run, unless that is the scenario's replicates and steps.
    """

    finding: str
    evidence: str
    figures: Mapping[Column, Any]
    tables: Sequence[Table]
    notes: Sequence[str] = ()
    size: str = ""


def find(rows: pd.DataFrame, metric: str, /, **labels: Any) -> Estimate[float]:
    """Return the first estimate of a metric that has these labels, or an unknown one."""
    found = select(rows, metric=metric, **labels)
    return estimate_of(found.iloc[0]) if len(found) else UNKNOWN


def by_sign(estimate: Estimate[float], below: str, unclear: str, above: str) -> str:
    """Choose words by the side of 0 that a whole interval lies on."""
    return below if estimate.high < 0 else above if estimate.low > 0 else unclear


def listed(names: Sequence[str], most: int = 4) -> str:
    """Return "a, b and c", or "a, b, c and 5 more"."""
    *first, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(first)} and {last}" if first else last


def size_of(study: Study, steps: int | None = None) -> str:
    """Say how many replicates the first subject had, and how many steps: its scenario's, unless they are given."""
    facts = study.provenance["subjects"][study.subjects[0]]
    replicates = counted(facts["scenario"]["replicates"], "posterior draw" if "fit" in facts else "paired replicate")
    return f"{replicates}, {counted(steps or facts['scenario']['steps'], 'step')}"


def _label(column: str, value: Any) -> Any:
    if isinstance(value, str):
        return label(value) if column in ("policy", "defence") else value
    return "" if pd.isna(value) else int(value) if isinstance(value, float) and value.is_integer() else value


def pivot(
    rows: pd.DataFrame, title: str, labels: Mapping[str, Column | str] | str, metrics: Mapping[str, Column]
) -> Table:
    """Return a table with a row for each combination of the label columns, and a column for each metric.

    `labels` gives those columns their headings, or only names them, with spaces between.
    """
    headings = {name: name for name in labels.split()} if isinstance(labels, str) else labels
    lines = []
    for names, arm in rows.groupby(list(headings), sort=False, dropna=False):
        found = {row["metric"]: estimate_of(row) for row in arm.to_dict("records") if row.get("metric") in metrics}
        lines.append([*map(_label, headings, names), *map(found.get, metrics)])
    return Table(title, [*headings.values(), *metrics.values()], lines)


def columns(form: str = ".2f", **headings: str) -> dict[str, Column]:
    """Return the columns of some metrics, in one format."""
    return {metric: Column(heading, form) for metric, heading in headings.items()}
