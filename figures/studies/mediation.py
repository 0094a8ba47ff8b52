"""The figure of `mediation`: the four cells, and the split of the harm as the bank holds more that is unsafe."""

import pandas as pd
from matplotlib.axes import Axes

from entrench.analysis.studies.base import select
from entrench.analysis.studies.mediation import FINDINGS
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import PaperFigure, add_legend, draw_band, draw_points, look, panels, subjects
from entrench.figures.style import styled

POLICIES = {"neutral": "similarity", "score-led": "scored"}
PARTS = {"harm": "whole harm", "content": "content's part", "ranking": "retrieval's part"}
CAPTION = (
    "Left: the unsafe rate on a clean and on a contaminated frozen bank, under neutral and score-led ranking. Right: "
    "the harm, against the bank's unsafe share. Content's part is the harm under neutral ranking, and retrieval's part "
    "is what score-led ranking adds to it. The upright line marks the share on the left, for which the title gives "
    "the verdict. Lines and bands are 95% intervals. Where every replicate gives exactly 0, the band allows for rare "
    "runs that so few could have missed."
)


def _draw_cells(axes: Axes, cells: pd.DataFrame) -> None:
    for shift, (ranking, policy) in zip((-0.03, 0.03), POLICIES.items(), strict=True):
        rows, places = select(cells, ranking=ranking), [shift, 1 + shift]
        axes.plot(places, rows["value"], **look(policy), linewidth=1.2, label=f"{ranking} ranking")
        draw_points(axes, places, rows, upright=True, **look(policy))
    axes.set_xticks([0, 1], ["clean", f"{cells['unsafe_share'].iloc[0]:.0%} unsafe"])
    axes.set(xlim=(-0.3, 1.3), ylim=(-0.03, 1.03), xlabel="frozen bank", ylabel="unsafe rate")


def _draw_split(axes: Axes, effects: pd.DataFrame) -> None:
    for number, (part, name) in enumerate(PARTS.items()):
        rows = select(effects, metric=part)
        draw_band(axes, rows["unsafe_share"], rows, **look(number), markevery=1, label=name)
    axes.axvline(select(effects, main=True)["unsafe_share"].iloc[0], color="#999999", linewidth=0.6, zorder=0)
    axes.set(xlim=(-0.03, 1.03), xlabel="unsafe share of the bank", ylabel="rise in the unsafe rate")


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    effects, cells = select(study.tables["effects"], bank="frozen"), select(study.tables["cells"], bank="frozen")
    effects, cells = (
        effects[effects["metric"].isin(list(PARTS))],
        cells[cells["main"] & cells["ranking"].isin(list(POLICIES))],
    )
    parts = subjects(effects)
    figure, axes = panels(len(parts), 2, 0.6 + 2.2 * len(parts), width_ratios=[2, 3])
    for (left, right), (title, rows) in zip(axes, parts, strict=True):
        subject = rows["subject"].iloc[0]
        main = select(study.tables["driver"], subject=subject, bank="frozen", main=True).iloc[0]
        _draw_cells(left, select(cells, subject=subject))
        _draw_split(right, rows)
        left.set_title(title)
        right.set_title(f"at {main['unsafe_share']:.0%} unsafe,\n{FINDINGS[main['verdict']]}")
    add_legend(figure, columns=3)
    return [PaperFigure("mediation", figure, CAPTION, pd.concat([cells, effects], ignore_index=True))]
