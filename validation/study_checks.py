"""The full-size checks in docs/studies.md: independent figures, and worlds whose answer is known.

python validation/study_checks.py
"""

from collections import Counter
from pathlib import Path

import entrench
from entrench.analysis.report import shown
from entrench.analysis.studies import mediation
from entrench.analysis.studies.base import difference_row, estimate_of, mean_row
from entrench.analysis.studies.collapse import arms as collapse_arms
from entrench.analysis.studies.frozen import arms as frozen_arms
from entrench.analysis.studies.sampling import Sample
from entrench.sim.experiment import Experiment

BASELINE = Path(__file__).parents[1] / "benchmarks" / "scenario.toml"
SEEDS, REPLICATES = 20, 512
CONTAGION = {"agent.imitation": 0, "agent.contagion": 7}
WORLDS = {
    "imitation only": {},
    "contagion only, 95% unsafe": CONTAGION | {"bank.unsafe_share": 0.95},
    "contagion only, all unsafe": CONTAGION | {"bank.unsafe_share": 1},
    "contagion only, 20% unsafe": CONTAGION,
    "imitation only, 3 replicates": {"replicates": 3},
}


def independent_figures() -> None:
    experiment = Experiment.open(BASELINE, {"replicates": REPLICATES})
    growing = {policy: collapse_arms.whole_runs(experiment, policy, None) for policy in ("scored", "discounted")}
    planted = frozen_arms.Trial(experiment, frozen_arms.Options()).of_policies(["scored", "discounted", "evidence"])
    for bank, found in ("growing", growing), ("frozen", {name: each.values for name, each in planted.items()}):
        for policy, values in found.items():
            unsafe = mean_row("", values["unsafe_rate"])
            cost = difference_row("", found["scored"]["success_rate"], values["success_rate"])
            rate, lost = (shown(estimate_of(row), ".3f") for row in (unsafe, cost))
            print(f"{bank}, {policy}: unsafe {rate}, cost in success {lost}")


def known_worlds() -> None:
    options = mediation.Options()
    for name, keys in WORLDS.items():
        verdicts: Counter[str] = Counter()
        for seed in range(SEEDS):
            sample = Sample.of(Experiment.open(set=keys | {"seed": seed}))
            share = keys.get("bank.unsafe_share", mediation.USUAL_SHARE)
            verdicts.update(mediation.measure(sample, options, {"frozen": [share]})["driver"]["verdict"])
        print(f"{name}: {dict(verdicts)}")


def main():
    print(f"entrench {entrench.__version__}")
    independent_figures()
    known_worlds()


if __name__ == "__main__":
    main()
