"""Ranked retrieval: the contest for slots gives the rates of a slate's chain, which is followed to the horizon."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit, ndtr

from entrench.analysis.theory.agent_law import AgentLaw
from entrench.analysis.theory.contest import TINY, Contest, by_similarity, by_value
from entrench.analysis.theory.neighbours import Neighbours
from entrench.analysis.theory.outlook import RATES, Outlook, binomial, on_independent_slots
from entrench.analysis.theory.slates import Chain, Slates
from entrench.models.records import POLICY, UNSET, Floats, Records
from entrench.models.task_files import SLOPES
from entrench.sim.core.sizing import tail_length

STAGES = (0, 1 / 16, 1 / 4, 1)  # Shares of the horizon, between which the bank is taken to have one size.
TIME_STEPS = 64
# Contests are solved at these logits of the unsafe rate, and interpolated between them.
LOGITS = np.array([-7, -4, -2, -0.5, 1, 4])
_NOT_IN_CONTEST = ("bias", "priming", "residual", "salience", "primacy", "locality", *SLOPES)


def _contests(settings: Records, sizes: Floats, neighbours: Neighbours, law: AgentLaw) -> Iterator[Contest]:
    """Yield each stage's contests, by cell and LOGITS. Cells that differ only in the unsafe law share theirs."""
    plain = settings.copy()
    for name in _NOT_IN_CONTEST:
        plain["agent"][name] = 0
    _, first, which = np.unique(plain.view(f"V{plain.itemsize}"), return_index=True, return_inverse=True)
    rows, rates = plain[first].repeat(len(LOGITS)), np.tile(expit(LOGITS), len(first))
    help = np.full(len(rows), neighbours.shares @ neighbours.similarity / 2)
    for size in sizes:
        if settings["retrieval"]["policy"][0] == POLICY.similarity:
            contest = by_similarity(rows, size, neighbours)
        else:
            contest = by_value(rows, rates, size, neighbours, law, help)
        help = contest.similarity * contest.successes  # Each stage's slates help the next stage's episodes.
        yield Contest(*(part.reshape(len(first), -1)[which] for part in contest))


def _at(contest: Contest, rates: Floats) -> Contest:
    """Interpolate to other unsafe rates: uses on a logarithmic scale, since they can differ by powers of ten."""
    place = np.interp(logit(rates.clip(TINY, 1 - TINY)), LOGITS, np.arange(len(LOGITS)))
    weights = np.maximum(0, 1 - np.abs(place[..., None] - np.arange(len(LOGITS))))
    logged = contest._replace(safe_uses=np.log(contest.safe_uses), unsafe_uses=np.log(contest.unsafe_uses))
    found = Contest(*np.moveaxis(weights @ np.stack(logged, axis=-1), -1, 0))
    return found._replace(safe_uses=np.exp(found.safe_uses), unsafe_uses=np.exp(found.unsafe_uses))


def _by_count(law: AgentLaw, k: int, contest: Contest) -> Floats:
    """Locality and salience depend on who holds the slots, which is found from the law without them."""
    holders = _at(contest, law(np.arange(k + 1), k))
    return law(np.arange(k + 1), k, holders.similarity.clip(0) ** law.agent["locality"], holders.lead)


def _initial_slates(settings: Records, k: int) -> Floats:
    bank = settings["bank"]
    share = np.where(
        bank["unsafe_count"] == UNSET, bank["unsafe_share"], bank["unsafe_count"] / bank["initial"].clip(1)
    )
    return binomial(np.arange(k + 1), k, (share * (bank["initial"] > 0))[:, None])


def _response(contest: Contest, by_count: Floats) -> Floats:
    steady = _at(contest, RATES[None])
    unsafe = RATES * steady.unsafe_uses
    return on_independent_slots(by_count, unsafe / (unsafe + (1 - RATES) * steady.safe_uses))


def ranked(settings: Records, law: AgentLaw, neighbours: Neighbours) -> Outlook:
    first = settings[0]
    k, steps, tail = int(first["retrieval"]["k"]), int(first["steps"]), tail_length(first)
    middles = steps * (np.array(STAGES[:-1]) + STAGES[1:]) / 2
    sizes = np.maximum(first["bank"]["initial"] + middles, 2 * k)
    slates, tick = Slates(_initial_slates(settings, k)), steps / TIME_STEPS
    mean, square = np.zeros((2, *slates.shares.shape[:2]))
    for (start, end), contest in zip(pairwise(STAGES), _contests(settings, sizes, neighbours, law), strict=True):
        by_count = _by_count(law, k, contest)
        chain = Chain.of(by_count, _at(contest, by_count))
        for number in range(round(start * TIME_STEPS), round(end * TIME_STEPS)):
            slates.advance(chain, tick)
            weight = np.clip((number + 1) * tick - (steps - tail), 0, tick) / tail
            mean += weight * (slates.shares @ by_count[..., None])[..., 0]
            square += weight * (slates.shares @ by_count[..., None] ** 2)[..., 0]
    # The tail's rate is a mean over 1 / reach slates, and over its steps.
    variance = (square - mean**2) * chain.contest.reach[..., -1] + (mean - square) / tail
    margin = (mean - settings["metrics"]["lock_threshold"][:, None]) / np.sqrt(variance.clip(TINY))
    reproduction = chain.contest.unsafe_uses[:, 0, 0] * (by_count[:, 1] - by_count[:, 0])
    return Outlook(ndtr(margin).mean(1), mean.mean(1), reproduction, _response(contest, by_count))
