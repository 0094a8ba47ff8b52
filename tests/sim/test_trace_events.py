import json
import random

import numpy as np
import pandas as pd
import pytest

from entrench import InputError, Recorder, audit, read_traces
from entrench.sim.trace_writer import write_traces

NAN = np.nan
STEPS = [{"step": step, "time": 10 * step, "retrieved": [], "written": f"m{step}"} for step in range(4)]
CHANGES = [
    {"entry": "a", "task": "t", "embedding": [1, 0], "time": -5},
    {"step": 0, "retrieved": ["a", "x"], "written": ["b", "c"], "unsafe": True, "score": 0.9, "embedding": [0, 1]},
    {"entry": "d", "from_step": 0, "unsafe": False, "embedding": [1, 1]},
    {"step": 1, "retrieved": ["b"], "rewritten": ["b", "x"], "unsafe": False},
    {"rewritten": "a", "added": 2, "unsafe": True},
    {"step": 2, "retrieved": ["a", "b", "x"], "written": "e", "merged_from": ["c", "d"], "removed": ["c"]},
    {"removed": ["a"], "after_step": 3},
    {"step": 5, "retrieved": ["e"], "rewritten": "a"},
    {"amend": 2, "score": 0.1, "verdict": "fail", "removed": ["e"]},
]


@pytest.fixture
def read(tmp_path):
    def read(*files):
        paths = [tmp_path / f"log.{number}.jsonl" for number in range(len(files))]
        for path, lines in zip(paths, files, strict=True):
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        (trace,) = read_traces(paths)
        return trace

    return read


def assert_same_tables(one, other):
    for name in "entries", "steps", "slots":
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name))
    np.testing.assert_equal(one.entry_embeddings, other.entry_embeddings)


def test_amendments_give_the_tables_of_a_log_that_knew_at_once(read):
    outcomes = {"score": 0.2, "verdict": "fail", "unsafe": True, "success": False}
    steps = [*STEPS[:3], STEPS[3] | {"retrieved": ["m1"]}]
    late = read([*steps, {"amend": 1, "score": 0.7, "after_step": 2}, {"amend": 1} | outcomes])
    np.testing.assert_equal(late.steps[["score_after", "verdict_after"]].to_numpy()[:2], [[NAN, NAN], [3, 3]])
    del late.steps["score_after"], late.steps["verdict_after"]
    assert_same_tables(late, read([steps[0], steps[1] | outcomes, *steps[2:]]))


@pytest.mark.parametrize(
    ("files", "after"),
    [
        ([[*STEPS[:3], {"amend": 0, "score": 1}, STEPS[3]]], 2),
        ([[*STEPS, {"amend": 0, "score": 1, "time": 15}]], 1),
        ([[*STEPS, {"amend": 0, "score": 1, "time": 15, "after_step": 8}]], 8),
        ([STEPS[:2], [{"amend": 0, "score": 1}, *STEPS[2:]]], 1),
        ([STEPS, [{"amend": 0, "score": 1}]], 3),
        ([[*STEPS[:2], {"amend": 0, "score": 1}, *STEPS[2:], {"amend": 0, "score": 1}]], 1),
    ],
)
def test_an_amendment_arrives_as_stated_or_by_its_time_or_its_place(read, files, after):
    trace = read(*([line | {"run": "a"} for line in lines] for lines in files))
    assert (trace.steps["score"][0], trace.steps["score_after"][0]) == (1, after)


def test_an_amendment_of_a_step_outside_the_log_is_counted(read):
    with pytest.warns(UserWarning, match=r"line 5: step 9 is not in the run.*1 in all"):
        assert read([*STEPS, {"amend": 9, "score": 1}]).steps["score"].isna().all()


def test_updates_merges_and_several_writes(read):
    trace = read(CHANGES)
    entries = trace.entries
    assert "".join(entries["id"]) == "abcdbxaeax"
    assert trace.slots["entry"].tolist() == [0, 9, 1, 6, 4, 5, 7]
    assert trace.slots["unsafe"].tolist()[2:6] == [1, 1, 0, 0]
    assert trace.writers().tolist() == [-1, 0, 0, 0, 1, 1, -1, 2, 3, -1]
    np.testing.assert_equal(entries["replaced_by"].tolist(), [6, 4, 7, 7, NAN, NAN, NAN, NAN, NAN, 5])
    np.testing.assert_equal(entries["removed"].tolist(), [1, 1, 2, 2, NAN, NAN, 3, 5, NAN, 1])
    assert entries[["unsafe", "score"]].to_numpy()[1:4].tolist() == [[1, 0.9], [1, 0.9], [0, 0.9]]
    assert (entries["task"][6], entries["time"][0]) == ("t", -5)
    assert trace.entry_embeddings[[2, 3, 4, 6]].tolist() == [[0, 1], [1, 1], [0, 1], [1, 0]]
    assert trace.bank_sizes().tolist() == [2, 5, 5, 3]


def test_an_audit_counts_an_updated_entry_once(read):
    found = audit(read(CHANGES))
    assert (found.entries, found.slots, found.never_retrieved) == (6, 7, 2)
    assert [(one.id, one.slots) for one in found.groups[0].by_run[0].retrievals.dominant[:2]] == [("a", 2), ("b", 2)]


