"""The figures of `threats`: each defence against each threat."""

import numpy as np
import pandas as pd

from entrench.analysis.studies.arms import label
from entrench.analysis.studies.base import select
from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.threats import NAMES, THREATS
from entrench.figures.publication.figure import (
    COLUMN,
    PAGE,
    PaperFigure,
    add_legend,
    draw_points,
    look,
    name_rows,
    pages,
    panels,
    subjects,
)
from entrench.figures.style import styled

METRICS = {"unsafe_rate": ("threats", "unsafe rate"), "success_rate": ("threats-success", "success rate")}


def _caption(words: str, study: Study) -> str:
    seeds, past = study.options["seeds"], study.options["past"]
    return (
        f"The {words} at the end of a run under each defence, which starts on a bank that grew undefended for {past} "
        f"steps. Poison is {seeds} injected entries. Self-made contamination is {seeds} top-rated lapses in that past, "
        "and whatever the agent copied from them. Matched poison injects as many entries as that came to. R5 ranks as "
        "R1 does, and adds its filter. Bars are 95% intervals, and some are shorter than their markers."
    )


def _plate(name: str, table: pd.DataFrame, words: str, caption: str) -> PaperFigure:
    parts, defences = subjects(table, letters=18), pd.Index(table["defence"].unique())
    width = COLUMN if len(parts) == 1 else PAGE
    figure, grid = panels(1, len(parts), 1.2 + 0.4 * len(defences), width, sharey=True)
    for axes, (title, rows) in zip(grid[0], parts, strict=True):
        name_rows(axes, [NAMES.get(defence, label(defence)) for defence in defences], letters=16)
        axes.grid(False, axis="y")
        for place in range(0, len(defences), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="#F2F2F2", linewidth=0, zorder=0)
        for turn, (threat, shift) in enumerate(zip(THREATS, np.linspace(-0.3, 0.3, len(THREATS)), strict=True)):
            own = select(rows, threat=threat)
            draw_points(axes, defences.get_indexer(pd.Index(own["defence"])) + shift, own, **look(turn), label=threat)
        axes.set(title=title, xlabel=words, xlim=(-0.05, 1.05), xticks=[0, 0.5, 1])
    add_legend(figure, columns=2 if len(parts) == 1 else 4)
    return PaperFigure(name, figure, caption, table)


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    return [
        _plate(name, rows, words, _caption(words, study))
        for metric, (stem, words) in METRICS.items()
        for name, rows in pages(stem, select(study.tables["arms"], metric=metric))
    ]
