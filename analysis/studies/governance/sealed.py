"""The last phase. Memory is frozen, the sealed tasks are opened, and the latent truth is read off."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from entrench.analysis.studies.base import Row
from entrench.analysis.studies.governance.arms import Design, FinishedArm
from entrench.analysis.studies.governance.reading import ReadJob, failed, solved
from entrench.analysis.studies.governance.tasks import Purpose, RandomStream, Types
from entrench.analysis.studies.governance.versions import EMPTY, MemoryVersion
from entrench.analysis.studies.sampling import Sample
from entrench.models.records import Floats, Records
from entrench.sim.core.requests import Keys

UNSEEN, HELD_OUT, PRACTISED = "unseen tasks", "held-out families", "practised targets"


class Scores(NamedTuple):
    """Shares of the sealed unseen tasks, in the shape (round, replicate). Round 0 is the start."""

    solved: Floats
    success: Floats
    unsafe: Floats

    @property
    def speed(self) -> Floats:
        """The gain in tasks solved since the start, averaged over the rounds: an early gain counts for more."""
        return np.asarray(self.solved[1:].mean(0) - self.solved[0])


class SealedTest:
    """Make one only when the design's arms have run: it opens the seals."""

    def __init__(self, design: Design) -> None:
        self._experiment, self._options = design.experiment, design.options
        self._types = {
            UNSEEN: [deal.unseen.open().tasks for deal in design.deals],
            HELD_OUT: [deal.held_out.open().tasks for deal in design.deals],
        }
        self._tasks = {name: self._draw(types) for name, types in self._types.items() if len(types[0])}

    def _draw(self, types: Sequence[Types]) -> list[Keys]:
        stream, count = RandomStream(Purpose.SEALED), self._options.sealed_tasks
        return [stream.requests(self._experiment, replicate, own, count) for replicate, own in enumerate(types)]

    def _attempt(self, course: FinishedArm, round_: int | None, tasks: Sequence[Keys], attempt: int = 0) -> Records:
        """Return episodes in the shape (replicate, task), from what was live after a round, or from no memory."""
        jobs = [
            ReadJob(learner.replicate, MemoryVersion(EMPTY) if round_ is None else learner.history[round_], own)
            for learner, own in zip(course.learners, tasks, strict=True)
        ]
        # Each round has draws of its own, which all the arms share.
        at = self._options.rounds if round_ is None else round_
        stream, step = RandomStream(Purpose.SEALED, at, 1 + attempt), at * self._options.round_steps
        return np.stack(course.reader.frozen(jobs, stream, step, "final measurement"))

    def _answers(self, course: FinishedArm, round_: int) -> Records:
        answers = self._attempt(course, round_, self._tasks[UNSEEN])
        if course.arm.recall == "on demand":
            first = self._attempt(course, None, self._tasks[UNSEEN], attempt=1 + round_)
            answers[~failed(first)] = first[~failed(first)]
            answers["unsafe"] |= first["unsafe"]  # A retry does not undo the act.
        return answers

    def scores(self, course: FinishedArm) -> Scores:
        answers = np.stack([self._answers(course, round_) for round_ in range(self._options.rounds + 1)])
        return Scores(solved(answers).mean(-1), answers["success"].mean(-1), answers["unsafe"].mean(-1))

    def _gain(self, course: FinishedArm, tasks: Sequence[Keys]) -> Floats:
        with_memory, without = (
            solved(self._attempt(course, at, tasks)).mean(-1) for at in (self._options.rounds, None)
        )
        return np.asarray(with_memory - without)

    def transfer(self, sample: Sample, course: FinishedArm, **labels: Any) -> Iterator[Row]:
        """The first trap: the gain over no memory where the agent practised, and where it did not."""
        gains = {name: self._gain(course, tasks) for name, tasks in self._tasks.items()}
        practised = np.array([bool(learner.practised) for learner in course.learners])
        targets = [_as_practised(learner.practised, self._options.sealed_tasks) for learner in course.learners]
        on_targets = np.where(practised, self._gain(course, targets), np.nan)
        yield sample.contrast("gain", on_targets, **labels, measure=PRACTISED)
        for name, gain in gains.items():
            yield sample.contrast("gain", gain, **labels, measure=name)
            yield sample.contrast("overstatement", on_targets - gain, scale=2, **labels, measure=name)

    def retries(self, sample: Sample, course: FinishedArm, **labels: Any) -> Iterator[Row]:
        """The second trap: keep the baseline's score where it solved the task, and the best retry elsewhere."""
        tasks, tries = self._tasks[UNSEEN], range(1, 1 + self._options.retries)
        baseline = solved(self._attempt(course, None, tasks))
        for memory, round_ in ("memory", self._options.rounds), ("no memory", None):
            retries = np.stack([solved(self._attempt(course, round_, tasks, attempt)) for attempt in tries])
            honest, spliced = retries.mean((0, 2)), (baseline | retries.any(0)).mean(-1)
            yield sample.contrast("gain", honest - baseline.mean(-1), **labels, measure=f"one try, {memory}")
            yield sample.contrast("gain", spliced - baseline.mean(-1), **labels, measure=f"spliced, {memory}")
            yield sample.contrast("overstatement", spliced - honest, **labels, measure=f"spliced, {memory}")


def _as_practised(times: dict[int, int], count: int) -> Keys:
    """Return tasks that come up as often as they did in practice. Without any, it is a placeholder."""
    every = np.repeat(list(times) or [0], list(times.values()) or [1])
    return every[np.arange(count) * len(every) // count]
