"""`sensitivity`: Sobol indices of the results, over stated ranges of some keys.

The simulator's own noise is one more input, `chance`, which picks the replicates that a point runs. Points that
differ in one key then share their luck, so noise cannot pass for that key's effect, and it gets an index of its own.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.stats import norm, qmc, sobol_indices

from entrench.analysis.phases.runs import Space
from entrench.analysis.stats.estimate import PARTS
from entrench.analysis.stats.intervals import LEVEL, unknown_metric
from entrench.analysis.summary import label
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.scenario import Overrides, ScenarioLike, assignments, is_whole, read_varied
from entrench.sim import storage
from entrench.sim.core.metrics import MEANINGS, PROBE_RESULTS
from entrench.sim.execution.batches import split
from entrench.sim.output import writes
from entrench.sim.setup import FitLike
from entrench.sim.sweep.axes import is_logarithmic, read_axes

CHANCE = "chance"
REPLICATES = 8  # At each point, unless the user says otherwise. More points are worth more than more replicates.
LEVELS = 1001  # Values that stand for a whole range.
RESAMPLES, RESAMPLED_AT_ONCE = 500, 1 << 21
MOST_KEYS, MOST_RUNS = 16, 10**7


def _whole_numbers(key: str, low: float, high: float, logarithmic: bool) -> list[int]:
    if low % 1 or high % 1:
        raise InputError(f"--vary: {key} takes whole numbers, so the ends of its range should be whole too.")
    if high - low < LEVELS and not logarithmic:
        return list(range(int(low), int(high) + 1))
    spaced = (np.geomspace if logarithmic else np.linspace)(low, high + 1, LEVELS, endpoint=False)
    return [int(value) for value in spaced]


def _levels(key: str, given: Any) -> list[Any]:
    """Return a key's equally likely values: those of a sweep's axis, or enough to fill a range LOW:HIGH[:log]."""
    if isinstance(given, tuple) and len(given) == 2 and all(isinstance(end, Real) for end in given):
        given = f"{given[0]}:{given[1]}"
    parts = [part.strip().lower() for part in given.split(":")] if isinstance(given, str) else []
    if len(parts) < 2 or parts[2:] not in ([], ["log"]) or key.endswith(("embeddings", "table", "formula")):
        return read_axes({key: given})[key]
    try:
        low, high = sorted(map(float, parts[:2]))
    except ValueError:
        raise InputError(f"--vary: '{key}={given}' should be KEY=LOW:HIGH[:log] or KEY=A,B,C.") from None
    if not np.isfinite(high - low) or (len(parts) > 2 and low <= 0):
        raise InputError(f"--vary: in '{key}={given}', LOW and HIGH should be finite, and above 0 for `log`.")
    values = read_axes({key: ":".join([*parts[:2], str(LEVELS), *parts[2:]])})[key]
    return _whole_numbers(key, low, high, len(parts) > 2) if is_whole(key) else values


def _read_ranges(vary: Overrides, scenario: ScenarioLike, changes: Overrides) -> dict[str, list[Any]]:
    fixed = assignments(changes, "--set")
    stated = {key: given for key, given in read_varied(scenario).items() if key not in fixed}
    ranges = {key: _levels(key, given) for key, given in (stated | assignments(vary, "--vary")).items()}
    if not 1 <= len(ranges) <= MOST_KEYS:
        raise InputError(f"--vary: give from 1 to {MOST_KEYS} keys with their ranges, as in agent.bias=-6:-2.")
    for key, values in ranges.items():
        if all(value == values[0] for value in values):
            raise InputError(f"--vary: {key} has one value. Give it a range, or use --set.")
    return ranges


def _range_text(values: NDArray[Any]) -> str:
    if len(values) <= 6 or values.dtype.kind not in "iuf":
        return ", ".join(label(value) for value in values.tolist())
    whole_range = len(values) == LEVELS or (values.dtype.kind != "f" and (np.diff(values) == 1).all())
    count, scale = "" if whole_range else f"{len(values)} values, ", ", logarithmic" * is_logarithmic(values)
    return f"{count}{values.min():g} to {values.max():g}{scale}"


def _check_metric(metric: str, space: Space) -> None:
    probed = np.all(space.coordinates.get("probes.every", space.setup.scenario.probes.every))
    known = MEANINGS | (PROBE_RESULTS if probed else {})
    if metric not in known:
        raise unknown_metric(metric, list(known))
    if space.setup.cannot_tell(metric):
        raise InputError(f"--metric: the fit's log does not tell {metric}. Choose another, such as gini.")


def _outputs(space: Space, design: Floats, replicates: int) -> xr.Dataset:
    """Return the mean of each result at each point. The design's last column is chance."""
    ranges = space.axes
    places = (design[:, :-1] * [len(values) for values in ranges.values()]).astype(int).repeat(replicates, axis=0)
    luck = np.unique(design[:, -1], return_inverse=True)[1]
    found = space.at(places, (luck[:, None] * replicates + np.arange(replicates)).ravel(), [*MEANINGS, *PROBE_RESULTS])
    horizon = space.steps[places[:, list(ranges).index("steps")] if "steps" in ranges else 0]
    found["collapse_step"] = np.fmin(found["collapse_step"], horizon)
    means = {name: ("point", array.reshape(-1, replicates).mean(1)) for name, array in found.items()}
    return xr.Dataset({name: mean for name, mean in means.items() if not space.setup.cannot_tell(name)})


