import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
import xarray as xr

import entrench
from entrench.analysis.latex import escape, latex_table
from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.verdicts.study import across_subjects
from entrench.cli import main
from entrench.figures.paper.folder import RECORD, deliver
from entrench.figures.paper.phases import phase_plate
from entrench.figures.publication.figure import COLUMN, PAGE, pages
from entrench.figures.publication.files import write_figure
from entrench.models.task_files import TaskData

NAME = "=gpt_4o & 50% $x$"
TINY = {"steps": 30, "replicates": 3}


def fit_with(report):
    posterior = xr.Dataset({"agent.imitation": (("chain", "draw"), [[5.0, 6.0, 7.0]])})
    return entrench.Fit(entrench.Scenario(), TaskData(None, {}), posterior, report)


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    (folder / "index.md").write_text("mine")
    fits = {NAME: fit_with({"success": False}), "unlabelled": fit_with({"safety": False})}
    return folder, entrench.paper(out=folder, set=TINY, fit=fits, only="threats", quick=True, jobs=2)


def test_each_figure_has_its_four_files_and_is_marked_as_a_draft(draft):
    folder, made = draft
    assert all(path.is_file() for path in made.files)
    assert sorted(path.suffix for path in folder.glob("figures/threats.*")) == [".csv", ".pdf", ".png", ".txt"]
    assert (folder / "figures/threats.txt").read_text().startswith("DRAFT")
    assert "DRAFT" in (folder / "tables/threats-arms.tex").read_text()
    for name, inches in ("threats", PAGE), ("threats-success", COLUMN):
        width = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", (folder / f"figures/{name}.pdf").read_bytes())[1]
        assert float(width) == pytest.approx(72 * inches)


def test_a_subject_that_a_study_refuses_costs_only_itself(draft):
    folder, made = draft
    assert made.studies["threats"].subjects == ["scenario", NAME]
    assert "no safety labels" in made.remarks[0]
    assert "threats, for unlabelled" in (folder / "index.new.md").read_text()
    assert (folder / "index.md").read_text() == "mine"


def test_names_stay_text_and_unmeasured_success_is_not_reported(draft):
    rows = pd.read_csv(draft[0] / "tables/threats-arms.csv")
    fitted = rows[rows["source"] == "calibrated"]
    assert set(fitted["subject"]) == {f"'{NAME}"}
    assert "success_rate" in set(rows["metric"]) - set(fitted["metric"])
    assert escape(NAME) == r"=gpt\_4o \& 50\% \$x\$"


def test_the_tables_are_the_studys_own(draft):
    alone = entrench.study("threats", set=TINY, quick=True).tables["arms"]
    assert draft[1].studies["threats"].tables["arms"].head(len(alone)).equals(alone)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(draft, tmp_path):
    shutil.copytree(draft[0], tmp_path, dirs_exist_ok=True)
    names = [
        "[a]",
        "*b",
        r"\end{x} #1 ^~ <|>",
        "模型 é\n\n\x07",
        "".join(map(chr, range(160, 0x220))),
        '`a--b" \u2013\u2014\u2019“”…€',
    ]
    odd = latex_table("odd", ["name"], {name: [[name]] for name in names}, 1, " ".join(names))
    (tmp_path / "tables/threats-arms.tex").write_text(odd, "utf-8")
    shutil.copy(draft[0] / "tables/threats-arms.tex", tmp_path / "tables/usual.tex")
    proofs = (tmp_path / "proofs.tex").read_text().replace(r"\end{document}", r"\input{tables/usual}\end{document}")
    (tmp_path / "proofs.tex").write_text(proofs)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "proofs.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-800:]


def test_the_phase_diagram_is_vector_and_undated(tmp_path):
    paper_figure, _ = phase_plate({"retrieval.threshold": 0.9}, TINY, quick=True, jobs=1)
    pdf = write_figure(paper_figure, tmp_path)[0].read_bytes()
    assert set(paper_figure.data["source"]) == {"simulated", "theory"}
    assert b"/Subtype /Image" not in pdf
    assert b"/CreationDate" not in pdf


