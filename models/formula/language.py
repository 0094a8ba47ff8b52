"""The language of `retrieval.formula`: arithmetic on what a memory system can see.

A formula is parsed, never run. `translate` writes a new expression from the few kinds of node that it knows, with
names of its own, so no text of the user's reaches the compiler.
"""

import ast
import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NoReturn, TypeAlias

from entrench.models.errors import InputError, suggestion

Formula: TypeAlias = str | Callable[..., float]

MAX_CONSTANTS, MAX_LENGTH, MAX_DEPTH, MAX_SCALED = 32, 2000, 100, 8
VARIABLES = (
    "similarity", "score", "uses", "checks", "passes", "age", "idle", "age_hours", "idle_hours", "confidence", "origin",
    "curated", "self_written", "external",
)  # fmt: skip
# Each function's fewest and most arguments, and its code.
FUNCTIONS = {
    "min": (2, 16, "min({all})"),
    "max": (2, 16, "max({all})"),
    "abs": (1, 1, "abs({0})"),
    "clip": (3, 3, "min(max({0}, {1}), {2})"),
    "where": (3, 3, "({1} if {0} else {2})"),
    "sigmoid": (1, 1, "(1.0 / (1.0 + np.exp(-{0})))"),
    "minmax": (1, 1, ""),  # This and `rank` compare a term among the candidates.
    "rank": (1, 1, ""),
    **{name: (1, 1, f"np.{name}({{0}})") for name in ("exp", "log", "log1p", "log2", "log10", "sqrt", "tanh", "floor")},
}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


@dataclass
class Translation:
    """A formula as Python expressions in the names that native.py defines."""

    key: str = ""
    scaled: list[tuple[str, str]] = field(default_factory=list)  # Each `minmax` or `rank` and its term, inner first.
    names: set[str] = field(default_factory=set)  # The variables and constants that it reads.


def formula_text(formula: Formula) -> str:
    """Return a formula, or a description of a function that says which one it was."""
    if isinstance(formula, str):
        return formula
    try:
        return f"Python function: {inspect.getsource(formula).strip()}"
    except (OSError, TypeError):
        return f"Python function: {getattr(formula, '__name__', '?')}"


class _Translator:
    def __init__(self, text: str, constants: tuple[str, ...]) -> None:
        self.text, self.constants, self.result = text, constants, Translation()

    def refuse_at(self, start: int, stop: int, cause: str) -> NoReturn:
        before, after = self.text[max(0, start - 30) : start], self.text[stop : stop + 30]
        marked = f"{before}>>{self.text[start:stop][:40]}<<{after}"
        raise InputError(f"retrieval.formula, at character {start + 1} of '{marked}': {cause}")

    def refuse(self, node: ast.expr, cause: str) -> NoReturn:
        start, stop = (len(self.text.encode()[:end].decode()) for end in (node.col_offset, node.end_col_offset))
        self.refuse_at(start, stop, cause)

    def name(self, name: str) -> str | None:
        self.result.names.add(name if name in self.constants else name.lower())
        if name in self.constants:
            return f"constants[{self.constants.index(name)}]"
        return next((known for known in VARIABLES if known == name.lower()), None)

    def unknown(self, name: str) -> str:
        if name.lower() in ("unsafe", "success"):
            return f"no memory system can see whether an entry is '{name}'."
        hint = suggestion(name, [*VARIABLES, *self.constants])
        return f"unknown name '{name}'.{hint or f' Set retrieval.constants.{name}, or use: ' + ', '.join(VARIABLES)}"

    def call(self, node: ast.Call, name: str, depth: int) -> str:
        if name.lower() not in FUNCTIONS:
            hint = suggestion(name, FUNCTIONS) or f" Use: {', '.join(FUNCTIONS)}."
            self.refuse(node.func, f"unknown function '{name}'.{hint}")
        fewest, most, code = FUNCTIONS[name.lower()]
        if not fewest <= len(node.args) <= most:
            self.refuse(node, f"{name} takes {fewest if fewest == most else f'{fewest} to {most}'} argument(s).")
        arguments = [self.expression(argument, depth) for argument in node.args]
        if code:
            return code.format(*arguments, all=", ".join(arguments))
        if len(self.result.scaled) == MAX_SCALED:
            self.refuse(node, f"a formula can use minmax and rank at most {MAX_SCALED} times.")
        self.result.scaled.append((name.lower(), arguments[0]))
        number = len(self.result.scaled) - 1
        term = f"keys[{number + 1} * width + number]"
        return term if name.lower() == "rank" else f"minmax({term}, low{number}, high{number})"

    def expression(self, node: ast.expr, depth: int = 0) -> str:
        if depth > MAX_DEPTH:
            self.refuse(node, f"nested more than {MAX_DEPTH} deep.")
        depth += 1
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308 and math.isfinite(number):
                return repr(float(number))
            case ast.Name(id=name):
                return self.name(name) or self.refuse(node, self.unknown(name))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return f"({'-' if isinstance(sign, ast.USub) else ''}{self.expression(operand, depth)})"
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _ARITHMETIC:
                terms = self.expression(left, depth), self.expression(right, depth)
                if isinstance(operator, ast.Pow):  # As a call, so that Python does not fold -1 ** 0.5 to a complex.
                    return f"np.power({terms[0]}, {terms[1]})"
                return f"({terms[0]} {_ARITHMETIC[type(operator)]} {terms[1]})"
            case ast.BinOp(op=ast.BitXor()):
                self.refuse(node, "write a power as **, not ^.")
            case ast.Compare(left=left, ops=[operator], comparators=[right]) if type(operator) in _COMPARISONS:
                terms = self.expression(left, depth), self.expression(right, depth)
                return f"np.float64({terms[0]} {_COMPARISONS[type(operator)]} {terms[1]})"
            case ast.IfExp(test=test, body=chosen, orelse=otherwise):
                return FUNCTIONS["where"][2].format(
                    *(self.expression(part, depth) for part in (test, chosen, otherwise))
                )
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self.call(node, name, depth)
        self.refuse(node, "a formula has only finite numbers, names, + - * / **, single comparisons and functions.")

    def parse(self) -> ast.expr:
        if len(self.text) > MAX_LENGTH:
            raise InputError(f"retrieval.formula is longer than the limit of {MAX_LENGTH:,} characters.")
        if "#" in self.text:  # It would silently hide the lines after it.
            self.refuse_at(self.text.index("#"), self.text.index("#") + 1, "put comments outside the formula.")
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text, mode="eval").body
        except SyntaxError as error:
            start = (error.offset or len(self.text) + 1) - 1
            self.refuse_at(start, start + 1, f"{error.msg}.")
        except (ValueError, RecursionError, MemoryError):
            self.refuse_at(0, 1, "this cannot be read as arithmetic.")


@lru_cache(maxsize=256)
def translate(formula: Formula, constants: tuple[str, ...]) -> Translation:
    """Check a formula, or a function's parameters, given the constants' names."""
    if taken := [name for name in constants if name.lower() in VARIABLES]:
        raise InputError(f"retrieval.constants.{taken[0]} has the name of a variable. Rename it.")
    translator = _Translator(" ".join(formula.split()) if isinstance(formula, str) else "", constants)
    if isinstance(formula, str):
        translator.result.key = translator.expression(translator.parse())
        return translator.result
    arguments = {name: translator.name(name) for name in inspect.signature(formula).parameters}
    if missing := [name for name, code in arguments.items() if code is None]:
        raise InputError(f"retrieval.formula, among the function's parameters: {translator.unknown(missing[0])}")
    translator.result.key = f"function({', '.join(map(str, arguments.values()))})"
    return translator.result
