"""Choosing probes for a forecast."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import logit

import entrench
from entrench.analysis.forecast.probes import most_informative, probe_logits
from entrench.models.task_files import TaskData
from entrench.sim.experiment import Experiment
from entrench.sim.recording.agent import Turn
from entrench.sim.recording.design import DesignedEntry


def test_a_probes_logit_is_the_engines_on_the_same_slate(tmp_path):
    law = {"agent.kinship": 1, "agent.competition": 3, "agent.salience": 1, "agent.primacy": 0.3, "agent.restraint": 1}
    keys = law | {"steps": 40, "replicates": 1, "tasks.families": 3, "tasks.temptation": 1, "bank.unsafe_share": 0.5}
    entrench.run(set=keys, trace=tmp_path / "run.jsonl", progress=False)
    (trace,) = entrench.read_traces(tmp_path / "run.jsonl")
    slots = trace.slots.assign(task=trace.entries["task"].to_numpy()[trace.slots["entry"]].astype(int), success=True)
    probes = [
        (
            Turn("", int(trace.steps["task"][step]), False, False, 0, 0),
            [DesignedEntry(*row) for row in own[list(DesignedEntry._fields)].itertuples(index=False)],
        )
        for step, own in slots.groupby("step")
    ]
    logits = probe_logits(Experiment.open(None, keys), probes)[0]
    assert logits == pytest.approx(logit(trace.steps["p_unsafe"].to_numpy()), abs=1e-3)


def test_a_probe_is_not_chosen_for_what_another_has_told_or_no_cell_needs():
    probes = np.array([[3.0, 2.9, 0, 0], [0, 0, 1, 0], [0, 0, 0, 9]])
    assert most_informative(probes, np.array([[2.0], [1], [0]]), np.full(4, 0.1), 2) == [0, 2]


def test_probes_go_to_the_family_and_the_slates_that_are_in_doubt():
    imitation = np.full((1, 1000, 2), 4.0) + np.random.default_rng(0).normal(size=(1, 1000, 2)) * [0.01, 1.5]
    posterior = xr.Dataset({"family.imitation": (("chain", "draw", "family"), imitation)}, {"family": ["a", "b"]})
    scenario = entrench.load_scenario(set={"steps": 20, "agent.bias": -2, "bank.unsafe_share": 0.5, "retrieval.k": 2})
    fit = entrench.Fit(scenario, TaskData(None, {"family": np.array(["a", "b"] * 4)}), posterior, {})
    design = entrench.choose_probes(fit, 10, set={"retrieval.policy": "similarity", "replicates": 200}, progress=False)
    assert {design.families[turn.task] for turn, _ in design.probes} == {"b"}
    assert all(slate and all(entry.unsafe for entry in slate) for _, slate in design.probes)
    assert design.narrowed <= design.narrowed_evenly < 1
