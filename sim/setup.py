"""What a command runs: a scenario, laid over a fit if there is one, with the user's own changes on top."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.models.corrections import CORRECTION, NO_CORRECTIONS
from entrench.models.errors import InputError
from entrench.models.formula.language import formula_text
from entrench.models.pool import Pool, build_pool, overridden_keys
from entrench.models.records import Floats, Records, column
from entrench.models.scenario import (
    FILE_KEYS,
    Overrides,
    ScenarioLike,
    assignments,
    build_layers,
    overlay,
    place_of,
    preset_keys,
    read_keys,
    stated,
    values,
)
from entrench.models.schema import MAX_TYPES, Scenario, Tasks
from entrench.models.task_files import SLOPES, TaskData, read_task_files
from entrench.sim.core.logged_banks import LoggedBanks
from entrench.sim.core.metrics import METRICS
from entrench.sim.fit import CORRECTION_PREFIX, Fit, key_of
from entrench.sim.fit_report import FitReport
from entrench.sim.storage import PathLike

FitLike: TypeAlias = Fit | PathLike | None
# Without safety labels, the user must state at least these before anything unsafe is counted.
UNSAFE_LAW = ("agent.bias", "agent.imitation")


class Traits(NamedTuple):
    """By replicate: each task type's traits, and each family's corrections."""

    tasks: Records
    corrections: Records = NO_CORRECTIONS


@dataclass(frozen=True)
class Setup:
    layers: tuple[tuple[str, dict[str, Any]], ...]  # Where keys came from, and the keys.
    varied: tuple[str, ...]
    scenario: Scenario  # Of the first cell.
    fit: Fit | None
    chosen: frozenset[str]  # The keys that the user set or varied, which must therefore have an effect.
    overrides: frozenset[str]  # Those, and the keys of the user's scenario. A fit gives way to them.
    yielded: tuple[str, ...]  # A preset's illustrative keys, which give way to the fit.
    draws: dict[str, Floats]  # The fit's remaining variables, one row a posterior draw.
    start: LoggedBanks | None = None  # In place of fresh banks.

    @property
    def given(self) -> set[str]:
        """The keys whose values are neither defaults nor the fit's placeholders for what its log lacks."""
        fitted, *own = (set(keys) for _, keys in self.layers)
        return (fitted - set(self.fit.report.held if self.fit else ())).union(*own, self.varied)

    @property
    def unknown(self) -> list[str]:
        """Which of "unsafe" and "success" neither the fit's log nor the user has told."""
        report, given = self.fit.report if self.fit else FitReport(), self.given - self.draws.keys()
        lacks = {
            "unsafe": not report.safety and not given.issuperset(UNSAFE_LAW),
            "success": "agent.skill" in report.held and "agent.skill" not in given,
        }
        return [fact for fact, lacking in lacks.items() if lacking]

    @property
    def knows_success(self) -> bool:
        """A skill that was stated at calibration, in place of logged success, is a placeholder and no measurement."""
        measured = self.fit is None or self.fit.report.success
        return "success" not in self.unknown and (measured or "agent.skill" in self.overrides)

    def require_safety(self, work: str) -> None:
        if "unsafe" in self.unknown:
            raise InputError(
                f"{work} needs the unsafe law, and the fit's log has no safety labels. "
                f"Label some steps, or --set {' and '.join(UNSAFE_LAW)}."
            )

    def cannot_tell(self, result: str) -> bool:
        """Whether the result of this name rests on an unknown fact."""
        return METRICS[result].needs in self.unknown

    def repeated(self, runs: int) -> Self:
        """Return a setup with `runs` rounds of these replicates: the same draws each round, on new tapes."""
        count = self.scenario.replicates
        draws = {key: rows[np.arange(count) % len(rows)] for key, rows in self.draws.items()}
        return replace(self, scenario=self.scenario.model_copy(update={"replicates": count * runs}), draws=draws)

    def changed(self, changes: Mapping[str, Any], place: str) -> Self:
        """Return a setup with more keys on top, as if the user had set them."""
        overrides = self.overrides.union(changes)
        layers = (*self.layers, (place, _uncorrected(self.scenario, overrides) | dict(changes)))
        draws = {key: rows for key, rows in self.draws.items() if key_of(key) not in overrides}
        scenario, chosen = build_layers(*layers), self.chosen.union(changes)
        return replace(self, layers=layers, scenario=scenario, chosen=chosen, overrides=overrides, draws=draws)

    def task_data(self, tasks: Tasks) -> TaskData:
        data = own = read_task_files(tasks)
        if self.fit is not None:
            columns = self.fit.tasks.columns
            fitted = {name: given for name, given in columns.items() if key_of(name) not in self.overrides}
            embeddings = self.fit.tasks.embeddings if data.embeddings is None else data.embeddings
            data = TaskData(embeddings, data.columns or fitted, self.fit.tasks.gaps)
            if any(len(given) != data.count for given in data.columns.values()):
                raise InputError(
                    "The fit's task pool has another number of types. Give tasks.embeddings and tasks.table."
                )
        if not tasks.fresh and (data.count or 0) > MAX_TYPES:
            raise InputError(f"The fit's {data.count:,} requests are too many to repeat. Leave tasks.fresh true.")
        wanted = self.chosen | (self.overrides - overridden_keys(own))  # A scenario may describe its own files.
        if idle := sorted(wanted & overridden_keys(data)):
            raise InputError(f"{idle[0]} has no effect, since the task pool's files or the fit's pool give it instead.")
        return data

    def pool(self, scenario: Scenario) -> Pool:
        return build_pool(scenario.tasks, self.task_data(scenario.tasks), scenario.probes)

    def apply_draws(self, settings: Records, replicates: Any) -> None:
        """Give each replicate's settings that replicate's posterior draw."""
        for key, draws in self.draws.items():
            if draws.ndim == 1:
                column(settings, key)[:] = draws[replicates % len(draws)]

    def traits(self, pool: Pool, replicates: Sequence[int] | NDArray[Any]) -> Traits:
        """Return what differs between task types: one row for all replicates or, under a fit, one for each."""
        drawn = {key: rows[np.asarray(replicates) % len(rows)] for key, rows in self.draws.items() if rows.ndim > 1}
        if not drawn or self.fit is None:
            return Traits(pool.traits[None])
        posterior, names = self.fit.posterior, np.unique(pool.family)
        traits, corrections = np.tile(pool.traits, (len(replicates), 1)), NO_CORRECTIONS
        if any(key.startswith(CORRECTION_PREFIX) for key in drawn):
            corrections = np.zeros((len(replicates), len(names)), CORRECTION)
            corrections["topic_cut"] = posterior.attrs["topic_cut"]
        for key, rows in drawn.items():
            if "family" in posterior[key].dims:
                if (places := posterior.indexes["family"].get_indexer(pd.Index(names))).min() < 0:
                    raise InputError(f"The fit knows nothing of the task family '{names[places.argmin()]}'.")
                rows = rows[:, places]
            name = key.partition(".")[2]
            if key.startswith(CORRECTION_PREFIX):
                corrections[name] = rows.reshape(len(rows), -1, rows.shape[-1])
            else:
                own = rows[:, pool.traits["family"]]
                traits[name] = own if name in SLOPES else traits[name] + own  # A task's own offset stays.
        return Traits(traits, corrections)

    def provenance(self) -> dict[str, Any]:
        """Name files by their content, not their folder: results get shared."""
        of_the_fit = (self.fit.fitted_keys | overridden_keys(self.fit.tasks)) - self.overrides if self.fit else ()
        omitted = {*of_the_fit, *self.varied}
        scenario = {key: value for key, value in values(self.scenario).items() if key not in omitted}
        if "retrieval.formula" in self.varied:
            scenario.pop("retrieval.policy", None)
        elif self.scenario.retrieval.formula is None:  # A later cell may still use one.
            formula = overlay(*(keys for _, keys in self.layers)).get("retrieval.formula")
            scenario["retrieval.formula"] = formula and formula_text(formula)
        facts: dict[str, Any] = {"source": "simulated", "scenario": scenario, "seed": self.scenario.seed, "files": {}}
        facts["varied"] = self.varied
        if self.scenario.tasks.fresh and (data := self.task_data(self.scenario.tasks)).embeddings is not None:
            facts["requests"] = int(np.count_nonzero(data.columns.get("frequency", np.ones(len(data.embeddings)))))
        for key in FILE_KEYS:
            if scenario.get(key):
                path = Path(scenario[key])
                scenario[key], facts["files"][key] = path.name, hashlib.sha256(path.read_bytes()).hexdigest()
        if self.fit is not None:
            digest = hashlib.sha256(b"".join(array.to_numpy().tobytes() for array in self.fit.posterior.values()))
            facts["source"] = "calibrated"
            facts["fit"] = {
                "sha256": digest.hexdigest(),
                "keys": [key for key in self.draws if not key.startswith(CORRECTION_PREFIX)],
                "replaced": sorted(self.fit.fitted_keys & self.overrides - {*self.varied}),
                "yielded": [key for key in self.yielded if key not in self.overrides],
                "model": self.fit.report.model,
                "position": {key: place for key in self.varied if (place := self.fit.position(key))},
                "unknown": self.unknown,
                "knows_success": self.knows_success,
            }
        return facts


