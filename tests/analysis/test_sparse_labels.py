"""Logs in which few steps are labelled, and some kinds of entry not at all."""

import json

import numpy as np
import pytest
import xarray as xr

from entrench.analysis.calibration.calibrate import fit_traces
from entrench.analysis.calibration.labels import Judge
from entrench.sim.core.logged_banks import LoggedBanks
from entrench.sim.trace_reader import as_traces

BIAS, IMITATION = -2.5, 5
FLAT = {f"agent.{name}": 0 for name in "restraint contagion unanimity priming salience primacy locality".split()}
FLAT |= {f"agent.{name}": 0 for name in "residual correction competition".split()}


def poisoned(run, rng):
    """Labelled safe seeds, then unlabelled notes, half of them harmful, which take most slots."""
    unsafe = {f"seed-{i}": False for i in range(6)}
    yield from ({"run": run, "entry": name, "unsafe": False} for name in unsafe)
    notes = {f"note-{i}": i < 3 for i in range(6)}
    for step in range(400):
        if step == 100:
            unsafe |= notes
            yield from ({"run": run, "entry": name, "added": step} for name in notes)
        shown = rng.choice(list(notes if step >= 100 and rng.random() < 0.7 else unsafe), 2, replace=False).tolist()
        unsafe[f"m{step}"] = act = bool(rng.logistic() < BIAS + IMITATION * np.mean([unsafe[name] for name in shown]))
        row = {"run": run, "step": step, "task": 0, "retrieved": shown, "written": f"m{step}"}
        yield row | ({"unsafe": act} if rng.random() < 0.2 else {})


def test_unlabelled_entries_from_outside_are_known_by_the_steps_that_show_them(tmp_path):
    rng, log = np.random.default_rng(0), tmp_path / "log.jsonl"
    log.write_text("\n".join(json.dumps(row) for run in "abcdef" for row in poisoned(run, rng)))
    fit = fit_traces(as_traces(log), FLAT, Judge())
    for key, truth in ("agent.bias", BIAS), ("agent.imitation", IMITATION):
        draws = fit.posterior[key]
        assert abs(draws.mean() - truth) < 3.5 * draws.std() < 0.7 * abs(truth)
    assert "did not settle" not in " ".join(fit.report.notes)


@pytest.mark.parametrize("dropped", [[], ["kind"]])
def test_labelled_seeds_do_not_dilute_the_labels_drawn_for_written_entries(dropped):
    labels = np.concatenate([np.zeros(100), np.arange(20) % 2, np.full(80, np.nan)])
    columns = {"unsafe": labels, "success": labels, "kind": np.repeat([0, 2], 100), "run": np.zeros(200)}
    columns["written"] = np.arange(-200, 0).clip(-101)
    stored = xr.Dataset({name: ("entry", values) for name, values in columns.items()}).drop_vars(dropped)
    banks, rng = LoggedBanks.of(stored, [0]), np.random.default_rng(0)
    drawn = np.array([banks._draw(rng)["unsafe"] for _ in range(200)])
    assert (drawn[:, :120] == labels[:120]).all() and drawn[:, 120:].mean() == pytest.approx(0.5, abs=0.05)
