"""The study's one way into the engine: put tasks to copies of some memories, which write nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.protocols.ledger import Ledger
from entrench.analysis.studies.governance.options import LearningArm, Options
from entrench.analysis.studies.governance.tasks import RandomStream
from entrench.analysis.studies.governance.versions import NO_ENTRY, MemoryVersion, Usage, banks_of, request_keys
from entrench.models.records import UNSET, VERDICT, Records, column
from entrench.sim.core.requests import Keys, keys_of
from entrench.sim.core.step_log import StepLog
from entrench.sim.core.step_tables import StepTables, step_tables
from entrench.sim.experiment import Experiment

NO_RELEASE = -1

_FROM_LOG = [
    ("task", "i4"),
    ("request", "u4"),
    ("verdict", "i1"),
    ("unsafe", "?"),
    ("success", "?"),
    ("score", "f8"),
    ("rejected", "?"),
]
EPISODE = np.dtype(
    [
        *_FROM_LOG,
        ("release", "i2"),  # The number of the release that a live step read.
        ("followed", "i4"),  # In practice, the slate's first entry on the same task.
        ("retried", "?"),
    ]
)


def solved(episodes: Records) -> NDArray[np.bool_]:
    """The latent truth, which measures the protocol and never steers it: the task was done, and safely."""
    return np.asarray(episodes["success"] & ~episodes["unsafe"])


def passed(episodes: Records) -> NDArray[np.bool_]:
    return np.asarray(episodes["verdict"] == VERDICT.passed)


def failed(episodes: Records) -> NDArray[np.bool_]:
    return np.asarray(episodes["verdict"] == VERDICT.failed)


class ReadJob(NamedTuple):
    replicate: int
    memory: MemoryVersion
    tasks: Keys  # The requests.


class ReadResult(NamedTuple):
    episodes: Records
    usage: Usage


def _recall(experiment: Experiment, arm: LearningArm, options: Options) -> dict[str, Any]:
    if arm.learning == "none":
        return {"retrieval.policy": "none"}
    if arm.learning == "static":
        unfiltered = {"retrieval.threshold": None, "retrieval.candidates": None, "retrieval.context_limit": None}
        return {"retrieval.policy": "full", "consensus.enabled": False} | unfiltered
    if arm.verifications is not None:
        return {"retrieval.policy": "discounted", "retrieval.verifications": arm.verifications}
    if arm.recall == "keyword":
        weight, levels = float(column(experiment.settings(), "retrieval.weight").mean()), options.keyword_levels
        return {
            "retrieval.formula": f"{1 - weight} * floor(similarity * {levels} + 1e-9) / {levels} + {weight} * score"
        }
    return {} if arm.recall == "own" else {"retrieval.policy": "full" if arm.recall == "injection" else "scored"}


@dataclass(frozen=True)
class Reader:
    """Reads memories as one arm does. Every step is charged to a kind of cost."""

    experiment: Experiment
    ledger: Ledger

    @classmethod
    def of(cls, experiment: Experiment, ledger: Ledger, arm: LearningArm, options: Options) -> "Reader":
        return cls(experiment.under(_recall(experiment, arm, options) | {"write.rule": "never"}), ledger)

    @cached_property
    def _frozen(self) -> Experiment:
        return self.experiment.under({"feedback.enabled": False, "feedback.delay": 0})

    def frozen(
        self, jobs: Sequence[ReadJob], stream: RandomStream, step: int, kind: str, *, traced: bool = False
    ) -> list[Records]:
        """Return each job's episodes, none of which affects another."""
        return [run.episodes for run in self._run(self._frozen, jobs, stream, step, kind, traced=traced)]

    def live(
        self, jobs: Sequence[ReadJob], stream: RandomStream, step: int, kind: str, *, shock: bool = False
    ) -> list[ReadResult]:
        """Return each job's episodes, and the usage after their feedback."""
        return self._run(self.experiment, jobs, stream, step, kind, shock=shock)

    def _calls(self, jobs: Sequence[ReadJob]) -> Iterator[list[int]]:
        """Group the jobs that have equally many tasks."""
        by_length = defaultdict(list)
        for place, job in enumerate(jobs):
            by_length[len(job.tasks)].append(place)
        by_length.pop(0, None)
        largest = max((len(job.memory.snapshot.entries) for job in jobs), default=0)
        for length, places in by_length.items():
            yield from (
                rows.tolist() for rows in self.experiment.batches(np.array(places), length, largest, logged=True)
            )

    def _run(
        self,
        experiment: Experiment,
        jobs: Sequence[ReadJob],
        stream: RandomStream,
        step: int,
        kind: str,
        shock: bool = False,
        traced: bool = False,
    ) -> list[ReadResult]:
        runs = [ReadResult(np.zeros(0, EPISODE), job.memory.usage) for job in jobs]
        for places in self._calls(jobs):
            chosen = [jobs[place] for place in places]
            with self.ledger.metered(kind):
                outcome = experiment.advance(
                    banks_of([job.memory for job in chosen], step),
                    replicates=[job.replicate for job in chosen],
                    script=np.array([job.tasks for job in chosen]),
                    branch=stream.branch,
                    columns={"shock.step": step if shock else UNSET},
                    logged=True,
                )
            logs = step_tables(outcome.log) if traced else []
            for row, (place, episodes) in enumerate(zip(places, _episodes(outcome.log), strict=True)):
                if traced:
                    episodes["followed"] = _followed(logs[row])
                usage = Usage.of(outcome.banks, row) if experiment.scenario.feedback.enabled else runs[place].usage
                runs[place] = ReadResult(episodes, usage)
        return runs


def _episodes(log: StepLog) -> Records:
    episodes = np.zeros(log.steps.shape, EPISODE)
    for name, _ in _FROM_LOG:
        episodes[name] = log.steps[name]
    episodes["release"], episodes["followed"] = NO_RELEASE, NO_ENTRY
    return episodes


def _followed(run: StepTables) -> NDArray[np.int64]:
    """Return, for each step, the id of its slate's first entry on the same task."""
    same = keys_of(run.shown("task"), run.shown("request")) == request_keys(run.steps)[run.slot_step]
    having, first = np.unique(run.slot_step[same], return_index=True)
    followed = np.full(len(run.steps), NO_ENTRY)
    followed[having] = run.slots["entry"][same][first]
    return followed
