"""`paper`: every study on every subject, as figures and tables for print."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.study import (
    CHECKPOINT,
    STUDIES,
    Fits,
    Inputs,
    NamedLogs,
    planned,
    run_study,
    subjects_of,
    with_backbones,
    with_traces,
)
from entrench.figures.paper.folder import claim_paper, deliver, earlier_files, unfinished
from entrench.figures.paper.pages import Pages
from entrench.figures.paper.phases import PHASES, phase_plate
from entrench.figures.studies import plot_study
from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import Overrides, ScenarioLike, assignments
from entrench.sim.execution.executor import Executor, count_workers, on_threads
from entrench.sim.execution.progress import announcing_compilation, notify
from entrench.sim.experiment import Experiment
from entrench.sim.storage import PathLike, stamp

SIMULATED = "scenario"  # The name of the subject that has no fit.
PARTS = (PHASES, *STUDIES)
LISTED = ", ".join(PARTS)


@dataclass(frozen=True)
class Paper:
    files: list[Path]
    studies: dict[str, Study]
    remarks: list[str]
    """What was left out, and which of the user's files stood in the way."""


def _parts(only: Sequence[str] | str | None) -> list[str]:
    names = [name.strip() for text in ([only] if isinstance(only, str) else only or PARTS) for name in text.split(",")]
    for name in names:
        if name not in PARTS:
            raise InputError(f"--only: unknown part {name!r}.{suggestion(name, PARTS) or f' Use: {LISTED}.'}")
    return [name for name in PARTS if name in names]


@dataclass(frozen=True)
class _Plan:
    scenario: ScenarioLike
    changes: dict[str, Any]
    subjects: Inputs
    quick: bool

    def run(self, name: str, subjects: Sequence[str], quick: bool, executor: Executor) -> Study | InputError:
        inputs = {subject: self.subjects[subject] for subject in subjects}
        try:
            return run_study(name, subjects_of(self.scenario, self.changes, inputs, quick), None, quick, executor)
        except InputError as refusal:
            return refusal

    def run_where_possible(self, name: str, executor: Executor) -> tuple[Study | None, list[str]]:
        """A subject that does not suit a study must not cost the rest. Also return why any were left out."""
        result, refusals = self.run(name, list(self.subjects), self.quick, executor), {}
        if isinstance(result, InputError) and len(self.subjects) > 1:
            trials = {subject: self.run(name, [subject], True, executor) for subject in self.subjects}
            refusals = {subject: trial for subject, trial in trials.items() if isinstance(trial, InputError)}
            if 0 < len(refusals) < len(trials):
                result = self.run(
                    name, [subject for subject in trials if subject not in refusals], self.quick, executor
                )
        if isinstance(result, InputError):
            return None, [f"{name}: {result}"]
        return result, [f"{name}, for {subject}: {refusal}" for subject, refusal in refusals.items()]

    def run_all(self, names: list[str], executor: Executor) -> Iterator[tuple[Study | None, list[str]]]:
        """Workers go on while the caller draws, which only one thread may do."""
        with suppress(InputError):  # Each study gives its own reason.
            subjects = subjects_of(self.scenario, self.changes, self.subjects, self.quick)
            executor.expect(*planned(names, subjects, None, self.quick))
        calls = [partial(self.run_where_possible, name, executor) for name in names]
        return on_threads(calls, min(executor.workers, len(STUDIES)))


def _subjects(scenario: ScenarioLike, changes: dict[str, Any], fitted: Inputs) -> Inputs:
    """Read each fit once, and refuse a scenario that does not go with it."""
    if SIMULATED in fitted:
        raise InputError(f"--fit: {SIMULATED!r} names the subject with no fit. Write NAME=FIT, with another name.")
    subjects: Inputs = {SIMULATED: (None, [])}
    for name, (fit, traces) in (subjects | fitted).items():
        experiment = Experiment.open(scenario, changes, fit)
        experiment.setup.pool(experiment.scenario)
        subjects[name] = experiment.setup.fit, traces
    return subjects


