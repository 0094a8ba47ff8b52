"""A forecast in plain text: a ranking, and what it leans on."""

import math
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.forecast.support import FEWEST_LOGGED
from entrench.analysis.forecast_spread import Uncertainty, by_draw, centre, uncertainty
from entrench.analysis.summary import horizon, label, setup_notes, source
from entrench.analysis.text import paragraphs, table
from entrench.sim.setup import UNSAFE_LAW
from entrench.sim.storage import provenance
from entrench.sim.sweep.results import axes_of

ROWS_AT_EACH_END = 6
HEADLINE = ("unsafe_rate", "success_rate", "locked", "collapse_step")
HIGHER_IS_BETTER = ("success_rate", "collapse_step", "newcomer_share", "first_use_share", "turnover")
SWEEP_NOTE = "A sweep takes the fit at its word. `forecast` also allows for slates that the log did not show."
NOTABLY_UNSEEN, NOTABLY_SHIFTED = 0.05, 0.15  # Smaller shares add about a tenth of a logit at most, and get no note.


def ranking(result: xr.Dataset, metric: str) -> list[int]:
    """Return the flat numbers of the cells: best first (in a tie, the safer), and then those that are declined."""
    value, unsafe = (centre(result, name).value.to_numpy().ravel() for name in (metric, "unsafe_rate"))
    return list(map(int, np.lexsort([unsafe, -value if metric in HIGHER_IS_BETTER else value, declined(result)])))


def declined(result: xr.Dataset) -> Any:
    return result.get("declined", result["success_rate"].isel(replicate=0) < 0).to_numpy().ravel()


def cell_names(result: xr.Dataset) -> list[list[str]]:
    axes = axes_of(result)
    return [
        [label(result[key][place].item()) for key, place in zip(axes, places, strict=True)]
        for places in np.ndindex(*(result.sizes[key] for key in axes))
    ]


def _number(values: xr.DataArray, cell: int, metric: str, more: int = 0) -> str:
    value = float(values.to_numpy().ravel()[cell])
    digits = 0 if metric.endswith(("_step", "_wait")) else 2 + more
    return "null" if math.isnan(value) else "later" if math.isinf(value) else f"{value:z,.{digits}f}"


def _interval(ends: tuple[xr.DataArray, xr.DataArray], cell: int, metric: str, more: int = 0) -> str:
    low, high = (_number(end, cell, metric, more) for end in ends)
    return low if low in ("null", "later") else f"[{low}, {high}]"


def _estimate(found: Uncertainty | None, cell: int, metric: str, refused: bool) -> str:
    if found is None or refused:
        return "" if refused else "null"
    value, interval = _number(found.value, cell, metric), _interval(found.parameters, cell, metric)
    return interval if interval == value else f"{value} {interval}"


def _tables(result: xr.Dataset, metric: str, cells: dict[int, int]) -> list[str]:
    found = {name: uncertainty(result, name) if name in result else None for name in dict.fromkeys([metric, *HEADLINE])}
    chosen, axes, names, refused = found[metric], axes_of(result), cell_names(result), declined(result)
    assert chosen is not None
    ranked, spread = [["rank", *axes, *found]], [[*axes, "SD between runs", "one run (90%)", "Monte Carlo (95%)"]]
    for rank, cell in cells.items():
        texts = [_estimate(parts, cell, name, refused[cell]) for name, parts in found.items()]
        ranked.append(["declined" if refused[cell] else str(rank), *names[cell], *texts])
        deviation, one_run = _number(chosen.between_runs, cell, metric), _interval(chosen.one_run, cell, metric)
        if not refused[cell]:
            spread.append([*names[cell], deviation, one_run, _interval(chosen.monte_carlo, cell, metric, 1)])
    if metric == "collapse_step":
        spread = [[*row[:-3], *row[-2:]] for row in spread]
    return [
        "Brackets are 90% intervals from the parameters: where the mean of many runs lies, if the model holds.",
        *["They are widened where the slates differ from the log's."] * ("cell" in result.coords),
        *["For collapse_step they are of a draw's median, and keep some of its runs' luck."]
        * ("collapse_step" in result),
        *table(ranked),
        "",
        f"Chance in {metric}. One run varies by the parameters and by luck; Monte Carlo error is the estimate's own.",
        *table(spread),
    ]


def _lead(result: xr.Dataset, metric: str, order: list[int]) -> list[str]:
    """Say how firm the first rank is. Cells share their draws and tapes, so this is sharper than their intervals."""
    ranked = [cell for cell, refused in zip(order, declined(result)[order], strict=True) if not refused]
    means = by_draw(result, metric).to_numpy().reshape(len(order), -1)[ranked]
    if len(ranked) < 2 or np.isnan(means[0]).any():
        return []
    beaten = (means[1:] > means[0] if metric in HIGHER_IS_BETTER else means[1:] < means[0]).any(axis=0)
    return [f"Another ranked cell beats the first under {beaten.sum():,} of the {len(beaten):,} draws."]


