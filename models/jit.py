"""The two ways that code is compiled: `kernel` for what Python calls, `piece` for what kernels call."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _source_digest() -> str:
    """Hash every module that has compiled code, and those that give it its constants."""
    folders = [Path(str(files(f"entrench.{name}"))) for name in ("models", "sim")]
    constants = folders[0] / "records.py", folders[0] / "schema.py"
    sources = {path: path.read_bytes() for folder in folders for path in folder.rglob("*.py")}
    texts = sorted(text for path, text in sources.items() if b"models.jit" in text or path in constants)
    return hashlib.sha256(b"".join(texts)).hexdigest()[:16]


def kernel(function: Function, variant: str = "") -> Function:
    """Compile on first use, and cache on disk. Give each signature its own `variant`: shared files can be mixed up."""
    copy = FunctionType(function.__code__, function.__globals__)
    # numba checks only the defining file, and would keep running a callee's old code. It names the cache after this.
    copy.__qualname__ = f"{function.__name__}_{variant}_{_source_digest()}"
    compiled = numba.njit(copy, _nrt=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a part of a kernel that allocates, and runs too seldom for its reference counting to matter."""
    return cast(Function, numba.njit(function, _nrt=True, no_cpython_wrapper=True, **_OPTIONS))


def piece(function: Function) -> Function:
    """Compile a part of a step: inlined, and without reference counts, so it must not allocate."""
    return cast(Function, numba.njit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS))


def aside(function: Function) -> Function:
    """Compile a piece that only some scenarios reach, out of line so that it does not crowd the step loop."""
    return cast(Function, numba.njit(function, _nrt=False, no_cpython_wrapper=True, **_OPTIONS))


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for compiled code from one that is given its arguments' types, and returns LLVM code."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(definition))


@instruction
def choose(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise` that never becomes a jump, for conditions that cannot be predicted."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        selection = builder.select(*arguments)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    common = typing.unify_pairs(numba.types.unliteral(chosen), numba.types.unliteral(otherwise))
    return common(numba.boolean, common, common), generate
