"""The prediction for a stored sweep, whose scenario is rebuilt from its provenance."""

from typing import Any

import xarray as xr

from entrench.analysis.theory.predict import predict
from entrench.models.errors import InputError
from entrench.models.pool import overridden_keys
from entrench.models.scenario import FILE_KEYS, ScenarioLike, read_keys
from entrench.sim.fit import Fit, key_of
from entrench.sim.setup import FitLike, Setup, prepare
from entrench.sim.storage import provenance


def _task_files(facts: dict[str, Any], scenario: ScenarioLike) -> dict[str, Any]:
    if varied := [key for key in FILE_KEYS if key in facts["varied"]]:
        raise InputError(
            f"This result varies {varied[0]}, so its theory cannot be rebuilt. Use `theory` for each file."
        )
    stated = read_keys(scenario)
    if missing := [key for key in facts["files"] if not stated.get(key)]:
        name = facts["scenario"][missing[0]]
        raise InputError(f"The theory needs this result's {missing[0]}, {name}. Give the scenario that names it.")
    return {key: stated[key] for key in facts["files"]}


def _replaced(facts: dict[str, Any], fit: Fit) -> dict[str, Any]:
    """Return the keys that were set over the fit: those of its variables that the result did not draw."""
    keys = {key_of(str(name)) for name in fit.posterior if name not in facts["fit"]["keys"]}
    keys.update(facts["fit"].get("replaced", ()))
    return {key: facts["scenario"][key] for key in keys if key in facts["scenario"]}


def _check_same(facts: dict[str, Any], setup: Setup) -> None:
    now = setup.provenance()
    if changed := [key for key, digest in facts["files"].items() if now["files"][key] != digest]:
        raise InputError(f"{changed[0]} is not the file that this result was made with. Give that one.")
    if "fit" in facts and now["fit"]["sha256"] != facts["fit"]["sha256"]:
        raise InputError("This is not the fit that the result was made with. Give that one.")


def theory_of(result: xr.Dataset, keys: list[str], scenario: ScenarioLike = None, fit: FitLike = None) -> xr.Dataset:
    """Predict a result's cells along `keys`. Its other axes must have been selected.

    A result names its task files and its fit, but does not hold them: `scenario` and `fit` supply those.
    """
    facts = provenance(result)
    if facts.get("forecast", {}).get("start"):
        raise InputError("The theory does not model a start from logged banks. Draw this forecast without it.")
    if ("fit" in facts) != (fit is not None):
        raise InputError(f"This result was made {'with a fit. Give it' if fit is None else 'with no fit. Drop it'}.")
    others = [key for key in facts["varied"] if key not in keys]
    if open_axes := [key for key in others if key not in result.coords or result[key].size > 1]:
        raise InputError(f"The theory needs one value of {open_axes[0]}. Choose it with --at KEY=VALUE.")
    axes = {key: result[key].to_numpy().tolist() for key in keys}
    changes = {key: result[key].item() for key in others}
    stated = {key: value for key, value in facts["scenario"].items() if value is not None}
    if fit is not None:
        fit = fit if isinstance(fit, Fit) else Fit.load(fit)
        of_the_fit = fit.fitted_keys | overridden_keys(fit.tasks)
        # Unset keys stay, since they may undo the fit's.
        stated = {key: value for key, value in facts["scenario"].items() if key not in of_the_fit}
        changes = _replaced(facts, fit) | changes
    setup = prepare(stated | _task_files(facts, scenario), changes, fit, axes)
    _check_same(facts, setup)
    return predict(setup, axes)
