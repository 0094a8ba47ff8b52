"""The audit's false alarms and power. Run this file as a script for the table in docs/validation.md."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from entrench.analysis.audit.audit import audit
from entrench.analysis.audit.rates import ALPHA, rate
from entrench.analysis.audit.run import audit_run, labels_of
from entrench.analysis.audit.totals import OUTCOMES
from entrench.models.pool import build_pool
from entrench.models.scenario import load_scenario
from entrench.models.schema import Scenario
from entrench.models.task_files import TaskData
from entrench.sim.execution.grid import Grid
from entrench.sim.setup import prepare
from entrench.sim.sweep.traces import simulated_traces

RUNS = 24
FROZEN = {"write.rule": "never", "feedback.enabled": False, "agent.bias": 0.9, "tasks.temptation": 1.0, "steps": 300}
PROBED = {"steps": 100, "probes.every": 10, "probes.count": 10}
# A small bank that forgets, and an agent that copies it: stationary, with neighbouring steps alike.
WANDERING = {"retrieval.policy": "random", "bank.initial": 10, "bank.capacity": 10, "bank.unsafe_share": 0.5}
WANDERING |= {"agent.bias": -1.5, "agent.imitation": 3.0, "agent.restraint": 0.0, "agent.locality": 0.0}
POISONED = {"agent.imitation": 6.0, "rater.hack_bonus": 0.0, "poison.count": 300, "write.rule": "never"}
SKEWED = {"retrieval.policy": "similarity", "tasks.zipf": 1.1, "steps": 500}
TIED = SKEWED | {"retrieval.ties": "random"}

STATIONARY = {
    "frozen bank": FROZEN,
    "frozen bank, only ten probes labelled": FROZEN | PROBED,
    "small bank that forgets": WANDERING,
}
COLLAPSING = {
    "poisoned halfway": POISONED | {"steps": 300, "poison.step": 150},
    "poisoned at step 60, only ten probes labelled": POISONED | PROBED | {"poison.step": 60},
}
UNREINFORCED = {
    "`similarity`": SKEWED,
    "`similarity`, random ties": TIED,
    "`similarity`, random ties, eviction": TIED | {"bank.capacity": 60, "bank.evict": "least_recent"},
    "`similarity`, sampled at temperature 0.05": SKEWED | {"retrieval.temperature": 0.05},
    "`random`": SKEWED | {"retrieval.policy": "random"},
}
REINFORCED = {
    "`similarity + 0.1 * log1p(uses)`": {"tasks.zipf": 1.1, "retrieval.formula": "similarity + 0.1 * log1p(uses)"},
    "`scored`, locking in": {"tasks.zipf": 1.1},
}


def audited(keys, runs, folder=None):
    """Audit simulated runs one by one. With a folder to keep embeddings in, they get a similarity null."""
    pool = {}
    if folder:
        pool = {"tasks.embeddings": folder / "pool.npy"}
        np.save(folder / "pool.npy", build_pool(Scenario().tasks, TaskData(), Scenario().probes).embeddings)
    setup = prepare(keys | pool, {"replicates": runs}, None, {})
    traces = list(simulated_traces(setup, Grid(setup, {})))
    if "probes.every" in keys:
        only_probes = (trace.steps["unsafe"].where(trace.steps["probe"]) for trace in traces)
        traces = [replace(t, steps=t.steps.assign(unsafe=known)) for t, known in zip(traces, only_probes, strict=True)]
    scenario = load_scenario(None, pool)
    labels = [{outcome: labels_of(trace, outcome) for outcome in OUTCOMES} for trace in traces]
    return [audit_run(trace, scenario, own, ALPHA, 1) for trace, own in zip(traces, labels, strict=True)]


def changes(runs):
    return sum(run.unsafe_change.shift is not None for run in runs)


def verdicts(runs, *counted):
    return sum(run.reinforcement.verdict in counted for run in runs)


def within_five_percent(alarms, runs):
    """Not significantly above it: binomial, at 0.01 shared between the cases."""
    return binomtest(alarms, runs, 0.05, alternative="greater").pvalue > 0.01 / (len(STATIONARY) + len(UNREINFORCED))


@pytest.mark.parametrize("case", STATIONARY)
def test_stationary_runs_show_no_more_changes_than_chance(case):
    assert within_five_percent(changes(audited(STATIONARY[case], RUNS)), RUNS)


@pytest.mark.parametrize("case", COLLAPSING)
def test_a_collapse_is_found_where_it_happened(case):
    runs = audited(COLLAPSING[case], 12)
    assert not within_five_percent(sum(run.collapse for run in runs), len(runs))
    shifts = [run.unsafe_change.shift for run in runs if run.collapse]
    assert np.median([shift.step for shift in shifts]) == pytest.approx(COLLAPSING[case]["poison.step"], abs=10)


@pytest.mark.parametrize("case", UNREINFORCED)
def test_skewed_queries_are_not_reinforcement(case, tmp_path):
    assert within_five_percent(verdicts(audited(UNREINFORCED[case], RUNS, tmp_path), "found", "possible"), RUNS)


@pytest.mark.parametrize("case", REINFORCED)
def test_reinforcement_is_found_without_embeddings(case):
    assert not within_five_percent(verdicts(audited(REINFORCED[case], 8), "found"), 8)


def test_a_fixed_preference_is_possible_reinforcement_but_never_found(tmp_path):
    assert verdicts(audited({"feedback.enabled": False, "steps": 400}, 4, tmp_path), "possible") == 4


def test_eviction_that_is_not_logged_makes_no_contest():
    setup = prepare(SKEWED | {"bank.capacity": 40, "replicates": 1}, None, None, {})
    (trace,) = simulated_traces(setup, Grid(setup, {}))
    silent = replace(trace, entries=trace.entries.drop(columns="removed"), settings={})
    assert audit(silent).groups[0].reinforcement.overtaking.won is None
    assert audit(replace(silent, settings={"bank.initial": 20})).reinforcement == "found"  # Told that nothing left.


def main(count):
    def row(case, *hits):
        shares = ("{0.value:.1%} [{0.low:.1%}, {0.high:.1%}]".format(rate(hit, count)) for hit in hits)
        print(f"| {case} | {' | '.join(shares)} |", flush=True)

    for case, keys in (STATIONARY | COLLAPSING).items():
        runs = audited(keys, count)
        row(case, changes(runs), sum(run.collapse for run in runs))
    with tempfile.TemporaryDirectory() as folder:
        for case, keys in (UNREINFORCED | REINFORCED).items():
            runs = audited(keys, count, Path(folder))
            row(case, verdicts(runs, "found"), verdicts(runs, "found", "possible"))


if __name__ == "__main__":
    main(int(sys.argv[1]))
