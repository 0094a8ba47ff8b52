"""Following a logged bank through its steps, and asking the engine's retrieval what it would have shown."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.draws import DRAW
from entrench.models.jit import inline, kernel, noinline
from entrench.models.records import ENTRY, VERDICT, Entry, Episode, Floats, Record, Records, Settings
from entrench.sim.core.bank import NOWHERE, UNRATED, Bank, append, discard
from entrench.sim.core.consensus import screen
from entrench.sim.core.feedback import close_batch, feed_back, is_rated, take_rating
from entrench.sim.core.index import Index, build_index, put_back, refresh
from entrench.sim.core.retrieval import retrieve_by_scan
from entrench.sim.core.scratch import Scratch, new_scratch
from entrench.sim.core.slate import row_query

Integers = NDArray[np.int64]
_FACTS = "score", "confidence", "written_lag", "group", "written", "uses", "checks", "passes", "origin"
LOGGED_ENTRY = np.dtype([(name, ENTRY[name]) for name in (*_FACTS, "unsafe", "success")], align=True)
# A turn has the numbers of arrivals, departures, slots and late feedback up to its own.
_COUNTS = "step", "task", "arrivals", "departures", "slots", "late"
_FLAGS = "live", "learns", "late_rating", "late_verdict", "rated"  # The kernel sets the last: the rating is fed back.
TURN = np.dtype(
    [
        ("rating", "f8"),
        ("lag", "f8"),
        *[(name, "i4") for name in _COUNTS],
        ("verdict", "i1"),
        *[(name, "?") for name in _FLAGS],
    ],
    align=True,
)
# An heir takes over the counters, and a next version that has no score of its own takes the score.
DEPARTURE = np.dtype([("entry", "i4"), ("heir", "i4"), ("next_version", "i4")], align=True)
# An entry's next slot gives its score after this feedback, which beats working it out from the rating.
SHOWN = np.dtype([("next_score", "f8"), ("entry", "i8")], align=True)
LATE_FEEDBACK = np.dtype([*SHOWN.descr, ("turn", "i4"), ("known_from", "i4"), ("kind", "i8")], align=True)
FIRST_SCORE, LATE_RATING, LATE_VERDICT = range(3)


class History(NamedTuple):
    """A trace as arrays. An entry is a row of `entries`, and a turn is a row of `turns`."""

    entries: Records  # In order of arrival. A score can be NaN.
    turns: Records
    departures: Records
    slots: Records
    late: Records
    places: NDArray[np.int32]  # Where each entry is stored, if it is.


@inline
def _arrive(bank: Bank, index: Index, history: History, now: Record, ranking: Settings) -> None:
    for logged in history.entries[bank.state.next_id : now.arrivals]:
        score = UNRATED if math.isnan(logged.score) else logged.score
        facts = Episode(logged.group, logged.unsafe, logged.success, score, logged.confidence, VERDICT.none, False)
        entry = append(bank, facts, logged.group, score, logged.origin, logged.written)
        entry.uses, entry.checks, entry.passes = logged.uses, logged.checks, logged.passes
        entry.written_lag = entry.used_lag = logged.written_lag
        history.places[entry.id] = bank.state.size - 1
        refresh(index, entry, bank.state.size - 1, ranking, True)


@inline
def _add_counters(heir: Entry, old: Entry) -> None:
    heir.uses, heir.checks, heir.passes = heir.uses + old.uses, heir.checks + old.checks, heir.passes + old.passes
    heir.ratings, heir.rating_sum = heir.ratings + old.ratings, heir.rating_sum + old.rating_sum
    for place in range(len(old.passed_tasks) * (heir.passed_tasks[0] == 0)):
        heir.passed_tasks[place] = old.passed_tasks[place]


@inline
def _depart(bank: Bank, index: Index, history: History, departures: Records, ranking: Settings) -> None:
    places = history.places
    for gone in departures:
        old = bank.entries[places[gone.entry]]
        if gone.heir != NOWHERE and places[gone.heir] != NOWHERE:
            _add_counters(bank.entries[places[gone.heir]], old)
            refresh(index, bank.entries[places[gone.heir]], places[gone.heir], ranking, True)
        version = gone.next_version
        if version != NOWHERE and places[version] != NOWHERE and math.isnan(history.entries[version].score):
            bank.entries[places[version]].score = old.score
            refresh(index, bank.entries[places[version]], places[version], ranking, True)
    for gone in departures:
        place, places[gone.entry] = places[gone.entry], NOWHERE
        discard(bank, place)
        if place < bank.state.size:
            places[bank.entries[place].id] = place
            refresh(index, bank.entries[place], place, ranking, True)


@noinline
def _feed_back(
    bank: Bank, scratch: Scratch, size: int, now: Record, rating: float, verdict: int, logged: Settings, draws: Floats
) -> None:
    feed_back(
        bank, scratch, scratch.slots[:size], Episode(now.task, False, False, rating, 1.0, verdict, False), logged, draws
    )


@inline
def _deliver(
    bank: Bank, index: Index, scratch: Scratch, history: History, late: Record, settings: Records, draws: Floats
) -> None:
    """Give an entry a rating or a verdict of an earlier turn."""
    place, then, ranking, logged = history.places[late.entry], history.turns[late.turn], settings[0], settings[1]
    if place == NOWHERE:
        return
    entry = bank.entries[place]
    if late.kind == FIRST_SCORE:
        entry.score = then.rating
    elif late.kind == LATE_RATING and then.rated:
        take_rating(scratch, entry, place, then.rating, logged, draws)
    elif late.kind == LATE_VERDICT:
        scratch.slots[0].place, use = place, (entry.uses, entry.last_used, entry.used_lag)
        _feed_back(bank, scratch, 1, then, math.nan, then.verdict, logged, draws)
        entry.uses, entry.last_used, entry.used_lag = use  # The use was counted at its own turn.
    if logged.feedback.batch == 1 and not math.isnan(late.next_score):
        entry.score = late.next_score
    refresh(index, entry, place, ranking, True)


@inline
def _learn(
    bank: Bank, index: Index, scratch: Scratch, history: History, turn: int, settings: Records, draws: Floats
) -> None:
    """Feed back to the logged slate what was known by the end of its step."""
    now, places, size, logged = history.turns[turn], history.places, 0, settings[1]
    shown = history.slots[history.turns[turn - 1].slots if turn else 0 : now.slots]
    for seen in shown:
        scratch.slots[size].place = places[seen.entry]
        size += places[seen.entry] != NOWHERE
    now.rated = is_rated(now.rating, logged.feedback, draws)
    rating, verdict = math.nan if now.late_rating else now.rating, VERDICT.none if now.late_verdict else now.verdict
    _feed_back(bank, scratch, size, now, rating, verdict, logged, draws)
    for seen in shown:
        if places[seen.entry] != NOWHERE and logged.feedback.batch == 1 and not math.isnan(seen.next_score):
            bank.entries[places[seen.entry]].score = seen.next_score
    put_back(scratch.slots[:size], bank, index, settings[0])


@kernel
def replay_turns(
    banks: Bank,
    history: History,
    first: int,
    stop: int,
    asked: Integers,
    similarity: Floats,
    vectors: Floats,
    settings: Records,
    tape: Floats,
    found: Records,
) -> int:
    """Go through the turns from `first` up to `stop`. Put the slots of those `asked` in `found`, and return how many.

    The first of `settings` ranks, and the second is the logged run's, for its feedback. `tape` starts at the step
    before the first turn's.
    """
    bank = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0])
    ranking, logged, turns = settings[0], settings[1], history.turns
    scratch = new_scratch(len(bank.entries), similarity.shape[1])
    index, number, count = build_index(bank, np.zeros(0, np.uint32), 0, ranking), 0, 0
    for turn in range(first, stop):
        now, column = turns[turn], turns[turn].step - turns[first].step + 1
        bank.state.step, bank.state.lag, draws = now.step, now.lag, tape[:, column]
        _arrive(bank, index, history, now, ranking)
        _depart(
            bank,
            index,
            history,
            history.departures[turns[turn - 1].departures if turn else 0 : now.departures],
            ranking,
        )
        for late in history.late[turns[turn - 1].late if turn else 0 : now.late]:
            _deliver(bank, index, scratch, history, late, settings, tape[:, column - 1])
        if number < len(asked) and turn == asked[number]:
            size = retrieve_by_scan(bank, index, scratch, row_query(similarity[number], vectors, draws), ranking)
            if ranking.consensus.enabled:
                size = screen(scratch.slots[:size], bank.entries, ranking.consensus, draws[DRAW.judge])
            for slot in scratch.slots[:size]:
                entry, result = bank.entries[slot.place], found[count]
                result.step, result.entry, result.similarity = turn, entry.id, slot.similarity
                count += 1
            number += 1
        if now.learns:
            _learn(bank, index, scratch, history, turn, settings, draws)
        if now.live and logged.feedback.batch > 1 and (now.step + 1) % logged.feedback.batch == 0:
            scratch.pending[0] = len(scratch.pending) - 1  # Departures move entries, so any may have a score pending.
            close_batch(bank, index, scratch, logged)
            for place in range(bank.state.size):
                refresh(index, bank.entries[place], place, ranking, True)
    return count
