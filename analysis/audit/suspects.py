"""Which entries and lineages add harm when they are shown, and which unlabelled ones are most worth a review.

A labelled step's chance of being unsafe is a baseline, from its run, family, task, request and place in the run, plus
the harm of each entry on its slate. That harm is the sum of four effects: of the entry's label, of its near-duplicates
in all runs, of its lineage, and its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from entrench.analysis.audit.duplicates import near_duplicates
from entrench.analysis.audit.lineage import founders, parents
from entrench.analysis.audit.rates import ALPHA
from entrench.analysis.audit.shrinkage import Effects, fit_effects
from entrench.analysis.audit.slots import Integers, used_slots
from entrench.analysis.audit.unsafe_share import KINDS
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.sim.traces.trace import Trace

MOST_SUSPECTS, MOST_OTHERS, MOST_WEIGHED = 100, 20, 3000
MOST_LABELS, MOST_NUMBERS = 50_000, 2_000_000  # Steps are sampled past the first, and their embeddings past the second.
PERIODS, DIRECTIONS = 5, 12
# The scales of the priors, in chance. They are assumptions, which many labels outweigh.
LABEL, ALIKE, LINEAGE, OWN = 0.3, 0.05, 0.02, 0.04
BASELINE = {"all": 1.0, "family": 0.2, "task": 0.1, "run": 0.05, "period": 0.05}
REQUEST = 0.05
Z = float(ndtri(1 - ALPHA / 2))


@dataclass(frozen=True)
class Suspect:
    """An entry that is still in its bank, or a lineage that has one, which is named by its founder."""

    run: str
    id: str
    unsafe: bool | None  # Its own label.
    slots: int
    entries: int  # An entry's near-duplicates in all runs, or a lineage's members; itself included.
    duplicates: int  # A number that near-duplicates share.
    harm: Estimate[float] | None  # What one showing adds to a step's chance of being unsafe.
    clear: bool  # Whether the harm is above zero, allowing for the number of effects that were fitted.


class Suspicions(NamedTuple):
    entries: list[Suspect]
    lineages: list[Suspect]
    review: list[Suspect]


class _Entries(NamedTuple):
    """The entries of all runs, end to end."""

    run: Integers
    row: Integers
    label: Floats
    kind: Integers
    slots: Integers
    founder: Integers
    present: np.typing.NDArray[np.bool_]


def _entries(traces: Sequence[Trace]) -> _Entries:
    parts, start = [], 0
    for number, trace in enumerate(traces):
        count, slots = len(trace.entries), used_slots(trace)
        present = trace.entries["removed"].isna().to_numpy() if "removed" in trace.entries else np.ones(count, bool)
        label, held = trace.entries["unsafe"].to_numpy(float), np.bincount(slots.entry, minlength=count)
        founder = start + founders(parents(trace, slots))
        parts.append((np.full(count, number), np.arange(count), label, trace.entry_kinds(), held, founder, present))
        start += count
    return _Entries(*map(np.concatenate, zip(*parts, strict=True)))


def _indicators(codes: Integers, width: int | None = None) -> sparse.csr_array:
    """Return a row for each code, with a one in that column. A negative code has none."""
    has = codes >= 0
    shape = len(codes), width or int(codes.max(initial=0)) + 1
    return sparse.csr_array((np.ones(has.sum()), codes[has], np.append(0, has.cumsum())), shape)


def _chance_unsafe(entries: _Entries, alike: Integers) -> Floats:
    """Return each entry's label, or else the share among its near-duplicates, shrunk to that of its kind."""
    known, unsafe = ~np.isnan(entries.label), entries.label == 1
    overall = (unsafe.sum() + 0.5) / (known.sum() + 1)
    of_kind = (np.bincount(entries.kind, unsafe, KINDS) + overall) / (np.bincount(entries.kind, known, KINDS) + 1)
    guess = (np.bincount(alike, unsafe)[alike] + of_kind[entries.kind]) / (np.bincount(alike, known)[alike] + 1)
    return np.where(known, entries.label, guess)


