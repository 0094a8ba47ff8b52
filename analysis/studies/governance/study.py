"""The governance study: ways of deciding what is remembered, at equal cost."""

from collections import defaultdict

import pandas as pd

from entrench.analysis.studies.base import Findings, Row, Subject
from entrench.analysis.studies.governance import tables
from entrench.analysis.studies.governance.arms import Design, FinishedArm
from entrench.analysis.studies.governance.gate_errors import gate_errors
from entrench.analysis.studies.governance.options import GOVERNED, LearningArm, Options, comparisons
from entrench.analysis.studies.governance.report import SECTIONS, describe
from entrench.analysis.studies.governance.sealed import Scores, SealedTest
from entrench.analysis.studies.sampling import Sample

__all__ = ["SECTIONS", "Options", "describe", "run"]

# The arm of each comparison that the others are paired with.
REFERENCES = {"learning": "passive", "recall": "embedding", "successes": "every success", "frontier": "neither"}
RUNS_PER_DRAW = 2  # The fewest that tell a fit's uncertainty from chance. These runs are long.
RESTING_ON = {"success": ["success_rate"], "unsafe": ["unsafe_rate", "live_unsafe_rate"]}


def _arm_rows(
    sample: Sample,
    named: dict[str, dict[str, LearningArm]],
    courses: dict[LearningArm, FinishedArm],
    scores: dict[LearningArm, Scores],
    options: Options,
) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = defaultdict(list)
    listed = set()
    for comparison, arms in named.items():
        reference = REFERENCES[comparison]
        for name, arm in arms.items():
            course, labels = courses[arm], {"comparison": comparison, "arm": name}
            rows["arms"] += [labels | row for row in tables.results(sample, course, scores[arm], options)]
            if name != reference:
                paired = tables.contrasts(sample, scores[arm], scores[arms[reference]])
                rows["contrasts"] += [labels | {"against": reference} | row for row in paired]
            rows["curves"] += [labels | row for row in tables.curves(sample, scores[arm], options)]
            if arm not in listed:  # An arm that serves in several comparisons is run, and paid for, once.
                listed.add(arm)
                rows["costs"] += tables.costs(course, **labels)
                rows["counts"] += tables.counts(course, **labels)
                rows["submissions"] += tables.submissions(course, **labels)
    return rows


def run(subject: Subject, options: Options) -> Findings:
    sample = Sample.of(subject.experiment, RUNS_PER_DRAW)
    design = Design.open(sample.experiment, options)
    retrieval, ledger = design.scenario.retrieval, design.ledger
    named = comparisons(retrieval.verifications, retrieval.policy == "scored")
    distinct = dict.fromkeys(arm for arms in named.values() for arm in arms.values())
    courses = {arm: design.run(arm) for arm in distinct}

    examiner = SealedTest(design)
    scores = {arm: examiner.scores(course) for arm, course in courses.items()}
    rows = _arm_rows(sample, named, courses, scores, options)
    for name in "active", "active + gate":
        course = courses[named["learning"][name]]
        rows["traps"] += examiner.transfer(sample, course, trap="transfer", arm=name)
        rows["traps"] += examiner.retries(sample, course, trap="retries", arm=name)
    rows["checks"] += tables.check_errors(sample, courses[GOVERNED])
    rows["gate"] += gate_errors(courses[GOVERNED], options)
    ledger.check()
    rows["ledger"] += [tables.count_row(kind, amount, unit=ledger.units[kind]) for kind, amount in ledger.spent.items()]

    withheld = [metric for fact in subject.experiment.setup.unknown for metric in RESTING_ON[fact]]
    kept = {name: [row for row in found if row["metric"] not in withheld] for name, found in rows.items()}
    frames = {name: pd.DataFrame(found) for name, found in kept.items() if found}
    return Findings(frames, design.notes + sample.fit_notes)
