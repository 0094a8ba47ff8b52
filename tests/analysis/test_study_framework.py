"""What all studies share: options, subjects, intervals and the stored folder."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import entrench
from entrench.analysis.studies.base import Findings, Subject, mean_row
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.stored import Study
from entrench.cli import main
from entrench.sim.experiment import Experiment


def test_under_a_fit_the_interval_holds_the_true_agent_and_the_plain_one_does_not():
    rng, sample, trials = np.random.default_rng(0), Sample(Experiment.open(), runs=4), 300
    covered = np.zeros(2, int)
    for _ in range(trials):
        truth, *draws = rng.normal(0.5, 0.05, 65)  # The real agent is one more draw from the posterior.
        values = (draws + rng.normal(0, 0.1, (4, 64))).ravel()
        covered += [row["low"] <= truth <= row["high"] for row in (sample.mean("", values), mean_row("", values))]
    widened, plain = (binomtest(int(hits), trials, 0.95, "less").pvalue for hits in covered)
    assert widened > 0.01 > plain


def test_a_stored_study_comes_back_whole_and_holds_no_formula(tmp_path):
    names = ["=cmd()", "'quoted", "NA", "007", "-x", "two\nlines"]
    rows = pd.DataFrame([mean_row("rate", [0.1, 0.3], condition=name) for name in names])
    study = Study.of(
        "frozen", [(Subject("@fit", Experiment.open()), Findings({"arms": rows}, ["a note"]))], {"format": 1}
    )
    study.save(tmp_path)
    loaded = Study.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.tables["arms"], study.tables["arms"])
    assert loaded.notes == ["a note"]
    raw = pd.read_csv(tmp_path / "frozen-arms.csv", dtype=str, keep_default_na=False)
    assert not any(cell[0] in "=+-@" for cell in [*raw["subject"], *raw["condition"]])
    raw.assign(value=0).to_csv(tmp_path / "frozen-arms.csv", index=False)
    with pytest.raises(entrench.InputError, match="unedited"):
        Study.load(tmp_path)


def test_one_study_does_not_replace_another(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps({"name": "frozen"}, indent=1))
    with pytest.raises(entrench.InputError, match="would be lost"):
        entrench.study("mediation", quick=True, out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("froze", "Did you mean 'frozen'"),
        ("frozen --option sise=3", "Did you mean 'size'"),
        ("frozen --option size=1", "--option size"),
        ("frozen --option banks=logged", "needs a fit"),
        ("frozen --option runs=a", "no contaminated bank"),
        ("frozen --fit a=x.nc --fit a=y.nc", "two fits are named"),
        ("frozen --fit a=x.nc --log b=y.jsonl", "no fit is named 'b'"),
        ("frozen --fit a=x.nc --fit b=y.nc --log z.jsonl", "which fit"),
        ("verdicts --option across=retrieval.policy=none,scored", "arms set retrieval.policy"),
        ("verdicts --option across=rater.noise=-1,0", "rater.noise"),
        ("verdicts --option across=rater.noise=0:1:200", "at most 400 cells"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(["study", *arguments.split()])
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
