"""Which entries may be ranked: those similar enough, the N most similar, or those under `memrl`'s recalled keys."""

from entrench.models.draws import DRAW
from entrench.models.jit import inline, noinline
from entrench.models.records import POLICY, UNSET, Floats, Settings
from entrench.sim.core.bank import NOWHERE, Bank
from entrench.sim.core.index import Index
from entrench.sim.core.scratch import Scratch
from entrench.sim.core.slate import Query, cutoff, floor_of, offer, tie_order


@inline
def _under_recalled_keys(bank: Bank, index: Index, scratch: Scratch, query: Query, settings: Settings) -> int:
    """List the entries that `memrl` files under the task keys most similar to the query. Return how many."""
    groups, recalled, size, count = index.table_groups[: bank.state.size], scratch.slots[: settings.memrl.keys], 0, 0
    marks, similarity = scratch.tallies, query.similarity
    for place, group in enumerate(groups):
        if not marks[group]:
            marks[group] = 1
            if similarity[group] >= max(settings.retrieval.threshold, cutoff(recalled, size)):
                size = offer(recalled, size, group, similarity[group], float(place))
    for slot in recalled[:size]:
        marks[slot.place] = 2
    for place in range(len(groups)):
        scratch.candidates[count] = place
        count += marks[groups[place]] == 2
    for group in groups:
        marks[group] = 0
    return count


@inline
def _nth_highest(values: Floats, rank: int) -> float:
    """Return the value that would be at place `rank` in descending order, by Hoare's selection, which reorders them."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return float(values[rank])


@inline
def _boundary(bank: Bank, index: Index, scratch: Scratch, query: Query, retrieval: Settings) -> tuple[float, float]:
    """Return the similarity and the tie order of the last entry that `retrieval.candidates` admits."""
    groups, wanted, values, count = index.table_groups[: bank.state.size], retrieval.candidates, scratch.keys, 0
    for place, group in enumerate(groups):
        values[place] = query.similarity[group]
    floor = floor_of(values, len(groups), wanted)
    for place in range(len(groups)):
        values[count] = values[place]
        count += values[place] >= floor
    edge = _nth_highest(values[:count], wanted - 1)
    for value in values[:count]:
        wanted -= value > edge
    tied, size, draw = scratch.slots[:wanted], 0, query.draws[DRAW.retrieval]
    for place, group in enumerate(groups):
        if query.similarity[group] == edge:
            size = offer(tied, size, place, 0.0, tie_order(bank.entries[place], retrieval.ties, draw))
    return edge, tied[size - 1].tie


@inline
def newest_before(bank: Bank, retrieval: Settings) -> int:
    """Return the highest id that is not among the `retrieval.recent` newest entries, or -1."""
    place = bank.state.newest
    for _ in range(retrieval.recent * (retrieval.candidates != UNSET)):
        if place == NOWHERE:
            break
        place = bank.entries[place].older
    return -1 if place == NOWHERE else int(bank.entries[place].id)


@noinline
def gather_candidates(bank: Bank, index: Index, scratch: Scratch, query: Query, settings: Settings) -> tuple[int, int]:
    """List the candidates' places in `scratch`. Return how many matched by similarity, and how many in all."""
    retrieval = settings.retrieval
    if retrieval.policy == POLICY.memrl:
        count = _under_recalled_keys(bank, index, scratch, query, settings)
        return count, count
    limited = retrieval.candidates != UNSET and retrieval.candidates < bank.state.size
    edge, last_tie = _boundary(bank, index, scratch, query, retrieval) if limited else (-2.0, 0.0)

    def matches(place: int) -> bool:
        similarity = query.similarity[index.table_groups[place]]
        if (
            similarity == edge
            and tie_order(bank.entries[place], retrieval.ties, query.draws[DRAW.retrieval]) > last_tie
        ):
            return False
        return bool(similarity >= max(edge, retrieval.threshold))

    count = 0
    for place in range(bank.state.size):
        scratch.candidates[count] = place
        count += matches(place)
    matched, place, settled = count, bank.state.newest, newest_before(bank, retrieval)
    while place != NOWHERE and bank.entries[place].id > settled:
        scratch.candidates[count] = place
        count += not matches(place)
        place = bank.entries[place].older
    return matched, count
