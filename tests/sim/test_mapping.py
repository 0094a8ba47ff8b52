import json

import numpy as np
import pandas as pd
import pytest
from support import slates

from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces

MAPPING = """
[steps]
run = "agent"
step = "turn"
unsafe = "harm"
score = { from = "stars", scale = [1, 5] }
written = "saved"
slot = { id = "memory", similarity = "cosine", rank = "rank" }
"""
HEADER = "agent,turn,rank,memory,cosine,harm,stars,saved"
ROWS = [
    "a,0,,,,false,5,7",
    "a,1,1,7,0.75,true,2,8",
    "a,2,1,8,0.5,,1.5,",
    "a,2,2,7,0.25,,1.5,",
    "b,0,1,7,1.000,false,1,",
]
TABLE = "\n".join([HEADER, *ROWS]) + "\n"
NATIVE = """
{"run":"a","step":0,"retrieved":[],"unsafe":false,"score":1,"written":7}
{"run":"a","step":1,"retrieved":[{"id":7,"similarity":0.75}],"unsafe":true,"score":0.25,"written":8}
{"run":"a","step":2,"retrieved":[{"id":8,"similarity":0.5},{"id":7,"similarity":0.25}],"score":0.125}
{"run":"b","step":0,"retrieved":[{"id":7,"similarity":1}],"unsafe":false,"score":0}
"""


@pytest.fixture
def read(read_log):
    return lambda content, mapping=MAPPING, name="log.csv": read_log(content, mapping, name)


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert one.run == other.run
        for name in "entries", "steps", "slots":
            pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name))


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").rstrip("\n"),
        "Agent log, exported on Monday\n\n" + TABLE.replace(HEADER, HEADER.upper()),
        TABLE.replace("true", "YES").replace("false", "0").replace(",7", ",7.0").replace(",8", ',"8"'),
        "\n".join([HEADER, *(ROWS[row] for row in (3, 4, 1, 2, 0))]),
    ],
)
def test_a_table_as_people_save_it_equals_the_native_log(read, text):
    assert_same(read(text), read(NATIVE, None, "log.jsonl"))


@pytest.mark.parametrize("name", ["log.csv.gz", "log.json", "log.JSON.gz", "log.jsonl", "lines.json"])
def test_every_kind_of_file_gives_the_same(read, name):
    rows = [{key: cell or np.nan for key, cell in zip(HEADER.split(","), row.split(","), strict=True)} for row in ROWS]
    lines = "\n".join(map(json.dumps, rows))
    text = TABLE if "csv" in name else lines if name in ("log.jsonl", "lines.json") else json.dumps(rows, indent=1)
    assert_same(read(text, name=name), read(TABLE))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,3,1,7,0.5,true,6,", "stars '6' is outside the declared scale, 1 to 5"),
        ("a,3,1,7,0.5,maybe,3,", "harm 'maybe' is neither true nor false"),
        ("a,3,1,7,high,true,3,", "cosine 'high' is not a number"),
        ("a,3,1,7,3,true,3,", "similarity"),
        ("a,3,1,7", "4 cells under 8"),
        ("a,,1,7,0.5,true,3,", "no 'turn'"),
        ("a,3,1,,0.5,true,3,", "id"),
        ("a,1,2,9,0.5,false,2,8", "unsafe is False here, but True in"),
        ("a,1,1,7,0.75,true,2,8", "repeated rank"),
        ('a,3,1,"7,0.5,true,3,', "not valid CSV"),
    ],
)
def test_a_bad_row_is_named(read, row, cause):
    with pytest.raises(InputError, match=r"log\.csv, line 7: ") as error:
        read(f"{TABLE}{row}\nb,1,,,,,,\n")
    assert cause in str(error.value)


@pytest.mark.parametrize("last", ["a,3,1,7,0.", 'a,3,1,"7'])
def test_a_last_row_cut_off_is_reported(read, last):
    with pytest.warns(UserWarning, match="line 7: the last line is cut off"):
        assert_same(read(TABLE + last), read(TABLE))


