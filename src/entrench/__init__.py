"""entrench: a simulator of memory lock-in in LLM agents.

The public names are listed in `__init__.pyi`. They load on first use, so that `entrench --help` stays quick.
"""

from importlib import import_module
from typing import Any

import lazy_loader

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    return import_module("importlib.metadata").version(__name__) if name == "__version__" else _public(name)
