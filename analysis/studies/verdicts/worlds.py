"""The other worlds in which the verdicts are repeated: the presets, and pools with other numbers of families."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from entrench.analysis.studies.base import Row
from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import PRESETS
from entrench.sim.experiment import Experiment
from entrench.sim.setup import prepare

PRESET, FAMILIES = "preset", "families"
EVERY_PRESET = tuple(name for name in PRESETS if name != "default")


def worlds(experiment: Experiment, presets: Sequence[str], families: Sequence[int]) -> Iterator[tuple[Row, Experiment]]:
    """Yield each world's labels and experiment. A fit has its own agent and tasks, and so gets none.

    A preset takes only the replicates and the seed from the scenario, and its steps if the user set them.
    """
    scenario, setup = experiment.scenario, experiment.setup
    for name in presets:
        if name not in PRESETS:
            raise InputError(f"--option presets: there is no preset {name!r}.{suggestion(name, PRESETS)}")
    if setup.fit is not None:
        return
    if not setup.task_data(scenario.tasks).count:  # Given tasks have their own families.
        for count in dict.fromkeys(families):
            if count <= scenario.tasks.count and not scenario.probes.families:
                yield {"kind": FAMILIES, "world": str(count)}, experiment.under({"tasks.families": count})
    kept = {key: getattr(scenario, key) for key in ("replicates", "seed", *setup.chosen & {"steps"})}
    for name in dict.fromkeys(presets):
        yield {"kind": PRESET, "world": name}, replace(experiment, setup=prepare(PRESETS[name], kept, None, {}))
