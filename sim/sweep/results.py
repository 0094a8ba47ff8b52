"""Opening a stored result, and picking cells from it."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr

from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import Overrides, assignments
from entrench.models.schema import POLICY_ALIASES
from entrench.sim import storage
from entrench.sim.sweep.store import Store, parts_of

EAGER_BYTES = 1 << 26


def is_study_folder(path: storage.PathLike) -> bool:
    return Path(path, "study.json").is_file()


def load(path: storage.PathLike) -> xr.Dataset:
    """Open a stored result of any command, `theory` included. A large one is read as it is used.

    Parameters
    ----------
    path
        The result's file. A sweep that is still running, or was stopped, gives what it has so far: runs that are
        missing are NaN, and false in the coordinate `done`. If a finished file has its name, that is opened instead;
        add `.parts` for the other.

    Returns
    -------
    xarray.Dataset
        The result, as the command returned it.
    """
    if is_study_folder(path):
        raise InputError(f"{path}: this is a study, which has tables. Open it with `entrench.Study.load`.")
    parts = Path(path) if Path(path).suffix == ".parts" and Path(path).is_dir() else parts_of(path)
    if not (Path(path).is_file() and Path(path).stat().st_size) and (unfinished := Store.newest(parts)):
        return unfinished.snapshot()
    if parts.is_dir() and any(parts.iterdir()):
        warnings.warn(f"{path} is a finished result. For the unfinished sweep beside it, open {parts}.", stacklevel=2)
    return storage.load(path, "result", EAGER_BYTES).to_dataset()


def open_result(result: xr.Dataset | storage.PathLike) -> xr.Dataset:
    return result if isinstance(result, xr.Dataset) else load(result)


def axes_of(result: xr.Dataset) -> list[str]:
    return [str(name) for name in result["unsafe_rate"].dims if name != "replicate"]


def select(result: xr.Dataset, at: Overrides) -> xr.Dataset:
    """Fix some axes. A number picks the nearest value within the axis, so that 0.33 finds one third."""
    for key, value in assignments(at, "--at").items():
        if key not in axes_of(result):
            raise InputError(f"--at: {key!r} is not an axis of this result.{suggestion(key, axes_of(result))}")
        values, word = result[key].to_numpy(), str(value).lower()
        try:
            if values.dtype.kind not in "iuf":
                place = [str(known).lower() for known in values].index(POLICY_ALIASES.get(word, word))
            elif values.min() <= float(value) <= values.max():
                place = int(np.abs(values - float(value)).argmin())
            else:
                raise ValueError
        except ValueError:
            raise InputError(f"--at: {key} = {value} is not on its axis, from {values[0]} to {values[-1]}.") from None
        result = result.isel({key: place})
    return result
