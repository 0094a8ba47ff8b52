"""Step 2: choosing the slate, under any policy."""

from entrench.models.draws import DRAW, split
from entrench.models.jit import inline, noinline
from entrench.models.ranking import is_ranked, is_reranked, is_restricted
from entrench.models.records import POLICY, TIES, UNSET, Records, Settings
from entrench.sim.core.bank import NOWHERE, Bank
from entrench.sim.core.candidates import gather_candidates
from entrench.sim.core.index import Index, put_back
from entrench.sim.core.reranking import rerank
from entrench.sim.core.scan import add_noise, compute_keys, pick_best
from entrench.sim.core.scratch import Places, Scratch
from entrench.sim.core.search import merge, scan_groups
from entrench.sim.core.slate import Query


@inline
def _deal(slate: Records, places: Places, deck: Places, draw: float) -> None:
    """Fill the slate with a uniform sample of `places`, by a partial shuffle of `deck` (0, 1, 2, ...), then undone."""
    for position in range(len(slate)):
        chosen = position + int(split(draw, position) * (len(places) - position))
        slate[position].place, deck[chosen] = deck[chosen], deck[position]
    for position in range(len(slate)):
        deck[position], deck[slate[position].place] = position, slate[position].place
    for slot in slate:
        slot.place = places[slot.place]


@inline
def _list_by_age(slate: Records, places: Places, bank: Bank, scratch: Scratch, newest_first: bool) -> None:
    """Fill the slate with the oldest or the newest of `places`, in that order."""
    everyone, listed = len(places) == bank.state.size, scratch.keys
    if everyone and bank.state.size == bank.state.next_id:  # Nothing has moved, so storage is in order of age.
        for position in range(len(slate)):
            slate[position].place = len(places) - 1 - position if newest_first else position
        return
    if not everyone:
        listed[: bank.state.size] = 0
        for place in places:
            listed[place] = 1
    place, size = bank.state.newest if newest_first else bank.state.oldest, 0
    while place != NOWHERE and size < len(slate):
        slate[size].place = place
        size += everyone or listed[place] > 0
        place = bank.entries[place].older if newest_first else bank.entries[place].newer


@inline
def _explores(query: Query, retrieval: Settings) -> bool:
    return bool(retrieval.epsilon > 0 and is_ranked(retrieval) and query.draws[DRAW.explore] < retrieval.epsilon)


@inline
def _with_similarities(slate: Records, bank: Bank, query: Query) -> int:
    for slot in slate:
        slot.similarity = query.similarity[bank.entries[slot.place].group]
    return len(slate)


@noinline
def retrieve_by_scan(bank: Bank, index: Index, scratch: Scratch, query: Query, settings: Settings) -> int:
    """Do as `retrieve` does, by looking at every candidate. A live memory and a replay always use this."""
    retrieval, policy, exploring = settings.retrieval, settings.retrieval.policy, _explores(query, settings.retrieval)
    if policy == POLICY.none:
        return 0
    matched, places = bank.state.size, scratch.everyone[: bank.state.size]
    if is_restricted(retrieval):
        matched, count = gather_candidates(bank, index, scratch, query, settings)
        places = scratch.candidates[:count]
    if len(places) and is_ranked(retrieval) and (not exploring or policy == POLICY.memrl):
        places = places[: compute_keys(scratch.keys, places, matched, bank.state, index, query, settings)]
    limit = retrieval.context_limit if policy == POLICY.full else retrieval.k
    slate = scratch.slots[: len(places) if limit == UNSET else min(limit, len(places))]
    if exploring or policy == POLICY.random or (policy == POLICY.full and retrieval.ties == TIES.random):
        _deal(slate, places, scratch.everyone, query.draws[DRAW.retrieval])
    elif policy == POLICY.full:
        _list_by_age(slate, places, bank, scratch, retrieval.ties == TIES.newest)
    else:
        if retrieval.temperature > 0 and len(slate):
            add_noise(slate, scratch.keys, places, bank, query.draws[DRAW.softmax], retrieval)
        if is_reranked(retrieval):
            rerank(slate, places, bank, scratch, query, retrieval)
        else:
            pick_best(slate, scratch.keys, places, bank, query.draws, retrieval)
    return _with_similarities(slate, bank, query)


@inline
def retrieve(bank: Bank, index: Index, scratch: Scratch, query: Query, settings: Settings) -> int:
    """Put the slate in `scratch.slots`, best first, and return its size.

    Its entries may be taken out of the index, so the caller must call `put_back`.
    """
    retrieval = settings.retrieval
    if not index.groups or _explores(query, retrieval):
        return 0 if retrieval.policy == POLICY.none else retrieve_by_scan(bank, index, scratch, query, settings)
    slate = scratch.slots[: min(retrieval.k, bank.state.size)]
    size, certain = merge(slate, index, scratch.opened, query, retrieval)
    if certain and index.groups > 1:  # One tree for all types cannot tell the similarities.
        return size
    if not certain:
        put_back(slate[:size], bank, index, settings)
        size = scan_groups(slate, bank, index, query, retrieval)
    return _with_similarities(slate[:size], bank, query)
