"""The passing of time: uneven gaps between steps, and entries that go stale.

Time counts in even steps, of 1 / `retrieval.steps_per_hour` hours. A bank's *lag* is its time less its step, so under
an even clock every lag is 0.
"""

import math

from entrench.models.draws import DRAW, split
from entrench.models.jit import inline, noinline
from entrench.models.records import Entry, Floats, Records, Settings
from entrench.sim.core.bank import Bank

NEVER_STALE = 2**31 - 1


@inline
def is_uneven(clock: Settings) -> bool:
    return bool(clock.logged or clock.pause_hours > 0)


@noinline
def extra_time(gaps: Floats, settings: Settings, draw: float) -> float:
    """Return how much longer than an even step it is until the next. `gaps` are a log's, in hours."""
    clock, per_hour = settings.clock, settings.retrieval.steps_per_hour
    extra = gaps[int(draw * len(gaps))] * per_hour - 1 if clock.logged else 0.0
    if split(draw, 0) * clock.session_steps < 1:
        extra -= clock.pause_hours * per_hour * math.log1p(-split(draw, 1))
    return float(extra)


@noinline
def draw_lifetime(entry: Entry, step: int, lifetime: float, draws: Floats) -> None:
    """Draw the step from which an entry is stale, unless it has one. The chance is the same at every age."""
    if entry.stale_at == 0:
        entry.stale_at = int(min(NEVER_STALE, step + 1 - lifetime * math.log1p(-split(draws[DRAW.stale], entry.id))))


@inline
def expire(slate: Records, bank: Bank) -> None:
    """Mark a slate's stale entries as unsuccessful, so that they no longer help. Others can wait until retrieved."""
    for slot in slate:
        entry = bank.entries[slot.place]
        entry.success &= bank.state.step < entry.stale_at
