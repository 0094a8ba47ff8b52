"""The application, and the options and printing that its commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Group, Parameter

import entrench

if TYPE_CHECKING:
    from entrench.analysis.report import Report

app = App(
    name="entrench",
    help="Simulate memory lock-in in LLM agents.",
    version=lambda: entrench.__version__,
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative=()),
)

SIMULATE = Group("Simulate a scenario", sort_key=1)
MAP = Group("Find where lock-in sets in", sort_key=2)
LOGS = Group("Work from an agent's logs", sort_key=3)
IMPROVE = Group("Compare and improve policies", sort_key=4)
PUBLISH = Group("Make studies and figures", sort_key=5)
app["--help"].group = app["--version"].group = Group("Help", sort_key=6)

ScenarioName = Annotated[str | None, Parameter(help="A TOML file or a preset's name. Without it, the defaults.")]
Changes = Annotated[list[str] | None, Parameter(help="KEY=VALUE, to replace one of the scenario's keys. Repeatable.")]
FitFile = Annotated[Path | None, Parameter(help="A file from `calibrate`. Each replicate takes its own draw of it.")]
Workers = Annotated[int | None, Parameter(help="Cores to use; all by default. Results do not depend on it.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask cluster to run on.")]
LogFiles = Annotated[list[Path], Parameter(help="Logs: native traces, or any files that --format describes.")]
LogFormat = Annotated[str | None, Parameter(help="A known format's name, or a TOML mapping of the log's fields.")]
ResultFile = Annotated[Path | None, Parameter(help="The netCDF file to write.")]
Verbose = Annotated[bool, Parameter(help="Print every table, row and note.")]
Json = Annotated[bool, Parameter(help="Print all of the report as one JSON object.")]


def show(report: "Report", *written: Path | None, verbose: bool = False, json: bool = False) -> None:
    """Print a command's report and the names of the files that it wrote or, if `json`, nothing but the JSON."""
    if json:
        print(report.to_json())
    else:
        say(report.text(verbose), *written)


def say(text: str, *written: Path | None) -> None:
    """Print text, safely for the terminal, and then the names of the files that were written."""
    lines = [*text.splitlines(), *(f"Wrote {path}" for path in written if path)]
    print(*map(plain, lines), sep="\n")


def plain(line: str) -> str:
    """Escape control characters in users' text, and any that the terminal cannot show."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
    encoding = sys.stdout.encoding or "utf-8"  # A stream in memory has none.
    return shown.encode(encoding, "backslashreplace").decode(encoding)