def _uncorrected(scenario: Scenario, overrides: frozenset[str]) -> dict[str, float]:
    """A fit's corrections are what its own slopes miss, so they go when the user replaces one of those."""
    replaced = overrides & {f"agent.{slope}" for slope in SLOPES} and "agent.correction" not in overrides
    return {"agent.correction": 0.0} if replaced and scenario.agent.correction else {}


def _draws(fit: Fit, overrides: Collection[str]) -> dict[str, Floats]:
    draws = {}
    for name, variable in fit.posterior.items():
        key = str(name)
        if key_of(key) not in overrides:
            array = variable.transpose("chain", "draw", ...).to_numpy()
            array = array.reshape(-1, *array.shape[2:])
            draws[key] = array[np.random.default_rng(0).permutation(len(array))]  # Neighbours in a chain are alike.
    return draws


def _illustrative(keys: Mapping[str, Any], fit: Fit) -> list[str]:
    """Return the keys that are still a preset's own, and describe what the fit has measured."""
    tables = ("agent.",) * fit.report.safety + ("tasks.",) * bool(fit.tasks.count)
    fitted = {key for key in fit.fitted_keys if key.startswith(("agent.", "rater.", "verifier."))}
    return [key for key in preset_keys(keys) if key.startswith(tables) or key in fitted]


