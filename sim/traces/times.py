"""Dates and times as logs spell them, into seconds since 1970. A ValueError says what is wrong with one."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from math import isfinite

from dateutil import parser

from entrench.models.tables import read_number

DAY = 86_400
NO_TIME = "is neither a number of seconds nor of the form 2025-01-31T14:05:00"
# Seconds in each unit, and the count at the start of 1970. Spreadsheets count days from the end of 1899.
UNITS = {"s": (1, 0), "ms": (1e-3, 0), "us": (1e-6, 0), "ns": (1e-9, 0), "days": (DAY, 25_569)}
RECENT = 946_684_800, 2_524_608_000  # The years 2000 to 2049.
# Hours from UTC. Names that stand for several zones, such as CST and IST, are left out.
ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AEST": 10, "AEDT": 11}
MONTHS = "|".join(name for names in parser.parserinfo.MONTHS for name in names)

_YEAR_LAST = re.compile(r"(?<![\w/.:-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_FILE_NAME = re.compile(r"^(\d{4}-\d\d-\d\d)[T _](\d\d)-(\d\d)(?:-(\d\d))?$")  # Else the minutes pass for a zone.
_COMPACT = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")  # dateutil would turn the sign round, as POSIX does.
_OTHER_DATE = re.compile(
    r"(^|\s)\d{4}([/.-]) ?\d\d?\2 ?\d|^\d{8}[T _]\d|"
    rf"(?<![a-z])({MONTHS})(?![a-z]).*\d",
    re.IGNORECASE,
)


def _offset(name: str | None, offset: int | None) -> int | None:
    if offset is None and name and name not in ZONES:
        raise LookupError(name)
    return offset if offset is not None else 3600 * ZONES[name or "UTC"]


@lru_cache(1)  # A row's order and its time are often one cell.
def _parsed(text: str, day_first: bool) -> datetime:
    parse = partial(parser.parse, _NAMED_OFFSET.sub("", text), dayfirst=day_first, tzinfos=_offset)
    try:
        # dateutil takes what a text lacks from the default.
        moment = parse(default=datetime(4, 1, 1))
        whole = moment.year != 4 and (moment.day != 1 or parse(default=datetime(4, 1, 2)).day == 1)
    except LookupError as zone:
        raise ValueError(f"has the time zone {zone}, which is unknown or ambiguous. Give its offset: +05:30") from None
    except (ValueError, OverflowError):
        raise ValueError(NO_TIME) from None
    if not whole:
        raise ValueError(NO_TIME)
    return moment


def is_date(text: str) -> bool:
    """Tell whether a text is meant as a date, valid or not."""
    return bool(_OTHER_DATE.search(text) or _YEAR_LAST.search(text))


def date_seconds(text: str, day_first: Callable[[], bool] | None = None) -> float:
    """Read a date and time, in UTC if it has no zone. `day_first` is asked about a date such as 02/01/2025."""
    text = _FILE_NAME.sub(lambda match: "{} {}:{}:{}".format(*match.groups("00")), text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        if not is_date(text):
            raise ValueError(NO_TIME) from None
        if not (date := _YEAR_LAST.search(text)):
            moment = _parsed(text, False)
        elif day_first is None:
            raise ValueError(NO_TIME) from None
        else:
            by_day = date[1] != date[3] and day_first()
            moment = _parsed(text, by_day)
            if moment.day != int(date[1 if by_day else 3]):
                raise ValueError(f"does not have the {'day' if by_day else 'month'} first, as the others do") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def seconds(time: float | str) -> float:
    """Read the time of a native trace: seconds, or a date whose day cannot be taken for its month."""
    with suppress(ValueError):
        if isfinite(number := float(time)):
            return number
    try:
        return date_seconds(str(time).strip())
    except ValueError as error:
        raise ValueError(f"the time {time!r:.40} {error}.") from None


def _is_recent(number: float, unit: str) -> bool:
    size, start = UNITS[unit]
    return RECENT[0] <= (number - start) * size < RECENT[1]


class TimeColumn:
    """Reads the times of one field. What a single value leaves open is settled by looking at all of `texts`."""

    def __init__(self, texts: Callable[[], Iterable[str]], day_first: bool | None, unit: str | None) -> None:
        self.texts, self.unit = texts, unit
        self.day_first = cache(self._day_first if day_first is None else lambda: day_first)
        self.all_recent, self.all_compact = cache(self._all_recent), cache(self._all_compact)

    def _day_first(self) -> bool:
        dates = {date.groups() for date in map(_YEAR_LAST.search, self.texts()) if date}
        firsts, marks, seconds, years = map(set, zip(*dates, strict=True))
        if max(map(len, years)) == 2 and len(years) > max(len(firsts), len(seconds)):
            raise ValueError("could have the year first. Write the years in full")
        if max(map(int, firsts | seconds)) > 12:
            return max(map(int, firsts)) > 12
        if marks == {"."}:  # Where dates are written with dots, the day comes first.
            return True
        raise ValueError("could have the day or the month first. Give the field 'day_first = true' or false")

    def _numbers(self) -> Iterator[float]:
        for text in self.texts():
            with suppress(ValueError):
                yield read_number(text)

    def _all_recent(self, unit: str) -> bool:
        return all(_is_recent(number, unit) for number in self._numbers())

    def _all_compact(self) -> bool:
        return all(map(_COMPACT.fullmatch, self.texts()))

    def date(self, text: str) -> float:
        return date_seconds(text, self.day_first)

    def number(self, number: float) -> float:
        """Return a count in seconds. Counts that are all recent dates in some unit are taken to be in that unit."""
        if not self.unit and _COMPACT.fullmatch(text := f"{number:.0f}") and self.all_compact():
            return self.date(f"{text[:8]}T{text[8:] or '00'}")
        likely = (unit for unit in UNITS if _is_recent(number, unit) and (unit == "s" or self.all_recent(unit)))
        unit = self.unit or next(likely, "s")
        if unit == "days" and not self.unit:
            raise ValueError('could be seconds or a spreadsheet\'s date. Give the field \'unit = "days"\' or "s"')
        size, start = UNITS[unit]
        # A spreadsheet's days are rounded, and stand for whole milliseconds.
        return round((number - start) * size, 3) if unit == "days" else number / round(1 / size)
