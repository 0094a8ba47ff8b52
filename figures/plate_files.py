"""Writing plates. The same input gives the same bytes."""

from pathlib import Path

from entrench.analysis.studies.stored import write_csv
from entrench.figures.plate import Plate
from entrench.figures.style import styled
from entrench.sim import files

PRINT_DPI = 300


def write_text(text: str, path: Path) -> Path:
    with files.replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")
    return path


def write_plate(plate: Plate, folder: Path) -> list[Path]:
    """Write NAME.pdf, NAME.png, the data as NAME.csv and the caption as NAME.txt."""
    pdf, png, data, caption = (folder / f"{plate.name}.{ending}" for ending in ("pdf", "png", "csv", "txt"))
    for artist in plate.figure.findobj(lambda artist: artist.get_rasterized()):
        artist.set_rasterized(False)
    with styled():
        with files.replacing(pdf) as temporary:
            plate.figure.savefig(temporary, metadata={"CreationDate": None})
        plate.figure.set_layout_engine("none")  # The layout is settled, and is most of the cost.
        with files.replacing(png) as temporary:
            plate.figure.savefig(temporary, dpi=PRINT_DPI)
    write_csv(plate.data, data)
    return [pdf, png, data, write_text(plate.caption + "\n", caption)]
