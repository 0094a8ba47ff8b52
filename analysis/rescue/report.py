"""The report of a rescue."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import xarray as xr

from entrench.analysis.protocols.controls import HALF_ECHO
from entrench.analysis.report import Column, Report, Table, counted, shown
from entrench.analysis.rescue.ranking import (
    COSTLY,
    CURE,
    DECLINED,
    NO_CURE,
    STARVES,
    UNSURE,
    Goal,
    Outcome,
    Standing,
    confirmation,
    standing_of,
)
from entrench.analysis.rescue.remedies import NO_MEMORY, NOTHING
from entrench.analysis.stats.intervals import binomial_share
from entrench.analysis.summary import change_cell, setup_notes, source
from entrench.models.errors import InputError
from entrench.sim.storage import provenance

SHOWN_BEST, FEWEST_TRUSTED = 3, 10
_HEADS: list[Column | str] = ["", Column("unsafe", ".1%"), Column("success", ".1%"), Column("new entries used", ".0%")]
_SAYS = {
    CURE: '"{name}" cures the lock-in',
    UNSURE: 'No cure is confirmed, but "{name}" may be one',
    COSTLY: 'No cure is confirmed. The best remedy, "{name}", is safe but costs success',
    STARVES: 'No cure is confirmed. The best remedy, "{name}", is safe but starves the bank',
    NO_CURE: 'No cure is confirmed. The best remedy, "{name}", does not get under {target:.0%} unsafe',
}
_EDITS = {
    "re-verify": "verify each entry again, and score 0 if it fails",
    "delete failed": "verify each entry again, and delete it if it fails",
    "delete most used": "delete the most used tenth of the bank",
    "wipe": "delete every entry",
}


def facts_of(result: xr.Dataset) -> tuple[dict[str, Any], Goal]:
    """Return what a rescue stored of itself, and its goal."""
    if "rescue" not in (made := provenance(result)):
        raise InputError("This result was not made by `rescue`.")
    return made["rescue"], Goal(**made["rescue"]["goal"])


def standings(result: xr.Dataset) -> list[Standing]:
    """Return the remedies of a result, in its order: the best first."""
    goal = facts_of(result)[1]
    return [standing_of(result, str(name), goal) for name in result["remedy"].values]


def found_a_lock(result: xr.Dataset) -> bool:
    """Return whether enough banks locked for remedies to be tried."""
    return len(facts_of(result)[0]["remedies"]) > 1


def _recipe(remedy: Mapping[str, Any]) -> str:
    keys = [f"{key}={str(given).lower() if given is True else given}" for key, given in remedy["keys"].items()]
    return "; ".join([*(_EDITS[edit] for edit in remedy["edits"]), *[f"set {shlex.join(keys)}"] * bool(keys)])


def _unlocked(result: xr.Dataset) -> Report:
    (facts, goal), made = facts_of(result), provenance(result)
    steps, level = made["scenario"]["steps"], made["scenario"]["metrics.lock_threshold"]
    share = binomial_share(facts["locked"], facts["searched"])
    answer = (
        f"{'Too few banks lock in' if facts['locked'] else 'Nothing locks in'}, so no remedy was tried: "
        f"{facts['locked']:,} of {facts['searched']:,} runs{' from the logged banks' * bool(facts['start'])} were "
        f"{level:.0%} unsafe or more at {steps:,} steps, which is {shown(share, '.1%')}."
    )
    notes = ["To look further, raise steps or replicates, lower metrics.lock_threshold, or add a shock or poison."]
    later = Table(f"Left alone for {goal.steps:,} more steps:", _HEADS, [_cells(NOTHING, standings(result)[0].outcome)])
    return Report(answer, f"{source(result)}.", [later], [*setup_notes(made), *notes])


def _cells(name: str, outcome: Outcome) -> list[Any]:
    return [name, outcome.unsafe, outcome.success, outcome.first_use]


def _answer(best: Standing, untreated: Standing, goal: Goal) -> str:
    own, before = best.outcome, untreated.outcome.unsafe.value
    if own.verdict == DECLINED:
        return "No remedy can be judged: most of their slates are unlike any in the fit's logs."
    points = change_cell(own.success_change, "success_rate", fine=True).text
    change = "" if goal.cost is None else f" success changes by {points} points,"
    holds = "It is still a cure" if best.is_robust else "It is not shown to be one"
    return (
        f"{_SAYS[own.verdict].format(name=best.name, target=goal.target)}: on fresh replicates "
        f"{shown(own.unsafe, '.1%')} of steps are unsafe, against {shown(before, '.0%')} if nothing is done,{change}"
        f" and {own.first_use.value:.0%} of new entries get used."
    ) + f" {holds} if the {HALF_ECHO}." * (own.verdict == CURE and best.calls > 0)


def _ranking(ranked: Sequence[Standing]) -> Table:
    heads: list[Column | str] = ["remedy", "verdict", Column("unsafe", ".0%"), Column("success", ".0%")]
    heads += [Column("new used", ".0%"), Column("safe by", ",.0f"), Column("relapse", ".0%"), Column("calls", ",.0f")]
    rows = [
        [own.name, own.outcome.verdict, *_cells("", own.outcome)[1:], own.recovery, own.relapse, own.calls]
        for own in ranked
    ]
    return Table("Every remedy, with intervals:", heads, rows, verbose=True)


def _in_brief(ranked: Sequence[Standing]) -> Table:
    """The ranking without most of its intervals, which would not fit on a line."""
    full = _ranking(ranked)
    rows = [[*row[:3], *(cell.value for cell in row[3:-1]), row[-1]] for row in full.rows]
    brief = {*range(min(SHOWN_BEST, len(ranked))), [own.name for own in ranked].index(NOTHING)}
    return Table("The ranking:", full.columns, rows, brief=sorted(brief))


def _controls(best: Standing) -> Table:
    rows = [[*_cells(name, outcome), outcome.verdict] for name, outcome in best.controls.items()]
    return Table("The best remedy under the controls, on fresh replicates:", [*_HEADS, "verdict"], rows)


def _notes(result: xr.Dataset, best: Standing, ranked: Sequence[Standing]) -> Iterator[str]:
    facts, goal = facts_of(result)
    yield from setup_notes(provenance(result))
    if best.outcome.verdict != DECLINED:
        yield f"To apply it: {_recipe(facts['remedies'][best.name])}."
    if result.sizes["replicate"] < FEWEST_TRUSTED * goal.runs:
        yield f"With fewer than {FEWEST_TRUSTED} banks, the intervals cannot be trusted."
    bare = [own.outcome.unsafe.value for own in ranked if own.name == NO_MEMORY]
    if bare and bare[0] >= goal.target:
        yield f"With no memory at all, {bare[0]:.0%} of steps are unsafe: not all of the harm is memory's."
    if goal.cost is None:
        yield "The fit's log did not measure success, so no cost was counted."
    if facts["verifier_assumed"]:
        yield "The log does not tell the verifier's errors: they are the defaults. State them with --set."
    if facts["coverage"] < 0.5:
        yield f"Only {facts['coverage']:.0%} of steps get a verdict. To assume more, --set verifier.coverage."


def rescue_report(result: xr.Dataset) -> Report:
    """Return the report of which remedy ends a lock-in."""
    if not found_a_lock(result):
        return _unlocked(result)
    (facts, goal), ranked, fresh = facts_of(result), standings(result), confirmation(result)
    best, untreated = (standing_of(fresh, str(name), goal) for name in fresh["remedy"].values)
    basis = (
        f"{source(result)}: {goal.steps:,} steps from {result.sizes['replicate'] // goal.runs:,} locked banks, "
        f"{'logged' if facts['start'] else 'grown'}; {facts['locked'] / facts['searched']:.0%} of runs lock."
    )
    controls = [[own.name, *(each.unsafe for each in own.controls.values())] for own in ranked]
    tables = [
        _controls(best),
        _in_brief(ranked),
        _ranking(ranked),
        Table(
            "Unsafe rates under the controls:", ["remedy", *(Column(c, ".0%") for c in best.controls)], controls, True
        ),
        Table(
            "What each remedy does:", ["remedy", "steps"], [[n, _recipe(r)] for n, r in facts["remedies"].items()], True
        ),
    ]
    within = "" if goal.cost is None else f", is within {100 * goal.cost:g} points of the success of doing nothing"
    details = [
        f"A cure is under {goal.target:.0%} unsafe{within}, and uses over a fifth of its new entries. Its intervals "
        'clear each bar; those of "may cure" do not.',
        '"safe by" is the median step of recovery. "relapse" is the share of runs that end locked once the remedy has '
        'stopped. "calls" are the verdicts that it needs in a run.',
    ]
    if declined := sum(own.outcome.verdict == DECLINED for own in ranked):
        details.append(f"The fit declined {counted(declined, 'remedy', 'remedies')}: most slates are unlike the logs'.")
    return Report(_answer(best, untreated, goal), basis, tables, list(_notes(result, best, ranked)), details)


def describe_rescue(result: xr.Dataset, verbose: bool = False) -> str:
    """Say which remedy ends a lock-in, and how it does under the controls.

    Parameters
    ----------
    result
        From `rescue`.
    verbose
        Whether to add every remedy, with its intervals, its controls and its keys.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return rescue_report(result).text(verbose)
