"""The report of a tuning."""

from collections.abc import Mapping, Sequence

from entrench.analysis.protocols.controls import CONTROLS
from entrench.analysis.report import Report, Table, WithText, counted, shown
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.analysis.summary import change_cell, form_of, in_points, label, the
from entrench.analysis.tuning.tables import BEST, ENDS, GIVEN, LAST, NONE, R2, SELECTED, Tuning
from entrench.sim.core.metrics import METRICS

FAMILIES_NAMED = 6


def _estimate(tuning: Tuning, role: str, name: str) -> Estimate[float]:
    value, low, high = (float(tuning.sealed[name + end][role]) for end in ENDS)
    spread = "fit" in tuning.provenance and not name.startswith(("validation_", "overstated"))
    covers = Covers.FIT_AND_SIMULATION if spread else Covers.SIMULATION
    return Estimate(value, low, high, covers, tuning.provenance["source"])


def _sealed(tuning: Tuning) -> str:
    return "the sealed task families" if tuning.provenance["tuning"]["sealed"] == "families" else "sealed replicates"


def _table(
    tuning: Tuning, title: str, roles: Sequence[str], columns: Mapping[str, tuple[str, str]], verbose: bool = True
) -> Table:
    """`columns` gives the heading of each of the sealed table's estimates, and the metric that it is a change in."""
    known = {name: column for name, column in columns.items() if name in tuning.sealed}

    def cell(role: str, name: str, changed: str) -> WithText | None:
        found = _estimate(tuning, role, name)
        if not changed:
            return WithText(found, shown(found, form_of(name.removeprefix("whole_"), fine=True)))
        return None if found.low == found.high else change_cell(found, changed, fine=True)  # None is against itself.

    heads = [
        heading + (f", in{unit}" if changed and (unit := in_points(changed)) else "")
        for heading, changed in known.values()
    ]
    rows = [[role, *(cell(role, name, changed) for name, (_, changed) in known.items())] for role in roles]
    brief = [number for number, role in enumerate(roles) if role not in (LAST, BEST)]
    return Table(title, ["role", *heads], rows, verbose, brief)


def _families(names: Sequence[str]) -> str:
    more = f" and {len(names) - FAMILIES_NAMED} more" if len(names) > FAMILIES_NAMED else ""
    return ", ".join(names[:FAMILIES_NAMED]) + more


def _answer(tuning: Tuning, metric: str) -> str:
    form = form_of(metric, fine=True)
    before = _estimate(tuning, GIVEN, metric)
    if not tuning.selected:
        return (
            f"Keep the settings as given: no candidate was shown to improve {the(metric)} within the cost. "
            f"On {_sealed(tuning)} it is {shown(before, form)}."
        )
    after, gain = (_estimate(tuning, SELECTED, name) for name in (metric, "gain"))
    cost = ""
    if "success_change" in tuning.sealed and metric != "success_rate":
        change = change_cell(_estimate(tuning, SELECTED, "success_change"), "success_rate", fine=True)
        cost = f", and success changes by {change.text} points"
    settings = ", ".join(f"{key}={label(value)}" for key, value in tuning.selected.items())
    choice = f"Set {settings}." if gain.low > 0 else f"The search chose {settings}, but its gain is not confirmed."
    return (
        f"{choice} On {_sealed(tuning)} {the(metric)} goes from {shown(before.value, form)} to "
        f"{shown(after.value, form)}, a gain of {change_cell(gain, metric, fine=True).text}{in_points(metric)}{cost}."
    )


def tuning_report(tuning: Tuning) -> Report:
    """Return the report of what `tune` selected."""
    made, facts = tuning.provenance, tuning.provenance["tuning"]
    metric, scenario, tried = facts["metric"], made["scenario"], int((tuning.frontier["part"] == "development").sum())
    cost = (
        "with no cost counted" if facts["cost"] is None else f"at a cost of at most {facts['cost']:g} points of success"
    )
    basis = (
        f"{made['source'].capitalize()}, not measured: {counted(tried, 'candidate')} of {scenario['steps']:,} steps, "
        f"against the scenario as given (policy {scenario['retrieval.policy']}), {cost}."
    )
    changes = {"gain": ("gain", metric), "success_change": ("success change", "success_rate")}
    results = {name: (METRICS[name].label, "") for name in (metric, "success_rate")} | changes
    overstated = {
        "validation_gain": ("gain on validation", metric),
        "overstated": ("less the sealed gain", metric),
        "overstated_by_luck": ("less a rerun's gain (luck)", metric),
    }
    over_r2 = {f"{name}_over_r2": column for name, column in changes.items()}
    whole = {f"whole_{name}": column for name, column in results.items()}
    candidates = [[role, tuning.sealed["settings"][role]] for role in (R2, LAST, BEST, SELECTED)]
    parts = [[name, own["replicates"], _families(own["families"])] for name, own in facts["parts"].items()]
    controls = [SELECTED, *CONTROLS] if tuning.selected else []
    learning = {name: (METRICS[name].label, "") for name in (metric, "success_rate", "first_use_share")}
    if facts["sealed"] == "families":
        in_use, scope = [GIVEN, R2, SELECTED], "The intervals hold for these families only."
    else:
        in_use, scope = [], "With under three task families, fresh replicates were sealed: the tasks are not held out."
    tables = [
        _table(tuning, f"On {_sealed(tuning)}:", [GIVEN, NONE, R2, LAST, BEST, SELECTED], results, verbose=False),
        _table(tuning, "The selected settings under the controls:", controls, learning, verbose=False),
        _table(tuning, "How far validation overstated the gain:", [LAST, BEST, SELECTED], overstated),
        _table(tuning, f"On {_sealed(tuning)}, against {R2}:", [SELECTED], over_r2),
        _table(tuning, "On all families together, as in use. This is not held out:", in_use, whole),
        Table("Candidates:", ["role", "settings"], candidates, verbose=True),
        Table("Parts of the tasks:", ["part", "replicates", "families"], parts, verbose=True),
    ]
    notes = [f"{scope} R2 is `discounted`.", *tuning.notes]
    return Report(_answer(tuning, metric), basis, tables, notes)


def describe_tuning(tuning: Tuning, verbose: bool = False) -> str:
    """Say which settings were selected, and how they did in the sealed test and under its controls.

    Parameters
    ----------
    tuning
        From `tune`.
    verbose
        Whether to add the other finalists, the comparison with R2, and the run on all families together.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return tuning_report(tuning).text(verbose)
