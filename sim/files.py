"""Stored files: written whole or not at all, and stamped with what made them."""

import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import xarray as xr

from entrench.models.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1


def check_writable(*paths: PathLike) -> None:
    """Refuse output paths before any work is spent on them."""
    for path in map(Path, paths):
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: this is not a regular file. Name the file to write.")
        if not path.parent.is_dir():
            raise InputError(f"{path}: the folder {path.parent} does not exist.")
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"{path}: the folder {path.parent} is not writable.")
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError(f"{paths[0]}: two outputs have this one name. Give each its own.")


def check_not_input(out: PathLike | None, *inputs: object) -> None:
    """Refuse to write over a file that is being read. Inputs that are not paths are passed over."""
    read = [Path(path).resolve() for path in inputs if isinstance(path, str | os.PathLike) and Path(path).is_file()]
    if out is not None and Path(out).resolve() in read:
        raise InputError(f"{out}: this file is an input, and would be lost. Choose another name for the output.")


def _content(path: PathLike) -> str | None:
    """Return what kind of entrench file this is, if it is one."""
    try:
        with xr.open_dataset(Path(path), engine="h5netcdf", phony_dims="access") as stored:
            facts = provenance(stored)
    except (OSError, ValueError):
        return None
    return str(facts.get("analysis", facts.get("kind")))


def has_content(path: PathLike) -> bool:
    return Path(path).is_file() and Path(path).stat().st_size > 0


def check_output(out: PathLike | None, kind: str, *inputs: object) -> None:
    """Refuse, before any work, an output that cannot be written or would replace anything but its own kind."""
    if out is None:
        return
    check_writable(out)
    check_not_input(out, *inputs)
    if has_content(out) and _content(out) != kind:
        raise InputError(f"{out}: this is not an entrench {kind} file, and would be lost. Choose another name.")


@contextmanager
def replacing(path: PathLike, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that takes the place of `path` only if the block ends well."""
    check_writable(path)
    target = Path(path).resolve()
    folder = scratch if scratch and not Path(path).is_symlink() else target.parent  # A rename stays on one disk.
    temporary = folder / f".{uuid.uuid4().hex[:12]}{target.suffix}"
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("entrench", "numpy", "numba", "scipy")}


def stamp(kind: str, **facts: Any) -> dict[str, str]:
    """Return the attributes of a stored file. They are one JSON text, since netCDF has no null, bool or table."""
    return {"provenance": json.dumps({"kind": kind, "format": FORMAT_VERSION, "versions": versions(), **facts})}


def provenance(data: xr.Dataset | xr.DataTree) -> dict[str, Any]:
    """Return what made a result or a fit: its scenario, seed, versions and more."""
    if "provenance" not in data.attrs:
        raise InputError("This dataset was not made by entrench, or has lost its `provenance` attribute.")
    return dict(json.loads(data.attrs["provenance"]))


def save(data: xr.Dataset | xr.DataTree, path: PathLike) -> None:
    with replacing(path) as temporary:
        data.to_netcdf(temporary, engine="h5netcdf")


def check_stamp(path: PathLike, facts: dict[str, Any], kind: str) -> None:
    if facts.get("kind") != kind:
        cure = " To see the theory, plot a sweep with --theory." * (facts.get("kind") == "theory")
        raise InputError(f"{path}: this is a {facts.get('kind')} file, not a {kind} file.{cure}")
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
