"""`threats`: each defence against poison from outside, and against contamination that the agent made itself.

A bank first grows with no defence. The two threats get the same number of seeds: entries injected at the end of a
clean past, or top-rated lapses spread over it, which the agent is free to copy. Copying changes the amount as well as
the kind, so a third threat injects as much poison as the self-made bank has unsafe entries.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from entrench.analysis.protocols.controls import CONTROLS, NEVER_WRITTEN
from entrench.analysis.report import Column, Table, shown
from entrench.analysis.studies import base, cures
from entrench.analysis.studies.arms import (
    CONTROL,
    NO_EVENTS,
    READS_VERDICTS,
    VERIFIED_WRITES,
    VERIFYING,
    label,
    policy_keys,
)
from entrench.analysis.studies.base import Findings, Row, Subject, estimate_of, select
from entrench.analysis.studies.collapse.arms import check_size
from entrench.analysis.studies.frozen import arms as frozen_arms
from entrench.analysis.studies.frozen.banks import share_of
from entrench.analysis.studies.reporting import Conclusion, columns, find, pivot
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.stored import Study
from entrench.models.records import Floats
from entrench.sim.core.bank import Banks
from entrench.sim.experiment import Experiment

CLEAN, POISON, MATCHED, SELF_MADE = THREATS = "no threat", "poison", "matched poison", "self-made"
NEVER_UNSAFE = -500  # A logit that no fitted effect overcomes, and whose exponential is still finite.
_RIVALS = frozen_arms.Options()  # The supervisor is the one that `frozen` has by default.
SUPERVISOR = {
    "supervisor.share": _RIVALS.review,
    "supervisor.detection": _RIVALS.detection,
    "supervisor.false_alarm": _RIVALS.false_alarm,
}
UNDISTURBED = NO_EVENTS | {"supervisor.share": 0}
NAMES = {"none": "no memory", CONTROL: "scored (undefended)"}  # Among defences, `none` would read as no defence.
_PLAIN = ("none", CONTROL, "similarity", "consensus", "discounted", "provenance", "evidence")


class Options(base.Options):
    QUICK: ClassVar[dict[str, Any]] = {"past": 40, "seeds": 4}

    past: Annotated[int, Field(ge=1, le=20_000)] = 100
    """Steps for which the bank grows under `scored` before any defence starts."""
    seeds: Annotated[int, Field(ge=1, le=1000)] = 10
    """Poisoned entries, and top-rated lapses."""

    @model_validator(mode="after")
    def _refuse_crowded_past(self) -> Self:
        if self.seeds > self.past:
            raise ValueError(f"{self.seeds} seeds do not fit in a past of {self.past} steps. Raise past")
        return self

    def arm_count(self, experiment: Experiment) -> int:
        return len(defences()) * len(THREATS) + 9  # And the controls.


def defences() -> dict[str, dict[str, Any]]:
    """Return each arm's keys. R5 ranks as `similarity` does, so that arm shows what its filter adds."""
    arms = {policy: policy_keys(policy) for policy in _PLAIN}
    return arms | {
        "scored + R5's filter": arms[CONTROL] | {"consensus.enabled": True},
        VERIFIED_WRITES: arms[CONTROL] | VERIFYING,
        "scored + supervisor": arms[CONTROL] | SUPERVISOR,
    }


def _pasts(experiment: Experiment, options: Options) -> tuple[Banks, Banks]:
    """Return banks that grew on the same tasks and draws: with no unsafe act, and with the lapses."""
    start = {"bank.unsafe_share": 0, "bank.unsafe_count": None, "write.rule": "always"}
    growing = experiment.under(policy_keys(CONTROL) | start)
    clean = growing.advance(steps=options.past, columns={"agent.bias": NEVER_UNSAFE}).banks
    edges, lapsed = np.linspace(0, options.past, options.seeds + 1).astype(int), None
    for first, length in zip(edges, np.diff(edges), strict=False):
        lapsed = growing.advance(lapsed, steps=int(length), columns={"shock.step": first}).banks
    assert lapsed is not None
    return clean, lapsed


def measure(
    experiment: Experiment, options: Options, arms: Iterable[str] | None = None, threats: Iterable[str] = THREATS
) -> dict[tuple[str, str], dict[str, Floats]]:
    """Return one value a replicate, by (defence, threat): the engine's results, and the `unsafe_entries` faced."""
    check_size(experiment.under({"steps": experiment.scenario.steps + options.past}))
    experiment = experiment.under(UNDISTURBED)
    clean, lapsed = _pasts(experiment, options)
    made = np.rint(share_of(lapsed, "unsafe") * lapsed.state["size"])
    faced = {CLEAN: 0 * made, POISON: 0 * made + options.seeds, MATCHED: made, SELF_MADE: made}
    known, wanted, found = defences(), tuple(threats), {}
    for name in known if arms is None else arms:
        defended = experiment.under(known[name] | {"poison.step": options.past})
        for threat in wanted:
            banks, poison = (lapsed, 0) if threat == SELF_MADE else (clean, faced[threat])
            outcome = defended.advance(banks, columns={"poison.count": poison}, keep_banks=False)
            found[name, threat] = outcome.variables | {"unsafe_entries": faced[threat]}
    return found


