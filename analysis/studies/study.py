"""Running a named study on a scenario, or on each of several fits."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias, get_origin

from pydantic import ValidationError

from entrench.analysis.studies.backbones import shipped
from entrench.analysis.studies.base import Findings, Options, Subject
from entrench.analysis.studies.stored import Study, claim_study
from entrench.analysis.summary import setup_notes
from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import Overrides, ScenarioLike, assignments
from entrench.sim.execution.executor import Executor, count_workers, on_threads
from entrench.sim.experiment import Experiment, StepCounter
from entrench.sim.fit import Fit
from entrench.sim.setup import FitLike
from entrench.sim.storage import PathLike, stamp
from entrench.sim.trace_reader import Logs, as_traces
from entrench.sim.traces.trace import Trace

Fits: TypeAlias = Mapping[str, Fit | PathLike] | Fit | PathLike | None
NamedLogs: TypeAlias = Mapping[str, Logs] | Logs | None
Inputs: TypeAlias = dict[str, tuple[FitLike, list[Trace]]]

FIRST = "frozen", "collapse", "dose", "threats", "mediation", "verdicts", "governance", "lineage"  # The paper's order.


def _find_studies() -> dict[str, str]:
    """Return each study's module, by name. They are found by their text, since importing them all would be slow.

    A study is a module NAME.py or NAME/study.py in this folder that defines `run(subject, options) -> Findings`. It
    also has `Options`, and two functions of a study with one subject: `conclude -> Conclusion` and
    `tables -> dict[str, Table]`. One that compares its subjects also has `across_subjects`, for more stored tables,
    and `tables_across_subjects`, to print them.
    """
    folder, found = Path(__file__).parent, dict.fromkeys(FIRST, "")
    for path in sorted([*folder.glob("*.py"), *folder.glob("*/study.py")]):
        if re.search(r"^def run\(", path.read_text("utf-8"), re.MULTILINE):
            parts = path.relative_to(folder).with_suffix("").parts
            found[parts[0]] = ".".join([__package__, *parts])
    return found


STUDIES = _find_studies()
READ_LOGS = "frozen", "verdicts"
CHECKPOINT = "study.checkpoint"
QUICK = {"replicates": 8, "steps": 100}  # The most that a trial takes from the scenario.


def module_of(name: str) -> ModuleType:
    if name not in STUDIES:
        hint = suggestion(name, STUDIES) or f" Use one of: {', '.join(STUDIES)}."
        raise InputError(f"Unknown study {name!r}.{hint}")
    return import_module(STUDIES[name])


def read_options(kind: type[Options], options: Overrides, quick: bool) -> Options:
    given, fields = assignments(options, "--option"), kind.model_fields
    for key, value in given.items():
        if key not in fields:
            hint = suggestion(key, fields) or f" This study has: {', '.join(fields) or 'none'}."
            raise InputError(f"--option: unknown option {key!r}.{hint}")
        if get_origin(fields[key].annotation) in (tuple, list) and isinstance(value, str):
            given[key] = [part.strip() for part in value.split(",") if part.strip()]
    try:
        return kind(**(kind.QUICK if quick else {}) | given)
    except ValidationError as error:
        fault = error.errors()[0]
        place = " ".join(["--option", *map(str, fault["loc"][:1])])
        raise InputError(f"{place}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}.") from None


def _named(fit: Fits) -> Mapping[str, Fit | PathLike | None]:
    if isinstance(fit, Mapping) and fit:
        return fit
    if fit is None or isinstance(fit, Mapping):
        return {"scenario": None}
    return {"fit" if isinstance(fit, Fit) else Path(fit).stem: fit}


def _for_trial(experiment: Experiment) -> Experiment:
    return experiment.under(
        {
            key: min(most, getattr(experiment.scenario, key))
            for key, most in QUICK.items()
            if key not in experiment.setup.chosen
        }
    )


def with_traces(fit: Fits, logs: NamedLogs, format: PathLike | None) -> Inputs:
    fits = _named(fit)
    if not all(isinstance(name, str) and name.strip() for name in fits):
        raise InputError("--fit: each fit needs a name. Write NAME=FILE.")
    if logs and not fit:
        raise InputError("--log: a log is compared with its fit. Make one with `calibrate`, and give it with --fit.")
    if logs and not isinstance(logs, Mapping) and len(fits) > 1:
        raise InputError("--log: with several fits, say which one each log belongs to. Write NAME=LOG.")
    by_name = logs if isinstance(logs, Mapping) else dict.fromkeys(fits, logs or ())
    if strays := [name for name in by_name if name not in fits]:
        raise InputError(f"--log: no fit is named {strays[0]!r}. The fits are: {', '.join(fits)}.")
    return {name: (each, as_traces(by_name.get(name, ()), format)) for name, each in fits.items()}


def with_backbones(own: Inputs) -> Inputs:
    fits, logs = shipped()
    backbones: Inputs = {name: (fit, as_traces(logs[name])) for name, fit in fits.items()}
    if taken := sorted(own.keys() & backbones.keys()):
        raise InputError(f"--fit: {taken[0]!r} is the name of a shipped backbone. Give your fit another.")
    return {name: given for name, given in (backbones | own).items() if given[0] is not None}


def subjects_of(scenario: ScenarioLike, set: Overrides, inputs: Inputs, quick: bool) -> list[Subject]:
    """Return a subject for each fit, after refusing a scenario that does not go with it."""
    experiments = {title: Experiment.open(scenario, set, fit) for title, (fit, _) in inputs.items()}
    return [Subject(title, _for_trial(own) if quick else own, inputs[title][1]) for title, own in experiments.items()]


def planned(names: Sequence[str], subjects: Sequence[Subject], options: Overrides, quick: bool) -> tuple[int, float]:
    """Return roughly how many steps some studies take, and how many seconds on one core."""
    chosen = [read_options(module_of(name).Options, options, quick) for name in names]
    steps = [(each.experiment, own.planned_steps(each.experiment)) for each in subjects for own in chosen]
    return sum(count for _, count in steps), sum(experiment.seconds(count) for experiment, count in steps)


def _findings(name: str, subject: Subject, options: Options, executor: Executor) -> Findings:
    experiment = replace(subject.experiment, counter=StepCounter(), executor=executor)

    def run() -> dict[str, Any]:
        return dict(vars(module_of(name).run(replace(subject, experiment=experiment), options)))

    return Findings(**experiment.once((name, options, subject.name, subject.traces), run))


def run_study(name: str, subjects: Sequence[Subject], options: Overrides, quick: bool, executor: Executor) -> Study:
    """Run a study on an executor, which may have finished some of its subjects and arms before."""
    module = module_of(name)
    chosen = read_options(module.Options, options, quick)
    made_from = {
        each.name: each.experiment.setup.provenance() | {"measured_runs": len(each.traces)} for each in subjects
    }
    facts = stamp("study", options=chosen.model_dump(mode="json"), quick=quick, subjects=made_from)
    calls = [partial(_findings, name, subject, chosen, executor) for subject in subjects]
    found = list(on_threads(calls, min(executor.workers, len(calls))))
    result = Study.of(name, list(zip(subjects, found, strict=True)), json.loads(facts["provenance"]))
    result.notes.extend(f"{title}: {note}" for title, own in made_from.items() for note in setup_notes(own))
    if name not in READ_LOGS and any(subject.traces for subject in subjects):
        result.notes.append(f"This study uses the fits alone. {' and '.join(READ_LOGS)} also show the measured runs.")
        result.warnings.append(result.notes[-1])
    if hasattr(module, "across_subjects"):
        result.tables.update(module.across_subjects(result))
    return result


def study(
    name: str,
    scenario: ScenarioLike = None,
    *,
    set: Overrides = None,
    fit: Fits = None,
    logs: NamedLogs = None,
    backbones: bool = False,
    format: PathLike | None = None,
    options: Overrides = None,
    quick: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> Study:
    """Run one study on a scenario, or on each of several fits.

    Parameters
    ----------
    name
        frozen, collapse, dose, threats, mediation, verdicts, governance or lineage.
    scenario, set
        As in `run`. They lie over each fit.
    fit, logs
        One fit or several by name, and the measured logs under the same names.
    backbones
        Whether to add the real models whose logs ship with entrench.
    format
        The logs' format, if they are not native traces.
    options
        The study's own settings.
    quick
        Whether to make a small trial.
    jobs, scheduler
        The cores to use, or a Dask cluster's address. No result depends on either.
    out
        A folder for the tables. With it, the same call resumes after an interrupt.
    progress
        Whether to show a bar with the time left.

    Returns
    -------
    Study
        All subjects' tables, with notes and provenance.
    """
    read_options(module_of(name).Options, options, quick)
    count_workers(jobs, scheduler)  # Both refuse before the backbones are calibrated.
    with claim_study(out, name, quick):
        inputs = with_traces(fit, logs, format)
        subjects = subjects_of(scenario, set, with_backbones(inputs) if backbones else inputs, quick)
        if not subjects:
            raise InputError("--backbones: this copy of entrench has no backbone's logs. Give your own with --fit.")
        with Executor.open(jobs, scheduler, None if out is None else Path(out, CHECKPOINT), progress) as executor:
            executor.expect(*planned([name], subjects, options, quick))
            result = run_study(name, subjects, options, quick, executor)
            if out is not None:
                result.save(out)
    return result
