"""How code is compiled: `kernel` for what Python calls; `inline`, `noinline` and `allocating` for what kernels call."""

import ast
import contextlib
import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _imported(parent: ast.AST, package: str) -> Iterator[str]:
    """Yield every dotted name that some code imports when it runs. Not all of them are modules."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING":
            yield from _imported(ast.Module(node.orelse, []), package)
        elif not isinstance(node, ast.expr):
            yield from _imported(node, package)


@cache
def _read_module(name: str) -> tuple[bytes, frozenset[str]]:
    """Return the source of one of entrench's modules and the names that it imports. Any other name has neither."""
    top, *parts = name.split(".")
    if top == "entrench" and parts:
        stem = Path(str(files(f"entrench.{parts[0]}"))).joinpath(*parts[1:])
        for path, package in (stem / "__init__.py", name), (stem.with_suffix(".py"), name.rpartition(".")[0]):
            if path.is_file():
                source = path.read_bytes()
                return source, frozenset(_imported(ast.parse(source), package))
    return b"", frozenset()


@cache
def source_digest(module: str) -> str:
    """Hash a module and all of entrench that it imports, directly or not: whatever its kernels can compile in."""
    reached, waiting = set[str](), {module}
    while waiting:
        reached |= waiting
        waiting = {name for importer in waiting for name in _read_module(importer)[1]} - reached
    return hashlib.sha256(b"".join(_read_module(name)[0] for name in sorted(reached))).hexdigest()[:16]


def kernel(function: Function, variant: str = "") -> Function:
    """Compile on first use, and cache on disk. Give each signature its own `variant`: shared files can be mixed up."""
    copy = FunctionType(function.__code__, function.__globals__)
    # numba checks only the defining file, and would keep running a callee's old code. It names the cache after this.
    copy.__qualname__ = f"{function.__name__}_{variant}_{source_digest(function.__module__)}"
    compiled = numba.njit(copy, _nrt=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    return cast(Function, compiled)


def allocating(function: Function) -> Function:
    """Compile a part of a kernel that allocates, and runs too seldom for its reference counting to matter."""
    return cast(Function, numba.njit(function, _nrt=True, no_cpython_wrapper=True, **_OPTIONS))


def inline(function: Function) -> Function:
    """Compile a part of a step: inlined, and without reference counts, so it must not allocate."""
    return cast(Function, numba.njit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS))


def noinline(function: Function) -> Function:
    """Compile a part of a step that few scenarios reach. It stays a call, which keeps the step loop small."""
    return cast(Function, numba.njit(function, _nrt=False, no_cpython_wrapper=True, **_OPTIONS))


def on_arrays(function: Function) -> Function:
    """Return a compiled function's Python original, so that one formula serves a step and whole NumPy arrays."""
    return cast(Function, getattr(function, "py_func", function))


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for compiled code from one that is given its arguments' types, and returns LLVM code."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(definition))


@instruction
def choose(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `chosen if condition else otherwise` without a branch, which is slow when the condition is random."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        selection = builder.select(*arguments)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    common = typing.unify_pairs(numba.types.unliteral(chosen), numba.types.unliteral(otherwise))
    return common(numba.boolean, common, common), generate
