"""Running a plan in waves: some replicates of every cell, or some probes, which are stepped together.

A wave is no larger than the calls that are left can finish, so that stopping at the cap leaves whole runs, and as
many in every cell.
"""

from contextlib import ExitStack
from itertools import islice, product
from typing import TypeAlias

from entrench.models.pool import Pool
from entrench.sim.recording.agent import Agent
from entrench.sim.recording.design import Probe, design_probes
from entrench.sim.recording.files import Draft
from entrench.sim.recording.loop import ClosedLoop
from entrench.sim.recording.plan import Plan
from entrench.sim.recording.runs import run_together

MOST_AT_ONCE = 64

# By cell and replicate, `ClosedLoop.outcomes`.
Outcomes: TypeAlias = dict[tuple[int, int], list[tuple[float, float, float]]]


def _wave_size(agent: Agent, turns_each: int, runs_each: int) -> int:
    calls = 1 + agent.task_set.has_filing + bool(agent.rater) + bool(agent.verifier)
    return max(1, min(MOST_AT_ONCE // runs_each, agent.replies.calls_left // (calls * turns_each * runs_each)))


def _run_probes(plan: Plan, pool: Pool, agent: Agent, draft: Draft) -> None:
    scenario, begun = plan.scenario, agent.replies.reach().get("--design", 0)
    designed = (
        plan.chosen.probes if plan.chosen else design_probes(pool, scenario.retrieval.k, scenario.seed, plan.probes)
    )
    probes = (Probe(agent, number, *probe) for number, probe in enumerate(designed))
    with draft.open_run("designed", plan.condition, {}) as log:
        while wave := list(islice(probes, _wave_size(agent, 1, 1))):
            if not agent.replies.calls_left and wave[0].number >= begun:
                return
            run_together([probe.run() for probe in wave], agent.answer)
            for probe in wave:
                if probe.ended:
                    probe.write(log)


def _run_loops(plan: Plan, pool: Pool, agent: Agent, draft: Draft) -> Outcomes:
    outcomes: Outcomes = {}
    replicates, begun = iter(range(plan.scenario.replicates)), agent.replies.reach().get("replicates", 0)
    while wave := list(islice(replicates, _wave_size(agent, plan.turns_per_run, len(plan.cells)))):
        # When `steps` has been raised, later runs have replies that still belong in the trace.
        if not agent.replies.calls_left and wave[0] >= max(begun, 1):
            break
        with ExitStack() as logs:
            loops = {}
            for replicate, (number, cell) in product(wave, enumerate(plan.cells)):
                name = f"{replicate} of cell {number}" if plan.axes else str(replicate)
                log = logs.enter_context(draft.open_run(name, cell.condition, cell.header))
                loops[number, replicate] = ClosedLoop(agent, cell.scenario, pool, replicate, name, log)
            run_together([loop.run() for loop in loops.values()], agent.answer)
        outcomes |= {place: loop.outcomes for place, loop in loops.items()}
    return outcomes


def run_plan(plan: Plan, pool: Pool, agent: Agent, draft: Draft) -> Outcomes:
    """Log as much of a plan as the stored replies and the cap allow, and return the closed loops' outcomes."""
    if not plan.probes:
        return _run_loops(plan, pool, agent, draft)
    _run_probes(plan, pool, agent, draft)
    return {}