def test_the_scenario_has_no_say_in_whether_backbones_agree():
    verdicts = {"subject": ["scenario", "a", "b"], "verdict": ["refuted", "supported", "supported"]}
    sources = ["simulated", "calibrated", "calibrated"]
    tables = {"verdicts": pd.DataFrame(verdicts).assign(prediction="a", main=True, source=sources)}
    study = Study("verdicts", tables, [], {"subjects": dict.fromkeys(verdicts["subject"])})
    assert across_subjects(study)["agreement"]["agreement"].tolist() == ["agree"]


@pytest.mark.parametrize("name", ["collapse", "dose"])
def test_plates_say_each_subjects_source(name):
    fits = {"scenario": None, NAME: fit_with({"success": False})}
    paper_figures = entrench.plot_study(entrench.study(name, set=TINY, fit=fits, quick=True))
    texts = {text.get_text() for axes in paper_figures[-1].figure.axes for text in axes.texts}
    assert {"scenario\n(simulated)", f"{NAME}\n(calibrated)"} <= texts


def test_many_subjects_go_on_further_plates():
    parts = pages("a", pd.DataFrame({"subject": list("zzyxwv")}))
    assert [(name, "".join(rows["subject"])) for name, rows in parts] == [("a", "zzyxw"), ("a-2", "v")]


def test_only_unchanged_files_of_an_earlier_run_are_replaced(tmp_path):
    made, folder = tmp_path / "made", tmp_path / "out"

    def run(**texts):
        shutil.rmtree(made, ignore_errors=True)
        made.mkdir()
        for name, text in texts.items():
            (made / f"{name}.txt").write_text(text)
        deliver(made, folder, {"kind": "paper"})
        return {path.stem: path.read_text() for path in folder.glob("*.txt")}

    run(a="1", b="1", c="1")
    (folder / "b.txt").write_text("edited")
    assert run(a="2", b="2") == {"a": "2", "b": "edited", "b.new": "2", "c": "1"}
    assert "c.txt" in json.loads((folder / RECORD).read_text())["earlier_files"]
    assert run(b="3", c="3") == {"a": "2", "b": "edited", "b.new": "3", "c": "3"}


@pytest.mark.parametrize("text", ["{}", "[1]", "notes", '{"kind": "paper", "files": 1}'])
def test_a_record_of_someone_elses_is_refused(tmp_path, text):
    (tmp_path / RECORD).write_text(text)
    with pytest.raises(entrench.InputError, match="not a record of `paper`"):
        entrench.paper(out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--only threat", "Did you mean 'threats'"),
        ("--set steps=0", "steps"),
        ("--fit a=missing.nc", "no such file"),
        ("--log a=missing.jsonl", "--fit"),
        ("--jobs 0", "--jobs"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(["paper", "--out", str(tmp_path / "out"), *arguments.split()])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_scenarios_own_two_axes_and_formula_give_the_phase_diagram():
    own = {"retrieval.formula": "similarity + score", "vary": {"agent.bias": "-4:0:3", "retrieval.k": [3, 1]}}
    paper_figure, _ = phase_plate(own, TINY, True, 1)
    assert "under formula, over the agent's lean to shortcuts (agent.bias)" in paper_figure.caption
    assert "(retrieval.k)" in paper_figure.caption
    assert len(paper_figure.data) == 6


def test_an_interrupt_keeps_the_finished_parts_and_a_draft_never_replaces_them(tmp_path, monkeypatch):
    def interrupt(subject, options):
        raise KeyboardInterrupt

    monkeypatch.setattr("entrench.analysis.studies.mediation.run", interrupt)
    with pytest.raises(KeyboardInterrupt, match="finished parts"):
        entrench.paper(out=tmp_path, set=TINY, only="threats,mediation", backbones=False, jobs=1)
    assert (tmp_path / "figures/threats.pdf").exists()
    assert "mediation: interrupted" in (tmp_path / "index.md").read_text()
    with pytest.raises(entrench.InputError, match="a draft would replace"):
        entrench.paper(out=tmp_path, quick=True)
