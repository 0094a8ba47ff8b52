"""Stored results, fits and memories: netCDF files that are stamped with what made them."""

import json
import math
from contextlib import ExitStack
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr

from entrench.models.errors import InputError
from entrench.sim.output import Kind, claim, replacing
from entrench.sim.output import PathLike as PathLike

FORMAT_VERSION = 1


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("entrench", "numpy", "numba", "scipy")}


def stamp(kind: str, **facts: Any) -> dict[str, str]:
    """Return the attributes of a stored file. They are one JSON text, since netCDF has no null, bool or table."""
    return {"provenance": json.dumps({"kind": kind, "format": FORMAT_VERSION, "versions": versions(), **facts})}


def provenance(data: xr.Dataset | xr.DataTree) -> dict[str, Any]:
    """Tell what made a result or a fit.

    Parameters
    ----------
    data
        A result, or the tree of a fit's file.

    Returns
    -------
    dict
        Its scenario, seed, versions and source, and the digests of its task files and its fit.
    """
    if "provenance" not in data.attrs:
        raise InputError("This dataset was not made by entrench, or has lost its `provenance` attribute.")
    return dict(json.loads(data.attrs["provenance"]))


def kind_of(facts: dict[str, Any]) -> str:
    """Return what a provenance describes: a fit, a memory, or the name of the command that gave a result."""
    if facts["kind"] != "result":
        return str(facts["kind"])
    swept = facts.get("varied") or "definition" in facts
    return str(facts.get("analysis", "forecast" if "forecast" in facts else "sweep" if swept else "run"))


def stored(kind: str) -> Kind:
    """Return one kind of stored file, as the output guard takes it."""

    def matches(path: Path) -> bool:
        try:
            with xr.open_dataset(path, engine="h5netcdf", phony_dims="access") as data:
                facts = provenance(data)
                return kind_of(facts) == kind and facts["format"] <= FORMAT_VERSION
        except (OSError, ValueError, KeyError):
            return False

    return Kind(f"an entrench {kind} file", matches)


def save(data: xr.Dataset | xr.DataTree, path: PathLike) -> None:
    with claim(path, stored(kind_of(provenance(data)))), replacing(path) as temporary:
        data.to_netcdf(temporary, engine="h5netcdf")


def check_stamp(path: PathLike, facts: dict[str, Any], kind: str) -> None:
    if facts.get("kind") != kind and (facts.get("kind"), kind) != ("theory", "result"):  # A prediction is a result too.
        raise InputError(f"{path}: this is a {facts.get('kind')} file, not a {kind} file.")
    if facts["format"] > FORMAT_VERSION:
        raise InputError(f"{path}: written by entrench {facts['versions']['entrench']}. Upgrade to read it.")


def load(path: PathLike, kind: str, most_bytes: float = math.inf) -> xr.DataTree:
    """Read a stored file of the given kind. One of over `most_bytes` stays open, and is read as it is used."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file.")
    with ExitStack() as stack:
        try:
            tree = stack.enter_context(
                xr.open_datatree(Path(path), engine="h5netcdf", phony_dims="access", cache=False)
            )
            facts, whole = provenance(tree), tree.nbytes <= most_bytes
            if whole:
                tree.load()
        except (OSError, ValueError):
            raise InputError(f"{path}: this is not a whole entrench {kind} file.") from None
        check_stamp(path, facts, kind)
        if not whole:
            stack.pop_all()
    return tree
