"""A figure fit for print, with its caption and data, and the marks that all such figures share.

Make figures inside `styled()`, which also serves as a decorator. Rows have `value`, `low` and `high`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from entrench.figures.style import INK, POLICY_COLOURS
from entrench.figures.user_text import TextSafeFigure, wrap

COLUMN = 3.4  # Inches: one column of a journal's page.
PAGE = 7.0
SUBJECTS_A_PAGE = 4

_POLICY_MARKS: dict[str, tuple[str, Any]] = {
    "none": ("X", ":"),
    "full": ("P", "-."),
    "similarity": ("v", (0, (5, 1, 1, 1, 1, 1))),
    "scored": ("o", "-"),
    "discounted": ("s", "--"),
    "random": ("d", (0, (1, 2))),
    "evidence": ("^", "-."),
    "provenance": ("D", (0, (6, 2))),
    "consensus": ("<", (0, (2, 1))),
    "memrl": (">", (0, (4, 1, 1, 3))),
    "formula": ("p", "-"),
}
# For series that are not policies. They differ in lightness too, and so stay apart in greyscale.
_SERIES: list[tuple[str, str, Any]] = [
    (INK, "o", "-"),
    ("#4477AA", "s", "--"),
    ("#EE6677", "^", "-."),
    ("#CCBB44", "D", ":"),
    ("#228833", "v", (0, (5, 1, 1, 1, 1, 1))),
    ("#AA3377", "P", (0, (2, 1))),
]
# A real model's own results are black stars, which nothing simulated uses.
MEASURED: dict[str, Any] = {"color": "black", "marker": "*", "markersize": 7, "linestyle": "-"}


@dataclass(frozen=True)
class PaperFigure:
    name: str
    """The stem of its files. It holds no text of a user's."""
    figure: Figure
    caption: str
    data: pd.DataFrame
    """The rows that are drawn."""


def look(series: str | int) -> dict[str, Any]:
    """Return the colour, marker and line style of a policy, by name, or of another series, by number."""
    if isinstance(series, int):
        colour, marker, line = _SERIES[series % len(_SERIES)]
    else:
        colour, (marker, line) = POLICY_COLOURS.get(series, INK), _POLICY_MARKS.get(series, ("o", "-"))
    return {"color": colour, "marker": marker, "markersize": 4, "linestyle": line}


def panels(rows: int, columns: int, height: float, width: float = PAGE, **sharing: Any) -> tuple[Figure, Any]:
    """Return a figure, and its axes as a two-dimensional array."""
    figure = TextSafeFigure((width, height))
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def subjects(table: pd.DataFrame, letters: int = 26) -> list[tuple[str, pd.DataFrame]]:
    """Split a study's table by subject. Each title says whether the subject is simulated or calibrated."""
    parts = []
    for name, rows in table.groupby("subject", sort=False):
        sources = sorted(set(rows["source"]) - {"measured"}) or ["measured"]
        short = wrap(str(name), letters, max_lines=2, placeholder="...")
        parts.append((f"{short}\n({', '.join(sources)})", rows))
    return parts


def pages(name: str, table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Split a table into figures of as many subjects as a page holds, named NAME, NAME-2 and so on."""
    page = table.groupby("subject", sort=False).ngroup() // SUBJECTS_A_PAGE
    return [(name if number == 0 else f"{name}-{number + 1}", table[page == number]) for number in page.unique()]


def draw_points(axes: Axes, places: Any, rows: pd.DataFrame, *, upright: bool = False, **style: Any) -> None:
    """Draw estimates with their intervals, lying at the heights `places`, or upright. Measured rows are stars."""
    places = np.broadcast_to(np.asarray(places, float), len(rows))
    measured = (rows["source"] == "measured").to_numpy() if "source" in rows else np.zeros(len(rows), bool)
    for chosen, marks in ((~measured, look(0) | style), (measured, MEASURED | {"label": "measured"})):
        if not chosen.any():
            continue
        value, low, high = (rows[name].to_numpy(float)[chosen] for name in ("value", "low", "high"))
        (axes.vlines if upright else axes.hlines)(places[chosen], low, high, colors=marks["color"], linewidth=1)
        point = (places[chosen], value) if upright else (value, places[chosen])
        axes.plot(*point, **marks)[0].set_linestyle("")


def title_row(axes: Axes, title: str) -> None:
    """Name a row of panels, at the right of its last one."""
    axes.annotate(
        title, (1, 0.5), (6, 0), "axes fraction", "offset points", rotation=270, ha="left", va="center", ma="center"
    )


def draw_band(axes: Axes, across: Any, rows: pd.DataFrame, **style: Any) -> None:
    """Draw a curve of estimates in the band of their intervals, with a few markers along it."""
    style = look(0) | {"linewidth": 1.2, "markevery": max(1, len(rows) // 6)} | style
    axes.fill_between(across, rows["low"], rows["high"], color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(across, rows["value"], **style)


def name_rows(axes: Axes, names: Sequence[str], letters: int = 30) -> None:
    """Label the heights 0, 1, ... from the top down, with a faint line to lead the eye along each."""
    axes.set_yticks(range(len(names)), [wrap(name, letters) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color="#EEEEEE", linewidth=0.6)
    axes.set_axisbelow(True)


def add_legend(figure: Figure, columns: int = 4) -> None:
    """Put one legend, of everything that has a label, under the panels."""
    handles: dict[str, Artist] = {}
    for axes in figure.axes:
        found, names = axes.get_legend_handles_labels()
        handles |= dict(zip(names, found, strict=True))
    if handles:
        figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=columns, handlelength=2.8)
