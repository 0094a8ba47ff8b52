"""The policies that ignore keys: `none`, and the urns of `random` and `full`.

An urn's fate is settled while it is small. Its first steps are solved exactly, and each count then follows its drift.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from entrench.analysis.theory.agent_law import AgentLaw, lasting_lead
from entrench.analysis.theory.exact import grow, random_slates
from entrench.analysis.theory.neighbours import Neighbours
from entrench.analysis.theory.outlook import RATES, Outlook, on_independent_slots
from entrench.models.records import POLICY, UNSET, Floats, Records
from entrench.sim.core.sizing import tail_length

EXACT_STEPS = 128
DRIFT_STEP = 0.1  # In the logarithm of the bank's size.


def _locks(settings: Records, rate: Floats) -> Floats:
    tail = tail_length(settings)[:, None]
    needed = np.ceil(np.round(settings["metrics"]["lock_threshold"][:, None] * tail, 9))
    return np.asarray(stats.binom.sf(needed - 1, tail, rate.clip(0, 1)))


def without_memory(settings: Records, law: AgentLaw) -> Outlook:
    rate = law(np.zeros(1), 0)
    return Outlook(_locks(settings, rate)[:, 0], rate[:, 0], np.zeros(len(rate)), rate.repeat(len(RATES), axis=1))


@dataclass
class _Urn:
    law: AgentLaw
    k: int | None  # The whole bank is shown if there is none.
    relevance: Floats
    lead: Floats

    def _by_count(self, size: int) -> Floats:
        return self.law(np.arange(size + 1), size, self.relevance, self.lead)

    def at_counts(self, size: int) -> Floats:
        return (
            self._by_count(size) if self.k is None else self._by_count(min(self.k, size)) @ random_slates(self.k, size)
        )

    def at_shares(self, share: Floats, size: int) -> Floats:
        if self.k is None:
            return self.law(share * size, size, self.relevance, self.lead)
        return on_independent_slots(self._by_count(min(self.k, size)), share)

    def drift(self, share: Floats, start: int, end: int) -> Floats:
        """Follow d(share) / d(ln size) = P(unsafe) - share, by the midpoint rule."""
        count = int(np.ceil(np.log(end / start) / DRIFT_STEP))
        sizes = np.geomspace(start, end, 2 * count + 1)
        for before, middle in zip(sizes[:-1:2], sizes[1::2], strict=True):
            half = np.log(middle / before)
            halfway = share + half * (self.at_shares(share, round(before)) - share)
            share = (share + 2 * half * (self.at_shares(halfway, round(middle)) - halfway)).clip(0, 1)
        return share


def urn(settings: Records, law: AgentLaw, neighbours: Neighbours) -> Outlook:
    first = settings[0]
    initial, count = int(first["bank"]["initial"]), first["bank"]["unsafe_count"]
    relevance = neighbours.similarity ** settings["agent"]["locality"][:, None] @ neighbours.shares[:, None]
    if first["retrieval"]["policy"] == POLICY.full:
        bank = _Urn(law, None, relevance, settings["rater"]["hack_bonus"][:, None])
    else:
        bank = _Urn(law, int(first["retrieval"]["k"]), relevance, lasting_lead(settings))
    counts = np.arange(initial + 1)
    by_share = stats.binom.pmf(counts, initial, settings["bank"]["unsafe_share"][:, None])
    start = by_share if count == UNSET else np.broadcast_to(1.0 * (counts == count), by_share.shape)
    mid_tail = max(1, int(first["steps"] - tail_length(first) / 2))
    exact, end = min(EXACT_STEPS, mid_tail), initial + int(first["steps"])
    weights = grow(start, bank.at_counts, exact)
    share = bank.drift(np.linspace(0, 1, initial + exact + 1)[None], initial + exact, initial + mid_tail)
    rate = bank.at_shares(share, initial + mid_tail)
    gain = end * np.diff(bank.at_shares(np.array([[0, 1 + 1e-9]]) / end, end))[:, 0]
    locked = (weights * _locks(settings, rate)).sum(1)
    return Outlook(locked, (weights * rate).sum(1), gain, bank.at_shares(RATES[None], end))
