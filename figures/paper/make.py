"""`paper`: every study on every subject, as figures and tables for print."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib

from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.study import (
    STUDIES,
    Fits,
    Inputs,
    NamedLogs,
    study,
    with_backbones,
    with_traces,
)
from entrench.figures.paper.folder import claim_paper, deliver, earlier_files
from entrench.figures.paper.pages import Pages
from entrench.figures.paper.phases import PHASES, phase_plate
from entrench.figures.studies import plot_study
from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import Overrides, ScenarioLike, assignments
from entrench.sim.execution.executor import count_workers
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

    def run(self, name: str, subjects: Sequence[str], quick: bool) -> Study | InputError:
        fits: dict[str, Any] = {subject: self.subjects[subject][0] for subject in subjects}
        logs = {subject: self.subjects[subject][1] for subject in subjects}
        try:
            return study(name, self.scenario, set=self.changes, fit=fits, logs=logs, quick=quick, jobs=1)
        except InputError as refusal:
            return refusal

    def run_where_possible(self, name: str) -> tuple[Study | None, list[str]]:
        """A subject that does not suit a study must not cost the rest. Also return why any were left out."""
        result, refusals = self.run(name, list(self.subjects), self.quick), {}
        if isinstance(result, InputError) and len(self.subjects) > 1:
            trials = {subject: self.run(name, [subject], quick=True) for subject in self.subjects}
            refusals = {subject: trial for subject, trial in trials.items() if isinstance(trial, InputError)}
            if 0 < len(refusals) < len(trials):
                result = self.run(name, [subject for subject in trials if subject not in refusals], self.quick)
        if isinstance(result, InputError):
            return None, [f"{name}: {result}"]
        return result, [f"{name}, for {subject}: {refusal}" for subject, refusal in refusals.items()]

    def run_all(self, names: list[str], workers: int) -> Iterator[tuple[Study | None, list[str]]]:
        """Workers go on while the caller draws, which only one thread may do."""
        parallel = joblib.Parallel(workers, prefer="threads", return_as="generator", pre_dispatch="all")
        yield from parallel(joblib.delayed(self.run_where_possible)(name) for name in names)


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

    def fill(self, plan: _Plan, parts: list[str], workers: int, show: bool) -> None:
        if PHASES in parts:
            try:
                paper_figure, self.made_from[PHASES] = phase_plate(plan.scenario, plan.changes, plan.quick, workers)
                self.pages.add_figures([paper_figure])
            except InputError as refusal:
                self.left_out.append(f"{PHASES}: {refusal}")
        for result, reasons in plan.run_all([name for name in parts if name != PHASES], workers):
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
    progress: bool = True,
) -> Paper:
    """Write a phase diagram and every study's figures and tables to the folder `out`, and replace nothing else there.

    The subjects are the scenario, each `fit`, and the shipped `backbones`, which by default join a full run that has
    no fit. `scenario` and `set` lie over the fits too, as in `study`. `only` names some of the parts. `quick` makes a
    draft, too small to conclude from.
    """
    parts, workers, changes = _parts(only), count_workers(jobs), assignments(set, "--set")
    Experiment.open(scenario, changes)  # Refuses a bad scenario before the backbones are calibrated.
    fitted = with_traces(fit, logs, format) if fit or logs else {}
    with claim_paper(Path(out), quick), announcing_compilation(), tempfile.TemporaryDirectory() as made:
        if parts != [PHASES] and (not (fitted or quick) if backbones is None else backbones):
            fitted = with_backbones(fitted)
        plan = _Plan(scenario, changes, _subjects(scenario, changes, fitted), quick)
        done = _Progress(Pages(Path(made), quick))
        try:
            done.fill(plan, parts, workers, progress)
        except KeyboardInterrupt as interrupt:
            if done.made_from and not earlier_files(Path(out)):  # Half of a paper must not replace a whole one.
                done.left_out += [f"{part}: interrupted." for part in parts if part not in done.made_from]
                done.deliver(Path(out))
                interrupt.add_note(f"The finished parts are in {out}.")
            raise
        if not done.made_from:
            raise InputError(done.left_out[0])
        return done.deliver(Path(out))
