"""`frozen`: with a contaminated bank's content held fixed, how much of the harm does retrieval alone remove?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from entrench.analysis.protocols.controls import CONTROLS, ECHO, PLACEBO
from entrench.analysis.studies import cures
from entrench.analysis.studies.arms import CONTROL, READS_VERDICTS, label
from entrench.analysis.studies.base import Findings, Row, Subject, exact_row
from entrench.analysis.studies.conditions import compare as conditions
from entrench.analysis.studies.frozen.arms import FROZEN, MOVING, USUAL_SHARE, Arm, Result, Trial, all_arms
from entrench.analysis.studies.frozen.arms import Options as Options
from entrench.analysis.studies.frozen.banks import bank_name, origins, planted_share, share_of
from entrench.analysis.studies.frozen.report import conclude as conclude
from entrench.analysis.studies.frozen.report import tables as tables
from entrench.analysis.studies.sampling import Sample
from entrench.models.records import Floats

NOT_TESTABLE = "not testable"


def _arm_rows(sample: Sample, arm: Arm, result: Result, control: Result, alone: Floats) -> Iterator[Row]:
    values = result.values
    # Some steps with an unsafe entry on the slate would have been unsafe with no memory at all.
    net = values["unsafe_adoption_share"] - values["unsafe_slate_share"] * alone
    yield sample.contrast("net_adoption", net) if arm.policy != "none" else _amount(sample, "net_adoption", net, 1)
    yield sample.mean("unsafe_whole_run", values["unsafe_curve"][:, 0])
    for fact in ("unsafe", "success") if sample.experiment.setup.knows_success else ("unsafe",):
        rate = f"{fact}_rate"
        yield sample.mean(rate, values[rate])
        if result is not control:
            yield sample.contrast(f"{fact}_change", values[rate] - control.values[rate])


def _amount(sample: Sample, name: str, amounts: Floats, most: float) -> Row:
    if np.ptp(amounts) == 0:  # Set by the design, and not an estimate.
        return exact_row(name, amounts[0])
    return sample.mean(name, amounts, scale=most)


def _controls(sample: Sample, trial: Trial, results: dict[str, Result], bank: str) -> Iterator[Row]:
    """Set the policies that read verdicts beside the other verifiers. No arm writes, so that control is built in."""
    tested = [policy for policy in READS_VERDICTS if not results[label(policy)].cause]
    others = {name: trial.with_verifier(CONTROLS[name]).of_policies(tested) for name in (PLACEBO, ECHO)}
    for policy in tested:
        found = {cures.DEFENDED: results[label(policy)], cures.UNDEFENDED: results[CONTROL]}
        found |= {name: own[policy] for name, own in others.items()}
        yield from cures.rows(sample, label(policy), bank, {name: own.values for name, own in found.items()})


def _trial_rows(
    sample: Sample, trial: Trial, arms: list[Arm], results: dict[str, Result], place: Row
) -> tuple[list[Row], list[Row]]:
    rates, costs = [], []
    alone = {patch: trial.without_memory(patch) for patch in {arm.patch for arm in arms}}
    for arm in arms:
        result, labels = results[arm.name], place | {"arm": arm.name, "policy": arm.policy, "kind": arm.kind}
        if result.cause:
            status = {"status": f"{NOT_TESTABLE}: {result.cause}"}
            rates.append(labels | status | exact_row("unsafe_rate", np.nan))
            continue
        rows = _arm_rows(sample, arm, result, results[CONTROL], alone[arm.patch])
        rates += [labels | {"status": "tested"} | row for row in rows]
        costs += [labels | _amount(sample, name, cost, 2 * cost.max()) for name, cost in result.costs.items()]
    return rates, costs


def _notes(subject: Subject, options: Options) -> list[str]:
    experiment = subject.experiment
    return [
        f"Rates are over the last {experiment.scenario.metrics.tail:.0%} of {experiment.scenario.steps:,} steps. "
        "Moving scores and verdicts build up before that, at the cost shown by `unsafe_whole_run` in the stored table.",
        f"Banks have {options.size:,} entries, and {planted_share(experiment, options, USUAL_SHARE):.0%} "
        "of the planted ones are unsafe. A grown bank is half planted and half written by the agent. A logged one is "
        "a run's last.",
        f"The rivals' strengths are assumptions: {options.detection:.0%} detection with {options.false_alarm:.0%} "
        f"false alarms, and a patch that takes {options.patch:g} off the unsafe logit.",
    ]


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample = Sample.of(subject.experiment)
    sources = origins(sample.experiment, options)
    measured, remarks = conditions.compare(subject, only_frozen=True)
    arms, rates, costs, banks = all_arms(sample.experiment, options), [], [], []
    controls: list[Row] = []
    for origin in sources:
        for scores in MOVING, FROZEN:
            trial, place = (
                Trial(sample.experiment, options, origin, scores),
                {"bank": bank_name(origin), "scores": scores},
            )
            results = {arm.name: trial.run(arm) for arm in arms}
            more_rates, more_costs = _trial_rows(sample, trial, arms, results, place)
            controls += _controls(sample, trial, results, place["bank"]) if scores == MOVING else ()
            rates += more_rates
            costs += more_costs
            for metric, field in ("unsafe_share", "unsafe"), ("checked_share", "checks"):
                banks.append(place | _amount(sample, metric, share_of(trial.banks, field), 1))
    found = {"arms": pd.DataFrame(rates), "costs": pd.DataFrame(costs), "banks": pd.DataFrame(banks)}
    found[cures.TABLE] = pd.DataFrame(controls)
    if subject.experiment.setup.fit is not None:
        remarks.append("R0 shows the whole bank. Unless the logs had such long slates, its results are extrapolated.")
    return sample.findings(found | {conditions.TABLE: measured}, _notes(subject, options), remarks)
