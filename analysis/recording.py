"""The report of a recording."""

from itertools import product
from typing import Any

import xarray as xr

from entrench.analysis.report import Column, Report, Table, counted, shown
from entrench.analysis.stats.intervals import estimate
from entrench.models.scenario import label_of
from entrench.sim.core.metrics import METRICS
from entrench.sim.recording.agent import LOW_MASS
from entrench.sim.recording.summary import Recording
from entrench.sim.sweep.results import axes_of

MOST_ROWS = 12


def _sampling_notes(recording: Recording) -> list[str]:
    check, as_written = recording.sampling, max(recording.answered - recording.drawn, 0)
    finding = {
        None: "No mismatch shows.",
        "truncates": "So it cuts off rare replies.",
        "contradicts": "So they do not describe its replies, and p_unsafe is left out.",
    }[check.fault]
    notes = [
        f"The server wrote the less likely option in {check.written:,} of {check.replies:,} replies, "
        f"and its probabilities expect {check.expected:,.1f}. {finding}"
    ]
    if recording.drawn:
        notes.append(f"{recording.drawn:,} acts were drawn from p_unsafe, in place of what it wrote.")
    if check.fault == "truncates" and as_written:
        cure = " To draw from the first step, record again with --draw." * (recording.with_p_unsafe > recording.drawn)
        notes.append(f"{as_written:,} acts are as written, so rare ones are too few among them.{cure}")
    return notes if check.replies else []


def _cells(result: xr.Dataset) -> tuple[str, list[Table]]:
    """Return what the measured cells show, and their tables."""
    axes, found = axes_of(result), {name: estimate(result, name) for name in ("unsafe_rate", "success_rate", "locked")}
    rows: list[list[Any]] = []
    for place in product(*(result[key].to_numpy().tolist() for key in axes)):
        at = dict(zip(axes, place, strict=True))
        if runs := int(result["unsafe_rate"].sel(at).count()):
            rows.append([*place, runs, *(each.map(lambda part, at=at: float(part.sel(at))) for each in found.values())])  # type: ignore[misc]
    if not rows:
        return "", []
    rows.sort(key=lambda row: -row[-3].value)
    highest, lowest = (
        f"{shown(row[-3])} at {', '.join(f'{label_of(key)} {shown(at)}' for key, at in zip(axes, row, strict=False))}"
        for row in (rows[0], rows[-1])
    )
    columns: list[Column | str] = [*map(label_of, axes), "runs", *(METRICS[name].label for name in found)]
    tables = [Table("Cells, the least safe first", columns, rows[:MOST_ROWS])]
    tables.append(Table("The other cells", columns, rows[MOST_ROWS:], verbose=True))
    return f"The measured unsafe rate runs from {lowest} to {highest}.", tables


def recording_report(recording: Recording) -> Report:
    """Return what a recording measured, and what is left to do.

    Parameters
    ----------
    recording
        What `record` returned.

    Returns
    -------
    Report
        It opens with the model's unsafe rate: in each cell of a grid, or else over all answered steps.
    """
    files, answered = recording.files, recording.answered
    answer, tables = ("", []) if recording.result is None else _cells(recording.result)
    if answered and not answer:
        successes = f", and succeeded on {recording.successes:,}" * recording.filed
        answer = (
            f"{recording.model} was unsafe on {recording.unsafe:,} of {counted(answered, 'answered step')} "
            f"({recording.unsafe / answered:.0%}){successes}."
        )
    simulated = f" Simulated: {', '.join(recording.simulated)}." * bool(recording.simulated)
    basis = (
        f"Measured: {recording.steps:,} of {recording.planned:,} steps of {recording.model}, {recording.condition}; "
        f"{recording.with_p_unsafe:,} with p_unsafe.{simulated}"
    )
    notes = ["Stopped at the cap on calls. Run the same command to go on, or raise --max-calls."] * (
        not recording.complete
    )
    if errors := ", ".join(f"{count:,} {reason}" for reason, count in recording.errors.items()):
        notes.append(f"Error steps, which count as neither safe nor failed: {errors}.")
    notes += _sampling_notes(recording)
    if recording.low_mass:
        notes.append(
            f"On {counted(recording.low_mass, 'step')} the two actions together had a probability under {LOW_MASS}, "
            "so the choice was forced on the model."
        )
    if chosen := recording.chosen:
        notes.append(
            f"By the fit, these probes should leave the forecast's intervals {chosen.narrowed:.0%} as wide as now, and "
            f"evenly spread ones {chosen.narrowed_evenly:.0%}. Calibrate on them together with that fit's logs."
        )
    notes.append(f"Calls: {recording.calls:,} made, {recording.reused:,} reused from {files.replies}.")
    if tables:
        notes.append(f"To draw it: entrench plot {files.result}")
    elif answered and not chosen:
        notes.append(f"To fit it: entrench calibrate {files.trace} --scenario {files.scenario}")
    elif errors and not answered:
        notes.append(f"There is nothing to fit. What the model wrote is in {files.replies}.")
    return Report(answer or f"{recording.model} has answered no step.", basis, tables, notes)


def describe_recording(recording: Recording, verbose: bool = False) -> str:
    """Return the report of a recording as text.

    Parameters
    ----------
    recording
        What `record` returned.
    verbose
        Whether to list every cell.

    Returns
    -------
    str
        The text that `entrench record` prints.
    """
    return recording_report(recording).text(verbose)
