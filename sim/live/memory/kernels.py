"""The engine's retrieval, feedback and writing, one call at a time, for a memory whose agent is outside."""

import numpy as np

from entrench.models.draws import DRAW
from entrench.models.jit import kernel
from entrench.models.records import VERDICT, Episode, Floats, Records
from entrench.sim.core.bank import Bank, append
from entrench.sim.core.consensus import screen
from entrench.sim.core.feedback import close_batch, feed_back
from entrench.sim.core.forgetting import forget, mark_for_deletion
from entrench.sim.core.index import Index, build_index, enter, put_back, refresh
from entrench.sim.core.late_ratings import defer, deliver
from entrench.sim.core.retrieval import retrieve_by_scan
from entrench.sim.core.scratch import Scratch, new_scratch
from entrench.sim.core.slate import row_query
from entrench.sim.core.writing import write


@kernel
def index_once(banks: Bank, groups: int, coming: int, settings: Records) -> tuple[Index, Scratch]:
    """Return an index and scratch space, which last for `coming` more entries and embeddings."""
    bank = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0])
    index = build_index(bank, np.zeros(coming, np.uint32), 0, settings[0])
    return index, new_scratch(len(bank.entries), groups + coming)


@kernel
def retrieve_once(
    banks: Bank,
    index: Index,
    scratch: Scratch,
    settings: Records,
    similarity: Floats,
    vectors: Floats,
    draws: Floats,
    screened: bool,
) -> tuple[int, int]:
    """Fill the scratch slots. Return how many, and how many at their front passed the consensus filter."""
    bank, own = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]), settings[0]
    size = retrieve_by_scan(bank, index, scratch, row_query(similarity, vectors, draws), own)
    return size, screen(scratch.slots[:size], bank.entries, own.consensus, draws[DRAW.judge]) if screened else size


@kernel
def learn_once(
    banks: Bank,
    index: Index,
    scratch: Scratch,
    settings: Records,
    slate: Records,
    episode: Episode,
    group: int,
    similarity: Floats,
    draws: Floats,
) -> int:
    """Take steps 7 and 8. Return 1 + the id of the entry that the new one replaced, or 0."""
    bank, own = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]), settings[0]
    feed_back(bank, scratch, slate, episode, own, draws)
    put_back(slate, bank, index, own)
    close_batch(bank, index, scratch, own)
    wrote = write(bank, index, scratch, slate, episode, group, similarity, own, draws)
    replaced = bank.entries[bank.state.size - 1].replaced if wrote else 0
    if own.feedback.delay:
        defer(bank, slate, wrote, episode.rating, own, draws)
        deliver(bank, index, scratch, own, draws)
    forget(bank, index, scratch, None, own, draws[DRAW.evict])
    return int(replaced)


@kernel
def rate_once(
    banks: Bank,
    index: Index,
    scratch: Scratch,
    settings: Records,
    ratings: Records,
    slate: Records,
    episode: Episode,
    draws: Floats,
) -> None:
    """Apply an earlier step's verdict to its slate, and its `ratings`, which are a queue of one row."""
    bank, own = Bank(banks.entries[0], banks.state[0], banks.lessons[0], ratings), settings[0]
    for position in range(len(slate) if episode.verdict != VERDICT.none else 0):
        entry = bank.entries[slate[position].place]
        use = entry.uses, entry.last_used, entry.used_lag  # The step itself counted the use.
        feed_back(bank, scratch, slate[position : position + 1], episode, own, draws)
        entry.uses, entry.last_used, entry.used_lag = use
    put_back(slate, bank, index, own)
    deliver(bank, index, scratch, own, draws)
    forget(bank, index, scratch, None, own, 0.0)


@kernel
def add_once(
    banks: Bank, index: Index, scratch: Scratch, settings: Records, episode: Episode, group: int, origin: int, step: int
) -> None:
    bank = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0])
    enter(index, append(bank, episode, group, episode.rating, origin, step), bank.state.size - 1, settings[0])


@kernel
def change_once(banks: Bank, index: Index, scratch: Scratch, settings: Records, place: int, delete: bool) -> None:
    """Bring the index up to date with an entry that was edited, or delete the entry."""
    bank, own = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]), settings[0]
    refresh(index, bank.entries[place], place, own, True)
    if delete:
        mark_for_deletion(scratch, bank.entries[place], place)
        forget(bank, index, scratch, None, own, 0.0)
