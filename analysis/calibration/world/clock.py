"""The gaps between a log's steps, which a simulation draws its own from."""

import numpy as np

from entrench.analysis.calibration.world.memory import ENOUGH
from entrench.models.records import Floats
from entrench.sim.traces.trace import Trace

MOST_GAPS = 4096


def read_gaps(runs: list[Trace]) -> Floats | None:
    """Return equally likely gaps in hours, if the log has times. Many are reduced to the means of their quantiles."""
    times = [own["time"].to_numpy(float)[~own["probe"].to_numpy(bool)] for run in runs if "time" in (own := run.steps)]
    gaps = np.concatenate([np.empty(0), *map(np.diff, times)]) / 3600
    gaps = np.sort(gaps[np.isfinite(gaps)].clip(0))  # Threads can log a step a little out of turn.
    if len(gaps) < ENOUGH or not gaps.any():
        return None
    parts = min(len(gaps), MOST_GAPS)
    # Read off the cumulative sum, so that rare long pauses keep their exact share of the time.
    total = np.interp(np.linspace(0, len(gaps), parts + 1), np.arange(len(gaps) + 1), np.append(0, gaps.cumsum()))
    return np.asarray(np.diff(total) * parts / len(gaps))
