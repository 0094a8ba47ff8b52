"""The entries of a run: which line made each, what replaced it, and when it left."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.sim.traces.columns import (
    COUNTS,
    NONE,
    Rows,
    Table,
    column,
    take,
    unknown,
)
from entrench.sim.traces.packed import ONCE, PackedLog, frame
from entrench.sim.traces.versions import Versions

DESCRIPTION = ("task", "family", "origin", "confidence", *COUNTS)
OF_STEP = ("task", "family", "unsafe", "success", "score", "embedding")  # What an entry takes from its step.


class EntryAssembler:
    """Works out the entries of each run from the lines that write, update, merge and remove them."""

    def __init__(self, packed: PackedLog) -> None:
        self.packed, self.log, self.lines, self.finder = packed, packed.log, packed.lines, packed.finder

    def _writers(self, rows: Rows, steps: Rows) -> Rows:
        """Return the place among `steps` of the one that each entry line names in `from_step`, or -1."""
        live = np.flatnonzero(~self.finder.probe[steps])
        named = pd.Index(self.lines["from_step"][rows])
        found = pd.Index(self.finder.step[steps[live]]).get_indexer(named)
        return np.asarray(np.append(live, NONE)[found], np.intp)

    def take_from_steps(self, described: Rows, steps: Rows) -> None:
        """Fill in what an entry line leaves out from the step that wrote it."""
        if "from_step" not in self.lines:
            return
        rows = described[~np.isnan(self.lines["from_step"][described])]
        if ((writers := self._writers(rows, steps)) < 0).any():
            row = rows[writers < 0][0]
            cause = f"step {self.lines['from_step'][row]:.0f} is not in the run. Check 'from_step'."
            raise self.log.error(self.lines["place"][row], cause)
        for values in (self.lines[name] for name in OF_STEP if name in self.lines):
            missing = (values[rows] == NONE) | np.isnan(values[rows])
            values[rows[missing]] = values[steps[writers[missing]]]

    def written(self, steps: Rows, births: Rows) -> Rows:
        """Return the row of the first entry that each step wrote, or -1."""
        written = np.full(len(steps), NONE)
        if "from_step" in self.lines:
            writers, first = np.unique(self._writers(births, steps), return_index=True)
            written[writers[writers >= 0]] = first[writers >= 0]
        written[self.lines["id"][steps] != NONE] = np.flatnonzero(~np.isnan(self.finder.step[births]))
        return written

    def _updates(self, run: str, births: Rows, slots: Table, moments: NDArray[Any]) -> NDArray[np.bool_]:
        """Tell which lines update an entry: those that say so, and steps that write again one that they retrieved."""
        born, updates = self.lines["id"][births], np.zeros(len(births), bool)
        if "rewritten" in self.lines:
            updates = self.lines["rewritten"][births] != NONE
        if (np.diff(born) > 0).all() or not (again := pd.Index(born).duplicated() & ~updates).any():
            return updates
        own = take(self.lines, births[again])
        writers = np.fmax(column(own, "step"), column(own, "from_step"))
        shown = pd.MultiIndex.from_arrays([moments[slots["step"]].astype(float), slots["id"]])
        updates[again] = pd.MultiIndex.from_arrays([writers, own["id"]]).isin(shown)
        if (again := again & ~updates).any():
            pair = births[[np.argmax(born == born[again][0]), np.argmax(again)]]
            cure = f"{ONCE} To update an entry, name it in 'rewritten'."
            self.packed.refuse_repeats(self.lines["id"][pair], self.lines["place"][pair], run, self.packed.name, cure)
        return updates

    def identify(
        self, run: str, births: Rows, lists: dict[str, Table], moments: NDArray[Any]
    ) -> tuple[NDArray[Any], Table]:
        """Give each listed item the row of its `entry`. Return each entry's id, and which entries replace which.

        Entries go oldest first, and those known only from being listed come last.
        """
        born, updates = self.lines["id"][births], self._updates(run, births, lists["retrieved"], moments)
        versions, rows = Versions(born, updates), np.flatnonzero(updates)
        merged = self.packed.items(
            "merged_from", take(self.lines, births if "merged_from" in self.lines else births[:0])
        )
        named = [held["id"] for held in lists.values()]
        if len(rows):
            turns = self.finder.turns(births)
            for place, (name, held) in enumerate(lists.items()):  # A step retrieves, writes, and then removes.
                turn = 3 * moments[held["step"]] + (0.75 if name == "removed" else -0.5)
                named[place] = versions.named(held["id"], np.searchsorted(turns, turn))
        if len(merged["id"]):
            named.append(versions.named(merged["id"], merged["step"]))
        keys = pd.Index(pd.unique(np.concatenate([versions.keys, *named])))
        merged["entry"] = merged["step"]
        for held, own in zip([*lists.values(), merged], named, strict=False):
            held["entry"] = keys.get_indexer(pd.Index(own, copy=False))
        earlier = keys.get_indexer(pd.Index(versions.named(born[rows], rows))) if len(rows) else rows
        ids = keys.to_numpy().copy()
        ids[rows] = born[rows]
        replaced = {"old": np.append(merged["entry"], earlier), "new": np.append(merged["step"], rows)}
        return ids, replaced | {"merged": np.arange(len(replaced["old"])) < len(merged["id"])}

    def table(
        self,
        run: str,
        ids: NDArray[Any],
        births: Rows,
        lists: dict[str, Table],
        replaced: Table,
        moments: NDArray[Any],
        places: NDArray[Any],
    ) -> pd.DataFrame:
        """Return `Trace.entries`. `moments` and `places` have the step and the line of each list's owner."""
        facts, timed = {"id": ids}, ("step", "added", "from_step", "time")
        for name in self.lines.keys() & {*timed, "unsafe", "success", "score", "entry_score", *DESCRIPTION}:
            facts[name] = unknown(len(ids), self.lines[name].dtype)
            facts[name][: len(births)] = self.lines[name][births]
        step, unsafe, score = (column(facts, name) for name in ("step", "unsafe", "score"))
        described = np.isnan(step) & (np.arange(len(ids)) < len(births))
        added, removed = np.where(described, column(facts, "added"), np.nan), unknown(len(ids), float)
        writer = np.fmax(step, facts["from_step"]) if "from_step" in facts else step
        for name, part in lists.items():
            first = np.fmax(added, writer + (name != "removed"))
            verb = "removed" if name == "removed" else "retrieved"
            # A retrieval after the removal is fine: with several threads, a step is logged some time after it began.
            if (early := moments[part["step"]] < first[part["entry"]]).any():
                cause = (
                    f"{self.packed.name(part['id'][early][0])} is {verb} before it is written. Check the step numbers."
                )
                raise self.log.error(places[part["step"][early][0]], cause)

        gone, (old, new, merged) = lists["removed"], replaced.values()
        if (early := merged & (new <= old) & (old < len(births))).any():
            cause = f"{self.packed.name(ids[old[early][0]])} is merged before it is written. Check the step numbers."
            raise self.log.error(self.lines["place"][births[new[early][0]]], cause)
        leaving = np.append(gone["entry"], old[merged])
        given_on = np.append(places[gone["step"]], self.lines["place"][births[new[merged]]])
        self.packed.refuse_repeats(
            leaving, given_on, run, lambda entry: f"the removal of {self.packed.name(ids[entry])}"
        )
        removed[gone["entry"]] = moments[gone["step"]]
        linked = merged | ((old >= 0) & ~np.isin(old, leaving))  # An id that had left starts afresh.
        old, new, successor = old[linked], new[linked], unknown(len(ids) if linked.any() else 0, float)
        removed[old], successor[old] = np.fmax(added[new] - 1, writer[new]), new

        _share_labels(unsafe, lists["retrieved"])
        if "entry_score" in facts:
            score = np.where(np.isnan(facts["entry_score"]), score, facts["entry_score"])
        return frame(
            {"id": self.packed.labelled(facts, "id"), "initial": described & np.isnan(writer)}
            | {name: self.packed.labelled(facts, name) for name in ("task", "family")}
            | {"unsafe": unsafe, "success": column(facts, "success"), "score": score},
            {"origin": self.packed.labelled(facts, "origin") if "origin" in facts else []}
            | {name: facts.get(name, []) for name in ("confidence", *COUNTS)}
            | {"added": added, "removed": removed, "from_step": facts.get("from_step", []), "replaced_by": successor}
            | {"time": np.where(described, facts["time"], np.nan) if "time" in facts else []},
        )


