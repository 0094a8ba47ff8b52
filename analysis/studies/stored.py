"""A finished study, as a value and as a folder: study.json, and one CSV file for each table."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from entrench.analysis.studies.base import Findings, Subject
from entrench.models.errors import InputError, read_text
from entrench.models.tables import unescaped
from entrench.sim.output import Kind, PathLike, adopt, claim_folder, csv_text, replacing, write_derived
from entrench.sim.storage import FORMAT_VERSION

INDEX = "study.json"


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if pd.api.types.infer_dtype(table[name]) == "string"]


def _is_unedited(path: Path, facts: Mapping[str, Any]) -> bool:
    return path.is_file() and _digest(path) == facts["sha256"]


def _digest(path: Path) -> str:
    """Line ends are left out of it, since version control may change them."""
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
    last = [name for name in ("metric", "value", "low", "high") if name in table]
    first = ["subject", "source"]
    return table[[*first, *(name for name in table.columns if name not in first + last), *last]]


@dataclass(frozen=True)
class Study:
    """All subjects' findings. Every table starts with `subject` and `source`. An empty table is left out.

    `provenance` has the `options`, the versions and, under `subjects`, each one's scenario, seed and fit.
    """

    name: str
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    provenance: dict[str, Any]

    @classmethod
    def of(cls, name: str, found: Sequence[tuple[Subject, Findings]], provenance: Mapping[str, Any]) -> Self:
        parts: dict[str, list[pd.DataFrame]] = {}
        for subject, findings in found:
            for title, table in findings.tables.items():
                if len(table):
                    source = table["source"].fillna(subject.source) if "source" in table else subject.source
                    parts.setdefault(title, []).append(table.assign(subject=subject.name, source=source))
        holders: dict[str, list[str]] = {}
        for subject, findings in found:
            for note in findings.notes:
                holders.setdefault(note, []).append(subject.name)
        notes = [note if len(names) == len(found) else f"{', '.join(names)}: {note}" for note, names in holders.items()]
        return cls(name, {title: _joined(tables) for title, tables in parts.items()}, notes, dict(provenance))

    @property
    def subjects(self) -> list[str]:
        return list(self.provenance["subjects"])

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.provenance["options"])

    def save(self, folder: PathLike) -> None:
        """Write the tables and their index. A file that entrench did not write, or that was edited, stays."""
        with claim_study(folder, self.name, self.provenance.get("quick", False)):
            if earlier := _index(Path(folder, INDEX)):
                paths = _table_files(folder, earlier)
                adopt(path for title, path in paths.items() if _is_unedited(path, earlier["tables"][title]))
            tables = {}
            for title, table in self.tables.items():
                path = write_derived(Path(folder, f"{self.name}-{title}.csv"), csv_text(table))
                tables[title] = {"file": path.name, "text": _text_columns(table), "sha256": _digest(path)}
            index = {"name": self.name, "tables": tables, "notes": self.notes, "provenance": self.provenance}
            with replacing(Path(folder, INDEX)) as temporary:
                temporary.write_text(json.dumps(index, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        text = read_text(Path(folder, INDEX), megabytes=100)
        try:
            index = json.loads(text)
            name, newer = index["name"], index["provenance"]["format"] > FORMAT_VERSION
            files = _table_files(folder, index)
            tables = {title: _read_csv(path, index["tables"][title]) for title, path in files.items()}
            loaded = cls(name, tables, index["notes"], index["provenance"])
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder}: this is not a whole, unedited entrench study. Run it again.") from None
        if newer:
            raise InputError(f"{folder}: written by a newer entrench. Upgrade to read it.")
        return loaded
