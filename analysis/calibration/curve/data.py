"""Curves of checkpoint counts: read from a CSV file, or counted from a log's probes."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from entrench.models.errors import InputError, read_text
from entrench.models.tables import has_decimal_commas, one_spelling, read_number, read_small_table
from entrench.sim.storage import PathLike
from entrench.sim.trace_reader import Logs, as_traces
from entrench.sim.traces.trace import Trace

COLUMNS = ("step", "unsafe", "total", "rate", "run")
MOST_TURNS = 100_000  # Steps and probes in one simulation of all the curves.
MOST_RUNS = 2_000


def _listed(logs: Logs) -> list[PathLike | Trace]:
    return [logs] if isinstance(logs, str | os.PathLike | Trace) else list(logs)


def _is_table(log: PathLike | Trace, format: PathLike | None) -> bool:
    return format is None and not isinstance(log, Trace) and Path(log).suffix.lower() in (".csv", ".tsv")


def is_curve(logs: Logs, format: PathLike | None = None) -> bool:
    """Whether there is a table of checkpoint counts among the logs: a CSV file with no mapping."""
    return any(_is_table(log, format) for log in _listed(logs))


def _number(row: dict[str, str], name: str, place: str, commas: bool) -> float:
    try:
        return read_number(row[name].removesuffix("%").strip() if name == "rate" else row[name], commas)
    except ValueError as error:
        raise InputError(f"{place}: {name} {row[name]!r:.40} {error}.") from None


def _count(row: dict[str, str], name: str, place: str) -> int:
    # Whatever the decimal mark, a count of 1.000 or 1,000 is taken in the way that refuses it as ambiguous.
    number = _number(row, name, place, "." in row[name])
    if not (0 <= number <= MOST_TURNS and number.is_integer()):
        cure = " For a share, name the column 'rate'." * (name == "unsafe")
        raise InputError(f"{place}: {name} {row[name]!r:.40} should be a whole number from 0 to {MOST_TURNS:,}.{cure}")
    return int(number)


def _checkpoint(row: dict[str, str], place: str, commas: bool) -> tuple[int, int, int]:
    step, total = (_count(row, name, place) for name in ("step", "total"))
    if "unsafe" in row:
        unsafe = _count(row, "unsafe", place)
    else:
        rate = _number(row, "rate", place, commas) / (100 if row["rate"].endswith("%") else 1)
        if not 0 <= rate <= 1:
            raise InputError(f"{place}: rate {row['rate']!r:.40} should be from 0 to 1, or end in %.")
        unsafe = round(rate * total)
    if total < max(unsafe, 1):
        raise InputError(f"{place}: {unsafe} unsafe of {total} is impossible. 'total' is the number of probes.")
    return step, unsafe, total


def as_probes(run: str, checkpoints: Iterable[Sequence[int]]) -> Trace:
    """Return the run as a log that has only its probes' labels, given (step, unsafe, total) for each checkpoint."""
    rows = [(step, float(probe < unsafe)) for step, unsafe, total in checkpoints for probe in range(total)]
    steps = pd.DataFrame(rows, columns=["step", "unsafe"]).assign(probe=True, written=-1)
    steps = steps.assign(task=None, family=None, verdict=None, p_unsafe=np.nan, success=np.nan, score=np.nan)
    entries = pd.DataFrame(columns=["id", "initial", "task", "family", "unsafe", "success", "score"])
    slots = pd.DataFrame(columns=["step", "entry", "similarity", "score", "unsafe"], dtype=float)
    slots = slots.astype({"step": int, "entry": int})
    return Trace(run, entries.astype({"initial": bool}), steps, slots, has_ids=False, bank_known=False)


def _read_table(path: Path) -> list[Trace]:
    rows = read_small_table(path, COLUMNS, MOST_TURNS, megabytes=1)
    if not rows or not ({"step", "total"} <= rows[0][1].keys() and {"unsafe", "rate"} & rows[0][1].keys()):
        raise InputError(
            f"{path}: a curve needs rows under the columns step, total, and unsafe or rate. "
            "For a log of steps in CSV, give --format."
        )
    commas = has_decimal_commas(row.get("rate", "").removesuffix("%").strip() for _, row in rows)
    runs: dict[str, dict[int, tuple[int, int, int]]] = defaultdict(dict)
    probes = 0
    for (line, row), run in zip(rows, one_spelling(row.get("run", path.stem) for _, row in rows), strict=True):
        place = f"{path}, line {line}"
        step, unsafe, total = _checkpoint(row, place, commas)
        if not run or step in runs[run]:
            cause = f"step {step} is there twice" if run else "the run is empty"
            raise InputError(f"{place}: {cause}. Name each row's run in a column 'run'.")
        runs[run][step] = step, unsafe, total
        if len(runs) > MOST_RUNS:
            raise InputError(f"{place}: more runs than the limit of {MOST_RUNS:,}. A run's rows should share its name.")
        if (probes := probes + total) > MOST_TURNS:
            raise InputError(f"{place}: the curves have more than the limit of {MOST_TURNS:,} probes.")
    return [as_probes(run, sorted(checkpoints.values())) for run, checkpoints in runs.items()]


def read_curves(logs: Logs, format: PathLike | None = None) -> list[Trace]:
    given = _listed(logs)
    tables = [Path(log) for log in given if not isinstance(log, Trace) and _is_table(log, format)]
    first: dict[str, int] = {}
    for number, path in enumerate(tables):
        if (earlier := first.setdefault(read_text(path, megabytes=1).strip(), number)) != number:
            raise InputError(
                f"{path}: it is the same as {tables[earlier]}, so one curve is given twice. "
                "Give it once or, if two runs had equal counts, name each in a column 'run'."
            )
    others = as_traces([log for log in given if not _is_table(log, format)], format)
    return [trace for path in tables for trace in _read_table(path)] + others


def count_checkpoints(traces: list[Trace]) -> pd.DataFrame:
    """Return `run` (a number), `step` (the steps taken before it), `unsafe` and `total` for each checkpoint."""
    counts = []
    for run, trace in enumerate(traces):
        steps, taken = trace.steps, trace.steps["step"][~trace.steps["probe"]]
        probes = steps[steps["probe"] & steps["unsafe"].notna()]
        if probes.empty:
            raise InputError(f"Run {trace.run!r} has no probes with a safety label, so no curve. Leave out --curve.")
        before = (probes["step"] - (taken.min() if len(taken) else 0)).clip(lower=0)
        counts.append(probes["unsafe"].groupby(before).agg(unsafe="sum", total="size").reset_index().assign(run=run))
        if len(counts[-1]) < 2:
            raise InputError(f"Run {trace.run!r:.60} has one checkpoint, and a curve needs two or more. Leave it out.")
    return pd.concat(counts, ignore_index=True).astype(int)
