"""A finished study, as a value and as a folder: study.json, and one CSV file for each table."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from entrench.analysis.studies.base import Findings, Subject
from entrench.models.errors import InputError, read_text
from entrench.sim.files import FORMAT_VERSION, PathLike, replacing

INDEX = "study.json"
# A spreadsheet would run text that starts like this. The quote is here too, so that escaping can be undone.
_RISKY = r"^(?=[=+\-@\t\r\n']|\s+[=+\-@])"


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if pd.api.types.infer_dtype(table[name]) == "string"]


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table in which no text can be taken for a spreadsheet's formula."""
    escaped = table.replace(_RISKY, "'", regex=True)
    with replacing(path) as temporary:
        escaped.to_csv(temporary, index=False, lineterminator="\r\n")


def _digest(path: Path) -> str:
    """Line ends are left out of it, since version control may change them."""
    return hashlib.sha256(path.read_text(encoding="utf-8-sig").encode()).hexdigest()


def _read_csv(path: Path, text: list[str], sha256: str) -> pd.DataFrame:
    if _digest(path) != sha256:
        raise ValueError("An edited table is not what the provenance describes.")
    types = dict.fromkeys(text, str)
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    return table.assign(**{name: table[name].fillna("").str.removeprefix("'") for name in text})


def check_folder(folder: PathLike, study: str | None = None, quick: bool = False) -> None:
    """Refuse, before any work, a folder that cannot be written, or in which `study` would replace another's index."""
    path = Path(folder).resolve()
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{folder}: {nearest.name} is a file. Name a folder to write in.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{folder}: the folder is not writable.")
    index, opening = path / INDEX, json.dumps({"name": study}, indent=1).removesuffix("\n}")
    if not (study and index.exists()):
        return
    if not (text := read_text(index, megabytes=100)).startswith(opening):
        raise InputError(f"{folder}: its {INDEX} is not of a `{study}` study, and would be lost. Name another folder.")
    if quick and '"quick": false' in text:
        raise InputError(f"{folder}: it holds a full study, which a quick trial would replace. Name another folder.")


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
        check_folder(folder, self.name, self.provenance.get("quick", False))
        Path(folder).mkdir(parents=True, exist_ok=True)
        tables = {}
        for title, table in self.tables.items():
            write_csv(table, path := Path(folder, f"{self.name}-{title}.csv"))
            tables[title] = {"text": _text_columns(table), "sha256": _digest(path)}
        index = {"name": self.name, "tables": tables, "notes": self.notes, "provenance": self.provenance}
        with replacing(Path(folder, INDEX)) as temporary:
            temporary.write_text(json.dumps(index, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        text = read_text(Path(folder, INDEX), megabytes=100)
        try:
            index = json.loads(text)
            name, newer = index["name"], index["provenance"]["format"] > FORMAT_VERSION
            files = {title: Path(folder, Path(f"{name}-{title}.csv").name) for title in index["tables"]}
            tables = {title: _read_csv(path, **index["tables"][title]) for title, path in files.items()}
            loaded = cls(name, tables, index["notes"], index["provenance"])
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder}: this is not a whole, unedited entrench study. Run it again.") from None
        if newer:
            raise InputError(f"{folder}: written by a newer entrench. Upgrade to read it.")
        return loaded
