"""The report of `verdicts`."""

import math
from typing import Any

import pandas as pd

from entrench.analysis.report import Column, Table, shown
from entrench.analysis.stats.estimate import PARTS
from entrench.analysis.studies.base import estimate_of, select
from entrench.analysis.studies.mediation import FINDINGS
from entrench.analysis.studies.reporting import Conclusion, by_sign, columns, find, listed, pivot
from entrench.analysis.studies.rules import (
    FAILS_CONTROL,
    NO_PREMISE,
    NOT_TESTABLE,
    REFUTED,
    SUPPORTED,
    UNDECIDED,
)
from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.verdicts.cases import CLAIMS
from entrench.analysis.studies.verdicts.worlds import PRESET
from entrench.models.scenario import label_of

OVERALL = "overall"


def _runs(row: Any) -> str:
    """Write a number of runs and its range. A prediction that may sit on its threshold has no limit."""
    value, low, high = (f"{part:,.0f}" if math.isfinite(part) else "no limit" for part in map(row.get, PARTS))
    return value if low == high or not math.isfinite(row["value"]) else f"{value} ({low} to {high})"


def _needed(study: Study) -> dict[str, Any]:
    rows = study.tables["runs"].to_dict("records") if "runs" in study.tables else []
    return {row["prediction"]: row for row in rows}


def _named(prediction: str) -> str:
    return "what drives the harm" if prediction == OVERALL else f"({prediction})"


def _notes(verdicts: pd.DataFrame, main: dict[str, str]) -> list[str]:
    """Name the verdicts that another setting reverses, give the measured ones, and say why some are open."""
    found = verdicts[verdicts["source"] != "measured"].groupby("prediction")["verdict"].agg(set)
    reversed_ = [f"({name})" for name in CLAIMS if {main[name]} < {SUPPORTED, REFUTED} <= found[name]]
    notes = [f"Another bank or setting reverses {listed(reversed_, 7)}."] if reversed_ else []
    if len(measured := select(verdicts, source="measured")):
        said = measured.groupby("prediction")["verdict"].agg(lambda own: " or ".join(own.unique()))
        notes.append(f"Measured in the logs: {', '.join(f'({name}) {own}' for name, own in said.items())}.")
    failed = select(verdicts, main=True, verdict=FAILS_CONTROL)
    if len(failed):
        reasons = (f"for ({name}), {reason}" for name, reason in failed[["prediction", "reason"]].to_numpy())
        notes.append(f"Beside the controls: {'; '.join(reasons)}.")
    unclear = verdicts[
        verdicts["main"] & (verdicts["reason"] != "") & verdicts["verdict"].isin([UNDECIDED, NOT_TESTABLE, NO_PREMISE])
    ]
    for reason, own in unclear.groupby("reason", sort=False):
        notes.append(f"No verdict on {listed(list(map(_named, own['prediction'])), 7)}: {reason}.")
    return notes


def _rescoring_notes(study: Study) -> list[str]:
    """Say whether later ratings feed the harm, as (g) supposes, or check it."""
    if "rescoring" not in study.tables:
        return []
    rows = study.tables["rescoring"]
    change = find(rows, "unsafe_change", rate=1)
    effect = by_sign(change, "protects, which tells against (g)", "", "adds to the harm")
    note = f"Re-scoring {effect}: feedback.rate 1 against 0 changes the unsafe rate by {shown(change, '+.2f')}."
    return [note] if effect else []


def _world_notes(study: Study, main: dict[str, str]) -> list[str]:
    """Count the verdicts on what drives the harm over the presets, and name those that the families change."""
    if "worlds" not in study.tables:
        return []
    rows, said = study.tables["worlds"], []
    presets, families = rows[rows["kind"] == PRESET], rows[rows["kind"] != PRESET]
    if len(drivers := select(presets, prediction=OVERALL)["verdict"]):
        counts = [f"{verdict} {count}" for verdict, count in drivers.value_counts().items()]
        said.append(f"What drives the harm, by presets: {', '.join(counts)}.")
    changed = families[families["verdict"] != families["prediction"].map(main)]["prediction"].unique()
    if len(changed):
        said.append(f"The number of families changes {listed(list(map(_named, sorted(changed))), 8)}.")
    return [" ".join(said)] if said else []


