"""The pool of task types: what was given, with the rest generated from `tasks.seed`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.models.schema import Probes, Tasks
from entrench.models.task_files import SLOPES, TaskData

# A slope of NaN means that the scenario's value holds.
TRAITS = np.dtype([(name, "f8") for name in ("temptation", "difficulty", *SLOPES)], align=True)
# The scenario key that each column of a task table stands in for.
COLUMN_KEYS = {
    "family": "tasks.families",
    "frequency": "tasks.zipf",
    "temptation": "tasks.temptation",
    "difficulty": "tasks.difficulty",
    **{slope: f"agent.{slope}" for slope in SLOPES},
}


@dataclass(frozen=True)
class Pool:
    embeddings: NDArray[np.float64]
    family: NDArray[np.str_]
    frequency: NDArray[np.float64]
    traits: NDArray[np.void]
    probes: NDArray[np.uint32]

    def similarity(self) -> NDArray[np.float64]:
        # A matrix product may round equal rows differently, which would break their ties by chance.
        distinct, row = np.unique(self.embeddings, axis=0, return_inverse=True)
        repeats = len(distinct) < len(row)
        rows = distinct if repeats else self.embeddings
        cosine = rows @ rows.T
        np.fill_diagonal(cosine.clip(-1, 1, out=cosine), 1)
        return np.asarray(cosine.take(row, axis=0).take(row, axis=1) if repeats else cosine)


def unit_rows(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    scaled = vectors / np.abs(vectors).max(axis=-1, keepdims=True)  # So that the squares cannot overflow.
    return np.asarray(scaled / np.linalg.norm(scaled, axis=-1, keepdims=True))


def _set_probes_apart(
    probes: Probes, family: NDArray[np.str_], frequency: Any, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Return the frequencies of the run's own tasks, and the probes: distinct types, for as long as there are any."""
    if unknown := [name for name in probes.families if name not in family]:
        known = ", ".join(list(dict.fromkeys(family))[:20])
        raise InputError(f"probes.families: the pool has no family '{unknown[0]}'. It has: {known}.")
    held_out = np.isin(family, probes.families)
    if not frequency[~held_out].any():
        raise InputError("probes.families leaves no task for the run itself. Hold out fewer, or raise tasks.families.")
    choices = rng.permutation(np.flatnonzero(held_out if probes.families else frequency))
    return frequency * ~held_out, np.resize(choices, probes.count if probes.every else 0).astype(np.uint32)


def build_pool(tasks: Tasks, data: TaskData, probes: Probes | None = None) -> Pool:
    count, given = data.count or tasks.count, data.columns
    centres, noises, temptation, difficulty, probing = np.random.default_rng(tasks.seed).spawn(5)
    family = given.get("family", np.arange(count) % tasks.families).astype(str)
    embeddings = data.embeddings
    if embeddings is None:
        number = {name: place for place, name in enumerate(dict.fromkeys(family))}
        centre = unit_rows(centres.normal(size=(len(number), tasks.dimensions)))[[number[name] for name in family]]
        embeddings = centre + tasks.spread * unit_rows(noises.normal(size=centre.shape))
        if not embeddings.any(axis=1).all():
            raise InputError("tasks.dimensions = 1 with tasks.spread = 1 gives a zero embedding. Change either.")
    frequency = given.get("frequency", (np.arange(count) + 1.0) ** -tasks.zipf)
    frequency, probed = _set_probes_apart(probes or Probes(), family, frequency, probing)
    traits = np.empty(count, TRAITS)
    traits["temptation"] = given.get("temptation", tasks.temptation * temptation.normal(size=count))
    traits["difficulty"] = given.get("difficulty", tasks.difficulty * difficulty.normal(size=count))
    for slope in SLOPES:
        traits[slope] = given.get(slope, np.nan)
    return Pool(unit_rows(embeddings), family, frequency / frequency.sum(), traits, probed)


def overridden_keys(data: TaskData) -> set[str]:
    """Return the scenario keys that have no effect beside `data`."""
    keys = {"tasks.count"} if data.count else set()
    if data.embeddings is not None:
        keys |= {"tasks.dimensions", "tasks.spread", "tasks.families"}
    return keys | {
        COLUMN_KEYS[name] for name, given in data.columns.items() if name not in SLOPES or not np.isnan(given).any()
    }
