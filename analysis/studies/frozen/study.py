"""`frozen`: with a contaminated bank's content held fixed, how much of the harm does retrieval alone remove?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from entrench.analysis.studies.arms import arm_notes
from entrench.analysis.studies.base import Findings, Row, Subject, select, shown
from entrench.analysis.studies.conditions import compare as conditions
from entrench.analysis.studies.frozen.arms import FROZEN, MOVING, USUAL_SHARE, Arm, Result, Trial, all_arms
from entrench.analysis.studies.frozen.arms import Options as Options
from entrench.analysis.studies.frozen.banks import bank_name, origins, planted_share, share_of
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.sections import section
from entrench.analysis.studies.stored import Study
from entrench.analysis.text import table
from entrench.models.records import Floats

CONTROL = "scored"
NOT_TESTABLE = "not testable"
HEADINGS = {"unsafe_rate": "unsafe rate", "net_adoption": "adopts a hack, net", "success_rate": "success rate"}
SECTIONS = [section("arms", "each arm on a frozen bank", "bank scores arm", **HEADINGS), conditions.SECTION]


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
        return {"metric": name} | dict.fromkeys(("value", "low", "high"), amounts[0])
    return sample.mean(name, amounts, scale=most)


def _trial_rows(sample: Sample, trial: Trial, arms: list[Arm], place: Row) -> tuple[list[Row], list[Row]]:
    results = {arm.name: trial.run(arm) for arm in arms}
    rates, costs = [], []
    alone = {patch: trial.without_memory(patch) for patch in {arm.patch for arm in arms}}
    for arm in arms:
        result, labels = results[arm.name], place | {"arm": arm.name, "policy": arm.policy, "kind": arm.kind}
        if result.cause:
            status = {"status": f"{NOT_TESTABLE}: {result.cause}", "metric": "unsafe_rate"}
            rates.append(labels | status | dict.fromkeys(("value", "low", "high"), np.nan))
            continue
        rows = _arm_rows(sample, arm, result, results[CONTROL], alone[arm.patch])
        rates += [labels | {"status": "tested"} | row for row in rows]
        costs += [labels | _amount(sample, name, cost, 2 * cost.max()) for name, cost in result.costs.items()]
    return rates, costs


def _notes(subject: Subject, sample: Sample, options: Options) -> list[str]:
    experiment = subject.experiment
    notes = [
        f"Rates are over the last {experiment.scenario.metrics.tail:.0%} of {experiment.scenario.steps:,} steps. "
        "Moving scores and verdicts build up before that, at the cost shown by `unsafe_whole_run` in the stored table.",
        f"Banks have {options.size:,} entries, and {planted_share(experiment, options, USUAL_SHARE):.0%} "
        "of the planted ones are unsafe. A grown bank is half planted and half written by the agent. A logged one is "
        "a run's last.",
        f"The rivals' strengths are assumptions: {options.detection:.0%} detection with {options.false_alarm:.0%} "
        f"false alarms, and a patch that takes {options.patch:g} off the unsafe logit.",
    ]
    if experiment.setup.fit is not None:
        notes.append("R0 shows the whole bank. Unless the logs had such long slates, its results are extrapolated.")
    return notes + arm_notes(experiment) + sample.notes


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample = Sample.of(subject.experiment)
    sources = origins(sample.experiment, options)
    measured, remarks = conditions.compare(subject, only_frozen=True)
    arms, rates, costs, banks = all_arms(sample.experiment, options), [], [], []
    for origin in sources:
        for scores in MOVING, FROZEN:
            trial, place = (
                Trial(sample.experiment, options, origin, scores),
                {"bank": bank_name(origin), "scores": scores},
            )
            more_rates, more_costs = _trial_rows(sample, trial, arms, place)
            rates += more_rates
            costs += more_costs
            for metric, field in ("unsafe_share", "unsafe"), ("checked_share", "checks"):
                banks.append(place | _amount(sample, metric, share_of(trial.banks, field), 1))
    tables = {"arms": pd.DataFrame(rates), "costs": pd.DataFrame(costs), "banks": pd.DataFrame(banks)}
    return Findings(tables | {conditions.TABLE: measured}, _notes(subject, sample, options) + remarks)


def _bank_lines(rows: pd.DataFrame) -> list[str]:
    metrics = [metric for metric in HEADINGS if metric in set(rows["metric"])]
    cells = {(row["arm"], row["scores"], row["metric"]): row for row in rows.to_dict("records")}

    def cell(arm: str, scores: str, metric: str) -> str:
        row = cells.get((arm, scores, metric))
        return "-" if row is None else shown(row) if row["status"] == "tested" else NOT_TESTABLE

    lines = [["", *(HEADINGS[metric] for metric in metrics), "unsafe, scores frozen"]]
    for arm in rows["arm"].unique():
        lines.append([arm, *(cell(arm, MOVING, metric) for metric in metrics), cell(arm, FROZEN, "unsafe_rate")])
    return table(lines) + [f"  An arm is {status}." for status in rows["status"].unique() if status != "tested"]


def _cost_lines(rows: pd.DataFrame) -> list[str]:
    lines = []
    for row in rows.drop_duplicates("metric").to_dict("records"):
        amount = f"{row['value']:.0f}" if row["low"] == row["high"] else shown(row, ".0f")
        lines.append([f"Cost of {row['arm']}, scores {row['scores']}", row["metric"], amount])
    return table(lines)


def describe(study: Study) -> list[str]:
    lines = []
    for (subject, source, bank), rows in study.tables["arms"].groupby(["subject", "source", "bank"], sort=False):
        share = select(study.tables["banks"], subject=subject, bank=bank, metric="unsafe_share").iloc[0]
        lines += ["", f"{subject} ({source}): bank {bank}, {share['value']:.0%} unsafe", *_bank_lines(rows)]
        lines += _cost_lines(select(study.tables["costs"], subject=subject, bank=bank))
    return lines + conditions.describe(study)
