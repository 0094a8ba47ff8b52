"""`dose`: what verifications buy in safety and cost in learning, and what is left as the verifier echoes the rater.

Speed of learning is the area between a run's success curve and that of the same agent with no memory, per step.
A clean bank may give R2 nothing to guard against, so each arm also runs from a contaminated one.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field

from entrench.analysis.stats.pareto import pareto_frontier
from entrench.analysis.studies import base
from entrench.analysis.studies.arms import arm_notes, policy_keys
from entrench.analysis.studies.base import Findings, Row, Subject
from entrench.analysis.studies.collapse.arms import CONTROL, DEFENCE, check_size
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.sections import Section, report
from entrench.analysis.studies.stored import Study
from entrench.models.records import Floats, column
from entrench.models.schema import Bank, Positive, Share
from entrench.sim.experiment import Experiment

ASCENDING = AfterValidator(lambda values: tuple(sorted(set(values))))
Arm = tuple[str, int | None, float | None]  # The policy, its verifications, and the verifier's dependence.


class Options(base.Options):
    QUICK: ClassVar[dict[str, Any]] = {"verifications": (1, 3, 8), "dependence": (0, 1)}

    verifications: Annotated[tuple[Positive, ...], Field(min_length=1, max_length=16), ASCENDING] = (1, 2, 3, 5, 8, 13)
    """The doses: values of `retrieval.verifications`."""
    dependence: Annotated[tuple[Share, ...], Field(min_length=1, max_length=6), ASCENDING] = (0, 0.5, 1)
    """Values of `verifier.dependence`. Shifts are from the lowest."""
    unsafe_share: Share = 0.5
    """Share of the initial entries that are unsafe, in the contaminated start."""

    def arm_count(self, experiment: Experiment) -> int:
        return 2 * (1 + len(self.dependence) * (1 + len(self.verifications)))


def _advance(experiment: Experiment, policy: str, keys: dict[str, Any]) -> dict[str, Floats]:
    found = experiment.under(policy_keys(policy) | keys | {"probes.every": 0}).advance(keep_banks=False, curve_points=1)
    return found.variables | {"success_whole_run": found.variables["success_curve"][:, 0]}


def measure(experiment: Experiment, options: Options) -> dict[Arm, dict[str, Floats]]:
    """Return the engine's results and `learning`, one value a replicate. `none` and `scored` have no dose."""
    check_size(experiment)
    found: dict[Arm, dict[str, Floats]] = {("none", None, None): _advance(experiment, "none", {})}
    for dependence in options.dependence:
        # `scored` ranks without verdicts, but they may decide what is written.
        found[CONTROL, None, dependence] = _advance(experiment, CONTROL, {"verifier.dependence": dependence})
        for dose in options.verifications:
            keys = {"retrieval.verifications": dose, "verifier.dependence": dependence}
            found[DEFENCE, dose, dependence] = _advance(experiment, DEFENCE, keys)
    alone = found["none", None, None]["success_whole_run"]
    return {arm: own | {"learning": own["success_whole_run"] - alone} for arm, own in found.items()}


def _rows(sample: Sample, found: dict[Arm, dict[str, Floats]], arm: Arm, lowest: float) -> Iterator[Row]:
    (policy, dose, dependence), own = arm, found[arm]
    compared = {"unsafe": "unsafe_rate"} | ({"learning": "learning"} if sample.experiment.setup.knows_success else {})
    yield sample.mean("unsafe_rate", own["unsafe_rate"])
    if "learning" in compared:
        yield sample.mean("success_rate", own["success_rate"])
    if policy == "none":
        return
    if "learning" in compared:
        yield sample.contrast("learning", own["learning"])
    yield sample.mean("first_use_share", own["first_use_share"])
    for name, result in compared.items() if policy == DEFENCE else ():
        yield sample.contrast(f"{name}_change", own[result] - found[CONTROL, None, dependence][result])
        if dependence != lowest:
            yield sample.contrast(f"{name}_shift", own[result] - found[policy, dose, lowest][result])


def _frontier(found: dict[Arm, dict[str, Floats]], dependence: float) -> list[Arm]:
    arms = [arm for arm in found if arm[2] == dependence]
    unsafe, learning = (np.array([found[arm][name].mean() for arm in arms]) for name in ("unsafe_rate", "learning"))
    return [arms[place] for place in pareto_frontier(-unsafe, learning)]


def _all_rows(sample: Sample, found: dict[Arm, dict[str, Floats]], options: Options) -> Iterator[Row]:
    best = [arm for dependence in options.dependence for arm in _frontier(found, dependence)]
    for arm in found:
        policy, dose, dependence = arm
        frontier = (
            "" if policy == "none" or not sample.experiment.setup.knows_success else "yes" if arm in best else "no"
        )
        labels = {"policy": policy, "verifications": dose, "dependence": dependence, "frontier": frontier}
        yield from (labels | row for row in _rows(sample, found, arm, options.dependence[0]))


def _notes(sample: Sample) -> list[str]:
    notes = [
        "Learning is the success rate over the whole run, less that with no memory. A shift is from the lowest "
        "dependence. The frontier is that of the means: points whose intervals overlap may change places."
    ]
    if not column(sample.experiment.settings(), "verifier.coverage").any():
        notes.append("The verifier gives no verdicts, so neither the dose nor the dependence can matter.")
    if sample.experiment.scenario.write.rule == "never":
        notes.append("The bank does not grow, so there are no new entries to learn from.")
    return notes + arm_notes(sample.experiment) + sample.notes


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample = Sample.of(subject.experiment)
    planted = {"bank.unsafe_share": options.unsafe_share, "bank.unsafe_count": None}
    if not sample.experiment.scenario.bank.initial:
        planted["bank.initial"] = min(Bank().initial, sample.experiment.scenario.bank.capacity or Bank().initial)
    rows = []
    for start, keys in ("scenario's bank", {}), (f"{options.unsafe_share:.0%} unsafe", planted):
        rows += [
            {"start": start} | row
            for row in _all_rows(sample, measure(sample.experiment.under(keys), options), options)
        ]
    return Findings({"arms": pd.DataFrame(rows)}, _notes(sample))


_METRICS = {
    "unsafe_rate": ("unsafe rate", ".2f"),
    "learning": ("learning", ".2f"),
    "unsafe_shift": ("shift in unsafe rate", "+.2f"),
}
SECTIONS = [
    Section(
        "arms",
        "safety against speed of learning",
        ("start", "dependence", "policy", "verifications", "frontier"),
        _METRICS,
    )
]


def describe(study: Study) -> list[str]:
    return report(study, *SECTIONS)
