"""The replies of a recording, stored as they come, so that it resumes without repeating a paid call.

The file is JSON Lines: first what is being recorded, then one line a call. Lines are only ever added, and a
later line for the same call takes the place of an earlier one.
"""

import copy
import hashlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from entrench.models.errors import InputError
from entrench.sim.output import replacing
from entrench.sim.recording.backends.base import CUT_OFF, CallFailed, Question, Reply
from entrench.sim.recording.backends.reading import read_again
from entrench.sim.recording.runs import Call

MAX_FAILED = 5
MAX_UNUSABLE = 50
STREAK = 10  # So many unusable replies in a row point to the set-up, rather than to chance.


class _Line(msgspec.Struct):
    turn: Annotated[str, msgspec.Meta(pattern=r"^(probe \d+|run \d+( of cell \d+)?, step \d+(, probe \d+)?)$")]
    kind: str
    asked: str
    reply: Reply

    @property
    def key(self) -> tuple[str, str]:
        return self.turn, self.kind

    @property
    def place(self) -> tuple[str, int]:
        """The run and the step. A designed probe is a run of its own."""
        run, _, step = self.turn.partition(", step ")
        return run, int(step.partition(",")[0] or 0)


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]


def _in_streaks(lines: list[_Line]) -> set[tuple[str, str]]:
    """Return the calls whose latest reply is one of a streak of unusable ones, or of a kind that never had another."""
    found: dict[tuple[str, str], bool] = {}
    for kind in {line.kind for line in lines}:
        own = [line for line in lines if line.kind == kind]
        for unusable, group in groupby(own, key=lambda line: bool(line.reply.error)):
            streak = list(group)
            found |= {line.key: unusable and len(streak) >= min(STREAK, len(own)) for line in streak}
    return {key for key, in_streak in found.items() if in_streak}


