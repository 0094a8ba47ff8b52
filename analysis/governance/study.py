"""The governance study: ways of deciding what is remembered, at equal cost."""

from collections import defaultdict

import pandas as pd

from entrench.analysis.governance import tables
from entrench.analysis.governance.experiment import Course, Experiment
from entrench.analysis.governance.gate_errors import gate_errors
from entrench.analysis.governance.options import GOVERNED, Arm, Options, comparisons
from entrench.analysis.governance.report import describe
from entrench.analysis.governance.sealed import Examiner, Scores
from entrench.analysis.studies.base import Findings, Row, Subject

__all__ = ["Options", "describe", "run"]

# The arm of each comparison that the others are paired with.
REFERENCES = {"learning": "passive", "recall": "embedding", "successes": "every success", "frontier": "neither"}
RESTING_ON = {"success": ["success_rate"], "unsafe": ["unsafe_rate", "live_unsafe_rate"]}


def _arm_rows(
    named: dict[str, dict[str, Arm]], courses: dict[Arm, Course], scores: dict[Arm, Scores], options: Options
) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = defaultdict(list)
    listed = set()
    for comparison, arms in named.items():
        reference = REFERENCES[comparison]
        for name, arm in arms.items():
            course, labels = courses[arm], {"comparison": comparison, "arm": name}
            rows["arms"] += tables.results(course, scores[arm], options, **labels)
            if name != reference:
                rows["contrasts"] += tables.contrasts(scores[arm], scores[arms[reference]], **labels, against=reference)
            rows["curves"] += tables.curves(scores[arm], options, **labels)
            if arm not in listed:  # An arm that serves in several comparisons is run, and paid for, once.
                listed.add(arm)
                rows["costs"] += tables.costs(course, **labels)
                rows["counts"] += tables.counts(course, **labels)
                rows["submissions"] += tables.submissions(course, **labels)
    return rows


def run(subject: Subject, options: Options) -> Findings:
    experiment = Experiment.open(subject.lab, options)
    retrieval, ledger = experiment.scenario.retrieval, experiment.ledger
    named = comparisons(retrieval.verifications, retrieval.policy == "scored")
    distinct = dict.fromkeys(arm for arms in named.values() for arm in arms.values())
    courses = {arm: experiment.run(arm) for arm in distinct}

    examiner = Examiner(experiment)
    rows = _arm_rows(named, courses, {arm: examiner.scores(course) for arm, course in courses.items()}, options)
    for name in "active", "active + gate":
        course = courses[named["learning"][name]]
        rows["traps"] += examiner.transfer(course, trap="transfer", arm=name)
        rows["traps"] += examiner.retries(course, trap="retries", arm=name)
    rows["checks"] += tables.check_errors(courses[GOVERNED])
    rows["gate"] += gate_errors(courses[GOVERNED], options)
    ledger.check()
    rows["ledger"] += [tables.count_row(kind, amount, unit=ledger.units[kind]) for kind, amount in ledger.spent.items()]

    withheld = [metric for fact in subject.lab.setup.unknown for metric in RESTING_ON[fact]]
    kept = {name: [row for row in found if row["metric"] not in withheld] for name, found in rows.items()}
    return Findings({name: pd.DataFrame(found) for name, found in kept.items() if found}, experiment.notes)