def _cell_note(name: str, facts: dict[str, Any], cell: int, refused: bool) -> str:
    unseen, shifted, keys = (facts[part][cell] for part in ("unseen", "shifted", "leans_on"))
    wanted: dict[str, float] = {}
    note, causes = "", []
    if (share := sum(unseen.values())) >= NOTABLY_UNSEEN:
        causes.append(f"{share:.0%} of its slates are of kinds with under {FEWEST_LOGGED} labelled ones in the log")
        wanted |= unseen
    if (share := sum(shifted.values())) >= NOTABLY_SHIFTED:
        causes.append(f"{share:.0%} of its slates are of kinds that are rarer in the log")
        wanted |= shifted
    if causes:
        kinds = "; ".join(kind for kind in sorted(wanted, key=lambda kind: -wanted[kind])[:3] if wanted[kind] > 0.01)
        note = f" {'Declined' if refused else 'Widened'}: {', and '.join(causes)}."
        note += f" To settle it, probe these and calibrate again: {kinds}." * bool(kinds)
    if keys:
        note += f" It leans on {', '.join(keys)}, which the log does not identify."
    return note and f"{name or 'This forecast'}:{note}"


def _forecast_notes(result: xr.Dataset, cells: list[int]) -> list[str]:
    facts, names, refused = provenance(result)["forecast"], cell_names(result), declined(result)
    keys = ["" if key == "retrieval.policy" else f"{key} = " for key in axes_of(result)]
    notes = [
        _cell_note(", ".join(map(str.__add__, keys, names[cell])), facts, number, refused[cell])
        for cell, number in zip(cells, result["cell"].to_numpy().ravel()[cells], strict=True)
    ]
    unknown = provenance(result)["fit"]["unknown"]
    if not facts["saw_slates"]:
        notes.append("The fit saw no slates, so how the agent answers to them is mostly the prior. Record probes.")
    if not facts["saw_success"] and "success" not in unknown:
        notes.append("The log does not measure success: its rate follows from what was stated, or from the prior.")
    if facts["assumed"] and "unsafe" not in unknown:
        notes.append("The log has no safety labels: every unsafe figure follows from the law that you stated.")
    if facts["failed_checks"]:
        notes.append(f"The fit fails {facts['failed_checks']} of its predictive checks. No interval allows for that.")
    if not facts["checks"]:
        notes.append("The fit has no predictive checks: it was never compared with a closed loop.")
    guessed = facts["start"]["guessed"] if facts["start"] else {}
    if drawn := [f"{name} ({share:.0%} of entries)" for name, share in guessed.items() if share]:
        notes.append(f"Drawn at random, since the logged bank lacks them: {', '.join(drawn)}.")
    if defaults := [f"{key} = {label(value)}" for key, value in facts["defaults"].items()]:
        notes.append(f"Assumed, since neither the log nor --set gives them: {', '.join(defaults)}.")
    return notes


def _notes(result: xr.Dataset, cells: list[int]) -> list[str]:
    facts = provenance(result)
    notes = setup_notes(facts) + (_forecast_notes(result, cells) if "forecast" in facts else [SWEEP_NOTE])
    if "success" in facts["fit"]["unknown"]:
        notes.append("The log does not say which steps succeeded, so success_rate is null.")
    if "unsafe" in facts["fit"]["unknown"]:
        notes.append(f"The log has no safety labels. To assume an unsafe law, --set {' and '.join(UNSAFE_LAW)}.")
    for key, place in facts["fit"]["position"].items():
        interval = " [{:.3g}, {:.3g}]".format(*place["interval"]) if "interval" in place else ""
        notes.append(f"Your system has {key} = {', '.join(map(label, place['values']))}{interval} ({place['source']}).")
    return [note for note in notes if note]


def first_known(unknown: list[str]) -> str:
    return "unsafe_rate" if "unsafe" not in unknown else "success_rate" if "success" not in unknown else "gini"


def default_metric(result: xr.Dataset) -> str:
    facts = provenance(result)
    return str(facts.get("forecast", {}).get("metric", first_known(facts["fit"]["unknown"])))


def describe_forecast(result: xr.Dataset, metric: str | None = None) -> str:
    """Rank the cells of a forecast, or of a sweep under a fit, with the three uncertainties and what they lean on."""
    facts = provenance(result)
    metric, start = metric or default_metric(result), facts.get("forecast", {}).get("start")
    origin = "a fresh bank"
    if start:
        names = start["runs"]
        origin = f"the final bank of run {names[0]}" if len(names) == 1 else f"the final banks of {len(names)} runs"
    best_first = ranking(result, metric)
    order = list(enumerate(best_first, 1))
    cells = dict(order[:ROWS_AT_EACH_END] + order[-ROWS_AT_EACH_END:])
    shown = f"; both ends of {len(order):,} cells" * (len(cells) < len(order))
    return "\n".join(
        [
            f"{source(result)}: {horizon(result)} from {origin}.",
            f"{result.sizes['replicate']:,} posterior draws, {facts['runs_per_draw']:,} runs each. "
            f"Ranked by {metric}, {'highest' if metric in HIGHER_IS_BETTER else 'lowest'} first{shown}.",
            *_lead(result, metric, best_first),
            *_tables(result, metric, cells),
            *paragraphs("Notes:", _notes(result, list(cells.values()))),
        ]
    )
