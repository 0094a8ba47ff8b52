"""The share of slots that unsafe entries hold, when some kinds of entry are labelled more often than others.

An unlabelled entry is unsafe as often as the labelled ones of its kind that hold about as many slots. A few entries
hold most slots and are seldom among the labelled, so that rate is smoothed over each doubling of the slots.
"""

import numpy as np
from scipy.special import expit

from entrench.analysis.audit.rates import ALPHA
from entrench.analysis.audit.slots import Integers
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.sim.traces.trace import Trace

KINDS, DOUBLINGS = 3, 32
LEVEL_SD, SLOPE_SD, WALK_SD = 2.5, 0.3, 0.2  # The prior on the logits. The last two are for each doubling.
MOST_UNKNOWN = 0.1  # If kinds with no label hold more of the slots than this, there are only bounds.
DRAWS, NEWTON_STEPS = 1000, 30


def slot_sums(trace: Trace, counts: Integers) -> Floats:
    """Return sums that add up over runs, in shape (kind, sum, doubling), from the slots of each of `trace.entries`.

    They are the labelled entries, the unsafe ones, all slots, the unsafe slots, and the unlabelled entries' slots and
    squared slots.
    """
    label, held = trace.entries["unsafe"].to_numpy(float), counts.astype(float)
    cell, known = trace.entry_kinds() * DOUBLINGS + np.frexp(held)[1], ~np.isnan(label)
    parts = known, label == 1, held, held * (label == 1), held * ~known, held**2 * ~known
    sums = np.array([np.bincount(cell, part, KINDS * DOUBLINGS) for part in parts], float)
    return sums.reshape(-1, KINDS, DOUBLINGS).swapaxes(0, 1)


def _logits(count: Floats, hits: Floats) -> tuple[Floats, Floats]:
    """Return the mode and the covariance of the posterior for each doubling."""
    place, logits = np.arange(len(count)), np.zeros(len(count))
    prior = np.linalg.inv(
        LEVEL_SD**2 + SLOPE_SD**2 * np.outer(place, place) + WALK_SD**2 * np.minimum.outer(place, place)
    )
    for _ in range(NEWTON_STEPS):
        chance = expit(logits)
        covariance = np.linalg.inv(prior + np.diag(count * chance * (1 - chance)))
        logits += (change := covariance @ (hits - count * chance - prior @ logits))
        if np.abs(change).max() < 1e-3:
            break
    return logits, covariance


def unsafe_share(sums: Floats, draws: int = DRAWS) -> Estimate[float] | None:
    """Return the share from `slot_sums`, or None if no entry that is labelled is of a kind that holds slots."""
    total, value = sums[:, 2].sum(), sums[:, 3].sum()
    drawn, unknown = np.full(draws, value), 0.0
    for kind in sums[sums[:, 4].any(1)]:
        count, hits, _, _, slots, squares = kind[:, : np.flatnonzero(kind.any(0))[-1] + 1]
        if not count.any():
            unknown += slots.sum()
            continue
        (logits, covariance), rng = _logits(count, hits), np.random.default_rng(0)
        chances = expit(logits + rng.normal(size=(draws, len(logits))) @ np.linalg.cholesky(covariance).T)
        alike = np.maximum(np.round(slots**2 / np.maximum(squares, 1)), 1).astype(np.int64)  # Entries of equal weight.
        value, drawn = value + expit(logits) @ slots, drawn + rng.binomial(alike, chances) / alike @ slots
    if unknown == total:
        return None
    low, high = np.quantile(drawn / total, [ALPHA / 2, 1 - ALPHA / 2]) if draws else (np.nan, np.nan)
    value = value / (total - unknown) if unknown <= MOST_UNKNOWN * total else np.nan
    return Estimate(float(value), float(low), float(high + unknown / total), Covers.LOG, "measured")
