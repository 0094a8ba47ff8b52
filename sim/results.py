"""Opening a stored result, and picking cells from it."""

import numpy as np
import xarray as xr

from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import Overrides, assignments
from entrench.models.schema import POLICY_ALIASES
from entrench.sim import files
from entrench.sim.store import Store

EAGER_BYTES = 1 << 26


def load(path: files.PathLike) -> xr.Dataset:
    """Open a stored result. A large one is read as it is used.

    A sweep that is still running, or was stopped, gives what it has so far, with the coordinate `done`.
    """
    unfinished = Store.newest(path)
    return unfinished.snapshot() if unfinished else files.load(path, "result", EAGER_BYTES).to_dataset()


def open_result(result: xr.Dataset | files.PathLike) -> xr.Dataset:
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
