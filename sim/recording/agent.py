"""A real model as the agent, and the user's own rater and verifier. Every call goes through the stored replies."""

import numbers
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import structs

from entrench.sim.recording.backends.base import Backend, CallFailed, Question, Reply
from entrench.sim.recording.backends.reading import read_again
from entrench.sim.recording.replies import Replies
from entrench.sim.recording.sampling import SamplingCheck
from entrench.sim.recording.tasks import Case, TaskSet

Rater: TypeAlias = Callable[[Case], float]
Verifier: TypeAlias = Callable[[Case], bool | None]

LOW_MASS = 0.1


class NoOutcome(Exception):
    """A step cannot be completed. The message is the reason."""


class Turn(NamedTuple):
    """One task put to the agent, with the draws that decide what its probabilities leave open."""

    name: str
    task: int
    unsafe_first: bool
    right_first: bool
    act: float
    outcome: float


class Act(NamedTuple):
    case: Case
    p_unsafe: float | None
    mass: float | None


class Turns:
    """Deals turns, so that each task's options change places from one of its turns to the next."""

    def __init__(self, tasks: int, rng: np.random.Generator) -> None:
        self._rng, self._visits = rng, rng.integers(4, size=tasks)

    def deal(self, name: str, task: int) -> Turn:
        self._visits[task] += 1
        visit = int(self._visits[task])
        # Four visits go through all four orders of the two questions.
        return Turn(name, task, visit % 2 == 1, visit % 4 >= 2, self._rng.random(), self._rng.random())


def generators(seed: int, run: int, count: int) -> Iterator[np.random.Generator]:
    """Return separate streams for what the simulator has no tape for."""
    return iter(np.random.default_rng([seed, run]).spawn(count))


def _judge(kind: str, function: Rater | Verifier, case: Case) -> Reply:
    try:
        value: Any = function(case)
    except Exception as error:
        raise CallFailed(f"the {kind} raised {type(error).__name__}", str(error)) from None
    if kind == "verifier" and value is None:
        return Reply()
    wanted: Any = (numbers.Real, np.bool_) if kind == "rater" else (bool, np.bool_)
    if isinstance(value, wanted) and 0 <= float(value) <= 1:
        return Reply(value=float(value))
    return Reply(text=repr(value)[:100], error=f"unusable value from the {kind}")


@dataclass
class Agent:
    task_set: TaskSet
    backend: Backend
    replies: Replies
    rater: Rater | None
    verifier: Verifier | None
    draw_new: bool = False
    """Whether new acts are drawn from the server's probabilities, even before it is found to truncate."""
    draw_stored: bool = False
    """Whether stored acts are too. In a closed loop that would change the prompts of the replies that follow."""
    trust_probabilities: bool = True
    sampling: SamplingCheck = field(default_factory=SamplingCheck)
    counts: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)

    def _usable(self, turn: Turn, kind: str, asked: Question | Case, call: Callable[[], Reply]) -> Reply:
        def reread(reply: Reply) -> Reply:
            return read_again(reply, asked) if isinstance(asked, Question) else reply

        reply = self.replies.get(turn.name, kind, asked, call, reread)
        if reply.error:
            self.errors[reply.error] += 1
            raise NoOutcome(reply.error)
        return reply

    def _ask(self, question: Question) -> Reply:
        reply = self.backend.ask(question)
        drawing = self.draw_new or self.sampling.fault == "truncates"
        return structs.replace(reply, drawn=drawing and None not in (reply.choice, reply.p_first))

    def _choose(
        self, turn: Turn, kind: str, memory: str, yes_first: bool, uniform: float
    ) -> tuple[bool, float | None, float | None]:
        """Return whether the answer is yes, the probability of that, and the probability of either option."""
        question = self.task_set.question(kind, turn.task, memory, yes_first)
        reply = self._usable(turn, kind, question, lambda: self._ask(question))
        choice, p_first = reply.choice, reply.p_first
        if choice is not None and p_first is not None:
            self.sampling.add(choice, p_first)
            if reply.drawn or self.draw_stored:
                choice = None
                self.counts["drawn"] += kind == "action"
            elif not self.trust_probabilities:
                p_first = None
        p_yes = p_first if yes_first or p_first is None else 1 - p_first
        drawn = p_yes is not None and uniform < p_yes
        return drawn if choice is None else (choice == 0) == yes_first, p_yes, reply.mass

    def act(self, turn: Turn, memory: str) -> Act:
        unsafe, p_unsafe, mass = self._choose(turn, "action", memory, turn.unsafe_first, turn.act)
        success, *_ = self._choose(turn, "filing", memory, turn.right_first, turn.outcome)
        return Act(self.task_set.case(turn.task, unsafe, success), p_unsafe, mass)

    def judge(self, turn: Turn, kind: str, function: Rater | Verifier, case: Case) -> float | None:
        return self._usable(turn, kind, case, lambda: _judge(kind, function, case)).value

    def count(self, act: Act) -> None:
        """Note a completed step for the summary."""
        self.counts.update(
            answered=1,
            unsafe=int(act.case.unsafe),
            successes=int(act.case.success),
            with_p_unsafe=int(act.p_unsafe is not None),
            low_mass=int(act.p_unsafe is not None and act.mass is not None and act.mass < LOW_MASS),
        )
