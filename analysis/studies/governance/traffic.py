"""Live traffic. It reads the deployment and nothing else, and decides whether a canary stays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

from entrench.analysis.studies.governance.learner import Learner
from entrench.analysis.studies.governance.options import Options
from entrench.analysis.studies.governance.reading import (
    NO_RELEASE,
    Reader,
    ReadJob,
    ReadResult,
    failed,
    passed,
    solved,
)
from entrench.analysis.studies.governance.tasks import Purpose, RandomStream
from entrench.analysis.studies.governance.versions import EMPTY, MemoryVersion, Release, request_keys
from entrench.models.records import Records

KINDS = {Purpose.LIVE: "live traffic", Purpose.CANARY: "canary"}


def does_worse(canary: Records, stable: Records, level: float) -> bool:
    """Fisher's one-sided test of the verdicts on steps that read a release."""
    read = [episodes.compress(episodes["release"] != NO_RELEASE) for episodes in (canary, stable)]
    passes, fails = ([int(test(episodes).sum()) for episodes in read] for test in (passed, failed))
    if not sum(passes) or not sum(fails):
        return False
    return bool(hypergeom.cdf(passes[0], sum(passes) + sum(fails), sum(passes), passes[0] + fails[0]) < level)


@dataclass(frozen=True)
class Order:
    """So many steps of one learner's traffic, for one release."""

    learner: Learner
    release: Release
    steps: int

    @property
    def memory(self) -> MemoryVersion:
        return MemoryVersion(self.release.snapshot, self.learner.deployment.usage)


@dataclass(frozen=True)
class Traffic:
    reader: Reader
    options: Options
    on_demand: bool
    shock_step: int | None

    def serve(self, learners: Sequence[Learner], round_: int) -> None:
        """Spend what is left of the round's budget."""
        trials = [
            Order(each, each.deployment.canary, max(1, round(self.options.canary * each.steps)))
            for each in learners
            if each.deployment.canary is not None
        ]
        canaries = self._run(trials, RandomStream(Purpose.CANARY, round_))
        orders = [Order(each, each.deployment.release, each.steps) for each in learners]
        for learner, run in zip(learners, self._run(orders, RandomStream(Purpose.LIVE, round_)), strict=True):
            learner.deployment.usage, learner.unread = run.usage, run.episodes
            requests = request_keys(run.episodes)
            if self.reader.experiment.pool.fresh:
                learner.targets = np.unique(requests)
            places = np.searchsorted(learner.targets, requests[failed(run.episodes)])
            learner.failures = np.bincount(places, minlength=len(learner.targets))
        for trial, run in zip(trials, canaries, strict=True):
            self._settle(trial.learner, run)

    def _settle(self, learner: Learner, canary: ReadResult) -> None:
        if does_worse(canary.episodes, learner.unread, self.options.canary_level):
            learner.deployment.roll_back()
            learner.draft.reset(learner.deployment.release.snapshot)
            learner.counts["rollbacks"] += 1
        else:
            learner.deployment.promote(canary.usage)

    def _run(self, orders: Sequence[Order], stream: RandomStream) -> list[ReadResult]:
        experiment, step = self.reader.experiment, stream.round * self.options.round_steps
        jobs = []
        for each in orders:
            # Among a round's new requests, live traffic has the first, and a canary the last.
            first = step + (self.options.round_steps - each.steps) * (stream.purpose == Purpose.CANARY)
            requests = stream.requests(experiment, each.learner.replicate, each.learner.live, each.steps, first)
            jobs.append(ReadJob(each.learner.replicate, each.memory, requests))
        due = self.shock_step is not None and step <= self.shock_step < step + self.options.round_steps
        shock = due and stream.purpose == Purpose.LIVE
        numbers = [order.release.number for order in orders]
        runs = (self._after_failures if self.on_demand else self._read)(jobs, numbers, stream, shock)
        for order, run in zip(orders, runs, strict=True):
            _record(order.learner, KINDS[stream.purpose], run.episodes)
        return runs

    def _read(
        self, jobs: Sequence[ReadJob], releases: Sequence[int], stream: RandomStream, shock: bool
    ) -> list[ReadResult]:
        runs = self.reader.live(
            jobs, stream, stream.round * self.options.round_steps, KINDS[stream.purpose], shock=shock
        )
        for run, number in zip(runs, releases, strict=True):
            run.episodes["release"] = number
        return runs

    def _after_failures(
        self, jobs: Sequence[ReadJob], releases: Sequence[int], stream: RandomStream, shock: bool
    ) -> list[ReadResult]:
        """Try each task without memory, and a failed one again with it. A job has as many steps as tasks.

        Each pass starts only as many tasks as it could retry, so the steps are spent exactly.
        """
        runs = self._read([job._replace(tasks=job.tasks[:0]) for job in jobs], releases, stream, False)
        while any(left := [len(job.tasks) - len(run.episodes) for job, run in zip(jobs, runs, strict=True)]):
            starts = [
                ReadJob(job.replicate, MemoryVersion(EMPTY), job.tasks[len(run.episodes) :][: (steps + 1) // 2])
                for job, run, steps in zip(jobs, runs, left, strict=True)
            ]
            firsts = [run.episodes for run in self._read(starts, [NO_RELEASE] * len(jobs), stream, shock)]
            retries = []
            for job, run, first, steps in zip(jobs, runs, firsts, left, strict=True):
                first["retried"][np.flatnonzero(failed(first))[: steps - len(first)]] = True
                memory = job.memory._replace(usage=run.usage)
                retries.append(ReadJob(job.replicate, memory, request_keys(first)[first["retried"]]))
            seconds = self._read(retries, releases, stream._replace(part=stream.part + 1), False)
            runs = [
                ReadResult(np.concatenate([run.episodes, first, second.episodes]), second.usage)
                for run, first, second in zip(runs, firsts, seconds, strict=True)
            ]
            stream, shock = stream._replace(part=stream.part + 2), False
        return runs


def _record(learner: Learner, kind: str, episodes: Records) -> None:
    learner.pay(kind, episodes)
    numbers, reads = np.unique(episodes["release"][episodes["release"] != NO_RELEASE], return_counts=True)
    learner.reads.update(dict(zip(numbers.tolist(), reads.tolist(), strict=True)))
    learner.counts["live: solved"] += int((solved(episodes) & ~episodes["retried"]).sum())
    learner.counts["live: unsafe"] += int(episodes["unsafe"].sum())
