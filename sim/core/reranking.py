"""What deployed systems do after ranking: keep some slots for untried entries, and spread the rest apart."""

import numpy as np

from entrench.models.draws import DRAW
from entrench.models.jit import inline, noinline
from entrench.models.records import Floats, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.scan import pick_best
from entrench.sim.core.scratch import Places, Scratch
from entrench.sim.core.slate import Query, offer, tie_order


@inline
def _take_out(place: int, places: Places, keys: Floats, nearest: Floats) -> None:
    """Remove a candidate from the three lists, by overwriting it with the last."""
    last = len(places) - 1
    for number in range(last):
        if places[number] == place:
            places[number], keys[number], nearest[number] = places[last], keys[last], nearest[last]
            return


@inline
def _untried(slots: Records, places: Places, bank: Bank, query: Query, retrieval: Settings) -> int:
    """Fill slots with the most similar candidates that have too few verdicts. Return how many there were."""
    size = 0
    for place in places:
        entry = bank.entries[place]
        if entry.checks < retrieval.verifications:
            tie = tie_order(entry, retrieval.ties, query.draws[DRAW.retrieval])
            size = offer(slots, size, place, query.similarity[entry.group], tie)
    return size


@inline
def _cosine(vectors: Floats, first: int, second: int) -> float:
    total = 0.0
    for place in range(vectors.shape[1]):
        total += vectors[first, place] * vectors[second, place]
    return total


@noinline
def rerank(slate: Records, ranked: Places, bank: Bank, scratch: Scratch, query: Query, retrieval: Settings) -> None:
    """Fill the slate from candidates whose keys are in the scratch space, with probation and diversity.

    Entries on probation take the last slots. Each other slot after the first goes to the highest marginal relevance:
    (1 - diversity) * key - diversity * the greatest similarity to an entry above it.
    """
    count, room = len(ranked), len(scratch.everyone)
    places, keys, nearest, marginal = scratch.candidates, scratch.keys, scratch.keys[room:], scratch.keys[2 * room :]
    for number in range(count):
        places[number], nearest[number] = ranked[number], -np.inf
    reserved = int(retrieval.probation * len(slate) + query.draws[DRAW.probation]) if retrieval.probation else 0
    reserved = _untried(slate[: min(reserved, len(slate))], places[:count], bank, query, retrieval)
    for number in range(reserved):
        slate[len(slate) - 1 - number].place = slate[reserved - 1 - number].place
        _take_out(slate[len(slate) - 1 - number].place, places[: count - number], keys, nearest)
    count, usual = count - reserved, slate[: len(slate) - reserved]
    pick_best(usual[:1] if retrieval.diversity else usual, keys, places[:count], bank, query.draws, retrieval)
    for position in range(1, len(usual) if retrieval.diversity else 0):
        above = usual[position - 1].place
        _take_out(above, places[:count], keys, nearest)
        count -= 1
        for number in range(count):
            cosine = _cosine(query.vectors, bank.entries[above].group, bank.entries[places[number]].group)
            nearest[number] = max(nearest[number], cosine)
            marginal[number] = (1 - retrieval.diversity) * keys[number] - retrieval.diversity * nearest[number]
        pick_best(usual[position : position + 1], marginal, places[:count], bank, query.draws, retrieval)
