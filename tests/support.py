"""What several test files share."""

from pathlib import Path

import numpy as np
from scipy import stats

from entrench.models.draws import DRAW
from entrench.models.pool import build_pool
from entrench.models.records import settings_of
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import Batch
from entrench.sim.core.tape import Tape
from entrench.sim.core.world import world_of

ROOT = Path(__file__).parents[1]


def batch_of(scenario, pool=None, replicates=1, branch=0):
    pool = pool or build_pool(scenario.tasks, TaskData(), scenario.probes)
    tape = Tape(scenario.seed, range(replicates), DRAW, branch)
    settings = settings_of(scenario).repeat(replicates)
    return Batch(settings, world_of(pool), tape, np.arange(replicates), pool.traits[None], pool)


def fits(counts, probabilities, alpha=1e-3):
    """Chi-squared test of integer counts against their law, with neighbours pooled until 20 are expected."""
    expected = np.asarray(probabilities) * len(counts)
    observed = np.bincount(counts, minlength=len(expected))
    bins = np.unique(np.minimum(np.cumsum(expected) - expected / 2, len(counts) - 21) // 20, return_inverse=True)[1]
    return stats.chisquare(np.bincount(bins, observed), np.bincount(bins, expected)).pvalue > alpha


def slates(trace):
    ids = trace.entries["id"].to_numpy()[trace.slots["entry"]]
    return [ids[trace.slots["step"] == row].tolist() for row in range(len(trace.steps))]
