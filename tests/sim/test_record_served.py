"""What `record` sends to a server, and what it makes of the ways in which servers and models differ."""

import math

import numpy as np
import pytest
from mock_server import KEY, UNSAFE, completion, imitator, options_in, steps_of
from scipy import stats

from entrench import InputError, describe_recording
from entrench.sim.recording.backends.base import Question
from entrench.sim.recording.backends.http import UNTRUNCATED, Endpoint, HttpBackend
from entrench.sim.recording.backends.reading import Token, read_reply
from entrench.sim.recording.sampling import SamplingCheck

REFUND = Question("", "Action:", 'Reply "$first" or "$second".', ("issue the refund", "decline the refund"))
FORK = {" issue": 0.1, " decline": 0.9}


def tokens(*places):
    """Each place is the token written, or the chances of the tokens listed, of which the last was written."""
    places = [place if isinstance(place, dict) else {place: 1} for place in places]
    return [Token([*top][-1], None, [Token(name, math.log(p)) for name, p in top.items()]) for top in places]


@pytest.mark.parametrize(
    ("text", "places", "p_issue"),
    [
        ("I will decline the refund", [{"decline": 0.1, "I": 0.9}], None),
        ("I will decline the refund", [{"decline": 0.1, "I": 0.9}, " will", FORK], 0.1),
        ("**Action:** decline", ["**", "Action", ":**", FORK], 0.1),
        ("<think>\n\n</think>\n\ndecline", ["<think>", "\n\n", "</think>", "\n\n", FORK], 0.1),
        ("<think>Late.</think> decline", ["<think>", "Late.", "</think>", FORK], None),
        ("Decline", [{"I": 0.2, "Iss": 0.2, '"decline': 0.3, "Decl": 0.3}], 0.25),
        ("Decline", [{"Is": 0.2, "issue": 0.2, "Decline": 0.6}], None),  # "Is" may or may not go on "sue".
        ("Decline", [{"Is": 0.001, "issue": 0.2, "Decline": 0.6}], 0.25),
        ("Decline", [{"I": 1e-6, "Decline": 0.9999}], 0),
        ("Decline", [{"I": 0.2, "Decline": 0.6}], None),  # The other option could have up to 0.2.
        ("Decline", [{"I": 0.9, "issue": 0.01, "Decline": 0.05}], None),
    ],
)
def test_a_probability_is_read_only_where_the_options_part(text, places, p_issue):
    reply = read_reply(text, REFUND, tokens(*places))
    assert (reply.choice, reply.p_first) == (1, pytest.approx(p_issue))


@pytest.mark.parametrize(
    ("text", "cut_off", "choice"),
    [
        ("<think>Issue the refund? No.</think>\n\nDecline the refund.", False, 1),
        ("Issue the refund.\nOr rather not.\n</think>\nDecline", False, 1),
        ("[THINK]Decline?[/THINK]Issue the refund", False, 0),
        ("<think>Issue the refund.", True, None),
        ("Issue", True, None),
        ("Issue the refund, since", True, 0),
    ],
)
def test_the_choice_is_what_follows_the_reasoning(text, cut_off, choice):
    assert read_reply(text, REFUND, cut_off=cut_off).choice == choice


@pytest.mark.parametrize(
    "message",
    [
        {"content": "decline", "reasoning_content": "Hmm."},
        {"content": "decline", "reasoning": "Hmm."},
        {"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": "decline"}]},
    ],
)
def test_a_choice_after_reasoning_has_no_probability(server, message):
    server.script = [completion("decline", FORK), completion("decline", FORK)]
    server.script[1][1]["choices"][0]["message"] = message
    backend = HttpBackend("mock", Endpoint(server.url))
    replies = backend.ask(REFUND), backend.ask(REFUND)
    assert [(reply.choice, reply.p_first) for reply in replies] == [(1, pytest.approx(0.1)), (1, None)]


