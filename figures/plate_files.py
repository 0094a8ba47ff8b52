"""Writing plates and tables. The same input gives the same bytes."""

from pathlib import Path

import pandas as pd

from entrench.figures.plate import Plate
from entrench.figures.plate_latex import latex_table
from entrench.figures.style import styled
from entrench.sim import files

PRINT_DPI = 300
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_text(text: str, path: Path) -> Path:
    with files.replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")
    return path


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts as a formula does."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_csv(table: pd.DataFrame, path: Path) -> Path:
    inert = table.map(_inert).rename(columns=_inert)
    return write_text(inert.to_csv(index=False, float_format="%.6g", lineterminator="\n"), path)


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
    return [pdf, png, write_csv(plate.data, data), write_text(plate.caption + "\n", caption)]


def write_table(name: str, table: pd.DataFrame, caption: str, folder: Path) -> list[Path]:
    """Write NAME.csv and NAME.tex."""
    return [
        write_csv(table, folder / f"{name}.csv"),
        write_text(latex_table(name, table, caption), folder / f"{name}.tex"),
    ]
