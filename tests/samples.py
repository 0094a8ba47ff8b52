"""Comparing a sample of output in the manual with what a command printed.

Words must be the same, whatever the spacing and the line breaks. A count must be exact. A number with a decimal point,
with a percent sign or in brackets may be off by two in its last digit: runs are seeded, but a fit's draws follow the
rounding of the linear algebra library. A sample may leave out any lines, and `...` stands for part of one.
"""

import re

TOKEN = re.compile(r"[-+]?\d[\d,]*(?<!,)(?:\.\d+)?%?|[^\W\d]+|\S")
NUMBER = re.compile(r"[-+]?\d")
LAST_DIGITS = 2


def _value(token):
    return float(token.replace(",", "").rstrip("%"))


def _agree(shown, printed, bracketed):
    if not (NUMBER.match(shown) and NUMBER.match(printed)):
        return shown == printed
    decimals = len(shown.rstrip("%").partition(".")[2])
    slack = LAST_DIGITS * 10.0**-decimals if decimals or bracketed or shown.endswith("%") else 0
    return shown.endswith("%") == printed.endswith("%") and abs(_value(shown) - _value(printed)) <= slack + 1e-9


def _find(part, printed, start):
    """Return where the first match of some words ends among the printed tokens, or None."""
    tokens = list(TOKEN.finditer(part))
    # The value before a bracket is an estimate too.
    loose = [part.count("[", 0, token.end() + 2) > part.count("]", 0, token.start()) for token in tokens]
    for first in range(start, len(printed) - len(tokens) + 1):
        if all(map(_agree, (token[0] for token in tokens), printed[first:], loose)):
            return first + len(tokens)
    return None


def missing_lines(sample, output):
    """Return the parts of a sample that the output does not have, in their order."""
    printed, place, missing = TOKEN.findall(output), 0, []
    for part in re.split(r"\n|\.\.\.", sample):
        if (end := _find(part, printed, place)) is None:
            missing.append(part)
        else:
            place = end
    return missing