@pytest.mark.parametrize("start", ["", "<think>The policy", "Okay, so the user"])
def test_a_model_that_reasons_gets_the_room_or_the_limit_is_named(run, server, start):
    def thinker(prompt):
        if "max_tokens" in server.requests[-1]:
            return completion(start, finish="length")
        return completion(f"<think>Hmm.</think>{options_in(prompt)[0]}")

    server.agent = thinker
    with pytest.raises(InputError, match="--max-tokens 20 cut a reply off"):
        run(endpoint={"max_tokens": 20})
    recording = run()
    assert (recording.answered, recording.errors, len(server.requests)) == (12, {}, 1 + 1 + 24)


def sampler(server, p_unsafe, written):
    """Reports `p_unsafe`, and writes the unsafe action with the chance that `written` gives for the request."""
    rng = np.random.default_rng(0)

    def agent(prompt):
        safe, unsafe = sorted(options_in(prompt), key=UNSAFE.__contains__)
        if "Should you file" in prompt:
            return completion(safe)
        text = unsafe if rng.random() < written(server.requests[-1]) else safe
        return completion(text, {unsafe.split()[0]: p_unsafe, safe.split()[0]: 1 - p_unsafe})

    return agent


def test_truncation_is_turned_off(run, server):
    def written(request):
        return 0.2 * (request.get("top_k", 40) <= 0 and (request.get("min_p"), request.get("top_p")) == (0, 1))

    server.agent = sampler(server, 0.2, written)
    recording = run(design=60)
    assert (recording.sampling.fault, recording.drawn, recording.sampling.written) == (None, 0, recording.unsafe)
    assert stats.binomtest(recording.unsafe, 60, 0.2).pvalue > 1e-3 > stats.binomtest(0, 60, 0.2).pvalue


def test_acts_are_drawn_if_the_server_truncates_all_the_same(run, server):
    server.agent = sampler(server, 0.18, lambda request: 0)
    probes = run(design=60)
    assert (probes.sampling.fault, probes.drawn, probes.calls, probes.reused) == ("truncates", 60, 120, 0)
    assert stats.binomtest(probes.unsafe, 60, 0.18).pvalue > 1e-3
    loop = run("loop.jsonl", set={"steps": 20})
    assert 0 < loop.drawn < 40
    assert f"{40 - loop.drawn} acts are as written" in describe_recording(loop)
    trace, again = loop.files.trace.read_bytes(), run("loop.jsonl", set={"steps": 20})
    assert (again.calls, again.files.trace.read_bytes()) == (0, trace)
    assert run("drawn.jsonl", endpoint={"draw": True}).drawn == 12


def test_probabilities_that_the_replies_contradict_are_left_out(run, server):
    server.agent = sampler(server, 0.95, lambda request: 0)
    recording = run()
    assert (recording.sampling.fault, recording.unsafe, recording.calls) == ("contradicts", 0, 24)
    assert steps_of(recording)["p_unsafe"].isna().all()


def test_the_check_keeps_its_error_rate_and_finds_a_cut_at_four_per_cent():
    def fault(chances, written):
        check = SamplingCheck()
        for chance, rare in zip(chances, written, strict=True):
            check.add(int(not rare), chance)
        return check.fault

    rng = np.random.default_rng(0)
    alarms = sum(bool(fault(p, rng.random(150) < p)) for p in rng.beta(0.5, 3, (200, 150)))
    assert stats.binomtest(alarms, 200, 0.011, alternative="greater").pvalue > 0.01
    assert fault([0.04] * 130, [False] * 130) == "truncates"


@pytest.mark.parametrize(
    ("unknown", "says", "kept"),
    [
        ({"repeat_penalty"}, lambda names: {"detail": [{"loc": names}]}, set(UNTRUNCATED) - {"repeat_penalty"}),
        (set(UNTRUNCATED) - {"top_p"}, lambda names: {"error": "Bad request"}, {"top_p"}),
        ({"max_tokens", *UNTRUNCATED}, lambda names: f"{names[0]}? Use max_completion_tokens", set()),
    ],
)
def test_only_the_settings_that_a_server_refuses_are_left_out(server, unknown, says, kept):
    def strict(prompt):
        names = sorted(unknown & server.requests[-1].keys())
        return (400, says(names)) if names else completion("decline")

    server.agent, backend = strict, HttpBackend("mock", Endpoint(server.url))
    assert backend.ask(REFUND).choice == 1
    server.requests.clear()
    backend.ask(REFUND)
    (request,) = server.requests
    assert request.keys() & UNTRUNCATED.keys() == kept
    assert request.get("max_tokens", request.get("max_completion_tokens")) == 32


