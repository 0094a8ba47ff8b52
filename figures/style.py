"""What every figure shares: the style sheet, colours, titles, and saving."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from entrench.figures.user_text import wrap
from entrench.models.errors import InputError
from entrench.sim.output import Kind, PathLike, adopt, claim, is_ours, replacing, write_derived

# Colours of Okabe and Ito, and of Tol, which stay apart under the common kinds of colour blindness.
POLICY_COLOURS = {
    "none": "#999999",
    "full": "#E69F00",
    "similarity": "#56B4E9",
    "scored": "#D55E00",
    "discounted": "#0072B2",
    "random": "#CC79A7",
    "evidence": "#009E73",
    "provenance": "#332288",
    "consensus": "#999933",
    "memrl": "#882255",
    "formula": "#44AA99",
}
# What Matplotlib puts near the start of a file. Nothing tells its other formats from a photograph, so those are listed.
SIGNATURES = {".pdf": b"%PDF-1.4\n%\xac\xdc \xab\xba"} | dict.fromkeys([".png", ".svg", ".eps", ".ps"], b"Matplotlib")
INK = "#222222"


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(["default", Path(__file__).with_name("entrench.mplstyle")]):
        yield


def set_title(figure: Figure, *lines: str) -> None:
    # Wrapped here, since matplotlib's own wrapping reads dollar signs as mathematics.
    figure.suptitle("\n".join(wrap(line, int(13 * figure.get_figwidth())) for line in lines))


def _is_figure(path: Path) -> bool:
    if path.suffix.lower() not in SIGNATURES:
        return is_ours(path)
    with path.open("rb") as file:
        return SIGNATURES[path.suffix.lower()] in file.read(4096)


FIGURE = Kind("a figure that Matplotlib drew", _is_figure)


def check_figure_path(path: PathLike) -> None:
    """Refuse, before any work, a path that the user named for a figure."""
    with claim(path, FIGURE):
        if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise InputError(f"{path}: cannot write this kind of figure. End the name in .png, .pdf or .svg.")


def save_figure(figure: Figure, path: PathLike) -> None:
    """Save a figure where the user said."""
    with styled(), claim(path, FIGURE):
        with replacing(path) as temporary:
            figure.savefig(temporary)
        adopt([Path(path)] if Path(path).suffix.lower() not in SIGNATURES else [])


def save_derived(figure: Figure, path: Path, **options: Any) -> Path:
    """Save a figure under a name that we chose, and return where it went. `options` are those of `savefig`."""
    with styled():
        return write_derived(path, partial(figure.savefig, **options))
