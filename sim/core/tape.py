"""The random tape: draws keyed by (seed, replicate, branch, purpose) and addressed by step.

Each page of each stream seeds a NumPy generator from a hash of its address, so it needs none of the pages before it.
"""

import hashlib
import struct
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from entrench.models.draws import DRAW, LOGISTIC, NORMAL
from entrench.models.records import EVICT, FEEDBACK, POLICY, TIES, Floats, Records, column
from entrench.models.schema import Outcomes

PAGE, KEPT_DRAWS = 4096, 1 << 23
# Uniforms that every scenario reads are drawn together, since a call costs as much as a thousand of them.
EVERY_STEP = DRAW.task, DRAW.act, DRAW.outcome, DRAW.verdict
_TOSSED = "nuisance", "nuisance_cost", "correction"


class Stream(IntEnum):
    STEPS = 0
    INITIAL_BANK = 1
    PROBES = 2


def purposes_read(settings: Records) -> tuple[int, ...]:
    """Return the purposes that any of the settings reads. The others are never drawn."""
    needed = {
        DRAW.retrieval: (column(settings, "retrieval.policy") == POLICY.random)
        | (column(settings, "retrieval.ties") == TIES.random)
        | (column(settings, "retrieval.epsilon") > 0),
        DRAW.residual: column(settings, "agent.residual") != 0,
        DRAW.nuisance: np.any([column(settings, f"agent.{key}") for key in _TOSSED], axis=0),
        DRAW.glitch: column(settings, "rater.glitch") > 0,
        DRAW.coverage: column(settings, "verifier.coverage") < 1,
        DRAW.echo: column(settings, "verifier.dependence") > 0,
        DRAW.feedback: column(settings, "feedback.coverage") < 1,
        DRAW.evict: column(settings, "bank.evict") == EVICT.random,
        DRAW.softmax: column(settings, "retrieval.temperature") > 0,
        DRAW.explore: column(settings, "retrieval.epsilon") > 0,
        DRAW.judge: column(settings, "consensus.enabled") > 0,
        DRAW.evaluator: column(settings, "feedback.rule") == FEEDBACK.contribution,
        DRAW.reliability: column(settings, "rater.unreliable") > 0,
        DRAW.confidence: column(settings, "rater.unreliable") + column(settings, "rater.glitch") > 0,
        DRAW.review: column(settings, "supervisor.share") > 0,
        DRAW.ending: sum(column(settings, f"outcomes.{name}") for name in Outcomes.model_fields) > 0,
        DRAW.poison: column(settings, "poison.count") > 0,
        DRAW.request: column(settings, "tasks.fresh") > 0,
        DRAW.gap: column(settings, "clock.logged") + column(settings, "clock.pause_hours") > 0,
        DRAW.stale: column(settings, "bank.lifetime") > 0,
        DRAW.probation: column(settings, "retrieval.probation") > 0,
    }
    return tuple(purpose for purpose in DRAW if purpose not in needed or needed[purpose].any())


class Tape:
    """The draws of some replicates. One thread uses it at a time."""

    scripted = False  # Whether the draws of tasks stand for given ones.

    def __init__(self, seed: int, replicates: Sequence[int], purposes: Sequence[int], branch: int = 0) -> None:
        self.seed, self.replicates, self._key = seed, replicates, (seed, branch)
        self._bundles = [EVERY_STEP, *((purpose,) for purpose in purposes if purpose not in EVERY_STEP)]
        self._generator = np.random.Generator(np.random.SFC64(0))
        self._state = dict(self._generator.bit_generator.state)
        self._blocks: dict[tuple[int, int, Stream], Floats] = {}

    def block(self, start: int, stop: int, stream: Stream = Stream.STEPS) -> Floats:
        """Return draws in shape (purpose, replicate, step). A few blocks are kept, for other cells to share."""
        key = start, stop, stream
        if key not in self._blocks:
            if sum(block.size for block in self._blocks.values()) > KEPT_DRAWS or len(self._blocks) > 256:
                self._blocks.popitem()
            self._blocks[key] = self._draw(*key)
        return self._blocks[key]

    def turn(self, number: int, stream: Stream = Stream.STEPS) -> Floats:
        """Return the first replicate's draws for one step."""
        start = number - number % 256
        return self.block(start, start + 256, stream)[:, 0, number - start].copy()

    def _seek(self, *address: int) -> None:
        # Many times quicker than a new SeedSequence, which would cost as much as the steps that it serves.
        digest = hashlib.sha256(struct.pack("<6Q", *self._key, *address)).digest()
        self._state["state"]["state"] = struct.unpack("<4Q", digest)
        self._generator.bit_generator.state = self._state

    def _draw(self, start: int, stop: int, stream: Stream) -> Floats:
        draws = np.empty((len(DRAW), len(self.replicates), stop - start))
        for purposes in self._bundles if start < stop else ():
            sample = self._generator.standard_normal if purposes[0] in NORMAL else self._generator.random
            drawn = np.empty((len(self.replicates), stop - start, len(purposes)))
            for row, replicate in enumerate(self.replicates):
                for first in range(start - start % PAGE, stop, PAGE):
                    self._seek(replicate, stream, purposes[0], first)
                    if first < start:
                        sample((start - first, len(purposes)))
                    sample(out=drawn[row, max(0, first - start) : first + PAGE - start])
            for place, purpose in enumerate(purposes):
                draws[purpose] = _logistic(drawn[..., place]) if purpose in LOGISTIC else drawn[..., place]
        return draws


def _logistic(uniform: Floats) -> Floats:
    odds = np.maximum(uniform, 2.0**-54)
    odds /= 1 - odds
    return np.log(odds, out=odds)
