"""How few entries hold a run's slots, beside what chance and similarity alone would give."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from entrench.analysis.audit.rates import ALPHA
from entrench.analysis.audit.slots import Integers, Slots, by_id
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.models.scenario import build, stated
from entrench.models.schema import Scenario
from entrench.sim.core.metrics import concentration_of
from entrench.sim.live.replay.slates import replayable_rows, replayed_slots
from entrench.sim.traces.trace import Trace

DRAWS = 8
MOST_WORK = 3 * 10**8  # Entries scanned for the similarity null, in a run.
FEWEST_STEPS, MOST_STEPS = 200, 50_000
PRODUCTS_A_SCAN = 16  # Multiplications that cost as much as scanning one entry.


@dataclass(frozen=True)
class Concentration:
    gini: float
    top_share: float  # Of the k most retrieved entries.
    effective_entries: float  # So many, used equally, would fill two slots with the same entry as often.


@dataclass(frozen=True)
class UniformNull:
    """Each with the range that holds 95% of such runs."""

    gini: Estimate[float]
    top_share: Estimate[float]
    effective_entries: Estimate[float]


@dataclass(frozen=True)
class SimilarityNull:
    """The log and its replay under `similarity`, on the same steps."""

    steps: int
    sampled: bool
    ties: str
    agreement: float  # The share of logged slots that the replay has too.
    logged: Concentration
    null: Concentration


def _measures(counts: Integers, k: int) -> tuple[float, float, float]:
    return *concentration_of(counts, k), float(counts.sum()) ** 2 / max(float(np.square(counts, dtype=float).sum()), 1)


def concentration(trace: Trace, counts: Integers, k: int) -> Concentration:
    """Measure the slots that each row of `trace.entries` holds. An entry that was updated counts as one."""
    return Concentration(*_measures(by_id(trace.entry_numbers(), counts), k))


def uniform_null(trace: Trace, sizes: Integers, k: int) -> UniformNull:
    """Draw slates of the logged sizes uniformly. An entry's count is taken as binomial, over its time in the bank."""
    start, stop = trace.stays()
    chance = np.minimum(sizes / np.maximum(trace.bank_sizes(), 1), 1)
    mean, square = (np.append(0, (chance**power).cumsum()) for power in (1, 2))
    mean, square = mean[stop] - mean[start], square[stop] - square[start]
    # The number of trials that matches the variance too, though the chance falls as the bank grows.
    trials = np.ceil(np.divide(mean**2, square, out=np.zeros_like(mean), where=square > 0) - 1e-6).astype(np.int64)
    each, rng = (mean / np.maximum(trials, 1)).clip(0, 1), np.random.default_rng(0)
    if len(sizes) == 1 and trace.slots["entry"].duplicated().any():  # A table of counts: each use is a draw.
        trials, each = np.full(len(start), sizes[0]), np.full(len(start), 1 / len(start))
    numbers = trace.entry_numbers()
    draws = np.array([_measures(by_id(numbers, rng.binomial(trials, each)), k) for _ in range(DRAWS)])
    half = stdtrit(DRAWS - 1, 1 - ALPHA / 2) * np.sqrt(1 + 1 / DRAWS) * draws.std(0, ddof=1)
    bounds = (draws.mean(0) + np.outer([0, -1, 1], half)).clip(0, [1, 1, numbers.max() + 1])
    return UniformNull(*(Estimate(value, low, high, Covers.ONE_RUN) for value, low, high in bounds.T.tolist()))


def by_similarity(trace: Trace, scenario: Scenario, k: int) -> Scenario:
    """Return the null's scenario: the user's task pool, the log's slate size and tie rule, and nothing else."""
    keys = {key: value for key, value in stated(scenario).items() if key.startswith("tasks.")}
    ties = stated(scenario).get("retrieval.ties", trace.settings.get("retrieval.ties", scenario.retrieval.ties))
    keys |= {"retrieval.policy": "similarity", "retrieval.k": max(k, 1), "retrieval.ties": ties}
    return build(keys, f"run {trace.run!r}")


def _rows_to_replay(trace: Trace) -> Integers:
    rows, width = replayable_rows(trace), 0 if trace.entry_embeddings is None else trace.entry_embeddings.shape[1]
    most = int(np.clip(MOST_WORK / len(trace.entries) / (1 + width / PRODUCTS_A_SCAN), FEWEST_STEPS, MOST_STEPS))
    # At random, since even spacing could fall in step with a cycle of tasks.
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def similarity_null(trace: Trace, scenario: Scenario, slots: Slots) -> tuple[SimilarityNull, Slots, Slots]:
    """Return the comparison, with the logged and the replayed slots that it rests on."""
    rows, entries = _rows_to_replay(trace), len(trace.entries)
    logged, table = slots.where(np.isin(slots.row, rows, kind="table")), replayed_slots(trace, scenario, rows)
    null = Slots(table["step"].to_numpy(), table["entry"].to_numpy())
    # A threshold or a filter shortens logged slates, and that alone must not look like concentration.
    place = np.arange(len(null.row)) - np.searchsorted(null.row, null.row)
    null = null.where(place < np.bincount(logged.row, minlength=len(trace.steps))[null.row])
    shared = logged.among(null, entries)
    found = SimilarityNull(
        len(rows),
        len(rows) < len(replayable_rows(trace)),
        scenario.retrieval.ties,
        float(shared.mean()) if len(shared) else np.nan,
        *(
            concentration(trace, np.bincount(one.entry, minlength=entries), scenario.retrieval.k)
            for one in (logged, null)
        ),
    )
    return found, logged, null
