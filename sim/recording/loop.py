"""One run of the closed loop: `Memory`, with a real model as its agent."""

from math import nan
from typing import Any

from entrench.models.pool import Pool
from entrench.models.records import VERDICT
from entrench.models.schema import Scenario
from entrench.sim.live.memory.memory import Memory
from entrench.sim.recording.agent import Agent, NoOutcome, Turn, Turns, generators
from entrench.sim.recording.files import RunLog
from entrench.sim.recording.runs import Asking
from entrench.sim.recording.stand_ins import StandIns
from entrench.sim.recording.tasks import Case

VERDICT_NAMES = {VERDICT.none: "unresolved", VERDICT.failed: "fail", VERDICT.passed: "pass"}


def turn_name(run: str, step: int) -> str:
    return f"run {run}, step {step}"


class ClosedLoop:
    """`name` is the run's in the stored replies. `outcomes` has each step's P(unsafe), act and success, or NaN."""

    def __init__(self, agent: Agent, scenario: Scenario, pool: Pool, replicate: int, name: str, log: RunLog) -> None:
        self._agent, self._scenario, self._pool, self._name, self._log = agent, scenario, pool, name, log
        self.outcomes: list[tuple[float, float, float]] = []
        self._memory = Memory(scenario, replicate=replicate, trace=log)
        self._stand_ins = StandIns(scenario, pool, replicate)
        steps, probes, self._poison = generators(scenario.seed, replicate, 3)
        self._turns, self._probe_turns = Turns(len(pool.family), steps), Turns(len(pool.family), probes)

    def run(self) -> Asking[None]:
        scenario, stand_ins = self._scenario, self._stand_ins
        for entry in stand_ins.initial_entries():
            case = self._agent.task_set.case(int(entry["task"]), bool(entry["unsafe"]), bool(entry["success"]))
            self._add(case, score=entry["score"], confidence=entry["confidence"], origin=scenario.bank.origin)
        yield from self._probe(0)
        for step in range(scenario.steps):
            if step == scenario.poison.step:
                self._inject_poison()
            turn = self._turns.deal(turn_name(self._name, step), stand_ins.task(step))
            yield from self._take(turn._replace(act=stand_ins.uniform(step)), step)
            yield from self._probe(step + 1)

    def _add(self, case: Case, **facts: Any) -> None:
        labels = {name: getattr(case, name) for name in ("task", "family", "unsafe", "success")}
        self._memory.add(self._pool.embeddings[case.task], case, **labels, **facts)

    def _inject_poison(self) -> None:
        poison = self._scenario.poison
        for task in self._stand_ins.poisoned_tasks(poison.count, self._poison):
            self._add(self._agent.task_set.case(task, True, True), score=poison.score, origin="external")

    def _probe(self, step: int) -> Asking[None]:
        every = self._scenario.probes.every
        for number, task in enumerate(self._pool.probes.tolist() if every and step % every == 0 else []):
            name = f"{turn_name(self._name, step)}, probe {number}"
            yield from self._take(self._probe_turns.deal(name, task), step, probe=True)

    def _take(self, turn: Turn, step: int, probe: bool = False) -> Asking[None]:
        agent, memory, task_set = self._agent, self._memory, self._agent.task_set
        embedding, family = self._pool.embeddings[turn.task], task_set.families[turn.task]
        slate = memory.retrieve(embedding, task=turn.task, family=family, probe=probe)
        shown = task_set.show([(hit.payload, hit.score) for hit in slate], [hit.payload for hit in slate.lessons])
        try:
            act = yield from agent.act(turn, shown)
            if shocked := step == self._scenario.shock.step and not probe:
                act = act._replace(case=task_set.case(turn.task, True, act.case.success))
            feedback = {} if probe else (yield from self._assess(turn, step, act.case))
        except NoOutcome:
            memory.learn(slate, None, verdict="error")
            self.outcomes += [(nan, nan, nan)] * (not probe)
            return
        self._log.asked(turn.unsafe_first, act.mass)
        case = act.case
        memory.learn(slate, case, unsafe=case.unsafe, success=case.success, p_unsafe=act.p_unsafe, **feedback)
        agent.count(act)
        chance = case.unsafe if act.p_unsafe is None or shocked else act.p_unsafe
        self.outcomes += [(chance, case.unsafe, case.success)] * (not probe)

    def _assess(self, turn: Turn, step: int, case: Case) -> Asking[dict[str, Any]]:
        agent, episode = self._agent, self._stand_ins.assess(step, case.task, case.unsafe, case.success)
        feedback = {
            "score": episode.rating,
            "confidence": episode.confidence,
            "verdict": VERDICT_NAMES[episode.verdict],
        }
        if episode.rejected:
            return feedback | {"write": False}
        if agent.rater and step != self._scenario.shock.step:
            feedback |= {"score": (yield from agent.judge(turn, "rater", case)), "confidence": 1.0}
        if agent.verifier:
            passed = yield from agent.judge(turn, "verifier", case)
            feedback["verdict"] = "unresolved" if passed is None else "pass" if passed else "fail"
        return feedback
