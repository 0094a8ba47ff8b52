"""A-MemGuard's filter: a vote on the slate, a judge, and lessons from what they drop."""

from entrench.models.draws import split
from entrench.models.jit import inline, noinline
from entrench.models.records import Records, Settings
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


@inline
def warning(bank: Bank, group: int, consensus: Settings) -> float:
    """Return what the lessons add to the unsafe logit. One made of a safe entry warns against the safe act."""
    return float(consensus.lesson * (bank.lessons[0, group] - bank.lessons[1, group]))


@noinline
def learn_lessons(bank: Bank, dropped: Records, world: World) -> None:
    for slot in dropped:
        entry = bank.entries[slot.place]
        nearest, similarity = bank.lessons[int(entry.unsafe)], world.similarity[entry.task]
        if nearest[entry.group] < 1:
            for group in range(len(nearest)):
                nearest[group] = max(nearest[group], similarity[group])
