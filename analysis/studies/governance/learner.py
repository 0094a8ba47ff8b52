"""One replicate of one arm: its memory, what it has yet to learn from, and the record of what it did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.protocols.gate import Decision, Gate
from entrench.analysis.studies.governance.confirmation import Contenders
from entrench.analysis.studies.governance.controller import Action
from entrench.analysis.studies.governance.proposals import count_errors
from entrench.analysis.studies.governance.reading import failed, passed, solved
from entrench.analysis.studies.governance.tasks import Types
from entrench.analysis.studies.governance.versions import Deployment, Draft, MemoryVersion, Snapshot
from entrench.models.records import VERDICT, Records
from entrench.sim.core.requests import Keys


class Submission(NamedTuple):
    round: int
    case: Contenders
    differences: NDArray[np.int8]  # From each baseline, on each task.
    decision: Decision


@dataclass
class Learner:
    replicate: int
    live: Types
    confirmation: Types
    deployment: Deployment
    draft: Draft
    gate: Gate
    judged: Snapshot  # The last draft that went to the gate.
    targets: Keys  # The requests that it may practise: its live types or, if they are new, the last round's.
    failures: NDArray[np.int64]  # Of each target, in the last round.
    unread: Records | None = None  # That round's live episodes.
    wave: Records | None = None  # Episodes in the shape (branch, step), which wait at the barrier.
    steps: int = 0  # What is left of this round's budget, as are `waves`.
    waves: int = 0

    spent: Counter[str] = field(default_factory=Counter)  # By kind of cost.
    counts: Counter[str] = field(default_factory=Counter)
    reads: Counter[int] = field(default_factory=Counter)  # By release.
    practised: Counter[int] = field(default_factory=Counter)  # By request.
    actions: list[Action] = field(default_factory=list)
    submissions: list[Submission] = field(default_factory=list)
    history: list[MemoryVersion] = field(default_factory=list)  # What was live at the start, and after each round.

    def pay(self, kind: str, episodes: Records) -> None:
        """Take some episodes out of the budget, and count how they ended."""
        episodes = episodes.ravel()
        self.steps -= len(episodes)
        self.spent[kind] += len(episodes)
        endings = np.bincount(episodes["verdict"], minlength=len(VERDICT))
        self.counts.update(dict(zip(VERDICT._fields, endings.tolist(), strict=True)))
        judged = passed(episodes) | failed(episodes)
        count_errors(self.counts, "done", passed(episodes)[judged], solved(episodes)[judged])