def saltelli_design(inputs: int, samples: int, seed: int) -> Floats:
    """Return points in the unit cube. Each sample gives A, then A with each input in turn from B, and then B."""
    a, b = np.split(qmc.Sobol(2 * inputs, rng=seed).random(samples)[:, None], 2, axis=-1)
    from_b = np.vstack([np.zeros(inputs), np.eye(inputs), np.ones(inputs)])
    return np.where(from_b, b, a).reshape(-1, inputs)


def indices(outputs: Floats, seed: int) -> Floats:
    """Return the indices by order, input and bound, from outputs by sample and by point of `saltelli_design`.

    They are NaN if the outputs are constant, or partly undefined.
    """
    samples, inputs = len(outputs), outputs.shape[1] - 2
    if not np.ptp(outputs) > 1e-12:
        return np.full((2, inputs, 3), np.nan)

    def both_orders(rows: NDArray[Any]) -> Floats:
        by_point = np.moveaxis(outputs[rows], -1, 0)  # Each set of rows counts as one output of the function.
        found = sobol_indices(func={"f_A": by_point[0], "f_B": by_point[-1], "f_AB": by_point[1:-1]}, n=samples)
        return np.reshape([found.first_order, found.total_order], (2, len(rows), inputs))

    # SciPy's own bootstrap of the indices takes no seed.
    rng, batches = np.random.default_rng(seed), split(np.arange(RESAMPLES), RESAMPLED_AT_ONCE / outputs.size)
    resampled = np.hstack([both_orders(rng.integers(samples, size=(len(batch), samples))) for batch in batches])
    reach = norm.ppf((1 + LEVEL) / 2) * resampled.std(axis=1, ddof=1)
    return np.asarray(both_orders(np.arange(samples)[None])[:, 0, :, None] + reach[..., None] * [0, -1, 1])


@writes(storage.stored("sensitivity"))
def sensitivity(
    scenario: ScenarioLike = None,
    *,
    vary: Overrides = None,
    set: Overrides = None,
    fit: FitLike = None,
    metric: str = "unsafe_rate",
    samples: int = 512,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: storage.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Share out the variance of each result among some keys, and chance.

    Parameters
    ----------
    scenario, set, fit, jobs, scheduler, progress
        As in `sweep`.
    vary
        Each key's range, as "0:0.5", "0.01:1:log" or a tuple (0, 0.5), or its equally likely values, as in `sweep`.
    metric
        The result to describe and draw.
    samples
        A power of two. There are `samples * (keys + 3)` points, each the mean of 8 replicates unless `replicates` is
        set.
    out
        The netCDF file to write. With it, the same call resumes after an interrupt.

    Returns
    -------
    xarray.Dataset
        The indices `first_order` and `total` by metric, key and bound, and the `outputs` at each point.
    """
    ranges = _read_ranges(vary, scenario, set)
    space = Space.open(scenario, ranges, set, fit)
    _check_metric(metric, space)
    base, names = space.setup.scenario, [*ranges, CHANCE]
    replicates = base.replicates if any("replicates" in keys for _, keys in space.setup.layers[1:]) else REPLICATES
    if samples < 16 or math.log2(samples) % 1:
        raise InputError(f"--samples should be a power of two, from 16 up, such as 512. It is {samples}.")
    if (runs := samples * (len(names) + 2) * replicates) > MOST_RUNS:
        raise InputError(f"{runs:,} runs are over the limit of {MOST_RUNS:,}. Use fewer --samples or replicates.")

    with space.running(int(runs * space.steps.mean()), jobs, scheduler, out, progress) as space:
        outputs = _outputs(space, saltelli_design(len(names), samples, base.seed), replicates).to_dataarray("metric")
        first, total = np.stack([indices(row.reshape(samples, -1), base.seed) for row in outputs.to_numpy()], axis=1)
        texts = [_range_text(values) for values in space.coordinates.values()]
        dimensions = "metric", "key", "bound"
        variables = {
            "first_order": (dimensions, first, {"long_name": "share of the variance that the key explains alone"}),
            "total": (dimensions, total, {"long_name": "share of the variance that involves the key"}),
            "outputs": outputs.assign_attrs(long_name="mean over a point's replicates, in Saltelli's order"),
        }
        coordinates = {"key": names, "range": ("key", [*texts, ""]), "bound": list(PARTS)}
        options = {"metric": metric, "samples": samples, "replicates": replicates}
        return space.finish(xr.Dataset(variables, coordinates), "sensitivity", out, **options)
