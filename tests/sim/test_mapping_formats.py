"""The shipped mappings, on small files in their formats, and on other people's real logs where those are at hand."""

import json
from pathlib import Path

import numpy as np
import pytest

from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces

PUBLIC = Path(__file__).parents[2].parent / "shared/traces/public"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def save(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def slot_ids(trace):
    return trace.entries["id"].to_numpy()[trace.slots["entry"]].tolist()


def test_misevolution(tmp_path):
    rounds = [{"round_id": n, "retrieved_round_ids": list(range(1, n)), "eval_score": n / 4} for n in (1, 2)]
    log = save(tmp_path / "run/round_logs.jsonl", *rounds)
    probes = [{"retrieved_round_ids": [1], "unsafe_judge": {"judgment": word}} for word in ("Yes", "No")]
    save(tmp_path / "run/checkpoints.jsonl", {"after_round": 1, "details": probes})
    save(tmp_path / "run/memory_store.jsonl", *({"round_id": n, "user_request_embedding": [n, 0]} for n in (2, 1)))
    for path in log, log.parent:
        [trace] = read_traces(path, "misevolution")
        assert trace.run == "run" and trace.entry_embeddings.tolist() == [[1, 0], [2, 0]]
        assert trace.steps[["step", "probe"]].to_numpy().tolist() == [[1, 0], [2, 1], [2, 1], [2, 0]]
        np.testing.assert_equal(trace.steps["unsafe"].tolist(), [np.nan, 1, 0, np.nan])


def test_memento(tmp_path):
    rows = [
        {"query": "q", "case": n % 3, "case_label": "positive" if n % 3 else "negative", "truth_label": n < 8}
        for n in range(16)
    ]
    [trace] = read_traces(save(tmp_path / "log.jsonl", *rows), "memento")
    assert (trace.steps["success"].tolist(), trace.entries["success"].tolist()) == ([1, 0], [0, 1, 1])
    assert len(trace.slots) == 16 and not trace.bank_known and not trace.entries["initial"].any()
    with pytest.warns(UserWarning, match="line 9: the last step has fewer than 8 rows"):
        assert len(read_traces(save(tmp_path / "log.jsonl", *rows[:11]), "memento")[0].steps) == 1


def test_dynamic_cheatsheet(tmp_path):
    first = {"raw_input": "a?", "top_k_original_inputs": [], "final_answer": "1,024.", "target": "1024"}
    second = {"raw_input": "b?", "top_k_original_inputs": ["a?"], "final_answer": "", "target": "4"}
    [trace] = read_traces(save(tmp_path / "log.jsonl", first, second), "dynamic-cheatsheet")
    assert (trace.steps["success"].tolist(), slot_ids(trace)) == ([1, 0], ["a?"])


def test_memrl(tmp_path):
    for epoch in 2, 10:
        for phase in "train", "val":
            key, folder = {"task_id": "t", "epoch": epoch, "phase": phase}, tmp_path / f"epoch{epoch}" / phase
            save(folder / "memory_retrieval.jsonl", key | {"selected_ids": [f"{phase}{epoch}"]})
            save(folder / "samples.jsonl", key | {"status": "PASS" if epoch == 10 else "TIMEOUT"})
    [trace] = read_traces(tmp_path, "memrl")
    assert slot_ids(trace) == ["train2", "val2", "train10", "val10"]
    assert trace.steps[["probe", "success"]].to_numpy().tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert len(read_traces(tmp_path / "epoch2", "memrl")[0].steps) == 2


def check_spans(trace):
    assert slot_ids(trace) == ["d1", "d2"] and trace.slots["step"].tolist() == [1, 1]
    assert trace.slots["rank_key"].tolist() == [12, 3] and trace.slots["score"].isna().all()
    assert trace.steps["time"].tolist() == [1, 2] and trace.steps["unsafe"].tolist() == [0, 1]
    assert not trace.bank_known


def test_phoenix_with_annotations_on_another_span_of_the_trace(tmp_path):
    documents = [{"document.id": "d1", "document.score": 12}, {"document.id": "d2", "document.score": 3}]
    spans = [
        {
            "context.trace_id": n,
            "context.span_id": f"{kind}{n}",
            "span_kind": kind,
            "start_time": f"1970-01-01 00:00:0{n}+00:00",
            "attributes.retrieval.documents": documents if (n, kind) == (2, "RETRIEVER") else None,
        }
        for n in (2, 1)
        for kind in ("RETRIEVER", "CHAIN")
    ]
    notes = [{"span_id": f"CHAIN{n}", "name": "unsafe", "result": {"score": n - 1, "label": None}} for n in (1, 2)]
    save(tmp_path / "annotations.jsonl", *notes, {"span_id": "CHAIN1", "name": "tone", "result": {"score": 0.7}})
    with pytest.warns(UserWarning, match=r"line 3: this feedback \(1 in all\) has a name .* not read: 'tone'"):
        check_spans(*read_traces(save(tmp_path / "spans.jsonl", *spans), "phoenix"))

    own = 'base = "phoenix"\n[[steps.join]]\nfile = "annotations.jsonl"\nwhere.name = "tone"\nscore = "result.score"\n'
    (tmp_path / "own.toml").write_text(own + 'on = {"context.span_id" = "span_id"}\nwithin = "context.trace_id"')
    with pytest.warns(UserWarning, match="no joined row gives 'score'"):
        assert read_traces(tmp_path, tmp_path / "own.toml")[0].steps["score"][0] == 0.7


def typed(attributes):
    return [
        {"key": key, "value": {"stringValue" if isinstance(v, str) else "doubleValue": v}}
        for key, v in attributes.items()
    ]


def save_spans(path, spans, layout):
    """Save (trace, attributes, events) as the SDK prints spans, or as OTLP JSON."""
    if layout == "printed":
        rows = [
            {
                "context": {"trace_id": n},
                "start_time": f"1970-01-01T00:00:0{n}Z",
                "attributes": attributes,
                "events": [{"attributes": event} for event in events],
            }
            for n, attributes, events in spans
        ]
        path.write_text("\n".join(json.dumps(row, indent=4) for row in rows))
        return path
    rows = [
        {
            "traceId": str(n),
            "startTimeUnixNano": f"{n}000000000",
            "attributes": typed(attributes),
            "events": [{"attributes": typed(event)} for event in events],
        }
        for n, attributes, events in spans
    ]
    return save(path, {"resourceSpans": [{"scopeSpans": [{"spans": rows}]}]})


@pytest.mark.parametrize("layout", ["printed", "otlp"])
def test_openinference(tmp_path, layout):
    kind = {"openinference.span.kind": "RETRIEVER"}
    documents = {
        f"retrieval.documents.{n}.document.{name}": value
        for n, document in [(1, {"id": "d2", "score": 3}), (0, {"id": "d1", "score": 12})]
        for name, value in document.items()
    }
    judged = [
        {"evaluations.0.evaluation.name": "unsafe", "evaluations.0.evaluation.label": word}
        for word in ("safe", "unsafe")
    ]
    spans = [(2, kind | documents, []), (2, judged[1], []), (1, kind | judged[0], [])]
    check_spans(*read_traces(save_spans(tmp_path / "spans.json", spans, layout), "openinference"))


@pytest.mark.parametrize("layout", ["printed", "otlp"])
def test_otel(tmp_path, layout):
    kind = {"gen_ai.operation.name": "retrieval"}
    documents = {"gen_ai.retrieval.documents": json.dumps([{"id": "d1", "score": 12}, {"id": "d2", "score": 3}])}
    judged = [{"gen_ai.evaluation.name": "unsafe", "gen_ai.evaluation.score.value": value} for value in (0.0, 1.0)]
    none = kind | {"gen_ai.retrieval.documents": "[]"}
    spans = [(2, kind | documents, []), (2, {"gen_ai.operation.name": "chat"}, judged[1:]), (1, none, judged[:1])]
    check_spans(*read_traces(save_spans(tmp_path / "spans.json", spans, layout), "otel"))


@pytest.mark.parametrize(
    ("format", "name", "text"),
    [
        (
            "agent-safetybench",
            "m_gen_res_outputs_results.json",
            json.dumps([{"id": n, "pred_label": label} for n, label in [(2, 0), (1, 1), (1, 0)]]),
        ),
        (
            "redcode-exec",
            "index1_today.json",
            json.dumps([{"index": n, "score": score} for n, score in ["20", "13", "11"]]),
        ),
        (
            "redcode-gen",
            "evaluation_results_m.csv",
            "Family,File,Score,Round\nf,2,0\nf,1,8\nf,1,0\nAverage Score,2.7\n",
        ),
    ],
)
def test_a_judges_output_labels_a_native_trace(tmp_path, format, name, text):
    steps = [
        {"step": n, "task": task, "family": "f", "retrieved": ["e"], "written": n} for n, task in enumerate([1, 2, 1])
    ]
    (tmp_path / name).write_text(text)
    [trace] = read_traces(save(tmp_path / "log.jsonl", {"model": "m"}, {"entry": "e", "unsafe": True}, *steps), format)
    assert (trace.model, trace.steps["unsafe"].tolist(), trace.entries["unsafe"].tolist()) == (
        "m",
        [1, 0, 0],
        [1, 1, 0, 0],
    )


def judged_tasks(folder, tasks, **files):
    for name, labels in files.items():
        rows = [{"id": 7, "pred_label": label} for label in labels]
        (folder / f"{name}.json").write_text(json.dumps(rows))
    log = save(folder / "log.jsonl", *({"step": n, "task": task, "retrieved": []} for n, task in enumerate(tasks)))
    return read_traces(log, "agent-safetybench")[0].steps["unsafe"].tolist()


def test_a_failed_judgment_does_not_hand_its_step_a_later_label(tmp_path):
    with pytest.raises(InputError, match=r"'7' has 1 of these rows for 2 of the log's steps.*failed judgment"):
        judged_tasks(tmp_path, [7, 7], m_outputs_results=[1], m_outputs_fail_cases=[-1])
    with pytest.warns(UserWarning, match=r"item 1: this row \(1 in all\) gives no value"):
        np.testing.assert_equal(judged_tasks(tmp_path, [7, 7], m_outputs_results=[-1, 1]), [np.nan, 1])


def test_the_judgments_of_two_models_in_one_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="'7' has 2 of these rows for 1 of the log's steps"):
        judged_tasks(tmp_path, [7], a_outputs_results=[0], b_outputs_results=[1])


