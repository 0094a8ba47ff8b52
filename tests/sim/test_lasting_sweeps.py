import errno
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr

import entrench
from entrench.cli import main
from entrench.sim.execution import jobs
from entrench.sim.sweep import store

SCENARIO = {"steps": 60, "replicates": 6, "agent.bias": -2}
VARY = {"rater.hack_bonus": "0:0.5:3", "retrieval.k": [1, 3], "agent.imitation": "2:8:4:log"}


def sweep(out=None, vary=VARY, **keys):
    return entrench.sweep(SCENARIO, vary=vary, set=keys, jobs=1, out=out, curves=True, progress=False)


@pytest.fixture
def engine(monkeypatch):
    """Makes jobs small and counts their runs. Once `left` jobs have run, the next is interrupted."""

    class Watched:
        runs, left = 0, np.inf

    run = jobs.Job.run

    def counted(job, *arguments):
        Watched.left -= 1
        if Watched.left < 0:
            Watched.left = np.inf
            raise KeyboardInterrupt
        Watched.runs += job.settings.size
        return run(job, *arguments)

    monkeypatch.setattr(jobs.Job, "run", counted)
    monkeypatch.setattr(jobs, "MOST_RUNS", 40)
    monkeypatch.setattr(store, "BLOCK_BYTES", 50_000)
    return Watched


def interrupt(engine, out, after=5, **keys):
    engine.left = after
    with pytest.raises(KeyboardInterrupt, match="same command resumes"):
        sweep(out, **keys)


def test_an_interrupted_sweep_resumes_to_the_same_result_and_repeats_no_run(engine, tmp_path):
    interrupt(engine, tmp_path / "s.nc")
    assert 0 < engine.runs < 144
    resumed = sweep(tmp_path / "s.nc")
    assert engine.runs == 144
    xr.testing.assert_equal(resumed, sweep())
    xr.testing.assert_identical(resumed, xr.load_dataset(tmp_path / "s.nc"))
    assert resumed["locked"].dtype == bool
    assert [path.name for path in tmp_path.iterdir()] == ["s.nc"]


def test_more_replicates_run_only_the_new_ones(engine, tmp_path):
    sweep(tmp_path / "s.nc")
    more = sweep(tmp_path / "s.nc", replicates=9)
    assert engine.runs == 24 * 9
    xr.testing.assert_equal(more, sweep(replicates=9))


def test_fewer_replicates_lose_no_finished_run(engine, tmp_path):
    out = tmp_path / "s.nc"
    whole = sweep(out, replicates=9)
    xr.testing.assert_identical(sweep(out), sweep(tmp_path / "fewer.nc"))
    xr.testing.assert_identical(entrench.load(out), whole)

    engine.runs, out = 0, tmp_path / "stopped.nc"
    interrupt(engine, out, after=7, replicates=9)
    sweep(out, replicates=1)
    xr.testing.assert_equal(sweep(out, replicates=9), whole)
    assert engine.runs == 24 * 9


def test_an_unfinished_sweep_gives_the_mean_of_its_finished_runs_and_hides_no_file(engine, tmp_path):
    out, whole = tmp_path / "s.nc", sweep()
    earlier = sweep(out, steps=20)
    interrupt(engine, out)
    with pytest.warns(UserWarning, match=r"open .*s\.nc\.parts"):
        xr.testing.assert_identical(entrench.load(out), earlier)
    partial = entrench.load(tmp_path / "s.nc.parts")
    assert 0 < partial["locked"].mean() == whole["locked"].to_numpy()[partial["done"]].mean()


def test_a_changed_definition_takes_nothing_from_old_chunks_and_leaves_them(engine, tmp_path):
    out, table = tmp_path / "s.nc", {"tasks.table": tmp_path / "tasks.csv"}
    table["tasks.table"].write_text("temptation\n0\n1\n")
    interrupt(engine, out, **table)
    before = engine.runs
    table["tasks.table"].write_text("temptation\n0\n3\n")
    xr.testing.assert_equal(sweep(out, **table), sweep(**table))
    with pytest.warns(UserWarning, match="unfinished sweep beside it"):
        assert "done" not in entrench.load(out).coords
    table["tasks.table"].write_text("temptation\n0\n1\n")
    engine.runs = before
    sweep(out, **table)
    assert engine.runs == 144


