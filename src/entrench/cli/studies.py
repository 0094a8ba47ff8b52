"""The command that runs a study."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import PUBLISH, Changes, Json, LogFormat, ScenarioName, Scheduler, Verbose, Workers, app, show
from entrench.models.errors import InputError

NamedFits = Annotated[list[str] | None, Parameter(help="NAME=FIT, or a file from `calibrate`. Repeatable.")]
NamedLogs = Annotated[list[str] | None, Parameter(help="NAME=LOG: measured traces of the fit so named. Repeatable.")]
Backbones = Annotated[bool, Parameter(help="Add the real models whose logs ship with entrench, calibrated afresh.")]
Quick = Annotated[bool, Parameter(help="Make a small trial, too small to conclude from.")]


def _split(text: str, unnamed: str | None) -> tuple[str, Path]:
    name, equals, path = text.partition("=")
    while "=" in path and not Path(path).expanduser().exists():  # A name such as T=0.7.
        more, _, path = path.partition("=")
        name += f"={more}"
    if equals and not Path(text).exists():
        return name, Path(path).expanduser()
    if unnamed is None:
        raise InputError(f"--log: say which fit {text} belongs to. Write --fit NAME=FIT --log NAME=LOG.")
    return unnamed, Path(text)


def named_inputs(fit: list[str] | None, log: list[str] | None) -> tuple[dict[str, Path], dict[str, list[Path]]]:
    """Read `--fit` and `--log`. A fit without a name takes its file's, and a lone fit's logs need none."""
    fits: dict[str, Path] = {}
    for name, path in (_split(text, Path(text).stem) for text in fit or ()):
        if name in fits:
            raise InputError(f"--fit: two fits are named {name!r}. Write NAME=FIT, with a name for each.")
        fits[name] = path
    logs: dict[str, list[Path]] = {}
    for name, path in (_split(text, next(iter(fits)) if len(fits) == 1 else None) for text in log or ()):
        logs.setdefault(name, []).append(path)
    return fits, logs


@app.command(group=PUBLISH, sort_key=2)
def study(
    name: Annotated[
        str, Parameter(help="frozen, collapse, dose, threats, mediation, verdicts, governance or lineage.")
    ],
    scenario: ScenarioName = None,
    /,
    *,
    set: Changes = None,
    fit: NamedFits = None,
    log: NamedLogs = None,
    backbones: Backbones = False,
    format: LogFormat = None,
    option: Annotated[
        list[str] | None, Parameter(help="KEY=VALUE, for one of the study's options. Repeatable.")
    ] = None,
    quick: Quick = False,
    jobs: Workers = None,
    scheduler: Scheduler = None,
    out: Annotated[Path | None, Parameter(help="A folder for the tables, with the figures in its figures/.")] = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Run an experiment on a scenario, or on each of several fits, with paired replicates and intervals."""
    fits, logs = named_inputs(fit, log)
    result = entrench.study(
        name,
        scenario,
        set=set,
        fit=fits,
        logs=logs,
        backbones=backbones,
        format=format,
        options=option,
        quick=quick,
        jobs=jobs,
        scheduler=scheduler,
        out=out,
    )
    if out is not None:
        entrench.plot_study(result, out / "figures")
    show(entrench.study_report(result), out, verbose=verbose, json=json)
