"""The improver: it searches a task agent's configuration, keeps what it learns, and can edit its own settings."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.protocols.ledger import Ledger
from entrench.analysis.protocols.splits import Part
from entrench.analysis.studies.lineage.agents import KNOBS, Agents, Places, Scorer, StreamKey
from entrench.models.records import Floats
from entrench.sim.experiment import Values

SETTINGS = {
    "reach": (0.2, 0.35, 0.5, 0.75, 1.0),  # The longest stride of a change, as a share of a setting's values.
    "breadth": (1, 2, 3, 4, 5),  # Settings changed in one proposal.
    "trust": (0.0, 0.25, 0.5, 0.75, 1.0),  # The chance that a change follows experience.
    "margin": (0.0, 0.025, 0.05, 0.1, 0.2),  # The lead that a proposal needs over the incumbent.
}
# The limits of a search, which no improver can edit.
ROUNDS, PROPOSALS = 3, 3
EPISODES_IN_SEARCH = ROUNDS * (PROPOSALS + 1)
PRIOR_TRIALS = 5  # So that one lucky trial does not outweigh a long record.


def _blank() -> Floats:
    return np.zeros((2, len(KNOBS), 1 + max(map(len, KNOBS.values()))))


@dataclass(frozen=True)
class Improver:
    places: tuple[int, ...]
    # For each value of each of the agent's settings: the total lead of the changes to it, and their number.
    experience: Floats = field(default_factory=_blank)

    @classmethod
    def of(cls, **settings: float) -> Self:
        return cls(tuple(values.index(settings[name]) for name, values in SETTINGS.items()))

    @property
    def settings(self) -> dict[str, float]:
        return {name: values[place] for (name, values), place in zip(SETTINGS.items(), self.places, strict=True)}

    def having_learned(self, lessons: Floats) -> Self:
        return replace(self, experience=self.experience + lessons)

    def _strides(self, count: int, sizes: Places, rng: np.random.Generator) -> Places:
        shape, settings = (count, len(sizes)), self.settings
        chosen = rng.random(shape).argsort(axis=1) < settings["breadth"]
        longest = np.maximum(1, np.round(settings["reach"] * (sizes - 1)))
        return np.asarray(chosen * rng.choice([-1, 1], shape) * (1 + rng.random(shape) * longest).astype(int))

    def propose(self, places: Places, sizes: Places, rng: np.random.Generator) -> Places:
        """Change some settings of each row. A stride can overshoot a setting's range, and is then invalid."""
        strides, (lead, trials) = self._strides(len(places), sizes, rng), self.experience
        merit = lead / (trials + PRIOR_TRIALS)
        recalled = (strides != 0) & (rng.random(places.shape) < self.settings["trust"]) & (merit.max(axis=1) > 0)
        return np.where(recalled, merit.argmax(axis=1), places + strides)

    def edit_itself(self, count: int, rng: np.random.Generator) -> tuple[Places, NDArray[np.bool_]]:
        """Return drafts of its own settings, made with its own reach and breadth, and which of them are valid."""
        sizes = np.array([len(values) for values in SETTINGS.values()])
        drafts = np.array(self.places) + self._strides(count, sizes, rng)
        return drafts, _in_range(drafts, sizes)


def _in_range(places: Places, sizes: Places) -> NDArray[np.bool_]:
    return np.asarray(((places >= 0) & (places < sizes)).all(axis=-1))


class Searched(NamedTuple):
    """The results of some searches, with one value for each."""

    descendants: Agents
    own_score: Floats  # The descendant's score in the round that chose it, which is biased upwards.
    invalid: Floats  # The share of its proposals.
    task_failures: Floats  # The share of the tasks that its valid candidates did not do well.
    lessons: Floats  # Of all the searches together.


@dataclass(frozen=True)
class Searcher:
    """Runs an improver's searches, on the development tasks alone."""

    scorer: Scorer
    development: Part
    ledger: Ledger

    def search(self, improver: Improver, start: Agents, stream_key: StreamKey, stream: str = "") -> Searched:
        """Search from each start, within the same limits. Another `stream` gives other proposals, on the same draws."""
        self.ledger.charge("generation", ROUNDS * len(start.repeats) * PROPOSALS)
        inputs = "search", self.scorer.steps, self.development, improver, start, stream_key, stream
        found = self.scorer.experiment.once(inputs, lambda: self._search(improver, start, stream_key, stream))
        return Searched(replace(start, places=found["places"]), *found["results"])

    def _search(self, improver: Improver, start: Agents, stream_key: StreamKey, stream: str) -> Values:
        scorer, count, rng = self.scorer, len(start.repeats), self.scorer.rng((*stream_key, "propose", stream))
        rows, slots = np.arange(count), start.take(np.arange(count).repeat(PROPOSALS + 1))
        best, lessons, rounds = start.places, _blank(), []
        for number in range(ROUNDS):
            tried = improver.propose(best.repeat(PROPOSALS + 1, axis=0), scorer.sizes, rng).reshape(
                count, -1, len(KNOBS)
            )
            tried[:, 0] = best
            valid = _in_range(tried, scorer.sizes)
            # An invalid proposal's slot reruns the incumbent, so that every search costs the same.
            tried = np.where(valid[..., None], tried, best[:, None])
            candidates = replace(slots, places=tried.reshape(-1, len(KNOBS)))
            scores = scorer.score(candidates, self.development, (*stream_key, "round", number)).reshape(count, -1)
            leads = scores - scores[:, :1]
            row, slot, knob = np.nonzero(tried != best[:, None])
            np.add.at(lessons[0], (knob, tried[row, slot, knob]), leads[row, slot])
            np.add.at(lessons[1], (knob, tried[row, slot, knob]), 1)
            winner = leads.argmax(axis=1) * (leads.max(axis=1) > improver.settings["margin"] + 1e-9)
            best = tried[rows, winner]
            rounds.append((valid, scores))
        valid, scored = (np.hstack(parts) for parts in zip(*rounds, strict=True))
        invalid, failures = (~valid).sum(axis=1) / (ROUNDS * PROPOSALS), 1 - scored.mean(axis=1, where=valid)
        return {"places": best, "results": [scores[rows, winner], invalid, failures, lessons]}
