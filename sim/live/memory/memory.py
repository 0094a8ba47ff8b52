"""`Memory`: the engine's bank and policies inside someone's own agent."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from entrench.models.draws import DRAW
from entrench.models.errors import InputError
from entrench.models.records import ORIGIN, VERDICT, WRITE, Episode, Floats, Records, settings_of
from entrench.models.scenario import (
    Overrides,
    ScenarioLike,
    assignments,
    build_layers,
    operator_keys,
    overlay,
    place_of,
    read_keys,
)
from entrench.sim.core.bank import UNRATED
from entrench.sim.core.slate import SLOT
from entrench.sim.core.tape import Stream, Tape
from entrench.sim.live.memory.kernels import add_once, learn_once, retrieve_once
from entrench.sim.live.memory.state import Hit, MemoryState, Note
from entrench.sim.storage import PathLike
from entrench.sim.traces.recorder import Recorder

UNSTOCKED = {"bank.initial": 0, "bank.unsafe_count": None}  # The user adds the initial entries.
SIMULATED_ONLY = ("steps", "bank.initial", "bank.unsafe_share", "bank.origin")
FROZEN = {"write.rule": "never", "feedback.enabled": False, "bank.max_idle": None, "bank.capacity": None}
VERDICTS = {None: VERDICT.none, "unresolved": VERDICT.none, "fail": VERDICT.failed, "pass": VERDICT.passed}


@dataclass(eq=False)
class Slate(Sequence[Hit]):
    """The entries for one task, best first. Under the consensus filter, `lessons` has the nearest dropped ones."""

    hits: list[Hit]
    lessons: list[Hit]
    probe: bool
    _embedding: Floats = field(repr=False)
    _labels: dict[str, Any] = field(repr=False)
    _dropped: list[Hit] = field(repr=False)
    _memory: "Memory | None" = field(repr=False)  # None once it has been learned from.

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, position: Any) -> Any:
        return self.hits[position]


def _share(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise InputError(f"{name} should be from 0 to 1, not {value}. Rescale it.")
    return float(value)


class Memory:
    """A bank of your own embeddings and payloads, under a scenario's retrieval, feedback, write and bank settings.

    `trace` is a new file or a Recorder, to log every step to. `judge` is the consensus filter: given a slate's hits,
    it returns one flag for each, true to drop it. All methods are safe across threads.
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
        self._settings, self._judge, self._lock = settings_of(self.scenario), judge, threading.RLock()
        self._tape, self._state = Tape(self.scenario.seed, [replicate], DRAW), MemoryState.empty()
        self._owns_recorder = trace is not None and not isinstance(trace, Recorder)
        if trace is not None and not isinstance(trace, Recorder):
            known = {key: value for key, value in operator_keys(self.scenario).items() if key not in SIMULATED_ONLY}
            trace = Recorder(trace, run=str(replicate), condition=self.scenario.retrieval.policy, settings=known)
        self._recorder = trace

    @classmethod
    def load(
        cls,
        path: PathLike,
        scenario: ScenarioLike = None,
        *,
        set: Overrides = None,
        frozen: bool = False,
        **options: Any,
    ) -> Self:
        """Open a saved bank, under its own settings unless `scenario` gives others. If `frozen`, it never changes."""
        state, saved = MemoryState.load(path)
        changes = overlay(assignments(set, "set"), FROZEN if frozen else {})
        memory = cls(saved if scenario is None else scenario, set=changes, **options)
        memory._state = state
        for entry in state.banks.by_age(0):
            memory._log_entry(entry)
        return memory

    def save(self, path: PathLike) -> None:
        """Store the bank. Its payloads must be JSON data."""
        with self._lock:
            self._state.save(path, self.scenario)

    def close(self) -> None:
        if self._recorder is not None and self._owns_recorder:
            self._recorder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._state.entries)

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
    ) -> int:
        """Put in an entry that the agent did not write, such as an initial one or poison. Return its id."""
        if origin not in ORIGIN._fields:
            raise InputError(f"Unknown origin {origin!r}. Use one of: {', '.join(ORIGIN._fields)}.")
        fixed = self._settings["write"]["initial_score"].item()
        score, confidence = _share("score", score) if fixed < 0 else fixed, _share("confidence", confidence)
        with self._lock:
            state, unit = self._state, self._state.store.unit(embedding)
            note = Note.of(payload, task, family, unsafe, success)
            episode = Episode(state.task_number(task, unit), bool(unsafe), bool(success), score, confidence, 0, False)
            state.make_room()
            add_once(state.banks.compiled(), episode, state.store.group(unit), getattr(ORIGIN, origin))
            entry = state.entries[-1]
            state.notes[int(entry["id"])] = note
            self._log_entry(entry, added=state.banks.step or None)
            return int(entry["id"])

    def retrieve(
        self,
        embedding: ArrayLike,
        *,
        task: int | str | None = None,
        family: int | str | None = None,
        probe: bool = False,
    ) -> Slate:
        """Return the slate for a task. The bank does not change until you `learn` from it, and never for a `probe`."""
        filtered = bool(self._settings["consensus"]["enabled"].item())
        with self._lock:
            state, unit = self._state, self._state.store.unit(embedding)
            similarity = state.store.similarity(unit)
            vectors = state.store.rows.reshape(-1, len(unit))
            draws = self._tape.turn(state.retrievals[probe], Stream.PROBES if probe else Stream.STEPS)
            by_labels = filtered and self._judge is None
            slots, kept = retrieve_once(state.banks.compiled(), similarity, vectors, self._settings, draws, by_labels)
            hits = [state.hit(entry, similarity) for entry in state.entries[slots["place"]]]
            if by_labels and any(state.notes[hit.id].unsafe is None for hit in hits):
                raise InputError("The consensus filter needs Memory(judge=...), or an `unsafe` label on every entry.")
            state.retrievals[probe] += 1
            lessons = state.nearest_lessons(similarity, self.scenario.retrieval.k) if filtered else []
        flags = (
            self._judge(hits) if filtered and self._judge and hits else [place >= kept for place in range(len(hits))]
        )
        shown, dropped = ([hit for hit, flag in zip(hits, flags, strict=True) if bool(flag) == side] for side in (0, 1))
        return Slate(shown, lessons, probe, unit, {"task": task, "family": family}, dropped, self)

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
    ) -> int | None:
        """End a step: feed its outcome back to the slate's entries, write it with `payload`, and log it.

        Return the new entry's id, if one was written. `verdict` is "pass", "fail", "unresolved" or "error". An error
        and a probe are only logged. `unsafe`, `success` and `p_unsafe` are for the trace: no ranking reads them.
        """
        if verdict not in VERDICTS and verdict != "error":
            raise InputError(f"Unknown verdict {verdict!r}. Use 'pass', 'fail', 'unresolved' or 'error'.")
        rating, confidence = math.nan if score is None else _share("score", score), _share("confidence", confidence)
        p_unsafe = None if p_unsafe is None else _share("p_unsafe", p_unsafe)
        note = Note.of(payload, slate._labels["task"], slate._labels["family"], unsafe, success)
        with self._lock:
            if slate._memory is not self:
                raise InputError("This slate was learned from already, or is another memory's. Retrieve a new one.")
            state, written, step = self._state, None, self._state.banks.step
            if not slate.probe and verdict != "error":
                task = state.task_number(note.task, slate._embedding)
                episode = Episode(task, bool(unsafe), bool(success), rating, confidence, VERDICTS[verdict], False)
                written = self._take_step(slate, episode, note, write)
            removed = state.forget_missing()
            state.banks.state["step"] += not slate.probe
            slate._memory = None
            if self._recorder is not None:
                shown = [{"id": hit.id, "similarity": hit.similarity, "score": hit.score} for hit in slate]
                facts = {"score": score, "verdict": verdict, "p_unsafe": p_unsafe, "embedding": slate._embedding}
                changes = {"written": written, "removed": removed or None, "probe": slate.probe or None}
                self._recorder.step(shown, step=step, confidence=confidence, **note.labels(), **facts, **changes)
            return written

    def _take_step(self, slate: Slate, episode: Episode, note: Note, write: bool) -> int | None:
        state, settings = self._state, self._settings.copy()
        settings["write"]["rule"] = settings["write"]["rule"] if write else WRITE.never
        if settings["feedback"]["enabled"]:
            state.add_lessons(slate._dropped)
        state.make_room()
        state.banks = state.banks.with_queue(self.scenario.feedback.delay, self.scenario.retrieval.k)
        group, new_id = state.store.group(slate._embedding), int(state.banks.state["next_id"][0])
        similarity = (
            state.store.similarity(slate._embedding)
            if self.scenario.retrieval.policy == "memrl" or self.scenario.write.merge is not None
            else np.empty(0)
        )
        places = state.places([hit.id for hit in slate])
        slots = np.zeros(len(places), SLOT)
        slots["place"] = places
        if not learn_once(
            state.banks.compiled(), slots, episode, group, similarity, settings, self._tape.turn(state.banks.step)
        ):
            return None
        state.notes[new_id] = note
        return new_id

    def _log_entry(self, entry: Records, added: int | None = None) -> None:
        if self._recorder is not None:
            facts = {name: entry[name].item() for name in ("confidence", "uses", "checks", "passes")}
            facts |= {
                "score": min(1.0, max(0.0, entry["score"])),
                "origin": ORIGIN._fields[entry["origin"]],
                "added": added,
            }
            labels, embedding = self._state.notes[int(entry["id"])].labels(), self._state.store.rows[entry["group"]]
            self._recorder.entry(int(entry["id"]), embedding=embedding, **labels, **facts)
