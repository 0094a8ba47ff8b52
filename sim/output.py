"""The output guard: whether a path may be written, and writing it whole, by one writer at a time.

- A path that the user named is replaced only by a file of its own `Kind`. Hold `claim` from before the work until
  the file is written, as `@writes` does, and write it with `replacing`.
- A path that we derived, such as a report beside the output, is written with `write_derived`. It is replaced only
  if we wrote it and it is unchanged, which a hidden list of hashes in its folder tells. Otherwise the new file gets
  `.new` in its name, so that neither the user's file nor the finished work is lost.
"""

import hashlib
import json
import os
import shutil
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import pandas as pd

from entrench.models.errors import InputError
from entrench.models.tables import RISKY

PathLike: TypeAlias = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])

HASHES = ".entrench-files.json"


class Kind(NamedTuple):
    """A kind of file: its name in messages, such as "an entrench fit", and a test of an existing file."""

    name: str
    matches: Callable[[Path], bool]


class _Claims(threading.local):
    def __init__(self) -> None:
        self.paths: set[Path] = set()


_claims = _Claims()


def starts_with(path: Path, opening: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def _is_read_only(path: Path) -> bool:
    # The mode counts too, since the superuser may write anything.
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def check_writable(path: PathLike) -> None:
    """Refuse a path at which no file can be written."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: this is not a regular file. Name the file to write.")
    if not (folder := path.resolve().parent if path.is_symlink() else path.parent).is_dir():
        raise InputError(f"{path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{path}: the folder {folder} is not writable.")
    if _is_read_only(path):
        raise InputError(f"{path}: the file is read-only. Choose another name, or make it writable.")


def check_not_input(path: PathLike | None, *inputs: object) -> None:
    """Refuse to write over a file that is being read. Inputs may be lists; what is not a path is passed over."""
    flat = [each for given in inputs for each in (given if isinstance(given, list | tuple) else [given])]
    read = [Path(each).resolve() for each in flat if isinstance(each, str | os.PathLike) and Path(each).is_file()]
    if path is not None and Path(path).resolve() in read:
        raise InputError(f"{path}: this file is an input, and would be lost. Choose another name for the output.")


@contextmanager
def locked(path: PathLike, seconds: float = 0) -> Iterator[None]:
    """Be the only writer of a path, in any process. Refuse if another has not finished within `seconds`."""
    import filelock  # Slow to import, and only writers need it.

    target = Path(path).resolve()
    marker = target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}.lock")
    lock = filelock.FileLock(marker, thread_local=False)
    try:
        while (
            lock.acquire(timeout=seconds, poll_interval=0.002) and not marker.exists()
        ):  # Its last holder removed it just now.
            lock.release()
    except filelock.Timeout:
        raise InputError(f"{path}: another writer has this file open. Let it finish, or choose another name.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            marker.unlink()
        lock.release()


@contextmanager
def _holding(path: PathLike, seconds: float = 0) -> Iterator[None]:
    """Lock a path, unless this thread holds it already."""
    with ExitStack() as stack:
        if (target := Path(path).resolve()) not in _claims.paths:
            stack.enter_context(locked(path, seconds))
            _claims.paths.add(target)
            stack.callback(_claims.paths.discard, target)
        yield


@contextmanager
def claim(path: PathLike | None, kind: Kind, *inputs: object) -> Iterator[None]:
    """Reserve a path that the user named, or refuse it. `inputs` are being read, and must not be it.

    None claims nothing. A thread may claim again what it holds, as `Fit.save` does within `calibrate`.
    """
    if path is None:
        yield
        return
    check_writable(path := Path(path))
    check_not_input(path, *inputs)
    with _holding(path):
        if path.is_file() and path.stat().st_size and not kind.matches(path):
            raise InputError(f"{path}: this is not {kind.name}, and would be lost. Choose another name.")
        yield


def writes(kind: Kind) -> Callable[[Function], Function]:
    """Make a function claim its keyword `out` while it runs. All of its other arguments count as inputs."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def claiming(*arguments: Any, out: PathLike | None = None, **options: Any) -> Any:
            with claim(out, kind, *arguments, *options.values()):
                return function(*arguments, out=out, **options)

        return cast(Function, claiming)

    return decorate


@contextmanager
def in_folder(folder: PathLike | None) -> Iterator[None]:
    """Make a folder to write in, or refuse it. If nothing is written, it is removed again."""
    if folder is None:
        yield
        return
    places = [Path(folder), *Path(folder).parents]
    missing = [place for place in places if not place.exists()]
    if not (nearest := places[len(missing)]).is_dir():
        raise InputError(f"{folder}: {nearest.name} is a file. Name a folder to write in.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{folder}: the folder is not writable.")
    Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for place in missing:
                place.rmdir()


@contextmanager
def claim_folder(folder: PathLike | None, index: str, kind: Kind) -> Iterator[None]:
    """Make and reserve a folder that the user named. Its file `index` says which kind of folder it is."""
    with in_folder(folder), claim(None if folder is None else Path(folder, index), kind):
        yield


def _copy_permissions(source: Path, copy: Path) -> None:
    copy.touch()
    shutil.copymode(source, copy)
    for owner in {"group": source.stat().st_gid}, {"user": source.stat().st_uid}:
        with suppress(OSError, AttributeError):  # Not ours to give, or a system that has no owners.
            shutil.chown(copy, **owner)  # type: ignore[call-overload,arg-type,unused-ignore]


@contextmanager
def _temporary(target: Path, folder: Path) -> Iterator[Path]:
    temporary = folder / f".{uuid.uuid4().hex[:12]}{target.suffix}"
    try:
        if target.is_file() and not _is_read_only(target):
            _copy_permissions(target, temporary)  # First, so that the content is never open to more readers.
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _put(temporary: Path, target: Path) -> None:
    with temporary.open("r+b") as file:
        os.fsync(file.fileno())
    temporary.replace(target)


@contextmanager
def replacing(path: PathLike, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place and the permissions of a claimed `path`, if the block ends well."""
    check_writable(path)
    target = Path(path).resolve()
    folder = scratch if scratch and not Path(path).is_symlink() else target.parent  # A rename stays on one disk.
    with _temporary(target, folder) as temporary:
        yield temporary
        _put(temporary, target)


def digest(path: Path) -> str | None:
    """Return the SHA-256 of a file, or None if there is none."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hashes(folder: Path) -> dict[str, str | None]:
    try:
        return dict(json.loads((folder / HASHES).read_bytes()))
    except (OSError, ValueError, TypeError):  # Then nothing there is known to be ours.
        return {}


def is_ours(path: Path) -> bool:
    """Whether a file was written by `write_derived`, and is unchanged."""
    return path.is_file() and not path.is_symlink() and digest(path) == _hashes(path.parent).get(path.name)


def is_listed(path: Path) -> bool:
    """Whether `write_derived` has ever written at this path, as far as its folder tells."""
    return path.name in _hashes(path.parent)


def adopt(paths: Iterable[Path]) -> None:
    """Count files as ours, as they are now. The caller has checked them against an index of its own."""
    for path in paths:
        with locked(path.with_name(HASHES), seconds=60):
            hashes = _hashes(path.parent)
            if hashes.get(path.name) != (current := digest(path)):
                with replacing(path.with_name(HASHES)) as temporary:
                    temporary.write_text(json.dumps(hashes | {path.name: current}, indent=1) + "\n", "utf-8")


def write_derived(path: Path, content: str | Callable[[Path], object]) -> Path:
    """Write a file that the user did not name, and return where it went.

    `content` is text, or a function that writes to the path that it is given. If a file is in the way that is not
    ours, has been changed or is read-only, the new one is NAME.new.SUFFIX, and a warning says so.
    """
    with _temporary(path, path.parent) as temporary, _holding(path, seconds=60):
        if isinstance(content, str):
            temporary.write_text(content, "utf-8", "backslashreplace", newline="")
        else:
            content(temporary)
        free, new = path, digest(temporary)
        while os.path.lexists(free) and digest(free) != new and (not is_ours(free) or _is_read_only(free)):
            free = free.with_stem(f"{free.stem}.new")
        if digest(free) != new:
            _put(temporary, free)
        adopt([free])
    if free != path:
        warnings.warn(f"{path} is yours, or you changed it. It stays, and the new one is {free.name}.", stacklevel=2)
    return free


def csv_text(table: pd.DataFrame, float_format: str | None = None) -> str:
    """Return a table as CSV in which no text can be taken for a spreadsheet's formula. `tables.unescaped` undoes it."""
    header = pd.Series(table.columns, dtype=object).replace(RISKY, "'", regex=True).tolist()
    escaped = table.replace(RISKY, "'", regex=True)
    return escaped.to_csv(header=header, index=False, lineterminator="\r\n", float_format=float_format)
