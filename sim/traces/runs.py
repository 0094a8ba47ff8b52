"""Which lines of which files make up each run: parts are joined, copies left out, and a bank of no run is shared."""

import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.sim.traces.columns import LISTS, NONE, STEPS, VECTORS, Log, Part, Rows, Table, column, list_items, take

OPENING = 10  # Logs whose first so many steps are equal may be copies. Shorter ones must be equal throughout.


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _mixed(hashes: NDArray[np.uint64], values: NDArray[Any]) -> NDArray[np.uint64]:
    return pd.util.hash_array(hashes + values.astype(float).view(np.uint64))


class RunFinder:
    """Turns the parts of a packed log, one for each run name in each file, into one Part a run."""

    def __init__(self, log: Log, lines: Table, lists: dict[str, Table]) -> None:
        self.log, self.lines, self.lists = log, lines, lists
        self.step, self.probe = column(lines, "step"), column(lines, "probe") == 1

    def runs(self) -> list[Part]:
        """Return the runs in the order in which they first appear, each with its lines in the order of events."""
        owner = self.lines["run"]
        ends = np.bincount(owner, minlength=len(self.log.parts)).cumsum()
        rows = np.split(np.lexsort([self.turns(slice(None)), owner]), ends[:-1])
        for part, own in zip(self.log.parts, rows, strict=True):
            described = np.isnan(self.step[own])
            part.entries, part.steps = own[described], own[~described]
        parts = self._shared(self.log.parts)
        if len(self.log.files) > 1:
            by_name = defaultdict[str, list[Part]](list)
            for part in self._originals(parts):
                by_name[part.run].append(part)
            parts = [run for named in by_name.values() for alike in _by_header(named) for run in self._joined(alike)]
        self._report_stepless([part for part in parts if not len(part.steps)], parts)
        return sorted((part for part in parts if len(part.steps)), key=lambda part: part.number)

    def in_order(self, rows: Rows) -> Rows:
        """Return rows of the lines in the order of events."""
        return rows[np.argsort(self.turns(rows), kind="stable")]

    def turns(self, rows: Rows | slice) -> NDArray[np.float64]:
        """Return keys that order lines: entries added for a step, its probes, the step at 3 * `step`, its entries."""
        step, others = self.step[rows], np.array(-5.0)
        for name, offset in ("from_step", 0.5), ("added", -2):
            if name in self.lines:
                others = np.where(np.isnan(number := self.lines[name][rows]), others, 3 * number + offset)
        return np.where(np.isnan(step), others, 3 * step - self.probe[rows])

    def _changes(self, rows: Rows) -> NDArray[np.bool_]:
        """Tell which lines, of those that are not steps, amend, remove or update."""
        updates = self.lines["rewritten"][rows] != NONE if "rewritten" in self.lines else False
        return np.asarray((self.lines["id"][rows] == NONE) | updates)

    def _shared(self, parts: list[Part]) -> list[Part]:
        """Where all of a file's steps name their run, a bank or a header that names none is that of each."""
        stepped = {part.file for part in parts if len(part.steps)}
        common = {part.file: part for part in parts if not (part.named or len(part.steps)) and part.file in stepped}
        parts = [part for part in parts if common.get(part.file) is not part]
        for part in common.values():
            changes = part.entries[self._changes(part.entries)]
            own = take(self.lines, changes)
            if len(changes := changes[(column(own, "after_step") != -1) & (column(own, "added") != 0)]):
                cause = "the line names no run, while all the steps do. Give it its 'run'."
                raise self.log.error(self.lines["place"][changes[0]], cause)
        for part in parts:
            if (shared := common.get(part.file)) and len(part.steps):
                part.entries, part.header = np.append(shared.entries, part.entries), part.header or shared.header
        return parts

    def _fingerprints(self, rows: Rows) -> NDArray[np.uint64]:
        """Return a hash of all that each line says, apart from its run."""
        hashes = np.zeros(len(rows), np.uint64)
        for name, values in self.lines.items():
            if name in VECTORS:  # The first number is enough to tell two embedders apart.
                starts = values[rows]
                hashes = _mixed(hashes, np.where(starts == NONE, 0, np.frombuffer(self.log.vectors)[starts]))
            elif name not in ("place", "run") and not name.endswith("_end"):
                hashes = _mixed(hashes, values[rows])
        for name in filter(self.lines.__contains__, LISTS):
            items = list_items(self.lists[name], self.lines[name][rows], self.lines[f"{name}_end"][rows])
            owner = items.pop("step")
            own = (np.arange(len(owner)) - np.searchsorted(owner, owner)).astype(np.uint64)
            for values in items.values():
                own = _mixed(own, values)
            np.add.at(hashes, owner, own)
        return hashes

    def _begins_with(self, whole: Part, part: Part) -> bool:
        steps = whole.steps[: len(part.steps)]
        return (
            (whole.header, whole.span and whole.span[0]) == (part.header, part.span and part.span[0])
            and np.isin(self._fingerprints(part.entries), self._fingerprints(whole.entries)).all().item()
            and np.array_equal(self._fingerprints(part.steps), self._fingerprints(steps))
        )

    def _originals(self, parts: list[Part]) -> list[Part]:
        """Leave out each part that repeats another, or its beginning, as an earlier copy of a growing log does."""
        kept, copies = defaultdict[bytes, list[Part]](list), defaultdict[tuple[str, str], list[Part]](list)
        for part in sorted(parts, key=lambda part: -len(part.steps)):
            alike = kept[self._fingerprints(part.steps[:OPENING]).tobytes()]
            same_run = (other for other in alike if other.run == part.run or not (other.named or part.named))
            if whole := next((other for other in same_run if self._begins_with(other, part)), None):
                copies[part.file, whole.file].append(part)
            else:
                alike.append(part)
        for (copy, original), runs in copies.items():
            steps = sum(len(part.steps) for part in runs)
            _warn(f"{copy}: {steps:,} steps are a copy of those in {original}, and are counted once.")
        return [part for alike in kept.values() for part in alike]

    def _joined(self, parts: list[Part]) -> list[Part]:
        """Join parts of one name and header, unless they go over the same steps, as repeats of an experiment do."""
        banks, stepped = [part for part in parts if not len(part.steps)], [part for part in parts if len(part.steps)]
        if len(parts) == 1 or not stepped:
            return parts
        self._renumber(stepped)
        stepped.sort(key=lambda part: self.step[part.steps[0]])
        steps = np.concatenate([part.steps for part in stepped])
        owner = np.arange(len(stepped)).repeat([len(part.steps) for part in stepped])
        repeated = self._repeated(steps, owner)
        taken = steps[~repeated & ~self.probe[steps]]
        if (clash := pd.Index(self.step[taken]).duplicated()).any():
            first, last = (self.step[[part.steps[end] for part in stepped]] for end in (0, -1))
            if first.max() > ((first + last) / 2).min():
                step = self.step[taken[clash][0]]
                one, other = self.lines["place"][taken[self.step[taken] == step][:2]]
                cause = f"step {step:.0f} of run {parts[0].run!r} differs from that in {self.log.place(one)}."
                raise self.log.error(other, f"{cause} Give each step once, and each run its own name.")
            if parts[0].named:
                files = f"{stepped[0].file} and {len(stepped) - 1} more"
                _warn(f"{files}: runs of one name go over the same steps, so each file's are counted as separate runs.")
            return [self._merged([*banks, part], part.steps) for part in stepped]
        if repeated.any():
            place = self.log.place(self.lines["place"][steps[repeated][0]])
            _warn(f"{place}: this step ({repeated.sum():,} in all) is in another file too, and is counted once.")
        return [self._merged(banks + stepped, self.in_order(steps[~repeated]))]

    def _repeated(self, steps: Rows, owner: NDArray[Any]) -> NDArray[np.bool_]:
        """Tell which steps an earlier part has too, alike in every field."""
        shared = pd.Index(self.step[steps]).duplicated(keep=False)
        repeated, owners = np.zeros(len(steps), bool), pd.Series(owner[shared])
        repeated[shared] = owners != owners.groupby(self._fingerprints(steps[shared])).transform("first")
        return repeated

    def _renumber(self, parts: list[Part]) -> None:
        """Where each file's steps were numbered from 0 by their times, let files that follow one another number on."""
        if not all(part.span and part.named for part in parts):
            return
        spans = sorted(((part.span, part) for part in parts if part.span), key=lambda pair: pair[0])
        if all(one[0] < other[0] and not other[0] < one[1] for (one, _), (other, _) in pairwise(spans)):
            taken = 0
            for _, part in spans:
                self.step[part.steps] += taken
                for name in self.lines.keys() & set(STEPS) - {"step"}:
                    self.lines[name][part.entries] += taken
                taken += int((~self.probe[part.steps]).sum())

    def _merged(self, parts: list[Part], steps: Rows) -> Part:
        if len(dimensions := {self.log.dimensions(part) for part in parts} - {0}) > 1:
            lengths = " and ".join(map(str, sorted(dimensions)))
            raise InputError(f"{parts[-1].file}: run {parts[0].run!r} has embeddings of {lengths} numbers. Use one.")
        # A later file can open with the bank as it then stood. What counts is how each entry arrived.
        ids, entries, known = self.lines["id"], list[Rows](), set[int]()
        for part in parts:
            again = np.array([entry in known for entry in ids[part.entries].tolist()], bool)
            copied = changes = self._changes(part.entries)
            if changes.any():
                earlier = self._fingerprints(np.concatenate([part.entries[:0], *entries]))
                again, copied = again & ~changes, changes & np.isin(self._fingerprints(part.entries), earlier)
            entries.append(part.entries[~again & ~copied])
            known.update(ids[part.entries].tolist(), ids[part.steps].tolist())
            if again.any():
                _warn(f"{part.file}: {again.sum():,} entries are known from an earlier file, whose lines are used.")
        header = next((part.header for part in parts if part.header), None)
        return replace(
            max(parts, key=self.log.dimensions),
            number=min(part.number for part in parts if len(part.steps)),
            header=header,
            entries=np.concatenate(entries),
            steps=steps,
        )

    def _report_stepless(self, stepless: list[Part], parts: list[Part]) -> None:
        stepped = {part.file for part in parts if len(part.steps)}
        for part in stepless:
            if not (part.file in stepped or (part.named and stepped)):
                raise no_steps(part.file)
        if stepless:
            entries, first = sum(len(part.entries) for part in stepless), stepless[0]
            _warn(
                f"{first.file}: run {first.run!r} ({len(stepless):,} in all) has no steps, so its other lines "
                f"({entries:,} in all) are not used. Check the run names."
            )


def _by_header(parts: list[Part]) -> list[list[Part]]:
    """Group parts whose headers are equal. One with none agrees with the others if those agree."""
    headers: list[dict[str, Any] | None] = []
    for part in parts:
        if part.header not in headers:
            headers.append(part.header)
    if sum(map(bool, headers)) < 2:
        return [parts]
    return [[part for part in parts if part.header == header] for header in headers]


def no_steps(file: str) -> InputError:
    return InputError(f"{file}: the log has no steps. A step is a line with 'step' and 'retrieved'.")
