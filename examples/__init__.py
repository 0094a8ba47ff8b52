"""Real logs that ship with the package."""

import shutil
from os import PathLike
from pathlib import Path

from entrench.models.errors import InputError
from entrench.sim.output import replacing


def example(folder: str | PathLike[str]) -> Path:
    """Copy the example logs into a folder. A file that is there and differs is never overwritten.

    Parameters
    ----------
    folder
        Where to put them. It is made if need be.

    Returns
    -------
    pathlib.Path
        The folder.
    """
    home, folder = Path(__file__).parent, Path(folder)
    sources = [home / "README.md", *(path for path in home.glob("[!_]*/**/*") if path.is_file())]
    copies = {source: folder / source.relative_to(home) for source in sources}
    for source, copy in copies.items():
        if copy.exists() and copy.read_bytes() != source.read_bytes():
            raise InputError(f"{copy}: a different file of this name is there already. Choose another folder.")
    for source, copy in copies.items():
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as temporary:
                shutil.copyfile(source, temporary)
    return folder
