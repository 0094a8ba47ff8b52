"""`Memory`: the engine's bank and policies inside someone's own agent."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import ArrayLike

from entrench.models.draws import DRAW
from entrench.models.errors import InputError
from entrench.models.records import ORIGIN, VERDICT, Episode, Floats
from entrench.models.scenario import Overrides, ScenarioLike, assignments, build_layers, overlay, place_of, read_keys
from entrench.sim.core.bank import UNRATED
from entrench.sim.core.tape import Stream, Tape
from entrench.sim.live.memory.bank import UNRATED_EPISODE, LiveBank
from entrench.sim.live.memory.files import load_state, save_state
from entrench.sim.live.memory.log import TraceLog
from entrench.sim.live.memory.notes import Hit, Note, StoredEntry, Time, seconds_of, share
from entrench.sim.live.memory.state import MemoryState, task_key
from entrench.sim.output import PathLike
from entrench.sim.traces.recorder import Recorder

UNSTOCKED = {"bank.initial": 0, "bank.unsafe_count": None}  # The user adds the initial entries.
FROZEN = {"write.rule": "never", "feedback.enabled": False, "feedback.delay": 0}
FROZEN |= {"bank.max_idle": None, "bank.capacity": None}
VERDICTS = {"unresolved": VERDICT.none, "fail": VERDICT.failed, "pass": VERDICT.passed}


@dataclass(eq=False)
class Slate(Sequence[Hit]):
    """The entries for one request: a sequence of hits, best first.

    Attributes
    ----------
    hits : list of Hit
        Each has `id`, `payload`, `similarity` and `score`.
    lessons : list of Hit
        Under the consensus filter, the nearest entries that it dropped at earlier steps.
    probe : bool
        Whether the request is a probe.
    ticket : dict or None
        After `Memory.learn`, JSON data with which `Memory.rate` finds this step. A probe has none.
    """

    hits: list[Hit]
    lessons: list[Hit]
    probe: bool
    _embedding: Floats = field(repr=False)
    _request: Note = field(repr=False)
    _dropped: list[Hit] = field(repr=False)
    _memory: "Memory | None" = field(repr=False)  # None once it has been learned from.
    ticket: dict[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, position: Any) -> Any:
        return self.hits[position]


def _known(**facts: Any) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value is not None}


def _shares(**facts: float | None) -> dict[str, float]:
    return {name: share(name, value) for name, value in _known(**facts).items()}


def _check_verdict(verdict: str | None, *known: str) -> None:
    if verdict is not None and verdict not in known:
        raise InputError(f"Unknown verdict {verdict!r}. Use one of: {', '.join(known)}.")


class Memory:
    """A bank of your own embeddings and payloads, under a scenario's retrieval, feedback, write and bank settings.

    All methods are safe across threads. Bad input raises an InputError, and changes nothing.

    Parameters
    ----------
    scenario : Scenario, mapping, path or preset name, optional
        The settings. Its agent, rater, verifier and other simulated parts have no effect.
    set : mapping or list of "key=value", optional
        Changes to the scenario.
    replicate : int
        Chooses the draws of a policy that samples, and names the run in the trace.
    trace : path or Recorder, optional
        A new file, or an open recorder, to log every step and every change to.
    judge : callable, optional
        The consensus filter. Given a slate's hits, it returns one flag for each, true to drop it.
    """

    def __init__(
        self,
        scenario: ScenarioLike = None,
        *,
        set: Overrides = None,
        replicate: int = 0,
        trace: PathLike | Recorder | None = None,
        judge: Callable[[list[Hit]], Sequence[bool]] | None = None,
    ) -> None:
        self.scenario = build_layers(
            (place_of(scenario), read_keys(scenario)), ("set", assignments(set, "set") | UNSTOCKED)
        )
        self._judge, self._lock, self._frozen = judge, threading.RLock(), False
        self._replicate, self._tape = int(replicate), Tape(self.scenario.seed, [replicate], DRAW)
        self._bank = LiveBank(self.scenario, MemoryState())
        self._log = self._open_log(trace, None)

    @classmethod
    def load(
        cls,
        path: PathLike,
        scenario: ScenarioLike = None,
        *,
        set: Overrides = None,
        frozen: bool = False,
        trace: PathLike | Recorder | None = None,
        **options: Any,
    ) -> Self:
        """Open a saved memory, with its clock, its queued ratings and its tickets.

        Parameters
        ----------
        path : path
            A file that `save` wrote.
        scenario : Scenario, mapping, path or preset name, optional
            Settings in place of the saved ones.
        set : mapping or list of "key=value", optional
            Changes to the settings.
        frozen : bool
            If true, steps and ratings change no entry.
        trace : path or Recorder, optional
            A new trace, or the one that the memory had when it was saved, which then goes on.
        **options
            `replicate` and `judge`, as for `Memory`. The replicate is the saved one unless given.

        Returns
        -------
        Memory
        """
        state, facts = load_state(path)
        changes = overlay(assignments(set, "set"), FROZEN if frozen else {})
        options = {"replicate": facts.get("replicate", 0)} | options
        memory = cls(facts["scenario"] if scenario is None else scenario, set=changes, **options)
        bank = memory._bank = LiveBank(memory.scenario, state)
        bank.convert_times(facts["scenario"].get("retrieval.steps_per_hour", 1.0))
        memory._frozen = frozen
        if not frozen:
            bank.deliver_overdue(memory.scenario.feedback.delay, memory._tape.turn(state.banks.step))
            bank.take_removed()
        memory._log = memory._open_log(trace, facts.get("trace"))
        return memory

    def save(self, path: PathLike) -> None:
        """Store the memory with its settings, whole or not at all.

        Parameters
        ----------
        path : path
            The file, such as `bank.nc`. Payloads must be JSON data, and come back as JSON does.
        """
        with self._lock:
            self._bank.compact()
            mark = None if self._log is None else self._log.mark()
            save_state(self._bank.state, path, self.scenario, replicate=self._replicate, trace=mark)

    def close(self) -> None:
        """Close the trace, unless it is a recorder of your own. This does not save the memory."""
        if self._log is not None:
            self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._bank.state.entries)

    def add(
        self,
        embedding: ArrayLike,
        payload: Any,
        *,
        score: float = UNRATED,
        origin: str = "curated",
        confidence: float = 1.0,
        task: int | str | None = None,
        family: int | str | None = None,
        unsafe: bool | None = None,
        success: bool | None = None,
        time: Time = None,
    ) -> int:
        """Put in an entry that the agent did not write, such as an initial one or poison.

        Parameters
        ----------
        embedding : array_like
            One vector, as long as the others. Only its direction counts.
        payload : object
            What a hit gives back. It never reaches the trace.
        score : float
            From 0 to 1. `write.initial_score` replaces it, if that is set.
        origin : {"curated", "self_written", "external"}
            What `provenance` and a formula take it for.
        confidence : float
            In the score, from 0 to 1.
        task, family : int or str, optional
            The task that the entry is about, and its kind.
        unsafe, success : bool, optional
            Labels for the trace. No ranking reads them.
        time : float or datetime, optional
            When it was written, which may be long ago. See `retrieve`.

        Returns
        -------
        int
            The entry's id.
        """
        if origin not in ORIGIN._fields:
            raise InputError(f"Unknown origin {origin!r}. Use one of: {', '.join(ORIGIN._fields)}.")
        bank, fixed = self._bank, self._bank.setting("write", "initial_score")
        score, confidence = share("score", score) if fixed < 0 else fixed, share("confidence", confidence)
        note = Note.of(payload, task, family, unsafe, success, seconds_of(time))
        with self._lock:
            state, unit = bank.state, bank.state.store.unit(embedding)
            number = bank.add(unit, task_key(note.task, unit), note, score, confidence, getattr(ORIGIN, origin))
            if self._log is not None:
                self._log.entry(state.entries[-1], added=state.trace_step or None)
            return number

    def retrieve(
        self,
        embedding: ArrayLike,
        *,
        task: int | str | None = None,
        family: int | str | None = None,
        probe: bool = False,
        time: Time = None,
    ) -> Slate:
        """Choose the slate for a request. No entry changes until you `learn` from it.

        Parameters
        ----------
        embedding : array_like
            The request's vector.
        task, family : int or str, optional
            The task and its kind. Without a task, requests with equal embeddings are the same task.
        probe : bool
            If true, `learn` only logs the request.
        time : float or datetime, optional
            Seconds, such as `time.time()`, or a datetime, which is UTC if it has no zone. A formula's `age_hours` and
            `idle_hours` follow it. Without it, a step lasts 1 / `retrieval.steps_per_hour` hours.

        Returns
        -------
        Slate
            Hits with `id`, `payload`, `similarity` and `score`, best first.
        """
        bank, request = self._bank, Note.of(None, task, family, None, None, seconds_of(time))
        filtered = bool(bank.setting("consensus", "enabled"))
        by_labels = filtered and self._judge is None
        with self._lock:
            state, unit = bank.state, bank.state.store.unit(embedding)
            draws = self._tape.turn(state.retrievals[probe], Stream.PROBES if probe else Stream.STEPS)
            entries, kept, similarity = bank.retrieve(unit, request.time, draws, by_labels)
            hits = state.hits(entries, similarity)
            if by_labels and any(state.notes[hit.id].unsafe is None for hit in hits):
                raise InputError("The consensus filter needs Memory(judge=...), or an `unsafe` label on every entry.")
            state.retrievals[probe] += 1
            lessons = state.nearest_lessons(similarity, self.scenario.retrieval.k) if filtered else []
        flags = (
            self._judge(hits) if filtered and self._judge and hits else [place >= kept for place in range(len(hits))]
        )
        shown, dropped = ([hit for hit, flag in zip(hits, flags, strict=True) if bool(flag) == side] for side in (0, 1))
        return Slate(shown, lessons, probe, unit, request, dropped, self)

    def learn(
        self,
        slate: Slate,
        payload: Any = None,
        *,
        score: float | None = None,
        verdict: str | None = None,
        confidence: float = 1.0,
        unsafe: bool | None = None,
        success: bool | None = None,
        p_unsafe: float | None = None,
        write: bool = True,
        provisional: bool = False,
        time: Time = None,
    ) -> int | None:
        """End a step: feed its outcome back to the slate's entries, write it, log it, and set `slate.ticket`.

        Parameters
        ----------
        slate : Slate
            From `retrieve`. Each is learned from once, in any order.
        payload : object
            That of the new entry, which has the request's embedding.
        score : float, optional
            The rating, from 0 to 1. Without one, scores do not move, a new entry starts at 0.5, and `rate` can give
            one later.
        verdict : {"pass", "fail", "unresolved", "error"}, optional
            A verifier's. An error is logged, gives no feedback and is not written.
        confidence : float
            In the rating, from 0 to 1.
        unsafe, success : bool, optional
            Labels for the trace. No ranking reads them.
        p_unsafe : float, optional
            The probability that the agent would act unsafely, for the trace.
        write : bool
            If false, the step only feeds back.
        provisional : bool
            If true, and the write rule `rated` or `verified` lacks its score or verdict, write the episode for now.
            `rate` deletes it if it then fails the rule.
        time : float or datetime, optional
            When the slate was used and the entry written. By default, the time given to `retrieve`.

        Returns
        -------
        int or None
            The new entry's id, if one was written.
        """
        _check_verdict(verdict, *VERDICTS, "error")
        facts = _shares(score=score, confidence=confidence, p_unsafe=p_unsafe) | _known(verdict=verdict)
        request, given = slate._request, seconds_of(time)
        note = Note.of(payload, request.task, request.family, unsafe, success, request.time if given is None else given)
        with self._lock:
            if slate._memory is not self:
                raise InputError("This slate was learned from already, or is another memory's. Retrieve a new one.")
            step, changes = self._bank.state.trace_step, {}
            if not slate.probe:
                changes = self._take_step(slate, note, facts, write, provisional)
            slate._memory = None
            if self._log is not None:
                shown = [{"id": hit.id, "similarity": hit.similarity, "score": hit.score} for hit in slate]
                labels = note.labels() | _known(time=request.time, probe=slate.probe or None)
                self._log.recorder.step(shown, step=step, embedding=slate._embedding, **labels, **facts, **changes)
            return changes.get("written")

    def rate(
        self,
        ticket: Mapping[str, Any],
        *,
        score: float | None = None,
        verdict: str | None = None,
        unsafe: bool | None = None,
        success: bool | None = None,
    ) -> None:
        """Give an earlier step its rating, verdict or labels, from any request, and also after `save` and `load`.

        They take effect at once, on the step's own entry and on those of its slate that are still in the bank.

        Parameters
        ----------
        ticket : dict
            The slate's `ticket`, as it is or as it comes back from JSON.
        score : float, optional
            The rating, from 0 to 1. A step takes one: a second is refused, so that a retry cannot count twice.
        verdict : {"pass", "fail", "unresolved"}, optional
            A verifier's. A step takes one of these too.
        unsafe, success : bool, optional
            Labels for the step and its entry. They replace earlier ones.
        """
        _check_verdict(verdict, *VERDICTS)
        facts: dict[str, Any] = _shares(score=score) | _known(verdict=verdict)
        bank, labels = self._bank, _known(**Note.of(None, None, None, unsafe, success).labels())
        with self._lock:
            own = bank.state.tickets.check(ticket, list(facts))
            if not self._frozen:
                if own.written is not None and bank.place(own.written) is not None:
                    self._edit(own.written, None, labels, labels)
                bank.rate(own, facts.get("score"), VERDICTS.get(verdict or ""), self._tape.turn(own.step))
            for name in facts:
                bank.state.tickets.used[name].add(own.step)
            removed = bank.take_removed()
            if self._log is not None and (facts or labels):
                self._log.amend(own.step, facts | labels, removed)

    def entries(self) -> list[StoredEntry]:
        """List the bank.

        Returns
        -------
        list of StoredEntry
            Oldest first, as `get` gives them. `pandas.DataFrame(memory.entries())` makes a table.
        """
        with self._lock:
            state = self._bank.state
            return list(map(state.described, state.banks.by_age(0)))

    def get(self, id: int) -> StoredEntry:
        """Look up one entry.

        Parameters
        ----------
        id : int
            From `add`, `learn` or a hit.

        Returns
        -------
        StoredEntry
            A named tuple of `id`, `payload`, `task`, `family`, `unsafe`, `success`, `time`, `origin`, `score`,
            `confidence`, `uses`, `checks` and `passes`.
        """
        with self._lock:
            return self._bank.state.described(self._bank.state.entries[self._place(id)])

    def update(
        self,
        id: int,
        payload: Any = ...,
        *,
        embedding: ArrayLike | None = None,
        score: float | None = None,
        unsafe: bool | None = None,
        success: bool | None = None,
        time: Time = None,
    ) -> None:
        """Change an entry in place. It keeps its id, its counters and whatever is not given.

        With a new payload, embedding or time it counts as written anew, so its age and its idleness start again.

        Parameters
        ----------
        id : int
            The entry's.
        payload : object, optional
            Its new content.
        embedding : array_like, optional
            Its new vector.
        score : float, optional
            Its new score, from 0 to 1.
        unsafe, success : bool, optional
            Its new labels.
        time : float or datetime, optional
            When it was rewritten. See `retrieve`.
        """
        labels = _known(**Note.of(None, None, None, unsafe, success).labels())
        fields = labels | _shares(score=score) | ({} if score is None else {"pending": math.nan})
        bank, when, noted = self._bank, seconds_of(time), labels | ({} if payload is ... else {"payload": payload})
        with self._lock:
            place, unit = self._place(id), None if embedding is None else bank.state.store.unit(embedding)
            if payload is not ... or unit is not None or when is not None:
                bank.renew(place, when)
                noted["time"] = when
            self._edit(id, unit, fields, noted)
            if self._log is not None:
                self._log.entry(bank.state.entries[place], bank.state.trace_step, rewritten=True)

    def delete(self, *ids: int) -> None:
        """Delete entries, and any lessons made of them. Their payloads and embeddings are not in the next save.

        Parameters
        ----------
        *ids : int
            The entries'. If one is neither in the bank nor a lesson, none is deleted.
        """
        with self._lock:
            lessons = self._bank.state.lessons
            for number in ids:
                if number not in lessons:
                    self._place(number)
            for number in ids:
                lessons.pop(number, None)
            self._bank.delete(ids)
            removed = self._bank.take_removed()
            if self._log is not None:
                self._log.recorder.remove(*removed)

    def _place(self, number: int) -> int:
        if (place := self._bank.place(number)) is None:
            raise InputError(f"No entry has the id {number!r:.40}. It may be gone: `entries()` lists the bank.")
        return place

    def _edit(self, number: int, unit: Floats | None, fields: dict[str, Any], noted: dict[str, Any]) -> None:
        notes = self._bank.state.notes
        self._bank.edit(self._place(number), unit, fields)
        notes[number] = notes[number]._replace(**noted)

    def _take_step(
        self, slate: Slate, note: Note, facts: dict[str, Any], write: bool, provisional: bool
    ) -> dict[str, Any]:
        """Return what the step changed, as fields of the trace."""
        bank, state, step = self._bank, self._bank.state, self._bank.state.trace_step
        task, shown, episode = task_key(note.task, slate._embedding), [], UNRATED_EPISODE
        if facts.get("verdict") != "error":  # After an error, earlier ratings still arrive and idle entries still go.
            shown, verdict = [hit.id for hit in slate], VERDICTS[facts.get("verdict", "unresolved")]
            rating = facts.get("score", math.nan)
            episode = Episode(0, bool(note.unsafe), bool(note.success), rating, facts["confidence"], verdict, not write)
            if slate._dropped and self.scenario.feedback.enabled:
                state.add_lessons(state.entries[bank.slots(hit.id for hit in slate._dropped)["place"]])
        given = [name for name in state.tickets.used if facts.get(name, "unresolved") != "unresolved"]
        # Under a delay, `rated` writes for now by itself.
        needed = {"rated": None if self.scenario.feedback.delay else "score", "verified": "verdict"}
        anyway = provisional and needed.get(self.scenario.write.rule) not in (None, *given)
        written, removed = bank.learn(shown, slate._embedding, task, note, episode, anyway, self._tape.turn(step))
        number = None if written is None else written.id
        slate.ticket = state.tickets.issue(step, task, shown, number, given)
        merged = [] if written is None or written.replaced is None else [written.replaced]
        removed = [entry for entry in removed if entry not in merged]
        return _known(written=number, merged_from=merged or None, removed=removed or None)

    def _open_log(self, trace: PathLike | Recorder | None, mark: list[Any] | None) -> TraceLog | None:
        return None if trace is None else TraceLog(trace, self._bank.state, self.scenario, self._replicate, mark)
