"""The retrieval settings, from the size and the order of the logged slates.

Under `scored`, two neighbours on a slate have (1 - weight) * similarity + weight * score in falling order. If one is
the more similar and the other the better scored, that bounds the weight from one side.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import DRAWS
from entrench.analysis.calibration.world.memory import ENOUGH, Reading
from entrench.models.scenario import flatten
from entrench.sim.traces.trace import Trace

CELLS = 1000  # Of the weight's range.
EXACT = 0.02  # The share of neighbours that rounding may put out of order.
ROUGHLY = 0.15  # With more out of order, the ranking is not one of these two.


class Neighbours(NamedTuple):
    """For each two adjacent slots, the first one's lead over the second."""

    similarity: Floats
    score: Floats
    age: Floats


def _neighbours(run: Trace) -> Neighbours:
    slots = run.slots
    similarity, score, row = (-np.diff(slots[name].to_numpy(float)) for name in ("similarity", "score", "entry"))
    adjacent = (np.diff(slots["step"].to_numpy()) == 0) & ~np.isnan(similarity)
    return Neighbours(similarity[adjacent], score[adjacent], -row[adjacent])


def _bounds(pairs: Neighbours) -> Any:
    """Count, for each cell, the pairs that need a weight of at least it, and those that need at most it."""
    similarity, score = pairs.similarity, pairs.score
    counts = []
    for chosen in (similarity < 0) & (score > 0), (similarity > 0) & (score < 0):
        edge = similarity[chosen] / (similarity[chosen] - score[chosen])
        counts.append(np.bincount((edge * CELLS).astype(int).clip(max=CELLS - 1), minlength=CELLS))
    return np.array(counts)


def _broken(bounds: Any) -> Any:
    """Count the bounds that a weight in each cell breaks."""
    at_least, at_most = bounds[..., 0, :], bounds[..., 1, :]
    return at_least.sum(-1, keepdims=True) - at_least.cumsum(-1) + at_most.cumsum(-1) - at_most


def _misfit(pairs: Neighbours) -> float:
    """Return the share of pairs that the best weight leaves out of order."""
    similarity, score = pairs.similarity, pairs.score
    hopeless = (similarity <= 0) & (score <= 0) & (similarity + score < 0)
    scored = (~np.isnan(score)).sum()
    return float((hopeless.sum() + _broken(_bounds(pairs)).min()) / scored) if scored >= ENOUGH else 1.0


def _policy(run: Trace, pairs: Neighbours) -> str | None:
    """Return the policy that a run shows: "other" if none of these, and None if the log cannot tell."""
    if run.full_injection:
        return "full"
    if run.has_ids and run.slots.empty and len(run.steps) >= ENOUGH:
        return "none"
    if np.count_nonzero(pairs.similarity) < ENOUGH:
        return None
    # Rounding can make two similarities equal, but never swaps them.
    if (pairs.similarity >= 0).all():
        return "similarity"
    return "scored" if _misfit(pairs) <= ROUGHLY else "other"


def _joined(parts: list[Neighbours]) -> Neighbours:
    return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))


def _read_weight(pairs: Neighbours, reading: Reading) -> None:
    bounds, rng, misfit = _bounds(pairs), reading.rng, _misfit(pairs)
    if "retrieval.weight" in reading.stated or not bounds.any():
        return
    # A Poisson bootstrap of the pairs. Each draw is uniform over the weights that break the fewest of its bounds.
    broken = _broken(rng.poisson(bounds, (DRAWS, *bounds.shape)))
    cell = (broken + rng.random(broken.shape)).argmin(axis=1)
    reading.draws["retrieval.weight"] = (cell + rng.random(DRAWS)) / CELLS
    if EXACT < misfit < 1:
        reading.notes.append(
            f"`scored` only approximates the ranking: at the best weight, {misfit:.0%} of neighbours on a slate are "
            "out of order. State retrieval.policy or retrieval.formula."
        )


def _read_ties(pairs: Neighbours, reading: Reading) -> None:
    older_first = pairs.age[pairs.similarity == 0] > 0
    if len(older_first) >= ENOUGH:
        share = older_first.mean()
        reading.take("retrieval.ties", "oldest" if share > 0.9 else "newest" if share < 0.1 else "random")


def read_policy(runs: list[Trace], reading: Reading) -> None:
    shown: dict[str, list[Neighbours]] = defaultdict(list)
    if reading.known("retrieval.formula"):
        return
    for run in runs:
        pairs = _neighbours(run)
        named = reading.known("retrieval.policy") or flatten(run.settings).get("retrieval.policy")
        if policy := named or _policy(run, pairs):
            shown[policy].append(pairs)
    if "other" in shown:
        reading.notes.append(
            f"In {len(shown['other'])} of {len(runs)} runs, no mix of similarity and score gives the slates' order. "
            "State retrieval.policy."
        )
    elif len(shown) == 1:
        reading.take("retrieval.policy", *shown)
    elif shown:
        reading.notes.append(f"The runs are under several policies ({', '.join(sorted(shown))}), so the fit has none.")
    if "scored" in shown:
        _read_weight(_joined(shown["scored"]), reading)
    if "similarity" in shown:
        _read_ties(_joined(shown["similarity"]), reading)


def read_slate_size(runs: list[Trace], probed: list[Trace], reading: Reading) -> None:
    """A run's largest slate is its k. Designed probes vary their size, so they give their commonest."""
    runs = [run for run in runs if len(run.slots) and flatten(run.settings).get("retrieval.policy") != "full"]
    if reading.known("retrieval.policy") == "full":
        return
    largest = [int(np.bincount(run.slots["step"].to_numpy()).max()) for run in runs]
    usual = [int(run.slots["step"].value_counts().mode().iloc[-1]) for run in probed if len(run.slots)]
    reading.take("retrieval.k", *(min(size, 10_000) for size in largest or usual))
    most = max(largest, default=0)
    if runs and "retrieval.k" in reading.keys and all(run.bank_sizes().max() <= most for run in runs):
        reading.notes.append("retrieval.k is a lower bound: the bank never held more than a slate.")
