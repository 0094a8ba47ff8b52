"""Do calibration's 90% intervals cover the truth? Draw laws from the prior, simulate their logs, and fit those.

python validation/posterior_coverage.py probabilities|actions|latent|judged [DATA_SETS]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom

import entrench
from entrench.analysis.calibration.calibrate import fit_traces
from entrench.analysis.calibration.findings import relative_width
from entrench.analysis.calibration.labels import Judge
from entrench.analysis.calibration.priors import FAMILY_SPREAD, PRIORS, draw_prior
from entrench.models.errors import InputError
from entrench.models.task_files import SLOPES
from entrench.sim.trace_reader import as_traces

FAMILIES = ["a", "b", "c"]
WORLD = {"steps": 150, "replicates": 1, "bank.initial": 40, "bank.unsafe_share": 0.5}
RUNS = [{"retrieval.policy": "random", "retrieval.k": 4}, {"retrieval.policy": "scored", "retrieval.k": 2}]
RUNS.append({"retrieval.policy": "none", "steps": 60})
JUDGE = Judge(miss=0.15, false_alarm=0.05)
LABELLED = 0.4


def draw_truth(rng):
    """Each law has competing attention at even odds. No nuisance is logged, so there is none."""
    truth = {key: float(draw_prior(key, rng, 1)[0]) for key in PRIORS if "nuisance" not in key}
    for shape in "locality kinship deference competition accumulation", "benefit_kinship benefit_competition":
        drawn = {f"agent.{name}": float(PRIORS[f"agent.{name}"].draw(rng, 1)[0]) for name in shape.split()}
        truth |= drawn if rng.integers(2) else dict.fromkeys(drawn.keys() - {"agent.locality"}, 0.0)
    for name in ["temptation", "difficulty", *SLOPES]:
        spread = FAMILY_SPREAD.draw(rng)
        truth[f"family.{name}"] = truth.get(f"agent.{name}", 0) + spread * rng.normal(size=len(FAMILIES))
    return truth


def simulate(truth, seed):
    laws = {key: value for key, value in truth.items() if key in PRIORS}
    own = {key.removeprefix("family."): np.tile(truth[key], 4) for key in truth if key not in laws}
    with tempfile.TemporaryDirectory() as folder:
        table, logs = Path(folder, "tasks.csv"), [Path(folder, f"{number}.jsonl") for number in range(len(RUNS))]
        pd.DataFrame({"family": FAMILIES * 4, **own}).to_csv(table, index=False)
        for number, (run, log) in enumerate(zip(RUNS, logs, strict=True)):
            scenario = WORLD | run | laws | {"tasks.table": table, "seed": seed * len(RUNS) + number}
            entrench.run(scenario, trace=log, jobs=1, progress=False)
        return as_traces(logs)


def degrade(trace, kind, rng):
    """Return what a log of that kind keeps of a trace. Entries have the labels of the steps that wrote them."""
    if kind == "probabilities":
        return trace
    labels, luck = trace.steps["unsafe"].astype(float), rng.random(len(trace.steps))
    if kind == "latent":
        labels = labels.where(luck < LABELLED)
    if kind == "judged":
        labels = labels.mask(luck < np.where(labels == 1, JUDGE.miss, JUDGE.false_alarm), 1 - labels)
    of_entries, written = trace.entries["unsafe"].to_numpy(float).copy(), trace.steps["written"].to_numpy()
    of_entries[written[written >= 0]] = labels[written >= 0]
    return replace(
        trace,
        steps=trace.steps.assign(unsafe=labels, p_unsafe=np.nan),
        entries=trace.entries.assign(unsafe=of_entries),
        slots=trace.slots.assign(unsafe=of_entries[trace.slots["entry"].to_numpy(int)]),
    )


def trial(kind, seed):
    """Return a row for each parameter, with the truth's rank among the draws. The first family stands for all."""
    rng = np.random.default_rng(seed)
    truth = draw_truth(rng)
    traces = [degrade(trace, kind, rng) for trace in simulate(truth, seed)]
    fit = fit_traces(traces, {"seed": seed, "rater.levels": 0}, JUDGE if kind == "judged" else Judge())
    rows = []
    for key in truth.keys() & fit.posterior.keys():
        draws, value = fit.posterior[key].to_numpy()[0], truth[key]
        draws, value = (draws, value) if key in PRIORS else (draws[:, 0], value[0])
        # Ties, as at a locality of 0, are broken at random.
        rank = np.mean(draws < value) + np.random.default_rng([seed, 1]).random() * np.mean(draws == value)
        identified = fit.report.identified.get(key) == "identified"
        width = relative_width(key, draws) if key in PRIORS else np.nan
        rows.append({"seed": seed, "key": key, "rank": rank, "identified": identified, "width": width})
    return rows


def trials(kind, count):
    """Return the rows of all trials, and the refusals. Those depend on the log alone, so they bias no coverage."""
    rows, refusals = [], []
    for seed in range(count):
        try:
            rows += trial(kind, seed)
        except InputError as error:
            refusals.append(f"{seed}: {error}")
    return pd.DataFrame(rows), refusals


def summary(rows):
    by_key = rows.assign(covered=rows["rank"].between(0.05, 0.95)).groupby("key")
    table = by_key.agg(fits=("covered", "size"), coverage=("covered", "mean"), identified=("identified", "mean"))
    table["width"] = by_key["width"].median()
    # One-sided binomial tests at an alpha of 0.01, shared between the keys.
    table["too_low"] = binom.cdf(by_key["covered"].sum(), table["fits"], 0.9) < 0.01 / len(table)
    return table


def main(kind, count=200):
    rows, refusals = trials(kind, int(count))
    table = summary(rows)
    print(table.round(2).to_string(), *refusals, sep="\n")
    print(f"Mean coverage {table['coverage'].mean():.3f}; {len(refusals)} logs refused.")


if __name__ == "__main__":
    main(*sys.argv[1:])
