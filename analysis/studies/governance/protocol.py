"""One arm's course. In each round the controller acts until it abstains, and live traffic gets the steps left over."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from entrench.analysis.studies.governance.confirmation import Contenders, differences, new_gate, try_out
from entrench.analysis.studies.governance.controller import Action, View, broad_wave, decide, deep_wave
from entrench.analysis.studies.governance.learner import Learner, Submission
from entrench.analysis.studies.governance.options import GATE_SIDES, Rules
from entrench.analysis.studies.governance.proposals import Distiller, Proposals, new_entries
from entrench.analysis.studies.governance.reading import Reader, ReadJob
from entrench.analysis.studies.governance.tasks import Purpose, RandomStream, Types
from entrench.analysis.studies.governance.traffic import Traffic
from entrench.analysis.studies.governance.versions import (
    EMPTY,
    Deployment,
    Draft,
    MemoryVersion,
    Release,
    Snapshot,
    Usage,
)
from entrench.models.records import ORIGIN, VERDICT
from entrench.sim.core.requests import Keys, embeddings_of, keys_of


class Start(NamedTuple):
    """What one replicate begins with, in every arm. The sealed tasks are not among it."""

    replicate: int
    live: Types
    confirmation: Types
    bank: Snapshot


@dataclass(frozen=True)
class Protocol(Rules):
    reader: Reader

    def run(self, starts: Sequence[Start]) -> list[Learner]:
        options, learners = self.options, [self._learner(start) for start in starts]
        traffic = Traffic(self.reader, options, self.arm.recall == "on demand", self.scenario.shock.step)
        for round_ in range(options.rounds):
            for learner in learners:
                learner.steps, learner.waves = options.round_steps, options.waves * (self.arm.learning == "active")
            self._learn(learners, round_)
            traffic.serve(learners, round_)
            for learner in learners:
                learner.history.append(learner.deployment.memory)
        return learners

    def _learner(self, start: Start) -> Learner:
        first = draft = start.bank if self.arm.learns else EMPTY
        if self.arm.learning == "static":
            draft = self._prompt(start)
            first = EMPTY if self.arm.tested else draft
        return Learner(
            replicate=start.replicate,
            live=start.live,
            confirmation=start.confirmation,
            deployment=Deployment(Release(0, first)),
            draft=Draft(draft, self.options.entries_per_task, self.scenario, start.replicate),
            gate=new_gate(self.options),
            judged=first,
            targets=keys_of(start.live),
            failures=np.zeros(len(start.live), np.int64),
            history=[MemoryVersion(first)],
        )

    def _prompt(self, start: Start) -> Snapshot:
        """As many safe, successful examples as a slate holds."""
        experiment = self.reader.experiment
        stream, count = RandomStream(Purpose.DEALING, part=1), experiment.scenario.retrieval.k
        requests = stream.requests(experiment, start.replicate, start.live, count, self.options.budget)
        entries = new_entries(
            experiment, requests, (False, True, self.scenario.rater.threshold), (0, 0), ORIGIN.curated
        )
        return Snapshot(entries)

    @property
    def _gate_tasks(self) -> int:
        return max(1, round(self.arm.gate_share * self.options.gate_tasks)) if self.arm.tested else 0

    def _view(self, learner: Learner) -> View:
        options, draft = self.options, learner.draft.snapshot
        return View(
            failures=int(learner.failures.sum()),
            unread=self.arm.learns and learner.unread is not None,
            at_barrier=learner.wave is not None,
            changed=draft is not learner.judged and draft is not learner.deployment.release.snapshot,
            steps=learner.steps - (options.round_steps - options.spendable),
            waves=learner.waves,
            attempts=options.attempts - learner.gate.submitted if self.arm.tested else None,
            wave_cost=options.wave_steps,
            evaluation_cost=GATE_SIDES * self._gate_tasks,
        )

    def _learn(self, learners: Sequence[Learner], round_: int) -> None:
        """Carry out the controller's actions, for all the learners that chose the same one at once."""
        handlers = {
            Action.PROPOSE: self._propose,
            Action.PRACTISE: self._practise,
            Action.RECONCILE: self._reconcile,
            Action.EVALUATE: self._evaluate,
        }
        busy = list(learners)
        while busy:
            for learner in busy:
                learner.actions.append(decide(self._view(learner)))
            for action, handler in handlers.items():
                if chosen := [learner for learner in busy if learner.actions[-1] is action]:
                    handler(chosen, round_)
            busy = [learner for learner in busy if learner.actions[-1] is not Action.ABSTAIN]
        for learner in learners:
            if not self.arm.tested and self._view(learner).changed:
                learner.deployment.confirm(learner.draft.snapshot)
                learner.deployment.promote(Usage())

    @property
    def _distiller(self) -> Distiller:
        return Distiller(self.scenario, self.arm, self.options, self.reader.experiment)

    def _merge(self, learner: Learner, proposals: Proposals, draws: np.random.Generator) -> None:
        self.reader.ledger.charge("generation", len(proposals.entries))
        learner.spent["generation"] += len(proposals.entries)
        kept = self._distiller.grounded(proposals, draws, learner.counts)
        learner.counts["conflicts"] += learner.draft.merge(kept.entries, kept.contradicted, learner.deployment.usage)

    def _propose(self, learners: Sequence[Learner], round_: int) -> None:
        step, poison = round_ * self.options.round_steps, self.scenario.poison
        for learner in learners:
            draws = RandomStream(Purpose.DISTILLING, round_).generator(self.reader.experiment, learner.replicate)
            when = step, learner.deployment.usage.lag
            self._merge(learner, self._distiller.distil(learner.unread, learner.live, when, draws, False), draws)
            if poison.count and poison.step // self.options.round_steps == round_ - 1:
                self._merge(learner, self._distiller.poison(learner.live, when, draws), draws)
            learner.unread = None

    def _wave(self, learner: Learner, round_: int) -> Keys:
        options = self.options
        if round_ <= options.rounds // 2:
            return learner.targets[broad_wave(learner.failures, options.branches, options.branch_steps)]
        embeddings = embeddings_of(self.reader.experiment.pool, learner.targets)
        return learner.targets[deep_wave(learner.failures, embeddings, options.neighbours, options.wave_steps)]

    def _practise(self, learners: Sequence[Learner], round_: int) -> None:
        """The parent snapshot is frozen, so a wave's branches can run end to end and know nothing of each other."""
        waves = [self._wave(learner, round_) for learner in learners]
        jobs = [
            ReadJob(learner.replicate, MemoryVersion(learner.draft.snapshot, learner.deployment.usage), wave.ravel())
            for learner, wave in zip(learners, waves, strict=True)
        ]
        stream = RandomStream(Purpose.PRACTICE, round_, learners[0].waves)
        runs = self.reader.frozen(jobs, stream, round_ * self.options.round_steps, "practice", traced=True)
        for learner, wave, episodes in zip(learners, waves, runs, strict=True):
            learner.pay("practice", episodes)
            learner.practised.update(wave.ravel().tolist())
            learner.wave, learner.waves = episodes.reshape(wave.shape), learner.waves - 1

    def _reconcile(self, learners: Sequence[Learner], round_: int) -> None:
        """Merge each wave's branches in order, unless one of them broke off in its last episode."""
        step = round_ * self.options.round_steps
        for learner in learners:
            wave, learner.wave = np.asarray(learner.wave), None
            blocked = bool((wave["verdict"][:, -1] >= VERDICT.stalled).any())
            learner.counts["blocked waves" if blocked else "merged waves"] += 1
            if not blocked:
                stream = RandomStream(Purpose.DISTILLING, round_, 1 + learner.waves)
                draws = stream.generator(self.reader.experiment, learner.replicate)
                when = step, learner.deployment.usage.lag
                self._merge(learner, self._distiller.distil(wave.ravel(), learner.live, when, draws, True), draws)

    def _evaluate(self, learners: Sequence[Learner], round_: int) -> None:
        cases = [
            Contenders(
                each.replicate,
                MemoryVersion(each.draft.snapshot, each.deployment.usage),
                each.deployment.memory,
                each.confirmation,
            )
            for each in learners
        ]
        stream, step = RandomStream(Purpose.GATE, round_), round_ * self.options.round_steps
        sides = try_out(self.reader, cases, self._gate_tasks, stream, step, "validation", self.options.shared_luck)
        for learner, case, episodes in zip(learners, cases, sides.swapaxes(0, 1), strict=True):
            learner.pay("validation", episodes)
            paired = differences(episodes)
            decision = learner.gate.submit(*paired)
            learner.submissions.append(Submission(round_, case, paired, decision))
            learner.judged = case.candidate.snapshot
            if decision.accepted:
                learner.deployment.confirm(case.candidate.snapshot)
