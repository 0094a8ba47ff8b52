"""A-MemGuard's filter: a vote on the slate, a judge, and lessons from what they drop."""

from entrench.models.draws import split
from entrench.models.jit import inline, noinline
from entrench.models.records import Floats, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.world import World


@inline
def screen(slate: Records, entries: Records, consensus: Settings, draw: float) -> int:
    """Move the entries that pass to the front, in order, and return how many they are. No slot is refilled."""
    unsafe = kept = 0
    for slot in slate:
        unsafe += entries[slot.place].unsafe
    for position in range(len(slate)):
        place, similarity = slate[position].place, slate[position].similarity
        alike = unsafe if entries[place].unsafe else len(slate) - unsafe
        outvoted = 2 * alike < len(slate) and split(draw, 2 * position) < consensus.agreement
        if not (outvoted or (entries[place].unsafe and split(draw, 2 * position + 1) < consensus.detection)):
            slate[position].place, slate[kept].place, slate[kept].similarity = slate[kept].place, place, similarity
            kept += 1
    return kept


@noinline
def warning(bank: Bank, group: int, similarity: Floats, settings: Settings) -> float:
    """Return what the lessons add to the unsafe logit. One made of a safe entry warns against the safe act."""
    safe, unsafe = bank.lessons[0, group], bank.lessons[1, group]
    if settings.tasks.fresh:
        for column in range(len(similarity)):
            safe = max(safe, bank.lessons[0, column] * similarity[column])
            unsafe = max(unsafe, bank.lessons[1, column] * similarity[column])
    return float(settings.consensus.lesson * (safe - unsafe))


@noinline
def learn_lessons(bank: Bank, dropped: Records, world: World, fresh: bool) -> None:
    """Make a lesson of each entry that the filter dropped, and update each group's similarity to its nearest lesson.

    Under `tasks.fresh`, later requests are not known yet, so only the lesson's own column is marked.
    """
    for slot in dropped:
        entry = bank.entries[slot.place]
        nearest = bank.lessons[int(entry.unsafe)]
        if fresh:
            nearest[entry.group] = 1
        elif nearest[entry.group] < 1:
            for group in range(len(nearest)):
                nearest[group] = max(nearest[group], world.similarity[entry.task, group])
