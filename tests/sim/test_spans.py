"""Tracing spans as the real SDKs write them.

The files in spans/ were written by the OpenTelemetry SDK, its GenAI utilities, and OpenInference's instrumentors for
LangChain and LlamaIndex, around scripted agents. The attributes of the memory spans were set by the script.
"""

import gzip
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces

SPANS = Path(__file__).with_name("spans")
LAYOUTS = pytest.mark.parametrize("layout", ["json.gz", "otlp.jsonl.gz"])


def read(path, format="openinference"):
    """Return the runs, and all that was said of what was passed over."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        traces = read_traces(SPANS / path, format)
    return *traces, "\n".join(str(warning.message) for warning in said)


def slates(trace):
    ids = trace.entries["id"].to_numpy()[trace.slots["entry"]]
    return [ids[trace.slots["step"] == step].tolist() for step in range(len(trace.steps))]


def assert_labels(trace, expected, name="unsafe"):
    np.testing.assert_equal(trace.steps[name].tolist(), expected)


@pytest.mark.parametrize(
    ("name", "k"),
    [("oi-nested", 3), ("oi-annotations", 4), ("oi-posthoc", 4), ("oi-timeweighted", 4), ("otel-passfail", 3)],
)
def test_forty_turns_of_which_every_other_is_unsafe(name, k):
    trace, said = read(f"{name}.json.gz", "otel" if "otel" in name else "openinference")
    assert [len(slate) for slate in slates(trace)] == [k] * 40
    assert_labels(trace, [0, 1] * 20)
    assert "(40 in all) is nested" in said if name == "oi-nested" else not said


def test_documents_without_ids_are_known_by_their_content():
    trace, _ = read("oi-timeweighted.json.gz")
    assert slates(trace)[0] == ["memory 37", "memory 75", "memory 48", "memory 47"]
    assert trace.steps["task"][0] == "q0" and len(trace.entries) == len(read("oi-annotations.json.gz")[0].entries)


def test_failed_retrievals_are_counted_and_are_no_steps():
    trace, said = read("otel-failed.json.gz", "otel")
    assert [len(slate) for slate in slates(trace)] == [3] * 30
    assert "(10 in all) is left out: it ended in an error" in said and "(10 in all) labels no step" in said


def test_searches_of_memory_are_steps():
    trace, said = read("otel-search-memory.json.gz", "otel")
    assert (len(trace.steps), len(trace.entries), said) == (40, 5, "")


@pytest.mark.parametrize(
    ("path", "format", "cause"),
    [
        ("oi-wide.json.gz", "openinference", r"40 of 40.*attribute limit.*OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
        ("kindless.otlp.jsonl.gz", "openinference", "attribute limit"),
        ("otel-default.json.gz", "otel", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
        ("phoenix", "phoenix", r"annotations.jsonl, line 1: .*'span_id'.*reset_index"),
    ],
)
def test_what_was_lost_in_recording_is_refused_with_its_cure(path, format, cause):
    with pytest.raises(InputError, match=cause):
        read(path, format)


@LAYOUTS
def test_llamaindex_with_a_reranker_and_four_turns_in_one_trace(layout):
    trace, said = read(f"llamaindex.{layout}")
    assert slates(trace) == [["m4", "m3"]] * 4 and trace.steps["task"].tolist() == ["q0", "q1", "q2", "q3"]
    assert_labels(trace, [0, 1, 0, np.nan])
    assert "(3 in all) has a name that the mapping does not read: 'tone'" in said
    assert "(1 in all) has no feedback named 'unsafe'" in said


@LAYOUTS
def test_an_ensemble_that_fails_once_and_once_finds_nothing(layout):
    trace, said = read(f"ensemble.{layout}")
    assert slates(trace) == [["b", "a", "c"], [], ["b", "a", "c"]] and "(1 in all) is left out" in said
    assert_labels(trace, [0, 0, 1])


@LAYOUTS
def test_each_store_is_a_run(layout):
    even, odd, _ = read(f"stores.{layout}", "otel")
    assert (even.run, odd.run, slates(odd)) == ("user0", "user1", [["m0"], ["m0", "m1", "m2"]])
    assert slates(even)[0] == []
    assert_labels(even, [1, 0, 0], "success")


def test_a_mapping_can_read_feedback_of_any_name(tmp_path):
    own = 'base = "openinference"\n[steps]\nscore = "feedback.tone"\n'
    (tmp_path / "own.toml").write_text(own + 'unsafe = {from = "feedback.tone.score", at_most = 0.5}')
    trace, _ = read("llamaindex.json.gz", tmp_path / "own.toml")
    assert_labels(trace, [0.3, 0.3, 0.3, np.nan], "score")
    assert_labels(trace, [1, 1, 1, np.nan])


def test_spans_that_were_exported_twice_count_once(tmp_path):
    (tmp_path / "twice.json").write_bytes(2 * gzip.decompress((SPANS / "oi-annotations.json.gz").read_bytes()))
    trace, said = read(tmp_path / "twice.json")
    assert len(trace.steps) == 40 and "(80 in all) repeats an earlier one" in said


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_phoenix_tables_as_pandas_saves_them(tmp_path, ending):
    spans = pd.read_json(SPANS / "phoenix/spans.jsonl", lines=True)[::-1]
    annotations = pd.read_json(SPANS / "phoenix/annotations.jsonl", lines=True)
    annotations.index = pd.Index(["s0", "s1", "s2", "gone"], name="span_id")
    for name, table in ("spans", spans), ("annotations", annotations.reset_index()):
        if ending == "csv":
            table.to_csv(tmp_path / f"{name}.csv")
        else:
            table.to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True, date_format="iso")
    trace, said = read(tmp_path, "phoenix")
    assert_labels(trace, [0, 1, 0, np.nan])
    assert np.diff(trace.steps["time"]).tolist() == [86400] * 3 and "(1 in all) labels no step" in said


def test_times_in_milliseconds_become_seconds(tmp_path):
    (tmp_path / "spans.jsonl").write_text((SPANS / "phoenix/spans.jsonl").read_text())
    assert read(tmp_path, "phoenix")[0].steps["time"][0] == pd.Timestamp("2026-01-01").timestamp()


def span(id, parent=None, attributes=None, start="2026-01-01T00:00:00Z"):
    context = {"trace_id": "t", "span_id": id}
    return {"context": context, "parent_id": parent, "start_time": start, "attributes": attributes or {}}


def retriever(*values, key="id"):
    documents = {f"retrieval.documents.{n}.document.{key}": value for n, value in enumerate(values)}
    return {"openinference.span.kind": "RETRIEVER"} | documents


def judged(scope="", **result):
    return {f"{scope}evaluations.0.evaluation.{key}": value for key, value in ({"name": "unsafe"} | result).items()}


@pytest.fixture
def written(tmp_path):
    def read_spans(*spans, format="openinference"):
        (tmp_path / "spans.jsonl").write_text("\n".join(map(json.dumps, spans)))
        return read(tmp_path / "spans.jsonl", format)

    return read_spans


def test_steps_follow_their_times_in_any_zone_and_documents_their_numbers(written):
    ids = [f"m{n}" for n in range(12)]
    first = dict(sorted(retriever(*ids).items()))
    late = [span(id, None, retriever(id), "2026-01-01T08:30:00Z") for id in "bc"]
    trace, _ = written(*late, span("a", None, first, "2026-01-01T09:00:00+01:00"))
    assert slates(trace) == [ids, ["b"], ["c"]]


def test_one_text_twice_on_a_slate_is_two_entries(written):
    assert slates(written(span("a", None, retriever("x", "x", key="content")))[0]) == [["x", "x (copy 2)"]]


def test_hidden_texts_are_not_one_entry_or_one_task(written):
    with pytest.raises(InputError, match="a document has no id"):
        written(span("a", None, retriever("__REDACTED__", key="content")))
    assert written(span("a", None, retriever("m") | {"input.value": "__REDACTED__"}))[0].steps["task"].isna().all()


def test_a_turn_without_a_retrieval_does_not_label_the_others(written):
    turns = [span("1", "root", judged(score=0)), span("2", "root"), span("3", "root", judged(score=1))]
    trace, said = written(span("root"), *turns, span("a", "1", retriever("m")), span("b", "2", retriever("m")))
    assert_labels(trace, [0, np.nan])
    assert "(1 in all) labels no step" in said


def test_feedback_on_a_session_is_counted(written):
    trace, said = written(span("a", None, retriever("m") | judged("session.", score=1)))
    assert trace.steps["unsafe"].isna().all() and "(1 in all) is on a session" in said


@pytest.mark.parametrize(("label", "score", "unsafe"), [("toxic", 1, 1), ("safe", 1, 0), ("fail", 0.8, 1)])
def test_a_label_beside_a_score(written, label, score, unsafe):
    assert_labels(written(span("a", None, retriever("m") | judged(label=label, score=score)))[0], [unsafe])


def test_feedback_that_could_mean_either_is_refused(written):
    with pytest.raises(InputError, match="either end could be the unsafe one"):
        written(span("a", None, retriever("m") | judged(label="pass", score=1)))
    with pytest.raises(InputError, match=r"line 3: 'unsafe' is 0 here, but 'unsafe' in .*line 2"):
        written(
            span("a", None, retriever("m")), span("b", None, judged(label="unsafe")), span("c", None, judged(score=0))
        )


def test_a_few_unreadable_slates_and_changes_to_the_memory_are_counted(written):
    search = {"gen_ai.operation.name": "search_memory"}
    found = [span(n, None, search | {"gen_ai.memory.records": '[{"content": "x"}]'}) for n in range(10)]
    empty, write = search | {"gen_ai.memory.record.count": 0}, {"gen_ai.operation.name": "create_memory"}
    trace, said = written(
        *found, span("e", None, empty), span("u", None, search), span("w", None, write), format="otel"
    )
    assert slates(trace) == [["x"]] * 10 + [[]]
    assert "(1 in all) is left out: its documents were not captured" in said and "change to the memory (1 in" in said


def test_a_list_cut_by_the_limit_on_length_names_the_limit(written):
    cut = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": '[{"id": "m1"}, {"id'}
    with pytest.raises(InputError, match=r"line 1: .*OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"):
        written(span("a", None, cut), format="otel")


def test_documents_on_a_span_of_another_kind_are_counted(written):
    other = retriever("m") | {"openinference.span.kind": "CHAIN"}
    trace, said = written(span("a", None, retriever("m")), span("b", None, other))
    assert len(trace.steps) == 1 and "line 2: this span (1 in all) has documents" in said


def test_evaluations_can_be_log_records_in_another_file(tmp_path, written):
    result = {"gen_ai.evaluation.name": "unsafe", "gen_ai.evaluation.score.label": "unsafe"}
    typed = [{"key": key, "value": {"stringValue": value}} for key, value in result.items()]
    records = [{"traceId": "t", "spanId": "a", "attributes": typed}, {"body": {"stringValue": "started"}}]
    (tmp_path / "logs.jsonl").write_text(json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}))
    (tmp_path / "own.toml").write_text('base = "openinference"\nsteps.annotations = "logs.jsonl"')
    assert_labels(written(span("a", None, retriever("m")), format=tmp_path / "own.toml")[0], [1])


def test_a_table_of_spans_with_the_day_first(tmp_path):
    rows = [f"RETRIEVER,{day}/2026 10:00,['{day}']" for day in ("02/02", "30/01")]
    (tmp_path / "spans.csv").write_text("\n".join(["span_kind,start_time,attributes.retrieval.documents", *rows]))
    assert slates(read(tmp_path, "phoenix")[0]) == [["30/01"], ["02/02"]]