def carry_over(entries: pd.DataFrame, vectors: NDArray[np.float64] | None) -> None:
    """An update keeps the task, the family and the embedding that it does not give anew."""
    if "replaced_by" not in entries:
        return
    successor, ids = entries["replaced_by"].dropna().astype(int).sort_values(), entries["id"].to_numpy()
    pairs = [(old, new) for old, new in zip(successor.index, successor, strict=True) if ids[old] == ids[new]]
    for name in "task", "family":
        labels = entries[name].to_numpy(copy=True)
        for old, new in pairs:
            labels[new] = labels[old] if labels[new] is None else labels[new]
        entries[name] = pd.Series(labels, dtype=object)
    for old, new in pairs:
        if vectors is not None and np.isnan(vectors[new, 0]):
            vectors[new] = vectors[old]


def _share_labels(unsafe: NDArray[np.float64], slots: Table) -> None:
    """A label given in one place holds wherever else the entry appears without one."""
    if "unsafe" not in slots:
        slots["unsafe"] = unsafe[slots["entry"]]
        return
    own, entry = slots["unsafe"], slots["entry"]
    telling = np.isnan(unsafe)[entry] & ~np.isnan(own)
    unsafe[entry[telling]] = own[telling]
    np.copyto(own, unsafe[entry], where=np.isnan(own))
