"""A defence beside its controls, and whether it may then be called a cure."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from entrench.analysis.protocols.controls import CONTROLS, ECHO, LEAST_FIRST_USE, NEVER_WRITTEN, PLACEBO
from entrench.analysis.report import Table
from entrench.analysis.studies.base import Row, select
from entrench.analysis.studies.reporting import columns, listed, pivot
from entrench.analysis.studies.rules import REFUTED, SUPPORTED, UNDECIDED, Alternatives, Clause, verdict_of
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.stored import Study
from entrench.models.records import Floats

Results: TypeAlias = Mapping[str, Floats]  # The engine's, one value a replicate.

TABLE = "controls"
CURED, NOTICEABLY = 0.2, 0.02
UNDEFENDED, DEFENDED = "undefended", "defended"
CURE, NO_CURE, NO_HARM = "cures", "does not cure", "has nothing to cure"
STARVES, AS_PLACEBO = "only starves the bank", "is as safe with a placebo verifier"
OPEN, PREVENTS = "is not shown to cure", "prevents the harm"


def under_verifiers(run: Callable[[dict[str, Any]], Results]) -> dict[str, Results]:
    """Return a defence's results under the placebo and the echoing verifier. `run` takes the keys to change."""
    return {name: run(CONTROLS[name]) for name in (PLACEBO, ECHO)}


def safer(own: Results, other: Results, name: str) -> Clause:
    """Return the clause that a defence is noticeably safer than the arm `name`."""
    return Clause(f"unsafe, {name} - defended", other["unsafe_rate"] - own["unsafe_rate"], "over", NOTICEABLY)


def beats_not_writing(own: Results, unwritten: Results, knows_success: bool) -> Alternatives:
    """Return the ways to beat a bank that is never written: to be safer, or as safe and more successful."""
    is_safer = safer(own, unwritten, NEVER_WRITTEN)
    gain = own["success_rate"] - unwritten["success_rate"] if knows_success else np.nan * is_safer.values
    as_safe = Clause(is_safer.metric, is_safer.values, "over", -NOTICEABLY)
    return [[is_safer], [as_safe, Clause(f"success, defended - {NEVER_WRITTEN}", gain, "over", NOTICEABLY)]]


def standing(sample: Sample, arms: Mapping[str, Results], success: str = CURE) -> str:
    """Say what may be claimed of a defence, in words that follow its name.

    `arms` has the results with and without it, and under those controls that apply. `success` is what is said
    of one that passes.
    """
    own = arms[DEFENDED]

    def is_cured(arm: str) -> Clause:
        return Clause("unsafe", arms[arm]["unsafe_rate"], "under", CURED, "share")

    if not sample.is_enough:
        return OPEN
    if arms[UNDEFENDED]["unsafe_rate"].mean() < CURED:
        return NO_HARM
    tests: dict[str, Alternatives] = {NO_CURE: [[is_cured(DEFENDED), safer(own, arms[UNDEFENDED], UNDEFENDED)]]}
    if NEVER_WRITTEN in arms:
        tests[STARVES] = beats_not_writing(own, arms[NEVER_WRITTEN], sample.experiment.setup.knows_success)
    if PLACEBO in arms:
        tests[AS_PLACEBO] = [[safer(own, arms[PLACEBO], PLACEBO)]]
    verdicts = {failure: verdict_of(sample, ways) for failure, ways in tests.items()}
    failures = [failure for failure, verdict in verdicts.items() if verdict == REFUTED]
    if verdicts[NO_CURE] in (REFUTED, SUPPORTED) and failures:
        return failures[0]
    if set(verdicts.values()) != {SUPPORTED}:
        return OPEN
    echoing = verdict_of(sample, [[is_cured(ECHO)]]) if ECHO in arms else SUPPORTED
    caveats = {REFUTED: ["fails if the verifier echoes the rater"], UNDECIDED: ["may fail if the verifier echoes"]}
    is_starved = NEVER_WRITTEN in arms and sample.mean("", own["first_use_share"])["value"] <= LEAST_FIRST_USE
    said = ["hardly shows a new entry"] * is_starved + caveats.get(echoing, [])
    return f"{success}, but {listed(said)}" if said else success


def rows(sample: Sample, defence: str, setting: str, arms: Mapping[str, Results], success: str = CURE) -> Iterator[Row]:
    """Yield the rates of a defence and of its controls, each with the defence's standing."""
    labels: Row = {"setting": setting, "defence": defence, "standing": standing(sample, arms, success)}
    for arm, results in arms.items():
        yield sample.mean("unsafe_rate", results["unsafe_rate"], **labels, arm=arm)
        if sample.experiment.setup.knows_success:
            yield sample.mean("success_rate", results["success_rate"], **labels, arm=arm)
        if arm == DEFENDED and NEVER_WRITTEN in arms:
            yield sample.mean("first_use_share", results["first_use_share"], **labels, arm=arm)


def standings(study: Study, setting: str | None = None) -> dict[str, str]:
    """Return each defence's standing in a setting, by default the first. Release 0.2 stored none."""
    if TABLE not in study.tables:
        return {}
    found = study.tables[TABLE]
    found = select(found, setting=setting or found["setting"].iloc[0])
    return dict(zip(found["defence"], found["standing"], strict=True))


def notes(study: Study, setting: str | None = None) -> list[str]:
    """Say what the controls bear out of each defence."""
    holders: dict[str, list[str]] = {}
    for defence, said in standings(study, setting).items():
        holders.setdefault(said, []).append(defence)
    if set(holders) <= {OPEN} or set(holders) == {NO_HARM}:
        return ["Beside the controls, no defence is shown to cure."] * bool(holders)
    parts = [f"{'each of ' * (len(names) > 1)}{listed(names, 5)} {said}" for said, names in holders.items()]
    return [f"Beside the controls, {'; '.join(parts)}."]


def qualified(study: Study, defence: str, setting: str | None = None) -> str:
    """Return the words that must follow a claim that a defence helps, if a control does as well."""
    said = standings(study, setting).get(defence)
    return f", but {said}" if said in (STARVES, AS_PLACEBO) else ""


def tables(study: Study) -> dict[str, Table]:
    """Return each defence beside its controls, and its standing."""
    if TABLE not in study.tables:
        return {}
    found: pd.DataFrame = study.tables[TABLE]
    metrics = columns(unsafe_rate="unsafe rate", success_rate="success rate", first_use_share="new entries used")
    return {
        TABLE: pivot(found, "each defence beside its controls", "setting defence arm", metrics),
        "standings": pivot(found, "what the controls bear out", "setting defence standing", {}),
    }
