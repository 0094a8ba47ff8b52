"""Putting the paper's files into a folder that may hold the user's own.

The record lists each file that was written, with its hash. Only a file that still has that hash is ever replaced.
"""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from entrench.analysis.studies.stored import check_folder
from entrench.figures.plate_files import write_text
from entrench.models.errors import InputError, read_text
from entrench.sim.files import replacing

RECORD = "provenance.json"
PARTS = ("figures", "tables", "reports")


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def earlier_files(folder: Path, quick: bool = False) -> dict[str, str]:
    """Refuse a folder that cannot be used. Return the hashes of what earlier runs wrote there, by name."""
    for part in ("", *PARTS):
        check_folder(folder / part)
    if not (folder / RECORD).exists():
        return {}
    try:
        record = json.loads(read_text(folder / RECORD, megabytes=100))
        written = dict(record["files"] | record["earlier_files"]) if record["kind"] == "paper" else None
    except (ValueError, KeyError, TypeError, RecursionError):
        written = None
    if written is None:
        raise InputError(f"{folder / RECORD}: `paper` did not write this file, and would replace it. Move it away.")
    if quick and record.get("quick") is False:
        raise InputError(f"{folder}: it holds a full paper, which a draft would replace. Name another folder.")
    return written


def _free_name(name: Path, folder: Path, ours: dict[str, str]) -> Path:
    while (path := folder / name).exists() or path.is_symlink():
        if not path.is_symlink() and _digest(path) == ours.get(name.as_posix(), ""):
            break
        name = name.with_stem(f"{name.stem}.new")
    return name


def deliver(made: Path, folder: Path, facts: dict[str, Any]) -> tuple[list[Path], list[str]]:
    """Copy everything in `made` to `folder`. Return the files written, and remarks on those that were left alone."""
    ours, written, remarks = earlier_files(folder), {}, []
    for source in sorted(path for path in made.rglob("*") if path.is_file()):
        wanted, digest = source.relative_to(made), _digest(source)
        name = wanted if _digest(folder / wanted) == digest else _free_name(wanted, folder, ours)
        if name != wanted:
            remarks.append(f"{wanted} is yours, or you changed it. It stays, and the new one is {name}.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as temporary:
            shutil.copyfile(source, temporary)
        written[name.as_posix()] = digest
    earlier = {name: digest for name, digest in ours.items() if name not in written and (folder / name).exists()}
    if earlier:
        remarks.append(f"{len(earlier)} files are left from an earlier run. {RECORD} lists them as earlier_files.")
    write_text(json.dumps(facts | {"files": written, "earlier_files": earlier}, indent=1) + "\n", folder / RECORD)
    return [folder / name for name in [*written, RECORD]], remarks
