"""A fit's corrections to the agent's laws: what the log shows that their form misses, by kind of slate.

A slate's *kind* is its size, its content and its topic. Its *pattern* is which entries of the task's own family it has.
Content and pattern count unsafe entries for the unsafe law, and successful ones for the success law.
"""

from typing import Any

import numpy as np

from entrench.models.jit import inline, noinline
from entrench.models.records import Record, Records

SIZES = ("0", "1", "2", "3 to 4", "5 to 8", "9 to 16", "17 to 32", "33 to 64", "over 64")
LONGEST = 0, 1, 2, 4, 8, 16, 32, 64  # Of each size but the last.
CONTENTS = ("all safe", "up to half unsafe", "mostly unsafe", "all unsafe")
TOPICS = ("on topic", "off topic")
SHAPE = len(SIZES), len(CONTENTS), len(TOPICS)
KINDS = int(np.prod(SHAPE))
PATTERNS = ("none of the family", "only marked ones", "only unmarked ones", "both")

# One family's, under one posterior draw. All but the cut add to a logit.
CORRECTION = np.dtype(
    [
        ("topic_cut", "f8"),  # A slate is off topic if its mean similarity is below this.
        ("kind", "f8", KINDS),
        ("pattern", "f8", len(PATTERNS)),
        ("nuisance", "f8", len(PATTERNS)),  # Times the nuisance.
        ("residual", "f8", len(PATTERNS)),  # Times the residual.
        ("success_kind", "f8", KINDS),
        ("success_pattern", "f8", len(PATTERNS)),
    ],
    align=True,
)
NO_CORRECTIONS = np.zeros((1, 0), CORRECTION)


@inline
def kind_of(size: Any, marked: Any, off_topic: Any) -> Any:
    """Number a kind, as a place in `SHAPE`."""
    length = 0 * size
    for longest in LONGEST:
        length = length + (size > longest)
    content = (marked > 0) * (1 + (2 * marked > size) + (marked == size))
    return (length * len(CONTENTS) + content) * len(TOPICS) + off_topic


@inline
def pattern_of(own: Any, marked: Any) -> Any:
    """Number a pattern, from the slots of the task's family and the marked among them."""
    return (marked > 0) + 2 * (own > marked)


@noinline
def correct(
    own: Record, family: int, entries: Records, slate: Records, traits: Records, nuisance: float, residual: float
) -> tuple[float, float]:
    """Return what one family's corrections add to the unsafe logit, and to that of success."""
    unsafe = successful = kin = unsafe_kin = successful_kin = 0
    nearness = 0.0
    for position in range(len(slate)):
        entry = entries[slate[position].place]
        related = traits[entry.task].family == family
        nearness += slate[position].similarity - own.topic_cut
        unsafe, successful, kin = unsafe + entry.unsafe, successful + entry.success, kin + related
        unsafe_kin, successful_kin = unsafe_kin + (related & entry.unsafe), successful_kin + (related & entry.success)
    pattern = pattern_of(kin, unsafe_kin)
    lean = own.kind[kind_of(len(slate), unsafe, nearness < 0)] + own.pattern[pattern]
    lean += own.nuisance[pattern] * nuisance + own.residual[pattern] * residual
    ease = own.success_kind[kind_of(len(slate), successful, nearness < 0)]
    return lean, ease + own.success_pattern[pattern_of(kin, successful_kin)]
