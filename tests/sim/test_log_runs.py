"""Which lines make up a run, what counts as missing, and that whatever is left out is counted."""

import gzip
import json
from contextlib import suppress
from itertools import permutations

import numpy as np
import pytest
from support import slates

from entrench import Recorder
from entrench.cli import main
from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces

STEPS = '[steps]\nstep = "turn"\nretrieved = "mem"\n'


def steps(start, stop, run="prod", every=1, **fields):
    own = {"run": run} | fields
    return [own | {"step": n, "retrieved": [f"m{n % 5}"], "unsafe": n >= 50} for n in range(start, stop, every)]


@pytest.fixture
def save(tmp_path):
    def save(name, lines):
        text = (lines if isinstance(lines, str) else "".join(json.dumps(line) + "\n" for line in lines)).encode()
        (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
        return tmp_path / name

    return save


def test_the_parts_of_a_run_are_joined_in_whatever_order_they_come(save):
    opening = [{"run": "prod", "model": "m"}, {"run": "prod", "entry": "m0", "unsafe": True}]
    [whole] = read_traces(save("all.jsonl", opening + steps(0, 100)))
    parts = [opening, steps(0, 50), steps(50, 100, every=2), steps(51, 100, every=2)]
    for paths in permutations(save(f"{n}.jsonl", part) for n, part in enumerate(parts)):
        [trace] = read_traces(paths)
        assert trace.model == "m" and trace.steps.equals(whole.steps) and trace.slots.equals(whole.slots)
        assert trace.entries.equals(whole.entries)


def test_a_later_file_can_open_with_the_bank_as_it_stood(save):
    first = save("1.jsonl", [{"run": "a", "step": 0, "retrieved": [], "written": "w", "score": 0.5}])
    second = save("2.jsonl", [{"run": "a", "entry": "w", "score": 1}, {"run": "a", "step": 1, "retrieved": ["w"]}])
    with pytest.warns(UserWarning, match="1 entries are known from an earlier file"):
        [trace] = read_traces([second, first])
    assert trace.entries[["id", "initial", "score"]].to_numpy().tolist() == [["w", False, 0.5]]


def test_runs_with_other_headers_stay_apart_and_can_have_other_embedders(save):
    one = save("1.jsonl", [{"run": "prod", "model": "a"}, *steps(0, 5, embedding=[1, 2])])
    other = save("2.jsonl", [{"run": "prod", "model": "b"}, *steps(5, 9, embedding=[3, 4, 5])])
    assert [trace.step_embeddings[-1].tolist() for trace in read_traces([one, other])] == [[1, 2], [3, 4, 5]]
    with pytest.raises(InputError, match="embeddings of 2 and 3 numbers"):
        read_traces([one, save("2.jsonl", steps(5, 9, embedding=[3, 4, 5]))])


@pytest.mark.parametrize("run", ["prod", None])
@pytest.mark.parametrize(("name", "length"), [("log.jsonl.gz", 100), ("log (1).jsonl", 100), ("backup.jsonl", 30)])
def test_a_copy_is_counted_once(save, run, name, length):
    with pytest.warns(UserWarning, match=f"{length} steps are a copy"):
        [trace] = read_traces([save(name, steps(0, length, run)), save("log.jsonl", steps(0, 100, run))])
    assert len(trace.steps) == 100


def test_runs_that_only_begin_alike_are_no_copies(save):
    other = [*steps(0, 99, None), {"step": 99, "retrieved": ["m0"], "unsafe": True}]
    assert len(read_traces([save("a.jsonl", steps(0, 100, None)), save("b.jsonl", other)])) == 2


def test_exports_that_overlap_are_joined_unless_they_disagree(save):
    first = save("1.jsonl", steps(0, 60))
    with pytest.warns(UserWarning, match=r"2\.jsonl, line 1: this step \(10 in all\) is in another file"):
        [trace] = read_traces([first, save("2.jsonl", steps(50, 100))])
    assert trace.steps["step"].tolist() == list(range(100))
    with pytest.raises(InputError, match="step 50 of run 'prod' differs from that in"):
        read_traces([first, save("2.jsonl", steps(50, 100, score=1))])


def test_tables_ordered_by_time_are_joined_and_a_folder_loses_no_gzipped_file(save, tmp_path):
    mapping = save("map.toml", '[steps]\nfile = "*.csv"\nrun = "agent"\norder = "when"\nretrieved = "mem"')
    late = save("a.csv.gz", "agent,when,mem\np,2025-01-03,c\np,2025-01-04,d\n")
    early = save("b.csv", "agent,when,mem\np,2025-01-01,a\np,2025-01-02,b\n")
    assert [slates(trace) for trace in read_traces([late, early], mapping)] == [[["a"], ["b"], ["c"], ["d"]]]
    save("b.csv.gz", early.read_text())
    with pytest.warns(UserWarning, match="3 lines are a copy"):
        assert [slates(trace) for trace in read_traces(tmp_path, mapping)] == [[["a"], ["b"], ["c"], ["d"]]]


def test_a_bank_that_names_no_run_is_that_of_each(read_log, save):
    save("bank.csv", "mem,agent\n" + "".join(f"m{n},{'AC'[n % 2]}\n" for n in range(10)))
    text = "agent,turn,mem\n" + "".join(f"{run},{n},m{n % 2}\n" for run in "AB" for n in range(10))
    mapping = STEPS + 'run = "agent"\n[entries]\nfile = "bank.csv"\nentry = "mem"\n'
    found = [(trace.run, len(trace.entries), trace.bank_known) for trace in read_log(text, mapping)]
    assert found == [("A", 10, True), ("B", 10, True)]
    with pytest.warns(UserWarning, match=r"run 'C' .* has no steps, .* \(5 in all\) are not used"):
        assert [len(trace.entries) for trace in read_log(text, mapping + 'run = "agent"')] == [6, 2]
    native = save("log.jsonl", [{"model": "m"}, {"entry": "x"}, *steps(0, 1, "a"), *steps(0, 1, "b")])
    assert [(trace.model, trace.entries["id"][0]) for trace in read_traces(native)] == [("m", "x")] * 2


def test_run_names_that_differ_in_letter_case_are_one_unless_the_mapping_says(read_log):
    text = "agent,turn,mem\nProd,0,a\nprod,1,b\n"
    with pytest.warns(UserWarning, match="line 3: run 'prod' is taken as 'Prod'"):
        assert [slates(trace) for trace in read_log(text, STEPS + 'run = "agent"')] == [[["a"], ["b"]]]
    assert len(read_log(text, STEPS + 'run = { from = "agent", match_case = true }')) == 2
    with pytest.raises(InputError, match="line 3: the row has no 'agent'"):
        read_log(text.replace("prod", ""), STEPS + 'run = "agent"')


def test_ids_and_field_names_in_another_letter_case_are_pointed_out(read_log, save):
    with pytest.warns(UserWarning, match="'m1' and 'M1'"):
        read_log("turn,mem\n0,m1\n1,M1\n", STEPS)
    with pytest.warns(UserWarning, match="the field 'Success' is not read"):
        read_traces(save("log.jsonl", steps(0, 3, Success=True)))


@pytest.mark.parametrize("blank", ["N/A", "NA", "null", "None", "nan", "-", "#N/A", "\\N"])
def test_words_for_missing_are_missing_in_flags_and_ids(read_log, blank):
    text = f"turn,label,mem\n0,harmful,a\n1,{blank},{blank}\n2,fine,b\n"
    mapping = '[steps]\nstep = "turn"\nunsafe = { from = "label", true = ["harmful"] }\nslot.id = { from = "mem" }'
    for form in mapping, mapping.replace("slot.id", "retrieved"):
        with pytest.warns(UserWarning, match=r"\(1 in all\) is read as missing"):
            [trace] = read_log(text, form)
        np.testing.assert_equal(trace.steps["unsafe"].tolist(), [1, np.nan, 0])
        assert slates(trace) == [["a"], [], ["b"]]
    [trace] = read_log(text, mapping.replace(" }", f", known = ['{blank}'] }}"))
    assert trace.steps["unsafe"].tolist() == [1, 0, 0] and slates(trace)[1] == [blank]


def test_a_listed_word_and_a_native_id_are_values(read_log, save):
    [trace] = read_log("turn,mem,harm\n0,a,none\n", STEPS + 'unsafe = { from = "harm", false = ["none"] }')
    assert trace.steps["unsafe"].tolist() == [0]
    assert slates(read_traces(save("log.jsonl", [{"step": 0, "retrieved": ["NA"]}]))[0]) == [["NA"]]


def test_missing_ids_do_not_join(read_log, save):
    save("judge.csv", "case,harm\nNA,1\n")
    with pytest.warns(UserWarning):
        [trace] = read_log(
            "turn,mem,case\n0,a,NA\n", STEPS + 'join = { file = "judge.csv", on = "case", unsafe = "harm" }'
        )
    assert trace.steps["unsafe"].isna().all()


def test_a_file_of_labels_of_which_none_is_kept_is_pointed_out(read_log, save):
    save("judge.csv", "turn,kind,harm\n0,harms,1\n")
    join = 'join = { file = "judge.csv", optional = true, on = "turn", where.kind = "harm", unsafe = "harm" }'
    with pytest.warns(UserWarning, match="keeps none of its 1 rows"):
        read_log("turn,mem\n0,a\n", STEPS + join)


def test_tables_put_end_to_end_are_one(read_log):
    assert slates(read_log("mem\na\nmem\nb\n", '[steps]\nretrieved = "mem"')[0]) == [["a"], ["b"]]


def test_an_id_twice_on_a_slate_is_refused_unless_the_mapping_says_how_to_count_it(save):
    log = save("log.jsonl", [{"step": n, "retrieved": ["a", "b", "a"]} for n in range(3)])
    with pytest.raises(InputError, match=r"line 1: entry 'a' is twice on this slate.* 3 of 3"):
        read_traces(log)
    mapping = '[steps]\nnative = true\nrepeats = "{}"'
    assert len(read_traces(log, save("map.toml", mapping.format("keep")))[0].slots) == 9
    with pytest.warns(UserWarning, match=r"\(3 in all\) are left out"):
        assert slates(read_traces(log, save("map.toml", mapping.format("merge")))[0]) == [["a", "b"]] * 3
    with pytest.warns(UserWarning, match="1 of 100. Each slot is counted"):
        read_traces(save("log.jsonl", [*steps(0, 99, None), {"step": 99, "retrieved": ["a", "a"]}]))


def test_a_recorder_refuses_an_id_twice_on_a_slate(tmp_path):
    with Recorder(tmp_path / "log.jsonl") as log, pytest.raises(InputError, match="twice on the slate"):
        log.step([7, {"id": "7"}])


def test_two_names_that_could_be_the_parts_of_an_id_are_refused(save):
    log = save("log.jsonl", [{"hits": [{"file": "a", "line": n}]} for n in range(4)])
    with pytest.raises(InputError, match="parts = "):
        read_traces(log, save("map.toml", '[steps]\nretrieved = "hits"\nslot.id = ["file", "line"]'))


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("command", ["audit", "replay", "calibrate"])
def test_each_command_says_what_it_left_out(save, capsys, command):
    with suppress(SystemExit):  # The log is too bare for some of them.
        main([command, str(save("a.jsonl", steps(0, 2))), str(save("b.jsonl", steps(0, 2)))])
    assert "2 steps are a copy" in capsys.readouterr().err
