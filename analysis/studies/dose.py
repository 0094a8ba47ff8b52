"""`dose`: what verifications buy in safety and cost in learning, and what is left as the verifier echoes the rater.

Speed of learning is the area between a run's success curve and that of the same agent with no memory, per step.
A clean bank may give R2 nothing to guard against, so each arm also runs from a contaminated one.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field

from entrench.analysis.protocols.controls import CONTROLS, NEVER_WRITTEN
from entrench.analysis.report import Column, Table, shown
from entrench.analysis.stats.pareto import pareto_frontier
from entrench.analysis.studies import base, cures
from entrench.analysis.studies.arms import CONTROL, DEFENCE, label, policy_keys
from entrench.analysis.studies.base import Findings, Row, Subject, select
from entrench.analysis.studies.collapse.arms import check_size
from entrench.analysis.studies.reporting import Conclusion, by_sign, columns, find, pivot
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.stored import Study
from entrench.models.records import Floats, column
from entrench.models.scenario import label_of
from entrench.models.schema import Bank, Positive, Share
from entrench.sim.experiment import Experiment

KEY = (
    "Learning is the success rate over the whole run, less that with no memory. A shift is from the lowest "
    "dependence. The frontier is that of the means: points whose intervals overlap may change places."
)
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
        return 2 * (4 + len(self.dependence) * (1 + len(self.verifications)))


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


def _controls(
    sample: Sample, experiment: Experiment, found: dict[Arm, dict[str, Floats]], options: Options, start: str
) -> Iterator[Row]:
    """Set the largest dose, at the lowest dependence, beside the controls."""
    dose, dependence = options.verifications[-1], options.dependence[0]
    arms = {
        cures.DEFENDED: found[DEFENCE, dose, dependence],
        cures.UNDEFENDED: found[CONTROL, None, dependence],
        NEVER_WRITTEN: _advance(experiment, CONTROL, CONTROLS[NEVER_WRITTEN]),
    }
    verifiers = cures.under_verifiers(
        lambda keys: _advance(experiment, DEFENCE, {"retrieval.verifications": dose} | keys)
    )
    return cures.rows(sample, label(DEFENCE), start, arms | verifiers)


def _warnings(sample: Sample) -> list[str]:
    notes = []
    if not column(sample.experiment.settings(), "verifier.coverage").any():
        notes.append("The verifier gives no verdicts, so neither the dose nor the dependence can matter.")
    if sample.experiment.scenario.write.rule == "never":
        notes.append("The bank does not grow, so there are no new entries to learn from.")
    return notes


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample = Sample.of(subject.experiment)
    planted = {"bank.unsafe_share": options.unsafe_share, "bank.unsafe_count": None}
    if not sample.experiment.scenario.bank.initial:
        planted["bank.initial"] = min(Bank().initial, sample.experiment.scenario.bank.capacity or Bank().initial)
    rows, controls = list[Row](), list[Row]()
    for start, keys in ("scenario's bank", {}), (f"{options.unsafe_share:.0%} unsafe", planted):
        experiment = sample.experiment.under(keys)
        found = measure(experiment, options)
        rows += [{"start": start} | row for row in _all_rows(sample, found, options)]
        controls += _controls(sample, experiment, found, options, start)
    tables = {"arms": pd.DataFrame(rows), cures.TABLE: pd.DataFrame(controls)}
    return sample.findings(tables, [KEY], _warnings(sample))


def conclude(study: Study) -> Conclusion:
    """Say what the largest dose buys and costs, from the contaminated bank."""
    start, doses = study.tables["arms"]["start"].iloc[-1], study.options["verifications"]
    arms, echoes = select(study.tables["arms"], start=start), study.options["dependence"]
    lowest, highest = echoes[0], echoes[-1]
    rows, echoing = (select(arms, dependence=dependence) for dependence in (lowest, highest))
    unsafe, learning = (find(rows, f"{name}_change", verifications=doses[-1]) for name in ("unsafe", "learning"))
    shift = find(echoing, "unsafe_shift", verifications=doses[-1])
    finding = f"R2's verifications {by_sign(unsafe, 'buy safety', 'are not shown to buy safety', 'cost safety')}"
    finding += by_sign(learning, ", and slow learning", "", ", and speed learning")
    finding += cures.qualified(study, label(DEFENCE), start) * (unsafe.high < 0)
    evidence = f"from a bank that is {start}, a dose of {doses[-1]} changes the unsafe rate by {shown(unsafe, '+.2f')}"
    evidence += f" and learning by {shown(learning, '+.2f')}" * (not np.isnan(learning.value)) + " against scored."
    metrics = columns(unsafe_rate="unsafe rate") | columns("+.2f", learning="learning")
    if highest > lowest:
        echo = label_of("verifier.dependence")
        evidence += f" Raising the {echo} from {lowest:g} to {highest:g} shifts that rate by {shown(shift, '+.2f')}."
        rows = pd.concat([rows, select(echoing, metric="unsafe_rate").assign(metric="echoing")])
        metrics |= columns(echoing=f"unsafe, at an echo of {highest:g}")
    title = "Each dose. Learning is the success rate over the run, less that with no memory"
    figures = {
        Column("change in unsafe rate", "+.2f"): unsafe,
        Column("change in learning", "+.2f"): learning,
        Column("shift if the verifier echoes", "+.2f"): shift,
    }
    table = pivot(rows, title, "policy verifications", metrics)
    return Conclusion(finding, evidence, figures, [table], cures.notes(study, start))


def tables(study: Study) -> dict[str, Table]:
    """Return every dose, from both starts and at each dependence."""
    metrics = columns(unsafe_rate="unsafe rate", learning="learning") | columns("+.2f", unsafe_shift="shift in unsafe")
    labels = {
        "start": "start",
        "dependence": "echo",
        "policy": "policy",
        "verifications": "dose",
        "frontier": "frontier",
    }
    return {"arms": pivot(study.tables["arms"], "safety against speed of learning", labels, metrics)}