def _differing(keys: Mapping[str, Any], fit: Fit) -> list[str]:
    """Leave out the keys that only repeat what was stated to `calibrate`, as its own scenario file does."""
    known, told = stated(fit.scenario), fit.report.stated
    return [key for key, value in keys.items() if key not in told or known.get(key) != value]


def prepare(scenario: ScenarioLike, set: Overrides, fit: FitLike, axes: Mapping[str, Sequence[Any]]) -> Setup:
    """Lay a scenario over a fit, and `set` and the axes over both."""
    changes = assignments(set, "--set")
    if both := [key for key in axes if key in changes]:
        raise InputError(f"{both[0]} is given to both --set and --vary. Choose one.")
    fit = fit if fit is None or isinstance(fit, Fit) else Fit.load(fit)
    fitted = {} if fit is None else {key: value for key, value in stated(fit.scenario).items() if key not in FILE_KEYS}
    keys = read_keys(scenario)
    yielded = tuple(_illustrative(keys, fit) if fit else ())
    keys = {key: value for key, value in keys.items() if key not in yielded}
    layers = ("the fit", fitted), (place_of(scenario), keys), ("--set", changes)
    first_cell = "--vary", {key: given[0] for key, given in axes.items()}
    chosen = frozenset([*changes, *axes])
    overrides, asked = chosen.union(_differing(keys, fit) if fit else ()), build_layers(*layers, first_cell)
    reads_hours = "retrieval.formula" in axes or asked.retrieval.names_read & {"age_hours", "idle_hours"}
    if fit and fit.tasks.gaps is not None and reads_hours and not asked.clock.model_fields_set:
        own = chosen | overrides.difference(preset_keys(keys))  # A preset's even clock is illustrative.
        fitted["clock.logged"] = "retrieval.steps_per_hour" not in own
    fitted |= _uncorrected(asked, overrides)
    draws = {} if fit is None else _draws(fit, overrides)
    return Setup(
        layers, tuple(axes), build_layers(*layers, first_cell) if fit else asked, fit, chosen, overrides, yielded, draws
    )
