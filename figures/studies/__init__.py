"""Each study's figures: the module of its name, if there is one, has `paper_figures(study) -> list[PaperFigure]`."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.study import module_of
from entrench.figures.publication.figure import PaperFigure
from entrench.figures.publication.files import write_figure
from entrench.figures.style import styled
from entrench.sim.output import in_folder
from entrench.sim.storage import PathLike


def plot_study(study: Study | PathLike, out: PathLike | None = None) -> list[PaperFigure]:
    """Draw all of a study's figures.

    Parameters
    ----------
    study
        A study, or its stored folder.
    out
        A folder, in which each figure gets a PDF, a PNG, its data and a caption.

    Returns
    -------
    list of PaperFigure
        Each has a `name`, a matplotlib `figure`, a `caption` and the `data` that it draws.
    """
    study = study if isinstance(study, Study) else Study.load(study)
    module_of(study.name)  # A stored name is imported below, so it must be a known one.
    if find_spec(f"{__name__}.{study.name}") is None:
        return []
    with in_folder(out), styled():
        paper_figures: list[PaperFigure] = import_module(f"{__name__}.{study.name}").paper_figures(study)
        for paper_figure in paper_figures if out is not None else ():
            write_figure(paper_figure, Path(out or ""))
    return paper_figures
