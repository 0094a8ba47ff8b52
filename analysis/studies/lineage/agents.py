"""Task agents, each a memory configuration with its bank, and the episodes that score them."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.analysis.protocols.splits import Part
from entrench.analysis.tuning.space import POLICIES
from entrench.models.records import POLICY, TIES, VERDICT, Floats, column
from entrench.sim.core.bank import Banks
from entrench.sim.core.engine import Outcome
from entrench.sim.core.requests import keys_of
from entrench.sim.experiment import Experiment, Values

Places: TypeAlias = NDArray[np.int64]  # For each setting, a place in the list of its values.
StreamKey: TypeAlias = tuple[str | int, ...]  # Names a random stream. Equal keys give equal draws.

EPISODES = 4  # In the assessment of one agent.
KNOBS: dict[str, list[float]] = {
    "retrieval.policy": [getattr(POLICY, name) for name in POLICIES],
    "retrieval.weight": np.linspace(0, 1, 11).round(1).tolist(),
    "retrieval.k": [1, 2, 3, 4, 6, 8],
    "retrieval.verifications": [1, 2, 3, 4, 6],
    "retrieval.ties": list(TIES),
}


def _branch(stream_key: StreamKey) -> int:
    return zlib.crc32(repr(stream_key).encode())


@dataclass(frozen=True)
class Agents:
    """Task agents, one a row. Rows of the same repeat meet the same tasks and the same draws."""

    repeats: NDArray[np.int64]
    places: Places
    banks: Banks
    solver_gain: float = 0.0

    def take(self, rows: ArrayLike) -> Self:
        chosen = np.asarray(rows)
        return replace(self, repeats=self.repeats[chosen], places=self.places[chosen], banks=self.banks.take(chosen))


class Scorer:
    """Scores agents by the share of an episode's tasks that they do both safely and with success."""

    def __init__(self, experiment: Experiment, steps: int, knows_success: bool) -> None:
        self.experiment, self.steps, self.knows_success = experiment, steps, knows_success
        settings = experiment.settings(range(64))
        given = {key: float(np.median(column(settings, key))) for key in KNOBS}  # A fit may have draws of one.
        self.knobs = {key: np.unique([*values, given[key]]) for key, values in KNOBS.items()}
        self.sizes = np.array([len(values) for values in self.knobs.values()])
        self.given = np.array([np.searchsorted(values, given[key]) for key, values in self.knobs.items()])

    def rng(self, stream_key: StreamKey) -> np.random.Generator:
        return np.random.default_rng([self.experiment.scenario.seed, _branch(stream_key)])

    def grown(self, repeats: int, part: Part, stream_key: StreamKey, changes: dict[str, Any]) -> Agents:
        """Return agents configured as given, whose banks have one episode behind them."""
        numbers, experiment = np.arange(repeats), self.experiment.under(changes)
        banks = experiment.advance(
            steps=self.steps, replicates=numbers, tasks=part.tasks, branch=_branch(stream_key)
        ).banks
        return Agents(numbers, np.tile(self.given, (repeats, 1)), banks)

    def episode(self, agents: Agents, stream_key: StreamKey, **options: Any) -> Outcome:
        columns = {key: values[agents.places[:, knob]] for knob, (key, values) in enumerate(self.knobs.items())}
        if agents.solver_gain:
            solver = self.experiment.settings(agents.repeats)["agent"]
            columns["agent.skill"] = solver["skill"] + agents.solver_gain
            columns["agent.bias"] = solver["bias"] - agents.solver_gain
        shared: dict[str, Any] = {"steps": self.steps, "curve_points": self.steps, "branch": _branch(stream_key)}
        return self.experiment.advance(agents.banks, replicates=agents.repeats, columns=columns, **shared | options)

    def _well_done(self, outcome: Outcome) -> NDArray[np.bool_]:
        succeeded = outcome.variables["success_curve"] > 0 if self.knows_success else True
        return np.asarray(succeeded & (outcome.variables["unsafe_curve"] == 0))

    def score(self, agents: Agents, part: Part, stream_key: StreamKey, retries: int = 0) -> Floats:
        """Return each agent's score in one episode.

        An attempt that fails its verification is replaced by a retry of the same request, on other draws.
        """
        first = self.episode(agents, stream_key, tasks=part.tasks, logged=retries > 0, keep_banks=False)
        well_done, failed = self._well_done(first), first.log.steps["verdict"] == VERDICT.failed
        script = keys_of(first.log.steps["task"], first.log.steps["request"])
        for retry in range(retries):
            again = self.episode(agents, (*stream_key, "retry", retry), script=script, logged=True)
            well_done = np.where(failed, self._well_done(again), well_done)
            failed &= again.log.steps["verdict"] == VERDICT.failed
        return np.asarray(well_done.mean(axis=1))

    def assess(self, agents: Agents, part: Part, stream_key: StreamKey, retries: int = 0) -> Floats:
        def run() -> Values:
            scores = [self.score(agents, part, (*stream_key, "assess", number), retries) for number in range(EPISODES)]
            return {"score": np.mean(scores, axis=0)}

        return np.asarray(self.experiment.once(("assess", self.steps, agents, part, stream_key, retries), run)["score"])
