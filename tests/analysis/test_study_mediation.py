"""`mediation` names the channel that a world was built with."""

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
