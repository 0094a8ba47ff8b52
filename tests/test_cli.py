import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import ROOT

import entrench
from entrench.cli import main
from entrench.sim.execution import jobs


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_from_a_log_to_a_figure(capsys):
    main(["example", "logs"])
    main("calibrate logs/closed-loop/random.jsonl --scenario logs/closed-loop/scenario.toml --out fit.nc".split())
    main("sweep --fit fit.nc --vary rater.hack_bonus=0:0.5:3 --vary retrieval.weight=0,1 --out map.nc".split())
    main(["plot", "map.nc"])
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    assert "calibration to google/flan-t5-base" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --set rater.hack_bonsu=1", "Did you mean 'rater.hack_bonus'?"),
        ("run --set retrieval.weight=2", "less than or equal to 1"),
        ("run --set agent.bias=nan", "finite"),
        ("run --set steps", "KEY=VALUE"),
        ("run missing.toml", "no such scenario"),
        ("run broken.toml", "line 1"),
        ("run --jobs 0", "--jobs"),
        ("run --jobs two", "two"),
        ("run --fit old.nc", "is an input"),
        ("run --fit broken.toml", "not a whole entrench fit"),
        ("run --trace nowhere/t.jsonl", "does not exist"),
        ("run --set tasks.embeddings=missing.npy", "No such file"),
        ("run --set tasks.embeddings=flat.npy", "shape (5,)"),
        ("run --set tasks.embeddings=zero.npy", "row 0 is zero"),
        ("run --set tasks.embeddings=objects.npy", "not a whole .npy"),
        ("run --set retrieval.policy=full --set steps=10000000 --trace t.jsonl", "GB of memory"),
        ("sweep", "--vary"),
        ("sweep --vary agent.bias=0:1", "START:STOP:COUNT"),
        ("sweep --vary agent.bias=0:1:0", "COUNT"),
        ("sweep --vary agent.bias=0:nan:3", "finite"),
        ("sweep --vary agent.bias=0,nan", "finite"),
        ("sweep --vary agent.bias=1,,2", "valid number"),
        ("sweep --vary agent.bias=1,1", "twice"),
        ("sweep --vary agent.bias=1,2 --set agent.bias=3", "both"),
        ("sweep --vary retrieval.weight=0:2:3", "less than or equal to 1"),
        ("sweep --vary retrieval.k=1:2:3", "fractional"),
        ("sweep --vary bank.initial=5,50 --vary bank.capacity=100,20", "above bank.capacity"),
        ("sweep --vary tasks.count=4,8 --set tasks.embeddings=good.npy", "good.npy has 3 rows"),
        ("sweep --vary tasks.spread=0,1 --set tasks.embeddings=good.npy", "no effect"),
        ("sweep --vary bank.unsafe_share=0,1 --set bank.unsafe_count=2", "no effect"),
        ("sweep --vary agent.bias=0:1:100000 --vary agent.skill=0:1:1000 --set replicates=1e5", "GB of memory"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(command, message, capsys, monkeypatch):
    monkeypatch.setattr(jobs, "advance", None)
    for name, array in {"flat": np.ones(5), "zero": np.zeros((3, 2)), "good": np.eye(3), "objects": [[{}]]}.items():
        np.save(name, array)
    Path("broken.toml").write_text("steps = = 1")
    precious = (ROOT / "tests/released/0.1.0/sweep.nc").read_bytes()
    Path("old.nc").write_bytes(precious)
    with pytest.raises(SystemExit) as stop:
        main([*command.split(), "--out", "old.nc"])
    printed = capsys.readouterr()
    assert (stop.value.code, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert message in printed.err
    assert Path("old.nc").read_bytes() == precious


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_file(failure, monkeypatch):
    def write_half(self, path, **options):
        path.write_text("half")
        raise failure

    monkeypatch.setattr(xr.Dataset, "to_netcdf", write_half)
    precious = (ROOT / "tests/released/0.1.0/sweep.nc").read_bytes()
    Path("old.nc").write_bytes(precious)
    with pytest.raises(SystemExit) as stop:
        main("run --set steps=5 --out old.nc".split())
    assert stop.value.code
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"old.nc": precious}


def test_help_loads_no_heavy_library():
    program = "import sys, entrench.cli; print({'numpy', 'numba', 'xarray', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("theory --out", "scenario.toml"),
        ("sweep --vary retrieval.k=1,2 --out", "fit.nc"),
        ("phases --out", "sweep.nc"),
        ("run --trace", "scenario.toml"),
        ("tune --out", "scenario.toml"),
    ],
)
def test_an_output_replaces_no_file_of_another_kind(command, victim, tmp_path, capsys):
    original = ROOT / "tests/released/0.1.0" / victim
    (copy := tmp_path / victim).write_bytes(original.read_bytes())
    with pytest.raises(SystemExit):
        main([*command.split(), str(copy)])
    assert "would be lost" in capsys.readouterr().err
    assert copy.read_bytes() == original.read_bytes()


def test_an_output_replaces_its_own_kind_or_an_empty_file(tmp_path):
    out, trace = tmp_path / "run.nc", tmp_path / "run.jsonl.gz"
    out.touch()
    for steps in 5, 6:
        main(f"run --set steps={steps} --out {out} --trace {trace}".split())
    assert entrench.provenance(entrench.load(out))["scenario"]["steps"] == 6


def test_an_axis_with_no_effect_is_pointed_out(capsys):
    main("sweep --set steps=100 --vary retrieval.verifications=1,2 --vary agent.bias=-3,-1".split())
    assert re.findall(r"No unsafe rate changes along (\S+)\.", capsys.readouterr().out) == ["retrieval.verifications"]
