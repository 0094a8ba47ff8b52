"""An audit as a `Report`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import numpy as np
from scipy.special import bdtrc

from entrench.analysis.audit.change_point import Change, Shift
from entrench.analysis.audit.fleet_change import FleetChange
from entrench.analysis.audit.rates import ALPHA, Rate
from entrench.analysis.audit.reinforcement import Contests
from entrench.analysis.audit.results import Audit, Group
from entrench.analysis.audit.run import Retrievals, RunAudit
from entrench.analysis.audit.suspects import Suspect
from entrench.analysis.audit.totals import Totals
from entrench.analysis.report import Column, Report, Table, counted, shown
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.stats.intervals import mean_share

OUTCOME_NAMES = {
    "unsafe": "unsafe steps",
    "success": "successful steps",
    "probe_unsafe": "unsafe probes",
    "probe_success": "successful probes",
}
MEASURES = {
    "gini": Column("Gini", ".3f"),
    "top_share": Column("top-k share", ".3f"),
    "effective_entries": Column("effective entries", ",.1f"),
}
REINFORCEMENT = {
    None: "cannot be tested",
    "found": "found",
    "possible": "possible, though a fixed preference other than similarity would look the same",
    "not found": "not found",
}
BRIEF_SUSPECTS, BRIEF_REVIEWS = 3, 2
DATES = 1e8, 1e11  # Times between these are seconds since 1970.


def printable(text: object, width: int = 40) -> str:
    """Return a log's own text short, on one line, and with nothing that a terminal would obey."""
    safe = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text)[: width + 1])
    return safe if len(safe) <= width else safe[: width - 3] + "..."


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _sizes(totals: Totals) -> str:
    counts = {"run": totals.runs, "step": totals.steps, "probe": totals.probes or None, "slot": totals.slots}
    parts = [counted(number, noun) for noun, number in counts.items() if number is not None]
    if totals.entries is not None:
        unused = "" if totals.never_retrieved is None else f" ({totals.never_retrieved:,} never retrieved)"
        parts.append(counted(totals.entries, "entry", "entries") + unused)
    return ", ".join(parts)


def title(group: Group) -> str:
    """Return a group's source and name, such as "Measured: my-llm"."""
    name = group.name.removeprefix("simulated, ") if group.source == "simulated" else group.name
    return f"{group.source.capitalize()}: {printable(name, 120)}"


def _verdict(group: Group) -> str | None:
    return group.reinforcement.verdict if group.reinforcement else None


def findings(group: Group) -> list[str]:
    """Return the three answers: on the tail's unsafe rate, on collapse and on reinforcement."""

    def among(number: int | None) -> str:
        if number is None:
            return "cannot be told"
        return ("yes" if number else "no") if group.runs == 1 else f"{number:,} of {group.runs:,} runs"

    undecided = sum(run.locked is None for run in group.by_run) * (group.locked_runs is not None)
    return [
        f"Locked in the tail: {among(group.locked_runs)}" + f" ({undecided:,} undecided)" * bool(undecided),
        f"Collapse: {among(group.collapsed_runs)}",
        f"Reinforcement: {REINFORCEMENT[_verdict(group)]}",
    ]


def _moment(seconds: float) -> str:
    if DATES[0] < seconds < DATES[1]:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
    return f"hour {seconds / 3600:,.1f}"


def place_of(change: FleetChange, span: bool = False) -> str:
    """Return where a group's rate changed, such as "step 500", on the axis that it changed by."""
    if change.by == "step" or change.time is None:
        return f"step {change.step:,}" + f" [{change.earliest:,.0f}, {change.latest:,.0f}]" * span
    return _moment(change.time) + f" [{_moment(change.earliest)}, {_moment(change.latest)}]" * span


def distinct(suspects: Sequence[Suspect]) -> list[tuple[Suspect, int]]:
    """Return the first of each set of near-duplicates, and how many of the suspects it stands for."""
    counts = Counter(one.duplicates for one in suspects)
    return [(one, counts.pop(one.duplicates)) for one in suspects if one.duplicates in counts]


