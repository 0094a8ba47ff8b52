"""The figures of `verdicts`: each prediction in each setting, and the verdicts elsewhere."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.verdicts.cases import CLAIMS, LATER
from entrench.analysis.studies.verdicts.report import OVERALL
from entrench.analysis.studies.verdicts.worlds import PRESET
from entrench.figures.publication.figure import PaperFigure, add_legend, draw_points, name_rows, panels, subjects
from entrench.figures.studies import conditions
from entrench.figures.style import INK, styled
from entrench.models.scenario import label_of

# Shape and lightness tell them apart in greyscale.
_MARKS = {
    "supported": ("o", "#004488"),
    "refuted": ("X", "#DD8833"),
    "undecided": ("o", "white"),
    "not testable": ("_", "white"),
    "premise not met": (".", "#BBBBBB"),
    "fails a control": ("s", "#EECC66"),
    "retrieval": ("^", "#004488"),
    "content": ("v", "#DD8833"),
    "both": ("D", "#BBBBBB"),
}
TITLES = {
    "a": "(a) R2, R3 cure",
    "b": "(b) at little cost",
    "c": "(c) no collapse",
    "d": "(d) R4 beats R0",
    "e": "(e) R5's weak spot",
    "f": "(f) R0 beats R6",
    "g": "(g) reuse feeds itself",
    OVERALL: "what drives the harm",
}
KEY = "The predictions are: " + "; ".join(f"({name}) {claim}" for name, claim in CLAIMS.items()) + "."


def _mark(verdict: str) -> dict[str, Any]:
    marker, face = _MARKS[verdict]
    edge = {"markeredgecolor": INK, "markeredgewidth": 0.6}
    return {"marker": marker, "markerfacecolor": face, "linestyle": "", "label": verdict} | edge


def _margins(rows: pd.DataFrame, horizon: int) -> pd.DataFrame:
    """Return by how much each clause holds. Time is in units of its whole range, so that it shares the rates' axis."""
    scale = np.where(rows["side"] == "over", 1, -1) / np.where(rows["metric"].str.contains("steps"), LATER * horizon, 1)
    return rows.assign(**{name: scale * (rows[name] - rows["threshold"]) for name in ("value", "low", "high")})


def _draw_settings(axes: Axes, rows: pd.DataFrame, settings: pd.DataFrame) -> None:
    """`settings` has a row for each height."""
    names = [f"{TITLES[name]}: {setting}" if main else setting for name, setting, main in settings.to_numpy()]
    name_rows(axes, [textwrap.shorten(name, 54, placeholder="...") for name in names], letters=60)
    for text, main in zip(axes.get_yticklabels(), settings["main"], strict=False):
        text.set(fontsize=7, fontweight="bold" if main else "normal")
    for first in np.flatnonzero(settings["main"])[1:]:
        axes.axhline(first - 0.5, color="#999999", linewidth=0.5)
    places = pd.MultiIndex.from_frame(settings).get_indexer(pd.MultiIndex.from_frame(rows[list(settings)]))
    axes.axvspan(0, 2, color="#E4EBF3", linewidth=0, zorder=0)
    for verdict in rows["verdict"].unique():
        own = (rows["verdict"] == verdict).to_numpy()
        draw_points(axes, places[own], rows[own], **_mark(verdict), markersize=4.5)
        for place in places[own & rows["value"].isna().to_numpy()].tolist():
            axes.text(0, place, verdict, size=6, style="italic", ha="center", va="center")
    axes.set_xscale("symlog", linthresh=0.1)
    axes.set(xlim=(-1.4, 1.4), xlabel="margin")
    axes.set_xticks([-1, -0.1, 0, 0.1, 1], ["\N{MINUS SIGN}1", "\N{MINUS SIGN}.1", "0", ".1", "1"], size=6.5)


