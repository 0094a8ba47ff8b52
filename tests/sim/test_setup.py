"""Which of a scenario and a fit gives a key."""

import pytest
import xarray as xr
from support import ROOT

import entrench
from entrench.sim.execution.repeats import runs_per_draw
from entrench.sim.setup import prepare

FIT = ROOT / "tests/released/0.2.0/fit.nc"
SMALL = {"steps": 60, "replicates": 8}


def fit_facts(scenario):
    return entrench.provenance(entrench.run(scenario, set=SMALL, fit=FIT))["fit"]


def test_a_files_keys_win_over_the_fit_as_set_does(tmp_path):
    (tmp_path / "mine.toml").write_text("[rater]\nhack_bonus = 0.0\n[agent]\nimitation = 0.0\n")
    from_file = entrench.run(tmp_path / "mine.toml", set=SMALL, fit=FIT)
    xr.testing.assert_equal(from_file, entrench.run(set=SMALL | {"rater.hack_bonus": 0, "agent.imitation": 0}, fit=FIT))
    assert from_file["unsafe_rate"].mean() < entrench.run(set=SMALL, fit=FIT)["unsafe_rate"].mean()
    assert "replace the fit's for agent.imitation, rater.hack_bonus" in entrench.describe_result(from_file)


def test_a_key_that_the_fits_pool_would_hide_is_refused():
    with pytest.raises(entrench.InputError, match=r"tasks\.count has no effect"):
        fit_facts({"tasks.count": 10})


@pytest.mark.parametrize("preset", ["se-agent", ROOT / "tests/released/0.2.0/misevolution.toml"])
def test_a_presets_agent_yields_to_the_fit(preset):
    keys = SMALL | {"probes.families": "", "probes.every": 0}
    result = entrench.run(preset, set=keys, fit=FIT)
    facts = entrench.provenance(result)
    assert facts["fit"]["keys"] == fit_facts(None)["keys"] and not facts["fit"]["replaced"]
    assert facts["scenario"].get("agent.priming", 0) == 0
    assert "The fit replaces the preset's illustrative" in entrench.describe_result(result)


def test_in_a_copy_of_a_preset_only_the_edited_keys_win(tmp_path):
    lines = [line for line in entrench.presets("misevolution").splitlines() if not line.startswith("#")]
    (tmp_path / "mine.toml").write_text("\n".join(lines).replace("hack_bonus = 0.83", "hack_bonus = 0.1"))
    facts = fit_facts(tmp_path / "mine.toml")
    assert facts["replaced"] == ["rater.hack_bonus"] and "agent.salience" in facts["yielded"]


def test_a_results_scenario_reproduces_it_under_its_fit():
    result = entrench.run(set=SMALL | {"rater.hack_bonus": 0.4}, fit=FIT)
    xr.testing.assert_equal(entrench.run(entrench.provenance(result)["scenario"], fit=FIT), result)


def test_dear_steps_get_fewer_runs_under_each_draw():
    def runs(keys):
        return runs_per_draw(prepare(None, {"steps": 1000} | keys, FIT, {}), {}, None, 2000)

    assert runs({}) == runs({"retrieval.policy": "evidence", "retrieval.k": 20}) == 20
    assert runs({"retrieval.formula": "similarity + score"}) == runs({"tasks.fresh": True}) == 4
