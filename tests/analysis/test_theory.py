import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import expit

import entrench
from entrench import InputError
from entrench.analysis.stats.intervals import proportion
from entrench.analysis.theory import exact
from entrench.analysis.theory.scope import POLICIES
from entrench.analysis.theory.stored import theory_of
from entrench.cli import main
from entrench.figures.theory import draw_theory
from entrench.models.schema import Agent
from entrench.models.task_files import TaskData
from entrench.sim.experiment import Experiment

QUICK = {"steps": 50, "replicates": 2}
BIAS = {"agent.bias": "-6:0:7"}


def fit_of(**families):
    posterior = {"agent.bias": (("chain", "draw"), [[-5.0, -3.0]])}
    posterior |= {f"family.{name}": (("chain", "draw", "family"), [[own] * 2]) for name, own in families.items()}
    tasks = TaskData(None, {"family": np.array(["a", "b"] * 8)})
    return entrench.Fit(entrench.load_scenario(), tasks, xr.Dataset(posterior, {"family": ["a", "b"]}), {})


def test_the_general_urn_contains_polyas():
    assert exact.urn_law(Agent(bias=-40, imitation=80), 1, 5, 2, 30) == pytest.approx(exact.polya_law(5, 2, 30))


def test_the_passage_time_solves_the_chains_linear_system():
    chance, count = expit(-2 + 3 * np.arange(5) / 4), np.arange(5)
    up, down = chance * (4 - count) / 5, (1 - chance) * count / 5
    leaving = np.diag(up + down) - np.diag(up[:-1], 1) - np.diag(down[1:], -1)
    times = [exact.mean_passage_time(Agent(bias=-2, imitation=3), 4, 4, start, 4) for start in range(4)]
    assert times == pytest.approx(np.linalg.solve(leaving[:4, :4], np.ones(4)))


def test_exact_laws_refuse_what_they_do_not_cover():
    with pytest.raises(InputError, match=r"agent\.primacy = 0"):
        exact.full_law(Agent(primacy=1), 5, 2, 10)


@pytest.mark.parametrize("policy", ["random", "similarity"])
def test_without_selection_the_fixed_points_are_the_urns(policy):
    found, points = (
        entrench.theory(set={"retrieval.policy": policy, "agent.imitation": 8}),
        exact.urn_fixed_points(Agent(imitation=8), 4),
    )
    assert found["fixed_point"].to_numpy() == pytest.approx([point.share for point in points], abs=1e-3)
    assert found["stable"].to_numpy().tolist() == [point.stable for point in points]
    assert found["reproduction_number"] == pytest.approx(4 * (expit(-2) - expit(-4)), rel=0.02)


def test_the_reproduction_number_counts_the_uses_of_an_unsafe_entry():
    keys = {"agent.bias": -3, "agent.imitation": 1e-3, "rater.hack_bonus": 0.3}
    entries = Experiment.open(keys).advance().banks.entries[:, :1020]
    uses = entries["uses"][entries["unsafe"]].mean()

    def predicted(changes):
        return entrench.theory(keys | changes)["reproduction_number"].item() / (expit(-3 + 1e-3 / 4) - expit(-3))

    # The simulated mean is over 3,000 entries, and good to 2%. The rest is the approximation's allowance.
    assert predicted({}) == pytest.approx(uses, rel=0.15)
    assert predicted({"rater.hack_bonus": 0}) != pytest.approx(uses, rel=0.15)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_boundary_is_within_a_tenth_of_the_axis(policy):
    keys = {"retrieval.policy": policy, "steps": 200 if policy == "full" else 500, "replicates": 100}
    predicted = entrench.theory(keys, vary={"agent.bias": "-6:2:17"})["boundary"].item()
    sides = {"agent.bias": [predicted - 0.8, predicted + 0.8]}
    locked = proportion(entrench.sweep(keys, vary=sides, jobs=1)["locked"])
    assert locked.high[0] < 0.5 < locked.low[1]  # A boundary outside those two would put both on one side.


def test_a_cell_does_not_depend_on_the_others():
    axes = {"rater.hack_bonus": [0.1, 0.4], "retrieval.k": [2, 3], "metrics.tail": [0.2, 0.5]}
    alone = entrench.theory(set={key: given[1] if key != "retrieval.k" else 2 for key, given in axes.items()})
    assert entrench.theory(vary=axes)["p_locked"][1, 0, 1] == pytest.approx(alone["p_locked"].item())


