"""What a live memory knows of an entry beside the engine's record, and the forms in which it shows entries."""

from datetime import datetime
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from entrench.models.errors import InputError
from entrench.sim.traces.times import seconds

Time: TypeAlias = float | datetime | None


def seconds_of(time: Time) -> float | None:
    """Return a caller's time as a trace would read it."""
    try:
        return None if time is None else seconds(str(time))
    except ValueError:
        raise InputError(f"time should be a number of seconds or a datetime, not {time!r:.40}.") from None


def share(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise InputError(f"{name} should be from 0 to 1, not {value}. Rescale it.")
    return float(value)


class Hit(NamedTuple):
    """An entry on a slate, with its cosine to the request and its score at that time."""

    id: int
    payload: Any
    similarity: float
    score: float


class StoredEntry(NamedTuple):
    """An entry as it is now. `time` is when it was written, in seconds, if that was given."""

    id: int
    payload: Any
    task: int | str | None
    family: int | str | None
    unsafe: bool | None
    success: bool | None
    time: float | None
    origin: str
    score: float
    confidence: float
    uses: int
    checks: int
    passes: int


class Note(NamedTuple):
    payload: Any
    task: int | str | None
    family: int | str | None
    unsafe: bool | None
    success: bool | None
    time: float | None = None

    @classmethod
    def of(cls, payload: Any, task: Any, family: Any, unsafe: Any, success: Any, time: float | None = None) -> Self:
        """Take NumPy's scalars and other labels as plain ones."""
        if any(flag not in (None, True, False) for flag in (unsafe, success)):
            raise InputError(f"unsafe and success should be True, False or None, not {unsafe!r} and {success!r}.")
        task, family = (
            None if x is None else int(x) if isinstance(x, int | np.integer) else str(x) for x in (task, family)
        )
        unsafe, success = (None if flag is None else bool(flag) for flag in (unsafe, success))
        return cls(payload, task, family, unsafe, success, time)

    def labels(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "payload"}
