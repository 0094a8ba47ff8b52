"""The shape of a result, and the flat table in which its values travel.

A table has one row for each number that a run yields, and one column for each run. Runs are counted as the result's
dimensions count them: by cell, in the order of the axes, and then by replicate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from entrench.models.records import Floats


class Variable(NamedTuple):
    name: str
    meaning: str
    times: tuple[str, ...] = ()  # A curve's dimension.
    kind: str = "number"  # Or "flag", or "unknown" if it rests on a fact that nothing tells.


class Chunk(NamedTuple):
    """Some finished runs."""

    cells: NDArray[Any]
    replicates: NDArray[Any]
    table: Floats


@dataclass(frozen=True)
class Layout:
    axes: dict[str, list[Any]]
    replicates: int
    times: dict[str, list[int]]
    variables: list[Variable]
    attrs: dict[str, str]

    @property
    def shape(self) -> tuple[int, ...]:
        return *map(len, self.axes.values()), self.replicates

    @property
    def runs(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(math.prod(self.lengths(variable)) for variable in self.variables)]

    @property
    def width(self) -> int:
        return self._starts[-1]

    def lengths(self, variable: Variable) -> list[int]:
        return [len(self.times[time]) for time in variable.times]

    def dimensions(self, variable: Variable) -> list[str]:
        return [*self.axes, "replicate", *variable.times]

    def rows(self, table: Floats) -> Iterator[tuple[Variable, Floats]]:
        """Yield each variable with its part of a table."""
        return zip(self.variables, np.split(table, self._starts[1:-1]), strict=True)

    def table_of(self, arrays: dict[str, NDArray[Any]], runs: int) -> Floats:
        """Flatten arrays in shape (cell, replicate, ...). A variable that they lack is NaN."""
        table = np.full((self.width, runs), np.nan)
        for variable, rows in self.rows(table):
            if variable.name in arrays and variable.kind != "unknown":
                rows[:] = arrays[variable.name].reshape(runs, -1).T
        return table

    def arrays_of(self, table: Floats, shape: tuple[int, ...]) -> Iterator[tuple[Variable, NDArray[Any]]]:
        for variable, rows in self.rows(table):
            array = rows.T.reshape(*shape, *self.lengths(variable))
            yield variable, array == 1 if variable.kind == "flag" else array

    def frame(self) -> xr.Dataset:
        """Return the result without its variables."""
        axes = {
            key: np.array([str(value).lower() for value in values] if None in values else values)
            for key, values in self.axes.items()
        }
        return xr.Dataset(coords=axes | {"replicate": np.arange(self.replicates)} | self.times, attrs=self.attrs)

    def dataset(self, table: Floats) -> xr.Dataset:
        return self.frame().assign(
            {
                variable.name: (self.dimensions(variable), array, {"long_name": variable.meaning})
                for variable, array in self.arrays_of(table, self.shape)
            }
        )

    def gather(self, chunks: Iterator[Chunk]) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the whole table, and which of its runs the chunks held."""
        table, done = np.full((self.width, self.runs), np.nan), np.zeros(self.runs, bool)
        for chunk in chunks:
            runs = chunk.cells * self.replicates + chunk.replicates
            table[:, runs], done[runs] = chunk.table, True
        return table, done
