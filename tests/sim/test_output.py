"""No writer loses a file: each goes through the output guard."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from support import ROOT

import entrench
from entrench.cli import main
from entrench.sim import output
from entrench.sim.execution import jobs
from entrench.sim.trace_writer import write_traces

STORED = ROOT / "tests/released/0.2.0"
SMALL = {"steps": 20, "replicates": 2}


def sweep(out):
    return entrench.sweep(SMALL, vary={"retrieval.k": [1, 2]}, out=out, jobs=1, progress=False)


WRITERS = {
    "run.nc": lambda out: entrench.run(SMALL, out=out),
    "sweep.nc": sweep,
    "forecast.nc": lambda out: entrench.forecast(
        STORED / "fit.nc", set={"steps": 20, "replicates": 10, "retrieval.policy": "scored"}, runs=2, out=out
    ),
    "theory.nc": lambda out: entrench.theory(SMALL, out=out),
    "fit.nc": lambda out: entrench.Fit.load(STORED / "fit.nc").save(out),
    "memory.nc": lambda out: entrench.Memory().save(out),
    "trace.jsonl.gz": lambda out: write_traces(entrench.read_traces(STORED / "trace.jsonl.gz"), out),
}


@pytest.mark.parametrize("own", WRITERS)
def test_a_named_path_is_replaced_only_by_its_own_kind_and_keeps_its_mode(own, tmp_path):
    out = tmp_path / own
    for other in [*WRITERS.keys() - {own}, "scenario.toml"]:
        out.write_bytes(before := (STORED / other).read_bytes())
        with pytest.raises(entrench.InputError, match="would be lost"):
            WRITERS[own](out)
        assert out.read_bytes() == before
    out.write_bytes(before := (STORED / own).read_bytes())
    out.chmod(0o400)
    with pytest.raises(entrench.InputError, match="read-only"):
        WRITERS[own](out)
    out.chmod(0o600)
    inode = out.stat().st_ino
    WRITERS[own](out)
    assert out.stat().st_ino != inode and stat.S_IMODE(out.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg", "jpg"])
def test_a_named_figure_replaces_a_figure_and_no_document(suffix, tmp_path):
    out = tmp_path / f"figure.{suffix}"
    for _ in range(2):
        entrench.plot(STORED / "sweep.nc", out=out)
    out.write_bytes(b"\xff\xd8\xff\xe0\x00\x10JFIF a photograph" if suffix == "jpg" else b"%PDF-1.5 a thesis")
    with pytest.raises(entrench.InputError, match="would be lost"):
        entrench.plot(STORED / "sweep.nc", out=out)


def test_a_derived_path_is_replaced_only_while_it_is_ours_and_unchanged(tmp_path):
    path = tmp_path / "report.txt"
    assert [output.write_derived(path, text) for text in ("first", "second")] == [path, path]
    path.write_text("edited")
    for text in "third", "fourth":
        with pytest.warns(UserWarning, match="It stays"):
            assert output.write_derived(path, text) == tmp_path / "report.new.txt"
    assert (path.read_text(), (tmp_path / "report.new.txt").read_text()) == ("edited", "fourth")


def test_commands_leave_the_users_files_beside_their_output(tmp_path, capsys):
    theirs = [tmp_path / name for name in ("t.report.json", "t.frontier.csv", "t.frontier.png", "s.png")]
    for path in theirs:
        path.write_text("mine")
    sweep(tmp_path / "s.nc")
    main(["plot", str(tmp_path / "s.nc")])
    main(["tune", str(STORED / "scenario.toml"), "--candidates", "20", "--out", str(tmp_path / "t.toml")])
    said = capsys.readouterr().out
    for path in theirs:
        assert path.read_text() == "mine" and f"Wrote {path.with_stem(path.stem + '.new')}" in said
    assert "t.report.new.json" in (tmp_path / "t.toml").read_text()


def test_a_study_leaves_an_edited_table_and_still_opens(tmp_path):
    study = entrench.Study.load(STORED / "study")
    study.save(tmp_path)
    (tmp_path / "mediation-effects.csv").write_text("edited")
    with pytest.warns(UserWarning, match="It stays"):
        study.save(tmp_path)
    assert (tmp_path / "mediation-effects.csv").read_text() == "edited"
    pd.testing.assert_frame_equal(entrench.Study.load(tmp_path).tables["effects"], study.tables["effects"])


def test_a_second_recorder_is_refused_until_the_first_is_closed_or_gone(tmp_path):
    path = tmp_path / "log.jsonl"
    with entrench.Recorder(path) as first:
        first.step([])
        for second in lambda: entrench.Recorder(path, append=True), lambda: write_traces([], path):
            with pytest.raises(entrench.InputError, match="another writer"):
                second()
    entrench.Recorder(path, append=True).step([])
    with entrench.Recorder(path, append=True) as third:
        assert third.step([]) == 2
    assert list(tmp_path.iterdir()) == [path]


def test_a_second_sweep_on_one_output_is_refused(tmp_path, monkeypatch):
    run, errors = jobs.Job.run, []

    def run_beside_a_rival(*arguments):
        with ThreadPoolExecutor(1) as rival:
            errors.append(rival.submit(sweep, tmp_path / "s.nc").exception())
        return run(*arguments)

    monkeypatch.setattr(jobs.Job, "run", run_beside_a_rival)
    sweep(tmp_path / "s.nc")
    assert errors and all("another writer" in str(error) for error in errors)


def test_no_cell_or_header_of_a_table_is_a_formula():
    assert output.csv_text(pd.DataFrame({"=name": ["=1+1", "plain"], "n": [-1, 2]})).split() == [
        "'=name,n",
        "'=1+1,-1",
        "plain,2",
    ]
