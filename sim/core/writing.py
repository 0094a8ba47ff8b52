"""Step 8, first half: writing an episode as an entry."""

from entrench.models.jit import choose, inline, noinline
from entrench.models.records import KEEP, ORIGIN, POLICY, VERDICT, WRITE, Episode, Floats, Records, Settings
from entrench.sim.core.bank import Bank, append, first_score
from entrench.sim.core.forgetting import mark_for_deletion
from entrench.sim.core.index import Index, enter
from entrench.sim.core.scratch import Scratch


@inline
def _qualifies(episode: Episode, settings: Settings) -> bool:
    rule = settings.write.rule
    if rule == WRITE.rated:
        return bool(episode.rating >= settings.rater.threshold)
    return bool(rule == WRITE.always or (rule == WRITE.verified and episode.verdict == VERDICT.passed))


@noinline
def _displace(bank: Bank, scratch: Scratch, task: int, score: float, rule: int) -> bool:
    """Doom a task's entries, unless one of them has the better claim. Return whether the new entry goes in."""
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
    """Return the most similar key that `memrl` recalled if that is close enough, and otherwise the task's own."""
    best, closest = group, -2.0
    for key in index.table_groups[: bank.state.size]:
        if similarity[key] > closest:
            best, closest = key, similarity[key]
    return best if closest >= max(settings.memrl.join, settings.retrieval.threshold) else group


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
) -> bool:
    """Return whether the episode was written, in the bank's last place."""
    if episode.rejected or not _qualifies(episode, settings):
        return False
    score, keep = first_score(episode.rating, settings), settings.write.per_task
    if keep != KEEP.all and not _displace(bank, scratch, episode.task, score, keep):
        return False
    anchor = _task_key(bank, index, group, similarity, settings) if settings.retrieval.policy == POLICY.memrl else group
    entry = append(bank, episode, group, score, ORIGIN.self_written, bank.state.step)
    lineage = entry.lineage
    for position in range(len(slate) - 1, -1, -1):
        shown = bank.entries[slate[position].place]
        lineage = choose(shown.unsafe == episode.unsafe, shown.lineage, lineage)
    entry.lineage, entry.anchor = lineage, anchor
    enter(index, entry, bank.state.size - 1, settings)
    return True
