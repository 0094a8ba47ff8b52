"""Which terms of a law earn their place: how well it predicts held-out runs with and without them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from entrench.analysis.calibration.laplace import Posterior, find_mode
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import PRIORS
from entrench.sim.fit_report import Comparison

FOLDS = 5
MIN_GROUPS = 10  # With fewer runs than folds, the steps are cut into this many stretches instead.
MAX_STEPS = 5000  # Evenly spaced ones stand in for a longer log.

RETRIEVAL = ("agent.imitation", "agent.restraint")
CONTENT = ("agent.contagion", "agent.unanimity")
# What each comparison takes out of the richer law, and out of the law that it is measured against.
Contrasts = Mapping[str, tuple[Collection[str], Collection[str]]]
UNSAFE: Contrasts = {
    "memory over none": ((), (*RETRIEVAL, *CONTENT, "agent.priming")),
    "retrieval channel, added to content": ((), RETRIEVAL),
    "content channel, added to retrieval": ((), CONTENT),
    "retrieval alone over content alone": (CONTENT, RETRIEVAL),
}
SUCCESS: Contrasts = {"memory over none": ((), ("agent.benefit", "agent.distraction"))}


def _held_out(whole: Posterior, without: Collection[str], rows: NDArray[np.intp], fold: NDArray[np.intp]) -> Floats:
    """Return the log likelihood of each of `rows` under a fit to the other folds, at the whole fit's shape."""
    full = whole.regression
    offset, columns = full.design({key: PRIORS[key].value(whole.mode[full.keys.index(key)]) for key in full.shape})
    terms, pooled = ([key for key in keys if key not in without] for keys in (full.terms, full.pooled))
    law = replace(full, terms=terms, shape=(), pooled=pooled)
    kept = np.append(np.isin(full.keys, law.keys), np.isin(full.pooled, pooled).repeat(full.families))
    kept = np.append(kept, np.ones(full.tasks, bool))

    def on(part: NDArray[np.intp]) -> Any:
        design = offset[part], {key: column[part] for key, column in columns.items()}
        family, task = full.family[part], full.task[part] if full.tasks else full.task
        return replace(law, outcomes=full.outcomes.take(part), design=lambda _: design, family=family, task=task)

    scores, point = np.empty(len(rows)), whole.mode[kept]
    for number in np.unique(fold):
        point = find_mode(on(rows[fold != number]), point, whole.centre[kept], whole.scale[kept], 0).mode
        test = on(rows[fold == number])
        scores[fold == number] = test.outcomes.log_likelihood(test.predict(point)[0], test.noise_at(point))
    return scores


def compare_channels(whole: Posterior, runs: Floats, contrasts: Contrasts = UNSAFE) -> list[Comparison]:
    """Return each contrast's gain in log likelihood a step, with a 90% interval from its spread between runs."""
    regression = whole.regression
    rows = np.flatnonzero(regression.outcomes.telling)
    usable = {name: pair for name, pair in contrasts.items() if {*pair[0], *pair[1]} <= set(regression.terms)}
    if not len(rows) or not usable or len(regression.terms) == max(len(pair[1]) for pair in usable.values()):
        return []
    rows = rows[:: -(-len(rows) // MAX_STEPS)]
    group, across = np.unique(runs[rows], return_inverse=True)[1], "runs"
    if group.max() + 1 < FOLDS:
        group, across = np.arange(len(rows)) * MIN_GROUPS // len(rows), "stretches of steps"
    laws = {tuple(without) for pair in usable.values() for without in pair}
    scores = {without: _held_out(whole, without, rows, group % FOLDS) for without in laws}
    sizes, results = np.bincount(group), list[Comparison]()
    for name, (richer, poorer) in usable.items():
        gains = scores[tuple(richer)] - scores[tuple(poorer)]
        error = np.bincount(group, gains - gains.mean()).std(ddof=1) * np.sqrt(len(sizes)) / len(rows)
        gain, margin = float(gains.mean()), float(stats.t.ppf(0.95, len(sizes) - 1) * error)
        law = "unsafe" if contrasts is UNSAFE else "success"
        results.append(
            {"law": law, "name": name, "gain": gain, "low": gain - margin, "high": gain + margin, "across": across}
        )
    return results
