"""The finished work of a command that has not ended: one SQLite file, in which each value is named by its inputs.

A value is a dict of arrays, tables and plain data, stored as MessagePack. Nothing is pickled.
"""

import io
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec import msgpack

from entrench.models.errors import InputError
from entrench.sim.execution.cluster import Finished
from entrench.sim.output import Kind, claim, starts_with

UNSAVED_SECONDS = 1.0  # Of finished work, which a kill can lose. A shorter command writes nothing.
# In bytes for a second of work. A small value is always kept. Others, such as banks, share a budget.
SMALL_RATE, BUDGET_RATE = 5e5, 8e6
LEAST_BUDGET, MOST_BUDGET = 4e6, 1e9
CHECKPOINT = Kind("a checkpoint", lambda path: starts_with(path, b"SQLite format 3"))
_ARRAY, _TABLE = 1, 2


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, pd.DataFrame):
        columns = [(name, str(column.dtype), column.tolist()) for name, column in value.items()]
        return msgpack.Ext(_TABLE, msgpack.encode(columns, enc_hook=_encode))
    np.save(file := io.BytesIO(), value, allow_pickle=False)
    return msgpack.Ext(_ARRAY, file.getvalue())


def _decode(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        return np.load(io.BytesIO(data), allow_pickle=False)
    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, dtype, values in msgpack.decode(data)})


class Checkpoint:
    """Finished work by key. Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.RLock()
        self._unsaved: dict[str, bytes] = {}
        self._unsaved_seconds, self._budget, self._closed = 0.0, LEAST_BUDGET, False
        self._size = path.stat().st_size if path.exists() else 0
        try:
            self.earlier = {key for (key,) in self._execute("SELECT key FROM work")} if self._size else set()
        except OSError:  # Damaged, or killed before its first write. Its work is done again.
            self.earlier = set()
            self.remove()

    def _execute(self, statement: str, *rows: tuple[Any, ...]) -> list[Any]:
        try:
            with self._lock, closing(sqlite3.connect(self.path)) as connection, connection:
                return [found for row in rows or [()] for found in connection.execute(statement, row)]
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self.path}: {error}") from None

    def get(self, key: str | None) -> Finished | None:
        """Return what an earlier run of the command finished under this key, if anything."""
        if key not in self.earlier:
            return None
        try:
            ((stored,),) = self._execute("SELECT value FROM work WHERE key = ?", (key,))
            return Finished(*msgpack.decode(stored, ext_hook=_decode))
        except (OSError, ValueError):  # Damaged, so it is done again.
            return None

    def put(self, key: str, work: Finished) -> None:
        """Keep some work, unless it takes more disk than doing it again is worth."""
        size = sum(getattr(part, "nbytes", 0) for part in work.value.values())
        with self._lock:
            self._budget = min(MOST_BUDGET, self._budget + BUDGET_RATE * work.seconds)
            if self._closed or (size > SMALL_RATE * work.seconds and self._size + size > self._budget):
                return
            self._unsaved[key] = msgpack.encode(work, enc_hook=_encode)
            self._size += len(self._unsaved[key])
            self._unsaved_seconds += work.seconds
            if self._unsaved_seconds >= UNSAVED_SECONDS:
                self._save()

    def _save(self) -> None:
        rows, self._unsaved, self._unsaved_seconds = self._unsaved.items(), {}, 0.0
        if rows:
            self.path.touch(0o600)
            self._execute("CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, value BLOB)")
            self._execute("INSERT OR REPLACE INTO work VALUES (?, ?)", *rows)

    def close(self, save: bool) -> None:
        with self._lock:
            self._closed = True
            if save:
                self._save()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        Path(f"{self.path}-journal").unlink(missing_ok=True)


@contextmanager
def checkpointing(path: Path) -> Iterator[Checkpoint]:
    """Yield the checkpoint at `path`. It is removed if the block ends well."""
    with claim(path, CHECKPOINT):
        checkpoint = Checkpoint(path)
        try:
            yield checkpoint
        except BaseException as error:
            checkpoint.close(save=not isinstance(error, InputError))
            if path.exists() and not isinstance(error, InputError):
                error.add_note(f"The finished runs are kept in {path}, and the same command resumes.")
            raise
        checkpoint.close(save=False)
        checkpoint.remove()
