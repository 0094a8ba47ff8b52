"""Running a named study on a scenario, or on each of several fits."""

import json
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeAlias, get_origin

import joblib
from pydantic import ValidationError

from entrench.analysis.studies.backbones import shipped
from entrench.analysis.studies.base import Options, Subject
from entrench.analysis.studies.stored import Study, claim_study
from entrench.analysis.summary import setup_notes
from entrench.analysis.text import paragraphs
from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import Overrides, ScenarioLike, assignments
from entrench.sim.execution.executor import count_workers
from entrench.sim.execution.progress import announcing_compilation
from entrench.sim.experiment import Experiment
from entrench.sim.fit import Fit
from entrench.sim.setup import FitLike
from entrench.sim.storage import PathLike, stamp
from entrench.sim.trace_reader import Logs, as_traces
from entrench.sim.traces.trace import Trace

Fits: TypeAlias = Mapping[str, Fit | PathLike] | Fit | PathLike | None
NamedLogs: TypeAlias = Mapping[str, Logs] | Logs | None
Inputs: TypeAlias = dict[str, tuple[FitLike, list[Trace]]]

# Each module has `Options`, `run(subject, options) -> Findings` and `describe(study) -> list[str]`, and the
# `SECTIONS` that the paper prints as tables.
# One that compares its subjects also has `across_subjects(study)`, which returns more tables.
STUDIES = {
    "frozen": "studies.frozen.study",
    "collapse": "studies.collapse.study",
    "dose": "studies.dose",
    "threats": "studies.threats",
    "mediation": "studies.mediation",
    "verdicts": "studies.verdicts.study",
    "governance": "studies.governance.study",
    "lineage": "studies.lineage.study",
}
READ_LOGS = "frozen", "verdicts"
QUICK = {"replicates": 8, "steps": 100}  # The most that a trial takes from the scenario.


def module_of(name: str) -> ModuleType:
    if name not in STUDIES:
        hint = suggestion(name, STUDIES) or f" Use one of: {', '.join(STUDIES)}."
        raise InputError(f"Unknown study {name!r}.{hint}")
    return import_module(f"entrench.analysis.{STUDIES[name]}")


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
    out: PathLike | None = None,
) -> Study:
    """Run one study on a scenario, or on each fit. `fit` is one fit or several by name, and `logs` has the same names.

    `backbones` adds the real models whose logs ship with entrench. `quick` makes a small trial.
    `jobs` is how many fits run at once, and `out` is a folder for the tables.
    """
    module, workers = module_of(name), count_workers(jobs)
    chosen = read_options(module.Options, options, quick)
    with claim_study(out, name, quick):
        inputs, subjects = with_traces(fit, logs, format), []
        for title, (each, traces) in (with_backbones(inputs) if backbones else inputs).items():
            experiment = Experiment.open(scenario, set, each)
            subjects.append(Subject(title, _for_trial(experiment) if quick else experiment, traces))
        if not subjects:
            raise InputError("--backbones: this copy of entrench has no backbone's logs. Give your own with --fit.")
        made_from = {
            each.name: each.experiment.setup.provenance() | {"measured_runs": len(each.traces)} for each in subjects
        }
        facts = stamp("study", options=chosen.model_dump(mode="json"), quick=quick, subjects=made_from)
        with announcing_compilation():
            parallel = joblib.Parallel(min(workers, len(subjects)), backend="threading")
            found = parallel(joblib.delayed(module.run)(subject, chosen) for subject in subjects)
        result = Study.of(name, list(zip(subjects, found, strict=True)), json.loads(facts["provenance"]))
        result.notes.extend(f"{title}: {note}" for title, own in made_from.items() for note in setup_notes(own))
        if name not in READ_LOGS and any(subject.traces for subject in subjects):
            result.notes.append(
                f"This study uses the fits alone. {' and '.join(READ_LOGS)} also show the measured runs."
            )
        if hasattr(module, "across_subjects"):
            result.tables.update(module.across_subjects(result))
        if out is not None:
            result.save(out)
    return result


def describe_study(study: Study) -> str:
    """Return a study's report, as plain text."""
    trial = ["This is a quick trial, too small to conclude from."] if study.provenance["quick"] else []
    lines = [*module_of(study.name).describe(study), *paragraphs("Notes", [*trial, *study.notes])]
    return "\n".join(lines).strip("\n")
