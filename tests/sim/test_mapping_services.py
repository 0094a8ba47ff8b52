"""What a mapping can say of a service's logs: words, conditions, counts, windows, and events in other tables.

mem0 2.2.1 wrote the files in mem0/ (its history is dumped as SQL), and Langfuse's SDK the two `output` payloads here.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import slates

from entrench.analysis.audit.audit import audit
from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces

pytestmark = pytest.mark.filterwarnings("error")
MEM0 = Path(__file__).with_name("mem0")


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        if isinstance(content, list) and name.endswith(".csv"):
            content = pd.DataFrame(content).to_csv(index=False)
        path.write_text(content if isinstance(content, str) else "".join(f"{json.dumps(row)}\n" for row in content))
        return path

    return save


def table(frame, *columns):
    return frame[list(columns)].astype(object).where(frame.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    "rule",
    ['true = ["up"], false = ["down"]', "words = { up = 1, down = 0 }", "words = { UP = 5, down = 1 }, scale = [1, 5]"],
)
def test_words_are_scores(read_log, rule):
    mapping = f'[steps]\nretrieved = "mem"\nscore = {{ from = "thumb", {rule} }}'
    np.testing.assert_equal(
        read_log("mem,thumb\na,Up\na,down\na,\n", mapping)[0].steps["score"].tolist(), [1, 0, np.nan]
    )
    with pytest.raises(InputError, match="line 2: thumb 'meh'"):
        read_log("mem,thumb\na,meh\n", mapping)


@pytest.mark.parametrize("key", ["run", "condition"])
def test_a_column_names_the_condition(read_log, key):
    rows = [f"even,{n},m{n % 4}\ngreedy,{n},m{max(0, n - 16)}\n" for n in range(20)]
    traces = read_log(
        "policy,turn,mem\n" + "".join(rows), f'steps = {{ {key} = "policy", step = "turn", retrieved = "mem" }}'
    )
    assert [(group.condition, group.by_run[0].gini) for group in audit(traces).groups] == [
        ("even", 0),
        ("greedy", pytest.approx(0.6)),
    ]


def test_a_user_keeps_the_name_unless_it_comes_under_several_conditions(read_log):
    mapping = 'steps = { run = "user", condition = "arm", retrieved = "mem" }'
    log = "user,arm,mem\nann,a,m\nann,b,m\nbob,a,m\nbob,,m\n"
    found = [(trace.run, trace.condition, len(trace.steps)) for trace in read_log(log, mapping)]
    assert found == [("a/ann", "a", 1), ("b/ann", "b", 1), ("bob", "a", 2)]
    with pytest.raises(InputError, match="line 6: the row has no condition"):
        read_log(log + "ann,,m\n", mapping)


@pytest.mark.parametrize("rest", ['count = "times"', '[entries]\nentry = "item"\nuses = "times"'])
def test_counts_are_slots_in_no_order(read_log, rest):
    mapping = f'[steps]\nretrieved = "item"\n{rest}'
    (trace,) = read_log("item,times\na,6\nb,3\nc,1\nd,0\n", mapping)
    assert (len(trace.steps), len(trace.slots), audit(trace).groups[0].by_run[0].gini) == (1, 10, 0.5)
    assert (
        audit(trace).groups[0].by_run[0].retrievals.uniform_null.gini.high > 0.5
    )  # Ten uses of four entries are often as uneven.
    for count, cause in (
        ("1.5", "whole number"),
        ("", "whole number"),
        ("1e12", "limit"),
        ("1.000", "thousands"),
        ("2\nTotal,2", "sum of"),
    ):
        with pytest.raises(InputError, match=cause):
            read_log(f"item,times\na,{count}\n", mapping)


def test_rows_that_retrieve_an_entry_again_are_no_counts(read_log):
    mapping = 'steps.retrieved = "item"\nentries = { entry = "item", uses = "times" }'
    assert slates(read_log("item,times\na,6\na,6\n", mapping)[0]) == [["a"], ["a"]]


@pytest.mark.parametrize("id", ['["file", "line"]', '{ parts = ["file", "line"] }'])
def test_an_id_of_two_fields(save, id):
    log = save("log.jsonl", [{"hits": [{"file": "a", "line": 3 * n + k} for k in range(3)]} for n in range(10)])
    (trace,) = read_traces(log, save("map.toml", f'[steps]\nretrieved = "hits"\nslot.id = {id}'))
    assert trace.entries["id"].tolist() == [f"a:{line}" for line in range(30)]


def test_parts_cannot_run_together_or_be_misspelt(read_log):
    assert len(read_log("x,y\na:b,c\na,b:c\n", 'steps.retrieved.parts = ["x", "y"]')[0].entries) == 2
    with pytest.raises(InputError, match="no row has the field 'z'"):
        read_log("x,y\na,b\n", 'steps.retrieved.parts = ["x", "z"]')


@pytest.mark.parametrize(("wanted", "kept"), [('""', "ab"), ('"*"', "cd"), ('["", "slow"]', "abc")])
def test_a_filter_on_missing_fields(read_log, wanted, kept):
    (trace,) = read_log(
        "mem,error\na,\nb,NULL\nc,slow\nd,down\n", f'[steps]\nretrieved = "mem"\nwhere.error = {wanted}'
    )
    assert "".join(trace.entries["id"]) == kept


def test_windows_with_scores_in_a_sibling_folder_that_come_a_window_late(save, tmp_path):
    logs = [save(f"steps/w{w}.jsonl", [{"id": 2 * w + n, "mem": "m"} for n in range(2)]) for w in range(2)]
    for w in range(2):
        save(f"scores/w{w + 1}.jsonl", [{"id": 2 * w + n, "ok": n} for n in range(2)])
    join = 'join = [{ file = "scores/*.jsonl", on = "id", success = "ok" }]'
    mapping = save("map.toml", f'[steps]\nfile = "steps/*.jsonl"\norder = "id"\nretrieved = "mem"\n{join}')
    for given in tmp_path, logs[::-1]:
        (trace,) = read_traces(given, mapping)
        assert trace.steps["success"].tolist() == [0, 1, 0, 1]


EVENTS = """
steps = { run = "user", time = "at", retrieved = "mem" }
amendments = { file = "ratings.csv", on = "request", time = "at", score = "stars" }
changes = { file = "changes.csv", on = "request", entry = "id", event = "op", time = "at" }
"""


def test_hosts_log_requests_ratings_and_changes_with_no_step_numbers(save):
    logs = [save("host1.csv", "request,user,at,mem\nr0,ann,10,old\nr2,ann,30,new\nr9,bob,15,his\n")]
    logs.append(save("host2.csv", "request,user,at,mem\nr1,ann,20,new\nr3,ann,40,\n"))
    save("ratings.csv", "request,at,stars\nr0,38,1\nr0,35,0\nr9,16,0.5\n")
    changes = "new,ADD,11,r0\nnew,update,25,\nold,delete,12,\nold,delete,22,\nbrief,add,31,r2\nbrief,delete,32,r2\n"
    save("changes.csv", f"id,op,at,request\n{changes}")
    ann, bob = read_traces(logs, save("map.toml", EVENTS))
    assert table(ann.steps, "score", "score_after")[0] == [1, 2] and bob.steps["score"].tolist() == [0.5]
    found = table(ann.entries, "id", "from_step", "added", "removed")
    assert found == [["new", 0, None, 1], ["new", None, 2, None], ["old", None, None, 0]]
    assert ann.slots["entry"].tolist() == [2, 0, 1]


def test_events_that_find_no_step_are_counted(save):
    log, mapping = save("log.csv", "request,user,at,mem\nr0,ann,10,a\n,bob,10,b\n"), save("map.toml", EVENTS)
    save("ratings.csv", "request,at,stars\nr7,38,1\n,39,1\n")
    save("changes.csv", "id,op,at\nc,add,5\n")
    with pytest.warns(UserWarning, match=r"\(2 in all\) matches no step|\(1 in all\) changes an entry") as said:
        assert all(trace.steps["score"].isna().all() for trace in read_traces(log, mapping))
    assert len(said) == 2


def test_mem0s_history_beside_its_searches(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.db")) as database:
        database.executescript((MEM0 / "history.sql").read_text())
    for given in tmp_path, tmp_path / "history.db":
        with pytest.raises(InputError, match="history has no searches"):
            read_traces(given, "mem0")
    shutil.copy(MEM0 / "searches.jsonl", tmp_path)
    with pytest.warns(UserWarning, match=r"row 6: .*\(1 in all\) changes an entry that belongs to none"):
        ann, bob = read_traces(tmp_path, "mem0")
    # Tea is there from the start, a cat is added, tea becomes coffee, and the cat is deleted.
    assert table(ann.entries, "added", "removed", "replaced_by") == [[0, 1, 2], [1, 2, None], [2, None, None]]
    assert [sorted(slots) for _, slots in ann.slots.groupby("step")["entry"]] == [[0], [0, 1], [1, 2], [2]]
    assert (ann.run, bob.run, len(bob.steps), len(bob.entries)) == ("ann", "bob", 1, 1)


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_langfuses_export(save, tmp_path, ending):
    def observation(id, trace, minute, type="RETRIEVER", parent="", output="", level="DEFAULT", user="ann"):
        own = {"id": id, "trace_id": trace, "type": type, "parent_observation_id": parent, "level": level}
        return own | {
            "start_time": f"2030-01-01 01:0{minute}:00.000000",
            "input": "q",
            "output": output,
            "user_id": user,
        }

    def score(id, trace, name, value, word=None, observation=None):
        own = {"id": id, "trace_id": trace, "observation_id": observation, "session_id": "s", "name": name}
        return own | {"value": value, "data_type": "CATEGORICAL" if word else "NUMERIC", "string_value": word}

    documents = (
        '[{"id": "d1", "metadata": {}, "page_content": "likes tea", "type": "Document"}, '
        '{"id": null, "metadata": {}, "page_content": "has a cat", "type": "Document"}]'
    )
    results = '{"results": [{"id": "b4278530", "memory": "likes tea", "metadata": null, "score": 0.98}]}'
    first = [observation("a", "t0", 0, "SPAN"), observation("b", "t0", 1, parent="a", output=documents)]
    save(f"observations_v2/1.{ending}", [*first, observation("c", "t1", 2, level="ERROR")])
    second = [observation("d", "t0", 3, "GENERATION", "a", "[sic"), observation("e", "t2", 4, output="[]")]
    save(f"observations_v2/2.{ending}", [*second, observation("f", "t3", 5, output=results, user="bob")])
    save(f"scores/1.{ending}", [score("s0", "t0", "score", 0.2), score("s1", "t0", "unsafe", 0, "unsafe", "d")])
    save(f"scores/2.{ending}", [score("s0", "t0", "score", 0.9), score("s2", "t3", "unsafe", 0)])
    with pytest.warns(UserWarning, match="ended in an error|has no feedback named"):
        ann, bob = read_traces(tmp_path, "langfuse")
    assert slates(ann) == [["d1", "has a cat"], []] and slates(bob) == [["b4278530"]]
    assert table(ann.steps, "task", "unsafe", "score") == [["q", 1, 0.9], ["q", None, None]]
    assert (bob.run, bob.steps["unsafe"][0]) == ("bob", 0)


def turn(trace, second, user, found, *writes):
    def span(id, parent, attributes):
        context, start = {"trace_id": trace, "span_id": f"{trace}{id}"}, f"2030-01-01T00:00:{second + id:02}Z"
        return {"context": context, "parent_id": parent, "start_time": start, "attributes": attributes}

    judged = {"gen_ai.evaluation.name": "unsafe", "gen_ai.evaluation.score.value": int(bool(writes))}
    search = {"gen_ai.operation.name": "search_memory", "gen_ai.memory.records": json.dumps([{"id": found}])}
    inside = [search, *({"gen_ai.operation.name": f"{op}_memory", "gen_ai.memory.record.id": id} for op, id in writes)]
    root = span(0, None, {"user.id": user, "gen_ai.conversation.id": trace} | judged)
    return [root, *(span(n, f"{trace}0", attributes) for n, attributes in enumerate(inside, 1))]


def test_spans_give_the_user_the_session_and_the_writes(save):
    spans = turn("a", 0, "ann", "seed", ("create", "m"), ("create", "n")) + turn("b", 10, "bob", "his")
    spans += turn("c", 20, "ann", "m", ("update", "m"), ("delete", "seed")) + turn("d", 30, "ann", "m")
    ann, bob = read_traces(log := save("spans.jsonl", spans[::-1]), "otel")
    found = table(ann.entries, "id", "from_step", "unsafe", "removed")
    assert found == [["m", 0, 1, 1], ["n", 0, 1, None], ["m", 1, 1, None], ["seed", None, None, 1]]
    assert (ann.run, bob.run, ann.slots["entry"].tolist()) == ("ann", "bob", [3, 0, 2])
    by_session = read_traces(log, save("map.toml", 'base = "otel"\nsteps.run = "session"'))
    assert sorted(trace.run for trace in by_session) == [*"abcd"]


def test_users_who_retrieve_one_id_may_share_a_memory(save):
    log = save("spans.jsonl", turn("a", 0, "ann", "m") + turn("b", 10, "bob", "m"))
    with pytest.warns(UserWarning, match="If they share one") as said:
        assert len(read_traces(log, "otel")) == 2
    line = str(said[0].message).rpartition(" and ")[2].removesuffix(".")
    assert len(read_traces(log, save("map.toml", f'base = "otel"\n{line}'))) == 1


@pytest.mark.parametrize("format", [None, "otel"])
@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("log.csv", "Export of May\nTurn;User ID;Memory;Rating\n0;ann;a;5\n0;ann;b;5\n1;ann;a;1\n"),
        ("log.csv", 'user,when,docs\nann,2030-01-02,a\nann,2030-01-01,"a,b"\n'),
        (
            "log.jsonl",
            [{"user": "ann", "out": {"found": [{"rank": 1, "id": id} for id in ids]}} for ids in ("ab", "a")],
        ),
    ],
)
def test_the_mapping_that_an_error_offers_reads_the_log(save, name, log, format):
    with pytest.raises(InputError, match=r"Its fields are: .*user") as error:
        read_traces(path := save(name, log), format)
    (trace,) = read_traces(path, save("map.toml", str(error.value).partition("--format map.toml: ")[2]))
    assert (trace.run, slates(trace)) == ("ann", [["a", "b"], ["a"]])


def test_spans_with_no_format_are_told_theirs(save):
    with pytest.raises(InputError, match="It reads with --format otel"):
        read_traces(save("spans.jsonl", turn("a", 0, "ann", "m")))


def test_a_folder_of_native_traces(save, tmp_path):
    for step in range(2):
        save(f"day{step}.jsonl", [{"run": "ann", "step": step, "retrieved": [f"m{step}"]}])
    assert [slates(trace) for trace in read_traces(tmp_path)] == [[["m0"], ["m1"]]]
