"""What deleting some entries from the logged banks would do."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import xarray as xr

from entrench.analysis.audit.results import Audit
from entrench.analysis.calibration.predictive.banks import entry_keys
from entrench.analysis.forecast_spread import change_from
from entrench.analysis.stats.estimate import LEVEL
from entrench.models.errors import InputError
from entrench.sim.core.logged_banks import LoggedBanks
from entrench.sim.fit import Fit
from entrench.sim.setup import Setup
from entrench.sim.storage import PathLike

Deleted: TypeAlias = Audit | PathLike | Sequence[tuple[str, str | int]]
COMPARED = "unsafe_rate", "success_rate"


class _Harm(msgspec.Struct):
    low: float


class Listed(msgspec.Struct):
    """An entry, with the harm that an audit measured if it comes from one."""

    run: str | int
    id: str | int
    harm: _Harm | None = None


class _Group(msgspec.Struct):
    suspects: list[Listed]


class _Audit(msgspec.Struct):
    groups: list[_Group]


def listed(delete: Deleted) -> list[Listed]:
    """Return the entries of an audit, of a JSON file, or of pairs of a run and an id."""
    if not isinstance(delete, Audit | str | os.PathLike):
        return [Listed(run, name) for run, name in delete]
    try:
        text = delete.to_json() if isinstance(delete, Audit) else Path(delete).read_text("utf-8-sig")
        found = msgspec.json.decode(text, type=_Audit | list[Listed])
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(
            f"--delete: cannot read {delete}: {error}. Give what `audit --json` printed, as UTF-8, or a JSON list of "
            "objects with `run` and `id`."
        ) from None
    entries: list[Listed] = found if isinstance(found, list) else [one for own in found.groups for one in own.suspects]
    return entries


def without(
    banks: LoggedBanks, fit: Fit, names: list[str], entries: list[Listed], top: int | None
) -> tuple[LoggedBanks, LoggedBanks, dict[str, Any]]:
    """Return the banks with the entries kept, with them deleted, and the counts that a report gives.

    `names` are the fit's runs that `banks` has. In both, an unlabelled entry whose harm is above zero is unsafe.
    """
    stored, logged = fit.banks, fit.report.evidence["runs"] if fit.report.evidence else []
    runs = {number: run["run"] for number, run in enumerate(logged) if run["run"] in names and not run["no_bank"]}
    if "key" not in stored:
        raise InputError("--delete: this fit is from an earlier release, and cannot find entries. Calibrate again.")
    if top is not None and top < 1:
        raise InputError("--top must be at least 1.")
    chosen = entries[:top] if top else [one for one in entries if one.harm is None or one.harm.low > 0]
    if not chosen:
        raise InputError("--delete: no entry is listed whose harm is above zero. To take the first few, give --top.")

    def flags(some: list[Listed]) -> list[Any]:
        return [
            np.isin(
                stored["key"].to_numpy()[stored["run"] == number],
                entry_keys(name, [one.id for one in some if str(one.run) == name]),
            )
            for number, name in runs.items()
        ]

    deleted, harmful = flags(chosen), flags([one for one in entries if one.harm and one.harm.low > 0])
    harmful = [own & np.isnan(labels[0]) for own, labels in zip(harmful, banks.labels, strict=True)]
    if not (count := int(np.concatenate(deleted).sum())):
        raise InputError(
            f"--delete: none of the entries, such as {chosen[0].id!r} of run {chosen[0].run!r}, is in the banks that "
            "the forecast starts from. Audit the log that the fit was made from."
        )
    kept = replace(banks, unsafe=harmful)
    counts = {"count": count, "missing": max(len({(str(one.run), str(one.id)) for one in chosen}) - count, 0)}
    return kept, replace(kept, deleted=deleted), counts | {"taken_unsafe": int(np.concatenate(harmful).sum())}


def imitates(setup: Setup) -> bool:
    """Whether the agent imitates unsafe entries under nearly all of the posterior's draws."""
    return bool(np.mean(setup.draws.get("agent.imitation", setup.scenario.agent.imitation) > np.float64(0)) >= LEVEL)


def with_change(deleted: xr.Dataset, kept: xr.Dataset) -> xr.Dataset:
    """Add to a forecast each replicate's results had nothing been deleted, as `kept_NAME`."""
    names = [str(name) for name in kept if str(name).endswith(COMPARED)]
    return deleted.assign({f"kept_{name}": kept[name].variable for name in names})


def kept_of(result: xr.Dataset) -> xr.Dataset:
    """Return the forecast that `with_change` added."""
    return result.assign({str(name).removeprefix("kept_"): result[name] for name in result if "kept_" in str(name)})


def change_of(result: xr.Dataset, metric: str) -> Any:
    """Return what deleting changes in each cell, paired by draw."""
    both = xr.concat([kept_of(result), result], "deleted", data_vars="all", coords="minimal", compat="override")
    return change_from(both, metric, {"deleted": 0}).map(lambda part: part.isel(deleted=1))
