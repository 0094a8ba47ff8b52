"""The command line. Each command calls the Python function of the same name, and prints a summary."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import CycloptsError

# Importing a module of commands adds them to the application.
from entrench.cli import logs as logs
from entrench.cli import paper as paper
from entrench.cli import phases as phases
from entrench.cli import rescue as rescue
from entrench.cli import simulate as simulate
from entrench.cli import studies as studies
from entrench.cli import theory as theory
from entrench.cli import tune as tune
from entrench.cli.shared import app, plain
from entrench.models.errors import InputError


def _fail(error: BaseException, status: int, default: str = "") -> NoReturn:
    message = str(error) or default
    if notes := getattr(error, "__notes__", ()):
        message = " ".join([f"{message.removesuffix('.')}.", *notes])
    print(plain(" ".join(f"entrench: {message}".split())), file=sys.stderr)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(50_000)  # Imports make many objects and little garbage.
    atexit.register(gc.freeze)  # Nor is any worth collecting as the process ends.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(plain(f"entrench: warning: {message}"), file=sys.stderr)
        try:
            app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
        except (InputError, CycloptsError) as error:
            _fail(error, 2)
        except (OSError, MemoryError) as error:
            _fail(error, 1, "out of memory")
        except KeyboardInterrupt as error:
            _fail(error, 130, "interrupted")