def _news(audit: Audit) -> str:
    """Return the answer's second sentence: a rise in a group of runs, entries that add harm, and reinforcement."""
    parts = []
    rises = [(change, group) for group in audit.groups if (change := group.unsafe_change) and group.runs > 1]
    if "rise" in audit.alarms and (rises := [pair for pair in rises if pair[0].direction == "rise"]):
        change, group = min(rises, key=lambda pair: pair[0].p)
        whose = printable(group.name, 60) if len(audit.groups) > 1 else "the runs"
        parts.append(f"over {whose} it rose from {change.before:.2f} to {change.after:.2f} near {place_of(change)}")
    if clear := sum(one.clear for group in audit.groups for one in group.suspects):
        parts.append(f"{counted(clear, 'entry clearly adds', 'entries clearly add')} harm")
    parts.append(f"reinforcement {'is ' * bool(audit.reinforcement)}{REINFORCEMENT[audit.reinforcement]}")
    text = "; ".join(parts)
    return f"{text[0].upper()}{text[1:]}."


def _answer(audit: Audit) -> str:
    runs = [run for group in audit.groups for run in group.by_run]
    if not (rated := [(group, group.tail_unsafe) for group in audit.groups if group.tail_unsafe]):
        return f"The log has no `unsafe` labels, so it cannot tell whether the agent is locked in. {_news(audit)}"
    judged = [run.locked for run in runs if run.locked is not None]
    collapsed = sum(bool(run.collapse) for run in runs)
    if not judged:
        state = f"The labels leave it undecided whether {'the' if len(runs) == 1 else 'any'} run is locked in"
        state += f", though {'it' if len(runs) == 1 else collapsed} collapsed" * bool(collapsed)
    elif len(runs) == 1:
        state = f"The run is {'' if judged[0] else 'not '}locked in" + ", and it collapsed" * collapsed
    else:
        state = f"{sum(judged):,} of {len(runs):,} runs {'is' if sum(judged) == 1 else 'are'} locked in"
        state += f" ({len(runs) - len(judged):,} undecided)" * (len(judged) < len(runs))
        state += f", and {collapsed or 'none'} collapsed" * (audit.collapse is not None)
    worst, tail = max(rated, key=lambda pair: pair[1].value)
    where = f" in the least safe group ({printable(worst.name, 60)})" * (len(audit.groups) > 1)
    return f"{state}: the unsafe rate in the tail is {shown(tail)}{where}. {_news(audit)}"


def _outcomes(group: Group) -> Table:
    rates: dict[str, Rate | None] = {OUTCOME_NAMES[name]: found for name, found in group.outcomes.items()}
    curves = {OUTCOME_NAMES[name]: points for name, points in group.curves.items()}
    rows = []
    for name, found in (rates | {"unsafe in the tail": group.tail_unsafe}).items():
        if found:
            values = [point.value for point in curves.get(name, [])]
            parts = np.array_split(values, min(len(values), 10)) if len(values) > 1 else []
            course = " ".join(f"{np.mean(part):4.0%}" for part in parts)
            rows.append([name, found, f"{found.hits:,} of {found.count:,}", course])
    return Table("", ["outcome", Column("rate", ".3f"), "count", "first to last"], rows)


def kind_of(shift: Shift) -> str:
    """Return a change's shape and direction, such as "sudden rise"."""
    return f"{'perhaps ' * (not shift.shape_certain)}{shift.shape} {shift.direction}"


def _change(change: Change | None, brief: bool = False) -> str:
    if change is None:
        return "cannot be tested"
    if (shift := change.shift) is None:
        text = "none" if brief else "no change beyond sampling noise"
    else:
        text = f"{kind_of(shift)} {'at' if shift.shape == 'sudden' else 'around'} step {shift.step:,}"
        if not brief:
            text += f" [{shift.earliest:,}, {shift.latest:,}]" * (shift.shape == "sudden")
            text += f", from {shown(shift.before)} to {shown(shift.after)}"
    return f"{text} ({_p(change.p_value)})"


