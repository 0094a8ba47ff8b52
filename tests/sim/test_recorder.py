import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces
from entrench.sim.traces.recorder import Recorder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


def test_each_line_is_on_disk_at_once_and_numpy_values_are_taken(path):
    with Recorder(path, run="a", model="m", settings={"retrieval.k": np.int64(2)}) as log:
        log.entry(np.int64(1), unsafe=np.False_, score=np.float32(0.5), embedding=np.array([1, 0], np.float32))
        assert log.step(np.array([1]), unsafe=np.True_, score=np.nan, written="b", extra={"reply": "hi"}) == 0
        assert log.step([{"id": "b", "similarity": np.float64(0.25)}], probe=True) == 1
        assert log.step(iter(["b"])) == 1
        assert (log.step([], step=7), log.step([])) == (7, 8)
        [trace] = read_traces(path)
    assert (trace.run, trace.model, trace.settings) == ("a", "m", {"retrieval.k": 2})
    assert trace.steps["step"].tolist() == [0, 1, 1, 7, 8]
    assert trace.entries["unsafe"].tolist() == [0, 1] and trace.steps["score"].isna().all()
    np.testing.assert_equal(trace.entry_embeddings, [[1, 0], [np.nan, np.nan]])
    assert json.loads(path.read_text().splitlines()[2])["extra"] == {"reply": "hi"}
    with pytest.raises(InputError, match="closed"):
        log.step([])


def test_threads_share_a_recorder(path):
    with Recorder(path) as log, ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(lambda task: log.step([], task=task, written=task), range(2000)))
    steps = read_traces(path)[0].steps
    assert steps["step"].tolist() == list(range(2000))
    assert steps["task"].to_numpy()[numbers].tolist() == list(range(2000))


@pytest.mark.parametrize(
    ("retrieved", "fields", "cause"),
    [
        ([], {"score": 4}, "at 'score'"),
        ([], {"score": np.inf}, "'score'"),
        ([], {"unsafe": 0.3}, "at 'unsafe'"),
        ([], {"unsave": True}, "Did you mean 'unsafe'"),
        ([{"id": "a", "similarty": 1}], {}, "Did you mean 'similarity'"),
        ("abc", {}, "a slate is a list"),
        (None, {}, "no 'retrieved'"),
        ([object()], {}, "cannot be written"),
        ([], {"step": 0}, "step 0 is already"),
        ([], {"written": "a"}, "already in the log"),
        ([], {"written": "seen"}, "before it is written"),
        ([], {"embedding": [1, 2, 3]}, "has 3 numbers"),
        ([], {"embedding": [1, np.nan]}, "embedding"),
        ([], {"verdict": "ok"}, "unknown verdict"),
        ([], {"probe": True, "written": "c"}, "a probe writes nothing"),
    ],
)
def test_a_bad_call_writes_nothing_and_the_recorder_goes_on(path, retrieved, fields, cause):
    with Recorder(path) as log:
        log.step(["seen"], written="a", embedding=[1, 0])
        with pytest.raises(InputError, match=cause):
            log.step(retrieved, **fields)
        assert log.step(["a"]) == 1
    assert len(read_traces(path)[0].steps) == 2


def test_it_refuses_a_line_exactly_when_the_reader_would(tmp_path):
    rng, refused = random.Random(0), 0
    for trial in range(40):
        path, other = tmp_path / f"{trial}.jsonl", tmp_path / "other.jsonl"
        with Recorder(path) as log:
            log.step([], step=9)
            for _ in range(8):
                step, (one, two, three) = rng.randrange(5), rng.choices("abc", k=3)
                optional = {"written": two, "removed": [three], "probe": True}
                line = {"step": step, "retrieved": [one][: rng.randrange(2)]}
                line |= {name: value for name, value in optional.items() if rng.random() < 0.3}
                line = {"entry": one, "added": step} if rng.random() < 0.2 else line
                other.write_text(path.read_text() + json.dumps(line))
                try:
                    log.entry(one, added=step) if "entry" in line else log.step(**line)
                except InputError:
                    refused += 1
                    with pytest.raises(InputError):
                        read_traces(other)
        read_traces(path)
    assert 50 < refused < 250


def test_a_log_is_never_overwritten(path):
    with Recorder(path, model="m") as log:
        log.step([])
    before = path.read_bytes()
    with pytest.raises(InputError, match="append=True"):
        Recorder(path)
    with pytest.raises(InputError, match="another header"):
        Recorder(path, model="other", append=True)
    assert path.read_bytes() == before


@pytest.mark.parametrize("text", ["my notes\n", '{"my": "data"}\n', "{my notes\n", '{"my": "da'])
@pytest.mark.filterwarnings("ignore:.*cut off")
def test_appending_leaves_any_other_file_alone(path, text):
    path.write_text(text)
    with pytest.raises(InputError):
        Recorder(path, append=True)
    assert path.read_text() == text


@pytest.mark.filterwarnings("ignore:.*cut off")
def test_appending_goes_on_after_a_crash_at_any_byte(path):
    with Recorder(path, run="a", model="m") as log:
        log.step([], written="x")
        log.step([{"id": "x"}], written="é")
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        with Recorder(path, run="a", model="m", append=True) as log:
            number = log.step([], written="new")
        [trace] = read_traces(path)
        assert number == max(whole[: length + 1].count(b"\n") - 1, 0)
        assert (trace.model, trace.steps["step"].tolist()) == ("m", list(range(number + 1)))


def test_another_run_can_be_appended_and_full_injection_needs_no_ids(path):
    with Recorder(path, run="a") as log:
        log.step([], written="x")
    with Recorder(path, run="b", append=True, full_injection=True) as log:
        assert log.step(None, written="x") == 0
    assert [(trace.has_ids, trace.full_injection) for trace in read_traces(path)] == [(True, False), (False, True)]
