"""A name for everything that decides a sweep's runs, apart from how many replicates there are."""

import hashlib
import json
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from entrench import models, sim
from entrench.sim.execution.grid import Grid
from entrench.sim.setup import Setup
from entrench.sim.storage import versions


@cache
def software() -> dict[str, str]:
    """Return the versions that a result depends on. entrench's is a hash of its source, which an edit changes."""
    paths = [path for package in (models, sim) for path in Path(package.__path__[0]).rglob("*.py")]
    texts = sorted(path.read_text("utf-8") for path in paths)
    return versions() | {"entrench": hashlib.sha256("".join(texts).encode()).hexdigest()[:16]}


def definition(setup: Setup, grid: Grid, points: int, runs: int) -> str:
    if any(callable(formula) for formula, _ in grid.formulas.values()):
        return uuid.uuid4().hex[:16]  # Nothing tells whether a Python function, or what it reads, has changed.
    facts = setup.provenance()
    del facts["scenario"]["replicates"]
    stated = software(), facts, list(grid.coordinates.items()), sorted(setup.overrides - {"replicates"}), points, runs
    digest = hashlib.sha256(json.dumps(stated, sort_keys=True).encode())
    for tasks in dict.fromkeys(group.scenario.tasks for group in grid.groups):
        data = setup.task_data(tasks)
        arrays: dict[str, Any] = {"embeddings": data.embeddings, "gaps": data.gaps, **data.columns}
        for name, array in arrays.items():
            if array is not None:
                digest.update(
                    name.encode()
                    + (repr(array.tolist()).encode() if name in ("family", "user") else np.asarray(array).tobytes())
                )
    return digest.hexdigest()[:16]
