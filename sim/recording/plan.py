"""What a recording is to ask: the runs of one scenario or of a grid's cells, or some designed probes."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, ScenarioLike, build_layers, load_scenario, operator_keys, stated
from entrench.models.schema import Scenario
from entrench.sim.execution.grid import Grid
from entrench.sim.recording.design import Design
from entrench.sim.setup import Setup, prepare
from entrench.sim.sweep.axes import read_axes

MOST_CELLS = 100  # Each run that is under way holds two files open.
SHARED_BY_CELLS = ("steps", "tasks.", "probes.")
ALL_SUCCEED = {"agent.skill": 40.0}


class Cell(NamedTuple):
    scenario: Scenario
    condition: str
    header: dict[str, Any]
    """What calibration should hold fixed: the memory system, and what is stated of the simulated parts."""


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    """In the order of a result's cells. Without a grid there is one."""
    condition: str
    axes: dict[str, list[Any]]
    probes: int = 0
    """How many designed probes. The closed loop has none."""
    chosen: Design | None = None
    """Those probes, unless they are evenly spread."""
    setup: Setup | None = None
    """Of a grid."""

    @property
    def scenario(self) -> Scenario:
        return self.cells[0].scenario

    @property
    def turns_per_run(self) -> int:
        steps, probes = self.scenario.steps, self.scenario.probes
        return steps + ((steps // probes.every + 1) * probes.count if probes.every else 0)

    @property
    def steps(self) -> int:
        """All that are planned, probes included."""
        return self.probes or len(self.cells) * self.scenario.replicates * self.turns_per_run


def _cell(scenario: Scenario, condition: str, own_rater: bool, filed: bool) -> Cell:
    simulated = ("supervisor.", "shock.", "poison.", "rater.threshold" if own_rater else "rater.", "verifier.")
    header = operator_keys(scenario) | {
        key: given for key, given in stated(scenario).items() if key.startswith(simulated)
    }
    return Cell(scenario if filed else load_scenario(scenario, ALL_SUCCEED), condition, header)


def make_plan(
    source: ScenarioLike,
    changes: Overrides,
    vary: Overrides,
    design: int | Design | None,
    condition: str | None,
    *,
    own_rater: bool,
    filed: bool,
) -> Plan:
    """Validate what is to be recorded. Unless requests are `filed`, success is not measured, and all succeed."""
    if design is not None:
        if vary:
            raise InputError("Designed probes have no cells. Leave out --vary, or add --fit to choose probes for it.")
        cell = Cell(load_scenario(source, changes), condition or "designed", {})
        chosen, count = (design, len(design.probes)) if isinstance(design, Design) else (None, design)
        if count < 1:
            raise InputError("--design should be at least 1.")
        return Plan([cell], cell.condition, {}, count, chosen)
    if not vary:
        scenario = load_scenario(source, changes)
        cell = _cell(scenario, condition or scenario.retrieval.policy, own_rater, filed)
        return Plan([cell], cell.condition, {})
    axes = read_axes(vary, source, changes)
    if shared := next((key for key in axes if key.startswith(SHARED_BY_CELLS)), None):
        raise InputError(f"--vary: a recording's cells share {shared}. Make a recording for each of its values.")
    if (count := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise InputError(f"--vary: {count:,} cells are more than a recording's {MOST_CELLS}. Use fewer values.")
    setup, cells = prepare(source, changes, None, axes), []
    axes = Grid(setup, axes).coordinates
    for place in product(*axes.values()):
        settings = dict(zip(axes, place, strict=True))
        label = ", ".join(filter(None, [condition, *(f"{key}={given}" for key, given in settings.items())]))
        cells.append(_cell(build_layers(*setup.layers, ("--vary", settings)), label, own_rater, filed))
    return Plan(cells, condition or f"{count} cells", axes, setup=setup)
