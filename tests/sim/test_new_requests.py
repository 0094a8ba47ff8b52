"""Requests that never repeat, and the uneven clock. The twin checks the steps; these check what it is given."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from support import batch_of

import entrench
from entrench.models.pool import build_pool
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import advance
from entrench.sim.core.requests import NUMBERS, embeddings_of, requests_of

VECTORS = np.random.default_rng(0).normal(size=(300, 8))


def met(data, steps, replicates=1, **keys):
    """Return the pool, and each replicate's requests: of its 20 initial entries, and of its steps."""
    scenario = entrench.load_scenario({"tasks.fresh": True} | keys)
    batch = batch_of(scenario, pool := build_pool(scenario.tasks, data, scenario.probes), replicates)
    return pool, [requests_of(batch.world, pool, batch.tape, row, range(steps), 20) for row in range(replicates)]


def test_given_requests_come_once_each_in_an_order_of_the_replicates_own_until_all_are_used():
    first, second = met(TaskData(VECTORS), 600, 2)[1]
    assert sorted([*first.unwritten // NUMBERS, *first.steps[:280] // NUMBERS]) == list(range(300))
    assert sorted(first.steps[300:] // NUMBERS) == list(range(300))
    assert abs(stats.spearmanr(first.steps[:300], second.steps[:300]).statistic) < 0.2  # 3.5 standard errors.


def test_a_run_starts_with_one_users_requests_and_meets_no_probe():
    users = np.arange(300) % 3
    pool, runs = met(TaskData(VECTORS, {"user": users}), 290, 12, **{"probes.every": 50, "probes.count": 10})
    starts = [set(users[run.steps[:90] // NUMBERS]) for run in runs]
    assert {len(start) for start in starts} == {1} and set.union(*starts) == {0, 1, 2}
    assert not np.isin([run.steps // NUMBERS for run in runs], pool.probes).any()


def test_generated_requests_are_new_and_as_similar_as_generated_types():
    pool, (run,) = met(TaskData(), 400, **{"tasks.count": 400})
    new = embeddings_of(pool, run.steps)
    assert (new @ new.T - np.eye(400)).max() < 0.99
    pairs = [np.vecdot(rows[::2], rows[1::2]) for rows in (new, pool.embeddings)]
    assert stats.ks_2samp(*pairs).pvalue > 1e-3 > stats.ks_2samp(pairs[0] + 0.05, pairs[1]).pvalue


def test_a_cell_gives_the_same_alone_as_beside_others_on_any_number_of_workers():
    keys = {"tasks.fresh": True, "steps": 300, "replicates": 5, "bank.capacity": 40}
    vary = {"retrieval.policy": ["scored", "consensus"], "bank.initial": [5, 30]}
    together = entrench.sweep(keys, vary=vary, jobs=2).isel(dict.fromkeys(vary, -1), drop=True)
    alone = entrench.run(keys | {key: values[-1] for key, values in vary.items()}, jobs=1)
    xr.testing.assert_equal(together, alone[list(together)].drop_vars("step", errors="ignore"))
    assert together["turnover"].isnull().all()


def test_memory_grows_with_the_requests_and_not_with_their_square(tmp_path):
    peaks = []
    for count in 100, 5_000, 50_000:  # The first compiles.
        np.save(tmp_path / "e.npy", np.random.default_rng(0).normal(size=(count, 32)).astype(np.float32))
        tracemalloc.start()
        entrench.run({"tasks": {"fresh": True, "embeddings": tmp_path / "e.npy"}, "steps": 50, "replicates": 1})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 11 * peaks[1]


def test_pauses_come_at_their_rate_and_length():
    keys = {"steps": 20_000, "write.rule": "never", "retrieval.steps_per_hour": 2}
    scenario = entrench.load_scenario(keys | {"clock": {"pause_hours": 30, "session_steps": 10}})
    hours = np.diff(advance(batch_of(scenario), logged=True).log.steps[0]["lag"]) / 2
    assert stats.binomtest(int((hours > 0).sum()), len(hours), 0.1).pvalue > 1e-3
    assert stats.kstest(hours[hours > 0], stats.expon(scale=30).cdf).pvalue > 1e-3


def test_a_pinned_entry_that_goes_stale_costs_success():
    keys = {"steps": 300, "retrieval.policy": "similarity", "tasks.count": 4, "agent.bias": -30}
    result = entrench.sweep(keys, vary={"bank.lifetime": [1e6, 20], "retrieval.ties": ["oldest", "newest"]})
    (lasting, _), (pinned, renewed) = result["success_rate"].mean("replicate").to_numpy()
    assert pinned == pytest.approx(0.5, abs=0.03)  # The skill alone; 3.7 standard errors of 3,840 steps.
    assert min(lasting, renewed) > pinned + 0.1


def test_logged_gaps_need_a_fit():
    with pytest.raises(entrench.InputError, match="log with times"):
        entrench.run(set={"clock.logged": True})
