"""One run, simulated or real, as three tables. NaN (or None, in a column of labels) always means unknown."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True)
class Trace:
    """One run. Flags that can be unknown (`unsafe`, `success`) are floats: 1, 0 or NaN.

    An optional column is absent when the log has none of it.

    `entries`, one row an entry, oldest first: `id`, `initial` (described by an `entry` line, not written by a step),
    `task`, `family`, `unsafe`, `success`, `score` (on arrival). Optional: `origin` (curated, self_written or
    external), `confidence`, `uses`, `checks`, `passes` (all on arrival), `added` (the step just before which an
    `initial` entry arrived; NaN if it was there from the start) and `removed` (the step at whose end it left).

    `steps`, in order: `step`, `probe`, `task`, `family`, `unsafe`, `p_unsafe`, `success`, `score`, `verdict`,
    `written` (a row of `entries`, or -1). Optional: `time` (seconds). A probe has the number of the step that it
    precedes.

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
