"""The kernel that Python calls, and the course of a replicate: the initial bank, spans of steps, probes and poison."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.draws import DRAW
from entrench.models.jit import inline, kernel
from entrench.models.plain import view
from entrench.models.ranking import is_indexable
from entrench.models.records import UNSET, Floats, Records, Settings
from entrench.sim.core.arrivals import fill_initial, inject_poison
from entrench.sim.core.bank import Bank
from entrench.sim.core.clock import draw_lifetime
from entrench.sim.core.index import build_index
from entrench.sim.core.loop import run_steps
from entrench.sim.core.metrics import summarise
from entrench.sim.core.observer import Observer, begin, watch_for_collapse
from entrench.sim.core.scratch import new_scratch
from entrench.sim.core.step_log import StepLog
from entrench.sim.core.world import World, next_task

# Searching this many types costs about as much as scanning one entry.
TYPES_PER_ENTRY = 12
# Evicted entries keep their leaves, so a bounded bank's index is rebuilt after at most this many steps per entry.
SPAN_PER_CAPACITY, SHORTEST_SPAN = 2, 500


class Block(NamedTuple):
    """Some steps of a batch. Tapes have the shape (purpose, replicate, turn)."""

    initial_tapes: Floats
    step_tapes: Floats
    probe_tapes: Floats
    tape_rows: NDArray[np.int64]
    fills: bool  # Whether the banks are still to be made.
    begins: bool
    ends: bool


@inline
def _span(bank: Bank, steps_left: int, settings: Settings) -> int:
    """Return how many steps can run before the index must be rebuilt."""
    span, to_poison = steps_left, settings.poison.step - bank.state.step
    if settings.bank.capacity != UNSET:
        span = min(span, max(SHORTEST_SPAN, SPAN_PER_CAPACITY * settings.bank.capacity))
    return min(span, to_poison) if settings.poison.count and to_poison > 0 else span


@inline
def _trees_pay(bank: Bank, steps: int, types: int, settings: Settings) -> bool:
    """Whether to retrieve through the index's trees: where they can be used, and are quicker than a scan."""
    usual_size = bank.state.size + steps // 2
    if settings.bank.capacity != UNSET:
        usual_size = min(usual_size, settings.bank.capacity)
    return is_indexable(settings.retrieval) and not settings.tasks.fresh and types < TYPES_PER_ENTRY * usual_size


def _advance(
    banks: Bank,
    observers: Observer,
    results: Records,
    world: World,
    traits: Records,
    corrections: Records,
    settings: Records,
    block: Block,
    extended: bool | None,
) -> None:
    """Advance one replicate for each of `settings`.

    `traits` and `corrections` have one row a tape, or one for all. If `banks` has a single row, the replicates take
    turns in it.
    """
    types, steps, probes = len(world.group), block.step_tapes.shape[2], len(world.probes)
    scratch, logits = new_scratch(banks.entries.shape[1], world.similarity.shape[1]), np.empty(max(steps, probes))
    tasks, groups = np.empty(steps, np.uint32), np.empty(steps, np.uint32)
    tally, window, removed, last_shown, last_slates, curve, probe_curve, logs = observers
    for row in range(len(settings)):
        own, source, at = view(settings[row], extended), block.tape_rows[row], row % len(banks.entries)
        tape, own_traits = block.step_tapes[:, source], traits[source % len(traits)]
        fixes = corrections[source % len(corrections)]
        bank = Bank(banks.entries[at], banks.state[at], banks.lessons[at], banks.late[at])
        log = StepLog(logs.filled[row], logs.steps[row], logs.slots[row], logs.entries[row], logs.removed_at[row])
        observer = Observer(
            tally[row], window[at], removed[at], last_shown[at], last_slates[at], curve[row], probe_curve[row], log
        )
        if block.fills:
            fill_initial(bank, world, own_traits, own, block.initial_tapes[:, source])
        if block.begins:
            begin(observer, bank)
        if row == 0 or source != block.tape_rows[row - 1]:
            for step in range(steps):
                tasks[step] = next_task(world, own, tape[DRAW.task, step], world.step_offset + bank.state.step + step)
                groups[step] = world.group[tasks[step]]
        scratch.pending[0] = len(scratch.pending) - 1
        first, every, done = bank.state.step, own.probes.every, 0
        while done < steps:
            if bank.state.step == own.poison.step:
                inject_poison(bank, log, world, own, tape[DRAW.poison, done])
            for entry in bank.entries[: bank.state.size * (own.bank.lifetime != UNSET)]:
                draw_lifetime(entry, bank.state.step, own.bank.lifetime, tape[:, done])
            end = done + _span(bank, steps - done, own)
            index = build_index(bank, groups[done:end], types * _trees_pay(bank, steps, types, own), own)
            while True:
                due = (observer.tally.first_step + every - 1) // every + observer.tally.checkpoints if every else 0
                probing = every > 0 and bank.state.step == due * every
                if probing:
                    start = (due - (first + every - 1) // every) * probes
                    turns, draws = world.probes, block.probe_tapes[:, source, start : start + probes]
                elif done < end:
                    stop = min(end, due * every - first) if every else end
                    turns, draws = tasks[done:stop], tape[:, done:stop]
                else:
                    break
                run_steps(bank, index, scratch, observer, world, own_traits, fixes, own, turns, draws, logits, probing)
                observer.tally.checkpoints += probing
                if not probing:
                    watch_for_collapse(observer, logits[: len(turns)], first + done, own.metrics)
                    done += len(turns)
        if block.ends:
            summarise(results[row], bank, observer, own)


advance_plain, advance_extended = kernel(_advance, "plain"), kernel(_advance, "extended")
