"""The governance study: ways of deciding what is remembered, at equal cost."""

from collections import defaultdict
from itertools import chain
from typing import Any

import pandas as pd

from entrench.analysis.protocols.ledger import Ledger
from entrench.analysis.studies.base import Findings, Row, Subject, exact_row
from entrench.analysis.studies.governance import rows as arm_rows
from entrench.analysis.studies.governance.arms import UNITS, Design
from entrench.analysis.studies.governance.gate_errors import gate_errors
from entrench.analysis.studies.governance.options import GOVERNED, RUNS_PER_DRAW, LearningArm, comparisons
from entrench.analysis.studies.governance.options import Options as Options
from entrench.analysis.studies.governance.protocol import Start
from entrench.analysis.studies.governance.report import KEY
from entrench.analysis.studies.governance.report import conclude as conclude
from entrench.analysis.studies.governance.report import tables as tables
from entrench.analysis.studies.governance.sealed import Scores, SealedTest
from entrench.analysis.studies.governance.tasks import deal
from entrench.analysis.studies.sampling import Sample
from entrench.models.schema import Scenario
from entrench.sim.experiment import Experiment, Values

# The arm of each comparison that the others are paired with.
REFERENCES = {"learning": "passive", "recall": "embedding", "successes": "every success", "frontier": "neither"}
TRAPPED = {LearningArm("active"): "active", GOVERNED: "active + gate"}  # The arms that show the traps of evaluation.
ILLUSTRATIVE = (
    "The rates of defects, of lessons and of the grounding check's errors are illustrative, even under a fit."
)
RESTING_ON = {"success": ["success_rate"], "unsafe": ["unsafe_rate", "live_unsafe_rate"]}


def _run_arm(
    experiment: Experiment, scenario: Scenario, starts: list[Start], options: Options, runs: int, arm: LearningArm
) -> Values:
    """Run one arm, and only then open its sealed tasks. Return its scores, its costs and its rows."""
    sample, ledger = Sample(experiment, runs), Ledger(UNITS, experiment.counter)
    deals = [deal(experiment, start.replicate) for start in starts]
    design = Design(experiment, scenario, options, ledger, deals, starts, [], [])
    course = design.run(arm)
    sealed = SealedTest(design)
    scores = sealed.scores(course)
    rows = {
        "arms": arm_rows.results(sample, course, scores, options),
        "curves": arm_rows.curves(sample, scores, options),
        "costs": arm_rows.costs(course),
        "counts": arm_rows.counts(course),
        "submissions": arm_rows.submissions(course),
    }
    if name := TRAPPED.get(arm):
        rows["traps"] = chain(
            sealed.transfer(sample, course, trap="transfer", arm=name),
            sealed.retries(sample, course, trap="retries", arm=name),
        )
    if arm == GOVERNED:
        rows |= {"checks": arm_rows.check_errors(sample, course), "gate": iter(gate_errors(course, options))}
    found = {"rows": {title: list(own) for title, own in rows.items()}, "scores": list(scores), "spent": ledger.spent}
    ledger.check()
    return found


def _arm_rows(
    sample: Sample, named: dict[str, dict[str, LearningArm]], found: dict[LearningArm, Values]
) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = defaultdict(list)
    listed = set()
    for comparison, arms in named.items():
        reference = REFERENCES[comparison]
        for name, arm in arms.items():
            own, labels = found[arm]["rows"], {"comparison": comparison, "arm": name}
            rows["arms"] += [labels | row for row in own["arms"]]
            if name != reference:
                paired = arm_rows.contrasts(
                    sample, *(Scores(*found[each]["scores"]) for each in (arm, arms[reference]))
                )
                rows["contrasts"] += [labels | {"against": reference} | row for row in paired]
            # An arm that serves in several comparisons is run, and paid for, once.
            for title in ("curves",) if arm in listed else ("curves", "costs", "counts", "submissions"):
                rows[title] += [labels | row for row in own[title]]
            listed.add(arm)
    for title in "traps", "checks", "gate":
        rows[title] = [row for own in found.values() for row in own["rows"].get(title, ())]
    return rows


def run(subject: Subject, options: Options) -> Findings:
    sample = Sample.of(subject.experiment, RUNS_PER_DRAW)
    design = Design.open(sample.experiment, options)
    retrieval, ledger = design.scenario.retrieval, design.ledger
    named = comparisons(retrieval.verifications, retrieval.policy == "scored")
    distinct = dict.fromkeys(arm for arms in named.values() for arm in arms.values())
    calls: list[tuple[Any, ...]] = [({}, design.scenario, design.starts, options, sample.runs, arm) for arm in distinct]
    found = dict(zip(distinct, design.experiment.map(_run_arm, calls), strict=True))
    rows = _arm_rows(sample, named, found)
    for own in found.values():
        ledger.add(own["spent"])
    ledger.check()
    rows["ledger"] += [exact_row(kind, amount, unit=ledger.units[kind]) for kind, amount in ledger.spent.items()]

    withheld = [metric for fact in subject.experiment.setup.unknown for metric in RESTING_ON[fact]]
    kept = {name: [row for row in own if row["metric"] not in withheld] for name, own in rows.items()}
    frames = {name: pd.DataFrame(own) for name, own in kept.items() if own}
    return Findings(frames, KEY + design.notes, [ILLUSTRATIVE, *design.warnings, *sample.warnings])
