"""Ratings that arrive `feedback.delay` steps after their episode, and the queue in which they wait."""

import math

from entrench.models.jit import inline, noinline
from entrench.models.records import POLICY, UNSET, WRITE, Floats, Record, Records, Settings
from entrench.sim.core.bank import NOWHERE, Bank
from entrench.sim.core.feedback import is_bad, is_rated, take_rating
from entrench.sim.core.forgetting import mark_for_deletion
from entrench.sim.core.index import Index, refresh
from entrench.sim.core.scratch import Scratch


@inline
def _queue(waiting: Record, bank: Bank, place: int, rating: float, rated: bool) -> None:
    waiting.present, waiting.id, waiting.place = True, bank.entries[place].id, place
    waiting.rating, waiting.rated = rating, rated


@noinline
def defer(bank: Bank, slate: Records, wrote: bool, rating: float, settings: Settings, draws: Floats) -> None:
    """Queue this step's rating: first for the entry that it wrote, in the bank's last place, and then for its slate."""
    row, rated = bank.late[bank.state.step % len(bank.late)], is_rated(rating, settings.feedback, draws)
    for waiting in row:
        waiting.present = False
    if wrote and not math.isnan(rating):
        _queue(row[0], bank, bank.state.size - 1, rating, rated)
    if rated and settings.feedback.enabled and settings.retrieval.policy != POLICY.full:
        for position in range(len(slate)):
            _queue(row[1 + position], bank, slate[position].place, rating, rated)


@inline
def _place_now(bank: Bank, waiting: Record) -> int:
    """Return the place of the entry that a rating is for, which may have moved, or NOWHERE if it has gone."""
    if waiting.place < bank.state.size and bank.entries[waiting.place].id == waiting.id:
        return int(waiting.place)
    for place in range(bank.state.size):
        if bank.entries[place].id == waiting.id:
            return place
    return NOWHERE


@noinline
def deliver(bank: Bank, index: Index, scratch: Scratch, settings: Settings, draws: Floats) -> None:
    """Apply the rating that arrives at the end of this step."""
    row = bank.late[(bank.state.step - settings.feedback.delay) % len(bank.late)]
    for number, waiting in enumerate(row):
        place = _place_now(bank, waiting) if waiting.present else NOWHERE
        waiting.present = False
        if place == NOWHERE:
            continue
        entry = bank.entries[place]
        if number:
            take_rating(scratch, entry, place, waiting.rating, settings, draws)
        else:
            entry.score = waiting.rating if settings.write.initial_score == UNSET else entry.score
            unqualified = settings.write.rule == WRITE.rated and waiting.rating < settings.rater.threshold
            if unqualified or (waiting.rated and is_bad(waiting.rating, settings.feedback)):
                mark_for_deletion(scratch, entry, place)
        refresh(index, entry, place, settings, True)
