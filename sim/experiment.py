"""What analyses are written in: a scenario's paired replicates, whose banks can be advanced under changed settings."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.pool import Pool
from entrench.models.records import ENTRY, Records, column, settings_of
from entrench.models.scenario import FILE_KEYS, Overrides, ScenarioLike, value_of
from entrench.models.schema import Scenario
from entrench.sim.core.bank import Bank, Banks
from entrench.sim.core.engine import Batch, Outcome, advance
from entrench.sim.core.step_log import LOGGED_SLOT, LOGGED_STEP, StepLog
from entrench.sim.core.world import World, with_frequency
from entrench.sim.execution import batches
from entrench.sim.execution.batches import Environment, joined, joined_banks, run_seconds, split
from entrench.sim.execution.budget import checked_grid
from entrench.sim.execution.cluster import Finished, OnSteps, Task
from entrench.sim.execution.definition import fingerprint, software
from entrench.sim.execution.executor import Executor
from entrench.sim.output import PathLike, digest
from entrench.sim.setup import FitLike, Setup, prepare

Replicates: TypeAlias = Sequence[int] | NDArray[Any] | None
Values: TypeAlias = dict[str, Any]  # Arrays, tables and plain data, which a checkpoint can hold.

SHORT_SECONDS = 0.02  # Less work than this is not worth saving, or sending to a worker.
TASK_SECONDS, MOST_TASKS = 1.0, 32  # One call's tasks are more than these only so that none takes longer.
KEPT_ENVIRONMENTS = 4
_NO_LOG = StepLog(*(np.empty((0, 0), kind) for kind in (int, LOGGED_STEP, LOGGED_SLOT, ENTRY, int)))
_environments_lock = threading.Lock()


@dataclass
class StepCounter:
    """The cost of an experiment: its engine steps, whether they ran here, on a cluster or before an interrupt."""

    steps: int = 0


@dataclass(frozen=True)
class _Rows:
    """The arguments of `Experiment.advance`, which can be cut by row."""

    replicates: NDArray[Any]
    banks: Banks | None
    steps: int
    branch: int
    columns: dict[str, NDArray[Any]]
    tasks: ArrayLike | None
    script: NDArray[Any] | None
    met: Sequence[NDArray[Any]]

    def take(self, rows: NDArray[Any]) -> Self:
        part = slice(rows[0], rows[-1] + 1)
        return replace(
            self,
            replicates=self.replicates[part],
            banks=self.banks and Banks(*(array[part] for array in self.banks.compiled())),
            columns={key: given[part] for key, given in self.columns.items()},
            script=None if self.script is None else self.script[part],
            met=self.met[part],
        )

    @property
    def start(self) -> int | None:
        return None if self.banks is None else int(self.banks.state["size"].max())


@dataclass(frozen=True)
class Experiment:
    """A validated scenario, the replicates that all of its arms share, and the executor that runs them.

    Under a fit, each replicate has its own posterior draw, which it keeps in every arm. The experiments that `under`
    makes share this one's counter, executor and task pools.
    """

    setup: Setup
    counter: StepCounter = field(default_factory=StepCounter)
    executor: Executor = field(default_factory=Executor)
    _environments: dict[Any, Environment] = field(default_factory=dict)
    _digests: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def open(cls, scenario: ScenarioLike = None, set: Overrides = None, fit: FitLike = None) -> Self:
        """Return an experiment for a scenario, after refusing whatever `run` would refuse."""
        return cls.of(prepare(scenario, set, fit, {}))

    @classmethod
    def of(cls, setup: Setup, axes: dict[str, list[Any]] | None = None) -> Self:
        """Return an experiment for a setup, after refusing whatever a sweep over `axes` would refuse."""
        checked_grid(setup, axes or {}, 1)
        return cls(setup)

    def under(self, changes: Mapping[str, Any], place: str = "the study") -> Self:
        """Return an experiment with some dotted keys replaced, as `--set` would. An error names `place`."""
        return replace(self, setup=self.setup.changed(changes, place))

    def on(self, executor: Executor) -> Self:
        return replace(self, executor=executor)

    @contextmanager
    def running(
        self, steps: int, jobs: int | None, scheduler: str | None, out: PathLike | None, progress: bool
    ) -> Iterator[Self]:
        """Yield this experiment on a new executor, for about `steps` steps. Until the block ends well, the finished
        work is kept beside the file `out`."""
        with Executor.open(jobs, scheduler, None if out is None else Path(f"{Path(out)}.checkpoint"), progress) as own:
            own.expect(steps, self.seconds(steps))
            yield self.on(own)

    @property
    def scenario(self) -> Scenario:
        """A fitted key has a placeholder here. Its values are in `settings`."""
        return self.setup.scenario

    @property
    def _environment_key(self) -> Any:
        slopes = frozenset(key for key in self.setup.overrides if self.setup.fit and key.startswith("agent."))
        return self.scenario.tasks, self.scenario.probes, slopes

    @cached_property
    def _environment(self) -> Environment:
        key, kept = self._environment_key, self._environments
        with _environments_lock:
            kept[key] = kept.pop(key) if key in kept else Environment(self.setup.pool(self.scenario))
            if len(kept) > KEPT_ENVIRONMENTS:
                del kept[next(iter(kept))]
            return kept[key]

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the task pool too, so that it needs none of the user's files."""
        return partial(type(self), _environments={self._environment_key: self._environment}), (self.setup,)

    @property
    def pool(self) -> Pool:
        return self._environment.pool

    @property
    def world(self) -> World:
        return self._environment.world

    @cached_property
    def _settings(self) -> Records:
        return settings_of(self.scenario)

    def _numbers(self, replicates: Replicates) -> NDArray[np.int64]:
        return np.arange(self.scenario.replicates) if replicates is None else np.asarray(replicates, np.int64)

    def settings(self, replicates: Replicates = None) -> Records:
        """Return each replicate's settings. Read one key with `column`."""
        numbers = self._numbers(replicates)
        settings = self._settings.repeat(len(numbers))
        self.setup.apply_draws(settings, numbers)
        return settings

    def _one_run(self, steps: int | None) -> Records:
        settings = self._settings.copy()
        settings["steps"] = steps or self.scenario.steps
        return settings

    def seconds(self, steps: int) -> float:
        """Estimate the time that one core takes for so many steps, in runs like the scenario's."""
        return float(run_seconds(self._settings, len(self.pool.family))[0] * steps / self.scenario.steps)

    def batches(
        self, rows: NDArray[Any], steps: int | None = None, start: int | None = None, logged: bool = False
    ) -> list[NDArray[Any]]:
        """Cut rows into parts whose banks, and logs if `logged`, can be held at once.

        They run for `steps` steps, from initial banks or from banks of size `start`.
        """
        settings = self._one_run(steps)
        most = batches.rows_per_batch(settings, self.pool, start=start, logged=logged)
        return split(rows, min(most, 2 * batches.TAPE_STEPS // int(settings["steps"][0])))

    def tasks(self, rows: NDArray[Any], steps: int | None = None, start: int | None = None) -> list[NDArray[Any]]:
        """Cut rows into parts for `map`. The workers play no part, so that a command can resume with others."""
        each = run_seconds(self._one_run(steps), len(self.pool.family), start)[0]
        return split(rows, min(max(SHORT_SECONDS / each, len(rows) / MOST_TASKS), TASK_SECONDS / each))

    def _file_digest(self, path: Any) -> str | None:
        if path not in self._digests:
            self._digests[path] = digest(Path(path)) if path else None
        return self._digests[path]  # type: ignore[no-any-return]

    @cached_property
    def _definition(self) -> str:
        """A name for all that decides this experiment's results."""
        fit = self.setup.fit
        if id(fit) not in self._digests:
            self._digests[id(fit)] = fingerprint(fit), fit  # Holding it keeps its id from being reused.
        files = [self._file_digest(value_of(self.scenario, key)) for key in FILE_KEYS]
        return fingerprint(software(), replace(self.setup, fit=None), self._digests[id(fit)][0], files)

    def _key(self, *inputs: Any) -> str | None:
        return fingerprint(self._definition, inputs) if self.executor.checkpoint else None

    def map(self, function: Callable[..., Values], calls: Sequence[tuple[Any, ...]]) -> list[Values]:
        """Run a function many times, on the executor's workers, leaving out the calls that are finished already.

        Parameters
        ----------
        function
            A module's function, of an experiment and any further arguments, on which alone its value depends.
        calls
            For each call, the dotted keys to change in the experiment, and then the further arguments.

        Returns
        -------
        list of dict
            The function's values, in the order of `calls`.
        """

        def tasks() -> Iterator[tuple[str | None, Task]]:
            for changes, *arguments in calls:
                files = [self._file_digest(changes[key]) for key in FILE_KEYS if key in changes]
                key = self._key(function.__module__, function.__qualname__, changes, files, arguments)
                yield key, partial(_call, function, self.under(changes, "--vary") if changes else self, arguments)

        with closing(self.executor.run(tasks(), len(calls))) as finished:
            done = dict(finished)
        self.counter.steps += sum(work.steps for work in done.values())
        return [done[number].value for number in range(len(calls))]

    def once(self, inputs: Any, function: Callable[[], Values]) -> Values:
        """Return the value of a longer piece of work, which is done here unless an interrupted run finished it.

        `inputs` tell it from all others of this experiment: its name, and whatever else it depends on.
        """
        key, before, start = self._key(inputs), self.counter.steps, time.perf_counter()
        if work := self.executor.recall(key):
            self.counter.steps += work.steps
            return dict(work.value)
        value = function()
        self.executor.keep(key, Finished(value, self.counter.steps - before, time.perf_counter() - start))
        return value

    def advance(
        self,
        banks: Banks | None = None,
        *,
        steps: int | None = None,
        branch: int = 0,
        replicates: Replicates = None,
        columns: Mapping[str, ArrayLike] | None = None,
        tasks: ArrayLike | None = None,
        script: ArrayLike | None = None,
        met: Sequence[NDArray[Any]] = (),
        keep_banks: bool = True,
        curve_points: int = 0,
        logged: bool = False,
    ) -> Outcome:
        """Run some replicates. A long call is cut into tasks, which run in parallel and resume.

        Parameters
        ----------
        banks
            One for each row, which stays as it is. By default, initial banks. Events such as `shock.step` count from
            a bank's step 0.
        steps
            By default, the scenario's.
        branch, replicates
            There is one row for each of `replicates`, which may repeat. Rows with the same replicate, branch and step
            read the same draws.
        columns
            The rows' own values of compiled settings, which are not validated.
        tasks
            The only task types that the run, and its initial bank, meet.
        script
            Each row's request at each step, as `keys_of` names it.
        met
            For each row, the given requests that it has met before, and is not to meet again.
        keep_banks
            Whether the final banks are wanted. Without them a run is quicker, and cheap to save.
        curve_points
            The length of the unsafe and success curves.
        logged
            Whether to log every step. Such rows run here in one batch, so cut many with `batches`.

        Returns
        -------
        Outcome
            The results, banks and log, by row.
        """
        numbers = self._numbers(replicates)
        assert banks is None or len(banks.state) == len(numbers), "Each row needs its own bank."
        if script is not None:
            assert banks is not None, "A script gives no tasks for an initial bank."
            steps = np.atleast_2d(script).shape[1]
            script = np.broadcast_to(script, (len(numbers), steps))
        own = {key: np.broadcast_to(given, len(numbers)) for key, given in (columns or {}).items()}
        rows = _Rows(numbers, banks, steps or self.scenario.steps, branch, own, tasks, script, met)
        if logged or self._is_short(rows):
            return self._advance(rows, keep_banks=keep_banks, curve_points=curve_points, logged=logged)
        parts = self.tasks(np.arange(len(numbers)), rows.steps, rows.start)
        found = self.map(_advance_task, [({}, rows.take(part), keep_banks, curve_points) for part in parts])
        return _outcome(found, keep_banks)

    def _is_short(self, rows: _Rows) -> bool:
        each = run_seconds(self._one_run(rows.steps), len(self.pool.family), rows.start)[0]
        return bool(each * len(rows.replicates) < SHORT_SECONDS)

    def _batch(self, rows: _Rows) -> Batch:
        settings = self.settings(rows.replicates)
        for key, given in rows.columns.items():
            column(settings, key)[:] = given
        settings["steps"] = rows.steps
        traits = self.setup.traits(self.pool, np.unique(rows.replicates))
        batch = self._environment.batch(settings, rows.replicates, self.scenario.seed, traits, rows.branch)
        if rows.script is not None and rows.banks is not None:
            batch = batches.scripted(batch, rows.script, rows.banks.step, rows.branch)
        if rows.tasks is not None:
            kept = np.zeros(len(self.pool.family))
            kept[np.asarray(rows.tasks)] = 1
            batch = replace(batch, world=with_frequency(batch.world, kept * self.pool.frequency))
        return replace(batch, met=dict(zip(batch.tape_rows.tolist(), rows.met, strict=False)))

    def _advance(self, rows: _Rows, **options: Any) -> Outcome:
        def count(steps: int) -> None:
            self.counter.steps += steps
            self.executor.report(steps)

        return advance(self._batch(rows), rows.banks, report=count, **options)


def _call(function: Callable[..., Values], experiment: Experiment, arguments: list[Any], report: OnSteps) -> Values:
    """Run one call of `map`. It has a worker already, so its own runs go in turn."""
    return function(replace(experiment, counter=StepCounter(), executor=Executor(report=report)), *arguments)


def _values(outcome: Outcome, keep_banks: bool) -> Values:
    return outcome.variables | (outcome.banks.compiled()._asdict() if keep_banks else {})


def _outcome(parts: list[Values], keep_banks: bool) -> Outcome:
    banks = [Banks(*map(part.pop, Bank._fields)) for part in parts] if keep_banks else [Banks.allocate(0, 0)]
    return Outcome(joined_banks(banks), joined(parts), _NO_LOG)


def _advance_task(experiment: Experiment, rows: _Rows, keep_banks: bool, curve_points: int) -> Values:
    parts = experiment.batches(np.arange(len(rows.replicates)), rows.steps, rows.start)
    outcomes = (
        experiment._advance(rows.take(each), keep_banks=keep_banks, curve_points=curve_points) for each in parts
    )
    found = [_values(outcome, keep_banks) for outcome in outcomes]
    return found[0] if len(found) == 1 else _values(_outcome(found, keep_banks), keep_banks)
