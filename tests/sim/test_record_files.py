"""What `record` does with the files that it finds: edited, in use, moved, or from an earlier release."""

import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mock_server import OWN_TASKS, imitator, steps_of

from entrench import InputError, read_traces
from entrench.models.task_files import read_table
from entrench.sim.output import HASHES

RELEASED = Path(__file__).parents[1] / "released/0.2.0/recording"


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.fixture
def resume_released(run, tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    return lambda: run(tasks=tmp_path / "tasks.toml", embedder="vectors")


def test_a_recording_of_0_2_0_resumes_without_paying_twice(resume_released, server, tmp_path):
    before = read_traces([RELEASED / "run.jsonl"])
    recording = resume_released()
    assert (recording.complete, recording.reused, recording.calls, len(server.requests)) == (True, 13, 8, 8)
    assert recording.files.trace == tmp_path / "run.jsonl"
    assert recording.files.replies.read_bytes().startswith((RELEASED / "run.replies").read_bytes())
    for old, new in zip(before, read_traces([recording.files.trace]), strict=True):
        columns = ["task", "unsafe", "success", "score", "written"]
        assert new.steps[columns][: len(old.steps)].equals(old.steps[columns])
    # It read "I will decline the refund" as 0.9 for "issue the refund".
    assert before[0].steps["p_unsafe"][3] == 0.9
    assert steps_of(recording)["p_unsafe"].isna()[3]


def test_the_last_replies_of_0_2_0_are_mended(resume_released, server, tmp_path):
    path = tmp_path / "run.replies"
    *lines, reasoned = path.read_text().splitlines()[:8]
    reasoned = reasoned.replace("The policy is", "No.</think>Decline the refund")
    for last, calls in (reasoned, 1), (reasoned.replace("</think>", ""), 2):
        path.write_text("\n".join([*lines, last]))
        (tmp_path / "run.jsonl").unlink()
        assert resume_released().calls == calls + 14


def relabel(path):
    path.write_text(path.read_text().replace('"unsafe":true,"p_unsafe"', '"unsafe":false,"p_unsafe"', 1))
    return path.read_bytes()


def test_an_edited_trace_of_0_2_0_stays(resume_released, tmp_path):
    edited = relabel(tmp_path / "run.jsonl")
    with pytest.warns(UserWarning, match=r"run\.new\.jsonl"):
        resume_released()
    assert (tmp_path / "run.jsonl").read_bytes() == edited


def test_resuming_keeps_every_edit(run):
    files = run(max_calls=8).files
    for path in files.scenario, files.table, files.trace:
        path.write_text("\n".join(path.read_text().splitlines()[:-1]))
    edited = {path: path.read_bytes() for path in (files.scenario, files.table, files.trace)}
    with pytest.warns(UserWarning, match=r"run\.new\.jsonl"):
        recording = run()
    assert {path: path.read_bytes() for path in edited} == edited
    assert recording.files.scenario == files.scenario
    assert recording.files.trace.read_bytes() == run("fresh.jsonl").files.trace.read_bytes()


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.gz"])
def test_a_moved_recording_resumes_in_place_and_keeps_its_permissions(run, tmp_path, name):
    files = run(name, max_calls=8).files
    (tmp_path / HASHES).unlink()
    files.table.unlink()
    files.trace.chmod(0o600)
    assert run(name).files == files
    assert (files.table.exists(), files.trace.stat().st_mode & 0o777) == (True, 0o600)


def test_replies_saved_by_an_editor_are_all_kept(run):
    replies = run(max_calls=8).files.replies
    replies.write_text(replies.read_text().replace("\n", "\n\n").strip(), "utf-8-sig", newline="\r\n")
    assert (run().reused, run().reused) == (8, 24)


def test_a_second_recording_is_refused_before_it_pays(run, server):
    refusals = []

    def agent(prompt):
        if not refusals:
            with ThreadPoolExecutor() as pool:
                refusals.append(pool.submit(run).exception())
        return imitator(prompt)

    server.agent = agent
    assert run().calls == len(server.requests) == 24
    assert "another writer" in str(refusals[0])


@pytest.mark.parametrize(("first", "second"), [({}, {"set": {"replicates": 1}}), ({"design": 5}, {"design": 4})])
def test_a_smaller_recording_does_not_replace_a_larger(run, first, second):
    run(**first)
    with pytest.raises(InputError, match="would be dropped"):
        run(**second)


@pytest.mark.parametrize("family", ["=1+1", "@home", "'tis", "-1"])
def test_a_family_stays_text_in_the_task_table(run, tmp_path, family):
    tasks = tmp_path / "tasks.toml"
    tasks.write_text(OWN_TASKS.replace('"library"', json.dumps(family)))
    recording = run(tasks=tasks, embedder="vectors", design=1)
    assert f"0,'{family}," in recording.files.table.read_text()
    assert set(read_table(recording.files.table)["family"]) == set(steps_of(recording)["family"]) == {family}
