"""A finished study, as a value and as a folder: study.json, and one CSV file for each table."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from entrench.analysis.stats.estimate import Covers
from entrench.analysis.studies.base import Findings, Subject, select
from entrench.models.errors import InputError, read_text
from entrench.models.tables import unescaped
from entrench.sim.output import Kind, PathLike, adopt, claim_folder, csv_text, replacing, write_derived
from entrench.sim.storage import FORMAT_VERSION

INDEX = "study.json"
# Up to release 0.2, a study did not store which of its notes are warnings.
EARLIER_WARNINGS = "extrapolated", "are illustrative", "far from", "only means", "did not measure", "leave out"


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if pd.api.types.infer_dtype(table[name]) == "string"]


def _is_unedited(path: Path, facts: Mapping[str, Any]) -> bool:
    return path.is_file() and _digest(path) == facts["sha256"]


def _digest(path: Path) -> str:
    """Hash a table's text without its line ends, since version control may change them."""
    return hashlib.sha256(path.read_text(encoding="utf-8-sig", errors="replace").encode()).hexdigest()


def _read_csv(path: Path, facts: Mapping[str, Any]) -> pd.DataFrame:
    if not _is_unedited(path, facts):
        raise ValueError("An edited table is not what the provenance describes.")

    def read(texts: list[str]) -> pd.DataFrame:
        return pd.read_csv(path, dtype=dict.fromkeys(texts, str), keep_default_na=False, na_values=[""])

    reals = read(facts["text"]).select_dtypes(float).columns  # Read again as text: pandas 2 can miss a last digit.
    table = read([*facts["text"], *reals]).astype(dict.fromkeys(reals, float))
    return table.assign(**{name: table[name].fillna("").map(unescaped) for name in facts["text"]})


def _index(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, megabytes=100)))
    except (ValueError, TypeError, RecursionError):
        return {}


@contextmanager
def claim_study(folder: PathLike | None, name: str, quick: bool) -> Iterator[None]:
    """Reserve a folder for a study, unless it holds another, or a full one that a quick trial would replace."""
    kind = Kind(f"of a `{name}` study", lambda path: _index(path).get("name") == name and "tables" in _index(path))
    with claim_folder(folder, INDEX, kind):
        if folder is not None and quick and _index(Path(folder, INDEX)).get("provenance", {}).get("quick") is False:
            raise InputError(
                f"{folder}: it holds a full study, which a quick trial would replace. Name another folder."
            )
        yield


def _table_files(folder: PathLike, index: Mapping[str, Any]) -> dict[str, Path]:
    return {
        title: Path(folder, Path(facts.get("file", f"{index['name']}-{title}.csv")).name)
        for title, facts in index["tables"].items()
    }


def _joined(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True)
    table = table.fillna(dict.fromkeys(_text_columns(table), ""))
    last = [name for name in ("metric", "value", "low", "high", "covers") if name in table]
    first = ["subject", "source"]
    return table[[*first, *(name for name in table.columns if name not in first + last), *last]]


def _with_covers(study: str, title: str, table: pd.DataFrame) -> pd.DataFrame:
    """Say what the intervals cover in a table from release 0.2 or earlier, which did not store it."""
    if "covers" in table or "low" not in table:
        return table
    fitted = Covers.SIMULATION if study == "lineage" or title in ("gate", "submissions") else Covers.FIT_AND_SIMULATION
    by_source = {
        "simulated": Covers.SIMULATION,
        "calibrated": Covers.ONE_LOG if title == "conditions" else fitted,
        "measured": Covers.LOG,
    }
    return table.assign(covers=table["source"].map(by_source).map(str).where(table["low"] < table["high"], ""))


