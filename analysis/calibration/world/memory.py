"""What a log shows of the bank and of what is written to it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from entrench.analysis.calibration.columns import joined, joined_table
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import DRAWS, RatePrior
from entrench.sim.traces.trace import Trace

ENOUGH = 20  # Cases before a rule is read off them.


@dataclass
class Reading:
    """What has been read so far. It takes nothing for a key that is stated."""

    stated: Mapping[str, Any]
    rng: np.random.Generator
    keys: dict[str, Any] = field(default_factory=dict)
    draws: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def known(self, key: str) -> Any:
        return self.stated.get(key, self.keys.get(key))

    def take(self, key: str, *by_run: Any) -> None:
        """Take the commonest of the runs' values."""
        if by_run and key not in self.stated:
            self.keys[key], runs = Counter(by_run).most_common(1)[0]
            if runs < len(by_run):
                self.notes.append(f"The runs differ in {key}: {runs} of {len(by_run)} have {self.keys[key]}.")

    def take_rate(self, key: str, events: Any) -> None:
        if len(events) and key not in self.stated:
            self.draws[key] = RatePrior().draw(self.rng, DRAWS, events.sum(), len(events) - events.sum())


def read_bank(runs: list[Trace], reading: Reading) -> None:
    # Where neither writes nor the first entries are logged, an entry on a slate could be of any age.
    runs = [run for run in runs if run.entries["initial"].to_numpy().any() or (run.steps["written"] >= 0).any()]
    if not runs:
        return
    starts, entries = [run.from_start() for run in runs], [run.entries for run in runs]
    first = joined_table(entries, {"initial": bool, "unsafe": float, "success": float})[np.concatenate(starts)]
    least, capacity = reading.known("bank.unsafe_count") or 0, reading.known("bank.capacity") or np.inf
    reading.take("bank.initial", *(max(least, min(int(start.sum()), capacity)) for start in starts))
    if "bank.initial" in reading.keys and not first["initial"].all():
        reading.notes.append("bank.initial is a lower bound: the log shows some first entries only when retrieved.")
    if reading.known("bank.unsafe_count") is None and reading.known("bank.initial"):
        reading.take_rate("bank.unsafe_share", first["unsafe"].dropna())
    if pd.Series(joined((run.steps for run in runs), "success")).nunique() > 1:  # Otherwise success is not measured.
        reading.take_rate("bank.success_share", first["success"].dropna())
    if losing := [run for run in runs if "removed" in run.entries and np.isfinite(run.deletions()).any()]:
        _read_capacity(losing, reading)
    replaced = np.isfinite(joined(entries, "replaced_by")).sum()
    if replaced and not reading.stated.keys() & {"write.merge", "write.per_task"}:
        reading.notes.append(
            f"Entries are updated or merged ({replaced:,} in all). State write.merge to simulate that."
        )


def _read_capacity(runs: list[Trace], reading: Reading) -> None:
    full = [run.bank_sizes()[run.steps["step"] > np.nanmin(run.deletions())] for run in runs]
    sizes = np.unique(np.concatenate(full))
    if len(sizes) != 1 or sizes[0] < max(1, reading.known("bank.initial")):
        rules = {"bank.capacity", "bank.max_idle", "bank.min_utility", "write.per_task", "feedback.delete_below"}
        if not reading.stated.keys() & rules:
            reading.notes.append("Entries leave the bank, but not at one capacity. State the rule that removes them.")
        return
    reading.take("bank.capacity", int(sizes[0]))
    kept = (run.entries["removed"][run.entries["removed"].isna() | np.isfinite(run.deletions())] for run in runs)
    if all(removed.fillna(np.inf).is_monotonic_increasing for removed in kept):
        reading.take("bank.evict", "oldest")
    elif "bank.evict" not in reading.stated:
        reading.notes.append("Entries do not leave oldest first. State bank.evict.")


def read_write_rule(runs: list[Trace], reading: Reading) -> None:
    steps = joined_table(
        [run.steps for run in runs], {"probe": bool, "written": int, "score": float, "verdict": object}
    )
    steps = steps[~steps["probe"] & ((steps["verdict"] != "error") | (steps["written"] >= 0))]
    written, score = steps["written"] >= 0, steps["score"]
    if not written.any() or reading.known("write.rule") not in (None, "rated"):
        return  # A log with no writes may just not record them.
    if written.all():
        reading.take("write.rule", "always")
    elif len(steps) >= ENOUGH and (written == (steps["verdict"] == "pass")).all():
        reading.take("write.rule", "verified")
    elif len(steps) >= ENOUGH and score[~written].max() < score[written].min():
        reading.take("write.rule", "rated")
        reading.take("rater.threshold", float(score[written].min()))
    elif not reading.stated.keys() & {"write.rule", "write.per_task", "supervisor.share"}:
        low, high = binomtest(int(written.sum()), len(written)).proportion_ci(0.9)
        reading.notes.append(
            f"{written.mean():.0%} [{low:.0%}, {high:.0%}] of the steps wrote an entry, and neither ratings nor "
            "verdicts explain which. State write.rule: until then every simulated step writes."
        )