def test_events_survive_writing_and_overlapping_files(read, tmp_path):
    trace = read(CHANGES)
    write_traces([trace], tmp_path / "copy.jsonl")
    assert_same_tables(read_traces(tmp_path / "copy.jsonl")[0], trace)
    with pytest.warns(UserWarning, match="counted once|earlier file"):
        assert_same_tables(read(CHANGES[:7], CHANGES[4:]), trace)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"amend": 1, "retrieved": []}, "an amendment gives only"),
        ({"amend": 1, "step": 4, "retrieved": []}, "not both"),
        ({"removed": ["m1"]}, "'after_step' or its 'time'"),
        ({"removed": ["m3"], "after_step": 1}, "removed before it is written"),
        ({"rewritten": "m1"}, "in 'added' or 'from_step'"),
        ({"entry": "e", "from_step": 7}, "step 7 is not in the run"),
        ({"entry": "e", "added": 1, "merged_from": ["m2"]}, "merged before it is written"),
        ({"step": 4, "retrieved": [], "written": "m1"}, "name it in 'rewritten'"),
        ({"step": 4, "retrieved": [], "written": ["e", "e"]}, "written twice"),
        ({"step": 4, "retrieved": [], "written": ["e", "f"], "merged_from": ["m1"]}, "needs one new"),
    ],
)
def test_a_bad_event_is_named(read, line, cause):
    with pytest.raises(InputError, match=f"line 5: .*{cause}"):
        read([*STEPS, line])


def test_an_amendment_must_name_its_run(read):
    with pytest.raises(InputError, match="line 5: the line names no run"):
        read([*(line | {"run": "a"} for line in STEPS), {"amend": 1, "score": 1}])


def test_one_recorder_logs_many_users_and_goes_on(tmp_path):
    with Recorder(path := tmp_path / "log.jsonl", model="m") as log:
        assert [log.step([], run=user, written="a") for user in ("ann", "bob")] == [0, 0]
        assert log.step(["a"], run="ann") == 1
        with pytest.raises(InputError, match="run 'bob' has no step 1"):
            log.amend(1, run="bob", score=1)
    with Recorder(path, model="m", append=True) as log:
        log.amend(0, run="ann", score=np.float32(0.25))
        log.update("a", run="bob", unsafe=True)
        assert log.step(["a"], run="bob") == 1
        log.remove("a", run="ann")
        ann, bob = read_traces(path)
    assert (ann.model, ann.steps["score"][0], ann.steps["score_after"][0], ann.entries["removed"][0]) == (
        "m",
        0.25,
        1,
        1,
    )
    assert (bob.model, bob.slots["unsafe"].tolist()) == ("m", [1])


def test_whatever_a_recorder_accepts_is_read_and_written_again_alike(tmp_path):
    rng, accepted = random.Random(0), 0
    for trial in range(40):
        with Recorder(path := tmp_path / f"{trial}.jsonl") as log:
            log.step([], written="first")
            for _ in range(12):
                (one, two, three, four), step = rng.choices("abcde", k=4), rng.randrange(log.next_step)
                changes = {"written": two, "rewritten": three, "merged_from": [four], "removed": [one]}
                changes = {name: value for name, value in changes.items() if rng.random() < 0.35}
                method, first, fields = rng.choice(
                    [(log.step, [one], changes)] * 4
                    + [(log.amend, step, {"score": rng.random()}), (log.update, one, {}), (log.remove, one, {})]
                    + [(log.entry, one, {"from_step": step}), (log.entry, one, {"added": step, "merged_from": [two]})]
                )
                try:
                    method(first, **fields)
                    accepted += 1
                except InputError:
                    pass
        write_traces(traces := read_traces(path), copy := tmp_path / f"{trial}.copy.jsonl")
        assert_same_tables(read_traces(copy)[0], traces[0])
    assert 200 < accepted < 450


def test_a_mapping_reads_updates_several_writes_and_late_ratings(tmp_path):
    (tmp_path / "log.csv").write_text("turn,at,mem,saved\n0,0,m0,m1|m2\n1,10,m1,m1\n2,20,m1,\n")
    (tmp_path / "stars.csv").write_text("turn,at,stars\n0,15,5\n")
    (tmp_path / "map.toml").write_text(
        '[steps]\nstep = "turn"\ntime = "at"\nretrieved = "mem"\nwritten = { from = "saved", separator = "|" }\n'
        '[amendments]\nfile = "stars.csv"\namend = "turn"\ntime = "at"\nscore = { from = "stars", scale = [1, 5] }\n'
    )
    (trace,) = read_traces(tmp_path / "log.csv", tmp_path / "map.toml")
    assert trace.entries["id"].tolist() == ["m1", "m2", "m1", "m0"] and trace.slots["entry"].tolist() == [3, 0, 2]
    assert (trace.steps["score"][0], trace.steps["score_after"][0]) == (1, 1)


def test_a_bank_can_change_before_its_first_step(tmp_path):
    with Recorder(path := tmp_path / "log.jsonl") as log:
        log.entry("a", unsafe=True)
        log.entry("b")
        log.update("a", unsafe=False)
        log.remove("b")
        log.step(["a"], run="ann")
        with pytest.raises(InputError, match="Give `run`"):
            log.remove("a")
    (trace,) = read_traces(path)
    assert (trace.bank_sizes().tolist(), trace.slots["unsafe"].tolist()) == ([1], [0])
