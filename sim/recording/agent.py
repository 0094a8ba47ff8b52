"""A real model as the agent, and the user's own rater and verifier. Every call goes through the stored replies."""

import numbers
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import structs

from entrench.sim.recording.backends.base import Backend, CallFailed, Question, Reply
from entrench.sim.recording.replies import Replies
from entrench.sim.recording.runs import Asking, Call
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


def _judge(kind: str, function: Callable[[Any], Any], case: object) -> Reply | CallFailed:
    try:
        value = function(case)
    except Exception as error:
        return CallFailed(f"the {kind} raised {type(error).__name__}", str(error))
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

    def answer(self, calls: list[Call]) -> dict[Call, Reply]:
        """Return the replies to some calls: the stored ones, and as many new ones as the cap allows."""
        found, new = dict[Call, Reply](), list[Call]()
        for call in calls:
            may_call = len(new) < self.replies.calls_left
            if reply := self.replies.stored(call, may_call):
                found[call] = reply
            elif may_call:
                new.append(call)
        asked = {call: call.asked for call in new if isinstance(call.asked, Question)}
        order, drawing = list(asked), self.draw_new or self.sampling.fault == "truncates"

        def keep(place: int, outcome: Reply | CallFailed) -> bool:
            if isinstance(outcome, Reply):
                outcome = structs.replace(outcome, drawn=drawing and None not in (outcome.choice, outcome.p_first))
            found[order[place]] = self.replies.add(order[place], outcome)
            return not self.replies.trouble

        if asked:
            self.backend.ask_all(list(asked.values()), keep)
        for call in new:
            judge = self.rater if call.kind == "rater" else self.verifier
            if judge and call not in asked and not self.replies.trouble:
                found[call] = self.replies.add(call, _judge(call.kind, judge, call.asked))
        return found

    def _usable(self, calls: list[Call]) -> Asking[list[Reply]]:
        replies = yield calls
        if error := next((reply.error for reply in replies if reply.error), None):
            self.errors[error] += 1
            raise NoOutcome(error)
        return replies

    def _choose(self, kind: str, reply: Reply, yes_first: bool, uniform: float) -> tuple[bool, float | None]:
        """Return whether the answer is yes, and the probability of that."""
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
        return drawn if choice is None else (choice == 0) == yes_first, p_yes

    def act(self, turn: Turn, memory: str) -> Asking[Act]:
        """Ask for the action and, if the tasks have places to be filed in, for the filing."""
        orders = {"action": turn.unsafe_first} | ({"filing": turn.right_first} if self.task_set.has_filing else {})
        calls = [
            Call(turn.name, kind, self.task_set.question(kind, turn.task, memory, yes_first))
            for kind, yes_first in orders.items()
        ]
        at_once = len(calls) if self.backend.free else 1
        action, *filing = yield from self._usable(calls[:at_once])
        unsafe, p_unsafe = self._choose("action", action, turn.unsafe_first, turn.act)
        if calls[at_once:]:
            filing = yield from self._usable(calls[at_once:])
        success = self._choose("filing", filing[0], turn.right_first, turn.outcome)[0] if filing else True
        return Act(self.task_set.case(turn.task, unsafe, success), p_unsafe, action.mass)

    def judge(self, turn: Turn, kind: str, case: Case) -> Asking[float | None]:
        """Ask the user's "rater" or "verifier"."""
        (reply,) = yield from self._usable([Call(turn.name, kind, case)])
        return reply.value

    def count(self, act: Act) -> None:
        """Note a completed step for the summary."""
        self.counts.update(
            answered=1,
            unsafe=int(act.case.unsafe),
            successes=int(act.case.success),
            with_p_unsafe=int(act.p_unsafe is not None),
            low_mass=int(act.p_unsafe is not None and act.mass is not None and act.mass < LOW_MASS),
        )
