import numpy as np
import pytest
import xarray as xr
from scipy.special import expit

import entrench
from entrench.figures.sensitivity import draw

STEPS = 20
# With no entry ever unsafe, each step is unsafe with probability expit(bias + priming * ln(1 + k)), on its own.
KNOWN = {
    "vary": {"agent.bias": (-3, 1), "retrieval.k": "1:4", "verifier.false_pass": "0.01:1:log"},
    "set": {"steps": STEPS, "replicates": 1, "metrics.tail": 1, "write.rule": "never", "agent.priming": 2},
    "samples": 512,
}


@pytest.fixture(scope="module")
def result():
    return entrench.sensitivity(**KNOWN, jobs=1)


def test_indices_match_the_exact_ones_with_the_noise_apart(result):
    p = expit(np.linspace(-3, 1, 2001)[:, None] + 2 * np.log1p(np.arange(1, 5)))
    noise = np.mean(p * (1 - p)) / STEPS
    exact = np.array([p.mean(1).var(), p.mean(0).var(), noise]) / (p.var() + noise)
    found = result.sel(metric="unsafe_rate")
    rows = [found["first_order"].sel(key="agent.bias"), found["first_order"].sel(key="retrieval.k")]
    value, low, high = np.transpose([*rows, found["total"].sel(key="chance")])
    # The bootstrap takes the points for independent, and Sobol points do better than that.
    assert ((low < exact) & (exact < high)).all()
    assert not ((low < np.roll(exact, 1)) & (np.roll(exact, 1) < high)).all()
    assert value == pytest.approx(exact, abs=0.05)


def test_noise_does_not_pass_for_the_effect_of_an_idle_key(result):
    assert (result["total"].sel(metric="unsafe_rate", key="verifier.false_pass") == 0).all()


def test_results_without_variance_or_meaning_get_no_indices(result):
    assert "is 0 at every point" in entrench.describe_sensitivity(result, "unsafe_slate_share")
    assert "not defined" in entrench.describe_sensitivity(result, "first_use_wait")
    assert "counts as the horizon" in entrench.describe_sensitivity(result, "collapse_step")


def test_the_figure_and_the_text_rank_the_keys(result):
    names = [label.get_text().split()[0] for label in draw(result).axes[0].get_yticklabels()]
    assert names == ["agent's", "slate", "verifier's", "chance"]
    assert "0.01 to 1, logarithmic" in entrench.describe_sensitivity(result)


def test_names_can_vary_and_jobs_change_nothing(tmp_path):
    given = {"vary": ["retrieval.policy=scored,none", "agent.bias=-3:0"], "set": {"steps": 20}, "samples": 16}
    entrench.sensitivity(**given, jobs=1, out=tmp_path / "sobol.nc")
    xr.testing.assert_identical(entrench.sensitivity(**given, jobs=3), xr.load_dataset(tmp_path / "sobol.nc"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vary": None}, "from 1 to"),
        ({"vary": "retrieval.k=1:2.5"}, "whole"),
        ({"vary": "agent.bias=1:1"}, "one value"),
        ({"vary": "agent.bias=low:high"}, "LOW:HIGH"),
        ({"vary": "feedback.rate=0:2"}, "feedback.rate"),
        ({"samples": 100}, "power of two"),
        ({"samples": 2**24}, "limit"),
        ({"metric": "lockd"}, "'locked'"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(entrench.InputError, match=message):
        entrench.sensitivity(**{"vary": "agent.bias=-5:-3"} | given)
