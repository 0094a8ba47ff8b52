"""One run, simulated or real, as three tables. NaN (or None, in a column of labels) always means unknown."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Rows = NDArray[np.int64]


class Stays(NamedTuple):
    """When each entry was in the bank: at the rows of `steps` from `start` up to, but not including, `stop`."""

    start: Rows
    stop: Rows


@dataclass(frozen=True)
class Trace:
    """One run. Flags that can be unknown (`unsafe`, `success`) are floats: 1, 0 or NaN.

    An optional column is absent when the log has none of it.

    `entries`, one row an entry, oldest first: `id`, `initial` (described by an `entry` line, not written by a step),
    `task`, `family`, `unsafe`, `success`, `score` (on arrival). Optional: `origin` (curated, self_written or
    external), `confidence`, `uses`, `checks`, `passes` (all on arrival), `added` (the step just before which an
    entry line's entry arrived; NaN if it was there from the start), `removed` (the step at whose end it left), `time`
    and `from_step` (as on an entry line), and `replaced_by` (the row of the entry that took over from it). An entry
    that was updated has a row for each version, all with one `id`.

    `steps`, in order: `step`, `probe`, `task`, `family`, `unsafe`, `p_unsafe`, `success`, `score`, `verdict`,
    `written` (the row in `entries` of the first that it wrote, or -1). Optional: `time` (seconds), and `score_after`
    and `verdict_after` (the step at whose end a late one arrived). A probe has the number of the step that it precedes.

    `slots`, one row a retrieved entry, by step and best first: `step` (a row of `steps`), `entry` (a row of
    `entries`), `similarity`, `score` (at that moment; added votes can take it outside 0 to 1), `unsafe`. Optional:
    `rank_key`.
    """

    run: str
    entries: pd.DataFrame
    steps: pd.DataFrame
    slots: pd.DataFrame
    model: str | None = None
    condition: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    step_embeddings: NDArray[np.float64] | None = None
    """One row for each of `steps`, of NaN where unknown. A step without its own has that of the entry it wrote."""
    entry_embeddings: NDArray[np.float64] | None = None
    """One row for each of `entries`, of NaN where unknown. A written entry without its own has its step's."""
    candidates: pd.DataFrame | None = None
    """The entries that the retriever considered: `step`, `entry`, `similarity` and `score`, as in `slots`."""
    has_ids: bool = True
    """False if the log names no retrieved entries. `slots` is then empty, and the slates are unknown, not empty."""
    bank_known: bool = True
    """False if entries are known only from being retrieved, so that those never retrieved cannot be counted."""
    full_injection: bool = False
    """True if every step was shown the whole bank. Such a log needs no ids."""
    tape: tuple[int, int] | None = None
    """The seed and the replicate of a simulated run, from which a replay takes the same random draws."""
    extras: pd.DataFrame | None = None
    """One row for each of `steps`, with the log's further fields that take two to eight values."""

    def writers(self) -> Rows:
        """Return for each entry the row of the step that wrote it, or -1."""
        written, writers = self.steps["written"].to_numpy(np.int64), np.full(len(self.entries), -1)
        writers[written[written >= 0]] = np.flatnonzero(written >= 0)
        if "from_step" in self.entries:
            named = ~np.isnan(step := optional(self.entries, "from_step"))
            writers[named] = np.searchsorted(self.steps["step"], step[named], side="right") - 1
        return writers

    def from_start(self) -> NDArray[np.bool_]:
        """Return for each entry whether the run began with it, as far as the log tells."""
        return np.asarray((self.writers() < 0) & np.isnan(optional(self.entries, "added")))

    def entry_kinds(self) -> Rows:
        """Return 0 for each entry that the run began with, 1 for one that was added, and 2 for one a step wrote."""
        return np.where(self.writers() >= 0, 2, ~self.from_start())

    def stays(self) -> Stays:
        """Return when each entry was in the bank. One that is not logged as removed stays to the end."""
        step, start = self.steps["step"].to_numpy(), self.writers() + 1
        if "added" in self.entries:
            added = optional(self.entries, "added")
            start = np.where(np.isnan(added), start, np.searchsorted(step, added))
        if "removed" not in self.entries:
            return Stays(start, np.full(len(start), len(step)))
        return Stays(start, np.maximum(start, np.searchsorted(step, optional(self.entries, "removed"), side="right")))

    def known_from(self, outcome: str, delay: int = 0) -> Rows:
        """Tell when each step's rating or verdict arrived.

        Parameters
        ----------
        outcome
            "score" or "verdict".
        delay
            The number of steps that each took, where the log does not say.

        Returns
        -------
        numpy.ndarray
            For each step, the first row of `steps` at which it had arrived. One that came at the end of the run has the
            number of rows, and one that came later still has one more.
        """
        step, name = self.steps["step"].to_numpy(), f"{outcome}_after"
        after = np.fmax(optional(self.steps, name), step) if name in self.steps else step + delay
        end = np.append(step, step[-1:] + ~self.steps["probe"].to_numpy(bool)[-1:])
        return np.asarray(np.searchsorted(end, after, side="right"), np.int64)

    def deletions(self) -> NDArray[np.float64]:
        """Return the step at whose end each entry left, or NaN if it stayed or was updated or merged."""
        return np.where(np.isnan(optional(self.entries, "replaced_by")), optional(self.entries, "removed"), np.nan)

    def entry_numbers(self) -> Rows:
        """Return a number from 0 for each row of `entries`, which the versions of an updated entry share."""
        if "removed" not in self.entries:
            return np.arange(len(self.entries))
        return np.asarray(pd.factorize(self.entries["id"])[0], np.int64)

    def bank_sizes(self) -> Rows:
        """Return the number of entries that each row of `steps` found in the bank."""
        came, went = (np.bincount(rows, minlength=len(self.steps) + 1) for rows in self.stays())
        return (came - went).cumsum()[:-1]


def optional(table: pd.DataFrame, name: str, default: float = np.nan) -> NDArray[np.float64]:
    """Return a column of numbers that may be absent, with `default` wherever it is unknown."""
    values = table[name].to_numpy(float) if name in table else np.full(len(table), np.nan)
    return np.where(np.isnan(values), default, values)
