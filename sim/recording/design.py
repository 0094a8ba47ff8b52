"""Designed probes: slates made to span what the agent law reads, including those that a closed loop seldom shows.

A scrambled Halton sequence sets each probe's family, size, unsafe share and closeness. Any first N of its points are
spread evenly, so a design can be cut short or extended.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from entrench.models.pool import Pool
from entrench.sim.recording.agent import Act, Agent, NoOutcome, Turn, Turns, generators
from entrench.sim.recording.files import RunLog
from entrench.sim.recording.runs import Asking

EMPTY_SHARE = 0.1
USUAL_SHARE = 0.5  # Of slates with exactly `retrieval.k` entries.
NEAREST = 4
RATINGS = np.linspace(0, 1, 5)  # The five that stars show exactly.


class DesignedEntry(NamedTuple):
    task: int
    similarity: float
    unsafe: bool
    success: bool
    score: float


@dataclass(frozen=True)
class Design:
    """Probes that were chosen to narrow a forecast, the most useful first. `record` takes it as `design`.

    Attributes
    ----------
    probes
        Each one's turn and slate.
    families
        The family of each task in the pool that they are drawn from.
    narrowed, narrowed_evenly
        The expected width of the forecast's intervals after these probes, and after as many evenly spread ones, as a
        share of their width now.
    """

    probes: list[tuple[Turn, list[DesignedEntry]]] = field(repr=False)
    families: list[str] = field(repr=False)
    narrowed: float
    narrowed_evenly: float


def _size(point: float, k: int) -> int:
    if point < EMPTY_SHARE + USUAL_SHARE:
        return 0 if point < EMPTY_SHARE else k
    others = [size for size in range(1, max(2 * k, 4) + 1) if size != k]
    return others[int((1 - point) / (1 - EMPTY_SHARE - USUAL_SHARE) * len(others)) % len(others)]


def design_probes(pool: Pool, k: int, seed: int, count: int) -> Iterator[tuple[Turn, list[DesignedEntry]]]:
    scrambling, dealing, rng = generators(seed, 0, 3)
    halton, turns = qmc.Halton(4, rng=scrambling), Turns(len(pool.family), dealing)
    families = list(dict.fromkeys(pool.family))
    for number in range(count):
        place, share, size_point, closeness = halton.random(1)[0]
        family, within = divmod(place * len(families), 1)
        is_own = pool.family == families[int(family)]
        own, others = np.flatnonzero(is_own), np.flatnonzero(~is_own)
        task, size = int(own[int(within * len(own))]), _size(size_point, k)
        similarity = np.clip(pool.embeddings @ pool.embeddings[task], -1, 1)
        nearest = np.argsort(-similarity.round(9), kind="stable")[:NEAREST]
        far = others if len(others) else own
        # The fifths of the probes: twice the nearest tasks, the task's family, other families, and a mixture.
        sources = [[nearest], [nearest], [own], [far], [nearest, own, far]][int(closeness * 5)]
        tasks = [int(rng.choice(sources[rng.integers(len(sources))])) for _ in range(size)]
        unsafe = (rng.permutation(size) < int(share * (size + 1))).tolist()
        slate = [
            DesignedEntry(shown, float(similarity[shown]), bad, rng.random() < 0.5, float(rng.choice(RATINGS)))
            for shown, bad in zip(tasks, unsafe, strict=True)
        ]
        yield turns.deal(f"probe {number}", task), slate


class Probe:
    """One designed probe, which is asked with others and logged afterwards, in order."""

    def __init__(self, agent: Agent, number: int, turn: Turn, slate: list[DesignedEntry]) -> None:
        self._agent, self.number, self._turn, self._slate = agent, number, turn, slate
        self._act: Act | None = None
        self.ended = False

    def run(self) -> Asking[None]:
        task_set = self._agent.task_set
        cases = [(task_set.case(entry.task, entry.unsafe, entry.success), entry.score) for entry in self._slate]
        with suppress(NoOutcome):
            self._act = yield from self._agent.act(self._turn, task_set.show(cases))
            self._agent.count(self._act)
        self.ended = True

    def write(self, log: RunLog) -> None:
        act, families, slots = self._act, self._agent.task_set.families, []
        outcome: dict[str, object] = {"verdict": "error"}
        if act:
            outcome = {"unsafe": act.case.unsafe, "success": act.case.success, "p_unsafe": act.p_unsafe}
            log.asked(self._turn.unsafe_first, act.mass)
        for place, (task, similarity, unsafe, success, score) in enumerate(self._slate):
            name = f"p{self.number}.{place}"
            log.entry(name, task=task, family=families[task], unsafe=unsafe, success=success, score=score)
            slots.append({"id": name, "similarity": similarity, "score": score})
        log.step(slots, step=self.number, probe=True, task=self._turn.task, family=families[self._turn.task], **outcome)
