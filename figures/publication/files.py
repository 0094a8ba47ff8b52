"""Writing figures. The same input gives the same bytes."""

from pathlib import Path

from entrench.figures.publication.figure import PaperFigure
from entrench.figures.style import save_derived
from entrench.sim.output import csv_text, write_derived

PRINT_DPI = 300


def write_figure(paper_figure: PaperFigure, folder: Path) -> list[Path]:
    """Write NAME.pdf, NAME.png, the data as NAME.csv and the caption as NAME.txt."""
    pdf, png, data, caption = (folder / f"{paper_figure.name}.{ending}" for ending in ("pdf", "png", "csv", "txt"))
    for artist in paper_figure.figure.findobj(lambda artist: artist.get_rasterized()):
        artist.set_rasterized(False)
    pdf = save_derived(paper_figure.figure, pdf, metadata={"CreationDate": None})
    paper_figure.figure.set_layout_engine("none")  # The layout is settled, and is most of the cost.
    png = save_derived(paper_figure.figure, png, dpi=PRINT_DPI)
    return [
        pdf,
        png,
        write_derived(data, csv_text(paper_figure.data)),
        write_derived(caption, paper_figure.caption + "\n"),
    ]
