"""Writing the paper's figures, tables and reports, and the two documents that list them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from entrench.analysis.latex import escape
from entrench.analysis.printable import printable
from entrench.analysis.report import Table
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.studies.report import describe_study, study_tables
from entrench.analysis.studies.stored import Study
from entrench.figures.paper.folder import PARTS, RECORD
from entrench.figures.publication.figure import PaperFigure
from entrench.figures.publication.files import write_figure
from entrench.figures.style import styled
from entrench.sim.output import csv_text, write_derived

DRAFT = "DRAFT: too small to conclude from."
SOURCES = (
    "Simulated results come from a scenario's assumed parameters, and are no evidence about real agents. Calibrated "
    "ones are simulated under a fit to a real model's logs. Measured ones are counted in such logs."
)
MARGIN = 0.16  # Inches, for the mark on a draft.


def _mark_as_draft(figure: Figure) -> None:
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, 0, 1 - MARGIN / figure.get_figwidth(), 1)))
    with styled():
        figure.text(
            0.998,
            0.5,
            DRAFT if figure.get_figheight() > 2.4 else "DRAFT",
            rotation=270,
            ha="right",
            va="center",
            fontsize=7,
            color="#BB0000",
        )


def _as_text(text: str) -> str:
    """Keep users' names from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(printable(text).split()))


@dataclass
class Pages:
    folder: Path
    draft: bool
    captions: dict[str, str] = field(default_factory=dict)  # By figure.
    tables: dict[str, list[str]] = field(default_factory=dict)  # By study.
    printed: list[str] = field(default_factory=list)  # The tables that have a LaTeX form too.

    def __post_init__(self) -> None:
        for part in PARTS:
            (self.folder / part).mkdir()

    def _caption(self, text: str) -> str:
        return f"{DRAFT} {text}" if self.draft else text

    def add_figures(self, paper_figures: Iterable[PaperFigure]) -> None:
        for paper_figure in paper_figures:
            if self.draft:
                _mark_as_draft(paper_figure.figure)
            self.captions[paper_figure.name] = self._caption(paper_figure.caption)
            write_figure(replace(paper_figure, caption=self.captions[paper_figure.name]), self.folder / "figures")

    def add_study(self, study: Study) -> None:
        write_derived(self.folder / "reports" / f"{study.name}.txt", describe_study(study, verbose=True) + "\n")
        self.tables[study.name] = [f"{study.name}-{title}" for title in study.tables]
        for name, table in zip(self.tables[study.name], study.tables.values(), strict=True):
            write_derived(self.folder / "tables" / f"{name}.csv", csv_text(table))
        for title, summary in study_tables(study).items():
            self._print_table(f"{study.name}-{title}", summary)

    def _print_table(self, name: str, table: Table) -> None:
        """Write a table whose first column names its subjects, as LaTeX and as CSV."""
        found = [(place, cell) for row in table.rows for place, cell in enumerate(row) if isinstance(cell, Estimate)]
        labels = min((place for place, _ in found), default=2) - 1
        covered = dict.fromkeys(str(cell.covers) for _, cell in found if pd.notna(cell.low))
        brackets = f" Brackets are 95% intervals for {', or for '.join(covered)}." * bool(covered)
        caption = self._caption(f"{table.title[0].upper()}{table.title[1:]}.{brackets} A blank label is as above.")
        write_derived(self.folder / "tables" / f"{name}.tex", replace(table, title=caption).latex(name, labels, True))
        write_derived(self.folder / "tables" / f"{name}.wide.csv", table.csv())
        self.printed.append(name)

    def write_index(self, facts: Mapping[str, Any]) -> None:
        versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
        lines = ["# Figures and tables", "", self._caption(SOURCES), ""]
        lines += [f"Made with {versions}. `{RECORD}` has every parameter, option and hash.", ""]
        lines += ["| subject | source | seed | replicates | steps | measured runs |", "|---|---|---|---|---|---|"]
        subjects = {name: own for part in facts["parts"].values() for name, own in part["subjects"].items()}
        for name, own in subjects.items():
            sizes = (own["scenario"].get(key, "varied") for key in ("seed", "replicates", "steps"))
            lines.append(f"| {' | '.join(map(str, [_as_text(name), own['source'], *sizes, own['measured_runs']]))} |")
        if facts["left_out"]:
            lines += ["", "## Left out", "", *(f"- {_as_text(reason)}" for reason in facts["left_out"])]
        lines += ["", "## Figures"]
        for name, caption in self.captions.items():
            links = f"[PDF](figures/{name}.pdf), [data](figures/{name}.csv)"
            lines += ["", f"### {name}", "", f"![{name}](figures/{name}.png)", "", f"{_as_text(caption)} {links}"]
        lines += ["", "## Tables", ""]
        for study, names in self.tables.items():
            lines.append(f"- {study}: [report and notes](reports/{study}.txt)")
            for name in dict.fromkeys([*names, *(name for name in self.printed if name.startswith(f"{study}-"))]):
                forms = [f"[CSV](tables/{name}.csv)"] * (name in names)
                forms += [f"[LaTeX](tables/{name}.tex), [wide CSV](tables/{name}.wide.csv)"] * (name in self.printed)
                lines.append(f"  - {name}: {', '.join(forms)}")
        write_derived(self.folder / "index.md", "\n".join(lines) + "\n")

    def write_proofs(self) -> None:
        """Write a LaTeX document with every figure at its own size, and every table."""
        lines = [
            r"\documentclass{article}",
            r"\usepackage[textwidth=7.05in,textheight=10.4in]{geometry}",
            r"\usepackage{array,booktabs,graphicx,longtable}",
            r"\begin{document}",
            escape(self._caption(SOURCES)),
        ]
        for name, caption in self.captions.items():
            figure = rf"\includegraphics{{figures/{name}.pdf}}\caption{{{escape(caption)}}}\label{{fig:{name}}}"
            lines.append(rf"\begin{{figure}}[p]\centering{figure}\end{{figure}}\clearpage")
        lines += [rf"\input{{tables/{name}.tex}}" for name in self.printed]
        write_derived(self.folder / "proofs.tex", "\n".join([*lines, r"\end{document}", ""]))
