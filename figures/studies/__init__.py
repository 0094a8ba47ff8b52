"""Each study's figures. The module named after a study has `plates(study) -> list[Plate]`."""

from importlib import import_module
from pathlib import Path

from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.study import module_of
from entrench.figures.publication.figure import Plate
from entrench.figures.publication.files import write_plate
from entrench.figures.style import styled
from entrench.sim.output import in_folder
from entrench.sim.storage import PathLike


def plot_study(study: Study | PathLike, out: PathLike | None = None) -> list[Plate]:
    """Draw a study, or its stored folder. In the folder `out`, each plate gets a PDF, a PNG, its data and a caption."""
    study = study if isinstance(study, Study) else Study.load(study)
    module_of(study.name)  # A stored name is imported below, so it must be a known one.
    with in_folder(out), styled():
        plates: list[Plate] = import_module(f"{__name__}.{study.name}").plates(study)
        for plate in plates if out is not None else ():
            write_plate(plate, Path(out or ""))
    return plates