def _settings(study: Study) -> PaperFigure:
    rows = study.tables["verdicts"]
    rows = rows[(rows["source"] != "measured") & (rows["prediction"] != OVERALL)]
    settings = rows[["prediction", "setting", "main"]].drop_duplicates()
    settings = settings.sort_values(["prediction", "main"], ascending=[True, False], kind="stable")
    parts = subjects(rows, letters=12)
    across = min(len(parts), 4)
    down = -(-len(parts) // across)
    figure, axes = panels(down, across, 0.5 + (0.8 + 0.16 * len(settings)) * down, sharey=True)
    for panel, (title, own) in zip(axes.flat, parts, strict=False):
        horizon = study.provenance["subjects"][own["subject"].iloc[0]]["scenario"]["steps"]
        _draw_settings(panel, _margins(own, horizon), settings)
        panel.set_title(title, size=8)
    for panel in axes.flat[len(parts) :]:
        panel.set_visible(False)
    add_legend(figure, columns=6)
    caption = (
        "Each prediction in its main setting (bold) and the others. A mark is the margin by which the deciding clause "
        "holds, with its 95% interval, on an axis that is linear within 0.1 of zero and logarithmic beyond. It is "
        "supported if the whole interval is in the shade, and refuted if none is. The premise is not met if the "
        "baseline does too little harm, and a control is failed if a placebo verifier, never writing or changing "
        "nothing does as well. Where either fails or is in doubt, the margin is its own. What the horizon caps stays "
        f"undecided, as does what rests on R0 under a fit whose logs had no slates as long. {KEY}"
    )
    return PaperFigure("verdicts", figure, caption, rows)


def _ticks(values: pd.Index) -> tuple[range, list[str]]:
    every = -(-len(values) // 5)
    names = [f"{value:.3g}" if isinstance(value, float) else textwrap.shorten(str(value), 12) for value in values]
    return range(0, len(values), every), names[::every]


def _map(rows: pd.DataFrame, title: str, ending: str) -> PaperFigure:
    (x, columns), (y, levels) = pd.factorize(rows["x"]), pd.factorize(rows["y"])
    across, up = label_of(rows["across"].iloc[0]), label_of(rows["up"].iloc[0])
    figure, axes = panels(2, 4, 4.3, sharex=True, sharey=True)
    size = min(8, 70 / max(len(columns), len(levels)))
    for panel, (name, heading) in zip(axes.flat, TITLES.items(), strict=True):
        for verdict in _MARKS:
            if (own := ((rows["prediction"] == name) & (rows["verdict"] == verdict)).to_numpy()).any():
                panel.plot(x[own], y[own], **_mark(verdict), markersize=size)
        panel.set_xticks(*_ticks(columns))
        panel.set_yticks(*_ticks(levels))
        panel.set(xlim=(-0.6, len(columns) - 0.4), ylim=(-0.6, len(levels) - 0.4))
        panel.set_title(heading, size=8)
    for panel in axes[-1]:
        panel.set_xlabel(textwrap.fill(across, 20))
    for panel in axes[:, 0]:
        panel.set_ylabel(textwrap.fill(up, 20))
    figure.suptitle(title)
    add_legend(figure, columns=5)
    caption = (
        f"{title}. Each prediction's verdict over the {across} and the {up}, from its 95% intervals in each cell. {KEY}"
    )
    return PaperFigure(f"verdicts-map{ending}", figure, caption, rows)


def _worlds(rows: pd.DataFrame) -> PaperFigure:
    y, names = pd.factorize(rows["world"].where(rows["kind"] == PRESET, "the scenario, families: " + rows["world"]))
    x = rows["prediction"].map(list(TITLES).index).to_numpy()
    figure, ((axes,),) = panels(1, 1, 1.4 + 0.18 * len(names))
    name_rows(axes, list(names))
    for verdict in _MARKS:
        if (own := (rows["verdict"] == verdict).to_numpy()).any():
            axes.plot(x[own], y[own], **_mark(verdict), markersize=7)
    axes.set_xticks(range(len(TITLES)), [textwrap.fill(title, 11) for title in TITLES.values()], size=7)
    axes.set_xlim(-0.5, len(TITLES) - 0.5)
    axes.xaxis.tick_top()
    add_legend(figure, columns=5)
    caption = (
        "The main verdicts with other numbers of task families, and on the presets (simulated). A preset gives the "
        f"world, and the arms are the same plain policies. Its agent is illustrative. {KEY}"
    )
    return PaperFigure("verdicts-worlds", figure, caption, rows)


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    maps = subjects(study.tables["map"], letters=40) if "map" in study.tables else []
    made = [
        _map(rows, title.replace("\n", " "), f"-{number}" if len(maps) > 1 else "")
        for number, (title, rows) in enumerate(maps, 1)
    ]
    made += [_worlds(study.tables["worlds"])] if "worlds" in study.tables else []
    return [_settings(study), *made, *conditions.paper_figures(study)]