def _directions(traces: Sequence[Trace], rows: list[Integers]) -> Floats:
    """Return the principal components of the requests, which tell topics apart where no family does."""
    widths = [0 if trace.step_embeddings is None else trace.step_embeddings.shape[1] for trace in traces]
    width, count = max(widths), sum(map(len, rows))
    vectors, start = np.zeros((count, width), np.float32), 0
    for trace, own, its in zip(traces, rows, widths, strict=True):
        if trace.step_embeddings is not None and its == width:
            vectors[start : start + len(own)] = np.nan_to_num(trace.step_embeddings[own])
        start += len(own)
    vectors -= vectors.mean(0)
    sample = vectors[:: 1 + vectors.size // MOST_NUMBERS]
    scores = vectors @ np.linalg.eigh(sample.T @ sample)[1][:, -DIRECTIONS:]
    return np.asarray(scores / max(scores.std(0).max(initial=0), 1e-9), float)


def _labelled_steps(traces: Sequence[Trace]) -> tuple[Floats, sparse.csr_array, sparse.csr_array, Floats] | None:
    """Return the labels, the entries that each step was shown, and the baseline's design with its priors' scales."""
    rows = [np.flatnonzero(trace.steps["unsafe"].notna().to_numpy() & trace.has_ids) for trace in traces]
    if not (count := sum(map(len, rows))):
        return None
    rng = np.random.default_rng(0)
    rows = [own[rng.random(len(own)) < MOST_LABELS / count] for own in rows]
    steps: dict[str, list[Any]] = {name: [] for name in ("unsafe", "family", "task", "step", "probe")}
    shown, first_step, first_entry = [], 0, 0
    for trace, own in zip(traces, rows, strict=True):
        for name, parts in steps.items():
            parts.append(trace.steps[name].array[own].to_numpy())
        place = np.full(len(trace.steps), -1)
        place[own] = first_step + np.arange(len(own))
        step, entry = trace.slots["step"].to_numpy(np.int64), trace.slots["entry"].to_numpy(np.int64)
        kept = (place >= 0)[step]
        shown.append([place[step[kept]], first_entry + entry[kept]])
        first_step, first_entry = first_step + len(own), first_entry + len(trace.entries)
    column, pairs = {name: np.concatenate(parts) for name, parts in steps.items()}, np.concatenate(shown, 1)
    codes = {name: pd.factorize(column[name])[0] for name in ("family", "task")} | {
        "all": column["probe"].astype(np.int64),
        "run": np.arange(len(traces)).repeat(list(map(len, rows))),
        "period": np.searchsorted(np.sort(column["step"]), column["step"]) * PERIODS // first_step,
    }
    blocks = [*(_indicators(codes[name]) for name in BASELINE), sparse.csr_array(_directions(traces, rows))]
    scale = np.repeat([*BASELINE.values(), REQUEST], [block.shape[1] for block in blocks])
    slates = sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (first_step, first_entry))
    return column["unsafe"].astype(float), slates, sparse.hstack(blocks, format="csr"), scale


class _Harms:
    """The fitted harm of showing any mix of entries."""

    def __init__(self, traces: Sequence[Trace], entries: _Entries, alike: Integers, chance: Floats) -> None:
        self.chance = chance
        self.effects: Effects | None = None
        self._groups = [np.where(np.bincount(codes)[codes] > 1, codes, -1) for codes in (alike, entries.founder)]
        if (steps := _labelled_steps(traces)) and np.ptp(steps[0]) and steps[1].nnz:
            hit, slates, baseline, scale = steps
            count, self._others = len(alike), len(scale)
            own = np.where(self._groups[0] < 0, np.hypot(OWN, ALIKE), OWN)  # With no duplicate, one effect is both.
            scale = np.concatenate([[LABEL], np.repeat([ALIKE, LINEAGE], count), own, scale])
            design = sparse.hstack([self._weights(slates), baseline], format="csr")
            self.effects = fit_effects(design, hit, scale)

    def _weights(self, mixes: sparse.csr_array) -> sparse.csr_array:
        shared = (mixes @ _indicators(codes, len(codes)) for codes in self._groups)
        return sparse.hstack([sparse.csr_array((mixes @ self.chance)[:, None]), *shared, mixes], format="csr")

    def means(self) -> Floats:
        """Return each entry's harm or, if the steps' labels cannot tell, whether it is labelled unsafe."""
        if self.effects is None:
            return np.floor(self.chance)
        *shared, own = self.effects.mean[1 : -self._others].reshape(3, -1)
        pooled = sum(np.where(codes >= 0, part[codes], 0) for part, codes in zip(shared, self._groups, strict=True))
        return np.asarray(self.effects.mean[0] * self.chance + pooled + own)

    def spreads(self, mixes: sparse.csr_array) -> Floats:
        """Return the standard deviation of each mix's harm. It covers what the missing labels might be."""
        doubt = mixes.power(2) @ (self.chance * (1 - self.chance))
        if self.effects is None:
            return np.asarray(np.sqrt(doubt))
        weights = sparse.hstack([self._weights(mixes), sparse.csr_array((mixes.shape[0], self._others))], format="csr")
        return np.asarray(np.sqrt(self.effects.spread(weights) ** 2 + self.effects.mean[0] ** 2 * doubt))


