"""How ratings move scores, from an entry's score at one retrieval and at the next."""

import numpy as np
import pandas as pd

from entrench.analysis.calibration.priors import DRAWS
from entrench.analysis.calibration.world.memory import ENOUGH, Reading
from entrench.sim.traces.trace import Trace

GAP = 0.1  # A rating nearer than this to the score may move it by less than a log's rounding.
STILL = 1e-5  # Scores that were stored in single precision differ by less.
MISFIT = 0.05  # The share of the changes' sum of squares that a rule may leave unexplained.


def _changes(run: Trace) -> pd.DataFrame:
    """Return, for each retrieval, how far the step's rating was from the score, and how the score then changed."""
    slots = run.slots[~run.steps["probe"].to_numpy()[run.slots["step"]]].drop_duplicates(["step", "entry"])
    gap = run.steps["score"].to_numpy(float)[slots["step"]] - slots["score"]
    change = slots.groupby("entry")["score"].shift(-1) - slots["score"]
    return pd.DataFrame({"step": slots["step"], "gap": gap, "change": change}).dropna()


def read_feedback(runs: list[Trace], reading: Reading) -> None:
    known = reading.known
    batched = (known("feedback.batch") or 1) > 1 or known("retrieval.policy") == "memrl"
    if batched or known("feedback.enabled") is False or known("feedback.rule") not in (None, "rate"):
        return
    pairs = pd.concat([_changes(run).assign(run=number) for number, run in enumerate(runs)])
    pairs = pairs[pairs["gap"].abs() > GAP]
    if len(pairs) < ENOUGH or known("feedback.rate") == 0:
        return
    moved = pairs["change"].abs() > STILL
    if not moved.any():
        reading.take("feedback.rate", 0.0)
        return
    # All of a slate is fed back or none of it, so the step is the unit of evidence.
    reached = moved.groupby([pairs["run"], pairs["step"]])
    gap, change = (pairs[name].to_numpy()[reached.transform("any")] for name in ("gap", "change"))
    rate, vote = gap @ change / (gap @ gap), np.abs(change).mean()
    left = change - rate * gap
    if left @ left <= MISFIT * (change @ change) and 0 < rate < 1 + MISFIT:
        if known("feedback.rate") is None:
            error = np.sqrt(((gap * left) ** 2).sum()) / (gap @ gap)
            reading.draws["feedback.rate"] = reading.rng.normal(rate, error, DRAWS).clip(0, 1)
    elif len(change) >= ENOUGH and np.abs(change).std() < MISFIT * vote and known("feedback.rule") is None:
        reading.take("feedback.rule", "votes")
        reading.take("feedback.vote", float(f"{vote:.4g}"))
    else:
        reading.notes.append("Scores change, but not by one rate towards the rating. State the feedback keys.")
        return
    reading.take_rate("feedback.coverage", reached.any())
