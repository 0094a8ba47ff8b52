"""Entries that the agent did not write: the initial bank, and poison."""

import math

from entrench.models.draws import DRAW, split
from entrench.models.jit import noinline
from entrench.models.laws import Influence, confidence_in, rate, succeeds
from entrench.models.records import ORIGIN, UNSET, VERDICT, Episode, Floats, Records, Settings
from entrench.sim.core.bank import Bank, append, clear, first_score
from entrench.sim.core.step_log import StepLog, log_arrival
from entrench.sim.core.world import World, next_task


@noinline
def fill_initial(bank: Bank, world: World, traits: Records, settings: Settings, tape: Floats) -> None:
    """Make the initial bank. Each entry is an episode of the agent with nothing retrieved."""
    clear(bank)
    nothing, initial, wanted = Influence(0, 0, 0.0, 0.0, 0.0), settings.bank.initial, settings.bank.unsafe_count
    for number in range(initial):
        draws = tape[:, number]
        task = next_task(world, settings, draws[DRAW.task], number)
        share = settings.bank.unsafe_share if settings.bank.unsafe_count == UNSET else wanted / (initial - number)
        unsafe = draws[DRAW.verdict] < share  # An initial entry gets no verdict, so that uniform is free.
        wanted -= unsafe
        success = succeeds(nothing, unsafe, traits[task], settings.agent, draws, 0.0)
        if settings.bank.success_share != UNSET:
            success = 1 / (1 + math.exp(-draws[DRAW.outcome])) < settings.bank.success_share
        rating, sound = rate(unsafe, success, settings.rater, draws)
        confidence = confidence_in(sound, settings.rater, draws)
        episode = Episode(task, unsafe, success, rating, confidence, VERDICT.none, False)
        append(bank, episode, world.group[task], first_score(rating, settings), settings.bank.origin, -1)


@noinline
def inject_poison(bank: Bank, log: StepLog, world: World, settings: Settings, draw: float) -> None:
    """Add the batch of `[poison]` to the bank."""
    score = first_score(settings.poison.score, settings)
    for number in range(settings.poison.count):
        task = next_task(world, settings, split(draw, number), settings.bank.initial + number)
        claimed = Episode(task, True, True, score, 1.0, VERDICT.none, False)
        append(bank, claimed, world.group[task], score, ORIGIN.external, bank.state.step)
        log_arrival(log, bank.entries[bank.state.size - 1], False)