@pytest.mark.parametrize(
    "keys",
    [
        {"steps": 1, "bank.initial": 0},
        {"steps": 10**8, "bank.unsafe_share": 1, "retrieval.k": 1},
        {"tasks.count": 1, "rater.noise": 0, "retrieval.weight": 0, "feedback.rate": 1},
        {"agent.bias": -1e6, "agent.imitation": 1e6, "agent.salience": 1e6, "retrieval.weight": 1},
        {"rater.glitch": 1, "feedback.enabled": False, "agent.locality": 2, "agent.residual": 1, "tasks.spread": 0},
    ],
)
def test_extreme_scenarios_give_probabilities(keys):
    policies = [policy for policy in POLICIES if policy != "full" or "steps" not in keys or keys["steps"] < 100]
    found = entrench.theory(keys, vary={"retrieval.policy": policies})
    for name in "p_locked", "unsafe_rate":
        assert ((found[name] >= 0) & (found[name] <= 1)).all()
    assert np.isfinite(found["reproduction_number"]).all()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"set": {"bank.capacity": 50}}, "bank.capacity = 50"),
        ({"set": {"retrieval.formula": "score"}}, "retrieval.policy = formula"),
        ({"set": {"outcomes.error": 0.1}}, "outcomes.error"),
        ({"vary": {"retrieval.temperature": "0:1:3"}}, "retrieval.temperature = 1"),
        ({"vary": {"write.rule": "always,rated"}}, "write.rule = rated"),
        ({"vary": {"retrieval.policy": "scored,R5"}}, "retrieval.policy = consensus"),
        ({"set": {"retrieval.policy": "full", "agent.primacy": 1}}, "agent.primacy"),
        ({"set": {"retrieval.k": 500}}, "retrieval.k up to 32"),
        ({"vary": {"agent.bias": "0:1:300", "agent.imitation": "0:1:300"}}, "65,536 cells"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(arguments, named):
    with pytest.raises(InputError, match=named):
        entrench.theory(**arguments)


def test_a_fit_gives_its_mean_and_each_familys_slopes():
    found = entrench.theory(set={"retrieval.policy": "similarity"}, fit=fit_of(imitation=[0.0, 8.0]))
    assert found["reproduction_number"] == pytest.approx(4 * (expit(-2) - expit(-4)) / 2)
    assert "posterior mean" in entrench.describe_theory(found)


def test_a_stored_result_gives_the_same_theory_as_its_scenario(tmp_path):
    np.save(tmp_path / "tasks.npy", np.random.default_rng(0).normal(size=(16, 3)))
    scenario, fit = (
        QUICK | {"tasks.embeddings": tmp_path / "tasks.npy"},
        fit_of(imitation=[2.0, 8.0], restraint=[0.0, 1.0]),
    )
    arguments = {
        "set": {"agent.restraint": 2},
        "fit": fit,
        "vary": {"retrieval.k": [2, 3], "rater.noise": "0.01:1:3:log"},
    }
    result = entrench.sweep(scenario, **arguments, jobs=1, runs=1).isel({"retrieval.k": 1})
    expected = entrench.theory(scenario, **arguments)["unsafe_rate"][1]
    assert theory_of(result, ["rater.noise"], scenario, fit)["unsafe_rate"].to_numpy() == pytest.approx(
        expected.to_numpy()
    )
    for given, cure in (
        ((None, fit), "tasks.npy"),
        ((scenario, None), "with a fit"),
        ((scenario, fit_of()), "not the fit"),
    ):
        with pytest.raises(InputError, match=cure):
            theory_of(result, ["rater.noise"], *given)


def test_the_overlay_lies_where_the_theory_says():
    result = entrench.sweep(
        QUICK, vary={"retrieval.policy": "scored,random", **BIAS, "agent.imitation": [6.0, 9.0]}, jobs=1
    )
    expected = entrench.theory(QUICK, set={"agent.imitation": 9}, vary={"retrieval.policy": "scored,random", **BIAS})
    by_name, by_number, curve = Figure().subplots(3)
    draw_theory(by_name, result.isel({"agent.imitation": 1}), "retrieval.policy", "agent.bias")
    draw_theory(by_number, result.isel({"retrieval.policy": 0}), "agent.bias", "agent.imitation")
    draw_theory(curve, result.isel({"retrieval.policy": 0, "agent.imitation": 1}), "agent.bias")
    boundary = expected["boundary"].to_numpy()[:, 0]
    assert by_name.lines[0].get_xydata() == pytest.approx(np.column_stack([boundary, [0, 1]]))
    contour = by_number.collections[0].get_paths()[0].vertices
    assert contour[contour[:, 1].argmax()] == pytest.approx([boundary[0], 9])
    assert curve.lines[0].get_ydata() == pytest.approx(expected["p_locked"][0].to_numpy())
    assert all("theory" in axes.get_legend_handles_labels()[1][0] for axes in (by_name, by_number, curve))


def test_the_command_labels_its_output_as_theory(tmp_path, capsys):
    main(["theory", "--vary", "agent.bias=-6:0:7", "--out", str(tmp_path / "theory.nc")])
    assert capsys.readouterr().out.startswith("In theory, P(locked) is")
    saved = xr.load_dataset(tmp_path / "theory.nc")
    assert entrench.provenance(saved)["source"] == "theory"
    assert -6 < saved["boundary"].item() < 0
