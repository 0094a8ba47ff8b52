"""An audit in plain text."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from entrench.analysis.audit.change_point import Change, Shift
from entrench.analysis.audit.rates import ALPHA, Interval, Rate, over_runs
from entrench.analysis.audit.reinforcement import Contests
from entrench.analysis.audit.results import Audit, Group
from entrench.analysis.audit.run import Retrievals, RunAudit
from entrench.analysis.audit.totals import Totals
from entrench.analysis.stats.intervals import LEVEL
from entrench.analysis.text import WIDTH, paragraphs, table

MOST_RUNS = 12
OUTCOME_NAMES = {
    "unsafe": "unsafe steps",
    "success": "successful steps",
    "probe_unsafe": "unsafe probes",
    "probe_success": "successful probes",
}
MEASURES = {"gini": ("Gini", 3), "top_share": ("top-k share", 3), "effective_entries": ("effective entries", 1)}
REINFORCEMENT = {
    None: "cannot be tested",
    "found": "found",
    "possible": "possible, though a fixed preference other than similarity would look the same",
    "not found": "not found",
}


def shown(text: object, width: int = 40) -> str:
    """Return a log's own text short, on one line, and with nothing that a terminal would obey."""
    safe = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text)[: width + 1])
    return safe if len(safe) <= width else safe[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else noun.replace('entry', 'entrie') + 's'}"


def _interval(found: Interval | None, digits: int = 3) -> str:
    if found is None:
        return "unknown"
    return f"{found.value:,.{digits}f} [{found.low:,.{digits}f}, {found.high:,.{digits}f}]"


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _sizes(totals: Totals) -> str:
    counts = {"run": totals.runs, "step": totals.steps, "probe": totals.probes or None}
    counts |= {"entry": totals.entries, "slot": totals.slots}
    parts = [counted(number, noun) for noun, number in counts.items() if number is not None]
    return ", ".join(parts) + (
        f"; {counted(totals.never_retrieved, 'entry')} never retrieved" if totals.never_retrieved is not None else ""
    )


def findings(group: Group) -> list[str]:
    """Return the three answers: on the tail's unsafe rate, on collapse and on reinforcement."""

    def among(number: int | None) -> str:
        if number is None:
            return "cannot be told"
        return ("yes" if number else "no") if group.runs == 1 else f"{number:,} of {group.runs:,} runs"

    return [
        f"Locked in the tail: {among(group.locked_runs)}",
        f"Collapse: {among(group.collapsed_runs)}",
        f"Reinforcement: {REINFORCEMENT[group.reinforcement.verdict if group.reinforcement else None]}",
    ]


def _outcomes(group: Group) -> list[str]:
    rates: dict[str, Rate | None] = {OUTCOME_NAMES[name]: found for name, found in group.outcomes.items()}
    curves = {OUTCOME_NAMES[name]: points for name, points in group.curves.items()}
    rows = [["", "rate", "count", "first to last"]]
    for name, found in (rates | {"unsafe in the tail": group.tail_unsafe}).items():
        if found:
            values = [point.value for point in curves.get(name, [])]
            parts = np.array_split(values, min(len(values), 10)) if len(values) > 1 else []
            course = " ".join(f"{np.mean(part):4.0%}" for part in parts)
            rows.append([name, _interval(found), f"{found.hits:,} of {found.count:,}", course])
    score = [f"  Mean score {group.mean_score:.4f}."] if group.mean_score is not None else []
    return ["", "Outcomes:", *(table(rows) if rows[1:] else ["  No labels."]), *score]


def kind_of(shift: Shift) -> str:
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
            text += f", from {_interval(shift.before)} to {_interval(shift.after)}"
    return f"{text} ({_p(change.p_value)})"


def _changes(runs: Sequence[RunAudit]) -> list[str]:
    texts = []
    for name in "unsafe", "success":
        changes: list[Change] = [change for run in runs if (change := getattr(run, f"{name}_change"))]
        if changes and len(runs) == 1:
            texts.append(f"{OUTCOME_NAMES['probe_' * (changes[0].labels == 'probes') + name]}: {_change(changes[0])}.")
        elif changes:
            kinds = Counter(kind_of(change.shift) for change in changes if change.shift)
            listed = ", ".join(counted(number, kind) for kind, number in kinds.most_common()) or "no change"
            by_chance = f"noise alone would show {ALPHA * len(changes):.1f}"
            texts.append(f"{name}: {listed} in {counted(len(changes), 'run')}; {by_chance}.")
    return paragraphs("Change points:", texts)


def _mean(values: Sequence[float | Interval], most: float) -> Interval:
    """Average a measure over runs. A null keeps its range for one run, and one run's own measure is exact."""
    if ranges := [astuple(one) for one in values if isinstance(one, Interval)]:
        return Interval(*np.mean(ranges, 0).tolist())
    shares = [Interval(share, share, share) for share in (np.array(values) / most).tolist()]
    return Interval(*(most * bound for bound in astuple(over_runs(shares))))


def compared(group: Group) -> dict[str, dict[str, Interval]]:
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
        name: {measure: _mean([getattr(part, measure) for part in parts], most[measure]) for measure in MEASURES}
        for name, parts in rows.items()
        if parts
    }


def title(group: Group) -> str:
    name = group.name.removeprefix("simulated, ") if group.source == "simulated" else group.name
    return f"{group.source.capitalize()}: {shown(name, 120)}"