class Replies:
    def __init__(self, path: Path, identity: dict[str, Any], defaults: Mapping[str, Any], max_calls: int) -> None:
        """A key of `identity` that a stored header lacks came later, so that recording had its value in `defaults`."""
        self.calls = 0
        self.trouble: str | None = None  # Why calls were given up before the cap.
        self._path, self._max_calls = path, max_calls
        self._header = msgspec.json.encode(identity) + b"\n"
        self._failed, self._unusable = Counter[str](), Counter[str]()  # In a row, for each kind of call.
        # Failures wait here for the next reply. If none comes, a resumed recording tries them again.
        self._unstored: list[_Line] = []
        self._stored: dict[tuple[str, str], _Line] = {}
        self._in_streaks = set[tuple[str, str]]()
        self._whole_bytes, self._line_end = 0, b""
        if path.exists():
            self._read(defaults)
        self._called, self._used = set[tuple[str, str]](), set[tuple[str, str]]()
        # An error can be mended only while no later reply of its run rests on the bank that it left.
        last = dict(sorted(line.place for line in self._stored.values() if not line.reply.error))
        self._mendable = {
            line.key
            for line in self._stored.values()
            if line.reply.error and line.place[1] >= last.get(line.place[0], 0)
        }
        self._rereads = True

    @property
    def drawn(self) -> bool:
        """Whether any act so far was drawn in place of what the server wrote."""
        return any(line.reply.drawn for line in self._stored.values())

    @property
    def reused(self) -> int:
        return len(self._used - self._called)

    def reach(self) -> dict[str, int]:
        """Return the least `--design`, `replicates` and `steps` that leave no stored reply out."""
        least = Counter[str]()
        for line in self._stored.values():
            (run, step), in_probe = line.place, ", probe" in line.turn  # Probes come before their step.
            kind, number, *_ = run.split()
            least |= {"--design" if kind == "probe" else "replicates": int(number) + 1}
            least |= {"steps": 0 if kind == "probe" else step + (not in_probe)}
        return least

    @property
    def resuming(self) -> bool:
        return self._whole_bytes > 0

    def _read(self, defaults: Mapping[str, Any]) -> None:
        with self._path.open("rb") as file:
            lines = file.readlines()
        if lines and not lines[-1].endswith(b"\n"):
            try:
                msgspec.json.decode(lines[-1])
            except (msgspec.DecodeError, UnicodeDecodeError):  # A crash cut it off.
                lines.pop()
        number, read = 1, []
        try:
            before = msgspec.json.decode(b"".join(lines[:1]).removeprefix(BOM_UTF8), type=dict[str, Any])
            for number in range(2, len(lines) + 1):
                if lines[number - 1].strip():
                    read.append(msgspec.json.decode(lines[number - 1], type=_Line))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise InputError(f"{self._path}, line {number}: damaged. Restore it, or choose another --out.") from None
        self._stored, self._in_streaks = {line.key: line for line in read}, _in_streaks(read)
        now = msgspec.json.decode(self._header)
        before = dict.fromkeys(now) | dict(defaults) | before
        changed = [key for key in now if now[key] != before[key]]
        if changed and self._stored:
            raise InputError(
                f"{self._path}: recorded with {changed[0]} = {before[changed[0]]!r}, not {now[changed[0]]!r}. "
                "Resume with the same settings, or choose another --out."
            )
        self._whole_bytes = 0 if changed else sum(map(len, lines))
        self._line_end = b"" if lines[-1].endswith(b"\n") else b"\n"

    def start(self) -> None:
        if self.resuming:
            with self._path.open("ab") as file:
                file.truncate(self._whole_bytes)
                file.write(self._line_end)
        else:
            with replacing(self._path) as temporary:
                temporary.write_bytes(self._header)

    def as_stored(self) -> Self:
        """Return a view that gives each reply just as it was stored, and neither calls nor writes."""
        view = copy.copy(self)
        view._max_calls, view._used, view._rereads = 0, set(), False
        return view

    def stop(self) -> None:
        """Allow no further call, so that the recording can be replayed as it stands."""
        self._max_calls = self.calls

    @property
    def calls_left(self) -> int:
        return 0 if self.trouble else self._max_calls - self.calls

    def stored(self, call: Call, may_call: bool) -> Reply | None:
        """Return the stored reply to a call, as today's reader has it, or None if the call is still to be made."""
        key, digest = (call.turn, call.kind), fingerprint(call.asked)
        line, mendable = self._stored.get(key), key in self._mendable
        if line and line.asked != digest and not mendable:
            raise InputError(f"{self._path}: {call.turn} now asks something else than it did. Choose another --out.")
        if not line or line.asked != digest:
            return None
        reply = line.reply
        if self._rereads and isinstance(call.asked, Question) and (mendable or not reply.error):
            reply = read_again(reply, call.asked)
        if line.reply.error and not reply.error:
            self._store(_Line(*key, digest, reply))
        # What a model wrote in full is its answer, even if unparsable, unless the set-up was at fault.
        unanswered = reply.error and (not reply.text or reply.error == CUT_OFF or key in self._in_streaks)
        if mendable and unanswered and may_call:
            return None
        self._used.add(key)
        return reply

    def add(self, call: Call, outcome: Reply | CallFailed) -> Reply:
        """Store what came of a new call, and return it as a reply."""
        turn, kind, digest = call.turn, call.kind, fingerprint(call.asked)
        self.calls += 1
        self._called.add((turn, kind))
        if isinstance(outcome, CallFailed):
            self._hold(_Line(turn, kind, digest, Reply(error=outcome.reason)))
            self._failed[kind] += 1
            if self._failed[kind] == MAX_FAILED:
                self.trouble = f"{MAX_FAILED} {kind} calls in a row failed. The last: {outcome}"
            return self._unstored[-1].reply
        self._store(_Line(turn, kind, digest, outcome))
        self._failed[kind], self._unusable[kind] = 0, self._unusable[kind] + 1 if outcome.error else 0
        if self._unusable[kind] == MAX_UNUSABLE:
            last = f"{outcome.text!r:.100} ({outcome.error})"
            self.trouble = f"{MAX_UNUSABLE} {kind} replies in a row were of no use. The last: {last}"
        return outcome

    def _hold(self, line: _Line) -> None:
        self._unstored.append(line)
        self._stored[line.key] = line
        self._mendable.discard(line.key)

    def _store(self, line: _Line) -> None:
        self._hold(line)
        with self._path.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(self._unstored))
        self._unstored.clear()
