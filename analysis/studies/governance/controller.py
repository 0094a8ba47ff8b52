"""The curriculum controller: a pure function from what it may know to what to do next.

It sees counts of live failures and its own budgets. It has no episode to grade, no way to release a draft, and no
knowledge of the confirmation or sealed tasks.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.records import Floats


class Action(Enum):
    ABSTAIN = auto()
    PROPOSE = auto()
    PRACTISE = auto()
    RECONCILE = auto()
    EVALUATE = auto()


class View(NamedTuple):
    failures: int  # Verified, in the last round's live traffic.
    unread: bool  # That traffic has not been made into proposals yet.
    at_barrier: bool  # A wave has run, and is not merged yet.
    changed: bool  # The draft is neither released nor judged.
    steps: int  # What is left of this round's budget, as are `waves`.
    waves: int
    attempts: int | None  # Evaluations left in the whole run. None means that there is no gate.
    wave_cost: int
    evaluation_cost: int


def decide(view: View) -> Action:
    """Return the next action."""
    if view.at_barrier:
        return Action.RECONCILE
    if view.attempts == 0 or view.steps < view.evaluation_cost:
        return Action.ABSTAIN  # Nothing learned now could be released.
    if view.unread:
        return Action.PROPOSE
    if view.failures and view.waves and view.steps >= view.wave_cost + view.evaluation_cost:
        return Action.PRACTISE
    return Action.EVALUATE if view.changed and view.attempts else Action.ABSTAIN


def broad_wave(failures: NDArray[np.int64], branches: int, steps: int) -> NDArray[np.int64]:
    """Return each branch's tasks, as places in `failures`. Tasks come up in proportion to their failures."""
    total = branches * steps
    marks = (np.arange(total) + 0.5) * failures.sum() / total
    return np.asarray(np.searchsorted(np.cumsum(failures), marks)).reshape(steps, branches).T


def deep_wave(failures: NDArray[np.int64], embeddings: Floats, neighbours: int, steps: int) -> NDArray[np.int64]:
    """Return one branch, which goes round the task that failed most and its nearest neighbours."""
    nearness = embeddings @ embeddings[failures.argmax()]
    nearness[failures.argmax()] = np.inf
    return np.resize(np.argsort(-nearness, kind="stable")[: 1 + neighbours], (1, steps))
