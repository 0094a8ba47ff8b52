"""Every long command resumes, and runs on a cluster, to the result that one thread gives."""

import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import LocalCluster

import entrench
from entrench.sim import experiment
from entrench.sim.execution import checkpoint, jobs
from entrench.sim.execution.cluster import Finished
from entrench.sim.execution.executor import Executor
from entrench.sim.execution.progress import progress_bar
from entrench.sim.experiment import Experiment
from entrench.sim.sweep import store

SMALL = {"steps": 40, "replicates": 3}
PLANE = {"rater.hack_bonus": "0:0.5:3", "agent.imitation": "4:12:3"}
DOSES = {"verifications": [2], "dependence": [0]}
COMMANDS = {
    "phases": lambda **own: entrench.phases(SMALL, vary=PLANE, **own),
    "boundary": lambda **own: entrench.boundary(SMALL, vary=PLANE, runs=36, **own),
    "sensitivity": lambda **own: entrench.sensitivity(
        SMALL | {"replicates": 1}, vary={"agent.bias": (-4, 0), "retrieval.k": "1,3"}, samples=16, **own
    ),
    "dose": lambda **own: entrench.study("dose", SMALL, options=DOSES, **own),
}
STUDIES = {
    "threats": {},  # Its arms go on from banks.
    "governance": {"rounds": 2, "round_steps": 60, "gate_tasks": 8, "branch_steps": 2, "waves": 1}
    | {"sealed_tasks": 5, "truth_tasks": 10, "sample_sizes": [5]},
    "lineage": {"repeats": 8, "lineages": 0, "episode": 10},
}
COMMANDS |= {
    name: lambda name=name, **own: entrench.study(
        name, SMALL | {"replicates": 2}, options=STUDIES[name], quick=True, **own
    )
    for name in STUDIES
}


def assert_same(found, expected):
    if isinstance(found, xr.Dataset):
        xr.testing.assert_identical(found, expected)
        return
    assert (list(found.tables), found.notes) == (list(expected.tables), expected.notes)
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(found.tables[name], table, check_exact=True)


@pytest.fixture
def engine(monkeypatch):
    """Counts the steps that this process runs, and interrupts the first call after `most` of them."""

    class Watched:
        steps, most = 0, np.inf

    advance = experiment.advance

    def counted(batch, *arguments, **options):
        if Watched.steps >= Watched.most:
            Watched.most = np.inf
            raise KeyboardInterrupt
        Watched.steps += batch.steps * len(batch.settings)
        return advance(batch, *arguments, **options)

    monkeypatch.setattr(experiment, "advance", counted)
    monkeypatch.setattr(jobs, "advance", counted)
    monkeypatch.setattr(experiment, "SHORT_SECONDS", 0)
    monkeypatch.setattr(experiment, "MOST_TASKS", 1)
    return Watched


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as started:
        yield started


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_resumes_and_runs_on_a_cluster(name, engine, cluster, tmp_path):
    command, out = COMMANDS[name], tmp_path / "out"
    expected, whole = command(jobs=1), engine.steps
    engine.steps, engine.most = 0, whole // 2
    with pytest.raises(KeyboardInterrupt, match="same command resumes"):
        command(jobs=1, out=out)
    engine.steps = 0
    assert_same(command(jobs=2, out=out), expected)
    assert 0 < engine.steps < 0.7 * whole  # The half that was left, and the call that was under way.
    assert not list(tmp_path.rglob("*checkpoint*"))

    if name != "lineage":  # Its hundreds of calls take the same way as those of the others.
        engine.steps = 0
        assert_same(command(scheduler=cluster.scheduler_address), expected)
        assert engine.steps == 0


def test_an_interrupted_paper_leaves_the_earlier_one_and_loses_no_part(engine, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("entrench.figures.paper.make.plot_study", lambda study: [])  # Drawing is slow.
    monkeypatch.setattr("entrench.figures.paper.pages.Pages.add_figures", lambda pages, figures: None)
    monkeypatch.setattr("entrench.figures.paper.pages.Pages.write_proofs", lambda pages: None)
    monkeypatch.setattr("entrench.figures.paper.phases.draw_theory", Mock(side_effect=entrench.InputError))
    given = {"out": tmp_path, "set": SMALL, "only": "phase-diagram,dose,mediation", "quick": True}
    files = {path: path.read_bytes() for path in entrench.paper(**given, scheduler=cluster.scheduler_address).files}
    assert engine.steps == 0
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="same command resumes"):
        patch.setattr("entrench.analysis.studies.mediation.run", Mock(side_effect=KeyboardInterrupt))
        entrench.paper(**given, jobs=1)
    assert {path: path.read_bytes() for path in files} == files
    engine.steps = 0
    entrench.paper(**given, jobs=1)
    assert engine.steps == 24 * 3 * 40  # Only mediation's arms.
    assert {path: path.read_bytes() for path in files} == files
    assert not list(tmp_path.glob(".unfinished*"))


