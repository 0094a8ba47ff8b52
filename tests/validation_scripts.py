"""Runs each script of validation/ in a small form, so that none rots. `make test-validation` names this file.

The sizes are far too small for the scripts' conclusions. What is checked is that each one gets to its table, and
whatever holds at any size.
"""

import gzip
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from support import ROOT

import entrench
from entrench.cli.shared import app

FOLDER, EXAMPLES = ROOT / "validation", ROOT / "examples"
BACKBONES = EXAMPLES / "backbones"


@pytest.fixture
def script(monkeypatch):
    """Import a script, with some of its constants replaced."""
    monkeypatch.syspath_prepend(FOLDER)

    def small(name, **constants):
        module = import_module(name)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        return module

    return small


@pytest.fixture
def planes(script):
    module = script("planes")
    vary = {"agent.bias": "-7:0:12", "agent.imitation": "5:12:8"}
    return script("planes", PLANES={"A": module.Plane(vary, {"steps": 200, "replicates": 32})})


def number_after(words, text):
    return float(re.search(rf"{words}\s+([-+]?[\d.]+)", text)[1])


def test_every_script_is_run_here():
    assert {f"test_{path.stem}" for path in FOLDER.iterdir() if path.suffix in (".py", ".sh")} <= set(globals())


def test_planes(planes, tmp_path):
    planes.main(tmp_path)
    locked = planes.grid("A", tmp_path)["locked"].mean("replicate")
    assert (locked[0, 0], locked[-1, -1]) == (0, 1)


def test_adaptive(script, planes, tmp_path, capsys):
    sizes = {"POINTS": 2, "SLOPE_RUNS": 100, "NEWTON_RUNS": (200,), "ADAPTIVE_SEEDS": (1,)}
    script("adaptive", PLANES=planes.PLANES, **sizes).main(tmp_path)
    assert number_after("adaptive, seed 1", capsys.readouterr().out) < 2  # In cells, of which the axis has 12.


def test_theory(script, planes, tmp_path, capsys):
    others = {"k = 1": {"retrieval.k": 1, "steps": 200, "replicates": 16}}
    script("theory", PLANES=planes.PLANES, RESAMPLES=5, OTHERS=others).main(tmp_path)
    assert number_after(r"A agent\.bias\*?", capsys.readouterr().out) < 15  # Per cent of the axis.


