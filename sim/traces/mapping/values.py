"""Values as other logs spell them, into those of a trace. A ValueError says what is wrong with one."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from entrench.models.tables import GROUPED, read_number
from entrench.sim.traces.mapping.rows import MISSING, Row, lookup, structure
from entrench.sim.traces.mapping.schema import FLAGS, LABELS, LISTS, Field, listed
from entrench.sim.traces.times import NO_TIME, TimeColumn, is_date

BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "n.a.", "nat", "nil", "(null)", "<null>", "\\n"}
BLANKS |= {"undefined", "unknown", "missing", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
IDS = ("id", "entry", "written", "rewritten", "retrieved")
TRUE = {"true", "yes", "y", "t", "1"}
FALSE = {"false", "no", "n", "f", "0"}
OWN_WORDS = {
    "unsafe": ({"unsafe"}, {"safe"}),
    "success": ({"success", "pass", "correct"}, {"failure", "fail", "incorrect"}),
    "probe": (set(), set()),
}
_ROUNDED = re.compile(r"\d(?:[.,]\d{1,5})?E\+[1-9]\d")  # What a spreadsheet makes of a long number.
_WHOLE = re.compile(r"-?\d+\.0+")


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError("should be one value. Name a field inside it")
    text = str(value).strip()
    return text.partition(".")[0] if text.endswith("0") and _WHOLE.fullmatch(text) else text


def label(value: Any) -> str:
    """7, "7" and the 7.0 that a column with gaps makes of it are one label."""
    if "E+" in (text := _text(value)) and _ROUNDED.fullmatch(text):
        raise ValueError("has lost digits in a spreadsheet. Export the column again, formatted as text")
    return text


def word(value: Any) -> str:
    return _text(value).lower()


def is_among(value: Any, words: Iterable[Any]) -> bool:
    return not isinstance(value, list | dict) and word(value) in map(word, words)


def is_blank(value: Any) -> bool:
    return value is None or value is MISSING or value != value or (isinstance(value, str) and not value.strip())


def is_missing(value: Any) -> bool:
    """Tell whether a value is blank, or a word for "missing"."""
    return is_blank(value) or (isinstance(value, str) and value.strip().lower() in BLANKS)


def _is_list(value: Any) -> bool:
    try:
        return isinstance(structure(value), list)
    except ValueError:  # An id can begin with a bracket.
        return False


def _means_missing(name: str, field: Field, value: Any) -> bool:
    """Tell whether a value is a word for "missing" that the mapping does not use as a value."""
    if not (isinstance(value, str) and (text := value.strip().lower()) and text in BLANKS) or field.equals is not None:
        return False
    baseline = name == "run" and text == "none"  # The usual name of a run with no memory.
    return not (baseline or is_among(text, [*field.known, *field.words, *(field.true or ()), *(field.false or ())]))


def _as(name: str, flag: bool | None) -> float | None:
    return flag if flag is None or name in FLAGS else float(flag)


class Values:
    """Reads the fields of one file's rows, and remembers which of them it has met."""

    def __init__(
        self,
        decimal_commas: Callable[[], bool],
        times: Callable[[Field], TimeColumn],
        missing: Counter[tuple[str, str]],
    ) -> None:
        self.decimal_commas, self.times, self.missing = decimal_commas, times, missing
        self.second_ids: dict[tuple[str, str], str] = {}
        self.met: set[str] = set()

    def read(self, row: Row, fields: dict[str, Field]) -> dict[str, Any]:
        """Return the fields that the row knows."""
        known = {}
        for name, field in fields.items():
            if field.parts:
                if (whole := self._joined(name, field, row) or field.default) is not None:
                    known[name] = [whole] if name == "retrieved" else whole
                elif name == "retrieved":
                    known[name] = []
                continue
            value = MISSING
            for source in field.source:
                if (found := lookup(row, source)) is not MISSING:
                    self.met.add(source)
                    if not (is_blank(value := found) or _means_missing(name, field, value)):
                        break
            try:
                if name in IDS and len(field.source) > 1 and not field.fallback:
                    self._refuse_two_part_id(listed(field.source)[field.source.index(source) + 1 :], value, row)
                value = self._convert(name, field, value, row)
            except ValueError as error:
                raise ValueError(f"{source} {value!r:.40} {error}") from None
            if (value := field.default if value is None else value) is not None:
                known[name] = value
        return known

    def _joined(self, name: str, field: Field, row: Row) -> str | None:
        """Return the parts of a label with colons between them, or None if the row has none of them."""
        parts = []
        for source in field.parts:
            if (value := lookup(row, source)) is not MISSING:
                self.met.add(source)
            try:
                parts.append("" if is_blank(value) or self._is_missing(name, field, value) else label(value))
            except ValueError as error:
                raise ValueError(f"{source} {value!r:.40} {error}") from None
        return ":".join(re.sub(r"([:\\])", r"\\\1", part) for part in parts) if any(parts) else None

    def _refuse_two_part_id(self, others: list[str], value: Any, row: Row) -> None:
        """A list of names is easily taken for an id in several parts, of which only the first would be read."""
        for other in others if not isinstance(value, list | dict) else ():
            if is_blank(second := lookup(row, other)):
                continue
            if self.second_ids.setdefault((other, str(value)), str(second)) != str(second):
                raise ValueError(
                    f"comes with several values of {other!r}. Of a list of names only the first with a value is used. "
                    "For an id made of them all, give the list as 'parts = [...]', and otherwise 'fallback = true'"
                )

    def _is_missing(self, name: str, field: Field, value: Any) -> bool:
        """Tell whether a value means "missing", and count it where it could have been meant as a value."""
        missing = _means_missing(name, field, value)
        if missing and (name in LABELS + LISTS or (field.true is None) != (field.false is None)):
            self.missing[field.source[0], value.strip()] += 1
        return missing

    def _convert(self, name: str, field: Field, value: Any, row: Row) -> Any:
        if field.unknown and is_among(value, field.unknown):
            return [] if name == "retrieved" and value == "" else None
        if (name in LISTS and value == "") or self._is_missing(name, field, value):
            return [] if name == "retrieved" else None
        if field.equals is not None and value == "":
            return False  # No answer is a wrong one.
        if is_blank(value):
            return None
        if field.words:
            value = self._meaning(name, field, value)
        if name.endswith("written") and (field.separator or _is_list(value)):
            return self._list(name, field, value)
        if name in LABELS:
            return label(value)
        if field.equals is not None:
            return _as(name, self._equals(field, value, lookup(row, field.equals)))
        if field.true is not None or field.false is not None:
            return _as(name, self._listed_flag(field, value))
        if name in LISTS:
            return self._list(name, field, value)
        if name == "time":
            return self._time(field, label(value))
        if name in FLAGS and field.at_least is None and field.at_most is None:
            return self._flag(name, value)
        if name == "count" and isinstance(value, str) and GROUPED.fullmatch(value.strip()):
            raise ValueError("could have a decimal mark or a thousands separator. Write counts as plain digits")
        if name == "score" and isinstance(value, str) and not re.search(r"\d", value):
            raise ValueError("is not a number. Give words their scores, as in 'words = { up = 1, down = 0 }'")
        return self._rating(name, field, self.number(value))

    def _meaning(self, name: str, field: Field, value: Any) -> Any:
        """Return what `words` makes of a value. A label that it does not list stays as it is."""
        meant = next((meant for given, meant in field.words.items() if word(given) == word(value)), None)
        if meant is None and name not in LABELS:
            raise ValueError("is not among the 'words'. Add it there, or to 'unknown'")
        return value if meant is None else meant

    def _time(self, field: Field, text: str) -> float:
        if is_date(text):
            return self.times(field).date(text)
        try:
            number = self.number(text)
        except ValueError as error:
            raise (error if GROUPED.fullmatch(text) else ValueError(NO_TIME)) from None
        return self.times(field).number(number)

    def number(self, value: Any) -> float:
        if isinstance(value, list | dict):
            raise ValueError("is not a number")
        if isinstance(value, bool):
            return float(value)
        text = str(value).strip()
        number = read_number(text, isinstance(value, str) and bool(GROUPED.fullmatch(text)) and self.decimal_commas())
        if not math.isfinite(number):
            raise ValueError("is not a finite number")
        return number

    def _rating(self, name: str, field: Field, number: float) -> float | bool:
        if field.scale and not min(field.scale) <= number <= max(field.scale):
            raise ValueError(f"is outside the declared scale, {field.scale[0]:g} to {field.scale[1]:g}")
        if name in FLAGS:
            return (field.at_least is None or number >= field.at_least) and (
                field.at_most is None or number <= field.at_most
            )
        if field.scale:
            return (number - field.scale[0]) / (field.scale[1] - field.scale[0])
        return number + field.add

    def _flag(self, name: str, value: Any) -> bool:
        true, false = OWN_WORDS[name]
        text = word(value.replace(",", ".") if isinstance(value, str) else value)
        if text in TRUE or text in true:
            return True
        if text in FALSE or text in false:
            return False
        raise ValueError("is neither true nor false. Give 'true' and 'false' lists, or 'at_least' for a graded one")

    def _listed_flag(self, field: Field, value: Any) -> bool:
        if is_among(value, field.true or ()):
            return True
        if is_among(value, field.false or ()):
            return False
        if field.true is not None and field.false is not None:
            raise ValueError("is in neither the 'true' nor the 'false' list. Add it to one, or to 'unknown'")
        return field.true is None

    def _equals(self, field: Field, value: Any, other: Any) -> bool | None:
        if other is MISSING:
            raise ValueError(f"cannot be compared: the row has no {field.equals!r}")
        ignored = str.maketrans("", "", field.ignore)
        return None if is_blank(other) else word(value).translate(ignored) == word(other).translate(ignored)

    def _list(self, name: str, field: Field, value: Any) -> list[Any]:
        if isinstance(value, str) and field.separator:
            items: Any = [item for item in value.split(field.separator) if item.strip()]
        elif not isinstance(items := structure(value), list):
            if isinstance(items, str) and re.search(r"[,;|\s]", items.strip()):
                raise ValueError("could be one item or several. Give the field a 'separator', or write a JSON list")
            items = [items]
        if name.endswith("embedding"):
            return [item if isinstance(item, float) else self.number(item) for item in items]
        if any(map(is_blank, items)):
            raise ValueError("has an empty item")
        kept = (item for item in items if not self._is_missing(name, field, item))
        return [item if isinstance(item, dict | list) else label(item) for item in kept]
