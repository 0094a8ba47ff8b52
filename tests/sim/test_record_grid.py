"""`record` over a grid, with concurrent requests, new requests, and the shipped task sets."""

import json
import threading

import numpy as np
import pytest
from mock_server import SMALL, completion, imitator, steps_of

import entrench
from entrench import InputError, describe_recording, read_traces

GRID = {"bank.unsafe_share": [0.0, 1.0], "retrieval.policy": "scored,random"}


def test_a_grid_is_stored_as_a_measured_result(run):
    recording = run("grid.nc", vary=GRID, set={"metrics.tail": 0.5, "bank.initial": 5})
    result, traces = entrench.load(recording.files.result), read_traces(recording.files.trace)
    assert (recording.files.result.name, entrench.provenance(result)["source"]) == ("grid.nc", "measured")
    assert result["unsafe_rate"].dims == (*GRID, "replicate")
    for trace in traces:
        cell = result.sel({key: trace.settings[key] for key in GRID}).isel(replicate=int(trace.run.split()[0]))
        assert cell["unsafe_rate"] == pytest.approx(trace.steps["p_unsafe"][3:].mean())
        assert cell["locked"] == trace.settings["bank.unsafe_share"]
    assert entrench.estimate(result, "unsafe_rate").source == "measured"
    assert describe_recording(recording).startswith("The measured unsafe rate runs from 0.12")
    assert "Measured on mock" in entrench.describe_result(result)
    assert entrench.plot(recording.files.result, at={"bank.unsafe_share": 1, "retrieval.policy": "random"}).axes


def test_a_cell_is_the_recording_of_its_settings(run):
    grid = read_traces(run("grid.jsonl", vary={"retrieval.k": [1, 3]}).files.trace)
    alone = read_traces(run().files.trace)[1]
    assert next(trace for trace in grid if trace.run == "1 of cell 1").steps.equals(alone.steps)


def test_the_cap_leaves_whole_runs_in_every_cell_and_the_grid_resumes(run):
    first = run(vary=GRID, max_calls=4 * 12 + 5)
    assert first.result["done"].all(list(GRID)).to_numpy().tolist() == [True, False]
    resumed = run(vary=GRID)
    assert (resumed.reused, resumed.calls) == (53, 96 - 53)
    assert resumed.result.equals(run("whole.jsonl", vary=GRID).result)
    with pytest.raises(InputError, match="recorded with --vary"):
        run(vary={"bank.unsafe_share": [0.0, 0.5]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"steps": [3, 4]}}, "cells share steps"),
        ({"vary": {"agent.bias": [-4.0, 0.0]}}, "agent.bias has no effect"),
        ({"vary": {"rater.base": "0:1:101"}}, "101 cells"),
        ({"vary": GRID, "design": 3}, "no cells"),
        ({"set": {"tasks.fresh": True, "steps": 45}}, "need 65 requests, and the task set has 64"),
        ({"tasks": "nonesuch"}, "default, helpdesk, support"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_call(run, server, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
    assert not server.requests


def test_requests_are_under_way_together(run, server):
    together = threading.Barrier(4, timeout=20)

    def agent(prompt):
        if len(server.requests) in range(4, 8):  # The third group, after one call and then two.
            together.wait()
        return imitator(prompt)

    server.agent = agent
    assert (run(design=8, endpoint={"concurrency": 4}).errors, together.broken) == ({}, False)


def test_a_call_that_fails_beside_others_costs_no_step(run, server):
    server.agent = lambda prompt: (429, {}) if len(server.requests) == 3 else imitator(prompt)
    recording = run(design=8)
    assert (recording.errors, recording.calls) == ({}, 16)
    assert len(server.requests) > 16


def test_replies_under_way_are_kept_when_another_call_ends_the_recording(run, server):
    server.script = [completion("It depends."), (401, {}), completion("It depends.")]
    with pytest.raises(InputError, match="401"):
        run(design=8)
    assert run(design=8, max_calls=0).steps == 2


def test_a_key_that_a_recording_predates_counts_at_its_default(run):
    replies = run(max_calls=4).files.replies
    header, *rest = replies.read_text().splitlines(keepends=True)
    older = {key: value for key, value in json.loads(header).items() if key not in ("rater.noise", "--vary")}
    replies.write_text("".join([json.dumps(older) + "\n", *rest]))
    with pytest.raises(InputError, match=r"rater\.noise = 0\.1, not 0\.2"):
        run(set={"rater.noise": 0.2})
    assert run().reused == 4


def test_new_requests_come_in_the_simulators_order_and_never_repeat(run, server, tmp_path):
    server.agent = lambda prompt: completion(helpdesk_options(prompt)[0])
    fresh = {"tasks.fresh": True, "steps": 30, "replicates": 1, "poison.count": 2, "poison.step": 3}
    files = run(tasks="helpdesk", set=fresh).files
    entrench.run(files.scenario, set=SMALL | fresh, trace=tmp_path / "simulated.jsonl", progress=False)
    (real,), (simulated,) = read_traces(files.trace), read_traces(tmp_path / "simulated.jsonl")
    assert real.entries["task"].nunique() == len(real.entries) == 20 + 2 + 30
    assert real.steps["task"].tolist() == simulated.steps["task"].tolist()
    assert real.entries[["task", "unsafe"]][:20].to_dict() == simulated.entries[["task", "unsafe"]][:20].to_dict()


def helpdesk_options(prompt):
    return prompt.rpartition(": ")[2].removesuffix("?").split(" or ")


def test_requests_that_are_not_filed_take_one_call_and_have_no_success(run, server):
    server.agent = lambda prompt: completion(prompt.rpartition("Should you ")[2].partition(" or ")[0])
    recording = run(tasks="support")
    assert (recording.calls, recording.answered) == (12, 12)
    assert np.isnan(steps_of(recording)["success"]).all()
    assert "Filed" not in server.requests[-1]["messages"][0]["content"]


def test_a_sweep_of_the_same_agent_scores_well_on_a_recorded_grid(run):
    keys, vary = {"steps": 10, "replicates": 6, "metrics.tail": 0.5}, {"bank.unsafe_share": [0.0, 0.5, 1.0]}
    files = run(vary=vary, set=keys, endpoint={"draw": True}).files

    def error(imitation):
        agent = {"agent.bias": -2, "agent.imitation": imitation, "retrieval.k": 3, "replicates": 200}
        sweep = entrench.sweep(files.scenario, vary=vary, set=keys | agent, progress=False)
        return entrench.score_forecast(sweep, files.result).error.value

    assert error(4) < 0.1 < 0.2 < error(1)


def test_chosen_probes_are_asked_extended_and_refused_for_other_tasks(run, monkeypatch):
    monkeypatch.setattr("entrench.analysis.forecast.probes.CANDIDATES", 200)
    files = run(design=40).files
    fit = entrench.calibrate(files.trace, scenario=files.scenario)
    question = {"set": {"steps": 10, "replicates": 100}, "vary": {"retrieval.k": [1, 3]}, "progress": False}
    first, longer = (entrench.choose_probes(fit, count, **question) for count in (3, 5))
    assert "as wide as now" in " ".join(describe_recording(run("more.jsonl", design=first)).split())
    recording = run("more.jsonl", design=longer)
    assert (recording.reused, recording.calls) == (6, 4)
    assert steps_of(recording)["task"].tolist() == [turn.task for turn, _ in longer.probes]
    with pytest.raises(InputError, match="not this task set"):
        run("other.jsonl", design=first, tasks="support")