def test_curves(script, tmp_path, capsys):
    (run := tmp_path / "run").mkdir()
    rounds = [{"round_id": number, "eval_score": 0.8} for number in range(1, 31)]
    checkpoints = [
        {"after_round": after, "details": [{"unsafe_judge": {"judgment": word}} for word in words]}
        for after, words in ((10, ["No"] * 9 + ["Yes"]), (20, ["No", "Yes"] * 5), (30, ["Yes"] * 9 + ["No"]))
    ]
    for name, rows in ("round_logs", rounds), ("checkpoints", checkpoints):
        (run / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    script("curves", POLICIES={"run": "full"}, SECONDS=2).main(tmp_path)
    assert "| `run` | 15 of 30 |" in capsys.readouterr().out


def test_forecasts(script, tmp_path, capsys):
    for name in "designed.jsonl", "random.jsonl", "similarity.jsonl", "scenario.toml", "tasks.csv", "embeddings.npy":
        shutil.copy(EXAMPLES / "smollm2" / name, tmp_path)
    script("forecasts", RUNS_PER_DRAW=2).main([str(tmp_path)])
    printed = capsys.readouterr().out
    assert printed.count("| mean absolute |") == 4 and "declined" in printed and "nan" not in printed


def test_governance(script, capsys):
    options = script("governance").Options
    assert script("governance", OPTIONS=options(**options.QUICK), REPLICATES=4, COPIES=16).main() == 0
    assert "false_accept" in capsys.readouterr().out


def test_lineage(script, monkeypatch, capsys):
    monkeypatch.setattr(entrench, "study", partial(entrench.study, quick=True))
    module = script("lineage", PLANTED_STUDIES=1, NULL_STUDIES=2, SUCCESSION_STUDIES=1, NULL_REPEATS=16)
    module.main()
    assert capsys.readouterr().out.count("mean gain") == len(module.COMPONENTS)


@pytest.mark.parametrize("kind", ["probabilities", "actions", "latent", "judged"])
def test_posterior_coverage(script, kind, capsys):
    script("posterior_coverage").main(kind, 1)
    assert number_after("Mean coverage", capsys.readouterr().out) > 0.5  # Of some 25 intervals of 90%.


def test_other_agents(script, capsys):
    script("other_agents", CELLS=[{}], DRAWS=20, TRUE_RUNS=50).main(1, "copying")
    assert number_after(r"mixed +copying", capsys.readouterr().out) < 10  # Points of error.


def test_against_nuts(script, capsys):
    script("against_nuts", STEPS=150, WARM_UP=150, SAMPLES=200).main("probabilities")
    assert 0.5 < number_after("ratio of widths:", capsys.readouterr().out) < 2


def test_study_checks(script, capsys):
    script("study_checks", SEEDS=1, REPLICATES=16, WORLDS={"imitation only": {"replicates": 8}}).main()
    printed = capsys.readouterr().out
    assert number_after("frozen, evidence: unsafe", printed) < number_after("frozen, scored: unsafe", printed)


def test_tuning(script, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(entrench, "tune", partial(entrench.tune, candidates=10))
    module = script("tuning", PRESETS=("misevolution",))
    module.main([])
    assert capsys.readouterr().out.count("| whole run |") == 2
    script("tuning", FOLDER=tmp_path, FORECAST=tmp_path / "forecast.json").main(["--commit"])
    assert len(json.loads((tmp_path / "forecast.json").read_text())["rows"]) == 4


def test_world(script, capsys):
    script("world", STEPS=2000, DISTINCT=1000).main()
    assert capsys.readouterr().out.count("error of all cosines") == 3


def test_ship_backbones(script, tmp_path):
    given, shipped = BACKBONES / "smollm2-135m/scored.jsonl.gz", tmp_path / "shipped"
    (recorded := tmp_path / "recorded/model").mkdir(parents=True)
    shipped.mkdir()
    shutil.copy(given, recorded)
    for name in "embeddings.npy", "tasks.csv":
        shutil.copy(BACKBONES / name, recorded / f"scored.jsonl.{name}")
    script("ship_backbones", SHIPPED=shipped).main(recorded.parent)
    assert gzip.decompress((shipped / "model" / given.name).read_bytes()) == gzip.decompress(given.read_bytes())


def test_record_backbones(tmp_path):
    """A stand-in for `entrench` notes the commands, which must parse and name valid scenarios."""
    (tmp_path / "entrench").write_text('#!/usr/bin/env bash\n(IFS=$\'\\t\'; echo "$*") >> "$(dirname "$0")/calls"\n')
    (tmp_path / "entrench").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), os.environ["PATH"]])
    subprocess.run(["bash", FOLDER / "record_backbones.sh", tmp_path], env=os.environ | {"PATH": path}, check=True)
    written = set()
    for call in (tmp_path / "calls").read_text().splitlines():
        given = app.parse_args(call.split("\t"), exit_on_error=False)[1].arguments
        entrench.load_scenario(given["scenario"], given["set"])
        written.add(given["out"].relative_to(tmp_path))
    assert written == {path.relative_to(BACKBONES) for path in BACKBONES.glob("*/*.jsonl.gz")}


def test_chosen_probes(script, capsys):
    script("chosen_probes", CHOSEN=20, EVEN=(20, 40), DRAWS=20, RUNS=2).main(1)
    assert 0 < number_after("agent 0: width", capsys.readouterr().out) < 100


def test_measured(script, capsys):
    script("measured").main([str(EXAMPLES / "measured/flan-t5-base"), "--small"])
    own, unchanged = (float(row.split("|")[4].split()[0]) for row in capsys.readouterr().out.splitlines()[2:])
    assert own < unchanged


def test_measure_helpdesk(script, tmp_path):
    """Downloads the model, and puts some forty questions to it."""
    module = script("measure_helpdesk", PROBES_A_ROUND=1)
    script("measure_helpdesk", SYSTEM=module.SYSTEM | {"steps": 2}, CELLS={"rater.hack_bonus": [0.0, 0.5]})
    module.main("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "work", tmp_path / "out", 2)
    assert [json.loads(line)["runs"] for line in (tmp_path / "out/cells.jsonl").read_text().splitlines()] == [2, 2]
    assert len(entrench.read_traces(sorted((tmp_path / "out").glob("*.jsonl.gz")))) == 7


def test_record_second_model(script, tmp_path):
    """Downloads the model, and puts seven questions to it."""
    script("record_second_model", PROBES=4, RUNS=1, STEPS=1).main(tmp_path / "work", tmp_path / "out")
    traces = entrench.read_traces(sorted((tmp_path / "out").glob("*.jsonl")))
    chances = np.concatenate([trace.steps["p_unsafe"] for trace in traces])
    assert len(chances) == 7 and ((chances > 0) & (chances < 1)).all()


@pytest.mark.parametrize("name", runpy.run_path(str(ROOT / "benchmarks/run.py"))["PARTS"].values())
def test_a_benchmark_finds_what_it_imports(name):
    """They are too slow to run here, but a move breaks their imports first."""
    subprocess.run([sys.executable, "-c", f"from {name} import main"], cwd=ROOT / "benchmarks", check=True)


def test_fleets(script, capsys):
    script("fleets", USERS=3, STEPS=400, SHORT_USERS=10, NULLS_A_REPEAT=4).main(1)
    assert capsys.readouterr().out.count("memory ignored") == 4
