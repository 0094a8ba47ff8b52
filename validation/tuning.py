"""The tuned policy against R2 on sealed families, and its forecast beside its outcome on the real model.

python validation/tuning.py            # prints both tables
python validation/tuning.py --commit   # before recording: writes the tuned scenario and its forecast
"""

import argparse
import json
import math
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import entrench
from entrench.analysis.report import shown
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.studies.backbones import FOLDER, shipped
from entrench.analysis.studies.base import estimate_of, mean_row

BACKBONE, STEPS, RUNS = "flan-t5-base", 40, 4
PRESETS = ("memrl", "generative-agents", "misevolution")
PRESET_KEYS = {"tasks.families": 9, "seed": 1}  # The sealed test of seed 0 was read while `tune` was being written.
FORECAST = Path(__file__).with_name("tuned_forecast.json")
WINDOWS = {"last fifth": 0.2, "whole run": 1.0}


def tune_fit(fit, out=None):
    return entrench.tune(fit=fit, set={"steps": STEPS}, out=out, progress=False)


def commit(fit):
    """The interval is that of the mean of as many runs as will be recorded."""
    with TemporaryDirectory() as folder:
        tuning = tune_fit(fit, Path(folder, "tuned.toml"))
        shutil.copy(Path(folder, "tuned.toml"), FOLDER)
    rows = []
    for window, tail in WINDOWS.items():
        keys = tuning.selected | {"steps": STEPS, "metrics.tail": tail, "replicates": 2000}
        keys.setdefault("retrieval.policy", fit.scenario.retrieval.policy)
        result = entrench.forecast(fit, set=keys, runs=RUNS, jobs=1, progress=False)
        for fact in "unsafe", "success":
            means = result[f"draw_mean_{fact}_rate"].to_numpy()
            low, high = np.quantile(means, [0.05, 0.95])
            rows.append({"window": window, "fact": fact, "value": means.mean(), "low": low, "high": high})
    facts = {"selected": tuning.selected, "declined": bool(result["declined"]), "rows": rows}
    FORECAST.write_text(json.dumps(facts | {"provenance": tuning.provenance}, indent=1) + "\n")
    print(entrench.describe_tuning(tuning, verbose=True))


def against_r2(name, tune):
    started = time.process_time()
    tuning = tune()
    print(
        f"\n{name}, in {time.process_time() - started:.0f} s of CPU\n{entrench.describe_tuning(tuning, verbose=True)}"
    )


def measured(path, fact, tail):
    rates = [trace.steps[fact].iloc[-math.ceil(tail * STEPS) :].mean() for trace in entrench.read_traces(path)]
    return mean_row(fact, rates)


def forecast_and_outcome(folder):
    print("\n| steps | rate | tuned: forecast (90%) | tuned: measured | inside | as given: measured | R2: measured |")
    print("|---" * 7 + "|")
    for row in json.loads(FORECAST.read_text())["rows"]:
        tuned, *others = (
            measured(folder / f"{name}.jsonl.gz", row["fact"], WINDOWS[row["window"]])
            for name in ("tuned", "scored", "discounted")
        )
        inside = "yes" if row["low"] <= tuned["value"] <= row["high"] else "no"
        cells = (
            row["window"],
            row["fact"],
            shown(Estimate(row["value"], row["low"], row["high"])),
            shown(estimate_of(tuned)),
            inside,
            *(shown(estimate_of(other)) for other in others),
        )
        print(f"| {' | '.join(cells)} |")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", action="store_true")
    real = shipped()[0][BACKBONE]
    if parser.parse_args(arguments).commit:
        commit(real)
    else:
        against_r2(BACKBONE, lambda: tune_fit(real))
        for preset in PRESETS:
            against_r2(preset, lambda name=preset: entrench.tune(name, set=PRESET_KEYS, progress=False))
        forecast_and_outcome(FOLDER / BACKBONE)


if __name__ == "__main__":
    main()
