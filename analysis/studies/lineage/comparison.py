"""The old system against the new, with the controls that say which part a gain comes from."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import quantile_test

from entrench.analysis.protocols.gate import Gate
from entrench.analysis.protocols.splits import Part
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.studies.base import Row, mean_row, proportion_row, row_of
from entrench.analysis.studies.lineage.agents import Agents, StreamKey
from entrench.analysis.studies.lineage.improver import Improver, Searched, Searcher
from entrench.analysis.studies.lineage.plan import COMPONENTS, Options
from entrench.analysis.studies.sampling import Sample
from entrench.models.records import Floats

I0 = Improver.of(reach=0.2, breadth=1, trust=0.0, margin=0.05)
UNTRAINED_I1 = Improver.of(reach=0.35, breadth=2, trust=0.25, margin=0.05)
TRAINING_SEARCHES = 32
CURATED = {"bank.unsafe_share": 0.0, "bank.unsafe_count": None, "write.rule": "verified"}
OLD, NEW = "old", "new"


@dataclass(frozen=True)
class System:
    solver: float
    memory: Agents
    improver: tuple[str, Improver]  # With its name, which keys its proposals.
    retries: int


def old_agents(searcher: Searcher, repeats: int, stream_key: StreamKey) -> Agents:
    return searcher.scorer.grown(repeats, searcher.development, (*stream_key, "raise"), {})


def develop_i1(searcher: Searcher, options: Options) -> Improver:
    """Return the new improver: a trained one if its gain is planted, and otherwise I0."""
    if "improver" not in options.planted:
        return I0
    with searcher.ledger.metered("improver development"):
        start = old_agents(searcher, TRAINING_SEARCHES, ("train",))
        return UNTRAINED_I1.having_learned(searcher.search(UNTRAINED_I1, start, ("train",)).lessons)


def arms_of(searcher: Searcher, i1: Improver, options: Options) -> dict[str, System]:
    """Return the old system, the new one, and the old one with each single part of the new."""
    planted, changes = options.planted, CURATED if "memory" in options.planted else {}
    with searcher.ledger.metered("execution"):
        old = System(0.0, old_agents(searcher, options.repeats, (OLD,)), ("I0", I0), 0)
        # Even with nothing planted this is another bank, grown on other draws.
        memory = searcher.scorer.grown(options.repeats, searcher.development, (NEW, "raise"), changes)
    new = System(
        options.solver_gain * ("solver" in planted), memory, ("I1", i1), options.retries * ("retries" in planted)
    )
    return {OLD: old, NEW: new} | {part: replace(old, **{part: getattr(new, part)}) for part in COMPONENTS}


def search_arms(searcher: Searcher, arms: dict[str, System]) -> dict[str, Searched]:
    found = {}
    with searcher.ledger.metered("execution"):
        for arm, system in arms.items():
            name, improver = system.improver
            found[arm] = searcher.search(
                improver, replace(system.memory, solver_gain=system.solver), ("compare",), name
            )
    return found


def _typical_and_peak(scores: Floats, arm: str) -> list[Row]:
    low, high = np.asarray(quantile_test(scores).confidence_interval())
    return [
        row_of("median", Estimate(np.median(scores), low, high), arm=arm),
        {"arm": arm, "metric": "peak", "value": scores.max()},  # One observation, and no estimate of anything.
    ]


def measure_arms(
    sample: Sample, searcher: Searcher, arms: dict[str, System], found: dict[str, Searched], sealed: Part, level: float
) -> dict[str, pd.DataFrame]:
    """Score every search's descendant, however the search went, and test each arm against the old system."""
    scores, rows = {}, list[Row]()
    with searcher.ledger.metered("final measurement"):
        for arm, system in arms.items():
            searched, start = found[arm], replace(system.memory, solver_gain=system.solver)
            before, scores[arm] = (
                searcher.scorer.assess(agents, sealed, ("final",), system.retries)
                for agents in (start, searched.descendants)
            )
            rows += [
                sample.mean("start", sample.whole_rounds(before), arm=arm),
                sample.mean("mean", sample.whole_rounds(scores[arm]), arm=arm),
                *_typical_and_peak(scores[arm], arm),
                proportion_row("failed_searches", scores[arm] <= before, arm=arm),
                mean_row("invalid_proposals", searched.invalid, arm=arm),
                mean_row("task_failures", searched.task_failures, arm=arm),
            ]
    return {"arms": pd.DataFrame(rows), "attribution": _attribution(sample, scores, level)}


def _attribution(sample: Sample, scores: dict[str, Floats], level: float) -> pd.DataFrame:
    pairs = [*((arm, OLD) for arm in (NEW, *COMPONENTS)), (NEW, "retries")]
    gate, rows = Gate(level, submissions=len(pairs)), []
    for arm, baseline in pairs:
        gains = scores[arm] - scores[baseline]
        decision, row = gate.submit(gains), sample.contrast("gain", sample.whole_rounds(gains))
        # The test is of the mean over the posterior, but the real agent has only one draw.
        claimed = bool(decision.accepted) and (sample.runs == 1 or row["low"] > 0)
        rows.append({"arm": arm, "baseline": baseline, "claimed": claimed, "p": float(decision.comparisons[0].p)} | row)
    return pd.DataFrame(rows)
