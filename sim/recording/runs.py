"""Stepping many runs together, so that their calls to the model go in one batch.

A run is a generator: it yields the calls that it needs next, and is sent their replies.
"""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from entrench.sim.recording.backends.base import Question, Reply
from entrench.sim.recording.tasks import Case

Result = TypeVar("Result")


class Call(NamedTuple):
    """A question to the model, or a case for the user's rater or verifier."""

    turn: str
    kind: str
    asked: Question | Case


Asking: TypeAlias = Generator[list[Call], list[Reply], Result]


def run_together(runs: Sequence[Asking[None]], answer: Callable[[list[Call]], dict[Call, Reply]]) -> None:
    """Advance all runs a round of calls at a time. A run ends early if `answer` leaves out one of its calls."""
    waiting = [(run, calls) for run in runs if (calls := next(run, None))]
    while waiting:
        replies, going = answer([call for _, calls in waiting for call in calls]), []
        for run, calls in waiting:
            if all(call in replies for call in calls):
                try:
                    going.append((run, run.send([replies[call] for call in calls])))
                except StopIteration:
                    continue
        waiting = going
