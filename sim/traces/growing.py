"""A native trace that is being written: by one process that holds it, or by several that take turns."""

import codecs
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path

from entrench.models.errors import InputError
from entrench.sim.output import locked
from entrench.sim.traces.lines import MAX_LINE, decode_record, json_lines
from entrench.sim.traces.records import Record

WAIT = 10  # Seconds. A turn lasts for one line, so only a writer that does not share holds the file for so long.
STARTS = [f'{{"{name}":'.encode() for name in Record.__struct_fields__]


class GrowingFile:
    """Appends whole lines to a log. Each line that another writer added is first given to `take`, with its place."""

    def __init__(self, path: Path, take: Callable[[Record, str], None], append: bool, shared: bool) -> None:
        self.path, self._take, self._shared = path, take, shared
        self._where = path.resolve()  # A server can change its folder.
        self._end = self._lines = 0  # The bytes and the lines that are known.
        with ExitStack() as held:
            if not shared:
                try:
                    held.enter_context(locked(path))
                except InputError as error:
                    raise InputError(f"{error} To log from several processes, pass shared=True in each.") from None
            try:
                self._file = held.enter_context(path.open("a+b" if append or shared else "xb", buffering=0))
            except FileExistsError:
                cure = "Choose another name, or pass append=True to go on."
                raise InputError(f"{path}: the log exists. {cure}") from None
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}.") from None
            self.close: Callable[[], object] = held.close
            if append and not shared:
                self._catch_up()
            self.close = weakref.finalize(self, held.pop_all().close)  # Also if nobody closes it.

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Be the only writer, and know of every line so far."""
        if self._file.closed:
            raise InputError(f"{self.path}: the recorder is closed. Open another with append=True.")
        if not self._shared:
            if self._size() != self._end:  # A forked process inherits the lock.
                cure = "To log from several processes, pass shared=True."
                raise InputError(f"{self.path}: another process has changed the log. {cure} Nothing was written.")
            yield
            return
        if self._has_grown():
            self._read(whole_only=True)  # Finished lines never change, so nobody need wait while they are read.
        with locked(self._where, WAIT):
            if self._has_grown():
                self._catch_up()
            yield

    def append(self, lines: bytes) -> None:
        self._end, self._lines = self._end + len(lines), self._lines + lines.count(b"\n")
        try:
            while lines:
                lines = lines[self._file.write(lines) :]
        except BaseException:
            self.close()  # Half a line can be recovered from only while it is the last.
            raise

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _has_grown(self) -> bool:
        own = os.fstat(self._file.fileno())
        if not (self._where.exists() and os.path.samestat(own, self._where.stat())) or own.st_size < self._end:
            raise InputError(f"{self.path}: the log was moved, replaced or cut while open. Open a new recorder.")
        return own.st_size > self._end

    def _read(self, whole_only: bool) -> None:
        with self._where.open("rb") as file:
            file.seek(self._end)
            raw: Iterator[bytes] = iter(partial(file.readline, MAX_LINE + 1), b"")
            raw = takewhile(lambda line: line.endswith(b"\n"), raw) if whole_only else raw
            numbered = enumerate((line.removeprefix(codecs.BOM_UTF8) for line in raw), self._lines + 1)
            for number, record in json_lines(self.path, decode_record, numbered=numbered):
                self._take(record, f"{self.path}, line {number}")
                self._end, self._lines = file.tell(), number

    def _catch_up(self) -> None:
        """Take in the rest of the file, and mend its end if a writer crashed in the middle of a line."""
        self._read(whole_only=False)
        self._file.seek(max(0, self._end - 1))
        last, rest = self._file.read(1) if self._end else b"\n", self._file.read().strip()
        if not any(start.startswith(rest[: len(start)]) for start in STARTS):
            raise InputError(f"{self.path}: the file does not end in a line of a native trace. Choose another file.")
        if self._size() > self._end:
            self._file.truncate(self._end)
        if last != b"\n":
            self._lines -= 1
            self.append(b"\n")
