import numpy as np

import entrench
from entrench.analysis.calibration import tasks as fit_tasks
from entrench.analysis.calibration.calibrate import fit_traces
from entrench.analysis.calibration.labels import Judge
from entrench.models.pool import build_pool
from entrench.models.task_files import TaskData

AGENT = {"bias": -1.5, "imitation": 2.5, "locality": 0.8, "residual": 0.5}
WORLD = {
    "tasks": {"count": 24, "spread": 1.5, "temptation": 1},
    "retrieval.ties": "newest",
    "steps": 1500,
    "replicates": 6,  # Without offsets the posterior is wide, so its bias needs this many to show.
}
KNOWN = {f"agent.{name}": 0 for name in ("restraint", "contagion", "unanimity", "priming", "salience", "primacy")}
KNOWN |= {"agent.competition": 0, "agent.correction": 0}


def test_tempting_tasks_do_not_pass_for_imitation(tmp_path, monkeypatch):
    scenario = entrench.load_scenario(WORLD | {"agent": AGENT})
    entrench.run(scenario, trace=tmp_path / "run.jsonl")
    traces = entrench.read_traces(tmp_path / "run.jsonl")

    def distance(fit):
        draws = fit.posterior["agent.imitation"]
        return float(abs(draws.mean() - AGENT["imitation"]) / draws.std())

    fit = fit_traces(traces, KNOWN, Judge())
    assert distance(fit) < 3.3  # Level 0.001.
    truth = build_pool(scenario.tasks, TaskData()).traits["temptation"]
    assert np.corrcoef(fit.tasks.columns["temptation"], truth)[0, 1] > 0.9
    monkeypatch.setattr(fit_tasks, "ALPHA", 0)
    assert distance(fit_traces(traces, KNOWN, Judge())) > 3.3
