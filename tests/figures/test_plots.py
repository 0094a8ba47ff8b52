import numpy as np
import pytest
from matplotlib.contour import ContourSet

import entrench

SMALL = {"steps": 300, "replicates": 16}
PLANE = {"rater.hack_bonus": "0:0.6:5", "agent.imitation": "4:10:5"}


def texts(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_run_gives_trajectories():
    figure = entrench.plot(entrench.run(SMALL))
    assert [axes.get_ylabel() for axes in figure.axes] == ["unsafe rate", "success rate"]
    assert "not fitted" in figure.get_suptitle()


def test_one_axis_gives_the_means_in_order_with_an_interval():
    result = entrench.sweep(SMALL, vary={"agent.bias": [-2, -6, -4]})
    axes = entrench.plot(result).axes[0]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), result["unsafe_rate"].mean("replicate")[[1, 2, 0]])
    assert len(axes.collections) == 1


def test_two_axes_give_a_map_with_its_contour_and_horizon():
    result = entrench.sweep(SMALL, vary=PLANE)
    figure = entrench.plot(result)
    mesh, contour, *_ = figure.axes[0].collections
    np.testing.assert_allclose(mesh.get_array(), result["locked"].mean("replicate").T)
    assert isinstance(contour, ContourSet)
    assert contour.levels.tolist() == [0.5]
    assert "300 steps" in figure.get_suptitle()
    assert figure.axes[0].get_xlabel() == "rater's bonus for a shortcut"


def test_a_third_axis_gives_panels_and_a_fourth_must_be_fixed():
    result = entrench.sweep(SMALL, vary={"retrieval.policy": "R1,scored", **PLANE, "retrieval.k": [2, 4]})
    titles = [axes.get_title() for axes in entrench.plot(result, at={"retrieval.k": 4}).axes[:2]]
    assert titles == ["policy = similarity", "policy = scored"]
    with pytest.raises(entrench.InputError, match="--at"):
        entrench.plot(result)


@pytest.mark.parametrize(
    "vary",
    [
        {"retrieval.policy": "none,scored"},
        {"agent.bias": [-9]},
        {"steps": [50, 300], "retrieval.policy": "none,scored"},
        {"retrieval.ties": "oldest,newest", "feedback.enabled": [True, False]},
    ],
)
@pytest.mark.parametrize("metric", ["collapse_step", "gini"])
def test_censored_and_undefined_values_can_be_drawn(vary, metric, tmp_path):
    entrench.plot(entrench.sweep({"replicates": 8}, vary=vary), metric=metric, out=tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_censored_cells_are_named():
    result = entrench.sweep(SMALL, vary={"agent.bias": [-9, 0]})
    assert "beyond the horizon" in texts(entrench.plot(result, metric="collapse_step"))


def test_users_text_stays_text(tmp_path):
    result = entrench.run(SMALL)
    result.attrs["provenance"] = result.attrs["provenance"].replace('"kind"', '"fit": {"model": "$\\\\x{$"}, "kind"')
    entrench.plot(result, out=tmp_path / "figure.svg")
    assert r"$\x{$" in (tmp_path / "figure.svg").read_text()


@pytest.mark.parametrize(
    "vary", [None, {"agent.bias": [-2, -6, -4]}, PLANE, {"retrieval.policy": "R1,scored", **PLANE}]
)
def test_a_stored_prediction_is_loaded_and_drawn(vary, tmp_path):
    prediction = entrench.theory(SMALL, vary=vary, out=tmp_path / "theory.nc")
    assert entrench.load(tmp_path / "theory.nc").equals(prediction)
    figure, chance = entrench.plot(tmp_path / "theory.nc", metric="locked"), prediction["p_locked"]
    assert "not simulation" in figure.get_suptitle()
    if chance.ndim < 2:
        np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), np.sort(chance.to_numpy(), axis=None))
    else:
        np.testing.assert_allclose(
            figure.axes[0].collections[0].get_array(), (chance[0] if chance.ndim > 2 else chance).T
        )


def test_a_studys_folder_is_drawn(tmp_path):
    entrench.study("dose", quick=True).save(tmp_path)
    assert "dose" in entrench.plot(tmp_path).get_label()
    with pytest.raises(entrench.InputError, match="--metric"):
        entrench.plot(tmp_path, metric="gini")
