"""The gate's error rates at full size. Run: python validation/governance.py

It exits with 1 if, under the default verifier, a useless candidate passes significantly more often than the level.
"""

import sys

import pandas as pd
from scipy.stats import binomtest

from entrench.analysis.report import shown
from entrench.analysis.studies.base import estimate_of, select
from entrench.analysis.studies.governance.arms import Design
from entrench.analysis.studies.governance.confirmation import Contenders
from entrench.analysis.studies.governance.gate_errors import real_candidates, useless_candidates
from entrench.analysis.studies.governance.options import GOVERNED, Options
from entrench.sim.experiment import Experiment

OPTIONS = Options()
REPLICATES, COPIES = 128, 2048
ALPHA = 0.01


def errors(keys, copies):
    course = Design.open(Experiment.open(set={"replicates": REPLICATES} | keys), OPTIONS).run(GOVERNED)
    rows = list(real_candidates(course, OPTIONS))
    if copies:
        # Each release serves in several cases, each with the draws of a replicate of its own.
        learners = course.learners * (copies // REPLICATES)
        cases = [
            Contenders(row, each.deployment.memory, each.deployment.memory, each.confirmation)
            for row, each in enumerate(learners)
        ]
        rows += useless_candidates(course.reader, cases, OPTIONS)
    return pd.DataFrame(rows)


def show(title, rows):
    cells = rows.assign(cell=[shown(estimate_of(row), ".3f") for row in rows.to_dict("records")])
    print(title, cells.pivot(index="tasks", columns="metric", values="cell").to_string(), sep="\n")
    print("Cases:", rows.groupby("metric")["cases"].first().to_dict(), end="\n\n")


def main():
    rows = errors({}, COPIES)
    show("The default verifier", rows)
    show("A verifier that only echoes the rater", errors({"verifier.dependence": 1}, 0))
    claims = pd.concat([select(rows, metric=metric) for metric in ("false_accept", "copy_accepted")])
    smallest = min(
        binomtest(round(row.value * row.cases), row.cases, OPTIONS.level, "greater").pvalue
        for row in claims.itertuples()
    )
    print(f"Smallest p of {len(claims)} tests against the level: {smallest:.2f}")
    return int(smallest < ALPHA / len(claims))


if __name__ == "__main__":
    sys.exit(main())