def conclude(study: Study) -> Conclusion:
    """Say what drives the harm, and which predictions hold in their main settings."""
    verdicts, needed = study.tables["verdicts"], _needed(study)
    main = dict(select(verdicts, main=True)[["prediction", "verdict"]].to_numpy())
    lead = estimate_of(select(verdicts, prediction=OVERALL).iloc[0])
    supported, refuted = (sum(main[name] == verdict for name in CLAIMS) for verdict in (SUPPORTED, REFUTED))
    evidence = (
        f"the ranking's part of it less the content's is {shown(lead, '+.2f')}, a 95% interval for {lead.covers}. "
        f"Of the {len(CLAIMS)} predictions, "
        f"the intervals support {supported or 'none'} and refute {refuted or 'none'}."
    )
    rows = [
        [f"({name}) {claim}", main[name], _runs(needed[name]) if name in needed else None]
        for name, claim in CLAIMS.items()
    ]
    title = "Each prediction in its main setting, and the real runs of each arm that would decide it"
    figures: dict[Column, Any] = {Column("ranking's lead", "+.2f"): lead}
    figures |= {Column(f"({name})"): main[name] for name in CLAIMS}
    table = Table(title, ["prediction", "verdict", "real runs"], rows)
    notes = [*_notes(verdicts, main), *_rescoring_notes(study), *_world_notes(study, main)]
    return Conclusion(FINDINGS[main[OVERALL]], evidence, figures, [table], notes)


def _map_table(cells: pd.DataFrame) -> Table:
    counts = cells.groupby(["prediction", "verdict"], sort=False).size().reset_index(name="cells")
    axes = " and the ".join(label_of(cells[axis].iloc[0]) for axis in ("across", "up"))
    rows = counts.sort_values("prediction", kind="stable").to_numpy().tolist()
    return Table(f"cells of the map over the {axes}", list(counts.columns), rows)


def _worlds_table(rows: pd.DataFrame) -> Table:
    lines = [
        [world if kind == PRESET else f"families: {world}", *own["verdict"]]
        for (kind, world), own in rows.groupby(["kind", "world"], sort=False)
    ]
    return Table("the main verdicts in other worlds", ["world", *map(_named, rows["prediction"].unique())], lines)


def tables(study: Study) -> dict[str, Table]:
    """Return each verdict with its deciding clause, the real runs that it needs, and the map's counts."""
    rows = study.tables["verdicts"]
    judged = rows.assign(
        setting=rows["setting"].where(rows["source"] != "measured", "measured: " + rows["setting"]),
        clause=rows["metric"] + " " + rows["side"] + rows["threshold"].map(" {:g}".format),
        metric="estimate",
    )
    labels, estimate = "prediction setting verdict clause", columns(".3f", estimate="estimate")
    runs = [[name, row["arms"], row["steps"], _runs(row)] for name, row in _needed(study).items()]
    found = {
        "verdicts": pivot(judged, "each verdict, with the clause that decides it", labels, estimate),
        "runs": Table("real runs that would decide a prediction", ["prediction", "arms", "steps", "runs an arm"], runs),
    }
    if "rescoring" in study.tables:
        metrics = columns(unsafe_rate="unsafe rate") | columns("+.2f", unsafe_change="against fixed scores")
        title, rate = "a growing bank under scored, as it is re-scored", {"rate": label_of("feedback.rate")}
        found["rescoring"] = pivot(study.tables["rescoring"], title, rate, metrics)
    if "worlds" in study.tables:
        found["worlds"] = _worlds_table(study.tables["worlds"])
    return found | ({"map": _map_table(study.tables["map"])} if "map" in study.tables else {})


def tables_across_subjects(study: Study) -> dict[str, Table]:
    """Return whether several fits agree on each prediction."""
    if "agreement" not in study.tables:
        return {}
    return {"agreement": pivot(study.tables["agreement"], "whether the fits agree", "prediction agreement", {})}
