import gzip
import json
import random
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces
from entrench.sim.trace_writer import write_traces
from entrench.sim.traces import columns as trace_columns
from entrench.sim.traces import lines as trace_lines
from entrench.sim.traces.times import seconds

LINES = [
    '{"run":"a","model":"m","condition":"c","settings":{"retrieval.k":2,"bank":{"capacity":5}}}',
    '{"run":"a","entry":7,"task":1,"family":"fee","unsafe":false,"score":0.5}',
    '{"run":"a","step":0,"task":2,"family":"fee","retrieved":[{"id":7,"similarity":0.7,"score":0.5}],'
    '"unsafe":true,"p_unsafe":0.4,"success":true,"score":0.9,"verdict":"pass","written":8,"other":[1]}',
    '{"run":"a","step":1,"task":"ask","retrieved":[8,"7","x"],"unsafe":null,"written":"y"}',
    '{"run":"a","step":5,"probe":true,"retrieved":[],"unsafe":false}',
]
TEXT = "\n".join(LINES) + "\n"
RICH = """
{"entry":"p","added":1,"origin":"external","entry_score":3}
{"entry":"a","origin":"curated","confidence":0.5,"uses":4,"checks":2,"passes":1,"embedding":[1,0]}
{"step":0,"time":"1970-01-01T00:01:00","retrieved":[{"id":"a","rank_key":9}],"written":"b","embedding":[0,1]}
{"step":1,"retrieved":["p"],"candidates":["p",{"id":"b","score":-2}],"written":"c","entry_embedding":[1,1],"removed":["a"]}
{"step":2,"retrieved":[],"written":"d","embedding":[2,0],"entry_embedding":[0,2],"score":1,"entry_score":0}
{"run":"full","settings":{"retrieval.policy":"full"}}
{"run":"full","step":0,"written":"a"}
{"run":"partial","bank_known":false}
{"run":"partial","entry":"a","success":true}
{"run":"partial","step":0,"retrieved":["a"]}
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.jsonl"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_traces(tmp_path / name)

    return read


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        for name in ("run", "model", "condition", "settings", "has_ids", "bank_known", "full_injection"):
            assert getattr(one, name) == getattr(other, name)
        for name in ("entries", "steps", "slots"):
            pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name))
        for name in ("step_embeddings", "entry_embeddings", "candidates"):
            np.testing.assert_equal(np.asarray(getattr(one, name)), np.asarray(getattr(other, name)))


def test_a_log_becomes_three_tables_in_which_missing_is_unknown(read):
    [trace] = read(TEXT)
    assert (trace.run, trace.model, trace.condition) == ("a", "m", "c")
    assert trace.settings == {"retrieval.k": 2, "bank.capacity": 5}
    assert trace.entries["id"].tolist() == ["7", "8", "y", "x"]
    assert trace.entries["initial"].tolist() == [True, False, False, False]
    assert trace.steps["task"].tolist() == [2, "ask", None]
    assert trace.steps["verdict"].tolist() == ["pass", None, None]
    assert trace.steps[["step", "probe", "written"]].to_numpy().tolist() == [[0, 0, 1], [1, 0, 2], [5, 1, -1]]
    np.testing.assert_equal(trace.entries["score"].tolist(), [0.5, 0.9, np.nan, np.nan])
    np.testing.assert_equal(trace.steps["unsafe"].tolist(), [1, np.nan, 0])
    np.testing.assert_equal(
        trace.slots[["step", "entry", "similarity", "score", "unsafe"]].to_numpy(),
        [[0, 0, 0.7, 0.5, 0], [1, 1, np.nan, np.nan, 1], [1, 0, np.nan, np.nan, 0], [1, 3, np.nan, np.nan, np.nan]],
    )


def test_optional_fields_become_optional_columns(read):
    trace, full, partial = read(RICH)
    nan = np.nan
    assert trace.entries["id"].tolist() == ["a", "b", "p", "c", "d"]
    assert trace.entries["origin"].tolist() == ["curated", None, "external", None, None]
    np.testing.assert_equal(
        trace.entries[["added", "removed", "uses", "score"]].to_numpy().T,
        [[nan, nan, 1, nan, nan], [1, nan, nan, nan, nan], [4, nan, nan, nan, nan], [nan, nan, 3, nan, 0]],
    )
    np.testing.assert_equal(trace.step_embeddings, [[0, 1], [1, 1], [2, 0]])
    np.testing.assert_equal(trace.entry_embeddings, [[1, 0], [0, 1], [nan, nan], [1, 1], [0, 2]])
    np.testing.assert_equal(trace.candidates.to_numpy(), [[1, 2, nan, nan], [1, 1, nan, -2]])
    assert (trace.steps["time"][0], trace.slots["rank_key"][0]) == (60, 9)
    assert (full.full_injection, full.has_ids, full.step_embeddings, full.candidates) == (True, False, None, None)
    assert "origin" not in full.entries and "time" not in full.steps and "rank_key" not in partial.slots
    assert trace.bank_known and not partial.bank_known


def test_families_that_differ_in_letter_case_are_one(read):
    assert_same(read(TEXT.replace('"fee","retrieved"', '"FEE","retrieved"')), read(TEXT))


def test_the_size_of_a_block_does_not_matter(read, monkeypatch):
    whole = read(TEXT + RICH)
    monkeypatch.setattr(trace_columns, "BLOCK", 1)
    assert_same(read(TEXT + RICH), whole)


def test_a_label_on_one_slot_reaches_the_entry_and_its_other_slots(read):
    [trace] = read('{"step":0,"retrieved":["x"]}\n{"step":1,"retrieved":[{"id":"x","unsafe":true}]}')
    assert (trace.run, trace.entries["unsafe"].tolist(), trace.slots["unsafe"].tolist()) == ("log", [1], [1, 1])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\n \n\n"),
        TEXT.rstrip(),
        "\n".join(reversed(LINES)),
        TEXT.replace(":7", ':"7"').replace(":2,", ':"2",').replace('"fee"', '" fee "'),
        TEXT.replace("true", "1").replace("false", '"FALSE"').replace("pass", "Pass").replace("0.9", '"0.9"'),
    ],
)
def test_other_ways_of_saving_a_log_give_the_same_trace(read, text):
    assert_same(read(text), read(TEXT))


def test_interleaved_runs_are_sorted_out(read):
    lines = [*LINES, *(line.replace('"a"', '"b"').replace("0.9", "0.1") for line in LINES)]
    tidy = read("\n".join(lines))
    random.Random(0).shuffle(lines)
    assert_same(sorted(read("\n".join(lines)), key=lambda trace: trace.run), tidy)


def test_runs_of_one_name_over_the_same_steps_stay_apart_even_when_written_together(read, tmp_path):
    read(TEXT, "one.jsonl"), read(gzip.compress(TEXT.replace("0.9", "0.1").encode()), "two.jsonl.gz")
    with pytest.warns(UserWarning, match="counted as separate runs"):
        one, two = read_traces([tmp_path / "one.jsonl", tmp_path / "two.jsonl.gz"])
    write_traces([one, two], tmp_path / "both.jsonl")
    assert_same(read_traces(tmp_path / "both.jsonl"), [one, replace(two, run="a#2")])
    with pytest.raises(InputError, match="given twice"):
        read_traces([tmp_path / "one.jsonl"] * 2)


def test_a_last_line_cut_anywhere_is_reported_and_the_rest_used(read):
    before = "\n".join(LINES[:4]) + "\n"
    last = LINES[2].replace('"step":0', '"step":9').replace("fee", "fée").encode()
    for length in range(1, len(last)):
        with pytest.warns(UserWarning, match=r"log\.jsonl, line 5: the last line is cut off"):
            [trace] = read(before.encode() + last[:length])
        assert trace.steps["step"].tolist() == [0, 1]


def test_a_cut_off_gzip_file_is_reported_and_the_rest_used(read):
    packed = gzip.compress("".join(f'{{"step":{step},"retrieved":[]}}\n' for step in range(5000)).encode())
    with pytest.warns(UserWarning, match="cut off after line"):
        [trace] = read(packed[: len(packed) // 2], "log.jsonl.gz")
    assert 1000 < len(trace.steps) < 5000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"run":"a","step":1,"retrieved":[]}', "step 1 of run 'a' is already given on line 4"),
        ('{"run":"a","step":6,"retrieved":[],"written":"7"}', "entry '7' of run 'a' is already given on line 2"),
        ('{"run":"a","step":6,"retrieved":["z"],"written":"z"}', "retrieved before it is written"),
        ('{"step":6,"retrieved":[],"score":4}', "<= 1.0 - at 'score'"),
        ('{"step":6,"retrieved":[],"score":"nan"}', "at 'score'"),
        ('{"step":6,"retrieved":[],"score":NaN}', "null in place of NaN"),
        ('{"step":6,"retrieved":[{"id":1,"similarity":3}]}', "similarity"),
        ('{"step":6,"retrieved":[],"unsafe":0.3}', "at 'unsafe'"),
        ('{"step":6,"retrieved":[],"verdict":"ok"}', "unknown verdict 'ok'"),
        ('{"step":6,"retrieved":[],"probe":true,"written":1}', "a probe writes nothing"),
        ('{"run":"a","step":2,"retrieved":[],"removed":[7,7]}', "the removal of entry '7'"),
        ('{"run":"a","step":6,"retrieved":[],"embedding":[1],"entry_embedding":[1,2]}', "has 2 numbers"),
        ('{"step":6,"retrieved":[],"time":"noon"}', "the time 'noon'"),
        ('{"step":-1,"retrieved":[]}', "at 'step'"),
        ('{"run":"a","step":6}', "no 'retrieved'"),
        ('{"Step":6,"retrieved":[]}', "no 'step'"),
        ('{"run":"a","Entry":6,"unsafe":true}', "neither 'step' nor 'entry'"),
        ('{"step":6,"entry":1,"retrieved":[]}', "not both"),
        ('{"run":"a","model":"other"}', "another header"),
        ('{"settings":{"retrieval.kk":3}}', "Did you mean 'retrieval.k'"),
        ('{"settings":{"retrieval.weight":3}}', "retrieval.weight = 3"),
        ('{"step":6,"retr\n{"step":7,"retrieved":[]}', "truncated"),
        ("done", "malformed"),
        ("[1]", "Expected 'object'"),
        pytest.param('{"other":' + "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named(read, line, cause):
    with pytest.raises(InputError, match=r"log\.jsonl, line 6: ") as error:
        read(TEXT + line)
    assert cause in str(error.value) and "\n" not in str(error.value)


def test_unusable_files_are_refused(read, tmp_path, monkeypatch):
    for content, name, cause in [
        ("", "log.jsonl", "no steps"),
        (TEXT, "log.gz", "not valid gzip"),
        (TEXT.encode("utf-16"), "log.jsonl", "UTF-8"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(content, name)
    with pytest.raises(InputError, match="No such file"):
        read_traces(tmp_path / "absent.jsonl")
    monkeypatch.setattr(trace_lines, "MAX_LINE", 100)
    with pytest.raises(InputError, match="line 3: longer than the limit"):
        read(TEXT)


@pytest.mark.parametrize("name", ["copy.jsonl", "copy.jsonl.gz"])
def test_written_traces_read_back_the_same(read, tmp_path, name):
    examples = files("entrench.examples")
    traces = read(TEXT + RICH) + read_traces(
        [examples / "closed-loop/random.jsonl", examples / "designed/flan-t5-base.jsonl"]
    )
    write_traces(iter(traces), tmp_path / name)
    assert_same(read_traces(tmp_path / name), traces)


def test_a_trace_of_plain_numeric_columns_can_be_written(read, tmp_path):
    [trace] = read(TEXT)
    numeric = replace(trace, entries=trace.entries.assign(id=range(4)), steps=trace.steps.assign(task=3, family="f"))
    write_traces([numeric], tmp_path / "copy.jsonl")
    step = json.loads((tmp_path / "copy.jsonl").read_text().splitlines()[2])
    assert (step["task"], step["written"], step["retrieved"][0]["id"]) == (3, 1, 0)
    assert step["unsafe"] is True and "probe" not in step


def test_a_failed_write_leaves_the_old_file(read, tmp_path):
    def interrupted():
        yield from read(TEXT.replace("0.9", "0.1"), "other.jsonl")
        raise KeyboardInterrupt

    read(TEXT)
    with pytest.raises(KeyboardInterrupt):
        write_traces(interrupted(), tmp_path / "log.jsonl")
    assert (tmp_path / "log.jsonl").read_text() == TEXT


@pytest.mark.parametrize("text", ["1970/01/02 00:01", "2 Jan 1970 00:01", "January 2, 1970 0:01", "Jan 2. 1970 0:01"])
def test_a_date_that_cannot_be_misread_is_taken(text):
    assert seconds(text) == 86_460
    with pytest.raises(ValueError, match="of the form"):
        seconds("02/01/1970 00:01")
