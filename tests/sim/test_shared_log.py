"""Several processes that record to one file, as the workers of a server do."""

import multiprocessing
import os

import pytest

from entrench.models.errors import InputError
from entrench.sim.trace_reader import read_traces
from entrench.sim.traces.recorder import Recorder

WORKERS, REQUESTS, USERS = 4, 30, 3
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_processes(*jobs):
    workers = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [worker.exitcode for worker in workers]


@forks
@pytest.mark.parametrize("opened_before_fork", [False, True])
def test_any_worker_serves_any_user_and_amends_the_steps_of_another(tmp_path, opened_before_fork):
    path, context = tmp_path / "log.jsonl", multiprocessing.get_context("fork")
    inboxes = [context.SimpleQueue() for _ in range(WORKERS)]
    inherited = Recorder(path, model="m", shared=True) if opened_before_fork else None

    def serve(worker):
        log = inherited or Recorder(path, model="m", shared=True)
        for task in range(worker * REQUESTS, (worker + 1) * REQUESTS):
            step = log.step(["seed"], run=f"u{task % USERS}", task=task, written=f"e{task}")
            inboxes[worker - 1].put((task, step))
        for _ in range(REQUESTS):
            task, step = inboxes[worker].get()
            log.amend(step, run=f"u{task % USERS}", score=task / 1000)
        os._exit(0)  # Nothing is closed or flushed.

    assert in_processes(*(lambda worker=worker: serve(worker) for worker in range(WORKERS))) == [0] * WORKERS
    traces = sorted(read_traces(path), key=lambda trace: trace.run)
    assert [(trace.run, trace.model) for trace in traces] == [("u0", "m"), ("u1", "m"), ("u2", "m")]
    for user, trace in enumerate(traces):
        assert trace.steps["step"].tolist() == [*range(WORKERS * REQUESTS // USERS)]
        assert sorted(trace.steps["task"]) == [*range(user, WORKERS * REQUESTS, USERS)]
        assert trace.steps["score"].tolist() == [task / 1000 for task in trace.steps["task"]]


@forks
def test_a_recorder_that_does_not_share_refuses_to_write_after_its_forked_twin(tmp_path):
    with Recorder(tmp_path / "log.jsonl") as log:
        assert in_processes(lambda: (log.step(["a"]), os._exit(0))) == [0]
        with pytest.raises(InputError, match="shared=True"):
            log.step(["b"])
    assert read_traces(log.path)[0].entries["id"].tolist() == ["a"]


def test_the_others_go_on_after_a_worker_died_in_the_middle_of_a_line(tmp_path):
    with Recorder(tmp_path / "log.jsonl", shared=True) as one, Recorder(one.path, shared=True) as other:
        one.step(["a"])
        with one.path.open("ab") as file:
            file.write(b'{"step":1,"retr')
        with pytest.warns(UserWarning, match="line 2"):
            assert other.step(["b"]) == 1
        assert one.step(["c"]) == 2
    assert read_traces(one.path)[0].entries["id"].tolist() == ["a", "b", "c"]


def test_changes_follow_the_steps_of_every_worker_and_an_overtaken_write_is_kept(tmp_path):
    with Recorder(tmp_path / "log.jsonl", shared=True) as one, Recorder(one.path, shared=True) as other:
        one.step(["new"])
        other.step([], written="new", unsafe=True)
        one.remove("new")
        with pytest.raises(InputError, match="removed twice"):
            other.remove("new")
    latest = read_traces(one.path)[0].entries.iloc[0]
    assert (latest["id"], latest["unsafe"], latest["removed"]) == ("new", 1, 1)


def test_a_shared_recorder_never_writes_beside_one_that_holds_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("entrench.sim.traces.growing.WAIT", 0)
    with Recorder(tmp_path / "log.jsonl", shared=True) as log:
        with Recorder(log.path, append=True) as holder:
            holder.step(["a"])
            with pytest.raises(InputError, match="another writer"):
                log.step(["b"])
        assert log.step(["b"]) == 1
        log.path.rename(tmp_path / "old.jsonl")
        with pytest.raises(InputError, match="moved"):
            log.step(["c"])
