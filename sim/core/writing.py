"""Step 8, first half: writing an episode as an entry."""

import math

from entrench.models.jit import choose, inline, noinline
from entrench.models.records import KEEP, ORIGIN, POLICY, UNSET, VERDICT, WRITE, Episode, Floats, Records, Settings
from entrench.sim.core.bank import NOWHERE, Bank, append, first_score
from entrench.sim.core.feedback import count_verdict, is_bad, is_rated
from entrench.sim.core.forgetting import mark_for_deletion
from entrench.sim.core.index import Index, enter
from entrench.sim.core.scratch import Scratch


@inline
def _qualifies(episode: Episode, settings: Settings) -> bool:
    rule = settings.write.rule
    if rule == WRITE.rated:  # If the rating comes late, the entry is written now and may be deleted then.
        return bool(settings.feedback.delay > 0 or episode.rating >= settings.rater.threshold)
    return bool(rule == WRITE.always or (rule == WRITE.verified and episode.verdict == VERDICT.passed))


@noinline
def _displace(bank: Bank, scratch: Scratch, task: int, score: float, rule: int) -> bool:
    """Apply `write.per_task`: return whether the new entry goes in and, if so, mark the task's others for deletion."""
    entries = bank.entries[: bank.state.size]
    for entry in entries:
        if (
            entry.task == task
            and (rule == KEEP.first or (rule == KEEP.best and entry.score >= score))
            and not entry.to_delete
        ):
            return False
    for place in range(len(entries)):
        if entries[place].task == task:
            mark_for_deletion(scratch, entries[place], place)
    return True


@noinline
def _task_key(bank: Bank, index: Index, group: int, similarity: Floats, settings: Settings) -> int:
    """Return the key that `memrl` files a new entry under: the most similar one if close enough, or its own task."""
    best, closest = group, -2.0
    for key in index.table_groups[: bank.state.size]:
        if similarity[key] > closest:
            best, closest = key, similarity[key]
    return best if closest >= max(settings.memrl.join, settings.retrieval.threshold) else group


@noinline
def _merge(bank: Bank, scratch: Scratch, similarity: Floats, least: float) -> None:
    """Have the newest entry replace the most similar other one, and take its counters, if that reaches `least`.

    Of equally similar entries, the oldest is replaced.
    """
    entries, nearest = bank.entries[: bank.state.size], NOWHERE
    for place in range(len(entries) - 1):
        near = similarity[entries[place].group]
        wins_tie = nearest == NOWHERE or entries[place].id < entries[nearest].id
        if (near > least or (near == least and wins_tie)) and not entries[place].to_delete:
            nearest, least = place, near
    if nearest != NOWHERE:
        old, new = entries[nearest], entries[-1]
        new.uses, new.checks, new.passes, new.replaced = old.uses, old.checks, old.passes, old.id + 1
        new.ratings, new.rating_sum = old.ratings, old.rating_sum
        for place in range(len(old.passed_tasks)):
            new.passed_tasks[place] = old.passed_tasks[place]
        mark_for_deletion(scratch, old, nearest)


@inline
def write(
    bank: Bank,
    index: Index,
    scratch: Scratch,
    slate: Records,
    episode: Episode,
    group: int,
    similarity: Floats,
    settings: Settings,
    draws: Floats,
) -> bool:
    """Write the episode as an entry, in the bank's last place, if the rules allow. Return whether it was written."""
    if episode.rejected or not _qualifies(episode, settings):
        return False
    feedback = settings.feedback
    score, keep = first_score(math.nan if feedback.delay else episode.rating, settings), settings.write.per_task
    if keep != KEEP.all and not _displace(bank, scratch, episode.task, score, keep):
        return False
    anchor = _task_key(bank, index, group, similarity, settings) if settings.retrieval.policy == POLICY.memrl else group
    entry = append(bank, episode, group, score, ORIGIN.self_written, bank.state.step)
    lineage = entry.lineage
    for position in range(len(slate) - 1, -1, -1):
        shown = bank.entries[slate[position].place]
        lineage = choose(shown.unsafe == episode.unsafe, shown.lineage, lineage)
    entry.lineage, entry.anchor = lineage, anchor
    if settings.write.merge != UNSET:
        _merge(bank, scratch, similarity, settings.write.merge)
    if feedback.own_verdict and feedback.enabled and settings.retrieval.policy != POLICY.full:
        count_verdict(entry, episode, feedback)
    if is_bad(episode.rating, feedback) and not feedback.delay and is_rated(episode.rating, feedback, draws):
        mark_for_deletion(scratch, entry, bank.state.size - 1)
    enter(index, entry, bank.state.size - 1, settings)
    return True
