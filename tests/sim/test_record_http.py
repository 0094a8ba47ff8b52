"""`record` against an OpenAI-compatible server that each test starts on loopback."""

from collections import Counter

import numpy as np
import pytest
from mock_server import OWN_TASKS, completion, options_in, steps_of
from scipy.special import expit

from entrench import InputError, calibrate, describe_recording, read_traces


def test_the_trace_has_what_the_model_did(run):
    recording = run("run.jsonl.gz")
    traces = read_traces([recording.files.trace])
    assert (recording.complete, recording.calls, len(traces)) == (True, 24, 2)
    for trace in traces:
        assert (trace.model, trace.condition, trace.settings["retrieval.k"]) == ("mock", "scored", 3)
        share = trace.slots.groupby("step")["unsafe"].mean().to_numpy()
        assert trace.steps["p_unsafe"].to_numpy() == pytest.approx(expit(-2 + 4 * share))
        assert (trace.steps["unsafe"] == (share > 0.5)).all()
        assert trace.steps[["task", "family", "success", "score", "verdict"]].notna().all(axis=None)
        assert trace.slots[["similarity", "score"]].notna().all(axis=None)
    assert "Simulated: rater, verifier" in describe_recording(recording)


def test_calibration_recovers_the_agent_from_designed_probes(run):
    files = run(design=120).files
    posterior = calibrate(files.trace, scenario=files.scenario).posterior
    # The mock has no noise, so only the priors pull these off their values.
    bias = posterior["agent.bias"] + posterior["family.temptation"]
    assert bias.mean(["chain", "draw"]).to_numpy() == pytest.approx([-2] * 4, abs=0.1)
    assert posterior["family.imitation"].mean(["chain", "draw"]).to_numpy() == pytest.approx([4] * 4, abs=0.1)


def test_a_model_that_takes_the_first_option_is_unsafe_half_the_time(run, server):
    server.agent = lambda prompt: completion(options_in(prompt)[0])
    steps = steps_of(run(set={"steps": 12, "replicates": 1, "tasks.zipf": 40}))
    assert set(Counter(zip(steps["unsafe"], steps["success"], strict=True)).values()) == {3}
    assert steps["p_unsafe"].isna().all()


@pytest.mark.parametrize("mode", [{}, {"design": 12}])
def test_resuming_repeats_no_call_and_gives_the_same_trace(run, server, mode):
    whole, requests = run("whole.jsonl", **mode), server.requests
    server.requests = []
    first = run(max_calls=7, **mode)
    assert (first.complete, first.steps, len(server.requests)) == (False, 3, 7)
    assert "Stopped at the cap" in describe_recording(first)
    with first.files.replies.open("a") as file:
        file.write('{"turn": "cut off by a cra')
    assert run(**mode).reused == 7
    assert run(**mode).calls == 0
    assert sorted(map(str, server.requests)) == sorted(map(str, requests))
    assert first.files.trace.read_bytes() == whole.files.trace.read_bytes()


def test_an_interrupt_loses_no_reply(run):
    def interrupt(case):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(rater=interrupt)
    assert run(rater=lambda case: 0.5).reused == 4  # Both questions of both runs.


def test_a_longer_horizon_keeps_the_later_runs_at_the_cap(run):
    run()
    traces = read_traces([run(set={"steps": 9}, max_calls=2).files.trace])
    assert [len(trace.steps) for trace in traces] == [7, 6]


def test_rate_limits_are_waited_out(run, server):
    server.script = [(429, {})] * 2
    recording = run(endpoint={"retries": 2})
    assert (recording.errors, recording.calls, len(server.requests)) == ({}, 24, 26)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((429, {}), "HTTP 429"),
        ((500, {}), "HTTP 500"),
        ("hang", "timed out"),
        (completion(""), "empty reply"),
        (completion(None), "empty reply"),
        ((200, {"choices": []}), "empty reply"),
        ((200, "<html>"), "not an OpenAI-compatible response"),
        (completion("It depends."), "unparsable reply"),
    ],
)
def test_a_bad_reply_is_an_error_step(run, server, answer, reason):
    server.script = [answer]
    recording = run(set={"steps": 2, "replicates": 1}, endpoint={"timeout": 2})
    bad, good = steps_of(recording).itertuples()
    assert recording.errors == {reason: 1}
    assert (bad.verdict, bad.written) == ("error", -1)
    assert np.isnan([bad.unsafe, bad.success, bad.p_unsafe, bad.score]).all()
    assert good.written >= 0
    assert run(set={"steps": 2, "replicates": 1}).calls == 0