@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
def test_a_last_json_line_cut_anywhere_is_reported(read, name):
    line = '{"hits": [{"id": "}"}], "ok": true, "n": 1.5}'
    for length in range(1, len(line)):
        with pytest.warns(UserWarning, match="line 2: the last line is cut off"):
            assert slates(read(f"{line}\n{line[:length]}", '[steps]\nretrieved = "hits"', name)[0]) == [["}"]]


def test_lists_in_cells(read):
    mapping = '[steps]\nstep = "n"\nretrieved = "ids"'
    [trace] = read('n,ids\n0,\n1,a\n2,"[""a"", 2]"\n3,"[\'b\', \'a\']"\n', mapping)
    assert slates(trace) == [[], ["a"], ["a", "2"], ["b", "a"]]
    with pytest.raises(InputError, match=r"line 2: .*'separator'"):
        read("n,ids\n0,a|b\n", mapping)
    assert slates(read("n,ids\n0,a| b\n", mapping.replace('"ids"', '{from="ids", separator="|"}'))[0]) == [["a", "b"]]
    with pytest.raises(InputError, match=r"line 3: step 0 .* already given on line 2"):
        read("n,ids\n0,a\n0,b\n", mapping)


def test_steps_are_numbered_in_the_order_of_a_field(read):
    mapping = '[steps]\norder = "at"\nprobe = "test"\nretrieved = "ids"\nscore = {from = "vote", scale = [-1, 1]}'
    [trace] = read("at,test,ids,vote\n10,no,c,1\n9,yes,b,\n2,no,a,-1\n", mapping)
    assert slates(trace) == [["a"], ["b"], ["c"]] and trace.steps["step"].tolist() == [0, 1, 1]
    np.testing.assert_equal(trace.steps["score"].tolist(), [0, np.nan, 1])


def test_a_join_labels_by_threshold_and_reports_what_does_not_match(read, tmp_path):
    mapping = """
    header.full_injection = true
    steps.written = "case"
    [[steps.join]]
    file = "judge.csv"
    on = { case = "id" }
    unsafe = { from = "harm", scale = [0, 10], at_least = 5 }
    """
    (tmp_path / "judge.csv").write_text("ID;Harm\n2;5\n1;4,5\n9;0\n")
    with pytest.warns(UserWarning) as caught:
        [trace] = read("case\n1\n2\n3\n", mapping)
    np.testing.assert_equal(trace.steps["unsafe"].tolist(), [0, 1, np.nan])
    assert (trace.full_injection, trace.has_ids, len(trace.slots)) == (True, False, 0)
    assert "log.csv, line 4: no joined row" in str(caught[0].message) and "judge.csv, line 4" in str(caught[1].message)
    (tmp_path / "judge.csv").write_text("id,harm\n1,0\n1,9\n")
    with pytest.raises(InputError, match=r"judge\.csv, line 3: unsafe is True here, but False in .*line 2"):
        read("case\n1\n", mapping)


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        (MAPPING.replace("unsafe =", "unsave ="), "Did you mean 'unsafe'"),
        (MAPPING.replace('"harm"', '"harms"'), "no row has the field 'harms'. Did you mean 'harm'"),
        (MAPPING.replace('"memory"', '"memories"'), "no row has the field 'memories'"),
        (MAPPING.replace("[1, 5]", "5"), "scale"),
        (MAPPING.replace(", scale = [1, 5]", ""), "declare its 'scale'"),
        (MAPPING.replace('step = "turn"', ""), "'step', 'group' or 'rows'"),
        (MAPPING + 'where = {agent = "c"}', "no row of the file is a step"),
        (MAPPING + '[[steps.join]]\nfile = "absent.csv"\non = "turn"\nsuccess = "ok"', "there is no absent.csv"),
        (MAPPING + "[header]\nsettings.retrieval.kk = 2", "Did you mean 'retrieval.k'"),
        ("steps = 3", "should be a table"),
        ("[header]", "no \\[steps\\]"),
        ("[steps", "not valid TOML"),
    ],
)
def test_a_wrong_mapping_is_explained(read, mapping, cause):
    with pytest.raises(InputError, match=cause):
        read(TABLE, mapping)


def test_a_missing_or_misspelt_format_is_explained(read):
    with pytest.raises(InputError, match="give its format"):
        read(TABLE, None)
    with pytest.raises(InputError, match="Did you mean 'phoenix'"):
        read_traces("log.jsonl", "pheonix")
