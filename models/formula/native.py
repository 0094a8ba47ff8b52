"""A formula as native code: one C function that gives the keys of all candidates.

The engine calls it by its address, so a new formula compiles in a second and the engine does not compile again.
"""

from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import NumbaError

from entrench.models.errors import InputError
from entrench.models.formula.language import Formula, translate
from entrench.models.jit import instruction

# The rows of the table that the engine keeps for a formula, which has one column a storage place.
ROWS = (
    "score",
    "uses",
    "checks",
    "passes",
    "written",
    "last_used",
    "confidence",
    "origin",
    "kind",
    "written_at",
    "used_at",
)

_REALS, _PLACES = types.CPointer(types.float64), types.CPointer(types.uint32)
_PARAMETERS = {
    "keys": _REALS,  # With a further `width` of them for each term under `minmax` or `rank`.
    "count": types.int64,
    "matched": types.int64,  # The candidates after this many came for being recent, and their similarity reads 0.
    "places": _PLACES,
    "everyone": types.int64,  # Whether the candidates are the whole bank in storage order, which vectorises.
    "table": _REALS,
    "width": types.int64,
    "groups": _PLACES,
    "row": _REALS,
    "constants": _REALS,
    "step": types.float64,
    "now": types.float64,  # This and the two rows of times count in even steps.
    "steps_per_hour": types.float64,
}
_EACH_CANDIDATE = "\n        ".join(
    [
        "    for number in range(count):",
        "place = number if everyone else np.int64(places[number])",
        "similarity = row[groups[place]] if everyone or number < matched else 0.0",
        *(f"{name} = table[{row} * width + place]" for row, name in enumerate(ROWS)),
        "age, idle = step - written, step - last_used",
        "age_hours, idle_hours = (now - written_at) / steps_per_hour, (now - used_at) / steps_per_hour",
        "curated, self_written, external = np.float64(kind == 0), np.float64(kind == 1), np.float64(kind == 2)",
        "",
    ]
)


@numba.njit(error_model="numpy")  # type: ignore[untyped-decorator]
def _minmax(term: float, low: float, high: float) -> float:
    return (term - low) / (high - low) if high > low else term - low + 0.5


@numba.njit  # type: ignore[untyped-decorator]
def _to_ranks(terms: Any) -> None:
    """Replace terms with their ranks: 1 for the highest. Equal terms share the best of theirs, and NaN stays."""
    negated = -terms
    order = np.argsort(negated)
    for rank, number in enumerate(order):
        tied = rank > 0 and negated[number] == negated[order[rank - 1]]
        terms[number] = terms[order[rank - 1]] if tied else np.nan if np.isnan(negated[number]) else rank + 1


def _source(formula: Formula, constants: tuple[str, ...]) -> str:
    translation = translate(formula, constants)
    lines = [f"def rank({', '.join(_PARAMETERS)}):"]
    for number, (function, term) in enumerate(translation.scaled):
        low, high = f"low{number}", f"high{number}"
        lines += [
            f"    {low}, {high} = np.inf, -np.inf",
            f"{_EACH_CANDIDATE}term = keys[{number + 1} * width + number] = {term}",
        ]
        lines += [f"        {low}, {high} = min({low}, term), max({high}, term)"]
        if function == "rank":
            lines.append(f"    to_ranks(carray(keys, {number + 1} * width + count)[{number + 1} * width :])")
    # A function that raises leaves this NaN behind, and the engine stops at it.
    return "\n".join([*lines, "    keys[count - 1] = np.nan", f"{_EACH_CANDIDATE}keys[number] = {translation.key}"])


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _comparable(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_comparable, value))
    return (value.shape, value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


def _outside_values(formula: Formula) -> tuple[object, ...]:
    """Return the outside values that a function reads: globals, closure and modules' attributes.

    numba compiles them in as constants, so the function must be compiled again if they change.
    """
    function = getattr(formula, "py_func", formula)
    if not isinstance(function, FunctionType):
        return ()
    names = sorted(_names_in(function.__code__))
    values = [*map(function.__globals__.get, names), *(cell.cell_contents for cell in function.__closure__ or ())]
    for value in values:  # The list grows as modules are opened.
        if isinstance(value, ModuleType):
            values += [part for part in map(vars(value).get, names) if not any(part is seen for seen in values)]
    return tuple(map(_comparable, values))


@cache
def _compiled(formula: Formula, constants: tuple[str, ...], outside_values: tuple[object, ...]) -> Any:
    names: dict[str, Any] = {"np": np, "minmax": _minmax, "to_ranks": _to_ranks, "carray": numba.carray}
    try:
        if callable(formula):
            names["function"] = numba.njit(getattr(formula, "py_func", formula), error_model="numpy")
        exec(_source(formula, constants), names)  # This text is `translate`'s own, and holds none of the user's.
        return numba.cfunc(types.void(*_PARAMETERS.values()), error_model="numpy")(names["rank"])
    except (NumbaError, TypeError) as error:
        cause = next((line for line in str(error).splitlines() if line and not line.startswith("Failed in")), "")
        raise InputError(
            f"retrieval.formula: numba cannot compile this function to give one number. {cause}"
        ) from error


def compile_formula(formula: Formula, constants: tuple[str, ...]) -> int:
    """Return the address of a formula's code, which stays valid for the life of this process."""
    return int(_compiled(formula, constants, _outside_values(formula)).address)


@instruction
def call_formula(typing: Any, address: Any, given: Any) -> Any:
    """Call the code at `address`. `given` is the tuple of its parameters, with arrays for pointers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = []
        for number, (kind, wanted) in enumerate(zip(given, _PARAMETERS.values(), strict=True)):
            value = builder.extract_value(arguments[1], number)
            is_array = isinstance(wanted, types.CPointer)
            values.append(
                context.make_array(kind)(context, builder, value).data
                if is_array
                else context.cast(builder, value, kind, wanted)
            )
        function = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), values)

    return types.void(types.int64, given), generate
