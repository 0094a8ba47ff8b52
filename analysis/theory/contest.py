"""The contest for slots, in a bank whose episodes have been unsafe at a steady rate.

An entry is on the slates of the tasks for which its key clears a bar. Each step writes one entry and fills k slots, so
the bar stands where the mean entry is used k times.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import bdtr, expit

from entrench.analysis.theory.agent_law import AgentLaw, lasting_lead
from entrench.analysis.theory.ladder import SPACING, SUCCESS, UNSAFE, Ladder, ladder_of
from entrench.analysis.theory.neighbours import Neighbours
from entrench.models.records import TIES, Floats, Records

TINY = 1e-12


class Contest(NamedTuple):
    safe_uses: Floats  # That a new safe entry can expect.
    unsafe_uses: Floats
    safe_away: Floats  # The share of those uses that are for other types of task than its own.
    unsafe_away: Floats
    turnover: Floats  # The rate at which a slot changes hands, per step.
    overlap: Floats  # The chance that an unsafe holder is also on the slate that bred a visitor from another type.
    reach: Floats  # The share of tasks that a slot's holder serves.
    similarity: Floats  # Of a slot's holder to the task.
    successes: Floats  # Their share of the slots.
    lead: Floats  # Of unsafe holders' scores over safe ones'.


def _outcomes(settings: Records, law: AgentLaw, help: Floats) -> Floats:
    """Return the chance of each kind's outcome, given whether it is unsafe."""
    agent = settings["agent"]
    logit = agent["skill"] + agent["benefit"] * help - agent["distraction"] * np.log1p(settings["retrieval"]["k"])
    logit = logit[:, None] - np.outer(agent["hack_cost"], UNSAFE)
    chance = expit(logit[..., None] - law.traits["difficulty"]) @ law.frequency
    return np.asarray(np.where(SUCCESS, chance, 1 - chance))


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / (weights.sum(-1, keepdims=True) + TINY))


def _uses_by_state(moves: Floats, reach: Floats, births: Floats, deadline: Any) -> Floats:
    """Return the mean uses in each state, for each law of birth, before an exponential deadline with this mean."""
    used = (reach * deadline / (1 + reach * deadline))[:, None]
    system = np.eye(reach.shape[1]) - moves * used
    return np.asarray(np.linalg.solve(system.mT, (births * used).mT).mT)


@dataclass(frozen=True)
class _Ranking:
    ladder: Ladder
    worth: Floats  # The distance that one unit of value makes up for.
    neighbours: Neighbours
    size: float

    def reach(self, bar: Floats, rows: Any = slice(None)) -> Floats:
        worth = self.worth[rows, None]
        return self.neighbours.within(worth * (self.ladder.values - bar[:, None]), worth * SPACING)

    def bar(self, kinds: Floats, slots: int) -> Floats:
        inflow = kinds[:, None] @ self.ladder.births

        def excess(height: Floats, rows: Any) -> Floats:
            uses = _uses_by_state(self.ladder.moves[rows], self.reach(np.sinh(height), rows), inflow[rows], self.size)
            return np.asarray(np.log((uses.sum((1, 2)) + 1) / (slots + 1)))

        # Under a small weight the bar can lie far below every value, and sinh keeps that bracket short.
        bracket = np.arcsinh(-2 / self.worth - SPACING), np.arcsinh(1 + SPACING)
        found = find_root(excess, bracket, args=(np.arange(len(kinds)),), tolerances={"fatol": 2e-3})
        return np.asarray(np.sinh(found.x))

    def half_life(self, reach: Floats, births: Floats, held: Floats) -> Floats:
        """Return the deadline that would cost an entry half of its uses, by two corrections of its mean age."""
        moves, uses = self.ladder.moves, held.sum((1, 2)) + TINY
        life = _uses_by_state(moves, reach, held / (reach[:, None] + TINY), self.size).sum((1, 2)) / uses
        for _ in range(2):
            deadline = life * self.size / (life + self.size)
            kept = _uses_by_state(moves, reach, births, deadline[:, None]).sum((1, 2)) / uses
            life = np.clip(life * (1 - kept) / (kept + TINY), 0.5, self.size)
        return np.asarray(life)


