"""The random numbers of one step. Each decision has its own, so that changing one setting disturbs no other."""

import numpy as np

from entrench.models.jit import inline
from entrench.models.records import codes

# A purpose's position keys its stream: add new ones at the end.
DRAW = codes(
    "task", "act", "outcome", "rating", "verdict", "retrieval", "residual", "glitch", "coverage", "echo", "feedback",
    "evict", "softmax", "explore", "judge", "evaluator", "reliability", "confidence", "review", "poison", "ending",
    "request", "gap", "stale", "probation", "nuisance",
)  # fmt: skip
# With logistic draws, an event of a given logit is one comparison. The rest are uniform on [0, 1).
LOGISTIC = (DRAW.act, DRAW.outcome)
NORMAL = (DRAW.rating, DRAW.residual, DRAW.confidence)


@inline
def split(draw: float, number: int) -> float:
    """Derive the `number`th of many uniforms from one (SplitMix64), so that every step draws the same amount."""
    state = np.uint64(draw * 2.0**53) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53
