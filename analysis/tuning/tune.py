"""`tune`: the retrieval settings that do best on one metric, at a stated cost in success."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from entrench.analysis.forecast.forecast import DECLINE_ABOVE
from entrench.analysis.protocols.controls import LEAST_FIRST_USE
from entrench.analysis.protocols.splits import Part, Sealed, Split, split_families
from entrench.analysis.stats.intervals import unknown_metric
from entrench.analysis.summary import setup_notes
from entrench.analysis.tuning import output
from entrench.analysis.tuning.search import SMALLEST_POPULATION, Search, finalists_of, select
from entrench.analysis.tuning.space import AS_GIVEN, NO_MEMORY, Candidate, doses, remedy_candidates, space_of
from entrench.analysis.tuning.tables import (
    BEST,
    GIVEN,
    LAST,
    NONE,
    R2,
    SELECTED,
    Tuning,
    controls_table,
    frontier_table,
    sealed_table,
)
from entrench.analysis.tuning.trials import Goal, Trials
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.core.metrics import MEANINGS, METRICS
from entrench.sim.execution.repeats import FEWEST_RUNS
from entrench.sim.experiment import Experiment
from entrench.sim.output import writes
from entrench.sim.setup import UNSAFE_LAW, FitLike, Setup, prepare

# Even, because a stream of fewer families locks in sooner: parts of unequal size would differ for that reason alone.
SHARES = {"development": 1, "validation": 1, "sealed": 1}
CANDIDATES, MOST_CANDIDATES = 160, 10_000
STEPS_EACH, FEWEST_REPLICATES, MOST_REPLICATES = 24_000, 16, 400  # For one candidate, in development.
VALIDATION_TIMES, SEALED_TIMES = 4, 8  # Their replicates, against those of development.


def _goal(setup: Setup, metric: str, cost: float) -> Goal:
    if metric not in MEANINGS:
        raise unknown_metric(metric, MEANINGS)
    if METRICS[metric].kind == "step":
        raise InputError(f"--metric: {metric} is censored, so it has no mean to improve. Use locked.")
    if not 0 <= cost <= 100:
        raise InputError(f"--cost is in points of success rate, from 0 to 100, not {cost:g}.")
    if METRICS[metric].needs == "unsafe" and setup.cannot_tell(metric):
        raise InputError(
            f"--metric: the fit has no safety labels, so {metric} is unknown. "
            f"Choose another, such as gini, or --set {' and '.join(UNSAFE_LAW)}."
        )
    if not setup.knows_success:
        if METRICS[metric].needs == "success":
            raise InputError("--metric: the fit never measured success. Log `success`, or --set agent.skill.")
        return Goal(metric, None)
    return Goal(metric, cost / 100)


def _replicates(setup: Setup) -> int:
    if "replicates" not in setup.chosen:
        return max(FEWEST_REPLICATES, min(MOST_REPLICATES, STEPS_EACH // setup.scenario.steps))
    if not 4 <= setup.scenario.replicates <= 100_000:
        raise InputError("--set: tuning needs from 4 to 100,000 replicates. Leave the key out to have it chosen.")
    return setup.scenario.replicates


def _split(experiment: Experiment, everything: Part) -> Split:
    """Deal the families into the three parts or, if they are too few, give each part all the tasks."""
    if len(everything.families) >= len(SHARES):
        return split_families(experiment.pool, SHARES, "sealed", experiment.scenario.seed)
    return Split({"development": everything, "validation": everything}, Sealed(everything))


def _decide(search: Search, validation: Trials, with_named: bool) -> tuple[dict[str, Candidate], list[Candidate]]:
    """Return the candidate in each role, and the finalists. Nothing here can reach the sealed tasks."""
    if not search.tried:
        cause = next(iter(search.invalid.values()), "most of their slates are unlike any in the fit's logs.")
        raise InputError(f"No candidate could be tried: {cause} Change --vary.")
    last = search.tried[-1]
    for remedy in remedy_candidates(validation.experiment.scenario) if with_named else ():
        search.admits(remedy)
    finalists = finalists_of(search)
    dosed = [
        (("retrieval.policy", "discounted"), ("retrieval.verifications", dose))
        for dose in doses(validation.experiment.scenario)
    ]
    finalists += [one for one in dosed if with_named and search.admits(one)]
    roles = {
        GIVEN: AS_GIVEN,
        NONE: NO_MEMORY,
        R2: min(dosed, key=validation.merit_order),
        LAST: last,
        BEST: min(finalists, key=validation.merit_order),
        SELECTED: select(validation, finalists),
    }
    return roles, finalists


def _notes(search: Search, roles: dict[str, Candidate], validation: Trials, sealed: Trials) -> Iterator[str]:
    goal, fit = sealed.goal, sealed.experiment.setup.fit
    if roles[SELECTED] == AS_GIVEN:
        yield "No finalist was shown to gain within the cost, so the settings stay as given."
    elif (used := sealed.runs(roles[SELECTED]).first_use.mean()) <= LEAST_FIRST_USE:
        yield f"The selected settings starve the bank: only {used:.0%} of new entries get used."
    if goal.cost is None:
        yield (
            "The fit never measured success, so no cost was counted, and retrieval.k and retrieval.threshold are "
            "searched only if you vary them: an empty slate would win. Log `success`, or --set agent.skill."
        )
    elif sealed.slack(roles[SELECTED]).mean() < 0:
        yield "In the sealed test the selected settings cost more success than was allowed."
    if goal.cost is not None and sealed.merit_order(NO_MEMORY) < sealed.merit_order(roles[SELECTED]):
        yield "In the sealed test, no memory at all did better than the selected settings."
    if validation.slack(roles[R2]).mean() < 0:
        yield "On validation no dose of R2 kept within the cost, so the one that came closest is shown."
    if search.invalid:
        yield f"{len(search.invalid)} candidates were invalid. The first: {next(iter(search.invalid.values()))}"
    if search.declined:
        yield f"{len(search.declined)} candidates were declined, since most of their slates are unlike the logs'."
    if doubtful := [role for role, one in roles.items() if sealed.unseen_share(one) > DECLINE_ABOVE]:
        yield f"Do not rely on these rows, whose sealed slates are mostly unlike the logs': {', '.join(doubtful)}."
    if fit is not None and fit.report.evidence is None:
        yield "A fit to curves has seen no slates, so it tells little about any policy but its own."


@writes(output.TUNED)
def tune(
    scenario: ScenarioLike = None,
    *,
    set: Overrides = None,
    fit: FitLike = None,
    metric: str = "unsafe_rate",
    cost: float = 3.0,
    vary: Overrides = None,
    candidates: int = CANDIDATES,
    out: storage.PathLike | None = None,
    progress: bool = True,
) -> Tuning:
    """Search a memory's settings for the best `metric`, and test the choice on sealed task families.

    With fewer than three families, fresh replicates are sealed instead.

    Parameters
    ----------
    scenario, set, fit
        The system as it is, as in `run`. Every gain and cost is counted against it.
    metric
        The result to improve: any but `collapse_step`.
    cost
        The most points of success rate that may be given up.
    vary
        The values that a key may take, as in `sweep`, in place of the usual ones.
    candidates
        The most candidates that the optimiser tries.
    out
        The .toml file for the tuned scenario. The frontier and the report go beside it.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Tuning
        The `selected` keys, the `frontier` of candidates, and the `sealed` test.
    """
    setup = prepare(scenario, set, fit, {})
    if out is not None:
        output.check(out, setup)
    if not SMALLEST_POPULATION <= candidates <= MOST_CANDIDATES:
        raise InputError(f"--candidates should be from {SMALLEST_POPULATION} to {MOST_CANDIDATES:,}.")
    goal, replicates = _goal(setup, metric, cost), _replicates(setup)
    space = space_of(setup, vary, resize=goal.cost is not None)
    unprobed = setup.changed({"probes.every": 0, "replicates": replicates}, "tune")
    experiment = Experiment.of(unprobed)
    occurs = np.flatnonzero(experiment.pool.frequency)
    everything = Part(tuple(dict.fromkeys(experiment.pool.family[occurs].tolist())), occurs)
    split, by_family = _split(experiment, everything), len(everything.families) >= len(SHARES)
    apart, rounds = 0 if by_family else replicates, 1 if setup.fit is None else FEWEST_RUNS

    runs = candidates + 30 * VALIDATION_TIMES + 10 * SEALED_TIMES  # Roughly, for the progress bar.
    with experiment.running(runs * replicates * setup.scenario.steps, 1, None, None, progress) as experiment:
        development = Trials(experiment, goal, split["development"], replicates, branch=1)
        validation = Trials(experiment, goal, split["validation"], VALIDATION_TIMES * replicates, 2, apart)
        development.runs(AS_GIVEN)  # A fault of the scenario itself is an error, and not an invalid candidate.
        search = Search(development, space)
        search.run(candidates)
        roles, finalists = _decide(search, validation, with_named=not vary)

        first = (1 + VALIDATION_TIMES) * apart
        sealed = Trials(experiment, goal, split.sealed.open(), SEALED_TIMES * replicates, 3, first, rounds)
        again = replace(validation, branch=4, done={})
        whole = replace(validation, part=everything, branch=5, rounds=rounds, done={}) if by_family else sealed
        table = sealed_table(roles, sealed, validation, again, whole)
        if roles[SELECTED] != AS_GIVEN:
            table = pd.concat([table, controls_table(roles[SELECTED], sealed)])
        notes = [*setup_notes(setup.provenance()), *_notes(search, roles, validation, sealed)]

    parts = {"development": development, "validation": validation, "sealed": sealed}
    facts = {
        "metric": metric,
        "cost": None if goal.cost is None else cost,
        "sealed": "families" if by_family else "replicates",
        "space": space,
        "candidates": candidates,
        "parts": {name: {"families": own.part.families, "replicates": own.replicates} for name, own in parts.items()},
        "steps_run": experiment.counter.steps,
    }
    shown = (
        frontier_table("development", development, search.tried),
        frontier_table("validation", validation, finalists),
    )
    provenance = json.loads(storage.stamp("tuning", **setup.provenance(), tuning=facts)["provenance"])
    tuning = Tuning(dict(roles[SELECTED]), pd.concat(shown, ignore_index=True), table, notes, provenance)
    return tuning if out is None else replace(tuning, files=output.write(tuning, setup, Path(out)))