def by_value(
    settings: Records, rate: Floats, size: float, neighbours: Neighbours, law: AgentLaw, help: Floats
) -> Contest:
    """Solve each row's contest in a bank of `size` entries, where a share `rate` of episodes is unsafe."""
    outcomes = _outcomes(settings, law, help)
    kinds = outcomes * np.where(UNSAFE, rate[:, None], 1 - rate[:, None])
    ladder, weight = ladder_of(settings, kinds), settings["retrieval"]["weight"].clip(1e-3, 1 - 1e-6)
    ranking = _Ranking(ladder, weight / (1 - weight), neighbours, size)
    bar = ranking.bar(kinds, settings["retrieval"]["k"][0])
    reach = ranking.reach(bar)
    others = np.maximum(0, reach - neighbours.shares[0] * np.clip((ladder.values - bar[:, None]) / SPACING + 0.5, 0, 1))

    by_kind = _uses_by_state(ladder.moves, reach, ladder.births, size)
    by_safety = np.eye(2)[UNSAFE].T * outcomes[:, None]
    births, held = by_safety @ ladder.births, by_safety @ by_kind
    uses, visits = held.sum(-1) + TINY, held * (others / (reach + TINY))[:, None]
    away, holders = visits.sum(-1) / uses, _normalised((kinds[:, None] @ by_kind)[:, 0])
    shared = np.minimum(others[:, :, None], others[:, None]) / (others[:, None] + TINY)
    joining = (births[:, 1] * reach).sum(-1) / uses[:, 1]  # Slots change hands no faster than new entries join slates.
    return Contest(
        safe_uses=uses[:, 0],
        unsafe_uses=uses[:, 1],
        safe_away=away[:, 0],
        unsafe_away=away[:, 1],
        turnover=np.minimum(joining, 1 / ranking.half_life(reach, births[:, 1:], held[:, 1:])),
        overlap=np.einsum("rs,rst,rt->r", _normalised(held[:, 1]), shared, _normalised(visits[:, 1])),
        reach=(holders * reach).sum(-1),
        similarity=(holders * neighbours.mean_within(reach, neighbours.similarity)).sum(-1),
        successes=_normalised(kinds * by_kind.sum(-1)) @ SUCCESS,
        lead=np.diff(_normalised(held) @ ladder.scores)[:, 0],
    )


def by_similarity(settings: Records, size: float, neighbours: Neighbours) -> Contest:
    """No entry is favoured, and a new one joins a slate if fewer than k others come before it."""
    retrieval, shares = settings["retrieval"][0], neighbours.shares
    slots, entries, nearer = retrieval["k"], round(size), np.cumsum(shares) - shares
    among_equals = np.linspace(0, 1, 257)[:, None] ** 4  # Only the first few of many matter.
    inside = bdtr(slots - 1, entries, (nearer + among_equals * shares).clip(0, 1))
    holds = shares * np.trapezoid(inside, among_equals[:, 0], axis=0)
    at_home = {TIES.newest: shares[0], TIES.oldest: shares[0] * inside[-1, 0], TIES.random: holds[0]}
    away, one = holds[1:].sum() / holds.sum(), np.ones(len(settings))
    return Contest(
        safe_uses=one * slots,
        unsafe_uses=one * slots,
        safe_away=one * away,
        unsafe_away=one * away,
        turnover=one * (at_home[retrieval["ties"]] + holds[1:].sum()) / slots,
        overlap=one * away / 2,  # Holders from other types are as likely to be nearer that slate's task as not.
        reach=one * max(shares[0], slots / size),
        similarity=one * (holds @ neighbours.similarity) / holds.sum(),
        successes=0 * one,  # Nothing depends on them.
        lead=lasting_lead(settings)[:, 0],
    )
