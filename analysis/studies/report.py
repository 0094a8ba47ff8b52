"""A study's report and its printed tables, for one subject or for several."""

import math
from dataclasses import replace
from typing import Any

from entrench.analysis.report import Report, Table, counted, shown
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.studies import cures
from entrench.analysis.studies.conditions import report as conditions
from entrench.analysis.studies.reporting import Conclusion, listed, size_of
from entrench.analysis.studies.stored import Study, named_notes
from entrench.analysis.studies.study import module_of
from entrench.analysis.summary import setup_notes

TRIAL = "This is a quick trial, too small to conclude from."


def _title(study: Study, subject: str) -> str:
    return f"{subject} ({study.provenance['subjects'][subject]['source']})"


def _sentence(conclusion: Conclusion) -> str:
    return f"{conclusion.finding[0].upper()}{conclusion.finding[1:]}: {conclusion.evidence}"


def _own_tables(study: Study, subject: str) -> dict[str, Table]:
    own = study.of_subject(subject)
    return dict(module_of(study.name).tables(own)) | cures.tables(own) | conditions.tables(own)


def _shared_tables(study: Study) -> dict[str, Table]:
    module = module_of(study.name)
    return dict(module.tables_across_subjects(study)) if hasattr(module, "tables_across_subjects") else {}


def study_tables(study: Study) -> dict[str, Table]:
    """Return the tables that sum a study up, by name. The first column of each names the subject and its source."""
    parts = [(_title(study, subject), _own_tables(study, subject)) for subject in study.subjects]
    joined: dict[str, Table] = {}
    for title, tables in [*parts, ("all fits (calibrated)", _shared_tables(study))]:
        for name, table in tables.items():
            rows = [*(joined[name].rows if name in joined else ()), *([title, *row] for row in table.rows)]
            joined[name] = replace(table, columns=["subject", *table.columns], rows=rows)
    return {name: table for name, table in joined.items() if table.rows}


def _answer_for_all(conclusions: dict[str, Conclusion]) -> str:
    """Say which subjects have which finding, and the range of their first figure."""
    holders: dict[str, list[str]] = {}
    for subject, conclusion in conclusions.items():
        holders.setdefault(conclusion.finding, []).append(subject)
    groups = sorted(holders.items(), key=lambda group: -len(group[1]))
    everyone = "both subjects" if len(conclusions) == 2 else f"all {len(conclusions)} subjects"
    said = [f"{everyone if len(groups) == 1 else listed(names, 3)}, {finding}" for finding, names in groups[:3]]
    others = sum(len(names) for _, names in groups[3:])
    answer = f"For {'; for '.join(said)}{f'; the other {others} differ' * bool(others)}."
    column = next(iter(next(iter(conclusions.values())).figures))
    figures = [(own.figures[column], subject) for subject, own in conclusions.items()]
    known = sorted(
        (pair for pair in figures if isinstance(pair[0], Estimate) and not math.isnan(pair[0].value)),
        key=lambda pair: pair[0].value,
    )
    if len(known) < 2:
        return answer
    lowest, highest = (f"{shown(figure, column.form)} for {subject}" for figure, subject in (known[0], known[-1]))
    return f"{answer} The {column.heading} is from {lowest} to {highest}."


def _basis(study: Study, conclusions: dict[str, Conclusion]) -> str:
    sources = dict.fromkeys(facts["source"] for facts in study.provenance["subjects"].values())
    sizes = {own.size or size_of(study.of_subject(subject)) for subject, own in conclusions.items()}
    if len(conclusions) == 1:
        basis = f"{_title(study, study.subjects[0])}: {sizes.pop()}."
    else:
        size = f"each with {sizes.pop()}" if len(sizes) == 1 else "each at its own horizon"
        basis = f"{counted(len(conclusions), 'subject')} ({' or '.join(sources)}), {size}."
    warning = TRIAL if study.provenance["quick"] else "It is no evidence about a real agent." * ("simulated" in sources)
    return f"{basis} {warning}".strip()


def study_report(study: Study) -> Report:
    """Return what a study found.

    Parameters
    ----------
    study
        From `study`, or from `Study.load`.

    Returns
    -------
    Report
        The conclusion, with one subject's main table or a row for each of several. The other tables are verbose.
    """
    parts = {subject: study.of_subject(subject) for subject in study.subjects}
    conclusions: dict[str, Conclusion] = {name: module_of(study.name).conclude(own) for name, own in parts.items()}
    first, each = next(iter(conclusions.values())), list[str]()
    if len(conclusions) == 1:
        answer, tables = _sentence(first), list(first.tables)
    else:
        rows: list[list[Any]] = [[subject, *own.figures.values()] for subject, own in conclusions.items()]
        answer, tables = _answer_for_all(conclusions), [Table("By subject", ["subject", *first.figures], rows)]
        each = [f"{subject}: {_sentence(own)}" for subject, own in conclusions.items()]
    for subject in study.subjects:
        tables += [
            replace(table, title=f"{_title(study, subject)}: {table.title}", verbose=True)
            for table in _own_tables(study, subject).values()
        ]
    tables += [replace(table, verbose=True) for table in _shared_tables(study).values()]
    replaced = {subject: setup_notes(facts) for subject, facts in study.provenance["subjects"].items()}
    of_findings = {subject: [*conditions.notes(parts[subject]), *own.notes] for subject, own in conclusions.items()}
    notes = [*named_notes(replaced), *study.warnings, *named_notes(of_findings)]
    said = {*study.warnings, *(f"{subject}: {note}" for subject, own in replaced.items() for note in own)}
    details = [*each, *(note for note in study.notes if note not in said)]
    return Report(answer, _basis(study, conclusions), tables, notes, details)


def describe_study(study: Study, verbose: bool = False) -> str:
    """Return a study's report as text.

    Parameters
    ----------
    study
        From `study`, or from `Study.load`.
    verbose
        Whether to add every table and assumption to what fits on a screen.

    Returns
    -------
    str
    """
    return study_report(study).text(verbose)