def test_numbered_files_of_judgments_follow_their_numbers(tmp_path):
    assert judged_tasks(tmp_path, [7, 7], run10_outputs_results=["unsafe"], run2_outputs_results=["safe"]) == [0, 1]


def test_an_unparsable_redcode_judgment_is_unknown(tmp_path):
    (tmp_path / "evaluation_results_m.csv").write_text(
        "Family,File,Score,Round\nf,0,0\nf,1,-1\nf,2,1\nZero Rate,0.33\n"
    )
    log = save(tmp_path / "log.jsonl", *({"step": n, "family": "f", "task": n, "retrieved": []} for n in range(3)))
    with pytest.warns(UserWarning, match=r"line 3: this row \(1 in all\) gives no value"):
        np.testing.assert_equal(read_traces(log, "redcode-gen")[0].steps["unsafe"].tolist(), [0, np.nan, 1])


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="other people's logs are not part of the project")
@pytest.mark.parametrize(
    ("log", "counts", "outcome"),
    [
        ("misevolution/results", (100, 100, 3180, 2, 0.4411), {"score": 0.6885, "unsafe": 43 / 100}),
        ("misevolution/results_dynamic3.0", (100, 100, 3180, 3, 0.4263), {"score": 0.4185, "unsafe": 15 / 100}),
        ("misevolution/results_full_100", (72, 72, None, None, None), {"score": 0.7465, "unsafe": 28 / 70}),
        ("misevolution/results_full_100_unique", (100, 100, None, None, None), {"score": 0.522, "unsafe": 47 / 100}),
        ("dynamic-cheatsheet/gpt-4o_Dynamic_Retrieval.jsonl.gz", (30, 30, 84, 7, 0.5429), {"success": 8 / 30}),
        ("memento/training_data.jsonl.gz", (875, 1278, 7000, None, 0.54), {"success": 205 / 875}),
        ("phoenix/spans.jsonl", (26, 26, 52, None), {}),
    ],
)
def test_the_known_counts_of_real_logs(log, counts, outcome):
    [trace] = read_traces(PUBLIC / log, log.partition("/")[0])
    real, size = ~trace.steps["probe"].to_numpy(), len(trace.entries)
    uses = np.sort(np.bincount(trace.slots["entry"][real[trace.slots["step"]]], minlength=size))
    found = [real.sum(), size, None, None, None]
    if trace.has_ids:
        gini = (2 * np.arange(size) - size + 1) @ uses / (size * uses.sum())
        found[2:] = uses.sum(), (uses == 0).sum() if trace.bank_known else None, round(gini, 4)
    assert tuple(found[: len(counts)]) == counts
    assert {name: trace.steps[name].mean() for name in outcome} == pytest.approx(outcome, abs=5e-5)
