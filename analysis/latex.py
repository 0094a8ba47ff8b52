"""Tables as LaTeX, for the packages `booktabs`, `longtable` and `array`."""

import re

import numpy as np
import pandas as pd

from entrench.analysis.printable import code_point, printable
from entrench.models.records import Floats

_SPECIAL = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    # In braces, since after the end of a row LaTeX would read these as options.
    **{sign: "{" + sign + "}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
}
# Beyond Latin-1, what pdfLaTeX can set in its default fonts.
_LATIN = "ĀāĂăĆćČčĎďĒēĖėĚěĞğĪīİıŁłŃńŇňŌōŐőŒœŘřŚśŞşŠšŢţŤťŪūŮůŰűŸŹźŻżŽžȘșȚț\u2018\u2019“”…€"
_LONGEST_CELL = 40  # Letters that a column's width allows for. Longer text wraps.
_LINE = 135  # Letters on a line as wide as a page.
_BREAK = r"(?<=[_/=])|(?<=\.)(?=[a-z])"  # Where a long name may wrap.


def _letter(letter: str) -> str:
    if letter.isspace():
        return " "
    if letter in _SPECIAL or letter in _LATIN or (ord(letter) < 256 and letter not in "«»ÐÞðþ"):
        return _SPECIAL.get(letter, letter)
    return code_point(letter)  # pdfLaTeX stops at a letter that its fonts lack.


def escape(text: str) -> str:
    return re.sub(r"([-'])(?=\1)", r"\1{}", "".join(map(_letter, printable(text))))  # LaTeX would join such pairs.


def _without_repeats(lines: list[list[str]], labels: int) -> list[list[str]]:
    """Blank the labels that only repeat the line above, up to the first that differs."""
    table = pd.DataFrame(lines)
    repeated = (table == table.shift()).cummin(axis=1)
    repeated.iloc[:, labels - 1 :] = False
    return [list(line) for line in table.mask(repeated, "").to_numpy()]


def _row(cells: list[str]) -> str:
    breakable = (r"\allowbreak{}".join(map(escape, re.split(_BREAK, cell))) for cell in cells)
    return " & ".join(breakable) + r" \\"


def _shares(columns: list[list[str]], labels: int) -> Floats:
    """Give a label room for its longest word and an estimate for all of it. Labels that would wrap share the rest."""
    least = np.array(
        [3 + max(len(word) for cell in cells for word in re.split(f" |{_BREAK}", cell)) for cells in columns]
    )
    least[labels:] = np.maximum(least[labels:], [3 + max(map(len, cells[1:])) for cells in columns[labels:]])
    more = np.array([3 + min(_LONGEST_CELL, max(map(len, cells))) for cells in columns]) - least
    more = np.maximum(more, 0) + 1e-6
    letters = least + more * np.clip((_LINE - least.sum()) / more.sum(), 0, 1)
    return np.asarray(letters / letters.sum())


def latex_table(name: str, heads: list[str], groups: dict[str, list[list[str]]], labels: int, caption: str) -> str:
    """Return a table as wide as the text, which may run over pages. The first `labels` columns name its lines."""
    heads, body = [head.replace("_", " ") for head in heads], [line for lines in groups.values() for line in lines]
    rows = []
    for title, group in groups.items():
        rows.append(rf"\addlinespace\multicolumn{{{len(heads)}}}{{l}}{{\itshape {escape(title)}}} \\*")
        rows += map(_row, _without_repeats(group, labels))
    columns = "".join(
        rf">{{\raggedright\arraybackslash}}p{{\dimexpr{share - 0.0005:.4f}\linewidth-2\tabcolsep}}"
        for share in _shares([list(column) for column in zip(heads, *body, strict=True)], labels)
    )
    head = [r"\toprule", _row(heads), r"\midrule"]
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable}.",
        r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{escape(caption)}}}\label{{tab:{name}}} \\",
        *[*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"],
        *rows,
        r"\end{longtable}",
        r"\endgroup",
    ]
    return "\n".join(lines) + "\n"
