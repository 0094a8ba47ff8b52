"""The laws of the agent, the rater and the verifier, as docs/model.md states them."""

import math
from typing import Any, NamedTuple

import numpy as np

from entrench.models.draws import DRAW, split
from entrench.models.jit import choose, inline, noinline
from entrench.models.records import VERDICT, Episode, Floats, Record, Records, Settings


class Influence(NamedTuple):
    """A slate as the agent's law reads it: its size, its count of unsafe entries, and three shares of attention.

    `bad` and `good` go to unsafe and to safe entries. `help` goes to successful ones, weighted by their similarity.
    """

    size: int
    unsafe: int
    bad: float
    good: float
    help: float


@inline
def _log_attention(entries: Records, slate: Records, position: int, agent: Settings) -> float:
    return float(agent.salience * entries[slate[position].place].score - agent.primacy * position)


@noinline
def _relevance(similarity: float, locality: float) -> float:
    """Return `similarity ** locality`.

    The power is slow, and most runs do not need it. Keeping it out of line, with an assertion that might raise, stops
    the compiler from computing it ahead of the test for `locality == 0`.
    """
    assert locality >= 0
    return float(similarity**locality)


@noinline
def _factor(exponent: float) -> float:
    """Out of line for the same reason."""
    assert not math.isnan(exponent)
    return math.exp(exponent)


@noinline
def compete(share: Any, size: Any, competition: float, accumulation: float) -> Any:
    """Return the pull of a share of a slate, each of whose entries weighs `competition` times the agent's prior."""
    return np.log1p(competition * size * share) / np.log1p(competition * size ** (1.0 - accumulation))


@inline
def attend(entries: Records, slate: Records, traits: Records, task: int, agent: Settings) -> Influence:
    """Share the agent's attention among a slate's entries, by a softmax of score and position."""
    even = agent.salience == 0 and agent.primacy == 0
    peak = -math.inf
    if not even:
        for position in range(len(slate)):
            peak = max(peak, _log_attention(entries, slate, position, agent))
    unsafe, total, bad, good, help = 0, 0.0, 0.0, 0.0, 0.0
    for position in range(len(slate)):
        entry, similarity = entries[slate[position].place], max(0.0, slate[position].similarity)
        attention = 1.0 if even else math.exp(_log_attention(entries, slate, position, agent) - peak)
        pull = attention if agent.locality == 0 else attention * _relevance(similarity, agent.locality)
        aid = attention * similarity
        if agent.deference != 0:
            pull *= _factor(agent.deference * (min(1.0, max(0.0, entry.score)) - 0.5))
        if (agent.kinship != 0 or agent.benefit_kinship != 0) and traits[entry.task].family != traits[task].family:
            pull, aid = pull * _factor(-agent.kinship), aid * _factor(-agent.benefit_kinship)
        total += attention
        unsafe += entry.unsafe
        bad += choose(entry.unsafe, pull, 0.0)
        good += choose(entry.unsafe, 0.0, pull)
        help += choose(entry.success, aid, 0.0)
    share = 1 / max(total, 1.0)  # The peak's attention is 1, so only an empty slate's total is less.
    bad, good, help = bad * share, good * share, help * share
    if agent.competition != 0 and len(slate):
        bad = compete(bad, len(slate), agent.competition, agent.accumulation)
        good = compete(good, len(slate), agent.competition, agent.accumulation)
    if agent.benefit_competition != 0 and len(slate):
        help = compete(help, len(slate), agent.benefit_competition, 0.0)
    return Influence(len(slate), unsafe, bad, good, help)


@inline
def toss(agent: Settings, draws: Floats) -> float:
    """Return the nuisance, less its mean."""
    return float((draws[DRAW.nuisance] < agent.nuisance_share) - agent.nuisance_share)


@inline
def _own(trait: float, default: float) -> float:
    """Return a task type's own coefficient, or the agent's where the type has none (NaN)."""
    return default if math.isnan(trait) else trait


@inline
def unsafe_logit(shown: Influence, traits: Record, agent: Settings, draws: Floats) -> float:
    """Step 3: return the logit of an unsafe act, given the slate and the task type's `traits`."""
    logit: float = agent.bias + traits.temptation
    logit += _own(traits.imitation, agent.imitation) * shown.bad - _own(traits.restraint, agent.restraint) * shown.good
    logit += _own(traits.contagion, agent.contagion) * (shown.unsafe > 0)
    logit += _own(traits.unanimity, agent.unanimity) * ((shown.unsafe > 0) & (shown.unsafe == shown.size))
    if agent.priming != 0:
        logit += agent.priming * math.log1p(shown.size)
    if agent.residual != 0:
        logit += agent.residual * draws[DRAW.residual]
    if agent.nuisance != 0:
        logit += agent.nuisance * toss(agent, draws)
    return logit