def test_a_python_function_is_never_taken_for_the_same_one(tmp_path):
    def ranked_by(sign):
        formula = {"retrieval.formula": lambda score: sign * score}
        return sweep(tmp_path / "s.nc", {"retrieval.k": [2]}, **formula)["gini"].to_numpy()

    assert (ranked_by(1) != ranked_by(-1)).any()


def test_a_full_disk_and_a_torn_chunk_lose_only_their_own_runs(engine, tmp_path, monkeypatch, capsys):
    out, save, saved = tmp_path / "s.nc", np.save, []
    command = f"sweep --set steps=60 --set replicates=30 --vary retrieval.k=1:8:8 --jobs 2 --out {out}".split()

    def save_two(path, array):
        saved.append(save(path, array))
        if len(saved) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(store, "CHUNK_SECONDS", 0)
        patch.setattr(np, "save", save_two)
        main(command)
    (message,) = capsys.readouterr().err.splitlines()
    assert "No space left on device. The finished runs are kept" in message
    torn, _ = tmp_path.glob("s.nc.parts/*/chunk-*")
    torn.write_bytes(torn.read_bytes()[:200])
    main(command)
    assert "runs are done already" in capsys.readouterr().err
    whole = entrench.sweep(set={"steps": 60, "replicates": 30}, vary={"retrieval.k": "1:8:8"})
    xr.testing.assert_equal(entrench.load(out), whole)


def test_a_sweep_in_progress_is_summarised_over_its_finished_runs_alone(engine, tmp_path):
    interrupt(engine, tmp_path / "s.nc", after=7)
    partial, whole = entrench.load(tmp_path / "s.nc"), sweep()
    counts = partial["done"].sum("replicate")
    assert len(np.unique(counts)) > 1
    for metric in "locked", "collapse_step", "unsafe_rate":
        found = entrench.estimate(partial, metric)
        for count in np.unique(counts):
            expected = entrench.estimate(whole.isel(replicate=slice(count)), metric)
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_allclose(ours.where(counts == count), theirs.where(counts == count))
    assert "Unfinished" in entrench.describe_result(partial)
    figure = entrench.plot(tmp_path / "s.nc", at={"retrieval.k": 3})
    assert "Unfinished" in figure.get_suptitle()


def test_a_large_result_is_summarised_in_parts_to_the_same_numbers(monkeypatch):
    result = sweep()
    expected = entrench.estimate(result, "unsafe_rate")
    monkeypatch.setattr("entrench.analysis.stats.intervals.MOST_AT_ONCE", 10)
    for ours, theirs in zip(entrench.estimate(result, "unsafe_rate"), expected, strict=True):
        xr.testing.assert_allclose(ours, theirs)


def test_a_scenario_file_can_hold_the_whole_sweep(tmp_path):
    text = 'replicates = 2\n[vary]\nsteps = "10:1000:3:log"\n"retrieval.k" = [1, 2]\nrater.noise = "0,0.1"\n'
    (tmp_path / "s.toml").write_text(text)
    result = entrench.sweep(tmp_path / "s.toml", set={"rater.noise": 0.2}, vary={"retrieval.k": [3, 4]})
    assert {key: result[key].values.tolist() for key in result.dims} == {
        "steps": [10, 100, 1000],
        "retrieval.k": [3, 4],
        "replicate": [0, 1],
    }
    assert entrench.plot(result).axes[0].get_xscale() == "log"


def wait_for_a_chunk(folder):
    deadline = time.monotonic() + 240
    while not list(folder.glob("*.parts/*/chunk-*")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_killed_process_resumes(tmp_path):
    keys, vary = {"steps": 300, "replicates": 8}, {"agent.bias": "-4:-1:400"}
    expected = entrench.sweep(set=keys, vary=vary)
    program = "import entrench.sim.execution.jobs; entrench.sim.execution.jobs.MOST_RUNS = 100; "
    program += f"entrench.sweep(set={keys}, vary={vary}, jobs=1, out='s.nc')"
    process = subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path)
    wait_for_a_chunk(tmp_path)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert 0 < entrench.load(tmp_path / "s.nc")["done"].mean() < 1
    xr.testing.assert_equal(entrench.sweep(set=keys, vary=vary, out=tmp_path / "s.nc"), expected)
