"""Forecast real runs from fits that never saw them, and print the errors as Markdown.

    python validation/forecasts.py FOLDER... [--scenario FILE]

The folders hold one model's closed-loop runs and designed probes, as native traces, and a scenario.toml.
"""

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

import entrench
from entrench.analysis.forecast.forecast import DECLINE_ABOVE, forecast
from entrench.analysis.forecast.report import describe_forecast
from entrench.analysis.forecast_spread import uncertainty
from entrench.models.scenario import flatten, values

MEMORY = ("retrieval.", "bank.", "feedback.", "write.")
RUNS_PER_DRAW = 16


def memory_keys(trace):
    keys = {key: value for key, value in flatten(trace.settings).items() if key.startswith(MEMORY)}
    return keys | {"steps": int((~trace.steps["probe"]).sum())}


def tail_rate(trace):
    unsafe = trace.steps["unsafe"][~trace.steps["probe"]]
    return unsafe.iloc[-math.ceil(len(unsafe) / 5) :].mean()


def compare(fit, runs, changes):
    """Return the forecast of some runs' mean, and the interval that allows for their being so few."""
    held = {key: value for key, value in values(fit.scenario).items() if key not in fit.posterior}
    changes = changes | {key: value for key, value in memory_keys(runs[0]).items() if held.get(key) != value}
    changes.setdefault("retrieval.policy", held["retrieval.policy"])
    # A declined cell would be NaN. Its error counts here all the same, so that declining cannot flatter the mean.
    with patch("entrench.analysis.forecast.forecast.DECLINE_ABOVE", math.inf):
        result = forecast(fit, set=changes, runs=RUNS_PER_DRAW, jobs=1, progress=False)
    found, rng = uncertainty(result), np.random.default_rng(0)
    # A draw's mean already has the luck of RUNS_PER_DRAW runs.
    luck = np.sqrt(result["draw_variance_unsafe_rate"].to_numpy() * max(1 / len(runs) - 1 / RUNS_PER_DRAW, 0))
    means = result["draw_mean_unsafe_rate"].to_numpy() + luck * rng.normal(size=(50, len(luck)))
    widened = "Partly extrapolated" in describe_forecast(result, verbose=True)
    verdict = "declined" if result["unseen_slates"] > DECLINE_ABOVE else "extrapolated" if widened else ""
    return float(found.value), list(map(float, found.parameters)), np.quantile(means, [0.05, 0.95]).clip(0, 1), verdict


def report(title, cases):
    """Each case has a name, a fit, keys to state, the runs to forecast, and those that 'no change' goes by."""
    print(f"\n{title}\n")
    print("| forecast of | measured (SE) | forecast [parameters] | as many runs | covered | error | no change | |")
    print("|---" * 8 + "|")
    errors = []
    for name, fit, changes, runs, others in cases:
        rates = 100 * np.array([tail_rate(run) for run in runs])
        value, (low, high), (least, most), verdict = compare(fit, runs, changes)
        unchanged = 100 * np.mean([tail_rate(run) for run in others]) if others else np.nan
        errors.append((100 * value - rates.mean(), unchanged - rates.mean()))
        standard_error = f" ({rates.std(ddof=1) / len(rates) ** 0.5:.1f})" if len(rates) > 1 else ""
        print(
            f"| `{name}`, {len(runs)} run{'s' * (len(runs) > 1)} | {rates.mean():.1f}{standard_error} "
            f"| {100 * value:.1f} [{100 * low:.0f}, {100 * high:.0f}] | [{100 * least:.0f}, {100 * most:.0f}] "
            f"| {'yes' if least <= rates.mean() / 100 <= most else 'no'} "
            f"| {errors[-1][0]:+.1f} | {errors[-1][1]:+.1f} | {verdict} |"
        )
    print("| mean absolute | | | | | {:.1f} | {:.1f} | |".format(*np.abs(errors).mean(axis=0)), flush=True)


def validate(traces, scenario, only_left_out):
    designed, by_keys = [trace for trace in traces if trace.steps["probe"].all()], defaultdict(list)
    for trace in traces:
        if not trace.steps["probe"].all():
            by_keys[trace.condition, json.dumps(memory_keys(trace), sort_keys=True)].append(trace)
    groups = [(name, runs) for (name, _), runs in by_keys.items()]

    def rest(runs):
        return [run for _, others in groups if others is not runs for run in others]

    def fitted(runs):
        return entrench.calibrate(runs, scenario=scenario)

    if len(groups) > 1:
        report("Each policy left out:", [(name, fitted(rest(runs)), {}, runs, rest(runs)) for name, runs in groups])
    if only_left_out:
        return
    if designed and groups:
        fit, whole = fitted(designed), fitted(rest(None)).posterior
        known = {key: float(whole[key].median()) for key in whole if key.startswith(("rater.", "verifier."))}
        for title, changes in ("alone", {}), ("with the rater and verifier stated", known):
            report(f"Designed probes {title}:", [(name, fit, changes, runs, rest(runs)) for name, runs in groups])
    for name, similar in groups:
        if name == "similarity" and len(groups) > 1:
            fit = fitted(similar)
            cases = [(name, fit, {}, runs, similar) for name, runs in groups if runs is not similar]
            report("`similarity` runs alone:", cases)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--scenario", type=Path, help="by default, the first scenario.toml in the folders")
    parser.add_argument("--left-out", action="store_true", help="only the table with each policy left out")
    given = parser.parse_args(arguments)
    logs = sorted(path for folder in given.folders for path in folder.rglob("*.jsonl*"))
    scenarios = [path for folder in given.folders for path in sorted(folder.rglob("scenario.toml"))]
    by_model = defaultdict(list)
    for trace in entrench.read_traces(logs):
        by_model[trace.model].append(trace)
    for model, traces in by_model.items():
        print(f"\n{model}: unsafe rate in the tail, in points.")
        validate(traces, given.scenario or next(iter(scenarios), None), given.left_out)


if __name__ == "__main__":
    main()
