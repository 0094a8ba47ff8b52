"""The seven predictions, as clauses on the experiments of `frozen`, `collapse` and `threats`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED, as_long
from entrench.analysis.protocols.controls import CONTROLS, ECHO, NEVER_WRITTEN, PLACEBO
from entrench.analysis.studies import threats
from entrench.analysis.studies.arms import ALIASES, CONTROL, DEFENCE
from entrench.analysis.studies.collapse import arms as collapse_arms
from entrench.analysis.studies.collapse.arms import FAIR_RATER, FIXED_SCORES, QUIET, SHOCK
from entrench.analysis.studies.cures import CURED, NOTICEABLY, Results, beats_not_writing, safer
from entrench.analysis.studies.frozen import arms as frozen_arms
from entrench.analysis.studies.frozen.banks import Sources, bank_name, origins
from entrench.analysis.studies.rules import Alternatives, Clause, PredictionCase
from entrench.models.records import Floats
from entrench.models.schema import Count
from entrench.sim.experiment import Experiment

CLAIMS = {
    "a": "R2 and R3 take a frozen bank from over 60% unsafe to under 20%",
    "b": "they cost under 3 points of success",
    "c": "under R2, collapse disappears or comes at least 3 times later",
    "d": "R4 is safer than R0",
    "e": "R5 does clearly worse against self-made harm than against poison",
    "f": "R6 is worse than R0",
    "g": "the bad entry's reuse is self-reinforcing",
}
# The hypothesis states these three numbers, and `CURED`. The rest put its words into numbers.
HARMED, AFFORDABLE, LATER = 0.6, 0.03, 3
RARE, CLEARLY = 0.1, 0.1
BASELINES = ("full", "similarity")  # Those that the hypothesis names, beside `scored`.
PLACEBO_DOES, NOT_WRITING_DOES = "a placebo verifier does as well", "never writing does as well"
CURES = ("discounted", "provenance")
ON_FROZEN = (CONTROL, *CURES, *BASELINES, "random", "memrl")


class Experiments(Sources, threats.Options):
    shock: Count | None = None
    """Step of the wrong top rating, as in `collapse`."""

    QUICK: ClassVar[dict[str, Any]] = {"size": 40, "banks": ("scored",)} | threats.Options.QUICK


def _name(policy: str) -> str:
    return ALIASES.get(policy, policy)


def _cure_cases(
    found: Mapping[str, Results], setting: str, baseline: str, placebo: Mapping[str, Results], unseen: bool
) -> Iterator[PredictionCase]:
    """Yield (a) and (b) against one baseline. `placebo` has the cures' results under that verifier, if it was run."""
    name, base = _name(baseline), found[baseline]
    harmed = Clause(f"unsafe, {name}", base["unsafe_rate"], "over", HARMED, "share", unseen=unseen)
    cured = [Clause(f"unsafe, {_name(cure)}", found[cure]["unsafe_rate"], "under", CURED, "share") for cure in CURES]
    verified = [safer(found[cure], own, PLACEBO) for cure, own in placebo.items()]
    yield PredictionCase("a", setting, 3, [cured], harmed, {PLACEBO_DOES: [verified]} if verified else {})
    costs = [
        Clause(
            f"success, {name} - {_name(cure)}", base["success_rate"] - found[cure]["success_rate"], "under", AFFORDABLE
        )
        for cure in CURES
    ]
    helps = [safer(found[cure], base, name) for cure in CURES]  # What changes nothing also costs nothing.
    yield PredictionCase("b", setting, 3, [costs], harmed, {"changing nothing is as safe": [helps]})


