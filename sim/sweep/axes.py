"""The axes of a sweep, as users write them: KEY=START:STOP:COUNT[:log], KEY=A,B,C, or a sequence in Python."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, ScenarioLike, assignments, check_key, is_whole, place_of, read_varied

MAX_VALUES = 1_000_000


def _range(key: str, text: str, place: str) -> list[float]:
    try:
        first, last, number, *scale = (part.strip().lower() for part in text.split(":"))
        start, stop, count, logarithmic = float(first), float(last), int(number), [[], ["log"]].index(scale)
    except ValueError:
        raise InputError(f"{place}: '{key}={text}' should be KEY=START:STOP:COUNT[:log] or KEY=A,B,C.") from None
    if not math.isfinite(stop - start):
        raise InputError(f"{place}: in '{key}={text}', START and STOP should be finite numbers.")
    if not 1 + (start != stop) <= count <= MAX_VALUES:
        raise InputError(f"{place}: in '{key}={text}', COUNT should be from 2 to {MAX_VALUES:,}.")
    # Rounded, so that a cell is at 0.3 and not at 0.30000000000000004.
    if not logarithmic:
        digits = 13 - math.floor(math.log10(max(abs(start), abs(stop)) or 1))
        return [round(value, digits) + 0.0 for value in np.linspace(start, stop, count).tolist()]
    if min(start, stop) <= 0:
        raise InputError(f"{place}: in '{key}={text}', a logarithmic axis needs START and STOP above 0.")
    values = [float(f"{value:.13g}") for value in np.geomspace(start, stop, count)]
    return list(dict.fromkeys(map(round, values))) if is_whole(key) else values


def _split(text: str) -> list[str]:
    """Split at the commas outside brackets: a formula has others."""
    parts: list[str] = []
    for part in text.split(","):
        if parts and parts[-1].count("(") > parts[-1].count(")"):
            parts[-1] += f",{part}"
        else:
            parts.append(part)
    return [part.strip() for part in parts]


def _values(key: str, given: Any, place: str) -> list[Any]:
    if isinstance(given, str):
        is_range = ":" in given and not key.endswith(("embeddings", "table", "formula"))
        return _range(key, given, place) if is_range else _split(given)
    if not isinstance(given, Iterable):
        raise InputError(f"{place}: {key} needs a list of values, not {given!r}.")
    values = list(islice(given, MAX_VALUES + 1))
    if len(values) > MAX_VALUES:
        raise InputError(f"{place}: {key} has more values than the limit of {MAX_VALUES:,}.")
    return values


def read_axes(vary: Overrides, scenario: ScenarioLike = None, set: Overrides = None) -> dict[str, list[Any]]:
    """Return each varied key's values, not yet validated. `vary` adds to the scenario's own, and `set` fixes them."""
    fixed, axes = assignments(set, "--set"), {}
    stated = {key: given for key, given in read_varied(scenario).items() if key not in fixed}
    for place, keys in (f"{place_of(scenario)}, [vary]", stated), ("--vary", assignments(vary, "--vary")):
        for key, given in keys.items():
            check_key(key, place)
            if key == "replicates":
                raise InputError(f"{place}: replicates is a dimension of every result already. Use --set replicates=N.")
            axes[key] = _values(key, given, place)
            if not axes[key]:
                raise InputError(f"{place}: {key} has no values.")
    return axes


def is_logarithmic(values: ArrayLike) -> bool:
    """Whether an axis spans at least a factor of five, and its values are spaced more evenly by their logarithms."""
    given = np.asarray(values)
    if given.dtype.kind not in "iuf" or given.size < 3 or not 0 < 5 * given.min() <= given.max():
        return False
    plain, logged = (np.corrcoef(np.sort(scaled), np.arange(given.size))[0, 1] for scaled in (given, np.log(given)))
    return bool(logged > plain)
