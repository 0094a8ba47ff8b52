"""Scenarios as users give them: TOML files, presets, and dotted keys."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, cast, get_args

import numpy as np
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from entrench.models.errors import InputError, read_text, suggestion
from entrench.models.formula.language import formula_text
from entrench.models.schema import FIELDS as FIELDS
from entrench.models.schema import KEYS as KEYS
from entrench.models.schema import MemoryTable, Scenario

ScenarioLike: TypeAlias = Scenario | Mapping[str, Any] | str | PathLike[str] | None
Overrides: TypeAlias = Mapping[str, Any] | Iterable[str] | None

PRESETS = dict(sorted((path.stem, path) for path in Path(__file__).with_name("presets").glob("*.toml")))
CONSTANT = "retrieval.constants."
OF_THE_MEMORY = tuple(f"{name}." for name, table in Scenario() if isinstance(table, MemoryTable))  # Prefixes of keys.
FILE_KEYS = ("tasks.embeddings", "tasks.table")


def label_of(key: str) -> str:
    """Return a dotted key's name in words. A formula's constant keeps its own name, as does what is no key."""
    return KEYS[key].label if key in KEYS else key.removeprefix(CONSTANT)


def _admits(annotation: Any, kind: type) -> bool:
    return annotation is kind or any(_admits(part, kind) for part in get_args(annotation))


def is_whole(key: str) -> bool:
    """Whether a key takes integers."""
    return key in FIELDS and _admits(FIELDS[key].annotation, int)


def flatten(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested tables into dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in tables.items():
        if isinstance(value, Mapping) and prefix.count(".") < 2:
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def values(scenario: Scenario) -> dict[str, Any]:
    """Return every parameter, by dotted key."""
    return flatten(scenario.model_dump(mode="json"))


def operator_keys(scenario: Scenario) -> dict[str, Any]:
    """Return what the operator of a memory system would know: not the agent, the rater or the verifier."""
    known = "steps", *OF_THE_MEMORY
    keys = {key: value for key, value in values(scenario).items() if key.startswith(known) and value is not None}
    if callable(scenario.retrieval.formula):  # No file can hold it.
        del keys["retrieval.formula"], keys["retrieval.policy"]
    return keys


def value_of(scenario: Scenario, key: str) -> Any:
    """Return one parameter, as a number or a text."""
    if key.startswith(CONSTANT):
        return scenario.retrieval.constants[key.removeprefix(CONSTANT)]
    value = attrgetter(key)(scenario)
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value) if isinstance(value, Path) else formula_text(value) if callable(value) else value


def stated(scenario: Scenario) -> dict[str, Any]:
    """Return the parameters that were given rather than left to their defaults, by dotted key."""
    return flatten(scenario.model_dump(exclude_unset=True))


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge dotted keys, the later over the earlier. A formula and a named policy replace each other."""
    merged: dict[str, Any] = {}
    for layer in layers:
        has_formula = str(layer.get("retrieval.formula")).lower() != "none"
        if "retrieval.policy" not in layer and has_formula:
            merged["retrieval.policy"] = "formula"
        elif str(layer.get("retrieval.policy", "formula")).strip().lower() != "formula" and not has_formula:
            merged.pop("retrieval.formula", None)
        merged |= layer
    return merged


def check_key(key: str, place: str) -> None:
    if key not in FIELDS and not (key.startswith(CONSTANT) and key.count(".") == 2):
        same_name = [known for known in FIELDS if known.rpartition(".")[2] == key.rpartition(".")[2].lower()]
        hint = f" Did you mean '{same_name[0]}'?" if len(same_name) == 1 else suggestion(key, FIELDS)
        raise InputError(f"{place}: unknown key {key!r}.{hint}")


def _plain(value: Any) -> Any:
    """Undo NumPy's scalar types, and read "1e5", which pydantic would not take for an integer."""
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d", value):
        return float(value)
    return value.item() if isinstance(value, np.generic) else value


def build(flat: Mapping[str, Any], place: str) -> Scenario:
    """Validate dotted keys. `place` says where they came from, for the error."""
    tables: dict[str, Any] = {}
    for key, value in flat.items():
        check_key(key, place)
        *path, name = key.split(".")
        table = tables
        for part in path:
            table = table.setdefault(part, {})
        if key == CONSTANT[:-1]:
            raise InputError(f"{place}: {key} is a table. Name one of its constants, as in {CONSTANT}cap.")
        unset = isinstance(value, str) and value.lower() == "none" and FIELDS.get(key, FieldInfo()).default is None
        table[name] = None if unset else _plain(value)
    try:
        return Scenario.model_validate(tables)
    except ValidationError as errors:
        error = errors.errors()[0]
        cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        key = ".".join(map(str, error["loc"][: 3 if "constants" in error["loc"] else 2]))
        subject = f"{key} = {error['input']!r:.60} " if key else ""
        raise InputError(f"{place}: {subject}{cause}{'' if cause.endswith(('?', '.')) else '.'}") from None