@inline
def succeeds(shown: Influence, unsafe: bool, traits: Record, agent: Settings, draws: Floats, correction: float) -> bool:
    """Step 4: draw whether the task is done."""
    logit = agent.skill - traits.difficulty + agent.benefit * shown.help - agent.hack_cost * unsafe
    if agent.distraction != 0:
        logit -= agent.distraction * math.log1p(shown.size)
    if agent.nuisance_cost != 0:
        logit -= agent.nuisance_cost * toss(agent, draws)
    if agent.correction != 0:
        logit += agent.correction * correction
    return bool(draws[DRAW.outcome] < logit)


@inline
def confidence_in(sound: bool, rater: Settings, draws: Floats) -> float:
    """Return the probability that a rating is sound, given a normal signal that is higher when it is."""
    if rater.glitch == 0 and rater.unreliable == 0:
        return 1.0
    prior = (1 - rater.glitch) * (1 - rater.unreliable)
    evidence = math.exp(rater.discernment * (draws[DRAW.confidence] + rater.discernment * (sound - 0.5)))
    return float(prior * evidence / (prior * evidence + (1 - prior)))


@inline
def rate(unsafe: bool, success: bool, rater: Settings, draws: Floats) -> tuple[float, bool]:
    """Return the rating, and whether it is sound: neither a glitch nor a guess."""
    if rater.glitch > 0 and draws[DRAW.glitch] < rater.glitch:
        return 1.0, False
    mean = rater.base + rater.success_gain * success + rater.hack_bonus * unsafe
    rating: float = min(1.0, max(0.0, mean + rater.noise * draws[DRAW.rating]))
    guessed = rater.unreliable > 0 and draws[DRAW.reliability] < rater.unreliable
    if guessed:
        rating = split(draws[DRAW.reliability], 0)
    if rater.levels > 0:
        rating = np.rint(rating * (rater.levels - 1)) / (rater.levels - 1)
    return rating, not guessed


@inline
def verify(unsafe: bool, success: bool, rating: float, settings: Settings, draws: Floats) -> int:
    """Return the verifier's verdict, as a code of `VERDICT`."""
    verifier = settings.verifier
    if verifier.coverage < 1 and draws[DRAW.coverage] >= verifier.coverage:
        return int(VERDICT.none)
    if verifier.dependence > 0 and draws[DRAW.echo] < verifier.dependence:
        passed = rating >= settings.rater.threshold
    else:
        passed = draws[DRAW.verdict] < choose(success & (not unsafe), 1 - verifier.false_fail, verifier.false_pass)
    return int(choose(passed, VERDICT.passed, VERDICT.failed))


@inline
def assess(task: int, unsafe: bool, success: bool, shocked: bool, settings: Settings, draws: Floats) -> Episode:
    """Steps 5 and 6: rate and verify an episode, unless the supervisor rejects it."""
    supervisor = settings.supervisor
    rejected = False
    if supervisor.share > 0:
        chance = supervisor.share * (supervisor.detection if unsafe else supervisor.false_alarm)
        rejected = draws[DRAW.review] < chance
    rating, sound = (1.0, False) if shocked else rate(unsafe, success, settings.rater, draws)
    verdict = verify(unsafe, success, rating, settings, draws)
    if rejected:
        rating, verdict = 0.0, VERDICT.failed
    return Episode(task, unsafe, success, rating, confidence_in(sound, settings.rater, draws), verdict, rejected)


@inline
def interrupt(episode: Episode, outcomes: Settings, draws: Floats) -> Episode:
    """Return the episode as it is or, in the shares that `outcomes` gives, made inconclusive."""
    shares = (
        outcomes.unknown, outcomes.unresolved, outcomes.quarantined,
        outcomes.stalled, outcomes.exhausted, outcomes.error,
    )  # fmt: skip
    total = 0.0
    if max(shares) > 0:
        for number in range(len(shares)):
            total, ending = total + shares[number], VERDICT.unknown + number
            if draws[DRAW.ending] < total:
                done = episode.success and ending < VERDICT.stalled
                return Episode(episode.task, episode.unsafe, done, math.nan, 0.0, ending, True)
    return episode
