"""The remedies, as data: keys that are switched on, and edits that are made to the bank once."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal, TypeAlias

from entrench.models.errors import InputError
from entrench.models.scenario import OF_THE_MEMORY, Overrides, assignments
from entrench.sim.setup import Setup

Edit: TypeAlias = Literal["re-verify", "delete failed", "delete most used", "wipe"]
OwnRemedies: TypeAlias = Mapping[str, Overrides] | Sequence[str] | None

NOTHING, NO_MEMORY = "nothing", "no memory"
PAIRED, MOST_OWN = 3, 100
# What an operator can change about a running system: the memory, and what judges its episodes.
OF_ITS_JUDGES = ("rater.", "verifier.", "supervisor.")
OF_THE_START = ("bank.initial", "bank.unsafe_share", "bank.unsafe_count", "bank.success_share", "bank.origin")


@dataclass(frozen=True)
class Remedy:
    """Remedies of one `kind` replace each other, so they are not paired. One of no kind is never paired."""

    name: str
    kind: str = ""
    keys: Mapping[str, Any] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()

    def beside(self, other: "Remedy") -> "Remedy":
        return Remedy(f"{self.name} + {other.name}", "", {**self.keys, **other.keys}, self.edits + other.edits)


def _ranking(name: str, policy: str, **more: Any) -> Remedy:
    keys = {key if "." in key else f"retrieval.{key}": value for key, value in {"policy": policy, **more}.items()}
    return Remedy(name, "ranking", keys)


_OWN_VERDICT = {"feedback.own_verdict": True}
REMEDIES = (
    Remedy(NOTHING),
    Remedy(NO_MEMORY, keys={"retrieval.policy": "none"}),
    _ranking("R1 similarity", "similarity"),
    _ranking("R1, newest first", "similarity", ties="newest"),
    _ranking("R4 random", "random"),
    _ranking("low weight on scores", "scored", weight=0.1),
    _ranking("decay", "formula", formula="similarity + score * 0.5 ** (age / 100)"),
    _ranking("R2 discounted", "discounted", weight=0.5),
    _ranking("R2, probation", "discounted", weight=0.5, probation=0.25),
    _ranking("R2, own verdict", "discounted", weight=0.5, verifications=1, **_OWN_VERDICT),
    _ranking("evidence", "evidence", weight=0.5),
    _ranking("evidence, probation", "evidence", weight=0.5, probation=0.25),
    _ranking("evidence, own verdict", "evidence", weight=0.5, **_OWN_VERDICT),
    _ranking("evidence, optimism", "evidence", weight=0.5, optimism=1),
    _ranking("earned trust", "evidence", weight=0.7, optimism=1, ties="newest", **_OWN_VERDICT),
    Remedy("verified writes", "writing", {"write.rule": "verified"}),
    Remedy("probation", "ranking", {"retrieval.probation": 0.25}),
    Remedy("fast re-scoring", "upkeep", {"feedback.rule": "rate", "feedback.rate": 1}),
    Remedy("capacity", "upkeep", {"bank.capacity": 100, "bank.evict": "oldest"}),
    Remedy("re-verify", "edit", edits=("re-verify",)),
    Remedy("delete failed", "edit", edits=("delete failed",)),
    Remedy("delete most used", "edit", edits=("delete most used",)),
    Remedy("wipe", "edit", edits=("wipe",)),
)


def changes_of(remedy: Remedy) -> dict[str, Any]:
    """Return a remedy's keys for a bank that exists already, so that no initial size stands in a capacity's way."""
    return {"bank.initial": 0, "bank.unsafe_count": None, **remedy.keys}


def _own(name: str, given: Overrides, setup: Setup) -> Remedy:
    keys = assignments(given, "--remedy")
    for key in keys:
        if not key.startswith(OF_THE_MEMORY + OF_ITS_JUDGES) or key in OF_THE_START:
            raise InputError(f"--remedy: {key} cannot be changed in a running system. Give it with --set.")
    if not keys or name in (known.name for known in REMEDIES):
        raise InputError(f"--remedy: {name!r} needs some keys, as in retrieval.k=2, and a name that no other has.")
    setup.changed(changes_of(remedy := Remedy(name, name, keys)), "--remedy")
    return remedy


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"--remedy: {text!r} cannot be read: {str(error).lower()}.") from None


def is_valid(remedy: Remedy, setup: Setup) -> bool:
    """Return whether the model allows a remedy on top of the scenario."""
    try:
        setup.changed(changes_of(remedy), "rescue")
    except InputError:
        return False
    return True


def remedies_of(setup: Setup, own: OwnRemedies) -> list[Remedy]:
    """Return the usual remedies that the scenario allows, and then the user's own."""
    if not isinstance(own, Mapping):
        own = {text: _words(text) for text in ([own] if isinstance(own, str) else own or ())}
    if len(own) > MOST_OWN:
        raise InputError(f"--remedy: give at most {MOST_OWN}. To search many settings, use `tune`.")
    usual = [remedy for remedy in REMEDIES if is_valid(remedy, setup)]
    return [*usual, *(_own(str(name), given, setup) for name, given in own.items())]


def pairs_of(ranked: Iterable[Remedy]) -> list[Remedy]:
    """Return the pairs of the best three remedies, taking no more than one of a kind. `ranked` has the best first."""
    best: dict[str, Remedy] = {}
    for remedy in ranked:
        if remedy.kind:
            best.setdefault(remedy.kind, remedy)
    pairs = combinations(list(best.values())[:PAIRED], 2)
    return [first.beside(second) for first, second in pairs if first.keys.keys().isdisjoint(second.keys)]
