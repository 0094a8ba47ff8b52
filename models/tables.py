"""CSV files as people save them: any common separator, a title above the header, empty rows, decimal commas."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from entrench.models.errors import InputError, open_text

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50
MAX_CELL = 16 * 10**6
MOST_LINES, LONGEST_LINE = 2 * 10**6, 10**6  # Of a small table. A spreadsheet can export a million empty rows.
CUT_OFF = "the last line is cut off. The rest is used."
# A spreadsheet would run text that starts like this. The quote is here too, so that escaping can be undone.
RISKY = r"^(?=[=+\-@\t\r\n']|\s+[=+\-@])"
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class NoHeader(InputError):
    """No line of a table names a column that was asked for."""


def column_name(cell: str) -> str:
    return cell.strip().lower()


def _find_header(lines: list[str], path: Path, known: Collection[str]) -> tuple[int, str]:
    """Return the line and the separator that give the most known column names, or if none is known, words."""
    found, best = 0, (0, ",")
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            words = {column_name(cell) for cell in cells if cell.strip()[:1].isalpha()}
            # Where any name will do, a header is told from the rows below it by being the first that is so wide.
            width = len(cells) * (2 * len(words) > len(cells))
            if (names := len({column_name(cell) for cell in cells} & set(known)) if known else width) > found:
                found, best = names, (number, separator)
    if not found:
        raise NoHeader(f"{path}: no header row. It should name some of these columns: {', '.join(known)}.")
    return best


def read_rows(
    text: str | Iterable[str], path: Path, known: Collection[str], whole: bool = False
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells, by lower-case column name, of each row that is not empty.

    `text` can be a stream of lines. If rows must be `whole`, one that ends early is refused, unless it is the last
    and has no line end, as after a crash: that one is left out with a warning.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines, line, skipped, latest = iter(io.StringIO(text) if isinstance(text, str) else text), 0, 0, ""
    top = list(islice(lines, HEADER_WITHIN))
    try:
        skipped, separator = _find_header(top, path, known)
        rest = ((latest := each) for each in chain(top[skipped:], lines))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=whole)
        names = [column_name(cell) for cell in next(reader)]
        if repeated := [name for name in known if names.count(name) > 1]:
            raise InputError(f"{path}, line {skipped + 1}: the column '{repeated[0]}' is there twice.")
        line, needed = skipped + reader.line_num, max(number for number, name in enumerate(names, 1) if name)
        for row in reader:
            line, cells = skipped + reader.line_num, [cell.strip() for cell in row]
            short = whole and len(cells) < needed and any(cells)
            if short and not latest.endswith(("\n", "\r")):
                warnings.warn(f"{path}, line {line}: {CUT_OFF}", stacklevel=2)
            elif short or any(cells[len(names) :]):
                raise InputError(f"{path}, line {line}: {len(cells)} cells under {len(names)} column names.")
            elif cells and column_name(cells[0]) == names[0] and [*map(column_name, cells)] == names:
                continue  # Tables put end to end repeat their header.
            elif any(cells):
                yield line, dict(zip(names, cells + [""] * len(names), strict=False))
    except csv.Error as error:
        # A quote left open swallows every later line, so only one opened on the last counts as cut off.
        if not (line and "end of data" in str(error) and skipped + reader.line_num == line + 1):
            raise InputError(f"{path}, line {line + 1}: not valid CSV: {error}.") from None
        warnings.warn(f"{path}, line {line + 1}: {CUT_OFF}", stacklevel=2)


def _bounded(lines: Iterable[str], path: Path) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if number > MOST_LINES or len(line) > LONGEST_LINE:
            raise InputError(
                f"{path}, line {number}: the limits are {MOST_LINES:,} lines of {LONGEST_LINE:,} characters. "
                "Leave out the empty rows and the columns that are not read."
            )
        yield line


def read_small_table(
    path: Path, known: Collection[str], most_rows: int, megabytes: int
) -> list[tuple[int, dict[str, str]]]:
    """Return what `read_rows` yields for a file. Reading stops as soon as a limit is passed."""
    with open_text(path, megabytes) as lines:
        rows = list(islice(read_rows(_bounded(lines, path), path, known), most_rows + 1))
    if len(rows) > most_rows:
        raise InputError(f"{path}, line {rows[-1][0]}: the table has more rows than the limit of {most_rows:,}.")
    return rows


def has_decimal_commas(cells: Iterable[str]) -> bool:
    return any(re.fullmatch(r"[+-]?\d*,\d+", cell) and not GROUPED.fullmatch(cell) for cell in cells)


def read_number(cell: str, decimal_commas: bool = False) -> float:
    """Read a number with a decimal point or comma. The ValueError says what is wrong with any other text."""
    if GROUPED.fullmatch(cell) and ("," in cell) != decimal_commas:
        raise ValueError("could have a decimal mark or a thousands separator. Use one decimal mark, and no separators")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError("is not a number") from None


def unescaped(cell: str) -> str:
    """Return a cell without the quote that keeps a spreadsheet from running it. Any other quote stays."""
    return cell[1:] if cell.startswith("'") and re.match(RISKY, cell[1:]) else cell


def folded(label: str) -> str:
    """Return what labels share that differ only in letter case or in Unicode form."""
    return unicodedata.normalize("NFKC", label).casefold()


def one_spelling(labels: Iterable[str]) -> list[str]:
    """Spell labels that differ only in letter case or in Unicode form as the first of them is spelt."""
    first: dict[str, str] = {}
    return [first.setdefault(folded(label), label) for label in labels]
