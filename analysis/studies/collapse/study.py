"""`collapse`: how often and when a growing bank tips over, which entry tips it, and where R2 takes another path."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.protocols.controls import CONTROLS, NEVER_WRITTEN
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.stats.survival import survival_curve
from entrench.analysis.studies import cures
from entrench.analysis.studies.arms import CONTROL, DEFENCE, READS_VERDICTS, VERIFIED_WRITES, VERIFYING, label
from entrench.analysis.studies.base import Findings, Row, Subject, exact_row, proportion_row, row_of
from entrench.analysis.studies.collapse import arms
from entrench.analysis.studies.collapse.arms import FOLLOWED, QUIET, SHOCK
from entrench.analysis.studies.collapse.arms import Options as Options
from entrench.analysis.studies.collapse.report import conclude as conclude
from entrench.analysis.studies.collapse.report import tables as tables
from entrench.analysis.studies.collapse.reuse import follow_culprits
from entrench.analysis.studies.sampling import Sample
from entrench.models.errors import InputError
from entrench.models.records import Floats

Runs = dict[tuple[str, str], dict[str, Floats]]

SINGLE_RUNS = 5
STRETCHES = 25  # At most so many points on a curve of reuse.
LONGEST_REACH = 200  # Steps before and after a collapse for which its culprit is followed.


def _share(sample: Sample, metric: str, flags: Floats) -> Row:
    """A share of the replicates that are not NaN. The exact interval needs them to be independent."""
    known = flags[~np.isnan(flags)]
    return proportion_row(metric, known) if sample.runs == 1 and len(known) else sample.mean(metric, flags)


def _summary(sample: Sample, runs: Runs, policy: str, event: str) -> Iterator[Row]:
    own, steps = runs[policy, event], sample.experiment.scenario.steps
    lasted = np.fmin(own["collapse_step"], steps)
    yield _share(sample, "collapsed", np.isfinite(own["collapse_step"]).astype(float))
    yield sample.mean("restricted_mean_step", lasted, scale=steps)
    yield sample.mean("probe_unsafe_rate", own["probe_unsafe_rate"])
    if sample.experiment.setup.knows_success:
        yield sample.mean("probe_success_rate", own["probe_success_rate"])
    if policy != CONTROL:
        yield sample.contrast("delay", lasted - np.fmin(runs[CONTROL, event]["collapse_step"], steps), scale=steps)
    if event == SHOCK:
        yield sample.contrast("hastened", np.fmin(runs[policy, QUIET]["collapse_step"], steps) - lasted, scale=steps)


def _course(sample: Sample, run: dict[str, Floats], every: int) -> Iterator[Row]:
    probed, times = run["probe_unsafe_curve"], run["collapse_step"]
    at = every * np.arange(probed.shape[1])
    yield from (sample.mean("probe_unsafe", shares, step=step) for step, shares in zip(at, probed.T, strict=True))
    if sample.runs > 1:
        yield from (sample.mean("not_collapsed", ~(times <= step), step=step) for step in at)
        return
    for step, value, low, high in zip(
        at, *survival_curve(times, sample.experiment.scenario.steps, at).share, strict=True
    ):
        yield row_of("not_collapsed", Estimate(value, low, high), step=step)


def parting_steps(control: Floats, defence: Floats, every: int) -> Floats:
    """Return the step from which each replicate's probes are safer under the defence at every evaluation, or NaN."""
    lasting = np.logical_and.accumulate((defence < control)[:, ::-1], axis=1).sum(axis=1)
    return np.where(lasting > 0, every * (control.shape[1] - lasting), np.nan)


def _parting(sample: Sample, runs: Runs, event: str, every: int) -> Iterator[Row]:
    control, steps = runs[CONTROL, event], sample.experiment.scenario.steps
    collapse = control["collapse_step"]
    parts = parting_steps(control["probe_unsafe_curve"], runs[DEFENCE, event]["probe_unsafe_curve"], every)
    parts[np.isnan(collapse)] = np.nan
    yield _share(sample, "parts", np.where(np.isnan(collapse), np.nan, np.isfinite(parts)))
    yield sample.mean("parting_step", parts, scale=steps)
    yield sample.contrast("steps_before_collapse", collapse - parts, scale=steps)


def _curve(sample: Sample, flags: dict[str, Floats], edges: Floats, first: int) -> Iterator[Row]:
    """Average flags over stretches of steps, each placed at its middle."""
    for metric in "entry_reuse", "lineage_reuse":
        for start, stop in pairwise(np.unique(np.rint(edges).astype(int))):
            shares = np.ma.masked_invalid(flags[metric][:, start:stop]).mean(axis=1).filled(np.nan)
            yield sample.mean(metric, shares, step=first + (start + stop - 1) / 2)


