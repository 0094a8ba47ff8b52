"""How ratings move scores, from an entry's score at one retrieval and at the next."""

import numpy as np
import pandas as pd

from entrench.analysis.calibration.columns import joined
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import DRAWS
from entrench.analysis.calibration.world.memory import ENOUGH, Reading
from entrench.sim.traces.trace import Trace

GAP = 0.1  # A rating nearer than this to the score may move it by less than a log's rounding.
STILL = 1e-5  # Scores that were stored in single precision differ by less.
LONGEST_DELAY = 10_000  # That a scenario allows.
MISFIT = 0.05  # The share of the changes' sum of squares that a rule may leave unexplained.


def _changes(run: Trace, delay: int) -> Floats:
    """Return, for each rating of an entry, its step, how far it was from the score, and how the score then changed.

    It takes the entry's retrievals before and after the rating arrived, if no other rating arrived between them.
    """
    step, entry = (run.slots[name].to_numpy(np.int64) for name in ("step", "entry"))
    first = np.sort(np.unique(entry * len(run.steps) + step, return_index=True)[1])
    kept = first[~run.steps["probe"].to_numpy(bool)[step[first]]]
    step, entry = step[kept], entry[kept]
    rating, known_from, span = run.steps["score"].to_numpy(float), run.known_from("score", delay), len(run.steps) + 2
    order = np.argsort(keys := entry * span + step)
    seen, score = np.append(keys[order], -1), np.append(run.slots["score"].to_numpy(float)[kept[order]], np.nan)
    step, entry = step[~np.isnan(rating[step])], entry[~np.isnan(rating[step])]
    written = np.flatnonzero((writers := run.writers()) >= 0)  # A late rating also sets the score of its step's entry.
    arrivals = np.append(entry * span + known_from[step], written * span + known_from[writers[written]])
    after = np.searchsorted(seen[:-1], arrivals)
    others = np.bincount(after[seen[after] // span == arrivals // span], minlength=len(seen))[
        after := after[: len(step)]
    ]
    before = np.where((seen[after] // span == entry) & (others == 1), score[after - 1], np.nan)
    return np.column_stack([step, rating[step] - before, score[after] - before])


def _read_delay(runs: list[Trace], reading: Reading) -> None:
    steps = [run.steps for run in runs if "score_after" in run.steps]
    late = (joined(steps, "score_after") - joined(steps, "step"))[~np.isnan(joined(steps, "score"))]
    prompt = sum(run.steps["score"].count() for run in runs if "score_after" not in run.steps) if steps else 0
    delays = pd.Series(np.append(late, np.zeros(prompt))).fillna(0)
    if delays.any() and "feedback.delay" not in reading.stated:
        reading.take("feedback.delay", min(int(delays.median()), LONGEST_DELAY))
        if delays.min() < delays.max():
            reading.notes.append(
                f"Ratings arrive {delays.min():,.0f} to {delays.max():,.0f} steps late. Simulated ones all take the "
                f"median, {reading.keys['feedback.delay']:,}."
            )


def read_feedback(runs: list[Trace], reading: Reading) -> None:
    _read_delay(runs, reading)
    known = reading.known
    batched = (known("feedback.batch") or 1) > 1 or known("retrieval.policy") == "memrl"
    if batched or known("feedback.enabled") is False or known("feedback.rule") not in (None, "rate"):
        return
    if known("feedback.rate") == 0:
        return
    delay = reading.stated.get("feedback.delay", 0)
    changes = [_changes(run, delay) for run in runs]
    pairs = pd.DataFrame(np.concatenate(changes), columns=["step", "gap", "change"])
    pairs = pairs.assign(run=np.repeat(np.arange(len(runs)), [len(own) for own in changes])).dropna()
    pairs = pairs[pairs["gap"].abs() > GAP]
    if len(pairs) < ENOUGH:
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
