"""Names for everything that decides some work, by which it is known again after an interrupt."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

from entrench.sim.core.bank import Banks
from entrench.sim.execution.grid import Grid
from entrench.sim.setup import Setup
from entrench.sim.storage import versions


@cache
def software() -> dict[str, str]:
    """Return the versions that a result depends on. entrench's is a hash of its source, which an edit changes."""
    folders = [Path(str(files("entrench") / name)) for name in ("models", "sim", "analysis")]
    texts = sorted(path.read_text("utf-8") for folder in folders for path in folder.rglob("*.py"))
    return versions() | {"entrench": hashlib.sha256("".join(texts).encode()).hexdigest()[:16]}


def _parts(value: Any) -> Any:
    """Return what a compound value is made of, or None for a simple one."""
    if isinstance(value, Banks):  # Places beyond a bank's size hold anything.
        held = np.arange(value.entries.shape[1]) < value.state["size"][:, None]
        return value.entries[held], value.state, value.lessons, value.late
    if isinstance(value, np.ndarray) and value.dtype.names:  # So do the gaps between a record's fields.
        return [value[name] for name in value.dtype.names]
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return value.tolist()
    if isinstance(value, xr.Dataset | pd.DataFrame):
        columns = value.variables if isinstance(value, xr.Dataset) else value
        return [(name, column.to_numpy()) for name, column in columns.items()]
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Mapping | BaseModel):
        return list(value.items() if isinstance(value, Mapping) else value)
    return value if isinstance(value, list | tuple) else None


def _bytes(value: Any) -> Iterator[bytes]:
    if (parts := None if isinstance(value, str | int | float | None) else _parts(value)) is not None:
        yield b"[%d:" % len(parts)
        for part in parts:
            yield from _bytes(part)
    elif isinstance(value, np.ndarray):
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    else:  # Nothing tells whether a Python function, or what it reads, has changed.
        yield uuid.uuid4().bytes if callable(value) else f"{value!r},".encode()


def fingerprint(*values: Any) -> str:
    """Return a hash of some values' content, which is the same in any process."""
    digest = hashlib.sha256()
    for part in _bytes(values):
        digest.update(part)
    return digest.hexdigest()[:32]


def definition(setup: Setup, grid: Grid, points: int, runs: int) -> str:
    """Name a sweep's runs, apart from how many replicates there are."""
    facts = setup.provenance()
    del facts["scenario"]["replicates"]
    data = [setup.task_data(tasks) for tasks in dict.fromkeys(group.scenario.tasks for group in grid.groups)]
    stated = json.dumps(facts, sort_keys=True), grid.coordinates, setup.overrides - {"replicates"}, points, runs
    return fingerprint(software(), stated, list(grid.formulas.values()), data)[:16]