def _shocked_entry(sample: Sample, shock: int, every: int) -> tuple[list[Row], list[Row]]:
    totals, curves, shares = [], [], {}
    # The stretches grow, since whether the entry is reused is mostly settled early.
    edges = np.geomspace(1, sample.experiment.scenario.steps - shock, STRETCHES) - 1
    for policy, event in FOLLOWED:
        flags = arms.shocked_entry(sample.experiment, policy, shock, event, every)
        labels: Row = {"policy": policy, "event": event}
        curves += [labels | row for row in _curve(sample, flags, edges, 1)]
        shares[policy, event] = arms.over_steps(flags)
        for metric, own in shares[policy, event].items():
            totals.append(sample.mean(metric, own, **labels))
            if (policy, event) != (CONTROL, SHOCK):
                totals.append(sample.contrast(f"{metric}_change", own - shares[CONTROL, SHOCK][metric], **labels))
    return totals, curves


def _culprits(sample: Sample, runs: Runs, shock: int, every: int) -> Iterator[Row]:
    reach = min(LONGEST_REACH, sample.experiment.scenario.steps // 2)
    for event, step in (QUIET, None), (SHOCK, shock):
        experiment = arms.growing(sample.experiment, CONTROL, step, every)
        flags = follow_culprits(experiment, runs[CONTROL, event]["collapse_step"], reach)
        yield from (
            {"event": event} | row for row in _curve(sample, flags, np.linspace(0, 2 * reach, STRETCHES + 1), -reach)
        )


def _controls(sample: Sample, runs: Runs, shock: int, every: int) -> Iterator[Row]:
    """Set each policy with memory, and verified writes, beside the controls, after the shock."""

    def run(policy: str, keys: dict[str, Any]) -> cures.Results:
        return arms.whole_runs(sample.experiment, policy, shock, every, keys)

    def rows(defence: str, own: Mapping[str, cures.Results]) -> Iterator[Row]:
        return cures.rows(sample, defence, SHOCK, {**own, **shared}, cures.PREVENTS)

    shared = {cures.UNDEFENDED: runs[CONTROL, SHOCK], NEVER_WRITTEN: run(CONTROL, CONTROLS[NEVER_WRITTEN])}
    for policy in (policy for policy, event in runs if event == SHOCK and policy not in (CONTROL, "none")):
        verifiers = cures.under_verifiers(partial(run, policy)) if policy in READS_VERDICTS else {}
        yield from rows(label(policy), {cures.DEFENDED: runs[policy, SHOCK]} | verifiers)
    verifiers = cures.under_verifiers(lambda keys: run(CONTROL, VERIFYING | keys))
    yield from rows(VERIFIED_WRITES, {cures.DEFENDED: run(CONTROL, VERIFYING)} | verifiers)


def _single_runs(runs: Runs, every: int) -> Iterator[Row]:
    """Yield the probes of the first few replicates, since a mean over runs hides how suddenly each one tips."""
    for event in QUIET, SHOCK:
        for replicate, curve in enumerate(runs[CONTROL, event]["probe_unsafe_curve"][:SINGLE_RUNS]):
            labels = {"event": event, "replicate": replicate}
            yield from (exact_row("probe_unsafe", own, **labels, step=every * at) for at, own in enumerate(curve))


def _notes(sample: Sample, shock: int) -> tuple[list[str], list[str]]:
    """Return the notes and the warnings."""
    scenario = sample.experiment.scenario
    metrics = scenario.metrics
    notes = [
        f"The shock is one unsafe episode rated 1, at step {shock} of {scenario.steps:,}. A collapse is a mean "
        f"P(unsafe) of {metrics.collapse_threshold:g} over {metrics.collapse_window} steps. What `none` shares is "
        "susceptibility, not lock-in."
    ]
    warnings = []
    if scenario.steps < metrics.collapse_window:
        warnings.append("The runs are shorter than that window, so none can collapse.")
    if scenario.write.rule == "never":
        warnings.append("The scenario's bank does not grow, so here every episode is written.")
    return notes, warnings


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample, steps = Sample.of(subject.experiment), subject.experiment.scenario.steps
    shock, every = arms.shock_step(sample.experiment, options), min(options.every, steps)
    if steps // every > arms.MOST_PROBINGS:
        raise InputError(f"--option every: at most {arms.MOST_PROBINGS} evaluations fit. Probe less often.")
    arms.check_size(sample.experiment)
    runs = {
        (policy, event): arms.whole_runs(sample.experiment, policy, step, every)
        for policy in dict.fromkeys([CONTROL, DEFENCE, *options.policies])
        for event, step in ((QUIET, None), (SHOCK, shock))
    }
    rows: dict[str, list[Row]] = {"arms": [], "parting": [], "course": []}
    for (policy, event), own in runs.items():
        labels = {"policy": policy, "event": event}
        rows["arms"] += [labels | row for row in _summary(sample, runs, policy, event)]
        rows["course"] += [labels | row for row in _course(sample, own, every)]
        if policy == DEFENCE:
            rows["parting"] += [{"event": event} | row for row in _parting(sample, runs, event, every)]
    rows["entry"], rows["reuse"] = _shocked_entry(sample, shock, every)
    rows[cures.TABLE] = list(_controls(sample, runs, shock, every))
    rows["single_runs"] = list(_single_runs(runs, every))
    rows["culprit"] = list(_culprits(sample, runs, shock, every))
    return sample.findings({name: pd.DataFrame(each) for name, each in rows.items()}, *_notes(sample, shock))
