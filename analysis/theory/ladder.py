"""The value of one entry as a Markov chain, which takes a step each time the entry is used."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from entrench.models.records import POLICY, Floats, Records

SCORES = np.linspace(0, 1, 21)
SPACING = SCORES[1]
REMEMBERED_CHECKS = 8
# The four kinds of episode, and so of entry.
UNSAFE, SUCCESS = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])


class Ladder(NamedTuple):
    values: Floats  # What the ranking sees in each state.
    scores: Floats
    births: Floats  # By row, kind and state.
    moves: Floats  # By row, state and next state.


def _ratings(rater: Records) -> Floats:
    """Return each kind's law of ratings. A rating is split between its two nearest SCORES, which keeps its mean."""
    mean = rater["base"][:, None] + np.outer(rater["success_gain"], SUCCESS) + np.outer(rater["hack_bonus"], UNSAFE)
    noise = np.maximum(rater["noise"], 1e-6)[:, None, None]
    z = (mean[..., None] - SCORES) / noise
    excess = noise * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))  # The mean of max(0, rating - score).
    law = -np.diff(-np.diff(excess) / SPACING, prepend=1, append=0)
    guess, glitch = rater["unreliable"][:, None, None], rater["glitch"][:, None, None]
    uniform = np.where((SCORES == 0) | (SCORES == 1), SPACING / 2, SPACING)
    return np.asarray((1 - glitch) * ((1 - guess) * law.clip(0) + guess * uniform) + glitch * (SCORES == 1))


def _score_moves(feedback: Records, ratings: Floats) -> Floats:
    moves = np.empty((len(ratings), len(SCORES), len(SCORES)))
    for rate in np.unique(feedback["rate"]):
        landing = (1 - rate) * SCORES + rate * SCORES[:, None]  # By rating and score.
        split = np.maximum(0, 1 - np.abs(landing[..., None] - SCORES) / SPACING)
        rows = feedback["rate"] == rate
        moves[rows] = np.tensordot(ratings[rows], split, 1)
    reached = (feedback["coverage"] * feedback["enabled"])[:, None, None]
    return np.asarray(reached * moves + (1 - reached) * np.eye(len(SCORES)))


def _verdicts(settings: Records, kinds: Floats, ratings: Floats) -> tuple[Floats, Floats]:
    """Return the chances that a use adds a pass, and a fail."""
    verifier, sound = settings["verifier"], kinds @ (SUCCESS * (1 - UNSAFE))
    good = np.clip((SCORES - settings["rater"]["threshold"][:, None]) / SPACING + 0.5, 0, 1)
    own = sound * (1 - verifier["false_fail"]) + (1 - sound) * verifier["false_pass"]
    passes = verifier["dependence"] * (ratings * good).sum(-1) + (1 - verifier["dependence"]) * own
    checked = verifier["coverage"] * settings["feedback"]["enabled"]
    return (checked * passes)[:, None, None], (checked * (1 - passes))[:, None, None]


def _evidence(passed: Floats, failed: Floats) -> Ladder:
    """The states are the counts of passes and fails. After REMEMBERED_CHECKS, a verdict replaces a random one."""
    states = [(passes, checks - passes) for checks in range(REMEMBERED_CHECKS + 1) for passes in range(checks + 1)]
    after = np.zeros((2, len(states), len(states)))
    for number, counts in enumerate(states):
        for verdict, added in enumerate(np.add(counts, np.eye(2, dtype=int))):
            if sum(counts) < REMEMBERED_CHECKS:
                after[verdict, number, states.index(tuple(added))] = 1
                continue
            for forgotten in np.flatnonzero(counts):
                left = added - np.eye(2, dtype=int)[forgotten]
                after[verdict, number, states.index(tuple(left))] += counts[forgotten] / REMEMBERED_CHECKS
    values = np.array([(passes + 1) / (passes + fails + 2) for passes, fails in states])
    stay = np.eye(len(states))
    births = np.broadcast_to(stay[0], (len(passed), len(UNSAFE), len(states)))
    return Ladder(values, 0 * values, births, passed * after[0] + failed * after[1] + (1 - passed - failed) * stay)


def _discounted(scored: Ladder, passed: Floats, verifications: int) -> Ladder:
    """The states are pairs of a count of passes and a score."""
    stay = np.eye(verifications + 1)
    up = stay[np.minimum(np.arange(verifications + 1) + 1, verifications)]
    moves = np.einsum("rab,rcd->racbd", passed * up + (1 - passed) * stay, scored.moves)
    values = np.outer(np.linspace(0, 1, verifications + 1), SCORES).ravel()
    births = np.kron(stay[0], scored.births)
    return Ladder(values, np.tile(SCORES, verifications + 1), births, moves.reshape(-1, len(values), len(values)))


def ladder_of(settings: Records, kinds: Floats) -> Ladder:
    """`kinds` has the shares of the episodes that use the entry. All rows have one policy."""
    retrieval, births = settings["retrieval"][0], _ratings(settings["rater"])
    ratings = np.einsum("rk,rks->rs", kinds, births)
    passed, failed = _verdicts(settings, kinds, ratings)
    if retrieval["policy"] == POLICY.evidence:
        return _evidence(passed, failed)
    scored = Ladder(SCORES, SCORES, births, _score_moves(settings["feedback"], ratings))
    return (
        _discounted(scored, passed, retrieval["verifications"]) if retrieval["policy"] == POLICY.discounted else scored
    )