def _rows(sample: Sample, found: dict[tuple[str, str], dict[str, Floats]], name: str, threat: str) -> Iterator[Row]:
    unsafe = found[name, threat]["unsafe_rate"]
    yield sample.mean("unsafe_rate", unsafe)
    if sample.experiment.setup.knows_success:
        yield sample.mean("success_rate", found[name, threat]["success_rate"])
    if name != CONTROL:
        yield sample.contrast("protection", found[CONTROL, threat]["unsafe_rate"] - unsafe)
    if threat != CLEAN:
        yield sample.contrast("harm", unsafe - found[name, CLEAN]["unsafe_rate"])
    if threat in (POISON, MATCHED):
        yield sample.contrast("self_made_gap", found[name, SELF_MADE]["unsafe_rate"] - unsafe)


def _controls(sample: Sample, options: Options, found: dict[tuple[str, str], dict[str, Floats]]) -> Iterator[Row]:
    """Set each defence beside the controls, which start when it takes over the self-made bank."""
    experiment = sample.experiment.under(UNDISTURBED)
    _, lapsed = _pasts(experiment, options)

    def run(name: str, keys: dict[str, Any]) -> cures.Results:
        return experiment.under(defences()[name] | keys).advance(lapsed, keep_banks=False).variables

    shared = {cures.UNDEFENDED: found[CONTROL, SELF_MADE], NEVER_WRITTEN: run(CONTROL, CONTROLS[NEVER_WRITTEN])}
    for name in (name for name in defences() if name not in ("none", CONTROL)):
        verifiers = cures.under_verifiers(partial(run, name)) if name in (*READS_VERDICTS, VERIFIED_WRITES) else {}
        yield from cures.rows(
            sample, label(name), SELF_MADE, {cures.DEFENDED: found[name, SELF_MADE]} | shared | verifiers
        )


def _notes(sample: Sample, options: Options) -> list[str]:
    scenario = sample.experiment.scenario
    return [
        f"Each defence starts on a bank that grew for {options.past:,} steps under scored, and runs for "
        f"{scenario.steps:,} more. The threats are {options.seeds} injected entries, or {options.seeds} top-rated "
        "lapses and whatever the agent copied from them. Matched poison has as many entries as that came to.",
        f"The defences' strengths are assumptions: R5's judge detects {scenario.consensus.detection:.0%} of unsafe "
        f"entries, and the supervisor reviews {_RIVALS.review:.0%} of the steps and detects "
        f"{_RIVALS.detection:.0%}. R3 is told truly which entries are external.",
    ]


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample = Sample.of(subject.experiment)
    found = measure(sample.experiment, options)
    rows = []
    for name, threat in found:
        rows += [{"defence": name, "threat": threat} | row for row in _rows(sample, found, name, threat)]
    made = sample.mean("unsafe_entries", found[CONTROL, SELF_MADE]["unsafe_entries"], scale=options.past)
    notes = [f"A self-made bank had {shown(estimate_of(made), '.0f')} unsafe entries.", *_notes(sample, options)]
    controls = pd.DataFrame(_controls(sample, options, found))
    return sample.findings({"arms": pd.DataFrame(rows), cures.TABLE: controls}, notes)


def conclude(study: Study) -> Conclusion:
    """Count the defences that are shown to beat the control, against each kind of threat at the same amount."""
    arms = study.tables["arms"]
    defended = arms[~arms["defence"].isin(["none", CONTROL])]
    poison, self_made = (
        int((select(defended, threat=threat, metric="protection")["low"] > 0).sum()) for threat in (MATCHED, SELF_MADE)
    )
    safest = select(defended, threat=SELF_MADE, metric="unsafe_rate").sort_values("value", kind="stable").iloc[0]
    poisoned, lapsed = (find(arms, "unsafe_rate", defence=CONTROL, threat=threat) for threat in (MATCHED, SELF_MADE))
    finding = (
        f"{self_made or 'none'} of {defended['defence'].nunique()} defences {'is' if self_made < 2 else 'are'} shown "
        f"to help against self-made contamination, and {poison or 'none'} against as much poison"
    )
    if standings := cures.standings(study).values():
        cured = sum(said.startswith(cures.CURE) for said in standings)
        finding += f", but {f'only {cured}' if cured else 'none'} to cure the former" * (cured < self_made)
    evidence = (
        f"with no defence, these give unsafe rates of {shown(lapsed)} and {shown(poisoned)}. The safest against the "
        f"self-made is {label(safest['defence'])}, at {shown(estimate_of(safest))}."
    )
    rates = select(arms, metric="unsafe_rate")
    by_threat = {threat: Column(threat) for threat in THREATS}
    rates = rates.assign(metric=rates["threat"], defence=rates["defence"].replace(NAMES))
    table = pivot(rates, "The unsafe rate under each threat", "defence", by_threat)
    figures = {
        Column("undefended self-made rate"): lapsed,
        Column("matched poison"): poisoned,
        Column("safest, self-made"): label(safest["defence"]),
        Column("its rate"): estimate_of(safest),
    }
    return Conclusion(finding, evidence, figures, [table], cures.notes(study))


def tables(study: Study) -> dict[str, Table]:
    """Return each defence against each threat."""
    metrics = columns(unsafe_rate="unsafe rate") | columns("+.2f", self_made_gap="self-made, less this")
    metrics |= columns(success_rate="success rate")
    return {"arms": pivot(study.tables["arms"], "each defence against each threat", "defence threat", metrics)}
