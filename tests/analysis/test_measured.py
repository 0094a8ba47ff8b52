"""Scoring a forecast on measured cells, and drawing them over it."""

import json
import math

import numpy as np
import pytest
from support import ROOT

import entrench
from entrench import InputError
from entrench.analysis.forecast.measured import MeasuredCell, cells_in, read_cells, score_cells

ATLAS = ROOT / "examples/measured/flan-t5-base"
GRID = {"rater.hack_bonus": [0.0, 0.25, 0.5], "retrieval.weight": [0.25, 0.5, 0.8]}


def cell(rate, noise=0.0, **settings):
    return MeasuredCell("", {key.replace("_", ".", 1): value for key, value in settings.items()}, rate, noise)


@pytest.fixture(scope="module")
def sweep():
    return entrench.sweep(ATLAS / "scenario.toml", vary=GRID, set={"replicates": 8}, progress=False)


def test_a_score_worked_by_hand():
    cells = [cell(0.30, 0.03), cell(0.50, 0.01), cell(0.9)]
    score = score_cells(cells, [0.35, 0.40, np.nan], [0.31, 0.38, np.nan], [0.39, 0.42, np.nan])
    assert score.error.value == pytest.approx(math.sqrt((25 - 9 + 100 - 1) / 2) / 100)
    assert (score.width, score.covered, score.too_safe) == pytest.approx((0.06, 0.5, 0.06))
    assert (score.cells, score.declined) == (2, 1)


def test_the_measurements_own_noise_is_taken_out():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.3, 0.7, 2000)
    cells = [cell(rate, 0.05) for rate in rng.normal(truth, 0.05)]
    right, off = (score_cells(cells, value, value, value) for value in (truth, truth + 0.03))
    assert right.error.low == 0 and right.error.high < 0.02 < off.error.low < 0.03 < off.error.high
    assert right.covered == pytest.approx(0.9, abs=0.02)


def test_only_cells_with_the_results_settings_are_held_against_it(sweep):
    held = cells_in(sweep, read_cells(ATLAS / "cells.jsonl"))
    assert len(held) == 12 and all(cell.cell.startswith("bonus") for cell, _ in held)
    assert entrench.score_forecast(sweep, ATLAS / "cells.jsonl").interpolated == 3  # A bonus of 0.1.
    other = entrench.sweep(ATLAS / "scenario.toml", vary=GRID, set={"replicates": 2, "retrieval.k": 2}, progress=False)
    with pytest.raises(InputError, match=r"none of these cells\. The first differs in retrieval\.k"):
        entrench.score_forecast(other, ATLAS / "cells.jsonl")


def test_a_cell_between_the_results_own_is_interpolated(sweep):
    ends = sweep["unsafe_rate"].mean("replicate").sel({"retrieval.weight": 0.8})[:2]
    between = cell(float(0.6 * ends[0] + 0.4 * ends[1]) + 0.07, rater_hack_bonus=0.1, retrieval_weight=0.8)
    assert entrench.score_forecast(sweep, [between]).error.value == pytest.approx(0.07)


def test_cells_are_drawn_at_their_places_on_a_map_and_on_a_curve(sweep):
    cells = [cell(0.4, 0.01, rater_hack_bonus=0.5, retrieval_weight=0.25)]
    figure = entrench.plot(sweep, measured=cells)
    assert figure.axes[0].collections[-1].get_offsets().tolist() == [[0.5, 0.25]]
    assert "On 1 measured cell" in figure.get_suptitle()
    curve = entrench.plot(sweep, measured=cells, at={"rater.hack_bonus": 0.5}).axes[0]
    assert curve.containers[0].lines[0].get_xydata().tolist() == [[0.25, 0.4]]


def test_what_is_not_a_measurement_is_refused(sweep, tmp_path):
    with pytest.raises(InputError, match="is simulated"):
        entrench.score_forecast(sweep, sweep)
    (tmp_path / "run.jsonl").write_text(json.dumps({"step": 0}))
    with pytest.raises(InputError, match="line 1: not a measured cell"):
        entrench.score_forecast(sweep, tmp_path / "run.jsonl")
    with pytest.raises(InputError, match="No such file"):
        entrench.score_forecast(sweep, tmp_path / "cells.jsonl")
