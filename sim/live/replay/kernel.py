"""Following a logged bank through its steps, and asking the engine's retrieval what it would have shown."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.draws import DRAW
from entrench.models.jit import inline, kernel
from entrench.models.records import ENTRY, VERDICT, Episode, Floats, Records, Settings
from entrench.sim.core.bank import NOWHERE, Bank, append, discard
from entrench.sim.core.consensus import screen
from entrench.sim.core.feedback import close_batch, feed_back
from entrench.sim.core.index import Index, build_index, put_back, refresh
from entrench.sim.core.retrieval import retrieve_by_scan
from entrench.sim.core.scratch import new_scratch
from entrench.sim.core.slate import row_query

Integers = NDArray[np.int64]
_FACTS = "score", "confidence", "group", "written", "uses", "checks", "passes", "origin", "unsafe", "success"
LOGGED_ENTRY = np.dtype([(name, ENTRY[name]) for name in _FACTS], align=True)
# A turn has the numbers of arrivals, departures and slots up to its own.
_COUNTS = "step", "task", "arrivals", "departures", "slots"
TURN = np.dtype([("rating", "f8"), *[(name, "i4") for name in _COUNTS], ("verdict", "i1"), ("learns", "?")], align=True)
# An entry's next slot gives its score after this step's feedback, which beats working it out from the rating.
SHOWN = np.dtype([("next_score", "f8"), ("entry", "i8")], align=True)


class History(NamedTuple):
    """A trace as arrays. An entry is a row of `entries`, and a turn is a row of `turns`."""

    entries: Records  # In order of arrival.
    turns: Records
    departures: Integers
    slots: Records
    places: NDArray[np.int32]  # Where each entry is stored, if it is.


@inline
def _catch_up(bank: Bank, index: Index, history: History, turn: int, settings: Settings) -> None:
    """Add the entries that arrived before a turn, and remove those that left."""
    now, places = history.turns[turn], history.places
    for logged in history.entries[bank.state.next_id : now.arrivals]:
        facts = Episode(
            logged.group, logged.unsafe, logged.success, logged.score, logged.confidence, VERDICT.none, False
        )
        entry = append(bank, facts, logged.group, logged.score, logged.origin, logged.written)
        entry.uses, entry.checks, entry.passes = logged.uses, logged.checks, logged.passes
        places[entry.id] = bank.state.size - 1
        refresh(index, entry, places[entry.id], settings, True)
    for gone in history.departures[history.turns[turn - 1].departures if turn else 0 : now.departures]:
        place, places[gone] = places[gone], NOWHERE
        discard(bank, place)
        if place < bank.state.size:
            places[bank.entries[place].id] = place
            refresh(index, bank.entries[place], place, settings, True)


@kernel
def replay_turns(
    banks: Bank,
    history: History,
    first: int,
    asked: Integers,
    similarity: Floats,
    vectors: Floats,
    settings: Records,
    tape: Floats,
    found: Records,
) -> int:
    """Go from turn `first` through the last of `asked`. Put those turns' slots in `found`, and return how many.

    The first of `settings` ranks, and the second is the logged run's, for its feedback.
    """
    bank, ranking, logged = (
        Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]),
        settings[0],
        settings[1],
    )
    scratch = new_scratch(len(bank.entries), similarity.shape[1])
    index, number, count = build_index(bank, np.zeros(0, np.uint32), 0, ranking), 0, 0
    for turn in range(first, asked[-1] + 1):
        now, draws = history.turns[turn], tape[:, number]
        bank.state.step = now.step
        _catch_up(bank, index, history, turn, ranking)
        if turn == asked[number]:
            size = retrieve_by_scan(bank, index, scratch, row_query(similarity[number], vectors, draws), ranking)
            if ranking.consensus.enabled:
                size = screen(scratch.slots[:size], bank.entries, ranking.consensus, draws[DRAW.judge])
            for slot in scratch.slots[:size]:
                entry, result = bank.entries[slot.place], found[count]
                result.step, result.entry, result.similarity = turn, entry.id, slot.similarity
                count += 1
            number += 1
        if now.learns:
            shown, size = history.slots[history.turns[turn - 1].slots if turn else 0 : now.slots], 0
            for seen in shown:
                scratch.slots[size].place = history.places[seen.entry]
                size += history.places[seen.entry] != NOWHERE
            feed_back(
                bank,
                scratch,
                scratch.slots[:size],
                Episode(now.task, False, False, now.rating, 1.0, now.verdict, False),
                logged,
                draws,
            )
            for seen in shown:
                if (
                    history.places[seen.entry] != NOWHERE
                    and logged.feedback.batch == 1
                    and not math.isnan(seen.next_score)
                ):
                    bank.entries[history.places[seen.entry]].score = seen.next_score
            put_back(scratch.slots[:size], bank, index, ranking)
            if logged.feedback.batch > 1:
                close_batch(bank, index, scratch, logged)
                for place in range(bank.state.size * ((now.step + 1) % logged.feedback.batch == 0)):
                    refresh(index, bank.entries[place], place, ranking, True)
    return count
