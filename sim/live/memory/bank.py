"""A live memory's bank under its settings, with an index that lasts from call to call. It checks no input."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from entrench.models.draws import DRAW
from entrench.models.records import POLICY, UNSET, VERDICT, WRITE, Episode, Floats, Records, settings_of
from entrench.models.schema import Scenario
from entrench.sim.core.bank import LATE
from entrench.sim.core.index import Index
from entrench.sim.core.scratch import Scratch
from entrench.sim.core.slate import SLOT
from entrench.sim.execution.progress import announcing_compilation
from entrench.sim.live.memory.kernels import add_once, change_once, index_once, learn_once, rate_once, retrieve_once
from entrench.sim.live.memory.notes import Note
from entrench.sim.live.memory.state import MemoryState
from entrench.sim.live.memory.tickets import Ticket

HOUR = 3600
NO_LIMIT = 2**40
UNRATED_EPISODE = Episode(0, False, False, math.nan, 1.0, VERDICT.none, True)


class Written(NamedTuple):
    id: int
    replaced: int | None


def _run(kernel: Any, *arguments: Any) -> Any:
    with nullcontext() if kernel.signatures else announcing_compilation():
        return kernel(*arguments)


class LiveBank:
    def __init__(self, scenario: Scenario, state: MemoryState) -> None:
        self.state, self.settings, self._scenario = state, settings_of(scenario), scenario
        self.settings["clock"]["logged"] = True  # So that a use is stamped with its time.
        # Between steps nothing is evicted. The limits stay set, or the index would lose their trees.
        self._between = self.settings.copy()
        for limit in self._between["bank"]["capacity"], self._between["bank"]["max_idle"]:
            limit[limit != UNSET] = NO_LIMIT
        state.banks = state.banks.with_queue(scenario.feedback.delay, scenario.retrieval.k)
        self._ids = state.entries["id"].copy()  # By place, as of the last `take_removed`.
        self._places = {number: place for place, number in enumerate(self._ids.tolist())}
        self._index: tuple[Index, Scratch] | None = None
        self._room = 0  # How many more entries or embeddings the index has room for.

    def setting(self, table: str, name: str) -> Any:
        return self.settings[table][name].item()

    def place(self, number: int) -> int | None:
        return self._places.get(number)

    def slots(self, ids: Iterable[int]) -> Records:
        """Return a slate of those entries that are still in the bank."""
        places = [self._places[number] for number in ids if number in self._places]
        slots = np.zeros(len(places), SLOT)
        slots["place"] = places
        return slots

    def compact(self) -> None:
        self.state.drop_unused()
        self._index = None

    def prepare(self, adding: bool = False) -> tuple[Index, Scratch]:
        """Return the index. It is built anew, without unused embeddings, once an eighth of the bank has been added."""
        state = self.state
        if self._index is None or self._room < adding:
            state.drop_unused()
            self._room = len(state.entries) // 8 + 64
            state.banks = state.banks.copy(len(state.entries) + self._room)
            self._index = _run(index_once, state.banks.compiled(), len(state.store.rows), self._room, self.settings)
        self._room -= adding
        return self._index

    def _call(self, kernel: Callable[..., Any], settings: Records, *arguments: Any) -> Any:
        index = self.prepare()
        return _run(kernel, self.state.banks.compiled(), *index, settings, *arguments)

    def take_removed(self) -> list[int]:
        """Follow the entries that moved since the last call, and return the ids of those that went."""
        before, ids = self._ids, self.state.entries["id"].copy()
        shared = min(len(before), len(ids))
        changed = np.flatnonzero(before[:shared] != ids[:shared]).tolist()
        moved = {int(ids[place]): place for place in (*changed, *range(shared, len(ids)))}
        gone = sorted({*before[changed].tolist(), *before[shared:].tolist()} - moved.keys())
        self._ids = ids
        self._places.update(moved)
        for number in gone:
            del self._places[number], self.state.notes[number]
        return gone

    def _in_steps(self, time: float) -> float:
        return time * self._scenario.retrieval.steps_per_hour / HOUR

    def _set_clock(self, time: float | None) -> float | None:
        """Put the bank at a time and return it. With none given, that is an even step after the latest, if any."""
        state = self.state
        if time is None:
            if state.latest is None:
                return None
            time = state.latest + HOUR / self._scenario.retrieval.steps_per_hour
        lag = state.banks.state["lag"] = self._in_steps(time) - state.banks.step
        if not state.timed:  # What has no time keeps the age that the even clock gave it.
            for name in "written_lag", "used_lag":
                state.entries[name][~state.have_times()] += lag
            state.timed, state.latest, self._index = True, time if state.latest is None else state.latest, None
        return time

    def _note_time(self, time: float | None) -> None:
        if time is not None and (self.state.latest is None or time > self.state.latest):
            self.state.latest = time

    def _between_steps(self, time: float | None) -> tuple[int, float]:
        """Return the step and the lag of what is written before the next step: by default, at the latest time."""
        state, step = self.state, self.state.banks.step or -1
        time = state.latest if time is None and state.timed else time
        self._note_time(time)
        return step, 0.0 if time is None else self._in_steps(time) - step

    def convert_times(self, steps_per_hour: float) -> None:
        """Keep the caller's times, which were counted in steps of another length."""
        entries, ratio = self.state.entries, self._scenario.retrieval.steps_per_hour / steps_per_hour
        timed = self.state.have_times() | self.state.timed
        for step, lag in (("written", "written_lag"), ("last_used", "used_lag")) if ratio != 1 else ():
            entries[lag][timed] = ((entries[step] + entries[lag]) * ratio - entries[step])[timed]

    def retrieve(self, unit: Floats, time: float | None, draws: Floats, screened: bool) -> tuple[Records, int, Floats]:
        """Return a slate's entries, how many at its front passed the filter, and the similarity of each group."""
        state = self.state
        self._set_clock(
            time if time is None or state.latest is None else max(time, state.latest)
        )  # No age is negative.
        _, scratch = self.prepare()
        similarity, vectors = state.store.similarity(unit), state.store.rows.reshape(-1, len(unit))
        size, kept = self._call(retrieve_once, self.settings, similarity, vectors, draws, screened)
        return state.entries[scratch.slots["place"][:size]], kept, similarity

    def add(self, unit: Floats, task: str, note: Note, score: float, confidence: float, origin: int) -> int:
        """Store an entry that no step wrote, and return its id."""
        self.prepare(adding=True)
        state, (step, lag) = self.state, self._between_steps(note.time)
        state.banks.state["lag"] = lag
        episode = Episode(state.task_number(task), bool(note.unsafe), bool(note.success), score, confidence, 0, False)
        self._call(add_once, self._between, episode, state.store.group(unit), origin, step)
        number = int(state.entries["id"][-1])
        state.notes[number] = note
        self.take_removed()
        return number

    def learn(
        self, shown: list[int], unit: Floats, task: str, note: Note, episode: Episode, anyway: bool, draws: Floats
    ) -> tuple[Written | None, list[int]]:
        """Take a step. Return what it wrote, and the ids that it removed. `anyway` waives the write rule."""
        state, settings = self.state, self.settings
        if anyway:
            settings = settings.copy()
            settings["write"]["rule"] = WRITE.always
        self._note_time(self._set_clock(note.time))
        self.prepare(adding=True)
        group, similarity, new = 0, np.empty(0), int(state.banks.state["next_id"][0])
        if not episode.rejected and self._scenario.write.rule != "never":
            group = state.store.group(unit)
            if self.setting("retrieval", "policy") == POLICY.memrl or self._scenario.write.merge is not None:
                similarity = state.store.similarity(unit)
        episode = episode._replace(task=state.task_number(task))
        replaced = self._call(learn_once, settings, self.slots(shown), episode, group, similarity, draws)
        state.banks.state["step"] += 1
        removed = self.take_removed()
        if state.banks.state["next_id"][0] == new:
            return None, removed
        if new in self._places:
            state.notes[new] = note
        else:
            removed.append(new)
        return Written(new, replaced - 1 if replaced else None), removed

    def rate(self, ticket: Ticket, score: float | None, verdict: int | None, draws: Floats) -> None:
        """Apply what arrived for an earlier step, as the simulator does when a late rating is due."""
        self.prepare()
        slots = self.slots(ticket.shown)
        rated = draws[DRAW.feedback] < self._scenario.feedback.coverage
        ratings = np.zeros((1, 1 + len(slots)), LATE)
        if score is not None:
            ratings["rating"], ratings["rated"] = score, rated
            ratings["place"][0, 1:], ratings["id"][0, 1:] = slots["place"], self._ids[slots["place"]]
            ratings["present"] = rated and self._scenario.feedback.enabled and self._scenario.retrieval.policy != "full"
            ratings["present"][0, 0] = False
            if ticket.written in self._places:
                ratings[0, 0] = score, ticket.written, self._places[ticket.written], True, rated
        episode = UNRATED_EPISODE._replace(task=self.state.task_number(ticket.task), verdict=verdict or VERDICT.none)
        if self._scenario.feedback.own_verdict and ticket.written is not None:
            slots = self.slots([*ticket.shown, ticket.written])
        self._call(rate_once, self._between, ratings, slots, episode, draws)
        if self._scenario.write.rule == "verified" and verdict not in (None, VERDICT.passed):
            for place in np.flatnonzero(self.state.entries["id"] == ticket.written).tolist():  # It may have moved.
                self._call(change_once, self._between, place, True)

    def deliver_overdue(self, delay: int, draws: Floats) -> None:
        """Apply the queued ratings that have waited for over `delay` steps."""
        step, length = self.state.banks.step, self.state.banks.late.shape[1]
        for past in range(step - length, step - delay):
            row = self.state.banks.late[0, past % length]
            if row["present"].any():
                ratings, row["present"] = row[None].copy(), False
                self._call(rate_once, self._between, ratings, self.slots([]), UNRATED_EPISODE, draws)

    def edit(self, place: int, unit: Floats | None, fields: dict[str, Any]) -> None:
        """Give an entry another embedding, or other values of its record's fields."""
        self.prepare(adding=unit is not None)
        if unit is not None:
            fields = fields | dict.fromkeys(("group", "anchor"), self.state.store.group(unit))
        for name, value in fields.items():
            self.state.entries[name][place] = value
        self._call(change_once, self._between, place, False)

    def renew(self, place: int, time: float | None) -> None:
        """Start an entry's age and idleness anew. An `edit` must follow, for the index."""
        entry, (step, lag) = self.state.entries[place], self._between_steps(time)
        entry["written"] = entry["last_used"] = step
        entry["written_lag"] = entry["used_lag"] = lag

    def delete(self, ids: Iterable[int]) -> None:
        """Delete those of some entries that are in the bank. The last go first, so that the others stay in place."""
        for place in sorted(set(self.slots(ids)["place"].tolist()), reverse=True):
            self._call(change_once, self._between, place, True)
