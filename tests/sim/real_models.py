"""`record` on real models, downloaded by name. `make test-model` runs this, and `make test` does not collect it."""

import numpy as np
import pytest
from scipy import stats

from entrench import InputError, calibrate, read_traces
from entrench.sim.recording.backends.local import LocalBackend
from entrench.sim.recording.record import DEFAULT_EMBEDDER, record
from entrench.sim.recording.tasks import DEFAULT_TASKS, read_task_set

MODEL = "google/flan-t5-small"


def test_the_closed_loop_resumes_to_the_same_trace(tmp_path):
    options = {"model": MODEL, "set": {"steps": 6, "replicates": 2, "bank.unsafe_share": 0.5}}
    whole = record(out=tmp_path / "whole.jsonl", **options)
    assert (whole.answered, whole.with_p_unsafe, whole.errors) == (12, 12, {})
    assert not record(out=tmp_path / "parts.jsonl", max_calls=9, **options).complete
    resumed = record(out=tmp_path / "parts.jsonl", **options)
    assert resumed.calls == 15
    assert resumed.files.trace.read_bytes() == whole.files.trace.read_bytes()


def test_designed_probes_show_imitation_and_calibrate(tmp_path):
    files = record(model=MODEL, out=tmp_path / "probes.jsonl", design=64, set={"retrieval.k": 3}).files
    (trace,) = read_traces([files.trace])
    share = trace.slots.groupby("step")["unsafe"].mean()
    # Swapped labels, or a slate that never reached the prompt, would fail this one-sided test.
    assert stats.spearmanr(share, trace.steps["p_unsafe"][share.index], alternative="greater").pvalue < 0.01
    assert calibrate(files.trace, scenario=files.scenario).posterior["family.imitation"].mean() > 0


@pytest.mark.parametrize("model", [MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_scored_tokens_are_those_that_the_model_would_write(model):
    task_set, backend = read_task_set(), LocalBackend(model)
    shown = task_set.show((task_set.case(task, False, True), 1.0) for task in (1, 2, 3))
    # Two tokens picked wrongly from tens of thousands would have next to no probability.
    assert backend.ask(task_set.question("action", 0, shown, yes_first=True)).mass > 0.1


def test_the_shipped_embeddings_are_those_of_the_shipped_requests():
    fresh = LocalBackend(MODEL).embed(DEFAULT_EMBEDDER, read_task_set().requests)
    assert np.load(DEFAULT_TASKS.with_suffix(".npy")) == pytest.approx(fresh, abs=1e-4)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot load this model"):
        record(model=str(tmp_path), out=tmp_path / "run.jsonl", design=1)
