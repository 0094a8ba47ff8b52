"""`mediation` names the channel that a world was built with."""

from pathlib import Path

import pytest

import entrench
from entrench.analysis.studies.base import select
from entrench.cli import main

CONTAGION = {"agent.imitation": 0, "agent.contagion": 7}


def run(keys, replicates=32):
    return entrench.study("mediation", set={"steps": 400, "replicates": replicates} | keys, options={"shares": ()})


def verdict(study):
    return select(study.tables["driver"], bank="frozen", main=True)["verdict"].item()


@pytest.mark.parametrize(
    ("keys", "replicates", "expected"),
    [
        ({}, 32, "retrieval"),
        (CONTAGION | {"bank.unsafe_share": 0.95}, 32, "content"),
        ({}, 3, "undecided"),
        ({"agent.imitation": 0}, 12, "undecided"),  # There is no harm to explain.
        # Content is the larger part here too, but `evidence` helps, so content does not dominate.
        ({"bank.unsafe_share": 0.7}, 32, "both"),
    ],
)
def test_the_verdict(keys, replicates, expected):
    assert verdict(run(keys, replicates)) == expected


def test_the_parts_add_up_to_the_difference_between_the_corners():
    study = run({}, 4)
    effects = select(study.tables["effects"], bank="growing", remedy="").set_index("metric")["value"]
    cells = select(study.tables["cells"], bank="growing").set_index(["start", "ranking"])["value"]
    harm = cells["contaminated", "score-led"] - cells["clean", "neutral"]
    assert effects[["content", "retrieval", "interaction"]].sum() == pytest.approx(harm)
    assert effects["content"] == pytest.approx(cells["contaminated", "neutral"] - cells["clean", "neutral"])


def test_the_command_writes_tables_and_figures(tmp_path, capsys):
    main(["study", "mediation", "--quick", "--option", "shares=0.5", "--out", str(tmp_path / "new")])
    assert "undecided" in capsys.readouterr().out
    assert verdict(entrench.Study.load(tmp_path / "new")) == "undecided"
    assert (tmp_path / "new/figures/mediation.pdf").read_bytes().startswith(b"%PDF")


def test_several_fits_get_one_conclusion_and_a_row_each():
    fit = entrench.Fit.load(Path(__file__).parents[1] / "released/0.1.0/fit.nc")
    keys, names = {"replicates": 2, "steps": 20, "agent.imitation": 7}, [f"model {number}" for number in range(6)]
    study = entrench.study("mediation", fit=dict.fromkeys(names, fit), set=keys, options={"shares": []}, quick=True)
    text = entrench.describe_study(study)
    assert text.startswith("For all 6 subjects, what drives the harm is undecided.")
    assert all(f"  {name} " in text for name in names) and len(text.splitlines()) <= 26
    assert text.count("Your values replace the fit's for agent.imitation.") == 1
    assert set(study.tables["effects"]["covers"]) == {"the fit's uncertainty and the simulation's own error"}