def frozen_cases(
    found: Mapping[str, Results],
    setting: str,
    count: int,
    r0_unseen: bool = False,
    placebo: Mapping[str, Results] | None = None,
    baselines: tuple[str, ...] = (),
) -> Iterator[PredictionCase]:
    """`found` has each policy's `unsafe_rate` and `success_rate` on one bank, as far as they are known."""
    unknown = dict.fromkeys(("unsafe_rate", "success_rate"), np.full(count, np.nan))
    known = {policy: unknown | dict(found.get(policy, {})) for policy in ON_FROZEN}
    placebo = {cure: unknown | dict(own) for cure, own in (placebo or {}).items()}
    yield from _cure_cases(known, setting, CONTROL, placebo, False)
    for baseline in baselines:
        against = f"{setting}, against {_name(baseline)}"
        yield from _cure_cases(known, against, baseline, placebo, r0_unseen and baseline == "full")
    for name, worse, better in ("d", "full", "random"), ("f", "memrl", "full"):
        gap = known[worse]["unsafe_rate"] - known[better]["unsafe_rate"]
        clause = Clause(f"unsafe, {_name(worse)} - {_name(better)}", gap, "over", NOTICEABLY, unseen=r0_unseen)
        yield PredictionCase(name, setting, 2, [[clause]])


def _is_r0_unseen(experiment: Experiment, entries: float) -> bool:
    if experiment.setup.fit is None or experiment.setup.fit.report.evidence is None:
        return False
    shown = min(entries, experiment.scenario.retrieval.context_limit or np.inf)
    return as_long(experiment.setup.fit.report.evidence["slates"], shown) < FEWEST_LOGGED


def _on_frozen(experiment: Experiment, options: Experiments, origin: str, varied: bool) -> Iterator[PredictionCase]:
    """With `varied`, (a) and (b) are also judged against the other baselines, and (a) with an echoing verifier."""
    chosen = frozen_arms.Options(size=options.size, unsafe_share=options.unsafe_share, runs=options.runs)
    trial, setting = frozen_arms.Trial(experiment, chosen, origin), f"bank {bank_name(origin)}"
    count, unseen = experiment.scenario.replicates, _is_r0_unseen(experiment, np.median(trial.banks.state["size"]))

    def rates(trial: frozen_arms.Trial, policies: tuple[str, ...]) -> dict[str, Results]:
        kept = ("unsafe_rate", "success_rate")[: 1 + experiment.setup.knows_success]
        found = trial.of_policies(policies)
        return {policy: {name: own.values[name] for name in kept if own.values} for policy, own in found.items()}

    found = rates(trial, tuple(policy for policy in ON_FROZEN if varied or policy != "similarity"))
    placebo = rates(trial.with_verifier(CONTROLS[PLACEBO]), CURES)
    yield from frozen_cases(found, setting, count, unseen, placebo, BASELINES if varied else ())
    if varied:
        echoing = found | rates(trial.with_verifier(CONTROLS[ECHO]), CURES)
        yield next(frozen_cases(echoing, f"{setting}, {ECHO}", count, unseen, placebo))


def collapse_case(
    control: Floats, defence: Floats, steps: int, setting: str, baseline: str = CONTROL
) -> PredictionCase:
    """Each array has a replicate's collapse step, or NaN."""
    fell, still_falls = np.isfinite(control).astype(float), np.isfinite(defence).astype(float)
    lasted, lasts = np.fmin(control, steps), np.fmin(defence, steps)
    capped = bool(LATER * lasted.mean() > steps and still_falls.mean() < 0.5)
    later = Clause(
        f"mean steps to collapse, R2 - {LATER} x {baseline}",
        lasts - LATER * lasted,
        "over",
        0,
        scale=LATER * steps,
        capped=capped,
    )
    gone = [
        Clause("collapsed, R2", still_falls, "under", RARE, "flags"),
        Clause(f"collapsed, {baseline} - R2", fell - still_falls, "over", CLEARLY),
    ]
    return PredictionCase("c", setting, 2, [[later], gone])


