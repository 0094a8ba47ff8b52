"""The files of a tuning: the scenario, and beside it the frontier and the report."""

import json
import os
import shlex
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import tomli_w

from entrench.analysis.tuning.tables import Tuning
from entrench.models.errors import InputError
from entrench.models.scenario import CONSTANT, FILE_KEYS, stated
from entrench.sim import storage
from entrench.sim.output import Kind, csv_text, replacing, starts_with, write_derived
from entrench.sim.setup import Setup

# Under a fit these describe the agent and its tasks. The fit holds them, and `record` would refuse them.
OF_THE_FIT = ("agent.", "tasks.", "outcomes.")


TUNED = Kind("a scenario that `tune` wrote", lambda path: starts_with(path, b"# Tuned for"))


def check(out: storage.PathLike, setup: Setup) -> None:
    if Path(out).suffix != ".toml":
        raise InputError(f"{out}: the tuned scenario is a TOML file. End its name in .toml.")
    if callable(setup.scenario.retrieval.formula):
        raise InputError("out: no file can hold a Python function. Write the formula as text, or leave `out` out.")


def _toml(keys: Mapping[str, Any]) -> str:
    tables: dict[str, Any] = {}
    for key, value in keys.items():
        *names, name = key.split(".")
        table = reduce(lambda outer, inner: outer.setdefault(inner, {}), names, tables)
        table[name] = "none" if value is None else value
    return tomli_w.dumps(tables)


def _scenario_text(tuning: Tuning, setup: Setup, out: Path, report: Path) -> str:
    tuned = setup.changed(tuning.selected, "tune")
    keys = stated(tuned.scenario)
    if tuned.scenario.retrieval.formula is None:
        keys = {key: value for key, value in keys.items() if not key.startswith(CONSTANT)}
    keys |= {key: os.path.relpath(keys[key].resolve(), out.resolve().parent) for key in FILE_KEYS if keys.get(key)}
    command = ["entrench", "run", out.name]
    if setup.fit is not None:
        # `record` would refuse these in the file.
        own = [key for key in keys if key.startswith(OF_THE_FIT) and key in tuned.overrides]
        command += ["--fit", "FIT", *(word for key in own for word in ("--set", f"{key}={keys[key]}"))]
        keys = {key: value for key, value in keys.items() if not key.startswith(OF_THE_FIT) and key not in tuned.draws}
    facts = tuning.provenance
    header = [
        f"Tuned for {facts['tuning']['metric']} by entrench {facts['versions']['entrench']}, seed {facts['seed']}.",
        f"The evidence is {facts['source']}, not measured. It is in {report.name}.",
        f"Simulate it with: {shlex.join(command)}",
    ]
    return "".join(f"# {line if line.isprintable() else ascii(line)}\n" for line in header) + _toml(keys)


def write(tuning: Tuning, setup: Setup, out: Path) -> list[Path]:
    """Write the scenario to a claimed path, and the frontier and the report beside it. Return the three paths."""
    sealed = json.loads(tuning.sealed.to_json(orient="index"))
    facts = {"selected": tuning.selected, "sealed": sealed, "notes": tuning.notes, "provenance": tuning.provenance}
    table = tuning.frontier.assign(source=tuning.provenance["source"])
    frontier = write_derived(out.with_suffix(".frontier.csv"), csv_text(table))
    report = write_derived(out.with_suffix(".report.json"), json.dumps(facts, indent=1) + "\n")
    with replacing(out) as temporary:
        temporary.write_text(_scenario_text(tuning, setup, out, report), "utf-8", "backslashreplace", newline="")
    return [out, frontier, report]