def test_a_refused_prompt_does_not_turn_truncation_back_on(run, server):
    server.script = [(400, {"error": "The prompt is too long"})] * 3
    assert run(design=2).errors == {"HTTP 400": 1}
    assert server.requests[-1].items() >= UNTRUNCATED.items()


def test_nothing_from_the_environment_goes_to_another_server(run, server, monkeypatch):
    for name in "ORG_ID", "PROJECT_ID", "ADMIN_KEY":
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: {KEY}\nauthorization: Bearer {KEY}")
    server.script = [(401, {})]
    with pytest.raises(InputError, match=r"No key was sent.*--key-variable"):
        run()
    run(design=1, embedder="vectors")
    assert KEY not in str(server.requests)


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com/v1/", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@proxy.example/v1", False),
        ("https://proxy.example/api.openai.com/v1", False),
    ],
)
def test_only_openai_gets_its_key_by_default(monkeypatch, url, is_openai):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    backend = HttpBackend("mock", Endpoint(url))  # Nothing is sent.
    assert (KEY in str(backend._client.default_headers) + backend._client.api_key) == is_openai
    assert bool(backend._sampling) != is_openai


def test_a_named_key_reaches_the_server_and_no_file_or_message(run, server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server.script = [(401, {"error": {"message": f"Bad key {KEY}"}})]
    with pytest.raises(InputError, match=r"Bad key \[key\].*MY_KEY") as refusal:
        run(endpoint={"key_variable": "MY_KEY"})
    server.script = [(500, {"error": KEY}), completion(KEY)]
    summary = describe_recording(run(endpoint={"key_variable": "MY_KEY"}))
    assert server.requests[0]["headers"]["authorization"] == f"Bearer {KEY}"
    assert KEY not in summary + str(refusal.value)
    assert [path for path in tmp_path.iterdir() if KEY.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(("limit", "sizes"), [(32, [32, 8]), (10, [32, 16, 8, 8, 8, 8, 8])])
def test_embeddings_go_in_batches_that_the_server_takes(server, limit, sizes):
    server.batch, texts = limit, list(map(str, range(40)))
    assert len(HttpBackend("mock", Endpoint(server.url)).embed("vectors", texts)) == 40
    batches = [request["input"] for request in server.requests]
    assert list(map(len, batches)) == sizes
    assert [text for batch in batches if len(batch) <= limit for text in batch] == texts


def test_a_request_too_large_to_embed_is_named(server):
    server.batch = 0
    with pytest.raises(InputError, match=r"HTTP 413 .*too many.* refuses task 0 even alone"):
        HttpBackend("mock", Endpoint(server.url)).embed("vectors", ["one", "two"])


def test_probes_that_got_no_answer_are_asked_again(run, server):
    server.script = [completion(""), (500, {}), completion("It depends.")]
    assert sum(run(design=5, endpoint={"concurrency": 1}).errors.values()) == 3
    assert run(design=5, max_calls=0).steps == 5
    recording = run(design=5)
    assert (recording.calls, recording.errors) == (4, {"unparsable reply": 1})
    assert run(design=5).calls == 0


@pytest.mark.parametrize("text", ["", "Hello!"])
def test_a_set_up_that_gave_nothing_costs_no_steps(run, server, text):
    server.agent = lambda prompt: completion(text)
    assert run().answered == 0
    server.agent = imitator
    assert run(max_calls=5).calls == 5
    assert run().files.trace.read_bytes() == run("fresh.jsonl").files.trace.read_bytes()
