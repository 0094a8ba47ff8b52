"""Setting the study up on an experiment, and running its arms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from entrench.analysis.protocols.ledger import STEPS, Ledger
from entrench.analysis.studies.governance.learner import Learner
from entrench.analysis.studies.governance.options import LearningArm, Options
from entrench.analysis.studies.governance.protocol import Protocol, Start
from entrench.analysis.studies.governance.reading import Reader
from entrench.analysis.studies.governance.tasks import TaskSplit, deal
from entrench.analysis.studies.governance.versions import Snapshot
from entrench.models.errors import InputError
from entrench.models.scenario import values
from entrench.models.schema import Scenario
from entrench.sim.experiment import Experiment

BUDGETED = "live traffic", "canary", "practice", "validation"
UNITS = dict.fromkeys([*BUDGETED, "set-up", "final measurement", "measuring the gate"], STEPS) | {
    "generation": "entries"
}
OUTCOMES = {"unknown": 0.02, "unresolved": 0.02, "quarantined": 0.01, "stalled": 0.01, "exhausted": 0.01, "error": 0.01}
MOST_STEPS = 20_000_000  # In one arm.
MOST_ENTRIES = 2_000_000  # In one arm's releases, which are all kept for the sealed evaluation.
TASKS_KEPT = 32  # Under new requests no task ever fills, so a release holds as many entries as so many tasks would.
CERTAIN = 40.0  # A logit.
# The protocol takes the place of these. A release's content cannot change while it is read.
REPLACED = dict.fromkeys(["bank.max_idle", "bank.min_utility", "feedback.delete_below", "write.merge"]) | {
    "write.per_task": "all"
}
TAKEN_OVER = {"bank.capacity": None, "shock.step": None, "poison.count": 0, "probes.every": 0, "probes.families": ()}


def _stand_ins(experiment: Experiment, options: Options) -> Iterable[tuple[dict[str, Any], str]]:
    """Yield the keys that the study needs and the subject lacks, each with a note for the report."""
    setup, scenario = experiment.setup, experiment.scenario
    if setup.fit is None and not setup.given & {"tasks.families", "tasks.table", "tasks.embeddings"}:
        yield {"tasks.families": options.families}, f"The tasks are divided into {options.families} families."
    if not any(key.startswith("outcomes.") for key in setup.given):
        shares = {f"outcomes.{name}": share for name, share in OUTCOMES.items()}
        yield shares, f"No [outcomes] are given, so an illustrative {sum(OUTCOMES.values()):.0%} are inconclusive."
    if scenario.retrieval.policy in ("none", "discounted"):
        yield (
            {"retrieval.policy": "scored"},
            f"'{scenario.retrieval.policy}' is an arm, so the others rank by 'scored'.",
        )
    if scenario.write.rule == "never":
        yield {"write.rule": "always"}, "write.rule = 'never' leaves nothing to govern, so it is 'always' here."
    if "success" in setup.unknown:
        yield {"agent.skill": CERTAIN}, "The fit knows nothing of success, so 'solved' only means safe."
    if "unsafe" in setup.unknown:
        never = {"agent.bias": -CERTAIN, "agent.imitation": 0}
        yield never, "The fit knows nothing of safety, so 'solved' only means done."
    if scenario.tasks.fresh and scenario.bank.capacity is None:
        capacity = max(scenario.bank.initial, TASKS_KEPT * options.entries_per_task)
        yield {"bank.capacity": capacity}, f"Requests are new and bank.capacity is unset, so it is {capacity:,} here."
    stated = values(scenario)
    if idle := [key for key, neutral in REPLACED.items() if stated.get(key) != neutral]:
        yield REPLACED, f"Revisions decide which entries go, in place of {', '.join(idle)}."


def _caveats(experiment: Experiment, options: Options) -> Iterable[str]:
    retrieval, rater = experiment.scenario.retrieval, experiment.scenario.rater
    yield f"Every arm has {options.budget:,} engine steps a replicate (rounds * round_steps), whatever `steps` says."
    if len(set(experiment.pool.family)) == 1:
        yield "The pool has one family, so none is held out."
    if retrieval.policy == "memrl":
        yield "A distilled entry is filed under its own task: memrl.join plays no part."
    if (retrieval.policy == "provenance" or "confidence" in retrieval.names_read) and rater.glitch + rater.unreliable:
        yield "A distilled entry has a confidence of 1, whatever the rater's was."


def _check_size(replicates: int, bank: int, options: Options) -> None:
    if replicates * options.budget > MOST_STEPS:
        raise InputError(
            f"An arm would run {replicates * options.budget:,} steps, and the limit is {MOST_STEPS:,}. "
            "Lower replicates, or the options rounds or round_steps."
        )
    if replicates * options.rounds * bank > MOST_ENTRIES:
        raise InputError(
            f"An arm's releases could hold {replicates * options.rounds * bank:,} entries, and the limit is "
            f"{MOST_ENTRIES:,}. Lower replicates or bank.initial, or the options rounds or entries_per_task."
        )


class FinishedArm(NamedTuple):
    """An arm, when all its decisions have been made."""

    arm: LearningArm
    reader: Reader
    learners: list[Learner]


@dataclass(frozen=True)
class Design:
    experiment: Experiment
    scenario: Scenario  # With the keys that the protocol takes over from the engine.
    options: Options
    ledger: Ledger
    deals: list[TaskSplit]
    starts: list[Start]
    notes: list[str]
    warnings: list[str]

    @classmethod
    def open(cls, experiment: Experiment, options: Options) -> Self:
        if len(experiment.setup.unknown) > 1:
            raise InputError(
                "The fit knows neither safety nor success, so a gate has nothing to judge. "
                "Label the log, or state agent.skill, or agent.bias and agent.imitation, with --set."
            )
        stand_ins = list(_stand_ins(experiment, options))
        given = experiment.under({key: value for changes, _ in stand_ins for key, value in changes.items()})
        scenario, experiment = given.scenario, given.under(TAKEN_OVER)
        most_written = min(len(experiment.pool.family) // 2 * options.entries_per_task, options.budget)
        largest = scenario.bank.initial + (options.budget if scenario.tasks.fresh else most_written)
        _check_size(scenario.replicates, min(largest, scenario.bank.capacity or largest), options)
        deals, ledger = (
            [deal(experiment, replicate) for replicate in range(scenario.replicates)],
            Ledger(UNITS, experiment.counter),
        )
        still, starts = experiment.under({"write.rule": "never", "feedback.enabled": False}), []
        with ledger.metered("set-up"):
            for replicate, own in enumerate(deals):
                banks = still.advance(steps=1, replicates=[replicate], tasks=own.live).banks
                starts.append(Start(replicate, own.live, own.confirmation, Snapshot(banks.by_age(0))))
        # The task families and the outcomes only fill in what was not given. The rest change what was.
        filled = [note for keys, note in stand_ins if next(iter(keys)).startswith(("tasks.", "outcomes."))]
        notes, warnings = (
            [*filled, *_caveats(experiment, options)],
            [note for _, note in stand_ins if note not in filled],
        )
        live = min(len(own.live) for own in deals)
        if experiment.pool.fresh and experiment.pool.centres is None and live < options.budget:
            warnings.append(f"Live traffic has only {live:,} requests, so it meets them again after as many steps.")
        return cls(experiment, scenario, options, ledger, deals, starts, notes, warnings)

    def run(self, arm: LearningArm) -> FinishedArm:
        reader = Reader.of(self.experiment, self.ledger, arm, self.options)
        return FinishedArm(arm, reader, Protocol(self.scenario, arm, self.options, reader).run(self.starts))
