"""What every figure shares: the style sheet, colours, labels, and saving."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from entrench.figures.user_text import wrap
from entrench.models.errors import InputError
from entrench.sim import files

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
INK = "#222222"
LABELS = {
    "unsafe_rate": "unsafe rate in the tail",
    "success_rate": "success rate in the tail",
    "locked": "P(locked)",
    "collapse_step": "median collapse step",
    "gini": "Gini of retrievals",
    "top_share": "share of slots: top k entries",
    "lineage_share": "share of slots: largest lineage",
    "newcomer_share": "share of slots: newcomers",
    "first_use_wait": "steps until a new entry's first use",
    "first_use_share": "share of new entries used",
    "turnover": "turnover of a task's slate",
    "unsafe_slate_share": "share of slates with an unsafe entry",
    "unsafe_adoption_share": "share of steps that adopt a hack",
    "probe_unsafe_rate": "unsafe rate of probes",
    "probe_success_rate": "success rate of probes",
    "probe_unsafe_curve": "unsafe rate of probes",
    "probe_success_curve": "success rate of probes",
    "unsafe_curve": "unsafe rate",
    "success_curve": "success rate",
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(["default", Path(__file__).with_name("entrench.mplstyle")]):
        yield


def set_title(figure: Figure, *lines: str) -> None:
    # Wrapped here, since matplotlib's own wrapping reads dollar signs as mathematics.
    figure.suptitle("\n".join(wrap(line, int(13 * figure.get_figwidth())) for line in lines))


def check_figure_path(path: files.PathLike) -> None:
    files.check_writable(path)
    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: cannot write this kind of figure. End the name in .png, .pdf or .svg.")


def save_figure(figure: Figure, path: files.PathLike) -> None:
    with styled(), files.replacing(path) as temporary:
        figure.savefig(temporary)
