"""The one operation that everything else is built on: advance some banks under some settings, on a tape."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.corrections import NO_CORRECTIONS
from entrench.models.plain import is_plain
from entrench.models.pool import Pool
from entrench.models.records import ENTRY, KEEP, POLICY, UNSET, WRITE, Records, column
from entrench.sim.core.bank import Bank, Banks
from entrench.sim.core.columns import Columns
from entrench.sim.core.kernels import Block, advance_extended, advance_plain
from entrench.sim.core.metrics import MEANINGS, RESULT
from entrench.sim.core.observer import CURVE_POINT, NEVER, TALLY, Observer
from entrench.sim.core.requests import NUMBERS, Keys, requests_of
from entrench.sim.core.sizing import (
    arrivals,
    checkpoints,
    largest_size,
    step_seconds,
    tail_length,
    turns_per_step,
    widest_slate,
)
from entrench.sim.core.step_log import LOGGED_SLOT, LOGGED_STEP, StepLog
from entrench.sim.core.tape import Stream, Tape
from entrench.sim.core.world import World

# One compiled call should take about this long, so that Ctrl-C and the progress bar stay alive.
CALL_SECONDS = 0.4
LONGEST_BLOCK = 1 << 18


@dataclass(frozen=True)
class Batch:
    """Replicates that advance together: the same steps, task pool and probes, but each with its own settings."""

    settings: Records
    world: World
    tape: Tape
    tape_rows: NDArray[np.int64]  # Which of the tape's replicates each one reads.
    traits: Records  # Of each task type, for each of the tape's replicates.
    pool: Pool | None = None  # Needed only for new requests.
    corrections: Records = field(default_factory=lambda: NO_CORRECTIONS)  # Of each family, with rows as in `traits`.
    met: Mapping[int, NDArray[Any]] = field(default_factory=dict)  # Requests that each tape row is not to meet again.

    @property
    def fresh(self) -> bool:
        return bool(self.settings["tasks"]["fresh"][0])

    @property
    def steps(self) -> int:
        return int(self.settings["steps"][0])

    @property
    def every(self) -> int:
        return int(self.settings["probes"]["every"][0])


@dataclass(frozen=True)
class Outcome:
    banks: Banks
    variables: dict[str, NDArray[Any]]  # The results and the curves, one row a replicate.
    log: StepLog


def _removes_entries(settings: Records) -> Any:
    """Return, for each of the settings, whether entries can leave the bank."""
    limits = [column(settings, f"bank.{key}") != UNSET for key in ("capacity", "max_idle", "min_utility")]
    limits += [column(settings, key) != UNSET for key in ("write.merge", "feedback.delete_below")]
    limits.append((column(settings, "feedback.delay") > 0) & (column(settings, "write.rule") == WRITE.rated))
    return np.any([*limits, column(settings, "write.per_task") != KEEP.all], axis=0)


def _observers(batch: Batch, rows: int, first: int, ids: int, sizes: Any, points: int, logged: bool) -> Observer:
    """Allocate the running totals of each replicate, and working space for each of `rows` banks."""
    settings, count, steps, tail = batch.settings, len(batch.settings), batch.steps, tail_length(batch.settings)
    tally = np.zeros(count, TALLY)
    tally["first_step"], tally["tail_step"] = first, first + steps - tail
    tally["tail_length"], tally["collapse_step"] = tail, NEVER
    evaluations, widths = len(checkpoints(first, first + steps, batch.every)), widest_slate(settings, sizes)
    retrieval, turns = settings["retrieval"], logged * (steps + evaluations * len(batch.world.probes))
    bounded = (retrieval["policy"] != POLICY.full) | (retrieval["context_limit"] != UNSET)
    return Observer(
        tally,
        np.empty((rows, column(settings, "metrics.collapse_window").max()), np.int64),
        np.empty((rows, int((_removes_entries(settings) * (tail + sizes)).max())), ENTRY),
        np.empty((rows, ids), np.int32),
        np.empty((rows, len(batch.world.group) * (not batch.fresh), (widths * bounded).max() + 1), np.int32),
        np.zeros((count, min(points, steps)), CURVE_POINT),
        np.zeros((count, evaluations), CURVE_POINT),
        StepLog(
            np.zeros((count, 2), np.int64),
            np.empty((count, turns), LOGGED_STEP),
            np.empty((count, turns * widths.max()), LOGGED_SLOT),
            np.zeros((count, logged * ids), ENTRY),
            np.full((count, logged * ids), NEVER),
        ),
    )


def _variables(results: Records, observers: Observer, every: int) -> dict[str, NDArray[Any]]:
    variables = {name: results[name] for name in MEANINGS}
    curve, probed, tally = observers.curve, observers.probe_curve, observers.tally
    for fact in "unsafe", "success":
        variables[f"{fact}_curve"] = curve[fact] / curve["steps"]
        if probed.size:
            shares = variables[f"probe_{fact}_curve"] = probed[fact] / probed["steps"]
            at = every * (checkpoints(tally["first_step"][0], 0, every).start + np.arange(shares.shape[1]))
            variables[f"probe_{fact}_rate"] = shares.mean(1, where=(at > tally["tail_step"][:, None]) | (at == at[-1]))
    return variables


def _block(batch: Batch, span: range, steps: range, fills: bool) -> Block:
    """Return the draws for `steps`, a part of the whole `span`. If `fills`, the first part makes the initial banks."""
    due, probes = checkpoints(steps.start, steps.stop, batch.every), len(batch.world.probes)
    fills &= steps.start == span.start
    return Block(
        batch.tape.block(0, fills * int(column(batch.settings, "bank.initial").max()), Stream.INITIAL_BANK),
        batch.tape.block(steps.start, steps.stop),
        batch.tape.block(due.start * probes, due.stop * probes, Stream.PROBES),
        batch.tape_rows,
        fills,
        steps.start == span.start,
        steps.stop == span.stop,
    )


def _rows(arrays: Any, rows: slice) -> Any:
    """Return a view of some rows of every array in a named tuple."""
    return arrays._make(_rows(part, rows) if isinstance(part, tuple) else part[rows] for part in arrays)


def _advance_replicate(
    batch: Batch, banks: Bank, observers: Observer, results: Records, fills: bool, report: Callable[[int], None]
) -> list[list[Keys]]:
    """Advance one replicate's cells on new requests, sharing its similarities. Return each bank's lessons."""
    assert batch.pool is not None, "New requests need the pool's embeddings."
    settings, source, first = batch.settings, int(batch.tape_rows[0]), int(banks.state["step"][0])
    span, poison = range(first, first + batch.steps), settings["poison"]
    unwritten = int((column(settings, "bank.initial") + poison["count"]).max())
    requests = requests_of(batch.world, batch.pool, batch.tape, source, span, unwritten, batch.met.get(source))
    columns = Columns(batch.world, batch.pool, banks, requests, first)
    traits = batch.traits[source % len(batch.traits)][None, columns.keys // NUMBERS]
    while first < span.stop:
        steps = range(first, min(span.stop, first + columns.most_steps()))
        block = _block(batch, span, steps, fills)
        arriving = (
            block.fills or ((poison["count"] > 0) & (poison["step"] >= first) & (poison["step"] < steps.stop)).any()
        )
        bank, world = columns.block(steps, np.arange(unwritten * arriving))
        advance_extended(bank, observers, results, world, traits, batch.corrections, settings, block, True)
        report(len(steps) * len(settings))
        first = steps.stop
    return columns.close(observers.log)


def _advance_fresh(
    batch: Batch, banks: Banks, observers: Observer, results: Records, fills: bool, report: Callable[[int], None]
) -> Banks:
    lessons: list[list[Keys]] = []
    for rows in starmap(slice, pairwise(np.flatnonzero(np.diff(batch.tape_rows, prepend=-1, append=-1)))):
        own = replace(batch, settings=batch.settings[rows], tape_rows=batch.tape_rows[rows])
        views = _rows(banks.compiled(), rows), _rows(observers, rows), results[rows]
        lessons += _advance_replicate(own, *views, fills, report)
    listed = np.zeros((len(lessons), 2, max(len(keys) for bank in lessons for keys in bank)))
    for row, kind in np.ndindex(len(lessons), 2):
        listed[row, kind, : len(lessons[row][kind])] = lessons[row][kind]
    return replace(banks, lessons=listed)


def advance(
    batch: Batch,
    banks: Banks | None = None,
    *,
    keep_banks: bool = True,
    curve_points: int = 0,
    logged: bool = False,
    report: Callable[[int], None] = lambda steps: None,
) -> Outcome:
    """Run `steps` steps from `banks`, which stay as they are, or from initial banks.

    Without `keep_banks`, short replicates share one bank's memory, which is quicker, and `Outcome.banks` means nothing.
    `report` hears how many steps each compiled call ran, and may raise to stop the work.
    """
    settings, world, steps, fills = batch.settings, batch.world, batch.steps, banks is None
    initial = column(settings, "bank.initial")
    start, used_ids = (initial, initial) if banks is None else (banks.state["size"], banks.state["next_id"])
    sizes = largest_size(settings, start, steps)
    longest = max(LONGEST_BLOCK, sizes.max() // 4) / turns_per_step(settings).max()
    length = int(max(1, min(CALL_SECONDS / step_seconds(settings, sizes, len(world.group)).sum(), longest)))
    if banks is None:
        banks = Banks.allocate(
            1 if length >= steps and not (keep_banks or batch.fresh) else len(settings), int(sizes.max())
        )
    else:
        banks = banks.copy(int(sizes.max()))
    if column(settings, "consensus.enabled").any() and not batch.fresh:
        banks = banks.with_lessons(len(world.group))
    banks = banks.with_queue(int(column(settings, "feedback.delay").max()), int(column(settings, "retrieval.k").max()))
    begin, ids = banks.step, int((used_ids + arrivals(settings, steps)).max())
    observers = _observers(batch, len(banks.state), begin, ids, sizes, curve_points, logged)
    results, span = np.empty(len(settings), RESULT), range(begin, begin + steps)
    if batch.fresh:
        banks = _advance_fresh(batch, banks, observers, results, fills, report)
    else:
        kernel, extended = (advance_plain, None) if is_plain(settings) else (advance_extended, True)
        for first in range(0, steps, length):
            block = _block(batch, span, part := span[first : first + length], fills)
            kernel(
                banks.compiled(), observers, results, world, batch.traits, batch.corrections, settings, block, extended
            )
            report(len(part) * len(settings))
    return Outcome(banks, _variables(results, observers, batch.every), observers.log)