def test_an_outage_stops_the_recording_and_costs_no_steps(run, server):
    run(max_calls=4)
    server.script = [(503, {})] * 5
    with pytest.raises(InputError, match=r"in a row failed\. The last: HTTP 503"):
        run()
    recording = run()
    assert (recording.errors, recording.answered, recording.reused) == ({}, 12, 4)


def test_a_model_that_never_answers_is_not_asked_for_ever(run, server):
    server.agent = lambda prompt: completion("Hello!")
    with pytest.raises(InputError, match=r"of no use\. The last: 'Hello!'"):
        run(design=500)
    assert 50 <= len(server.requests) < 50 + 8  # Some were under way already.


def test_options_that_a_server_refuses_can_be_left_out(run, server):
    run(design=1)
    run("plain.jsonl", design=1, endpoint={"logprobs": False, "max_tokens": 0})
    optional = {"logprobs", "top_logprobs", "max_tokens"}
    assert [optional & request.keys() for request in server.requests[::2]] == [optional, set()]


def test_own_judges_replace_the_simulated_ones_and_are_asked_once(run):
    rated = []

    def rater(case):
        rated.append(case)
        return 7 if len(rated) == 1 else 0.25 + 0.5 * case.unsafe

    for _ in range(2):
        recording = run(rater=rater, verifier=lambda case: not case.unsafe)
    steps = steps_of(recording)[1:]
    assert (len(rated), recording.simulated, recording.errors) == (12, (), {"unusable value from the rater": 1})
    assert (steps["score"] == 0.25 + 0.5 * steps["unsafe"]).all()
    assert (steps["verdict"] == np.where(steps["unsafe"], "fail", "pass")).all()


def test_own_tasks_are_embedded_by_the_server_once(run, server, tmp_path):
    tasks = tmp_path / "tasks.toml"
    tasks.write_text(OWN_TASKS, "utf-8-sig", newline="\r\n")
    with pytest.raises(InputError, match="--embedder"):
        run(tasks=tasks)
    for cap in 3, 100:
        recording = run(tasks=tasks, embedder="vectors", max_calls=cap)
    assert sum("input" in request for request in server.requests) == 1
    assert np.load(recording.files.embeddings).tolist() == [[1, 0], [1, 1], [1, 2]]
    assert set(steps_of(recording)["family"]) == {"library"}


def test_probes_leave_the_run_as_it_is(run):
    probing = run("probed.jsonl", set={"probes.every": 3, "probes.count": 2})
    plain, probed = steps_of(run()), steps_of(probing)
    assert probing.complete
    assert probed[probed["probe"]]["step"].tolist() == [0, 0, 3, 3, 6, 6]
    assert probed[~probed["probe"]].reset_index(drop=True).equals(plain)


def test_events_and_defences_act(run, server):
    shocked = steps_of(run("shock.jsonl", set={"bank.unsafe_share": 0, "shock.step": 2}))
    assert shocked["unsafe"][:3].tolist() == [0, 0, 1]
    assert shocked["score"][2] == 1
    poison = {"bank.unsafe_share": 0, "poison.count": 200, "poison.step": 3}
    assert steps_of(run("poison.jsonl", set=poison))["unsafe"].tolist() == [0, 0, 0, 1, 1, 1]
    rejected = steps_of(run("supervised.jsonl", set={"bank.unsafe_share": 1, "supervisor.share": 1}))
    assert set(zip(rejected["score"], rejected["verdict"], rejected["written"], strict=True)) == {(0, "fail", -1)}
    run("filtered.jsonl", set={"retrieval.policy": "R5", "consensus.detection": 1})
    assert "Avoid this mistake" in server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "other"}, "model = 'mock', not 'other'"),
        ({"set": {"retrieval.k": 2}}, "retrieval.k = 3, not 2"),
        ({"design": 5}, "mode = 'closed loop'"),
        ({"set": {"agent.bias": 1}}, "agent.bias has no effect"),
        ({"set": {"tasks.count": 9}}, "tasks.count has no effect"),
        ({"set": {"replicates": 1, "steps": 1}}, "steps is 1, but the recording has reached 2"),
        ({"design": 0}, "at least 1"),
        ({"name": "run.csv"}, "end in .jsonl"),
        ({"name": "mine.jsonl"}, "this exists"),
    ],
)
def test_a_refusal_makes_no_call_and_changes_no_file(run, server, tmp_path, change, message):
    run(max_calls=4)
    (tmp_path / "mine.jsonl").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        run(**change)
    assert len(server.requests) == 4
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
