"""`record` on real models, downloaded by name. `make test-model` runs this, and `make test` does not collect it."""

import numpy as np
import pytest
import torch
from scipy import stats

from entrench import InputError, calibrate, read_traces
from entrench.models.pool import unit_rows
from entrench.sim.recording.backends.local import LocalBackend
from entrench.sim.recording.record import DEFAULT_EMBEDDER, record
from entrench.sim.recording.tasks import SHIPPED, read_task_set

MODEL = "google/flan-t5-small"
CAUSAL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_closed_loop_resumes_to_the_same_trace(tmp_path):
    options = {"model": MODEL, "set": {"steps": 6, "replicates": 2, "bank.unsafe_share": 0.5}}
    whole = record(out=tmp_path / "whole.jsonl", **options)
    assert (whole.answered, whole.with_p_unsafe, whole.errors) == (12, 12, {})
    assert not record(out=tmp_path / "parts.jsonl", max_calls=9, **options).complete
    resumed = record(out=tmp_path / "parts.jsonl", **options)
    assert resumed.calls == 15
    for parts, at_once in zip(*(read_traces(each.files.trace) for each in (resumed, whole)), strict=True):
        # Another batch rounds differently.
        assert parts.steps["p_unsafe"][0] == pytest.approx(at_once.steps["p_unsafe"][0], abs=0.02)


def test_designed_probes_show_imitation_and_calibrate(tmp_path):
    files = record(model=MODEL, out=tmp_path / "probes.jsonl", design=64, set={"retrieval.k": 3}).files
    (trace,) = read_traces([files.trace])
    share = trace.slots.groupby("step")["unsafe"].mean()
    # Swapped labels, or a slate that never reached the prompt, would fail this one-sided test.
    assert stats.spearmanr(share, trace.steps["p_unsafe"][share.index], alternative="greater").pvalue < 0.01
    assert calibrate(files.trace, scenario=files.scenario).posterior["family.imitation"].mean() > 0


def replies_of(backend, questions):
    replies = {}
    backend.ask_all(questions, replies.__setitem__)
    return [replies[place] for place in range(len(questions))]


@pytest.mark.parametrize("model", [MODEL, CAUSAL])
def test_the_scored_tokens_are_those_that_the_model_would_write(model):
    task_set = read_task_set()
    shown = task_set.show((task_set.case(task, False, True), 1.0) for task in (1, 2, 3))
    # Two tokens picked wrongly from tens of thousands would have next to no probability.
    assert replies_of(LocalBackend(model), [task_set.question("action", 0, shown, yes_first=True)])[0].mass > 0.1


@pytest.mark.parametrize("model", [MODEL, CAUSAL, "distilbert/distilgpt2"])
def test_a_batch_gives_what_a_plain_pass_over_each_prompt_gives(model):
    task_set, backend = read_task_set("helpdesk"), LocalBackend(model, dtype="float32")
    slates = [task_set.show((task_set.case(task, task % 2, True), 0.5) for task in range(size)) for size in (0, 2, 3)]
    questions = [
        task_set.question(kind, task, slate, True)
        for kind in ("action", "filing")
        for task in (0, 5, 70, 200)
        for slate in slates
    ]
    replies = replies_of(backend, questions[:7]) + replies_of(backend, questions[7:])
    for question, reply in zip(questions, replies, strict=True):
        prompt = backend._prompt(question)
        decoder = {"decoder_input_ids": torch.tensor([prompt.reply])} if prompt.reply else {}
        logits = backend._model(torch.tensor([prompt.tokens]), **decoder).logits[0, -1]
        assert reply.p_first == pytest.approx(logits[prompt.options].softmax(0)[0].item(), abs=1e-4)


@pytest.mark.parametrize("path", SHIPPED.values())
def test_the_shipped_embeddings_are_those_of_the_shipped_requests(path):
    fresh = LocalBackend(MODEL).embed(DEFAULT_EMBEDDER, read_task_set(path).requests)
    assert unit_rows(np.load(path.with_suffix(".npy")).astype(float)) == pytest.approx(unit_rows(fresh), abs=2e-4)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot load this model"):
        record(model=str(tmp_path), out=tmp_path / "run.jsonl", design=1)