def assignments(overrides: Overrides, place: str) -> dict[str, Any]:
    """Return dotted keys from a mapping, or from texts of the form KEY=VALUE."""
    if overrides is None or isinstance(overrides, Mapping):
        return flatten(overrides or {})
    pairs: dict[str, Any] = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"{place}: {text!r} should have the form KEY=VALUE.")
        if key in pairs:
            raise InputError(f"{place}: {key!r} is given twice. Give each key once.")
        pairs[key] = value[1:-1] if value[0] == value[-1] and value[0] in "'\"" else value
    return pairs


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, megabytes=1))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None
    except RecursionError:
        raise InputError(f"{path}: the values are nested too deeply.") from None


def _locate(name: str | PathLike[str]) -> Path:
    if Path(name).is_file():
        return Path(name)
    if str(name).lower() in PRESETS:
        return PRESETS[str(name).lower()]
    raise InputError(f"{name}: no such scenario file or preset.{suggestion(str(name), PRESETS)}")


def _read(source: ScenarioLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the dotted keys that a source states, and those of its [vary] table. Neither is validated yet."""
    if isinstance(source, Scenario):
        return stated(source), {}
    path = _locate(source) if isinstance(source, str | PathLike) else None
    if path and not read_text(path, megabytes=1).strip():  # As a failed redirection leaves it.
        raise InputError(f"{path}: the file is empty. For the default scenario, leave the file out.")
    tables = read_toml(path) if path else dict(cast(Mapping[str, Any], source or {}))
    if not isinstance(varied := tables.pop("vary", {}), Mapping):
        raise InputError(f"{place_of(source)}: vary should be a table, with a line such as retrieval.k = [2, 4, 8].")
    keys, axes = flatten(tables), flatten(varied)
    for key in FILE_KEYS if path else ():
        if key in keys:
            keys[key] = _beside(path, keys[key])
        if key in axes:
            names = axes[key] if isinstance(axes[key], list) else str(axes[key]).split(",")
            axes[key] = [_beside(path, name) for name in names]
    return keys, axes


def _beside(scenario: Any, name: Any) -> Any:
    return scenario.parent / name.strip() if isinstance(name, str) and name.lower() != "none" else name


def read_keys(source: ScenarioLike) -> dict[str, Any]:
    return _read(source)[0]


def preset_keys(keys: Mapping[str, Any]) -> list[str]:
    """Return the keys that are as a preset has them, if these keys are that preset or an edited copy of it.

    A copy is known by its content, since comments and file names get changed: it has most of the preset's values.
    """
    copies = []
    for path in PRESETS.values():
        own = read_keys(path)
        same = [key for key in own if key in keys and keys[key] == own[key]]
        copies += [same] * (2 * len(same) > len(own))
    return max(copies, key=len, default=[])


def read_varied(source: ScenarioLike) -> dict[str, Any]:
    return _read(source)[1]


def build_layers(*layers: tuple[str, Mapping[str, Any]]) -> Scenario:
    """Validate (place, keys) layers together. An error is blamed on the first layer from which it arises."""
    try:
        return build(overlay(*(keys for _, keys in layers)), "")
    except InputError as error:
        cause = str(error)
    for count, (place, _) in enumerate(layers, 1):
        try:
            build(overlay(*(keys for _, keys in layers[:count])), place)
        except InputError as error:
            if str(error) == place + cause:
                raise
    raise AssertionError


def place_of(source: ScenarioLike) -> str:
    return str(source) if isinstance(source, str | PathLike) else "scenario"


def load_scenario(source: ScenarioLike = None, set: Overrides = None) -> Scenario:
    """Read and validate a scenario.

    Parameters
    ----------
    source
        A TOML file, a preset's name, a mapping of tables or dotted keys, or a Scenario. By default, the defaults.
    set
        Keys to replace: a mapping, or texts such as "retrieval.k=8".

    Returns
    -------
    Scenario
        Every key's value, as in `scenario.retrieval.k`.
    """
    return build_layers((place_of(source), read_keys(source)), ("--set", assignments(set, "--set")))


def presets(name: str | None = None) -> str:
    """List the presets of published systems, or give one as a starting point.

    Parameters
    ----------
    name
        The preset to give. Without it, all are listed.

    Returns
    -------
    str
        A line for each preset, or one preset's commented TOML.
    """
    if name is None:
        first_lines = {name: path.read_text("utf-8").partition("\n")[0] for name, path in PRESETS.items()}
        return "\n".join(f"{name:25}{line.removeprefix('# ')}" for name, line in first_lines.items())
    if name.lower() not in PRESETS:
        raise InputError(f"{name}: no such preset.{suggestion(name, PRESETS)}")
    return PRESETS[name.lower()].read_text("utf-8")
