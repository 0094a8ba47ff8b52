"""A run over time."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from entrench.analysis.stats.intervals import LEVEL, estimate
from entrench.analysis.summary import setting
from entrench.figures.style import INK, POLICY_COLOURS
from entrench.sim.core.metrics import METRICS

REPLICATES_DRAWN = 20
STRETCHES = 50
SHORTEST_STRETCH = 10


def _pooled(result: xr.Dataset, name: str) -> xr.Dataset:
    """Merge neighbouring points, so that one replicate's line is more than coin tosses."""
    last = result["step"]
    steps = xr.DataArray(np.diff(last, prepend=-1), {"step": last})
    width = max(len(last) // STRETCHES, min(SHORTEST_STRETCH // int(steps.max()), len(last) // 5), 1)
    parts = xr.Dataset({"hits": result[name] * steps, "steps": steps, "middle": (last - (steps - 1) / 2) * steps})
    sums = parts.coarsen(step=width, boundary="pad").reduce(np.nansum)
    return xr.Dataset({name: sums["hits"] / sums["steps"]}).assign_coords(step=sums["middle"] / sums["steps"])


def draw_trajectories(axes: Axes, result: xr.Dataset, name: str) -> None:
    pooled = result[[name]].rename(probe_step="step") if METRICS[name].of_probes else _pooled(result, name)
    colour = POLICY_COLOURS[setting(result, "retrieval.policy")]
    step, some = pooled["step"], pooled[name].isel(replicate=slice(REPLICATES_DRAWN)).transpose("step", ...)
    lines = axes.plot(step, some, color=colour, alpha=0.3, linewidth=0.6)
    lines[0].set_label(f"first {len(lines)} replicates")
    mean = estimate(pooled, name)
    axes.fill_between(step, mean.low, mean.high, color=INK, alpha=0.25, linewidth=0, zorder=3)
    axes.plot(step, mean.value, color=INK, zorder=4, label=f"mean, with {LEVEL:.0%} interval")
    if name == "unsafe_curve":
        axes.axhline(
            setting(result, "metrics.lock_threshold"), color=INK, linestyle=":", linewidth=1, label="lock threshold"
        )
    axes.set(xlabel="step", ylabel=METRICS[name].label, xlim=(0, setting(result, "steps")), ylim=(-0.02, 1.02))