@dataclass
class _Progress:
    """What is finished, and what the record will say of it."""

    pages: Pages
    studies: dict[str, Study] = field(default_factory=dict)
    made_from: dict[str, Any] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def add_phases(self, plan: _Plan, **running: Any) -> None:
        try:
            paper_figure, self.made_from[PHASES] = phase_plate(plan.scenario, plan.changes, plan.quick, **running)
            self.pages.add_figures([paper_figure])
        except InputError as refusal:
            self.left_out.append(f"{PHASES}: {refusal}")

    def add_studies(self, plan: _Plan, names: list[str], executor: Executor, show: bool) -> None:
        for result, reasons in plan.run_all(names, executor):
            self.left_out += reasons
            if result is not None:
                self.pages.add_figures(plot_study(result))
                self.pages.add_study(result)
                self.studies[result.name] = result
                self.made_from[result.name] = {key: result.provenance[key] for key in ("options", "subjects")}
                notify(f"Finished {result.name}.", show)

    def deliver(self, out: Path) -> Paper:
        stamped = stamp("paper", quick=self.pages.draft, parts=self.made_from, left_out=self.left_out)
        facts = json.loads(stamped["provenance"])
        self.pages.write_index(facts)
        self.pages.write_proofs()
        written, remarks = deliver(self.pages.folder, out, facts)
        return Paper(written, self.studies, [*(f"Left out {reason}" for reason in self.left_out), *remarks])


def paper(
    scenario: ScenarioLike = None,
    *,
    out: PathLike,
    set: Overrides = None,
    fit: Fits = None,
    logs: NamedLogs = None,
    format: PathLike | None = None,
    backbones: bool | None = None,
    only: Sequence[str] | str | None = None,
    quick: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Paper:
    """Write a phase diagram and every study's figures and tables to the folder `out`, and replace nothing else there.

    The same call resumes after an interrupt.

    Parameters
    ----------
    scenario, set
        As in `run`. They lie over the fits too.
    out
        The folder to write in.
    fit, logs, format
        As in `study`. The subjects are the scenario, each fit and any backbones.
    backbones
        Whether to study the shipped models. By default they join a full run that has no fit.
    only
        Some of the parts: "phase-diagram", or the names of studies.
    quick
        Whether to make a draft, too small to conclude from.
    jobs, scheduler
        The cores to use, or a Dask cluster's address. No result depends on either.
    progress
        Whether to show a bar with the time left, and each finished part.

    Returns
    -------
    Paper
        The files written, the studies, and remarks on what was left out.
    """
    parts, changes = _parts(only), assignments(set, "--set")
    count_workers(jobs, scheduler)
    Experiment.open(scenario, changes)  # Refuses a bad scenario before the backbones are calibrated.
    fitted = with_traces(fit, logs, format) if fit or logs else {}
    with claim_paper(Path(out), quick), announcing_compilation(), tempfile.TemporaryDirectory() as made:
        if parts != [PHASES] and (not (fitted or quick) if backbones is None else backbones):
            fitted = with_backbones(fitted)
        plan = _Plan(scenario, changes, _subjects(scenario, changes, fitted), quick)
        done = _Progress(Pages(Path(made), quick))
        with unfinished(Path(out), parts, quick) as kept, ExitStack() as stack:
            try:
                if PHASES in parts:
                    running = {"jobs": jobs, "scheduler": scheduler, "progress": progress}
                    done.add_phases(plan, out=kept / f"{PHASES}.nc", **running)
                executor = stack.enter_context(Executor.open(jobs, scheduler, kept / CHECKPOINT, progress))
                done.add_studies(plan, [name for name in parts if name != PHASES], executor, progress)
            except KeyboardInterrupt as interrupt:
                if done.made_from and not earlier_files(Path(out)):  # Half of a paper must not replace a whole one.
                    done.left_out += [f"{part}: interrupted." for part in parts if part not in done.made_from]
                    done.deliver(Path(out))
                    interrupt.add_note(f"The finished parts are in {out}.")
                raise
            if done.made_from:
                return done.deliver(Path(out))
        raise InputError(done.left_out[0])
