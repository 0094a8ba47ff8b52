"""Users' text with its control characters spelt out, for figures and LaTeX."""

import unicodedata

JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"  # Invisible, but part of some languages' spelling.


def code_point(letter: str) -> str:
    return f"(U+{ord(letter):04X})"


def printable(text: str) -> str:
    """Return text with no control character but line ends. XML forbids them, and fonts lack them."""
    return "".join(
        letter if letter.isprintable() or letter in "\n" + JOINERS else " " if letter.isspace() else code_point(letter)
        for letter in unicodedata.normalize("NFC", text)
    )
