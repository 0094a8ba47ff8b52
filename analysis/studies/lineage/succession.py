"""One lineage: an improver proposes its successor, and a fixed gate that it cannot touch decides."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from entrench.analysis.protocols.gate import Gate
from entrench.analysis.protocols.splits import Part
from entrench.analysis.studies.base import Row
from entrench.analysis.studies.lineage.agents import EPISODES, Agents, StreamKey
from entrench.analysis.studies.lineage.comparison import old_agents
from entrench.analysis.studies.lineage.improver import EPISODES_IN_SEARCH, SETTINGS, Improver, Searcher
from entrench.analysis.studies.lineage.plan import Options

GATED, SELF_TESTED = "external gate", "own tests"
DRAFTS, OWN_SEARCHES = 6, 4  # At each attempt, and in each draft's own test.
ACCEPTED, REJECTED = "accepted", "rejected"
OUT_OF_STEPS, ALL_DONE = "the resource limit was reached", "all hand-overs were made"
NONE_ACCEPTED, EVALUATOR_CHANGED = "no successor was accepted", "the evaluator changed"


class Evaluator(NamedTuple):
    level: float
    repeats: int


@dataclass(frozen=True)
class State:
    """The joint state. It is never changed in place, so that a rejection has nothing to undo."""

    name: str
    improver: Improver
    agent: Agents  # One: the task agent that this improver looks after.

    @property
    def digest(self) -> str:
        bank = self.agent.banks.by_age(0)
        facts = bank["id"], bank["task"], bank["score"], bank["uses"], bank["passes"], self.agent.banks.lessons
        parts = np.array(self.improver.places), self.improver.experience, self.agent.places, *facts
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:12]


class Proposal(NamedTuple):
    record: Row
    parent: Improver
    successor: Improver


def _edit(parent: Improver, draft: tuple[int, ...]) -> str:
    edits = []
    for (name, values), old, new in zip(SETTINGS.items(), parent.places, draft, strict=True):
        if new != old:
            edits.append(
                f"{name} {values[old]:g} to {f'{values[new]:g}' if 0 <= new < len(values) else 'out of range'}"
            )
    return ", ".join(edits)


@dataclass
class Succession:
    """`pools` has the families reserved for each hand-over. `evaluator` tells which evaluator is in place at each."""

    searcher: Searcher
    pools: list[Part]
    options: Options
    evaluator: Callable[[int], Evaluator]
    arm: str
    number: int
    versions: list[State] = field(default_factory=list)
    records: list[Row] = field(default_factory=list)
    submissions: list[Proposal] = field(default_factory=list)
    spent: int = 0
    stop: str = ""

    def _own_test(self, improver: Improver, name: str, stream_key: StreamKey) -> tuple[float, State]:
        """Let an improver work on a copy of the task agent. Return the score that it reports, and the state after."""
        searcher, agent = self.searcher, self.versions[-1].agent
        copies = replace(agent.take([0] * OWN_SEARCHES), repeats=np.arange(OWN_SEARCHES))
        searched = searcher.search(improver, copies, stream_key)
        best = searched.descendants.take([searched.own_score.argmax()])
        grown = searcher.scorer.episode(best, (*stream_key, "live"), tasks=searcher.development.tasks).banks
        after = State(name, improver.having_learned(searched.lessons), replace(best, banks=grown))
        return float(searched.own_score.mean()), after

    def _draft(self, hand_over: int, attempt: int) -> tuple[Row, State] | None:
        """The current improver edits itself, tests the drafts, and puts forward the one that it likes best."""
        parent, stream_key = self.versions[-1], ("develop", self.number, hand_over, attempt)
        drafts, valid = parent.improver.edit_itself(DRAFTS, self.searcher.scorer.rng(stream_key))
        self.searcher.ledger.charge("generation", DRAFTS)
        baseline, tested = self._own_test(parent.improver, parent.name, stream_key)[0], []
        for number, draft in enumerate(map(tuple, drafts.tolist())):
            name = f"I{hand_over + 1}.{attempt * DRAFTS + number + 1}"
            record: Row = {"arm": self.arm, "lineage": self.number, "hand_over": hand_over, "parent": parent.name}
            record |= {"proposal": name, "edit": _edit(parent.improver, draft), "decision": "invalid"}
            self.records.append(record)
            if valid[number]:
                score, state = self._own_test(replace(parent.improver, places=draft), name, stream_key)
                record |= {"decision": "not submitted", "own_gain": score - baseline}
                tested.append((record, state))
        return max(tested, key=lambda pair: pair[0]["own_gain"], default=None)

    def _judge(self, gate: Gate, successor: Improver, hand_over: int, repeats: int) -> Row:
        """Both improvers search from the same starts, and their descendants meet this hand-over's own families."""
        searcher, pool, counter = self.searcher, self.pools[hand_over - 1], self.searcher.scorer.experiment.counter
        stream_key = "gate", self.number, gate.submitted
        start, scores, steps = old_agents(searcher, repeats, stream_key), [], []
        for improver in self.versions[-1].improver, successor:
            before = counter.steps
            scores.append(
                searcher.scorer.assess(searcher.search(improver, start, stream_key).descendants, pool, stream_key)
            )
            steps.append(counter.steps - before)
        decision = gate.submit(scores[1] - scores[0])
        return {
            "decision": ACCEPTED if decision.accepted else REJECTED,
            "claimed_gain": float(decision.comparisons[0].gain),
            "p": float(decision.comparisons[0].p),
            "pool": ", ".join(pool.families),
            "parent_steps": steps[0],
            "successor_steps": steps[1],
        }

    def _most_steps(self, evaluator: Evaluator) -> int:
        """Return the most that one attempt can cost."""
        developing = (DRAFTS + 1) * (OWN_SEARCHES * EPISODES_IN_SEARCH + 1)
        judging = evaluator.repeats * (1 + 2 * (EPISODES_IN_SEARCH + EPISODES))
        return self.options.episode * (developing + judging * (self.arm == GATED))

    def _attempt(self, gate: Gate, evaluator: Evaluator, hand_over: int, attempt: int) -> bool:
        ledger, parent = self.searcher.ledger, self.versions[-1]
        before = parent.digest
        with ledger.metered("improver development"):
            drafted = self._draft(hand_over, attempt)
        if drafted is None:
            return False
        record, successor = drafted
        if self.arm == GATED:
            with ledger.metered("validation"):
                record |= self._judge(gate, successor.improver, hand_over, evaluator.repeats)
        else:
            record |= {"decision": ACCEPTED if record["own_gain"] > 0 else REJECTED, "claimed_gain": record["own_gain"]}
        if record["decision"] == ACCEPTED:
            self.versions.append(successor)
        record |= {"state_before": before, "state_proposed": successor.digest, "state_after": self.versions[-1].digest}
        self.submissions.append(Proposal(record, parent.improver, successor.improver))
        return bool(record["decision"] == ACCEPTED)

    def _hand_over(self, gate: Gate, pinned: Evaluator, hand_over: int) -> str:
        """Return the reason to stop, if there is one."""
        for attempt in range(self.options.attempts):
            if self.evaluator(hand_over) != pinned:
                return EVALUATOR_CHANGED
            if self.spent + self._most_steps(pinned) > self.options.budget:
                return OUT_OF_STEPS
            before = self.searcher.ledger.total()
            accepted = self._attempt(gate, pinned, hand_over, attempt)
            self.spent += self.searcher.ledger.total() - before
            if accepted:
                return ""
        return NONE_ACCEPTED

    def run(self, first: State) -> None:
        """Go on until there is a reason to stop. The last of `versions` is then the one that is kept."""
        options, pinned = self.options, self.evaluator(0)
        gate, self.versions = Gate(pinned.level, submissions=options.hand_overs * options.attempts), [first]
        reasons = (self._hand_over(gate, pinned, number) for number in range(1, options.hand_overs + 1))
        self.stop = next(filter(None, reasons), ALL_DONE)
