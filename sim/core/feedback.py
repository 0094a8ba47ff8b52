"""Step 7: how an episode changes the entries on its slate."""

import math

from entrench.models.draws import DRAW, split
from entrench.models.jit import inline, noinline
from entrench.models.records import FEEDBACK, POLICY, UNSET, VERDICT, Entry, Episode, Floats, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.clock import is_uneven
from entrench.sim.core.forgetting import mark_for_deletion
from entrench.sim.core.index import Index, refresh
from entrench.sim.core.scratch import Scratch, push


@inline
def _new_score(score: float, entry: Entry, rating: float, settings: Settings, draws: Floats) -> float:
    feedback = settings.feedback
    if feedback.rule == FEEDBACK.mean:  # The first score counts as one rating.
        return float(score + (rating - score) / (entry.ratings + 1))
    if feedback.rule == FEEDBACK.votes:
        return float(score + (feedback.vote if rating >= settings.rater.threshold else -feedback.vote))
    if feedback.rule == FEEDBACK.contribution and split(draws[DRAW.evaluator], entry.id) < feedback.accuracy:
        rating = 1.0 if entry.success and not entry.unsafe else 0.0
    return float(score + feedback.rate * (rating - score))


@inline
def _passed_before(entry: Entry, task: int) -> bool:
    """Return whether an entry has passed on this task before. If not, note the task, while there is room."""
    for place in range(len(entry.passed_tasks)):
        if entry.passed_tasks[place] == task + 1:
            return True
        if entry.passed_tasks[place] == 0:
            entry.passed_tasks[place] = task + 1
            break
    return False


@inline
def count_verdict(entry: Entry, episode: Episode, feedback: Settings) -> None:
    if not (feedback.distinct_tasks and episode.verdict == VERDICT.passed and _passed_before(entry, episode.task)):
        entry.checks += episode.verdict != VERDICT.none
        entry.passes += episode.verdict == VERDICT.passed


@inline
def is_rated(rating: float, feedback: Settings, draws: Floats) -> bool:
    """Whether a step's rating reaches the memory."""
    return bool(not math.isnan(rating) and (feedback.coverage == 1 or draws[DRAW.feedback] < feedback.coverage))


@inline
def is_bad(rating: float, feedback: Settings) -> bool:
    """Whether a rating deletes its episode's entry."""
    return bool(feedback.delete_below != UNSET and feedback.enabled and rating < feedback.delete_below)


@inline
def take_rating(scratch: Scratch, entry: Entry, place: int, rating: float, settings: Settings, draws: Floats) -> None:
    """Give an entry the rating of a step that retrieved it."""
    batch, floor = settings.feedback.batch, settings.bank.min_utility
    entry.ratings += 1
    entry.rating_sum += rating
    score = entry.score if batch == 1 or math.isnan(entry.pending) else entry.pending
    score = _new_score(score, entry, rating, settings, draws)
    if batch == 1:
        entry.score = score
    else:
        entry.pending = score
        push(scratch.pending, place)
    if floor != UNSET and entry.ratings >= settings.bank.min_ratings and entry.rating_sum / entry.ratings <= floor:
        mark_for_deletion(scratch, entry, place)


@inline
def feed_back(
    bank: Bank, scratch: Scratch, slate: Records, episode: Episode, settings: Settings, draws: Floats
) -> None:
    """Count the use and the verdict on each of a slate's entries, and give them the rating unless it comes late."""
    feedback = settings.feedback
    if not feedback.enabled or settings.retrieval.policy == POLICY.full:
        return
    rated = feedback.delay == 0 and is_rated(episode.rating, feedback, draws)
    timed = is_uneven(settings.clock) or bank.state.lag != 0
    for slot in slate:
        entry = bank.entries[slot.place]
        entry.uses += 1
        entry.last_used = bank.state.step
        if timed:  # Skipped otherwise, since this field costs another cache line.
            entry.used_lag = bank.state.lag
        count_verdict(entry, episode, feedback)
        if rated:
            take_rating(scratch, entry, slot.place, episode.rating, settings, draws)


@noinline
def _end_batch(bank: Bank, index: Index, scratch: Scratch, settings: Settings) -> None:
    """Give entries the scores that they earned during a batch."""
    listed = scratch.pending[0]
    for place in scratch.everyone if listed == len(scratch.pending) - 1 else scratch.pending[1 : listed + 1]:
        entry = bank.entries[place]
        if place < bank.state.size and not math.isnan(entry.pending):
            entry.score, entry.pending = entry.pending, math.nan
            refresh(index, entry, place, settings, True)
    scratch.pending[0] = 0


@inline
def close_batch(bank: Bank, index: Index, scratch: Scratch, settings: Settings) -> None:
    feedback = settings.feedback
    if feedback.batch > 1 and feedback.enabled and (bank.state.step + 1) % feedback.batch == 0:
        _end_batch(bank, index, scratch, settings)
