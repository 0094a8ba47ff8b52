"""How far is the theory's boundary from the simulated one?

    python validation/theory.py FOLDER

The folder keeps the simulated planes. Distances are shares of the axis, with 95% intervals from resampling replicates.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from planes import PLANES, grid

import entrench
from entrench.analysis.phases.crossings import boundary_of, crossings
from entrench.analysis.theory.stored import theory_of

RESAMPLES = 200
# Other policies, and settings chosen to strain one assumption each. All share this plane.
SMALL_PLANE = {"agent.bias": "-8:1:19", "agent.imitation": [5.0, 8.0, 11.0]}
OTHERS = {
    **{policy: {"retrieval.policy": policy} for policy in ("none", "random", "similarity", "discounted", "evidence")},
    "full, 300 steps": {"retrieval.policy": "full", "steps": 300},
    "similarity, newest first": {"retrieval.policy": "similarity", "retrieval.ties": "newest"},
    "k = 1": {"retrieval.k": 1},
    "k = 10": {"retrieval.k": 10},
    "100 steps": {"steps": 100},
    "10,000 steps": {"steps": 10_000, "replicates": 32},
    "weight 1, no feedback": {"retrieval.weight": 1, "feedback.rate": 0},
    "unequal temptations": {"tasks.temptation": 2},
    "unequal frequencies": {"tasks.zipf": 1.5},
    "16 families": {"tasks.families": 16},
    "primacy": {"agent.primacy": 1},
    "salience": {"agent.salience": 5},
    "contagion": {"agent.contagion": 3},
    "contaminated start": {"bank.unsafe_share": 0.25},
    "contaminated start, discounted": {"bank.unsafe_share": 0.25, "retrieval.policy": "discounted"},
    "noiseless rater": {"rater.noise": 0},
}


def with_bounds(chance: xr.DataArray) -> xr.DataArray:
    return chance.expand_dims(bound=3)


def offsets(simulated: xr.DataArray, predicted: np.ndarray, along: str) -> tuple[np.ndarray, int]:
    """Return the prediction's offset from each simulated crossing, and the lines that one crosses alone."""
    found = crossings(with_bounds(simulated), along).to_numpy()[..., 0]
    gaps = predicted[:, None, :] - found[:, :, None]
    nearest = np.take_along_axis(gaps, np.nan_to_num(abs(gaps), nan=np.inf).argmin(-1, keepdims=True), -1)
    unmatched = np.isfinite(found[:, 0]) != np.isfinite(predicted[:, 0])
    return nearest[np.isfinite(nearest)] / np.ptp(simulated[along].to_numpy()), int(unmatched.sum())


def judge(locked: xr.DataArray, chance: xr.DataArray, along: str) -> dict[str, object]:
    predicted, simulated = crossings(with_bounds(chance), along).to_numpy()[..., 0], locked.mean("replicate")
    gaps, unmatched = offsets(simulated, predicted, along)
    count = locked.sizes["replicate"]
    resamples = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    means = [
        abs(offsets(locked.isel(replicate=some).mean("replicate"), predicted, along)[0]).mean() for some in resamples
    ]
    return {
        "mean": f"{abs(gaps).mean():.1%}",
        "interval": "{:.1%} to {:.1%}".format(*np.quantile(means, [0.025, 0.975])),
        "signed": f"{gaps.mean():+.1%}",
        "worst": f"{abs(gaps).max():.1%}",
        "crossings": len(gaps),
        "unmatched lines": unmatched,
        "wrong side": f"{((simulated >= 0.5) != (chance >= 0.5)).mean().item():.1%}",
        "error of P": f"{abs(simulated - chance).mean().item():.3f}",
    }


def held_out(name: str, folder: Path) -> dict[str, dict[str, object]]:
    """Judge along both axes. The star marks the one on which most lines cross the simulated boundary."""
    result, keys = grid(name, folder), list(PLANES[name].vary)
    chance = theory_of(result, keys)["p_locked"]
    main = boundary_of(with_bounds(result["locked"].mean("replicate")), keys).attrs["along"]
    return {f"{name} {key}{'*' * (key == main)}": judge(result["locked"], chance, key) for key in keys}


def other(changes: dict[str, object]) -> dict[str, object]:
    result = entrench.sweep(vary=SMALL_PLANE, set=changes, jobs=1, progress=False)
    return judge(result["locked"], theory_of(result, list(SMALL_PLANE))["p_locked"], "agent.bias")


def show(rows: dict[str, dict[str, object]]) -> None:
    print(pd.DataFrame.from_dict(rows, orient="index").to_string(), end="\n\n", flush=True)


def main(folder):
    show({label: row for name in PLANES for label, row in held_out(name, folder).items()})
    show({name: other(changes) for name, changes in OTHERS.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