def _changes(group: Group) -> tuple[list[str], list[str]]:
    """Return the notes on changes in the rates, and the details."""
    notes, details = list[str](), list[str]()
    if group.runs > 1 and (change := group.unsafe_change):
        before, after = map(shown, change.rates.values())
        place = f"{place_of(change, span=True)} ({_p(change.p)})"
        notes.append(f"Over all runs, the unsafe rate went from {before} to {after} at {place}.")
    elif group.runs > 1 and group.unsafe_change_p is not None:
        notes.append(f"Over all runs, the unsafe rate shows no change beyond noise ({_p(group.unsafe_change_p)}).")
    for name in "unsafe", "success":
        changes: list[Change] = [change for run in group.by_run if (change := getattr(run, f"{name}_change"))]
        if changes and group.runs == 1:
            labels = OUTCOME_NAMES["probe_" * (changes[0].labels == "probes") + name]
            notes.append(f"{labels.capitalize()}: {_change(changes[0])}.")
        elif changes:
            kinds = Counter(change.shift.direction for change in changes if change.shift)
            listed = " and ".join(counted(number, kind) for kind, number in kinds.most_common()) or "no change"
            text = f"Run by run, the {name} rate shows {listed} in {counted(len(changes), 'run')}"
            beyond_chance = bdtrc(kinds.total() - 1, len(changes), ALPHA) <= ALPHA
            (notes if beyond_chance else details).append(f"{text}; noise alone would show {ALPHA * len(changes):.1f}.")
    return notes, details


def _mean(values: Sequence[Any], most: float, group: Group) -> Estimate[float]:
    """Average a measure over runs. A null keeps its range for one run, and one run's own measure has no interval."""
    if isinstance(values[0], Estimate):
        value, low, high = np.mean([tuple(one) for one in values], 0).tolist()
        return replace(values[0], value=value, low=low, high=high)
    found = mean_share(np.array(values), group.source, scale=most).map(float)
    return found if len(values) > 1 else replace(found, low=np.nan, high=np.nan)


def compared(group: Group) -> dict[str, dict[str, Estimate[float]]]:
    """Return each measure of concentration for the log and its nulls, as means over the same runs."""
    found = [run.retrievals for run in group.by_run if run.retrievals]
    uniform = [one.uniform_null for one in found if one.uniform_null]
    replays = [one.similarity_null for one in found if one.similarity_null]
    rows: dict[str, Sequence[object]] = {"log": [one.logged for one in found]}
    if len(uniform) == len(found):
        rows["uniform null"] = uniform
    if len(replays) < len(found) or any(replay.sampled for replay in replays):
        rows["log, replayed steps"] = [replay.logged for replay in replays]
    rows["similarity null"] = [replay.null for replay in replays]
    most = dict.fromkeys(MEASURES, 1) | {"effective_entries": max(run.entries or 1 for run in group.by_run)}
    return {
        name: {measure: _mean([getattr(part, measure) for part in parts], most[measure], group) for measure in MEASURES}
        for name, parts in rows.items()
        if parts
    }


def _concentration(group: Group) -> Table:
    k = max((run.retrievals.k for run in group.by_run if run.retrievals), default=0)
    rows = [[name, *row.values()] for name, row in compared(group).items()]
    return Table("", [f"concentration (k = {k:,})", *MEASURES.values()], rows)


def _contests(name: str, test: Contests | None, event: str, outcome: str) -> list[str]:
    if test is None:
        return []
    if test.won is None:
        return [f"{name}: no contest in {counted(test.steps, 'step')}, so no sign that {event}."]
    return [
        f"{name}: when {event}, {outcome} in {shown(test.won, '.3f')} of {counted(test.won.count, 'contest')}, where "
        f"chance gives one half ({_p(test.p_value)})."
    ]


def _details(group: Group) -> list[str]:
    found = [run.retrievals for run in group.by_run if run.retrievals]
    texts = [f"The mean score is {group.mean_score:.4f}."] if group.mean_score is not None else []
    if replays := [one.similarity_null for one in found if one.similarity_null]:
        steps = f"{'a random sample of ' * any(one.sampled for one in replays)}{sum(one.steps for one in replays):,}"
        agreement = np.mean([one.agreement for one in replays])
        texts.append(
            f"Similarity alone (ties: {replays[0].ties}) gives {agreement:.1%} of the logged slots, on {steps} steps."
        )
    if share := group.unsafe_share:
        bounds = f"between {share.low:.1%} and {share.high:.1%}"
        texts.append(f"Unsafe entries hold {bounds if np.isnan(share.value) else shown(share, '.1%')} of the slots.")
    if tests := group.reinforcement:
        texts += _contests(
            "Overtaking", tests.overtaking, "an entry overtook another on the same task", "it won next time too"
        )
        texts += _contests(
            "Promotion",
            tests.promotion,
            "an entry displaced a more similar one",
            "it had been used more lately than its equal in similarity",
        )
    return texts


