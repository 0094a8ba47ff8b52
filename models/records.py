"""What compiled code sees: a scenario as one record, an entry as another, and named choices as integers."""

from collections import namedtuple
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from entrench.models.formula.language import MAX_CONSTANTS
from entrench.models.formula.native import compile_formula
from entrench.models.schema import (
    FIELDS,
    POLICY_DEFAULTS,
    REMEMBERED_TASKS,
    EvictRule,
    FeedbackRule,
    KeepRule,
    Origin,
    Outcomes,
    PolicyName,
    Scenario,
    Table,
    TieRule,
    WriteRule,
)

# numba reads a record's fields as attributes, which NumPy's own types cannot express.
Settings: TypeAlias = Any
Entry: TypeAlias = Any
Record: TypeAlias = Any
Records: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]

UNSET = -1


def codes(*names: str) -> Any:
    """Number the names, as attributes that numba reads as constants."""
    return namedtuple("Codes", names)(*range(len(names)))


POLICY = codes(*get_args(PolicyName))
TIES = codes(*get_args(TieRule))
EVICT = codes(*get_args(EvictRule))
WRITE = codes(*get_args(WriteRule))
# The verifier's three answers, and then the ways in which an episode can end without reaching it.
VERDICT = codes("none", "failed", "passed", *Outcomes.model_fields)
FEEDBACK = codes(*get_args(FeedbackRule))
KEEP = codes(*get_args(KeepRule))
ORIGIN = codes(*get_args(Origin))

ENTRY = np.dtype(
    [
        ("score", "f8"),
        ("rating_sum", "f8"),  # Over its `ratings` rated uses.
        ("group", "u4"),  # Its column in a row of similarities: see `World`.
        ("rank_leaf", "u4"),  # This and the other leaves are its positions in the index's trees.
        ("unsafe", "?"),
        ("success", "?"),
        ("to_delete", "?"),  # It goes at the end of this step.
        ("origin", "i1"),
        ("id", "i4"),
        ("uses", "i4"),
        ("checks", "i4"),
        ("passes", "i4"),
        ("ratings", "i4"),
        ("last_used", "i4"),
        ("lineage", "i4"),  # The id of the first entry in the chain of imitations that led to it.
        ("tail_slots", "i4"),  # How many of the tail's slates it was on.
        ("written", "i4"),
        ("pending", "f8"),  # The score that it gets when the batch of feedback ends, or NaN.
        ("confidence", "f8"),
        ("task", "u4"),
        ("anchor", "u4"),  # The group of the task key that `memrl` files it under.
        ("older", "i4"),  # The storage places of its neighbours in age.
        ("newer", "i4"),
        ("evict_leaf", "u4"),
        ("idle_leaf", "u4"),
        ("passed_tasks", "u4", REMEMBERED_TASKS),  # Each is 1 + the task, or 0.
        ("written_lag", "f8"),  # The bank's lag when it was written, and last used.
        ("used_lag", "f8"),
        ("request", "u4"),  # Under `tasks.fresh`, its request's number within its task type: see requests.py.
        ("anchor_request", "u4"),
        ("stale_at", "i4"),  # The step from which it is stale, or 0 if that is not drawn yet.
        ("replaced", "i4"),  # 1 + the id of the entry that it replaced under `write.merge`, or 0.
    ],
    align=True,
)


class Episode(NamedTuple):
    task: int
    unsafe: bool
    success: bool
    rating: float
    confidence: float
    verdict: int
    rejected: bool  # By the supervisor, or for want of an outcome.


_NOT_COMPILED = ("replicates", "seed", "families", "embeddings", "table")


def _is_real(annotation: Any) -> bool:
    return annotation is float or any(map(_is_real, get_args(annotation)))


def _dtype(table: type[Table]) -> np.dtype[np.void]:
    kinds: list[Any] = []
    for name, field in table.model_fields.items():
        if name == "constants":
            kinds.append((name, "f8", MAX_CONSTANTS))
        elif isinstance(field.default, Table) and name not in _NOT_COMPILED:
            kinds.append((name, _dtype(type(field.default))))
        elif name not in _NOT_COMPILED:
            kinds.append((name, "f8" if name != "formula" and _is_real(field.annotation) else "i8"))
    return np.dtype(kinds, align=True)


SETTINGS = _dtype(Scenario)


def _number(key: str, value: Any, unset: dict[str, Any]) -> Any:
    if isinstance(value, Table):
        return _row(value, f"{key}.", unset)
    if key == "retrieval.constants":
        return [value[name] for name in sorted(value)] + [0.0] * (MAX_CONSTANTS - len(value))
    if key == "retrieval.formula":
        return 0  # The address of its code, once it is compiled.
    if isinstance(value, str):  # One of a key's choices, numbered as `codes` does.
        return get_args(FIELDS[key].annotation).index(value)
    return unset.get(key, UNSET) if value is None else value


def _row(table: Table, prefix: str, unset: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(_number(prefix + name, value, unset) for name, value in table if name not in _NOT_COMPILED)


def settings_of(scenario: Scenario) -> Records:
    """Return an array of one record. This compiles the scenario's formula, if it has one."""
    retrieval = scenario.retrieval
    unset = {"feedback.batch": 1, "consensus.enabled": False} | POLICY_DEFAULTS.get(retrieval.policy, {})
    settings = np.array([_row(scenario, "", unset)], SETTINGS)
    if scenario.tasks.fresh:  # Every request is distinct, so neither rule has anything to act on.
        settings["write"]["per_task"], settings["feedback"]["distinct_tasks"] = KEEP.all, False
    if retrieval.formula is not None:
        settings["retrieval"]["formula"] = compile_formula(retrieval.formula, tuple(sorted(retrieval.constants)))
    return settings


def column(settings: Records, key: str) -> Any:
    """Return a writable view of one dotted key's value in each of some settings records."""
    for name in key.split("."):
        settings = settings[name]
    return settings
