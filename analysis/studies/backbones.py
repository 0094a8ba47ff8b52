"""The real models whose logs ship with the package, calibrated afresh from those logs."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from entrench.analysis.calibration.calibrate import calibrate
from entrench.sim.fit import Fit

FOLDER = Path(str(files("entrench.examples"))) / "backbones"
FITTED = ("designed", "scored", "discounted")  # Any other condition is held out.


@cache
def _fit(backbone: Path) -> Fit:
    return calibrate([backbone / f"{name}.jsonl.gz" for name in FITTED], scenario=backbone.parent / "scenario.toml")


def shipped(folder: Path = FOLDER) -> tuple[dict[str, Fit], dict[str, list[Path]]]:
    """Return the fit and the logs of each backbone, by name, as `study` takes them."""
    backbones = [
        path for path in sorted(folder.iterdir()) if all((path / f"{name}.jsonl.gz").is_file() for name in FITTED)
    ]
    fits = {backbone.name: _fit(backbone) for backbone in backbones}
    return fits, {backbone.name: sorted(backbone.glob("*.jsonl.gz")) for backbone in backbones}
