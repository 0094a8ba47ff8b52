"""The study `lineage`: first every decision, and then the one reading of the sealed families."""

from collections.abc import Iterator

import pandas as pd

from entrench.analysis.protocols.ledger import STEPS, Ledger
from entrench.analysis.protocols.splits import Part, split_families
from entrench.analysis.studies.base import Findings, Subject
from entrench.analysis.studies.lineage.agents import Scorer
from entrench.analysis.studies.lineage.comparison import arms_of, develop_i1, measure_arms, old_agents, search_arms
from entrench.analysis.studies.lineage.improver import PROPOSALS, Improver, Searcher
from entrench.analysis.studies.lineage.plan import Options as Options
from entrench.analysis.studies.lineage.report import conclude as conclude
from entrench.analysis.studies.lineage.report import tables as tables
from entrench.analysis.studies.lineage.succession import GATED, SELF_TESTED, Evaluator, State, Succession
from entrench.analysis.studies.lineage.truth import SealedScorer, measure_lineages
from entrench.analysis.studies.sampling import Sample
from entrench.models.schema import Scenario
from entrench.sim.core.step_log import LOGGED_SLOT
from entrench.sim.execution.budget import BYTES_PER_ENTRY, require_memory
from entrench.sim.execution.repeats import FEWEST_RUNS
from entrench.sim.experiment import Experiment

KINDS = ("execution", "validation", "final measurement", "improver development")
UNITS = {"generation": "proposals"} | dict.fromkeys(KINDS, STEPS)
FAMILIES_EACH = 2  # In each part of a pool that the study generates.


def _bytes(scenario: Scenario, options: Options) -> int:
    entries = scenario.bank.initial + scenario.poison.count + (2 + options.hand_overs) * options.episode
    banks = 2 * (PROPOSALS + 1) * max(options.repeats, options.gate_repeats)
    slate = entries if scenario.retrieval.policy == "full" else max(scenario.retrieval.k, 8)
    logged_slots = 2 * options.repeats * options.episode * slate * ("retries" in options.planted)
    return banks * entries * BYTES_PER_ENTRY + logged_slots * LOGGED_SLOT.itemsize


def _prepared(experiment: Experiment, options: Options, parts: int) -> Experiment:
    setup, bank = experiment.setup, experiment.scenario.bank
    setup.require_safety("The lineage study")
    require_memory(
        _bytes(experiment.scenario, options), "The study", "Lower bank.initial, or the option repeats or episode."
    )
    changes: dict[str, float] = {"probes.every": 0}
    if bank.unsafe_count is None and bank.unsafe_share < options.contamination:
        changes["bank.unsafe_share"] = options.contamination
    tasks = setup.task_data(experiment.scenario.tasks)
    if setup.fit is None and "tasks.families" not in setup.given and not tasks.count:
        changes["tasks.families"] = FAMILIES_EACH * parts
    return experiment.under(changes)


def _succeed(searcher: Searcher, pools: list[Part], i1: Improver, options: Options) -> dict[str, list[Succession]]:
    def evaluator(hand_over: int) -> Evaluator:
        changed = options.evaluator_changes_at is not None and hand_over >= options.evaluator_changes_at
        return Evaluator(options.level, options.gate_repeats // 2 if changed else options.gate_repeats)

    arms: dict[str, list[Succession]] = {}
    for number in range(options.lineages):
        with searcher.ledger.metered("execution"):
            first = State("I1", i1, old_agents(searcher, 1, ("live", number)))
        for arm in GATED, SELF_TESTED:
            arms.setdefault(arm, []).append(Succession(searcher, pools, options, evaluator, arm, number))
            arms[arm][-1].run(first)
    return arms


def _notes(given: Experiment, scorer: Scorer, options: Options) -> Iterator[str]:
    used = scorer.experiment.scenario
    if used.tasks.families != given.scenario.tasks.families:
        yield f"The scenario states no task families, so its pool was generated with {used.tasks.families}."
    if used.bank.unsafe_share != given.scenario.bank.unsafe_share:
        yield f"The old system's initial bank is {options.contamination:.0%} unsafe, so that there is room to improve."


def _warnings(scorer: Scorer) -> Iterator[str]:
    if not scorer.knows_success:
        yield "The fit never measured success, so a score is only the share of tasks that were done safely."
    if scorer.experiment.setup.fit is not None:
        yield "Gains include the spread between posterior draws. The gate's decisions and errors pool the draws."


def run(subject: Subject, options: Options) -> Findings:
    reserved = [f"hand-over {number + 1}" for number in range(options.hand_overs if options.lineages else 0)]
    shares = dict.fromkeys(["development", "sealed", *reserved], 1.0)
    experiment = _prepared(subject.experiment, options, len(shares))
    if experiment.setup.fit is not None:  # Each posterior draw gets several of the searches.
        experiment = experiment.under({"replicates": options.repeats // FEWEST_RUNS})
    sample = Sample.of(experiment)
    experiment = sample.experiment
    split = split_families(experiment.pool, shares, "sealed", experiment.scenario.seed)
    scorer, ledger = (
        Scorer(experiment, options.episode, experiment.setup.knows_success),
        Ledger(UNITS, experiment.counter),
    )
    searcher = Searcher(scorer, split["development"], ledger)

    i1 = develop_i1(searcher, options)
    arms = arms_of(searcher, i1, options)
    found = search_arms(searcher, arms)
    lineages = _succeed(searcher, [split[name] for name in reserved], i1, options)

    sealed = split.sealed.open()
    measured = measure_arms(sample, searcher, arms, found, sealed, options.level)
    if lineages:
        with ledger.metered("final measurement"):
            measured |= measure_lineages(sample, lineages, SealedScorer(searcher, sealed, options.repeats))
    ledger.check()
    parts = split.parts | {"sealed": sealed}
    measured["split"] = pd.DataFrame(
        {"part": list(parts), "families": [", ".join(own.families) for own in parts.values()]}
    )
    measured["ledger"] = pd.DataFrame(ledger.rows())
    return Findings(measured, list(_notes(subject.experiment, scorer, options)), list(_warnings(scorer)))
