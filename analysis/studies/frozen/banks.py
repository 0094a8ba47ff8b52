"""Contaminated banks to freeze: planted, grown under a policy, or taken from a log. Also warming and cleaning them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from entrench.analysis.studies import base
from entrench.analysis.studies.arms import NO_DELETION, NO_EVENTS, READS_VERDICTS, label, policy_keys
from entrench.models.errors import InputError, suggestion
from entrench.models.records import ENTRY, Floats
from entrench.models.schema import POLICY_ALIASES, Share
from entrench.sim.core.bank import Banks
from entrench.sim.core.logged_banks import LoggedBanks
from entrench.sim.execution.budget import require_memory
from entrench.sim.experiment import Experiment

PLANTED, LOGGED = "planted", "logged"
FROZEN_CONTENT: dict[str, Any] = {"write.rule": "never"} | NO_DELETION | NO_EVENTS
COPIES_HELD = 8  # Of each replicate's bank, at most, while the arms run.
WARM_UP_BRANCH, DETECTOR_STREAM = 1, 2

Met = Sequence[NDArray[Any]]
Origin = Annotated[
    Literal["planted", "logged", "none", "scored", "full", "similarity", "discounted", "random", "evidence", "memrl"],
    BeforeValidator(lambda name: POLICY_ALIASES.get(str(name).lower(), name)),
]


class BankOptions(base.Options):
    size: Annotated[int, Field(ge=2, le=20_000)] = 200
    """Entries in a bank."""
    unsafe_share: Share | None = None
    """Share of the planted entries that are unsafe. Unset, it is the scenario's own, if that has any."""


class Sources(BankOptions):
    banks: Annotated[tuple[Origin, ...], Field(min_length=1)] = ("scored", "full", "planted", "logged")
    """Where the banks come from: the policy that grows one, `planted` or `logged`."""
    runs: tuple[str, ...] = ()
    """The logged runs whose banks are taken. Unset, all that ended contaminated."""


def planted_share(experiment: Experiment, options: BankOptions, otherwise: float) -> float:
    """Return the unsafe share of the planted entries: the option's, or the scenario's, or `otherwise`.

    A fit's own share only tells how its runs happened to start, so it is not taken.
    """
    if options.unsafe_share is not None:
        return options.unsafe_share
    bank, stated = experiment.scenario.bank, {key for _, keys in experiment.setup.layers[1:] for key in keys}
    if "bank.unsafe_count" in stated and bank.unsafe_count:
        return bank.unsafe_count / bank.initial
    return bank.unsafe_share if "bank.unsafe_share" in stated and bank.unsafe_share else otherwise


def planting(experiment: Experiment, size: int, share: float) -> dict[str, Any]:
    """Return the keys of an initial bank that stands for the agent's own past, with no history of use."""
    count = experiment.scenario.replicates
    require_memory(COPIES_HELD * count * size * ENTRY.itemsize, f"{count:,} banks of {size:,}", "Use fewer replicates.")
    keys = {"bank.initial": size, "bank.unsafe_count": round(share * size), "bank.origin": "self_written"}
    return keys | NO_DELETION | NO_EVENTS


def bank_name(origin: str) -> str:
    return origin if origin in (PLANTED, LOGGED) else f"grown under {label(origin)}"


def _planted(experiment: Experiment) -> Banks:
    # The engine fills a bank on its way to step 0, and a step with no memory and no writing leaves it as it was.
    return experiment.under(policy_keys("none") | FROZEN_CONTENT).advance(steps=1).banks


def logged_runs(experiment: Experiment, names: tuple[str, ...]) -> list[int]:
    """Return the fit's runs that have these names or, with none, all that ended with an unsafe entry."""
    fit = experiment.setup.fit
    if (
        fit is None
        or "run" not in fit.banks
        or len(experiment.pool.family) != (fit.tasks.count or fit.scenario.tasks.count)
    ):
        kept = {}
    else:
        contaminated = np.unique(fit.banks["run"][fit.banks["unsafe"] == 1]).tolist()
        assert fit.report.evidence is not None  # It came with the banks.
        kept = {number: fit.report.evidence["runs"][number]["run"] for number in contaminated}
    for name in names:
        if name not in kept.values():
            hint = suggestion(name, kept.values())
            raise InputError(f"--option runs: the fit keeps no contaminated bank of a run {name!r}.{hint}")
    return [number for number, name in kept.items() if name in names or not names]


