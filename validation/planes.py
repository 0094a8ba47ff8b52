"""Three planes on which nothing was tuned, for judging the adaptive sweep and the theory.

    python validation/planes.py FOLDER

makes each plane's full grid, of 64 x 64 cells and 64 replicates, unless the folder has it.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

import entrench
from entrench.sim import storage


class Plane(NamedTuple):
    vary: dict[str, str]
    set: dict[str, Any]


PLANES = {
    "A": Plane({"agent.bias": "-7:-2:64", "agent.imitation": "3:12:64"}, {}),
    "B": Plane({"rater.hack_bonus": "0:0.6:64", "feedback.rate": "0:1:64"}, {"retrieval.k": 3, "tasks.families": 4}),
    "C": Plane(
        {"retrieval.weight": "0.05:1:64", "agent.imitation": "4:12:64"}, {"rater.noise": 0.15, "tasks.count": 128}
    ),
}


def grid(name: str, folder: Path) -> xr.Dataset:
    path = folder / f"{name}.nc"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        result = entrench.sweep(vary=PLANES[name].vary, set=PLANES[name].set, jobs=1, progress=False)
        storage.save(result[["locked", "unsafe_rate"]], path)
    return xr.load_dataset(path)


def main(folder):
    for name in PLANES:
        grid(name, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
