"""Where a sweep keeps its runs until all are done: NAME.nc.parts/DEFINITION/, with a layout and numbered chunks.

A chunk is a `.npy` table whose first two rows are each run's cell and replicate, sorted by cell. Every file is renamed
into place once it is whole. Each definition has its own folder, so that those of two sweeps can never be mixed.
"""

import contextlib
import json
import math
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import h5netcdf
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.sim import storage
from entrench.sim.execution.budget import require_memory
from entrench.sim.output import replacing
from entrench.sim.sweep.layout import Chunk, Layout, Variable

CHUNK_SECONDS = 2.0  # Finished runs wait at most this long, and one more job, to be written.
BLOCK_BYTES = 1 << 24  # Of a chunk, and of what is held while the result file is written.
LAYOUT = "layout.json"


def parts_of(out: storage.PathLike) -> Path:
    return Path(out).with_name(Path(out).name + ".parts")


def _blocks(shape: tuple[int, ...], most: int) -> Iterator[tuple[tuple[slice, ...], range]]:
    """Cut an array into boxes of at most `most` elements, each of which is a stretch of the flattened array."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= max(1, most))
    inner, start = math.prod(shape[axis + 1 :]), 0
    for outer in np.ndindex(shape[:axis]):
        for first in range(0, shape[axis], max(1, most // inner)):
            last = min(shape[axis], first + max(1, most // inner))
            stretch = range(start, start := start + (last - first) * inner)
            yield (*(slice(place, place + 1) for place in outer), slice(first, last)), stretch


class Store:
    def __init__(self, out: storage.PathLike, definition: str, layout: Layout) -> None:
        self.out, self.layout, self.folder = Path(out), layout, parts_of(out) / definition
        self._most = BLOCK_BYTES // (8 * (2 + layout.width))

    @classmethod
    def newest(cls, parts: Path) -> Self | None:
        """Return the unfinished sweep in a `.parts` folder that was started last, if there is one."""
        if not (path := max(parts.glob(f"*/{LAYOUT}"), key=lambda path: path.stat().st_mtime, default=None)):
            return None
        try:
            stored = json.loads(path.read_bytes())
            layout = Layout(**stored | {"variables": [Variable(*variable) for variable in stored["variables"]]})
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{path}: the file is damaged. Run the sweep's command again to mend it.") from None
        storage.check_stamp(path, json.loads(layout.attrs["provenance"]), "result")
        return cls(parts.with_suffix(""), path.parent.name, layout)

    def size(self) -> int:
        return sum(path.stat().st_size for path in self._chunk_paths())

    def others(self) -> list[Path]:
        """Return the folders of other unfinished sweeps with the same output."""
        return [path.parent for path in self.folder.parent.glob(f"*/{LAYOUT}") if path.parent != self.folder]

    def open(self) -> NDArray[np.bool_]:
        """Make the folder. Return which runs are done, in shape (cell, replicate)."""
        private = self.out.is_file() and not self.out.stat().st_mode & 0o044
        self.folder.parent.mkdir(0o700 if private else 0o777, exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        for leftover in self.folder.glob(".*"):  # Of a process that was killed while writing.
            leftover.unlink()
        if not self._holds_more():
            with replacing(self.folder / LAYOUT) as temporary:
                temporary.write_text(json.dumps(asdict(self.layout)), "utf-8")
        done = np.zeros((self.layout.runs // self.layout.replicates, self.layout.replicates), bool)
        for path in self._chunk_paths():
            try:
                chunk = self._read(path, range(len(done)))
            except InputError:  # Cut short by a power failure. Its runs are done again.
                path.unlink()
            else:
                done[chunk.cells, chunk.replicates] = True
        self.add(self._from_finished_file(done))
        return done

    def _holds_more(self) -> bool:
        """Whether the folder has runs of replicates beyond this layout's, from a larger sweep that was stopped."""
        for path in self._chunk_paths():
            with contextlib.suppress(ValueError, EOFError, IndexError):  # A torn chunk, which `open` removes.
                if np.load(path, mmap_mode="r")[1].max() >= self.layout.replicates:
                    return True
        return False

    def _chunk_paths(self) -> list[Path]:
        return sorted(self.folder.glob("chunk-*.npy"))

    def _read(self, path: Path, cells: range) -> Chunk:
        try:
            stored = np.load(path, mmap_mode="r")
            if stored.shape[:-1] != (2 + self.layout.width,):
                raise ValueError
        except (ValueError, EOFError):
            raise InputError(f"{path}: the file is damaged. Run the sweep's command again to mend it.") from None
        part = stored[:, slice(*np.searchsorted(stored[0], [cells.start, cells.stop]))]
        part = part[:, part[1] < self.layout.replicates]
        return Chunk(part[0].astype(np.intp), part[1].astype(np.intp), part[2:])

    @contextlib.contextmanager
    def _finished_file(self) -> Iterator[xr.Dataset | None]:
        """Yield the earlier result of the same definition, if there is one."""
        try:
            tree = storage.load(self.out, "result", most_bytes=0)
        except InputError:
            yield None
            return
        with tree:
            yield tree.to_dataset() if storage.provenance(tree).get("definition") == self.folder.name else None

    def finished_replicates(self) -> int:
        """Return how many replicates of this definition the result file holds."""
        with self._finished_file() as earlier:
            return 0 if earlier is None else earlier.sizes["replicate"]

    def _from_finished_file(self, done: NDArray[np.bool_]) -> Iterator[Chunk]:
        """Yield what an earlier, smaller result has and the folder lacks, and mark it as done."""
        with self._finished_file() as earlier:
            if earlier is None:
                return
            count = earlier.sizes["replicate"]
            for box, runs in _blocks((*self.layout.shape[:-1], count), self._most):
                cells, replicates = np.divmod(np.arange(runs.start, runs.stop), count)
                if (new := ~done[cells, replicates]).any():
                    arrays = {str(name): variable.variable[box].to_numpy() for name, variable in earlier.items()}
                    done[cells, replicates] = True
                    yield Chunk(cells[new], replicates[new], self.layout.table_of(arrays, len(runs))[:, new])

    def _write(self, chunks: list[Chunk]) -> None:
        joined = np.hstack([np.vstack(chunk) for chunk in chunks])
        with replacing(self.folder / f"chunk-{uuid.uuid4().hex}.npy") as temporary:
            np.save(temporary, np.take(joined, np.argsort(joined[0], kind="stable"), axis=1))

    def add(self, chunks: Iterable[Chunk]) -> None:
        """Write runs as they come. Those in hand are written too if the rest never do."""
        waiting: list[Chunk] = []
        runs, due = 0, 0.0
        try:
            for chunk in chunks:
                waiting.append(chunk)
                runs += len(chunk.cells)
                if runs >= self._most or time.monotonic() >= due:
                    ready, waiting, runs, due = waiting, [], 0, time.monotonic() + CHUNK_SECONDS
                    self._write(ready)
        finally:
            if waiting:
                self._write(waiting)

    def snapshot(self) -> xr.Dataset:
        """Return the result so far. The coordinate `done` tells a run that is missing from one that is censored."""
        layout = self.layout
        require_memory(9 * layout.width * layout.runs, f"{self.out}, while it is unfinished,", "Let the sweep end.")
        table, done = layout.gather(self._read(path, range(layout.runs)) for path in self._chunk_paths())
        result = layout.dataset(table).assign_coords(done=([*layout.axes, "replicate"], done.reshape(layout.shape)))
        return result.assign(locked=result["locked"].where(result["done"]))  # A flag cannot be missing.

    def _block(self, runs: range) -> Any:
        count = self.layout.replicates
        table, found = np.empty((self.layout.width, len(runs))), np.zeros(len(runs), bool)
        for path in self._chunk_paths():
            chunk = self._read(path, range(runs.start // count, -(-runs.stop // count)))
            places = chunk.cells * count + chunk.replicates - runs.start
            inside = (places >= 0) & (places < len(runs))
            table[:, places[inside]], found[places[inside]] = chunk.table[:, inside], True
        if not found.all():
            raise InputError(f"{self.folder}: some chunks were removed while the sweep ran. Run it again.")
        return table

    def finish(self) -> None:
        """Write the result file, a block at a time, and remove the folder unless it holds further runs."""
        layout = self.layout
        with replacing(self.out, scratch=self.folder) as temporary:
            layout.frame().to_netcdf(temporary, engine="h5netcdf")
            with h5netcdf.File(temporary, "a") as file:
                for variable in layout.variables:
                    flag = variable.kind == "flag"
                    made = file.create_variable(variable.name, layout.dimensions(variable), "i1" if flag else "f8")
                    made.attrs.update({"long_name": variable.meaning} | ({"dtype": "bool"} if flag else {}))
                for box, runs in _blocks(layout.shape, self._most):
                    shape = (*(part.stop - part.start for part in box), *layout.shape[len(box) :])
                    for variable, array in layout.arrays_of(self._block(runs), shape):
                        file[variable.name][box] = array.astype("i1" if variable.kind == "flag" else "f8")
        if not self._holds_more():
            shutil.rmtree(self.folder)
        with contextlib.suppress(OSError):  # Another sweep's folder is in it.
            self.folder.parent.rmdir()
