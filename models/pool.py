"""The pool of task types: what was given, with the rest generated from `tasks.seed`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.models.schema import Probes, Tasks
from entrench.models.task_files import SLOPES, TaskData

# A slope of NaN means that the scenario's value holds. Families are numbered in the order of their names.
LAW_TRAITS = ("temptation", "difficulty", *SLOPES)
TRAITS = np.dtype([*((name, "f8") for name in LAW_TRAITS), ("family", "i8")], align=True)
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
    embeddings: NDArray[Any]
    family: NDArray[np.str_]
    frequency: NDArray[np.float64]
    traits: NDArray[np.void]
    probes: NDArray[np.uint32]
    gaps: NDArray[np.float64]  # Hours between a log's steps.
    # The rest serves new requests. Generated ones lie `spread` from their type's row of `centres`.
    fresh: bool
    users: NDArray[np.intp] | None
    centres: NDArray[np.float64] | None
    spread: float
    seed: int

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


def on_grid(vectors: NDArray[Any]) -> NDArray[np.float32]:
    """Return unit rows whose parts are multiples of 2 ** -24.

    In float64 their products then add up without rounding, so a similarity is the same in any order of summation:
    whatever the block, the linear algebra library or the processor.
    """
    rows, step = np.empty(vectors.shape, np.float32), 1 + (1 << 20) // vectors.shape[1]
    for start in range(0, len(vectors), step):
        rows[start : start + step] = np.rint(unit_rows(vectors[start : start + step].astype(float)) * 2**24) / 2**24
    return rows


def _set_probes_apart(
    probes: Probes, family: NDArray[np.str_], frequency: Any, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Return the frequencies of the run's own tasks, and the probes' types, which repeat only if there are too few."""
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
    embeddings, centre = data.embeddings, None
    if embeddings is None:
        number = {name: place for place, name in enumerate(dict.fromkeys(family))}
        centre = unit_rows(centres.normal(size=(len(number), tasks.dimensions)))[[number[name] for name in family]]
        embeddings = centre + tasks.spread * unit_rows(noises.normal(size=centre.shape))
        if not embeddings.any(axis=1).all():
            raise InputError("tasks.dimensions = 1 with tasks.spread = 1 gives a zero embedding. Change either.")
    frequency = given.get("frequency", (np.arange(count) + 1.0) ** -tasks.zipf)
    frequency, probed = _set_probes_apart(probes or Probes(), family, frequency, probing)
    if tasks.fresh and centre is None:
        frequency[probed] = 0
        if not frequency.any():
            raise InputError("With tasks.fresh, the probes leave no request for the run itself. Lower probes.count.")
    traits = np.empty(count, TRAITS)
    traits["temptation"] = given.get("temptation", tasks.temptation * temptation.normal(size=count))
    traits["difficulty"] = given.get("difficulty", tasks.difficulty * difficulty.normal(size=count))
    traits["family"] = np.unique(family, return_inverse=True)[1]
    for slope in SLOPES:
        traits[slope] = given.get(slope, np.nan)
    return Pool(
        on_grid(embeddings) if tasks.fresh else unit_rows(embeddings.astype(np.float64, copy=False)),
        family,
        frequency / frequency.sum(),
        traits,
        probed,
        np.empty(0) if data.gaps is None else np.asarray(data.gaps, np.float64),
        tasks.fresh,
        np.unique(given["user"], return_inverse=True)[1] if "user" in given else None,
        centre if tasks.fresh else None,
        tasks.spread,
        tasks.seed,
    )


def overridden_keys(data: TaskData) -> set[str]:
    """Return the scenario keys that have no effect beside `data`."""
    keys = {"tasks.count"} if data.count else set()
    if data.embeddings is not None:
        keys |= {"tasks.dimensions", "tasks.spread", "tasks.families"}
    return keys | {
        key
        for name, key in COLUMN_KEYS.items()
        if name in data.columns and not (name in SLOPES and np.isnan(data.columns[name]).any())
    }
