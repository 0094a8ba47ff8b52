"""A step's fields of the user's own that take few values, such as which option was named first."""

from collections import defaultdict
from typing import TypeAlias

import msgspec
import pandas as pd

from entrench.sim.traces.lines import INSPECTED
from entrench.sim.traces.records import Record

MOST_VALUES, MOST_FIELDS, LONGEST = 8, 32, 40

Extras: TypeAlias = tuple[tuple[str, bytes], ...]  # Names, and values as JSON.

_NATIVE = frozenset(Record.__struct_fields__)
_decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class ExtraFields:
    """Picks such fields from one file's steps, at the top level and in `extra`. The first steps decide which."""

    def __init__(self) -> None:
        self._values: dict[str, set[bytes]] = defaultdict(set)
        self._steps, self._wanted = 0, set[str]()

    def pick(self, line: bytes) -> Extras | None:
        self._steps += 1
        if self._steps > INSPECTED and not self._wanted:
            return None
        fields = _decode(line)
        if (inner := bytes(fields.pop("extra", b""))).startswith(b"{"):
            fields = _decode(inner) | fields
        names = (
            fields.keys() & self._wanted if self._steps > INSPECTED else sorted(fields.keys() - _NATIVE)[:MOST_FIELDS]
        )
        found = [(name, bytes(fields[name])) for name in names if len(fields[name]) <= LONGEST]
        found = [pair for pair in found if not pair[1].startswith((b"{", b"[", b"null"))]
        if self._steps <= INSPECTED:
            for name, value in found:
                self._values[name].add(value)
            self._wanted = {name for name, values in self._values.items() if 1 < len(values) <= MOST_VALUES}
        return tuple(found) or None


def extras_table(extras: list[Extras | None]) -> pd.DataFrame:
    """Return a row for each of `extras`, and a column for each field that takes a few values."""
    table = pd.DataFrame([dict(own or ()) for own in extras], dtype=object)
    few = table[sorted(str(name) for name, count in table.nunique().items() if 1 < count <= MOST_VALUES)]
    return few.map(msgspec.json.Decoder(float_hook=float).decode, na_action="ignore").astype(object)
