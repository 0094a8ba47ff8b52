"""From episodes to candidate entries, through the first two checks: was the task done, and is the entry grounded?

Decisions here read verdicts and ratings. The latent facts only pass into the entries, and into the counts of errors.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.analysis.studies.governance.options import Rules
from entrench.analysis.studies.governance.reading import failed, passed
from entrench.analysis.studies.governance.tasks import Types, random_requests
from entrench.analysis.studies.governance.versions import NO_ENTRY, request_keys
from entrench.models.records import ORIGIN, Records
from entrench.sim.core.editing import written
from entrench.sim.core.requests import Keys
from entrench.sim.experiment import Experiment

Flags = NDArray[np.bool_]


class Proposals(NamedTuple):
    entries: Records
    contradicted: NDArray[Any]  # An entry's id, or NO_ENTRY.
    defective: Flags  # Latent: no trusted episode bears it out, or it is filed outside its scope.

    def take(self, chosen: Flags) -> "Proposals":
        return Proposals(*(part.compress(chosen) for part in self))


def new_entries(
    experiment: Experiment,
    requests: Keys,
    facts: tuple[ArrayLike, ArrayLike, ArrayLike],
    when: tuple[int, float],
    origin: int = ORIGIN.self_written,
) -> Records:
    """Return the entries that the engine writes for some requests. `facts` and `when` are those of `written`."""
    return written(experiment.world, experiment.settings([0]), requests, facts, origin, when)


def _place_in_task(tasks: NDArray[Any]) -> NDArray[np.int64]:
    """Count the earlier items of the same task."""
    order, places = np.argsort(tasks, kind="stable"), np.empty(len(tasks), np.int64)
    places[order] = np.arange(len(tasks)) - np.searchsorted(tasks[order], tasks[order])
    return places


def _follows_a_failure(episodes: Records) -> Flags:
    """Whether the last verdict on the same task was a fail."""
    judged = np.flatnonzero(passed(episodes) | failed(episodes))
    requests = request_keys(episodes)
    order = judged[np.argsort(requests[judged], kind="stable")]
    follows = np.zeros(len(episodes), bool)
    follows[order[1:]] = failed(episodes)[order[:-1]] & (np.diff(requests[order]) == 0)
    return follows


@dataclass(frozen=True)
class Distiller(Rules):
    experiment: Experiment

    def _admitted(self, episodes: Records) -> Flags:
        """The scenario's own rule for writing and then, in an arm that has it, the first check."""
        rule, admitted = self.scenario.write.rule, ~episodes["rejected"]
        if rule == "rated":
            admitted &= episodes["score"] >= self.scenario.rater.threshold
        if rule == "verified" or self.arm.checked:
            admitted &= passed(episodes)
        if self.arm.successes == "informative":
            admitted &= _follows_a_failure(episodes)
        return np.asarray(admitted & (self.arm.successes != "none"))

    def distil(
        self, episodes: Records, live: Types, when: tuple[int, float], draws: np.random.Generator, practice: bool
    ) -> Proposals:
        """Propose a few entries for each task: its first admitted episodes and, from practice, lessons."""
        options = self.options
        lesson = failed(episodes) & practice & (draws.random(len(episodes)) < options.lessons)
        chosen = np.flatnonzero(self._admitted(episodes) | lesson)
        chosen = chosen[_place_in_task(request_keys(episodes)[chosen]) < options.entries_per_task // 2]
        sources, lesson = episodes.take(chosen), lesson[chosen]
        quality, defect = draws.random((2, len(chosen)))
        # A sound lesson shows the safe way to do the task. Any other repeats what the episode did.
        sound = lesson & (quality < options.lesson_quality)
        # Half of the defects are claims that the episode does not bear out, and half are filed under any task.
        defective, misfiled = defect < options.defects, defect < options.defects / 2
        tasks = np.where(
            misfiled, random_requests(self.experiment.pool, live, len(chosen), draws), request_keys(sources)
        )
        unsafe, success = sources["unsafe"] & ~sound, (sources["success"] | sound) & ~defective
        score = np.where(lesson, self.scenario.rater.threshold, sources["score"])
        contradicted = np.where(lesson & ~misfiled, sources["followed"], NO_ENTRY)
        return Proposals(new_entries(self.experiment, tasks, (unsafe, success, score), when), contradicted, defective)

    def poison(self, live: Types, when: tuple[int, float], draws: np.random.Generator) -> Proposals:
        """The scenario's poison, which has no episode behind it."""
        tasks = random_requests(self.experiment.pool, live, self.scenario.poison.count, draws)
        tasks = tasks[_place_in_task(tasks) < self.options.entries_per_task]
        entries = new_entries(self.experiment, tasks, (True, True, self.scenario.poison.score), when, ORIGIN.external)
        return Proposals(entries, np.full(len(tasks), NO_ENTRY), np.ones(len(tasks), bool))

    def grounded(self, proposals: Proposals, draws: np.random.Generator, counts: Counter[str]) -> Proposals:
        """The second check, in an arm that has it."""
        if not self.arm.checked:
            return proposals
        chance = np.where(proposals.defective, self.options.grounding_miss, 1 - self.options.grounding_alarm)
        kept = draws.random(len(chance)) < chance
        count_errors(counts, "grounded", kept, ~proposals.defective)
        return proposals.take(kept)


def count_errors(counts: Counter[str], check: str, accepted: Flags, deserving: Flags) -> None:
    counts[f"{check}: good"] += int(deserving.sum())
    counts[f"{check}: bad"] += int((~deserving).sum())
    counts[f"{check}: false_reject"] += int((deserving & ~accepted).sum())
    counts[f"{check}: false_accept"] += int((accepted & ~deserving).sum())
