"""After every decision: what each proposed improver is worth on the sealed families, and so how the gate did."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from entrench.analysis.protocols.splits import Part
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.analysis.stats.intervals import TAIL
from entrench.analysis.studies.base import Row, difference_row, mean_row, proportion_row, row_of
from entrench.analysis.studies.lineage.agents import StreamKey
from entrench.analysis.studies.lineage.comparison import old_agents
from entrench.analysis.studies.lineage.improver import Improver, Searcher
from entrench.analysis.studies.lineage.succession import ACCEPTED, Succession
from entrench.analysis.studies.sampling import Sample
from entrench.models.records import Floats

TRUTHS = ("no better", "perhaps better", "better")


class SealedScorer:
    """Scores an improver's descendants. Every improver gets the same starts and the same draws."""

    def __init__(self, searcher: Searcher, sealed: Part, repeats: int, stream_key: StreamKey = ("truth",)) -> None:
        self.searcher, self.sealed, self.repeats, self.stream_key = searcher, sealed, repeats, stream_key
        self._start = old_agents(searcher, repeats, stream_key)
        self._known: dict[Any, Floats] = {}

    def __call__(self, improver: Improver) -> Floats:
        key = improver.places, improver.experience.tobytes()
        if key not in self._known:
            descendants = self.searcher.search(improver, self._start, self.stream_key).descendants
            self._known[key] = self.searcher.scorer.assess(descendants, self.sealed, self.stream_key)
        return self._known[key]


def _half_width(values: Floats) -> float:
    return (
        float(stdtrit(len(values) - 1, 1 - TAIL) * values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0
    )


def _crossed_row(sample: Sample, metric: str, gains: Floats, **labels: Any) -> Row:
    """The mean of gains by lineage and repeat. Lineages share their repeats, so the errors of both are added."""
    by_repeat, mean, covers = gains.mean(axis=0), gains.mean(), Covers.SIMULATION
    reach = np.full(2, _half_width(by_repeat))
    if sample.runs > 1:
        covers = Covers.FIT_AND_SIMULATION
        if np.ptp(by_repeat):  # Before any hand-over the gain is 0 by design.
            drawn = sample.contrast(metric, sample.whole_rounds(by_repeat))
            reach = np.array([drawn["value"] - drawn["low"], drawn["high"] - drawn["value"]])
    below, above = np.hypot(reach, _half_width(gains.mean(axis=1)))
    return row_of(metric, Estimate(mean, mean - below, mean + above, covers), **labels)


def _curve(sample: Sample, lineages: Sequence[Succession], sealed_scorer: SealedScorer) -> list[Row]:
    """A lineage that has stopped stays in the curve, with the version that it kept."""
    rows, arm = list[Row](), lineages[0].arm
    first = sealed_scorer(lineages[0].versions[0].improver)
    for made in range(lineages[0].options.hand_overs + 1):
        gains = np.array([sealed_scorer(each.versions[: made + 1][-1].improver) - first for each in lineages])
        promoted = [[one.record for one in each.submissions if one.record["decision"] == ACCEPTED] for each in lineages]
        claimed = np.array([sum(record["claimed_gain"] for record in own[:made]) for own in promoted], float)
        labels = {"arm": arm, "hand_overs": made}
        rows += [
            _crossed_row(sample, "sealed_gain", gains, **labels),
            _crossed_row(sample, "overstated", claimed[:, None] - gains, **labels),
            labels | {"metric": "claimed_gain", "value": claimed.mean()},
            labels | {"metric": "median_gain", "value": np.median(gains.mean(axis=1))},
            labels | {"metric": "peak_gain", "value": gains.mean(axis=1).max()},
        ]
    return rows


def _errors(submitted: Sequence[Row], arm: str) -> list[Row]:
    """The truth is itself measured, so the successors that it cannot place are kept apart."""
    truth = np.array([int(record["value"] > 0) + int(record["low"] > 0) for record in submitted])
    accepted = np.array([record["decision"] == ACCEPTED for record in submitted])
    return [
        proportion_row("accepted", accepted[truth == place], arm=arm, truth=name, count=int((truth == place).sum()))
        for place, name in enumerate(TRUTHS)
        if (truth == place).any()
    ]


def _kept(lineage: Succession, sealed_scorer: SealedScorer) -> Row:
    kept = lineage.versions[-1]
    labels: Row = {"arm": lineage.arm, "lineage": lineage.number, "kept": kept.name, "state": kept.digest}
    labels |= {"hand_overs": len(lineage.versions) - 1, "stop": lineage.stop, "steps": lineage.spent}
    return mean_row("score", sealed_scorer(kept.improver), **labels, **kept.improver.settings)


def measure_lineages(
    sample: Sample, arms: dict[str, list[Succession]], sealed_scorer: SealedScorer
) -> dict[str, pd.DataFrame]:
    tables: dict[str, list[Row]] = {"proposals": [], "lineages": [], "curve": [], "errors": []}
    for arm, lineages in arms.items():
        submissions = [submission for lineage in lineages for submission in lineage.submissions]
        for number, (record, parent, successor) in enumerate(submissions):
            # On draws of its own, since the intervals of `errors` count submissions as independent.
            own = SealedScorer(
                sealed_scorer.searcher, sealed_scorer.sealed, sealed_scorer.repeats, ("truth", arm, number)
            )
            record |= difference_row("sealed_gain", own(successor), own(parent))
        tables["proposals"] += [record for lineage in lineages for record in lineage.records]
        tables["lineages"] += [_kept(lineage, sealed_scorer) for lineage in lineages]
        tables["curve"] += _curve(sample, lineages, sealed_scorer)
        tables["errors"] += _errors([submission.record for submission in submissions], arm)
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}