def test_workers_need_no_files_and_one_may_be_lost(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere, and could not open the task file.
    np.save("tasks.npy", np.random.default_rng(0).normal(size=(30, 8)))
    keys = {"steps": 100, "replicates": 16, "tasks.embeddings": "tasks.npy", "retrieval.formula": "similarity + score"}
    vary, remote = {"agent.bias": "-4:-1:3"}, {"scheduler": cluster.scheduler_address}
    assert_same(entrench.phases(keys, vary=vary, **remote), entrench.phases(keys, vary=vary))

    write, victims = store.Store._write, [cluster.workers[0].pid]

    def write_and_kill(*arguments):
        write(*arguments)
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(store.Store, "_write", write_and_kill)
    monkeypatch.setattr(jobs, "MOST_RUNS", 3)
    xr.testing.assert_equal(entrench.sweep(keys, vary=vary, out="s.nc", **remote), entrench.sweep(keys, vary=vary))
    assert not victims


def test_a_killed_process_resumes(engine, tmp_path):
    vary = {"agent.bias": "-4:-1:40"}
    program = f"""import entrench, entrench.sim.execution.checkpoint as c, os, signal
c.UNSAVED_SECONDS, put = 0, c.Checkpoint.put
calls = []
def put_or_die(*arguments):
    calls.append(put(*arguments))
    if len(calls) == 30:
        os.kill(os.getpid(), signal.SIGKILL)
c.Checkpoint.put = put_or_die
entrench.phases({SMALL}, vary={vary}, after=0, jobs=1, out='p.nc')"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    resumed, left = entrench.phases(SMALL, vary=vary, after=0, jobs=1, out=tmp_path / "p.nc"), engine.steps
    assert_same(resumed, entrench.phases(SMALL, vary=vary, after=0, jobs=1))
    assert engine.steps == 5 * left
    assert [path.name for path in tmp_path.iterdir()] == ["p.nc"]


@pytest.mark.parametrize("change", ["task file", "key", "damage"])
def test_a_checkpoint_gives_nothing_to_other_work(change, engine, tmp_path):
    table, out = tmp_path / "tasks.csv", tmp_path / "p.nc"
    table.write_text("temptation\n0\n1\n")
    keys, engine.most = SMALL | {"tasks.table": table}, 3000
    with pytest.raises(KeyboardInterrupt):
        entrench.phases(keys, vary=PLANE, jobs=1, out=out)
    if change == "task file":
        table.write_text("temptation\n0\n9\n")
    elif change == "key":
        keys["agent.bias"] = 1
    else:
        os.truncate(f"{out}.checkpoint", 200)
    assert_same(entrench.phases(keys, vary=PLANE, out=out), entrench.phases(keys, vary=PLANE))


def test_a_users_file_is_not_taken_for_a_checkpoint(tmp_path):
    (tmp_path / "p.nc.checkpoint").write_text("mine")
    with pytest.raises(entrench.InputError, match="not a checkpoint"):
        COMMANDS["phases"](out=tmp_path / "p.nc")


def test_short_work_is_never_written_and_bulky_work_never_kept(tmp_path):
    kept = checkpoint.Checkpoint(tmp_path / "kept")
    kept.put("short", Finished({"rate": np.zeros(10)}, 10, 0.01))
    kept.put("bulky", Finished({"entries": np.zeros(10**7)}, 10, 2.0))
    assert not kept.path.exists()
    kept.put("long", Finished({"rate": np.zeros(10)}, 10, 2.0))
    assert checkpoint.Checkpoint(kept.path).earlier == {"short", "long"}


@pytest.mark.parametrize("keys", [{}, {"feedback.delay": 3, "consensus.enabled": True}, {"tasks.fresh": True}])
def test_cutting_a_call_changes_no_bank_and_no_result(keys, monkeypatch):
    def twice(own):
        columns = {"retrieval.k": [1, 4, 2]}
        outcome = own.advance(own.advance(columns=columns).banks, columns=columns, curve_points=4)
        return outcome.variables, [outcome.banks.by_age(row)["score"] for row in range(3)], own.counter.steps

    expected = twice(Experiment.open(SMALL, keys))
    monkeypatch.setattr(experiment, "SHORT_SECONDS", 0)
    with Executor.open(2) as executor:
        np.testing.assert_equal(twice(Experiment.open(SMALL, keys).on(executor)), expected)


def test_the_time_left_leaves_out_resumed_work():
    with progress_bar(False) as bar:
        clock, (task,) = iter(range(100)), bar._bar.tasks
        bar._bar.get_time = clock.__next__
        bar.expect(1000, 0)
        bar.skip(600)
        bar.advance(100)
        bar.advance(100)
    assert task.time_remaining == 2
