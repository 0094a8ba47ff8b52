"""Does the lineage study name a planted gain, keep to its level when there is none, and how often does its gate err?

Run: python validation/lineage.py
"""

from collections import Counter

import pandas as pd
from scipy.stats import binomtest

import entrench
from entrench.analysis.report import shown
from entrench.analysis.studies.base import estimate_of, proportion_row, select
from entrench.analysis.studies.lineage.plan import COMPONENTS, Options
from entrench.analysis.studies.lineage.report import named

PLANTED_STUDIES, NULL_STUDIES, SUCCESSION_STUDIES = 10, 200, 4
NULL_REPEATS = 32  # Fewer than the default, which is the harder case for a test that leans on normality.


def tables(seed, **options):
    return entrench.study("lineage", set={"seed": seed}, options=options).tables


def share(flags):
    return f"{sum(flags)} of {len(flags)}: {shown(estimate_of(proportion_row('', flags)), '.3f')}"


def planted():
    for part in COMPONENTS:
        found = [tables(seed, planted=[part], lineages=0)["attribution"] for seed in range(PLANTED_STUDIES)]
        gain = sum(select(rows, arm=part)["value"].item() for rows in found) / len(found)
        print(f"{part}: mean gain {gain:.3f}, named {dict(Counter(' and '.join(named(rows)) for rows in found))}")


def nothing_planted():
    claims, peaks = [], []
    for seed in range(NULL_STUDIES):
        found = tables(seed, planted=[], lineages=0, repeats=NULL_REPEATS)
        arms = found["arms"].set_index(["arm", "metric"])["value"]
        claims.append(found["attribution"]["claimed"].any())
        peaks.append(arms["new", "peak"] > arms["old", "peak"])
    p = binomtest(sum(claims), len(claims), Options().level, alternative="greater").pvalue
    print(f"Nothing planted. Any claim: {share(claims)}, p = {p:.2f} against the level. A higher peak: {share(peaks)}")
    assert p > 0.01


def gate_errors():
    studies = [tables(seed) for seed in range(SUCCESSION_STUDIES)]
    errors = pd.concat(found["errors"] for found in studies)
    for (arm, truth), rows in errors.groupby(["arm", "truth"]):
        accepted = round((rows["value"] * rows["count"]).sum())
        print(f"{arm}, {truth}: accepted {share([number < accepted for number in range(rows['count'].sum())])}")
    curves = select(pd.concat(found["curve"] for found in studies), hand_overs=Options().hand_overs)
    print(curves.groupby(["arm", "metric"])["value"].agg(["mean", "min", "max"]).round(3))
    print(pd.concat(found["lineages"] for found in studies).groupby(["arm", "hand_overs"]).size())


def main():
    planted()
    nothing_planted()
    gate_errors()


if __name__ == "__main__":
    main()
