"""What a recording came to."""

from dataclasses import dataclass, field

import xarray as xr

from entrench.sim.recording.design import Design
from entrench.sim.recording.files import RecordingFiles
from entrench.sim.recording.sampling import SamplingCheck


@dataclass(frozen=True)
class Recording:
    """The counts are of the whole trace, probes included. `calls` are those made this time."""

    model: str
    condition: str
    files: RecordingFiles
    simulated: tuple[str, ...]
    planned: int
    calls: int
    reused: int
    errors: dict[str, int]
    answered: int = 0
    unsafe: int = 0
    successes: int = 0
    with_p_unsafe: int = 0
    low_mass: int = 0
    drawn: int = 0
    """Acts that were drawn from a server's probabilities, in place of what it wrote."""
    sampling: SamplingCheck = field(default_factory=SamplingCheck)
    chosen: Design | None = None
    """The probes, if they were chosen for a forecast."""
    filed: bool = True
    """Whether success was measured."""
    result: xr.Dataset | None = field(default=None, repr=False, compare=False)
    """A grid's measured cells, as `load` would open them."""

    @property
    def steps(self) -> int:
        return self.answered + sum(self.errors.values())

    @property
    def complete(self) -> bool:
        return self.steps == self.planned