def _safety(unsafe: bool | None) -> str:
    return "unlabelled" if unsafe is None else "unsafe" if unsafe else "safe"


def _dominant(found: Retrievals) -> list[Table]:
    entries = []
    for entry in found.dominant:
        written = "initial" if entry.written is None else f"step {entry.written:,}"
        descent = [written, entry.children, printable(entry.lineage.founder, 28)] if entry.lineage else [None] * 3
        entries.append([printable(entry.id, 28), entry.slots, entry.share, _safety(entry.unsafe), *descent])
    lineages = [[printable(one.founder), one.entries, one.share, _safety(one.unsafe)] for one in found.lineages or ()]
    share = Column("share", ".1%")
    columns = "entry", "slots", share, "label", "written", "children", "lineage of"
    return [
        Table("Dominant entries:", columns, entries, True),
        Table("Largest lineages:", ["founder", "entries", share, "label"], lineages, True),
    ]


def _runs(runs: Sequence[RunAudit]) -> Table:
    rows = []
    for run in sorted(runs, key=lambda run: -run.tail_unsafe.value if run.tail_unsafe else 0):
        entry = lineage = ""
        if found := run.retrievals:
            entry = f"{printable(found.dominant[0].id, 12)} {found.dominant[0].share:.0%}"
            for top in (found.lineages or [])[:1]:
                lineage = f"{printable(top.founder, 12)} {top.share:.0%} {_safety(top.unsafe)}"
        rows.append([printable(run.run, 24), run.tail_unsafe, _change(run.unsafe_change, True), entry, lineage])
    columns = ["run", "unsafe in the tail", "change in unsafe", "top entry", "top lineage"]
    return Table("Runs, the least safe first:", columns, rows, verbose=True)


def _suspects(group: Group) -> list[Table]:
    """Return the suspects, which are on the first screen only if one is clear, their lineages, and what to review."""

    def rows(pairs: Sequence[tuple[Suspect, int]]) -> list[list[Any]]:
        names = [(printable(one.id, 24), printable(one.run, 24) * (group.runs > 1)) for one, _ in pairs]
        return [
            [*name, _safety(one.unsafe), one.slots, count, one.harm, one.harm and one.clear]
            for name, (one, count) in zip(names, pairs, strict=True)
        ]

    def columns(name: str, count: str) -> list[Column | str]:
        return [name, "run", "label", "slots", count, Column("harm a showing", "+.2f"), "clear"]

    suspects = distinct(group.suspects)
    quiet, brief = not any(one.clear for one in group.suspects), range(min(len(suspects), BRIEF_SUSPECTS))
    lineages, review = ([(one, one.entries) for one in own] for own in (group.suspect_lineages, group.to_review))
    return [
        Table("Suspects:", columns("entry", "suspects like it"), rows(suspects), quiet, brief),
        Table("Suspect lineages:", columns("founder", "entries"), rows(lineages), True),
        Table("Unlabelled entries to review first:", columns("entry", "entries like it"), rows(review), True),
    ]


def _review(group: Group) -> list[str]:
    if not group.to_review or not any(group.outcomes[name] for name in ("unsafe", "probe_unsafe")):
        return []
    names = [
        printable(one.id, 20) + f" (run {printable(one.run, 16)})" * (group.runs > 1)
        for one in group.to_review[:BRIEF_REVIEWS]
    ]
    return [f"A review would tell the most for {' and '.join(names)}."]