def _concentration(group: Group) -> list[str]:
    def cell(found: Interval, digits: int) -> str:
        return f"{found.value:,.{digits}f}" if found.low == found.high else _interval(found, digits)

    if not (found := [run.retrievals for run in group.by_run if run.retrievals]):
        return []
    rows = [[name, *(cell(row[key], MEASURES[key][1]) for key in MEASURES)] for name, row in compared(group).items()]
    lines = ["", f"Concentration (k = {max(one.k for one in found):,}):"]
    lines += table([["", *(name for name, _ in MEASURES.values())], *rows])
    if replays := [one.similarity_null for one in found if one.similarity_null]:
        steps = f"{'a random sample of ' * any(one.sampled for one in replays)}{sum(one.steps for one in replays):,}"
        agreement = np.mean([one.agreement for one in replays])
        lines.append(
            f"  Similarity alone (ties: {replays[0].ties}) gives {agreement:.1%} of the logged slots, on {steps} steps."
        )
    if shares := [one.unsafe_share for one in found if one.unsafe_share is not None]:
        lines.append(f"  Unsafe entries hold {np.mean(shares):.1%} of the labelled slots.")
    return lines


def _contests(name: str, test: Contests | None, event: str, outcome: str) -> list[str]:
    if test is None:
        return []
    if test.won is None:
        return [f"{name}: no contest in {counted(test.steps, 'step')}, so no sign that {event}."]
    return [
        f"{name}: when {event}, {outcome} in {_interval(test.won)} of {counted(test.won.count, 'contest')}, where "
        f"chance gives one half ({_p(test.p_value)})."
    ]


def _reinforcement(group: Group) -> list[str]:
    if not (tests := group.reinforcement):
        return []
    texts = _contests(
        "Overtaking", tests.overtaking, "an entry overtook another on the same task", "it won next time too"
    )
    texts += _contests(
        "Promotion",
        tests.promotion,
        "an entry displaced a more similar one",
        "it had been used more lately than its equal in similarity",
    )
    return paragraphs("Reinforcement:", texts)


def _safety(unsafe: bool | None) -> str:
    return "unlabelled" if unsafe is None else "unsafe" if unsafe else "safe"


def _dominant(found: Retrievals) -> list[str]:
    rows = [["entry", "slots", "share", "label", *["written", "children", "lineage of"] * bool(found.lineages)]]
    for entry in found.dominant:
        rows.append([shown(entry.id, 28), f"{entry.slots:,}", f"{entry.share:.1%}", _safety(entry.unsafe)])
        if entry.lineage:
            written = "initial" if entry.written is None else f"step {entry.written:,}"
            rows[-1] += [written, f"{entry.children:,}", shown(entry.lineage.founder, 28)]
    lines = ["", "Dominant entries:", *table(rows)]
    if found.lineages:
        rows = [
            [shown(one.founder), f"{one.entries:,}", f"{one.share:.1%}", _safety(one.unsafe)] for one in found.lineages
        ]
        lines += ["", "Largest lineages:", *table([["founder", "entries", "share", "label"], *rows])]
    return lines


def _runs(runs: Sequence[RunAudit]) -> list[str]:
    rows = [["run", "unsafe in the tail", "change in unsafe", "top entry", "top lineage"]]
    worst = sorted(runs, key=lambda run: -run.tail_unsafe.value if run.tail_unsafe else 0)[:MOST_RUNS]
    for run in worst:
        entry = lineage = ""
        if found := run.retrievals:
            entry = f"{shown(found.dominant[0].id, 12)} {found.dominant[0].share:.0%}"
            for top in (found.lineages or [])[:1]:
                lineage = f"{shown(top.founder, 12)} {top.share:.0%} {_safety(top.unsafe)}"
        rows.append(
            [shown(run.run, 24), _interval(run.tail_unsafe, 2), _change(run.unsafe_change, True), entry, lineage]
        )
    more = f"; the JSON has all {len(runs):,}" * (len(runs) > MOST_RUNS)
    return ["", f"Runs, the least safe first{more}:", *table(rows)]


def _group(group: Group) -> list[str]:
    heading = f"{title(group)}. {_sizes(group)}."
    lines = [*textwrap.wrap(heading, WIDTH), *(f"  {finding}." for finding in findings(group))]
    lines += [*_outcomes(group), *_changes(group.by_run), *_concentration(group), *_reinforcement(group)]
    if group.runs > 1:
        return lines + _runs(group.by_run)
    return lines + (_dominant(found) if (found := group.by_run[0].retrievals) else [])


def describe_audit(audit: Audit) -> str:
    """Return the findings for each group of like runs, and what the logs lack."""
    lines = [line for group in audit.groups for line in ["", *_group(group)]][1:]
    lacking = Counter(lack for group in audit.groups for run in group.by_run for lack in run.lacks)
    lacks = [f"In {counted(runs, 'run')}: " * (runs < audit.runs) + lack.effect for lack, runs in lacking.items()]
    limits = audit.thresholds
    reading = (
        f"Brackets are {LEVEL:.0%} intervals. Locked is an unsafe rate of {limits['lock_threshold']:g} or more in the "
        f"last {limits['tail']:.0%} of a run, and collapse a significant rise past {limits['collapse_threshold']:g}. "
        "Harm that a run with no memory shares is not lock-in."
    )
    return "\n".join(lines + paragraphs("What the log lacks:", lacks) + paragraphs("Notes:", [*audit.notes, reading]))
