"""A fit as a value and as a file: posterior draws, with the scenario and the task pool that they belong to."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr

from entrench.models.pool import COLUMN_KEYS
from entrench.models.scenario import FILE_KEYS, build, stated, value_of
from entrench.models.schema import Scenario
from entrench.models.task_files import TaskData
from entrench.sim import storage
from entrench.sim.fit_report import FitReport

CORRECTION_PREFIX = "correction."


def key_of(variable: str) -> str:
    """Return the scenario key that replaces one of a fit's variables."""
    return COLUMN_KEYS.get(variable.removeprefix("family."), variable)


@dataclass(frozen=True)
class Fit:
    """What `calibrate` learned.

    `posterior` has one variable per fitted scenario key, over (`chain`, `draw`). A variable `family.NAME`, which
    also has the dimension `family`, gives each family's own value of the task table's column NAME. A variable
    `correction.NAME` holds the field NAME of the corrections to the laws' form.
    `report` tells of the logs, the method and what they could not tell. A dict of its fields will do.
    `banks` has the entries that the logged runs ended with, over the dimension `entry`.
    """

    scenario: Scenario
    tasks: TaskData
    posterior: xr.Dataset
    report: FitReport
    banks: xr.Dataset = field(default_factory=xr.Dataset)

    def __post_init__(self) -> None:
        object.__setattr__(self, "report", FitReport(**self.report))

    def save(self, path: storage.PathLike) -> None:
        """Write the fit.

        Parameters
        ----------
        path
            A netCDF file. If it exists, it must be a fit.
        """
        keys = {key: value for key, value in stated(self.scenario).items() if key not in FILE_KEYS}
        tasks = xr.Dataset({name: ("task", column) for name, column in self.tasks.columns.items()})
        if self.tasks.embeddings is not None:
            tasks["embeddings"] = ("task", "dimension"), self.tasks.embeddings
        if self.tasks.gaps is not None:
            tasks["gaps"] = "gap", self.tasks.gaps
        root = xr.Dataset(attrs=storage.stamp("fit", scenario=keys, report=dict(self.report)))
        groups = {"/": root, "posterior": self.posterior, "tasks": tasks, "banks": self.banks}
        storage.save(xr.DataTree.from_dict(groups), path)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Read a stored fit.

        Parameters
        ----------
        path
            A file from `calibrate` or `Fit.save`.

        Returns
        -------
        Fit
            The fit, as it was saved.
        """
        tree = storage.load(path, "fit")
        facts = storage.provenance(tree)
        columns = {str(name): array.to_numpy() for name, array in tree["tasks"].to_dataset().variables.items()}
        tasks = TaskData(columns.pop("embeddings", None), columns, columns.pop("gaps", None))
        posterior, banks = (tree.children.get(name, xr.DataTree()).to_dataset() for name in ("posterior", "banks"))
        return cls(build(facts["scenario"], str(path)), tasks, posterior, facts["report"], banks)

    @property
    def fitted_keys(self) -> set[str]:
        """The scenario keys for which the fit has draws, or a value for each task type."""
        names = map(str, [*self.posterior, *self.tasks.columns])
        return {key_of(name) for name in names if name != "user" and not name.startswith(CORRECTION_PREFIX)}

    def position(self, key: str) -> dict[str, Any] | None:
        """Tell where the logged system sits on one key.

        Parameters
        ----------
        key
            A dotted key.

        Returns
        -------
        dict or None
            Its `values`, their `source` and, if calibrated, a 90% `interval`. None if the logs do not tell.
        """
        if key in self.posterior:
            if self.report.identified.get(key, "identified") != "identified":
                return None
            low, middle, high = np.quantile(self.posterior[key], [0.05, 0.5, 0.95]).tolist()
            return {"source": "calibrated", "values": [middle], "interval": [low, high]}
        if self.report.evidence and (logged := self.report.evidence["logged"].get(key)):
            return {"source": "measured", "values": logged}
        if key in stated(self.scenario) and key not in self.report.held:
            source = "stated" if key in self.report.stated else "measured"
            return {"source": source, "values": [value_of(self.scenario, key)]}
        return None
