"""Is the adaptive sweep's boundary as accurate as the full grid's, with a fifth of the runs?

    python validation/adaptive.py FOLDER

Both are judged against reference points from plain sweeps on other seeds. The folder keeps the grids and the
references. Errors are along one axis, in cells.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from planes import PLANES, grid
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.special import logit

import entrench
from entrench.analysis.phases.crossings import boundary_of, crossings
from entrench.analysis.phases.runs import Space, bounded
from entrench.analysis.phases.smoothing import smooth, smoothers
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.stats.intervals import proportion
from entrench.sim.sweep.axes import read_axes

POINTS = 16
SLOPE_RUNS, NEWTON_RUNS = 500, (1000, 5000)
ADAPTIVE_SEEDS, UNPAIRED_SEED, FIRST_REFERENCE_SEED = (1, 2), 3, 1000


def reference_point(fixed: dict, along: str, guess: np.ndarray, seeds: Iterator[int]) -> tuple[float, float]:
    """Refine a crossing by Newton's method on the logit. Return it, and the logit's slope there."""

    def log_odds(place: float, runs: int) -> float:
        changes = fixed | {"replicates": runs, "seed": next(seeds)}
        locked = entrench.sweep(vary={along: [float(place)]}, set=changes, jobs=1, progress=False)["locked"]
        return float(logit((locked.sum() + 0.5) / (runs + 1)))

    place, low, high = guess
    slope = (log_odds(high, SLOPE_RUNS) - log_odds(low, SLOPE_RUNS)) / (high - low)
    for runs in NEWTON_RUNS:
        place -= log_odds(place, runs) / slope
    return place, slope


def reference(name: str, found: xr.DataArray, folder: Path) -> pd.DataFrame:
    """Refine some evenly spread crossings of the grid, among those whose interval is on the axis."""
    path, along = folder / f"{name}-reference.csv", found.attrs["along"]
    if not path.exists():
        lines, numbers = np.nonzero(np.isfinite(found.to_numpy()).all(-1))
        seeds, rows = itertools.count(FIRST_REFERENCE_SEED), []
        for chosen in np.linspace(0, len(lines) - 1, POINTS).round().astype(int):
            guess = found[lines[chosen], numbers[chosen]]
            fixed = PLANES[name].set | {found.dims[0]: guess[found.dims[0]].item()}
            rows.append((lines[chosen], *reference_point(fixed, along, guess.to_numpy(), seeds)))
        pd.DataFrame(rows, columns=["line", "place", "slope"]).to_csv(path, index=False)
    return pd.read_csv(path)


def unpaired(name: str, locked: xr.DataArray) -> np.ndarray:
    """Count a grid's locked runs again, each run on its own replicate. Cells far from any doubt are copied."""
    counts, each = locked.sum("replicate").to_numpy(), locked.sizes["replicate"]
    cells = np.argwhere((maximum_filter(counts, 3) > 0) & (minimum_filter(counts, 3) < each))
    space = Space.open(None, read_axes(PLANES[name].vary), PLANES[name].set | {"seed": UNPAIRED_SEED}, None)
    found = space.at(cells.repeat(each, axis=0), np.arange(len(cells) * each), ["locked"])
    counts[tuple(cells.T)] = found["locked"].reshape(-1, each).sum(1)
    return counts


def judge(probability: xr.DataArray, along: str, points: pd.DataFrame) -> dict[str, float]:
    """Compare each reference point with the nearest crossing on its line."""
    found = crossings(probability, along).to_numpy()[points["line"]]
    places, cell = points["place"].to_numpy(), float(np.diff(probability[along])[0])
    nearest = np.nan_to_num(abs(found[..., 0] - places[:, None]), nan=np.inf).argmin(1)
    value, low, high = found[np.arange(len(found)), nearest].T
    errors = abs(value - places) / cell
    return {
        "rms": np.sqrt(np.nanmean(errors**2)),
        "worst": np.nanmax(errors),
        "missed": np.isnan(errors).sum(),
        "covered": ((low <= places) & (places <= high)).sum(),
    }


def compare(name: str, folder: Path) -> None:
    locked = grid(name, folder)["locked"]
    plain, keys, runs = bounded(proportion(locked)), list(PLANES[name].vary), locked.count("replicate").to_numpy()
    found = boundary_of(plain, keys)
    along, points = found.attrs["along"], reference(name, found, folder)
    choices = smoothers(*(locked[key].to_numpy() for key in keys))

    def smoothed(counts: np.ndarray, windows: list) -> dict[str, float]:
        surface = bounded(Estimate(*smooth(windows, counts, runs).bounds))
        return judge(plain.copy(data=surface.to_numpy()), along, points) | {"runs": locked.size}

    counts = locked.sum("replicate").to_numpy()
    rows = {
        "grid": judge(plain, along, points) | {"runs": locked.size},
        "grid, best window": min((smoothed(counts, [window]) for window in choices), key=lambda row: row["rms"]),
        "unpaired grid, smoothed": smoothed(unpaired(name, locked), choices),
    }
    for seed in ADAPTIVE_SEEDS:
        plane = PLANES[name]
        result = entrench.boundary(
            vary=plane.vary, set=plane.set | {"seed": seed}, jobs=1, out=folder / f"{name}-{seed}.nc", progress=False
        )
        rows[f"adaptive, seed {seed}"] = judge(result["p_locked"], along, points) | {"runs": int(result["runs"].sum())}
    # One run at P = 1/2 tells the logit to within 2.
    one_run = 2 * np.sqrt(np.mean(points["slope"] ** -2.0)) / float(np.diff(locked[along])[0])
    print(f"Plane {name}, along {along}, {len(points)} points")
    print(f"Expected rms: grid {one_run / np.sqrt(runs.max()):.2f}, reference {one_run / np.sqrt(NEWTON_RUNS[-1]):.2f}")
    print(pd.DataFrame.from_dict(rows, orient="index").round(2), end="\n\n", flush=True)


def main(folder):
    for name in PLANES:
        compare(name, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