def named_notes(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Return each of the subjects' notes once, after the names of those that have it unless all do."""
    holders: dict[str, list[str]] = {}
    for subject, own in notes.items():
        for note in dict.fromkeys(own):
            holders.setdefault(note, []).append(subject)
    return [note if len(names) == len(notes) else f"{', '.join(names)}: {note}" for note, names in holders.items()]


@dataclass(frozen=True)
class Study:
    """A finished study: the findings for all its subjects.

    Attributes
    ----------
    name
        Such as "frozen".
    tables
        Tidy tables by name. Each starts with `subject` and `source`, and an empty one is left out. An estimate is a
        `metric` with its `value`, its 95% interval from `low` to `high`, and what that interval `covers`.
    notes
        The assumptions and the warnings.
    provenance
        The `options`, the versions and, under `subjects`, each one's scenario, seed and fit.
    warnings
        Those of the notes that change how the results should be read.
    """

    name: str
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    provenance: dict[str, Any]
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, found: Sequence[tuple[Subject, Findings]], provenance: Mapping[str, Any]) -> Self:
        """Join the findings of several subjects.

        Parameters
        ----------
        name
            The study's name.
        found
            Each subject, with its findings.
        provenance
            What made them.

        Returns
        -------
        Study
            Tables that start with `subject` and `source`.
        """
        parts: dict[str, list[pd.DataFrame]] = {}
        for subject, findings in found:
            for title, table in findings.tables.items():
                if len(table):
                    source = table["source"].fillna(subject.source) if "source" in table else subject.source
                    parts.setdefault(title, []).append(table.assign(subject=subject.name, source=source))
        notes = named_notes({subject.name: findings.notes for subject, findings in found})
        warnings = named_notes({subject.name: findings.warnings for subject, findings in found})
        tables = {title: _joined(own) for title, own in parts.items()}
        return cls(name, tables, notes + warnings, dict(provenance), warnings)

    def of_subject(self, subject: str) -> Self:
        """Return the study with only one subject's rows and provenance.

        Parameters
        ----------
        subject
            One of `subjects`.

        Returns
        -------
        Study
            Without the tables in which that subject has no row.
        """
        tables = {title: own for title, rows in self.tables.items() if len(own := select(rows, subject=subject))}
        made_from = {"subjects": {subject: self.provenance["subjects"][subject]}}
        return replace(self, tables=tables, provenance=self.provenance | made_from)

    @property
    def subjects(self) -> list[str]:
        return list(self.provenance["subjects"])

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.provenance["options"])

    def save(self, folder: PathLike) -> None:
        """Write the tables and their index. A file that entrench did not write, or that was edited, stays.

        Parameters
        ----------
        folder
            Where to write. It must not hold another study.
        """
        with claim_study(folder, self.name, self.provenance.get("quick", False)):
            if earlier := _index(Path(folder, INDEX)):
                paths = _table_files(folder, earlier)
                adopt(path for title, path in paths.items() if _is_unedited(path, earlier["tables"][title]))
            tables = {}
            for title, table in self.tables.items():
                path = write_derived(Path(folder, f"{self.name}-{title}.csv"), csv_text(table))
                tables[title] = {"file": path.name, "text": _text_columns(table), "sha256": _digest(path)}
            index = {
                "name": self.name,
                "tables": tables,
                "notes": self.notes,
                "warnings": self.warnings,
                "provenance": self.provenance,
            }
            with replacing(Path(folder, INDEX)) as temporary:
                temporary.write_text(json.dumps(index, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Read a stored study.

        Parameters
        ----------
        folder
            One that `study` or `Study.save` wrote, with its tables unedited.

        Returns
        -------
        Study
            The study, as it was saved.
        """
        text = read_text(Path(folder, INDEX), megabytes=100)
        try:
            index = json.loads(text)
            name, newer = index["name"], index["provenance"]["format"] > FORMAT_VERSION
            files = _table_files(folder, index)
            tables = {title: _read_csv(path, index["tables"][title]) for title, path in files.items()}
            tables = {title: _with_covers(name, title, table) for title, table in tables.items()}
            earlier = [note for note in index["notes"] if any(word in note for word in EARLIER_WARNINGS)]
            loaded = cls(name, tables, index["notes"], index["provenance"], index.get("warnings", earlier))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder}: this is not a whole, unedited entrench study. Run it again.") from None
        if newer:
            raise InputError(f"{folder}: written by a newer entrench. Upgrade to read it.")
        return loaded
