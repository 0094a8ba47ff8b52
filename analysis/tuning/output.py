"""The files of a tuning: the scenario, and beside it the frontier and the report."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from entrench.analysis.studies.stored import write_csv
from entrench.analysis.tuning.tables import Tuning
from entrench.models.errors import InputError
from entrench.models.scenario import CONSTANT, FILE_KEYS, stated
from entrench.sim import files
from entrench.sim.setup import Setup

# Under a fit these describe the agent and its tasks. The fit holds them, and `record` would refuse them.
OF_THE_FIT = ("agent.", "tasks.", "outcomes.")


class TuningFiles(NamedTuple):
    scenario: Path
    frontier: Path
    figure: Path
    report: Path

    @classmethod
    def beside(cls, out: files.PathLike) -> Self:
        return cls(Path(out), *map(Path(out).with_suffix, (".frontier.csv", ".frontier.png", ".report.json")))


def check(out: files.PathLike, setup: Setup, *inputs: object) -> None:
    if Path(out).suffix != ".toml":
        raise InputError(f"{out}: the tuned scenario is a TOML file. End its name in .toml.")
    if callable(setup.scenario.retrieval.formula):
        raise InputError("out: no file can hold a Python function. Write the formula as text, or leave `out` out.")
    paths, tasks = TuningFiles.beside(out), setup.scenario.tasks
    files.check_writable(*paths)
    for path in paths:
        files.check_not_input(path, *inputs, tasks.embeddings, tasks.table)
    if files.has_content(out) and not Path(out).read_bytes().startswith(b"# Tuned for"):
        raise InputError(f"{out}: `tune` did not write this file, and it would be lost. Choose another name.")


def _toml(keys: Mapping[str, Any]) -> list[str]:
    tables: dict[str, list[str]] = {"": []}
    for key, value in keys.items():
        table, _, name = key.rpartition(".")
        quoted = name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False)
        text = json.dumps("none" if value is None else value, ensure_ascii=False).replace("\x7f", r"\u007f")
        tables.setdefault(table, []).append(f"{quoted} = {text}")
    return [line for table, lines in tables.items() for line in (["", f"[{table}]"] if table else []) + lines]


def _scenario_lines(tuning: Tuning, setup: Setup, out: Path) -> list[str]:
    tuned = setup.changed(tuning.selected, "tune")
    keys = stated(tuned.scenario)
    if tuned.scenario.retrieval.formula is None:
        keys = {key: value for key, value in keys.items() if not key.startswith(CONSTANT)}
    keys |= {key: os.path.relpath(keys[key].resolve(), out.resolve().parent) for key in FILE_KEYS if keys.get(key)}
    command = ["entrench", "run", out.name]
    if setup.fit is not None:
        # A fit's draws win over a file, so only --set can replace them.
        apart = [key for key in keys if key.startswith(OF_THE_FIT) or key in setup.fit.posterior]
        own = tuned.chosen.union(key for key in setup.layers[1][1] if key not in setup.fit.posterior)
        command += ["--fit", "FIT", *(word for key in apart if key in own for word in ("--set", f"{key}={keys[key]}"))]
        keys = {key: value for key, value in keys.items() if not key.startswith(OF_THE_FIT) and key not in tuned.draws}
    facts = tuning.provenance
    header = [
        f"Tuned for {facts['tuning']['metric']} by entrench {facts['versions']['entrench']}, seed {facts['seed']}.",
        f"The evidence is {facts['source']}, not measured. It is in {TuningFiles.beside(out).report.name}.",
        f"Simulate it with: {shlex.join(command)}",
    ]
    return [f"# {line if line.isprintable() else ascii(line)}" for line in header] + _toml(keys)


def write(tuning: Tuning, setup: Setup, out: files.PathLike) -> None:
    paths = TuningFiles.beside(out)
    sealed = json.loads(tuning.sealed.to_json(orient="index"))
    report = {"selected": tuning.selected, "sealed": sealed, "notes": tuning.notes, "provenance": tuning.provenance}
    write_csv(tuning.frontier.assign(source=tuning.provenance["source"]), paths.frontier)
    texts = {
        paths.report: json.dumps(report, indent=1) + "\n",
        paths.scenario: "\n".join(_scenario_lines(tuning, setup, paths.scenario)) + "\n",
    }
    for path, text in texts.items():
        with files.replacing(path) as temporary:
            temporary.write_text(text, "utf-8", "backslashreplace", newline="")