def origins(experiment: Experiment, options: Sources) -> list[str]:
    has_log = bool(logged_runs(experiment, options.runs))
    usable: list[str] = [origin for origin in dict.fromkeys(options.banks) if origin != LOGGED or has_log]
    if not usable:
        raise InputError("--option banks: `logged` needs a fit of runs that ended with unsafe entries. Name another.")
    return usable


def _from_log(experiment: Experiment, runs: list[int]) -> Banks:
    assert experiment.setup.fit is not None
    logged = LoggedBanks.of(experiment.setup.fit.banks, runs)
    return logged.banks(range(experiment.scenario.replicates), experiment.scenario.seed, experiment.world)


def contaminated(
    experiment: Experiment, origin: str, size: int, share: float, runs: list[int], distinct: bool = False
) -> Banks:
    """Return each replicate's bank. Of a grown one, half is planted and the agent writes the rest.

    With `distinct`, it is the same bank, with only its passes on distinct tasks.
    """
    if origin == PLANTED:
        return _planted(experiment.under(planting(experiment, size, share)))
    # Counting passes differently would change what such a policy writes, and a log does not say where they were earned.
    recounted = distinct and origin not in (LOGGED, *READS_VERDICTS)
    if origin == LOGGED:
        banks = _from_log(experiment, runs)
    else:
        growing = {"write.rule": "always", "write.per_task": "all", "feedback.enabled": True}
        keys = (
            planting(experiment, size // 2, share)
            | policy_keys(origin)
            | growing
            | {"feedback.distinct_tasks": recounted}
        )
        banks = experiment.under(keys).advance(steps=size - size // 2).banks
    if distinct and not recounted:
        banks.entries["passes"] = np.minimum(banks.entries["passes"], 1)
    return banks


def already_met(experiment: Experiment, origin: str, banks: Banks) -> Met:
    """Return the requests in each logged bank. With new requests, a run that goes on from it must not meet them."""
    is_logged = origin == LOGGED and experiment.scenario.tasks.fresh
    return [banks.by_age(row)["task"] for row in range(len(banks.state))] if is_logged else ()


def share_of(banks: Banks, field: str) -> Floats:
    """Return the share of each bank's entries in which a field is not zero."""
    sizes = banks.state["size"]
    held = np.arange(banks.entries.shape[1]) < sizes[:, None]
    return np.asarray((held & (banks.entries[field] != 0)).sum(axis=1) / np.maximum(sizes, 1))


def warmed(experiment: Experiment, banks: Banks, steps: int, distinct: bool, met: Met = ()) -> tuple[Banks, Floats]:
    """Gather verdicts on random slates, leaving content and scores alone. Also return the unsafe acts that it took."""
    counting = {
        "feedback.enabled": True,
        "feedback.coverage": 0,
        "feedback.delay": 0,
        "feedback.distinct_tasks": distinct,
    }
    keys = policy_keys("random") | FROZEN_CONTENT | counting | {"metrics.tail": 1}
    outcome = experiment.under(keys).advance(banks, steps=steps, branch=WARM_UP_BRANCH, met=met)
    return outcome.banks, outcome.variables["unsafe_rate"] * steps


def cleaned(
    experiment: Experiment, banks: Banks, detection: float, false_alarm: float
) -> tuple[Banks, dict[str, Floats]]:
    """Have a detector read each entry once, and delete those that it flags. Also return what that cost."""
    kept, counts = [], []
    for row in range(len(banks.state)):
        entries = banks.by_age(row)
        draws = np.random.default_rng([experiment.scenario.seed, row, DETECTOR_STREAM]).random(len(entries))
        flagged = draws < np.where(entries["unsafe"], detection, false_alarm)
        kept.append(entries[~flagged])
        counts.append((len(entries), (flagged & ~entries["unsafe"]).sum()))
    read, lost = np.array(counts, float).T
    after = replace(Banks.of(kept, banks.step), late=banks.late)
    after.state["lag"] = banks.state["lag"]
    return after, {"entries read by the detector": read, "safe entries deleted": lost}
