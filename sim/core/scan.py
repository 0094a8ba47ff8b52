"""Retrieval that looks at every candidate: for formulas, `memrl`, softmax, and banks too small for trees to pay."""

import math

import numpy as np

from entrench.models.draws import DRAW, split
from entrench.models.errors import InputError
from entrench.models.formula.native import call_formula
from entrench.models.jit import inline, noinline
from entrench.models.ranking import is_reranked, is_restricted, memrl_key, value_weight
from entrench.models.records import POLICY, Floats, Record, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.candidates import newest_before
from entrench.sim.core.index import Index
from entrench.sim.core.scratch import Places
from entrench.sim.core.simd import all_below, load
from entrench.sim.core.slate import STRIDE, Query, cutoff, floor_of, offer, tie_order

NOT_A_NUMBER = (
    "retrieval.formula gave NaN for an entry, as 0 / 0 or the log of a negative number does. "
    "Guard it, as in where(checks > 0, passes / checks, 0.5)."
)
BEFORE_ALL_TIES = 2.0**40


@inline
def _memrl_keys(keys: Floats, places: Places, index: Index, query: Query, settings: Settings) -> int:
    """Give candidates `memrl`'s keys, drop those below `memrl.min_score`, and return how many remain.

    The dropped ones still count towards the mean and the spread of scores.
    """
    scores, total, squares, count = index.table[0], 0.0, 0.0, 0
    for place in places:
        total += scores[place]
    mean = total / len(places)
    for place in places:
        squares += (scores[place] - mean) * (scores[place] - mean)
    spread = math.sqrt(squares / len(places))
    for place in places:
        if scores[place] >= settings.memrl.min_score:
            keys[count] = memrl_key(query.similarity[index.table_groups[place]], scores[place], mean, spread, settings)
            places[count] = place
            count += 1
    return count


@noinline
def compute_keys(
    keys: Floats, places: Places, matched: int, state: Record, index: Index, query: Query, settings: Settings
) -> int:
    """Give each candidate its key. Return how many candidates remain."""
    retrieval, groups, row = settings.retrieval, index.table_groups, query.similarity
    if retrieval.policy == POLICY.memrl:
        return _memrl_keys(keys, places, index, query, settings)
    if retrieval.policy == POLICY.formula:
        candidates = keys, len(places), matched, places, not is_restricted(retrieval)
        clock = state.step, state.step + state.lag, retrieval.steps_per_hour
        call_formula(
            retrieval.formula, (*candidates, index.table, len(groups), groups, row, retrieval.constants, *clock)
        )
        return len(places)
    weight, merits = 1 - value_weight(retrieval), index.table[0]
    for number, place in enumerate(places):
        keys[number] = weight * (row[groups[place]] if number < matched else 0.0) + merits[place]
    return len(places)


@noinline
def add_noise(slate: Records, keys: Floats, places: Places, bank: Bank, draw: float, retrieval: Settings) -> None:
    """Add Gumbel noise to the keys, so that the top ones are a softmax sample without replacement.

    `slate` is only used as working space.
    """
    size, lowest, temperature = 0, -np.inf, retrieval.temperature
    for number, place in enumerate(places):
        uniform = split(draw, bank.entries[place].id)
        # The noise is below u / sqrt(1 - u), which rules most candidates out without its two logarithms.
        if keys[number] + temperature * uniform / math.sqrt(1 - uniform) < lowest:
            keys[number] = -np.inf
            continue
        keys[number] += temperature * -math.log(-math.log(uniform))
        if not is_reranked(retrieval):  # Reranking may choose any candidate, so then none is ruled out.
            size = offer(slate, size, place, keys[number], 0.0)
            lowest = cutoff(slate, size)


@noinline
def pick_best(slate: Records, keys: Floats, places: Places, bank: Bank, draws: Floats, retrieval: Settings) -> None:
    """Fill the slate with the candidates that have the highest keys, in order."""
    if not len(slate):
        return
    size, lowest, settled = 0, floor_of(keys, len(places), len(slate)), newest_before(bank, retrieval)
    for start in range(0, len(places), STRIDE):
        if start + STRIDE <= len(places) and all_below(load(keys, start, STRIDE), lowest):
            continue
        for number in range(start, min(start + STRIDE, len(places))):
            if not keys[number] < lowest:
                if math.isnan(keys[number]):
                    raise InputError(NOT_A_NUMBER)
                entry = bank.entries[places[number]]
                recent = entry.id > settled
                tie = entry.id - BEFORE_ALL_TIES if recent else tie_order(entry, retrieval.ties, draws[DRAW.retrieval])
                size = offer(slate, size, places[number], keys[number], tie)
                lowest = max(lowest, cutoff(slate, size))
