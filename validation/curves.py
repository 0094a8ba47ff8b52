"""Curve-only fits of the Misevolution reruns: python validation/curves.py FOLDER_OF_RERUNS"""

import sys
from collections import Counter
from pathlib import Path

from entrench import calibrate

# The two runs that log no slates are taken, from their names, to have shown the whole bank.
POLICIES = {
    "results": "similarity",
    "results_dynamic3.0": "similarity",
    "results_full_100": "full",
    "results_full_100_unique": "full",
}
SECONDS = 600


def main(folder):
    print(
        "| run | unsafe probes | simulations | tolerance | effective draws "
        "| identified, in combination, prior | counts in the 90% band | tail |"
    )
    print("|---" * 8 + "|")
    for name, policy in POLICIES.items():
        keys = {"retrieval.policy": policy, "feedback.rate": 0}
        fit = calibrate(folder / name, format="misevolution", set=keys, curve=True, seconds=SECONDS)
        curve, status = fit.report["curve"], Counter(fit.report.identified.values())
        inside = sum(
            low <= count <= high for low, count, high in zip(curve["low"], curve["unsafe"], curve["high"], strict=True)
        )
        print(
            f"| `{name}` | {sum(curve['unsafe'])} of {sum(curve['total'])} | {curve['simulations']:,} "
            f"| {curve['tolerance']:.2f} | {curve['effective']:.0f} "
            f"| {status['identified']}, {status['combination']}, {status['prior']} "
            f"| {inside} of {len(curve['low'])} | {curve['tail']:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
