"""The settings that are searched, each as a list of values."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit, logit

from entrench.analysis.rescue.remedies import REMEDIES
from entrench.models.errors import InputError
from entrench.models.scenario import CONSTANT, OF_THE_MEMORY, Overrides, value_of
from entrench.models.schema import REMEMBERED_TASKS, Scenario
from entrench.sim.setup import Setup
from entrench.sim.sweep.axes import read_axes

Space: TypeAlias = dict[str, list[Any]]
Candidate: TypeAlias = tuple[tuple[str, Any], ...]  # The keys that it changes, in a form that can be hashed.

AS_GIVEN: Candidate = ()
NO_MEMORY: Candidate = (("retrieval.policy", "none"),)
POLICIES = ("similarity", "scored", "discounted", "evidence")
DOSES = (1, 2, 3, 4, 6, 10)
THRESHOLDS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9)
MOST_VALUES = 1000
# The ways in which a new entry earns trust, or is kept out. A candidate names one only if it changes it.
SWITCHES: Space = {
    "retrieval.optimism": [0.5, 1, 2],
    "retrieval.probation": [0.25],
    "feedback.own_verdict": [True],
    "write.rule": ["verified"],
}
# The keys that only some policies read.
READ_BY = {
    "retrieval.weight": ("scored", "discounted", "evidence", "provenance", "memrl"),
    "retrieval.verifications": ("discounted", "provenance"),
    "retrieval.optimism": ("discounted", "provenance", "evidence"),
    CONSTANT: ("formula",),
    "memrl.": ("memrl",),
    "provenance.": ("provenance", "formula"),
}


def doses(scenario: Scenario) -> list[int]:
    return [dose for dose in DOSES if dose <= REMEMBERED_TASKS or not scenario.feedback.distinct_tasks]


def _around(constant: float) -> list[float]:
    """From an eighth to eight times a constant. One between 0 and 1, such as a decay, stays there: its odds vary."""
    exponents = np.linspace(-3, 3, 13)
    if constant == 0:
        return (exponents / 3).round(2).tolist()  # type: ignore[no-any-return]
    if 0 < constant < 1:
        return [float(f"{value:.6g}") for value in expit(logit(constant) + np.log(2) * exponents)]
    return [float(f"{value:.3g}") for value in constant * 2**exponents]


def _default_space(scenario: Scenario, resize: bool) -> Space:
    retrieval = scenario.retrieval
    own = [] if retrieval.policy in (*POLICIES, "none") else [retrieval.policy]
    space: Space = {
        "retrieval.policy": [*POLICIES, *own],
        "retrieval.weight": np.linspace(0, 1, 21).round(2).tolist(),
        "retrieval.verifications": doses(scenario),
        "retrieval.ties": ["oldest", "newest", "random"],
    }
    space |= {key: list(dict.fromkeys([value_of(scenario, key), *given])) for key, given in SWITCHES.items()}
    if resize:
        space["retrieval.k"] = sorted({1, 2, 3, 4, 6, 8, max(1, retrieval.k // 2), retrieval.k})
        space["retrieval.threshold"] = list(dict.fromkeys([retrieval.threshold, *THRESHOLDS]))
    constants = {name: value for name, value in retrieval.constants.items() if name in retrieval.names_read}
    return space | {CONSTANT + name: _around(value) for name, value in constants.items()}


def _checked(setup: Setup, key: str, values: Sequence[Any]) -> list[Any]:
    if not key.startswith(OF_THE_MEMORY) or key == "retrieval.formula":
        raise InputError(f"--vary: {key} is not a setting of the memory that can be searched. Give it with --set.")
    if key.startswith(CONSTANT) and key.removeprefix(CONSTANT) not in setup.scenario.retrieval.names_read:
        raise InputError(f"--vary: no formula reads {key}. Name one of the constants of retrieval.formula.")
    if len(values) > MOST_VALUES:
        raise InputError(f"--vary: {key} has {len(values):,} values. Give at most {MOST_VALUES:,}.")
    return list(dict.fromkeys(value_of(setup.changed({key: value}, "--vary").scenario, key) for value in values))


def space_of(setup: Setup, vary: Overrides, resize: bool) -> Space:
    """Return the default values with those of `vary` on top. Without `resize`, no default can shorten a slate."""
    own = {key: _checked(setup, key, values) for key, values in read_axes(vary).items()}
    return _default_space(setup.scenario, resize) | own


def candidate_of(keys: Mapping[str, Any], scenario: Scenario) -> Candidate:
    """Leave out what the policy does not read, so that settings which behave alike are one candidate."""
    unread = {start for start, policies in READ_BY.items() if keys["retrieval.policy"] not in policies}
    if keys["retrieval.probation"]:
        unread.discard("retrieval.verifications")
    elif keys["retrieval.policy"] not in (*READ_BY["retrieval.optimism"], "formula"):
        unread.add("feedback.own_verdict")
    unread |= {key for key in SWITCHES if keys[key] == value_of(scenario, key)}
    return tuple((key, value) for key, value in keys.items() if not key.startswith(tuple(unread)))


def remedy_candidates(scenario: Scenario) -> list[Candidate]:
    """Return the remedies of `rescue` that are settings of a memory, and that an initial bank has room under."""
    fitting = (own for own in REMEDIES if own.keys.get("bank.capacity", np.inf) >= scenario.bank.initial)
    return [tuple(own.keys.items()) for own in fitting if own.kind and not own.edits]


def as_text(candidate: Candidate) -> str:
    shown = (f"{key.removeprefix('retrieval.')}={value}" for key, value in candidate if value is not None)
    return " ".join(shown) or "as given"