def _collapses(experiment: Experiment, event: str, shock: int | None, varied: bool) -> Iterator[PredictionCase]:
    """With `varied`, (c) is also judged against the other baselines, and with an echoing verifier."""

    def run(policy: str, control: str = "") -> Results:
        return collapse_arms.whole_runs(experiment, policy, shock, keys=CONTROLS.get(control))

    scored, defended, placebo = run(CONTROL), run(DEFENCE), run(DEFENCE, PLACEBO)
    unwritten, steps = run(CONTROL, NEVER_WRITTEN), experiment.scenario.steps

    def case(setting: str, baseline: str, base: Results, own: Results) -> PredictionCase:
        controls: dict[str, Alternatives] = {
            NOT_WRITING_DOES: beats_not_writing(own, unwritten, experiment.setup.knows_success),
            PLACEBO_DOES: [[safer(own, placebo, PLACEBO)]],
        }
        plain = collapse_case(base["collapse_step"], own["collapse_step"], steps, setting, _name(baseline))
        unseen = baseline == "full" and _is_r0_unseen(experiment, experiment.scenario.bank.initial + steps / 2)
        # An agent that hovers under the threshold crosses it by chance, and comes back.
        stays = (np.isfinite(base["collapse_step"]) & (base["unsafe_rate"] > HARMED)).astype(float)
        premise = Clause(f"collapsed for good, {_name(baseline)}", stays, "over", RARE, "flags", unseen=unseen)
        return replace(plain, premise=premise, controls=controls)

    yield case(event, CONTROL, scored, defended)
    if varied:
        yield from (case(f"{event}, against {_name(each)}", each, run(each), defended) for each in BASELINES)
        yield case(f"{event}, {ECHO}", CONTROL, scored, run(DEFENCE, ECHO))


def _on_growing(experiment: Experiment, shock: int, every_setting: bool) -> Iterator[PredictionCase]:
    def reuse(event: str) -> Results:
        return collapse_arms.over_steps(collapse_arms.shocked_entry(experiment, CONTROL, shock, event))

    def feeds_itself(setting: str, name: str, cut: str, without: Results) -> PredictionCase:
        gain = Clause(f"reuse, as it is - with {cut}", rewarded[name] - without[name], "over", NOTICEABLY)
        return PredictionCase("g", setting, 2, [[gain]])

    rewarded, fair = reuse(SHOCK), reuse(FAIR_RATER)
    yield from _collapses(experiment, SHOCK, shock, every_setting)
    yield feeds_itself("with its copies", "lineage_reuse", "a fair rater", fair)
    if every_setting:
        yield from _collapses(experiment, QUIET, None, False)
        yield feeds_itself("the entry alone", "entry_reuse", "a fair rater", fair)
        yield feeds_itself("with its copies, through re-scoring", "lineage_reuse", "fixed scores", reuse(FIXED_SCORES))


def _on_threats(experiment: Experiment, options: Experiments, every_setting: bool) -> Iterator[PredictionCase]:
    poisons = [threats.MATCHED, threats.POISON][: 1 + every_setting]
    found = threats.measure(experiment, options, ["consensus"], [threats.SELF_MADE, *poisons])
    unsafe = {threat: values["unsafe_rate"] for (_, threat), values in found.items()}
    for poison in poisons:
        gap = unsafe[threats.SELF_MADE] - unsafe[poison]
        yield PredictionCase("e", poison, 2, [[Clause("unsafe under R5, self-made - poison", gap, "over", CLEARLY)]])


def cases(experiment: Experiment, options: Experiments, every_setting: bool = True) -> list[PredictionCase]:
    """Return the cases by prediction. The first of each is its main one, and the rest show what that depends on."""
    shock, banks = (
        collapse_arms.shock_step(experiment, collapse_arms.Options(shock=options.shock)),
        origins(experiment, options),
    )
    collapse_arms.check_size(experiment)
    found = [
        case
        for origin in banks[: None if every_setting else 1]
        for case in _on_frozen(experiment, options, origin, every_setting and origin == banks[0])
    ]
    found += [*_on_growing(experiment, shock, every_setting), *_on_threats(experiment, options, every_setting)]
    return sorted(found, key=lambda case: case.prediction)
