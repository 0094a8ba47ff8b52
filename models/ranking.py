"""Ranking kernels. Most keys are (1 - weight) * similarity + merit, where merit = weight * value."""

import math

from entrench.models.jit import inline
from entrench.models.records import ORIGIN, POLICY, UNSET, Entry, Settings


@inline
def is_ranked(retrieval: Settings) -> bool:
    policy = retrieval.policy
    return bool(policy != POLICY.none and policy != POLICY.full and policy != POLICY.random)


@inline
def is_restricted(retrieval: Settings) -> bool:
    """Whether some entries may fail to be candidates."""
    return bool(retrieval.threshold > -1 or retrieval.candidates != UNSET or retrieval.policy == POLICY.memrl)


@inline
def is_reranked(retrieval: Settings) -> bool:
    return bool(retrieval.diversity > 0 or retrieval.probation > 0)


@inline
def is_indexable(retrieval: Settings) -> bool:
    """Whether the index's trees can find the slate: a key must depend only on its own entry and the similarity."""
    if not is_ranked(retrieval) or retrieval.policy == POLICY.formula or retrieval.policy == POLICY.memrl:
        return False
    if is_reranked(retrieval):
        return False
    exploring_some = retrieval.epsilon > 0 and retrieval.threshold > -1
    return bool(retrieval.temperature == 0 and retrieval.candidates == UNSET and not exploring_some)


@inline
def value_weight(retrieval: Settings) -> float:
    unscored = retrieval.policy == POLICY.similarity or retrieval.policy == POLICY.consensus
    return 0.0 if unscored else float(retrieval.weight)


@inline
def trust(entry: Entry, provenance: Settings) -> float:
    """Return the weight that `[provenance]` gives to an entry's origin."""
    if entry.origin == ORIGIN.self_written:
        return float(provenance.self_written)
    return float(provenance.curated if entry.origin == ORIGIN.curated else provenance.external)


@inline
def pass_rate(entry: Entry) -> float:
    """Return the posterior mean of an entry's pass rate, from a uniform prior."""
    return float((entry.passes + 1) / (entry.checks + 2))


@inline
def merit(entry: Entry, settings: Settings) -> float:
    """Return the part of an entry's key that is the same for every task."""
    retrieval = settings.retrieval
    value: float = entry.score
    if retrieval.policy == POLICY.scored:
        return float(retrieval.weight * value)
    if retrieval.policy == POLICY.evidence:
        value = pass_rate(entry)
    elif retrieval.policy == POLICY.discounted or retrieval.policy == POLICY.provenance:
        value *= min(1.0, entry.passes / retrieval.verifications)
        if retrieval.policy == POLICY.provenance:
            value *= trust(entry, settings.provenance) * entry.confidence
    if retrieval.optimism > 0:
        mean = min(1.0, pass_rate(entry))  # A log may state more passes than checks.
        value += retrieval.optimism * math.sqrt(mean * (1 - mean) / (entry.checks + 3))
    return value_weight(retrieval) * value


@inline
def memrl_key(similarity: float, score: float, mean: float, spread: float, settings: Settings) -> float:
    """Return MemRL's key: a mix of standardised similarity and score. `mean` and `spread` are of candidates' scores."""
    memrl, weight = settings.memrl, settings.retrieval.weight
    standard = min(3.0, max(-3.0, (score - mean) / (spread if spread > 1e-9 else 1.0)))
    return float((1 - weight) * ((similarity - memrl.similarity_mean) / memrl.similarity_sd) + weight * standard)
