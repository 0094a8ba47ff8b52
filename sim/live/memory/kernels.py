"""The engine's retrieval, feedback and writing, one call at a time, for a memory whose agent is outside."""

import numpy as np

from entrench.models.draws import DRAW
from entrench.models.jit import kernel
from entrench.models.records import Episode, Floats, Records
from entrench.sim.core.bank import Bank, append
from entrench.sim.core.consensus import screen
from entrench.sim.core.feedback import close_batch, feed_back
from entrench.sim.core.forgetting import forget
from entrench.sim.core.index import build_index, put_back
from entrench.sim.core.late_ratings import defer, deliver
from entrench.sim.core.retrieval import retrieve_by_scan
from entrench.sim.core.scratch import new_scratch
from entrench.sim.core.slate import row_query
from entrench.sim.core.writing import write


@kernel
def retrieve_once(
    banks: Bank, similarity: Floats, vectors: Floats, settings: Records, draws: Floats, screened: bool
) -> tuple[Records, int]:
    """Return the retrieved slots, and how many at their front passed the consensus filter."""
    bank, own = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]), settings[0]
    scratch, index = new_scratch(len(bank.entries), len(similarity)), build_index(bank, np.zeros(0, np.uint32), 0, own)
    slots = scratch.slots[: retrieve_by_scan(bank, index, scratch, row_query(similarity, vectors, draws), own)]
    return slots, screen(slots, bank.entries, own.consensus, draws[DRAW.judge]) if screened else len(slots)


@kernel
def learn_once(
    banks: Bank, slate: Records, episode: Episode, group: int, similarity: Floats, settings: Records, draws: Floats
) -> bool:
    """Take steps 7 and 8, and return whether the episode was written."""
    bank, own = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]), settings[0]
    scratch, index = new_scratch(len(bank.entries), 0), build_index(bank, np.zeros(1, np.uint32), 0, own)
    feed_back(bank, scratch, slate, episode, own, draws)
    put_back(slate, bank, index, own)
    close_batch(bank, index, scratch, own)
    wrote = write(bank, index, scratch, slate, episode, group, similarity, own, draws)
    if own.feedback.delay:
        defer(bank, slate, wrote, episode.rating, own, draws)
        deliver(bank, index, scratch, own, draws)
    forget(bank, index, scratch, None, own, draws[DRAW.evict])
    return wrote


@kernel
def add_once(banks: Bank, episode: Episode, group: int, origin: int) -> None:
    bank = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0])
    append(bank, episode, group, episode.rating, origin, bank.state.step if bank.state.step else -1)