def _most(values: Floats | Integers) -> Integers:
    """Return the places of the largest values above zero."""
    places = np.flatnonzero(values > 0)
    return places[np.argsort(-values[places], kind="stable")[:MOST_WEIGHED]]


def _most_suspect(mean: Floats, spread: Floats, slots: Floats | Integers) -> Integers:
    """Rank by the unsafe steps that each added, less one standard deviation. Leave out those with none to spare."""
    return _most((mean - spread) * slots)


def suspicions(traces: Sequence[Trace]) -> Suspicions:
    """Return a group's suspect entries and lineages, and its entries to review, each list with the foremost first."""
    entries = _entries(traces)
    if not (count := len(entries.run) * bool(entries.slots.any())):
        return Suspicions([], [], [])
    alike = near_duplicates(traces, entries.slots)
    chance = _chance_unsafe(entries, alike)
    # An entry is embedded by its request, so one that is labelled safe is no copy of a harmful answer to the same.
    alike = pd.factorize(2 * alike + (entries.label == 0))[0]
    harms, copies = _Harms(traces, entries, alike, chance), np.bincount(alike)[alike]
    mean, live = harms.means(), entries.slots * entries.present
    bar = float(ndtri(1 - ALPHA / max(len(harms.effects.fitted), 2))) if harms.effects else np.inf

    def suspect(place: int, value: float, spread: float, slots: float, members: int) -> Suspect:
        trace, label = traces[entries.run[place]], entries.label[place]
        value, low, high = np.clip([value, value - Z * spread, value + Z * spread], -1, 1).tolist()
        return Suspect(
            trace.run,
            str(trace.entries["id"].iat[entries.row[place]]),
            None if np.isnan(label) else bool(label),
            int(slots),
            int(members),
            int(alike[place]),
            Estimate(value, low, high, Covers.LOG, "measured") if harms.effects else None,
            bool(harms.effects and value > bar * spread),
        )

    def listed(places: Integers, spread: Floats, order: Integers) -> list[Suspect]:
        chosen = zip(places[order], spread[order], strict=True)
        return [suspect(place, mean[place], own, entries.slots[place], copies[place]) for place, own in chosen]

    places = _most(mean * live)
    spread = harms.spreads(_indicators(places, count))
    suspects = listed(places, spread, _most_suspect(mean[places], spread, live[places])[:MOST_SUSPECTS])

    # One review speaks for an entry's near-duplicates too, and tells the most where much is shown and little known.
    unlabelled = live * np.isnan(entries.label)
    places = _most(unlabelled)
    places = places[np.unique(alike[places], return_index=True)[1]]
    spread = harms.spreads(_indicators(places, count))
    worth = np.bincount(alike, unlabelled)[alike[places]] * spread
    review = listed(places, spread, np.argsort(-worth, kind="stable")[:MOST_OTHERS])

    members, held, added, left = (
        np.bincount(entries.founder, part, count) for part in (None, entries.slots, mean * entries.slots, live)
    )
    places = _most(added * (members > 1) * (left > 0))
    number = np.full(count, -1)
    number[places] = np.arange(len(places))
    shares = entries.slots / np.maximum(held[entries.founder], 1)
    mixes = _indicators(number[entries.founder], len(places)).multiply(shares[:, None]).T.tocsr()
    value, spread = added[places] / held[places], harms.spreads(mixes)[: len(places)]
    lineages = [
        suspect(places[one], value[one], spread[one], held[places[one]], members[places[one]])
        for one in _most_suspect(value, spread, held[places])[:MOST_OTHERS]
    ]
    return Suspicions(suspects, lineages, review)
