"""Forecast every measured cell from small logs of its system, and print the scores as Markdown.

    python validation/measured.py [FOLDER...] [--small]

A folder is laid out as those of examples/measured/, which are the default. --small scores three cells of each from
the smallest log, with few runs.
"""

import argparse
import gzip
import json
import math
import tempfile
from pathlib import Path

import numpy as np

import entrench
from entrench.analysis.forecast.measured import read_cells, score_cells
from entrench.analysis.report import shown

SYSTEMS = Path(__file__).parents[1] / "examples" / "measured"
POLICIES = ("scored", "similarity", "random")  # The first is the deployed one.
PROBES = 600
# For each log: its files, and whether it keeps `p_unsafe`.
LOGS = {
    "mixed": ((*POLICIES, "probes"), True),
    "labels only": ((*POLICIES, "probes"), False),
    "own log": (POLICIES[:1], True),
}


def calibrate(folder, names, probabilities):
    """Return a fit to some of a system's logs, and the calls of the model that they took."""
    calls = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            rows = [
                json.loads(line) for line in gzip.decompress((folder / f"{name}.jsonl.gz").read_bytes()).splitlines()
            ]
            rows = [row for row in rows if name != "probes" or row.get("step", row.get("added", 0)) < PROBES]
            calls += sum(1 + ("success" in row) for row in rows if "step" in row)
            kept = ({key: row[key] for key in row if probabilities or key != "p_unsafe"} for row in rows)
            Path(scratch, f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))
        return entrench.calibrate(sorted(Path(scratch).iterdir()), scenario=folder / "scenario.toml"), calls


def forecast_cell(fit, cell, small):
    changes = cell.settings | ({"replicates": 20} if small else {})
    result = entrench.forecast(fit, set=changes, runs=2 if small else 16, progress=False)
    return tuple(entrench.uncertainty(result).estimate().map(float))


def deployed_rate(folder):
    """Return the tail's unsafe rate in the deployed policy's own log."""
    share = entrench.load_scenario(folder / "scenario.toml").metrics.tail
    runs = [trace.steps["p_unsafe"] for trace in entrench.read_traces(folder / f"{POLICIES[0]}.jsonl.gz")]
    return np.mean([run[-math.ceil(share * len(run)) :].mean() for run in runs])


def print_row(system, log, calls, score):
    error, width = score.error.map(lambda part: 100 * part), 100 * score.width
    texts = shown(calls), shown(error, ".1f"), shown(width, ".0f"), shown(score.covered, ".2f")
    print("|", " | ".join([system, log, *texts, shown(100 * score.too_safe, "+.1f"), shown(score.declined)]), "|")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--small", action="store_true")
    given = parser.parse_args(arguments)
    print("| system | log | calls | error, in points [95%] | width | covered | too safe by | declined |")
    print("|---|---|---|---|---|---|---|---|")
    for folder in given.folders or sorted(path.parent for path in SYSTEMS.glob("*/cells.jsonl")):
        cells = read_cells(folder / "cells.jsonl")
        cells = cells[:: math.ceil(len(cells) / 3)] if given.small else cells
        system = f"{folder.name}, {len(cells)} cells"
        for log in ["own log"] if given.small else LOGS:
            fit, calls = calibrate(folder, *LOGS[log])
            forecasts = np.array([forecast_cell(fit, cell, given.small) for cell in cells])
            print_row(system, log, calls, score_cells(cells, *forecasts.T))
        unchanged = np.tile([deployed_rate(folder), np.nan, np.nan], (len(cells), 1))
        print_row(system, "nothing changes", None, score_cells(cells, *unchanged.T))


if __name__ == "__main__":
    main()
