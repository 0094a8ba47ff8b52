"""Users' text in figures: control characters are spelt out, and other scripts get a font that has them."""

import textwrap
import unicodedata
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import Formatter

from entrench.analysis.printable import printable


def wrap(text: str, width: int, **options: Any) -> str:
    """`textwrap.fill` for text as it will be drawn, where an East Asian letter is as wide as two."""
    padded = "".join(letter + "\0" * (unicodedata.east_asian_width(letter) in "WF") for letter in printable(text))
    return textwrap.fill(padded, width, **options).replace("\0", "")


def _lacking(font: str, letters: frozenset[str]) -> frozenset[str]:
    face = font_manager.get_font(font)
    return frozenset(letter for letter in letters if not face.get_char_index(ord(letter)))


@cache
def _installed_fonts() -> list[font_manager.FontEntry]:
    """Return the upright fonts, plain sans-serif ones first. matplotlib's list lacks any that are newer than it."""
    manager = font_manager.fontManager
    for path in sorted(set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}):
        with suppress(OSError, RuntimeError):  # Not a font that it can draw.
            manager.addfont(path)
    # Last Resort has a box for every letter.
    fonts = (
        font for font in manager.ttflist if font.style == "normal" and "LastResort" not in font.name.replace(" ", "")
    )
    return sorted(fonts, key=lambda font: (font.weight != 400, "Sans" not in font.name, font.name, font.fname))


@cache
def _further_fonts(letters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """Return the fewest families, roughly, that have some letters, and the letters that none has."""
    gaps: dict[str, frozenset[str]] = {}
    for font in _installed_fonts():
        with suppress(OSError, RuntimeError):  # It was uninstalled.
            gaps.setdefault(font.name, _lacking(font.fname, letters))
    families = []
    while letters and letters - gaps[best := min(gaps, key=lambda name: len(letters & gaps[name]))]:
        families.append(best)
        letters &= gaps[best]
    return families, letters


@cache
def _warn_once() -> None:
    warnings.warn(
        "No installed font has all the letters of your names, so PNG and PDF figures show boxes for some. "
        "Install one that does, such as Noto Sans CJK, or use an SVG, which keeps the text.",
        stacklevel=2,
    )


class _PrintableTicks(Formatter):
    def __init__(self, given: Formatter) -> None:
        self.given = given

    def __call__(self, x: float, pos: int | None = None) -> str:
        return printable(self.given(x, pos))


class TextSafeFigure(Figure):
    """A figure that makes its texts drawable whenever it is drawn, whoever saves or shows it."""

    def _mend_texts(self) -> bool:
        """Return whether every letter now has a font."""
        for axis in self.findobj(Axis):  # A tick's text is made anew at each drawing.
            if any(label.get_text() != printable(label.get_text()) for label in axis.get_majorticklabels()):
                axis.set_major_formatter(_PrintableTicks(axis.get_major_formatter()))
                axis.get_majorticklabels()
        texts = [
            text for text in self.findobj(Text) if not (text.get_text().isascii() and text.get_text().isprintable())
        ]
        wanted: dict[Text, frozenset[str]] = {}
        for text in texts:
            text.set_text(printable(text.get_text()))
            font = font_manager.findfont(text.get_fontproperties())
            if letters := _lacking(font, frozenset(text.get_text()) - {"\n"}):
                wanted[text] = letters
        if not wanted:
            return True
        families, missing = _further_fonts(frozenset[str]().union(*wanted.values()))
        for text in wanted:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))
        return not missing

    def draw(self, renderer: RendererBase) -> None:
        if self._mend_texts():
            return super().draw(renderer)
        _warn_once()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            return super().draw(renderer)