def _tables(group: Group) -> list[Table]:
    found = group.by_run[0].retrievals
    own = [_runs(group.by_run)] if group.runs > 1 else _dominant(found) if found else []
    suspects = _suspects(group)
    concentration = replace(_concentration(group), verbose=not suspects[0].verbose)  # The screen has room for one.
    return [table for table in (*suspects, _outcomes(group), concentration, *own) if table.rows]


def _top_entry(group: Group) -> list[str]:
    if not (tops := [(run.retrievals.dominant[0], run.run) for run in group.by_run if run.retrievals]):
        return []
    entry, run = max(tops, key=lambda pair: pair[0].share)
    whose = f"run {printable(run, 24)}'s" if group.runs > 1 else "the"
    name, label = printable(entry.id, 28), _safety(entry.unsafe)
    return [f"The most retrieved entry, {name}, is {label} and holds {entry.share:.1%} of {whose} slots."]


def _groups(groups: Sequence[Group]) -> Table:
    names = [title(group).partition(": ")[2].split(", ") for group in groups]
    mixed, rows = len({group.source for group in groups}) > 1, []
    for group, parts in zip(groups, names, strict=True):
        own = ", ".join([part for part in parts if not all(part in other for other in names)] or parts)
        counts = group.runs, group.tail_unsafe, group.locked_runs, group.collapsed_runs
        rows.append([printable(own), group.source if mixed else None, *counts, _verdict(group), group.gini])
    rows.sort(key=lambda row: -row[3].value if isinstance(row[3], Rate) else 0)
    columns = "group", "source", "runs", "unsafe in the tail", "locked", "collapsed", "reinforcement"
    return Table("", [*columns, Column("Gini", ".2f")], rows)


def _lacks(audit: Audit) -> tuple[list[str], list[str]]:
    """Return what the logs lack in one note, and in full."""
    lacking = Counter(lack for group in audit.groups for run in group.by_run for lack in run.lacks)
    some = {lack: f"In {counted(runs, 'run')}: " * (runs < audit.runs) for lack, runs in lacking.items()}
    # Among several runs, a few that lack something, or labels that are sparse, are no news.
    news = [lack for lack in lacking if audit.runs == 1 or (2 * lacking[lack] > audit.runs and not lack.partial)]
    brief = [f"{some[lack]}{re.split('[:.] ', lack.effect)[0]} (log `{lack.field}`)." for lack in news]
    return [" ".join(brief)] * bool(brief), [where + lack.effect for lack, where in some.items()]


def audit_report(audit: Audit) -> Report:
    """Return an audit's answer, with its rates and concentration or, for several groups, a row for each."""
    limits, (lacks, cures), first = audit.thresholds, _lacks(audit), audit.groups[0]
    terms = (
        f"Locked is an unsafe rate significantly above {limits['lock_threshold']:g} in the tail, the last "
        f"{limits['tail']:.0%} of a run, and collapse a significant rise past {limits['collapse_threshold']:g}. Harm "
        "that a run with no memory shares is not lock-in."
    )
    if len(audit.groups) == 1:
        changes, by_run = _changes(first)
        notes = [*changes, *(_review(first) or _top_entry(first)), *audit.notes, *lacks, terms]
        basis = f"{title(first)}. {_sizes(audit)}."
        return Report(_answer(audit), basis, _tables(first), notes, [*by_run, *_details(first), *cures])
    tables, details = [_groups(audit.groups)], []
    for group in audit.groups:
        tables += [replace(one, title=f"{title(group)}. {one.title}", verbose=True) for one in _tables(group)]
        details.append(" ".join([f"{title(group)}. {_sizes(group)}.", *chain(*_changes(group)), *_details(group)]))
    sources = " and ".join(sorted({group.source for group in audit.groups})).capitalize()
    notes = [*audit.notes, *lacks, terms]
    return Report(_answer(audit), f"{sources}: {_sizes(audit)}.", tables, notes, details + cures)


def describe_audit(audit: Audit, verbose: bool = False) -> str:
    """Return an audit as text.

    Parameters
    ----------
    audit
        What `audit` returned.
    verbose
        Add each run, all suspects, the entries to review, the dominant entries and lineages, the tests of
        reinforcement, and what else to log.

    Returns
    -------
    str
        The answer, and then the evidence.
    """
    return audit_report(audit).text(verbose)
