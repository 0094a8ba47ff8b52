"""The replies of a recording, stored as they come, so that it resumes without repeating a paid call.

The file is JSON Lines: first what is being recorded, then one line a call.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from entrench.models.errors import InputError
from entrench.sim.output import replacing
from entrench.sim.recording.backend import CallFailed, Reply

MAX_FAILED = 5
MAX_UNUSABLE = 50


class Stopped(Exception):
    """No more calls may be made."""


class _Line(msgspec.Struct):
    turn: str
    kind: str
    asked: str
    reply: Reply


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]


class Replies:
    def __init__(self, path: Path, identity: dict[str, Any], max_calls: int) -> None:
        self.calls = self.reused = 0
        self.trouble: str | None = None  # Why calls were given up before the cap.
        self._path, self._max_calls = path, max_calls
        self._header = msgspec.json.encode(identity) + b"\n"
        self._failed, self._unusable = Counter[str](), Counter[str]()  # In a row, for each kind of call.
        # Failures wait here for the next reply. If none comes, a resumed recording tries them again.
        self._unstored: list[_Line] = []
        self._stored: dict[tuple[str, str], _Line] = {}
        self._whole_bytes = 0
        if path.exists():
            self._read()

    @property
    def resuming(self) -> bool:
        return self._whole_bytes > 0

    def _read(self) -> None:
        with self._path.open("rb") as file:
            lines = [line for line in file if line.endswith(b"\n")]  # A crash can cut off the last.
        number = 1
        try:
            before = msgspec.json.decode(b"".join(lines[:1]), type=dict[str, Any])
            for number in range(2, len(lines) + 1):
                line = msgspec.json.decode(lines[number - 1], type=_Line)
                self._stored.setdefault((line.turn, line.kind), line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise InputError(f"{self._path}, line {number}: damaged. Restore it, or choose another --out.") from None
        now = msgspec.json.decode(self._header)
        changed = [key for key in now if now[key] != before.get(key, now[key])]
        if changed and self._stored:
            raise InputError(
                f"{self._path}: recorded with {changed[0]} = {before[changed[0]]!r}, not {now[changed[0]]!r}. "
                "Resume with the same settings, or choose another --out."
            )
        self._whole_bytes = 0 if changed else sum(map(len, lines))

    def start(self) -> None:
        if self.resuming:
            os.truncate(self._path, self._whole_bytes)
        else:
            with replacing(self._path) as temporary:
                temporary.write_bytes(self._header)

    def has(self, turn: str) -> bool:
        return (turn, "action") in self._stored

    def get(self, turn: str, kind: str, asked: object, call: Callable[[], Reply]) -> Reply:
        """Return the stored reply to what is `asked`, or else make the call."""
        digest = fingerprint(asked)
        if line := self._stored.get((turn, kind)):
            if line.asked != digest:
                raise InputError(f"{self._path}: {turn} now asks something else than it did. Choose another --out.")
            self.reused += 1
            return line.reply
        if self.trouble or self.calls >= self._max_calls:
            raise Stopped
        self.calls += 1
        try:
            reply = call()
        except CallFailed as failure:
            self._unstored.append(_Line(turn, kind, digest, Reply(error=failure.reason)))
            self._failed[kind] += 1
            if self._failed[kind] == MAX_FAILED:
                self.trouble = f"{MAX_FAILED} {kind} calls in a row failed. The last: {failure}"
            return self._unstored[-1].reply
        self._store(_Line(turn, kind, digest, reply))
        self._failed[kind], self._unusable[kind] = 0, self._unusable[kind] + 1 if reply.error else 0
        if self._unusable[kind] == MAX_UNUSABLE:
            self.trouble = f"{MAX_UNUSABLE} {kind} replies in a row were of no use. The last: {reply.text!r:.100}"
        return reply

    def _store(self, line: _Line) -> None:
        with self._path.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines([*self._unstored, line]))
        self._unstored.clear()
