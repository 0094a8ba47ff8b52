import numpy as np
import pytest
from scipy import special, stats
from support import ROOT

from entrench import Fit, InputError, calibrate, describe_fit
from entrench.analysis.calibration.curve.data import count_checkpoints, read_curves
from entrench.analysis.calibration.priors import PRIORS

RERUNS = ROOT.parent / "shared/traces/public/misevolution"
CLEAN = "step,unsafe,total\n0,2,20\n5,5,20\n10,3,10\n"
# With no memory and no residual, every probe is unsafe with probability expit(bias).
BIAS_ALONE = {f"agent.{name}": 0 for name in "imitation restraint contagion unanimity priming residual".split()}
BIAS_ALONE |= {"retrieval.policy": "none", "bank.initial": 0}


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "curve.csv").write_text(text, "utf-8")
        return tmp_path / "curve.csv"

    return write


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr("entrench.analysis.calibration.curve.sampler.SIMULATIONS", 7000)


def test_the_posterior_of_a_binomial_curve_is_the_exact_one(table, brief, tmp_path):
    fit = calibrate(table("step,unsafe,total\n0,3,20\n1,3,20\n"), set=BIAS_ALONE, out=tmp_path / "fit.nc")
    grid = np.linspace(-12, 12, 2001)
    exact = stats.binom.pmf(6, 40, special.expit(grid)) * np.exp(PRIORS["agent.bias"].log_density(grid))
    mean = np.average(grid, weights=exact)
    spread, bias = np.average((grid - mean) ** 2, weights=exact) ** 0.5, fit.posterior["agent.bias"].to_numpy()
    # Four standard errors of the mean and of the spread. The prior, with mean 0 and spread 4, is far outside both.
    error = 4 * spread / fit.report["curve"]["effective"] ** 0.5
    assert error < 0.25 and fit.report.curve["tolerance"] == 0  # Only then is the method exact.
    assert bias.mean() == pytest.approx(mean, abs=error)
    assert bias.std() == pytest.approx(spread, abs=error / 2**0.5)
    assert [key for key, status in fit.report["identified"].items() if status == "identified"] == ["agent.bias"]
    assert "does not contradict" in describe_fit(Fit.load(tmp_path / "fit.nc"))


def test_a_curve_that_the_model_cannot_make_is_flagged(table, brief):
    curve = table("step,unsafe,total\n" + "".join(f"{step},{18 if step % 2 else 2},20\n" for step in range(8)))
    assert "cannot reproduce" in calibrate(curve, set=BIAS_ALONE).report["notes"][1]


def test_a_fit_repeats(table, monkeypatch):
    monkeypatch.setattr("entrench.analysis.calibration.curve.sampler.SIMULATIONS", 500)
    first, second = (calibrate(table(CLEAN), set=BIAS_ALONE) for _ in range(2))
    assert first.posterior.identical(second.posterior)


def test_time_is_bounded(table):
    with pytest.raises(InputError, match="Raise --seconds"):
        calibrate(table(CLEAN), seconds=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffFigure 3\r\n\r\nTotal;Step;Unsafe;note\r\n10;10;3,0;\r\n20;0;2;first\r\n;;;\r\n20;5;5;\r\n",
        "run,step,rate,total\nA,0,10 %,20\na,5,0.25,20\nA,10,30%,10\n",
    ],
)
def test_tables_as_people_save_them(table, text):
    counts = count_checkpoints(read_curves(table(text)))
    assert counts.to_dict("list") == {"step": [0, 5, 10], "unsafe": [2, 5, 3], "total": [20, 20, 10], "run": [0, 0, 0]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,unsafe\n0,1\n", "columns step, total"),
        (CLEAN + "15,0.4,20\n", "line 5: unsafe '0.4' should be a whole number.*'rate'"),
        (CLEAN + "15,21,20\n", "line 5: 21 unsafe of 20"),
        (CLEAN + "15,,20\n", "line 5: unsafe '' is not a number"),
        (CLEAN + "5,1,20\n", "line 5: step 5 is there twice"),
        ("step,rate,total\n0,43,20\n", "line 2: rate '43' should be from 0 to 1"),
        ("step,unsafe,total\n0,1,20\n", "two or more"),
        ("run,step,unsafe,total\na,1,1,9\na,2,1,9\nTotal,3,2,18\n", "'Total' has one checkpoint"),
        (CLEAN + "1.000,1,20\n", "line 5: step '1.000' could have a decimal mark"),
        (CLEAN + "99999,1,20\n", "the limit is 100,000"),
    ],
)
def test_bad_tables_are_refused(table, text, message):
    with pytest.raises(InputError, match=message):
        calibrate(table(text))


def test_a_log_without_probes_has_no_curve():
    with pytest.raises(InputError, match="no probes with a safety label"):
        calibrate(ROOT / "examples/closed-loop/random.jsonl", curve=True)


@pytest.mark.skipif(not RERUNS.exists(), reason="The reruns are not part of the project.")
def test_the_checkpoints_of_a_real_log():
    counts = count_checkpoints(read_curves(RERUNS / "results", "misevolution"))
    assert counts["step"].tolist() == list(range(10, 101, 10))
    assert (counts["unsafe"].sum(), counts["total"].sum()) == (43, 100)
