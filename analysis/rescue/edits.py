"""What an operator can do to a bank once: verify its entries again, or delete some or all of them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.rescue.remedies import Edit
from entrench.models.draws import DRAW
from entrench.models.records import Records
from entrench.sim.core.bank import Banks
from entrench.sim.core.editing import pass_again
from entrench.sim.core.tape import Tape

VERIFYING = {"re-verify", "delete failed"}
MOST_USED = 0.1  # The share of the bank that "delete most used" takes.


def _edit_one(entries: Records, edit: Edit, settings: Records, tape: Tape) -> Records:
    if edit == "wipe":
        return entries[:0]
    if edit == "delete most used":
        return entries[np.argsort(-entries["uses"], kind="stable")[int(np.ceil(MOST_USED * len(entries))) :]]
    passed = pass_again(entries, settings, tape.block(0, len(entries))[:, 0])
    entries["checks"] += 1
    entries["passes"] += passed
    entries["score"][~passed], entries["pending"][~passed] = 0, np.nan
    return entries[passed] if edit == "delete failed" else entries


def edited(banks: Banks, edit: Edit, settings: Records, seed: int, replicates: NDArray[np.int64], branch: int) -> Banks:
    """Return the banks after an edit. Each row has its own `settings`, and draws on a branch of its own tape."""
    kept = [
        _edit_one(banks.by_age(row), edit, settings[row : row + 1], Tape(seed, [int(replicate)], DRAW, branch))
        for row, replicate in enumerate(replicates)
    ]
    made = Banks.of(kept, banks.step)
    for name in "next_id", "lag":
        made.state[name] = banks.state[name]
    return made if edit == "wipe" else replace(made, lessons=banks.lessons, late=banks.late)
