"""Putting the paper's files into a folder that may hold the user's own. Its record lists each file with its hash."""

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from entrench.models.errors import InputError, read_text
from entrench.sim.execution.definition import fingerprint
from entrench.sim.output import HASHES, Kind, adopt, claim_folder, digest, in_folder, replacing, write_derived

RECORD = "provenance.json"
PARTS = ("figures", "tables", "reports")


def _record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(read_text(path, megabytes=100))
        return record | {"files": record["files"] | record["earlier_files"]} if record["kind"] == "paper" else {}
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}


def earlier_files(folder: Path) -> dict[str, str]:
    """Return the hashes of what earlier runs wrote to a folder, by name."""
    return dict(_record(folder / RECORD).get("files", {}))


@contextmanager
def claim_paper(folder: Path, quick: bool) -> Iterator[None]:
    """Reserve a folder for the paper, unless a draft would replace a full one."""
    with ExitStack() as stack:
        stack.enter_context(claim_folder(folder, RECORD, Kind("a record of `paper`", lambda path: bool(_record(path)))))
        for part in PARTS:
            stack.enter_context(in_folder(folder / part))
        if quick and _record(folder / RECORD).get("quick") is False:
            raise InputError(f"{folder}: it holds a full paper, which a draft would replace. Name another folder.")
        yield


@contextmanager
def unfinished(folder: Path, parts: list[str], quick: bool) -> Iterator[Path]:
    """Yield a hidden folder for the work so far, which goes if the block ends well.

    A draft, or a run of other parts, has another, so that it cannot remove the work of an interrupted run.
    """
    with in_folder(kept := folder / f".unfinished-{fingerprint(parts, quick)[:8]}"):
        yield kept
        shutil.rmtree(kept)


def deliver(made: Path, folder: Path, facts: dict[str, Any]) -> tuple[list[Path], list[str]]:
    """Copy everything in `made` to `folder`. Return the files written, and remarks on those that were left alone."""
    before, written = earlier_files(folder), {}
    names = sorted(path.relative_to(made) for path in made.rglob("*") if path.is_file() and path.name != HASHES)
    adopt(folder / name for name in names if digest(folder / name) == before.get(name.as_posix(), ""))
    with warnings.catch_warnings(record=True, action="always") as kept:
        for name in names:
            path = write_derived(folder / name, partial(shutil.copyfile, made / name))
            written[path.relative_to(folder).as_posix()] = digest(path)
    remarks = [str(warning.message) for warning in kept]
    earlier = {name: known for name, known in before.items() if name not in written and (folder / name).exists()}
    if earlier:
        remarks.append(f"{len(earlier)} files are left from an earlier run. {RECORD} lists them as earlier_files.")
    with replacing(folder / RECORD) as temporary:
        temporary.write_text(json.dumps(facts | {"files": written, "earlier_files": earlier}, indent=1) + "\n", "utf-8")
    return [folder / name for name in [*written, RECORD]], remarks
