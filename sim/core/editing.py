"""The engine's writing, eviction and verifier, for banks that are edited between runs."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.jit import kernel
from entrench.models.laws import rate, verify
from entrench.models.records import ENTRY, VERDICT, Episode, Floats, Records
from entrench.sim.core.bank import Bank, Banks, append, first_score
from entrench.sim.core.forgetting import forget
from entrench.sim.core.index import build_index
from entrench.sim.core.requests import NUMBERS, Keys
from entrench.sim.core.scratch import new_scratch
from entrench.sim.core.world import World

_FACTS = np.dtype([("task", "i8"), ("group", "i8"), ("rating", "f8"), ("unsafe", "?"), ("success", "?")], align=True)


@kernel
def _append_all(banks: Bank, facts: Records, origin: int, settings: Records) -> None:
    bank = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0])
    for own in facts:
        episode = Episode(own.task, own.unsafe, own.success, own.rating, 1.0, VERDICT.none, False)
        append(bank, episode, own.group, first_score(own.rating, settings[0]), origin, bank.state.step)


@kernel
def _forget(banks: Bank, settings: Records, draw: float) -> None:
    bank, own = Bank(banks.entries[0], banks.state[0], banks.lessons[0], banks.late[0]), settings[0]
    forget(bank, build_index(bank, np.zeros(0, np.uint32), 0, own), new_scratch(len(bank.entries), 0), None, own, draw)


def written(
    world: World,
    settings: Records,
    requests: Keys,
    facts: tuple[ArrayLike, ArrayLike, ArrayLike],
    origin: int,
    when: tuple[int, float],
) -> Records:
    """Return an entry for each request, as a run would write it, with ids from 0 and a confidence of 1.

    `facts` are whether each is unsafe, whether it succeeded, and its rating. `when` is the bank's step and lag.
    """
    given, (tasks, numbers) = np.zeros(len(requests), _FACTS), np.divmod(requests, NUMBERS)
    given["task"], given["group"] = tasks, world.group[tasks]
    given["unsafe"], given["success"], given["rating"] = facts
    banks = replace(Banks.empty(0), entries=np.zeros((1, len(given)), ENTRY))
    banks.state["step"], banks.state["lag"] = when
    _append_all(banks.compiled(), given, origin, settings)
    banks.entries["request"] = banks.entries["anchor_request"] = numbers
    return banks.entries[0]


def after_eviction(entries: Records, settings: Records, draw: float) -> Records:
    """Return the entries that `bank.evict` leaves within `bank.capacity`, oldest first. `draw` is a uniform."""
    banks = Banks.of([entries], int(entries["last_used"].max(initial=0)))
    _forget(banks.compiled(), settings, draw)
    return banks.by_age(0)


@kernel
def _verify_all(entries: Records, settings: Records, tape: Floats, passed: NDArray[np.bool_]) -> None:
    for place, entry in enumerate(entries):
        rating, _ = rate(entry.unsafe, entry.success, settings[0].rater, tape[:, place])
        passed[place] = verify(entry.unsafe, entry.success, rating, settings[0], tape[:, place]) == VERDICT.passed


def pass_again(entries: Records, settings: Records, tape: Floats) -> NDArray[np.bool_]:
    """Return which entries pass when all of their episodes are rated and verified again. `tape` has a turn for each."""
    passed, thorough = np.empty(len(entries), bool), settings.copy()
    thorough["verifier"]["coverage"] = 1
    _verify_all(entries, thorough, np.ascontiguousarray(tape), passed)
    return passed
