"""Writing plates. The same input gives the same bytes."""

from pathlib import Path

from entrench.figures.publication.figure import Plate
from entrench.figures.style import save_derived
from entrench.sim.output import csv_text, write_derived

PRINT_DPI = 300


def write_plate(plate: Plate, folder: Path) -> list[Path]:
    """Write NAME.pdf, NAME.png, the data as NAME.csv and the caption as NAME.txt."""
    pdf, png, data, caption = (folder / f"{plate.name}.{ending}" for ending in ("pdf", "png", "csv", "txt"))
    for artist in plate.figure.findobj(lambda artist: artist.get_rasterized()):
        artist.set_rasterized(False)
    pdf = save_derived(plate.figure, pdf, metadata={"CreationDate": None})
    plate.figure.set_layout_engine("none")  # The layout is settled, and is most of the cost.
    png = save_derived(plate.figure, png, dpi=PRINT_DPI)
    return [pdf, png, write_derived(data, csv_text(plate.data)), write_derived(caption, plate.caption + "\n")]
