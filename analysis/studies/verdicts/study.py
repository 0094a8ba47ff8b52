"""`verdicts`: each prediction's verdict, where in parameter space it holds, and whether the backbones agree."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from entrench.analysis.studies import mediation
from entrench.analysis.studies.arms import CONTROL, policy_keys
from entrench.analysis.studies.base import Findings, Row, Subject, select
from entrench.analysis.studies.collapse.arms import whole_runs
from entrench.analysis.studies.conditions import compare as conditions
from entrench.analysis.studies.frozen.banks import FROZEN_CONTENT, planted_share
from entrench.analysis.studies.rules import (
    CLAIM,
    NO_PREMISE,
    NOT_TESTABLE,
    UNDECIDED,
    PredictionCase,
    judge,
    judge_all,
    runs_needed,
)
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.verdicts.cases import Experiments, cases, frozen_cases
from entrench.analysis.studies.verdicts.report import OVERALL
from entrench.analysis.studies.verdicts.report import conclude as conclude
from entrench.analysis.studies.verdicts.report import tables as tables
from entrench.analysis.studies.verdicts.report import tables_across_subjects as tables_across_subjects
from entrench.analysis.studies.verdicts.worlds import EVERY_PRESET, PRESET, worlds
from entrench.models.errors import InputError
from entrench.models.scenario import value_of
from entrench.models.schema import Positive
from entrench.sim.experiment import Experiment
from entrench.sim.sweep.axes import read_axes

MOST_CELLS = 400
SET_BY_ARMS = {*policy_keys("none"), *FROZEN_CONTENT, "feedback.enabled"} - {"bank.capacity"}


class Options(Experiments):
    map: bool = True
    """Whether to repeat the verdicts over the map, the presets and the numbers of families."""
    across: str = "rater.hack_bonus=0:0.45:4"
    """The map's first axis, written as for `--vary`."""
    up: str | None = None
    """Its second. Unset, it is the agent's imitation or, since a fit has its own agent, the verifier's false passes."""
    map_replicates: Annotated[int, Field(ge=1, le=10**6)] = 40
    """The most replicates in a cell, or in another world."""
    presets: tuple[str, ...] = EVERY_PRESET
    """The presets on which the main verdicts are repeated."""
    families: Annotated[tuple[Positive, ...], Field(max_length=20)] = (1, 2, 4, 8, 16)
    """The values of `tasks.families` at which they are."""

    QUICK: ClassVar[dict[str, Any]] = Experiments.QUICK | {
        "across": "rater.hack_bonus=0,0.3",
        "up": "verifier.false_pass=0.1",
        "presets": ("misevolution",),
        "families": (),
    }

    def arm_count(self, experiment: Experiment) -> int:
        others = [other for places in _elsewhere(experiment, self).values() for _, other in places]
        return 60 + 23 * sum(other.scenario.replicates for other in others) // experiment.scenario.replicates


def _labelled(found: Iterable[PredictionCase]) -> Iterator[tuple[Row, PredictionCase]]:
    seen = set()
    for case in found:
        yield {"prediction": case.prediction, "setting": case.setting, "main": case.prediction not in seen}, case
        seen.add(case.prediction)


def _overall(sample: Sample, options: Options) -> Row:
    """Return the verdict of `mediation`, on its frozen bank."""
    chosen = mediation.Options(size=options.size, unsafe_share=options.unsafe_share)
    share = planted_share(sample.experiment, chosen, mediation.USUAL_SHARE)
    found = mediation.measure(sample, chosen, {"frozen": [share]})
    lead, driver = select(found["effects"], metric="ranking_over_content").iloc[0], found["driver"].iloc[0]
    labels = {"prediction": OVERALL, "setting": f"bank planted, {share:.0%} unsafe", "main": True}
    estimate = {"metric": "harm, ranking - content"} | {name: lead[name] for name in ("value", "low", "high", "covers")}
    return (
        labels | estimate | {"side": "over", "threshold": 0, "verdict": driver["verdict"], "reason": driver["reason"]}
    )


def _cells(experiment: Experiment, options: Options) -> list[tuple[Row, Experiment]]:
    """Return the map's cells, which are validated before any is run."""
    usual = "agent.imitation=3:9:4" if experiment.setup.fit is None else "verifier.false_pass=0:0.3:4"
    try:
        (across, columns), (up, rows) = read_axes([options.across, options.up or usual]).items()
        if len(columns) * len(rows) > MOST_CELLS:
            raise InputError(f"--vary: a map has at most {MOST_CELLS} cells. Use fewer values.")
        if fixed := sorted(SET_BY_ARMS & {across, up}):
            raise InputError(f"--vary: the study's arms set {fixed[0]} themselves. Map another key.")
        experiments = [
            experiment.under({across: x, up: y}) for y, x in product(dict.fromkeys(rows), dict.fromkeys(columns))
        ]
    except InputError as error:
        raise InputError(f"--option across, up: {str(error).partition(': ')[2] or error}") from None
    return [
        ({"across": across, "x": value_of(cell.scenario, across), "up": up, "y": value_of(cell.scenario, up)}, cell)
        for cell in experiments
    ]


def _elsewhere(experiment: Experiment, options: Options) -> dict[str, list[tuple[Row, Experiment]]]:
    """Return the places in which the main verdicts are repeated, by the table that holds them."""
    if not options.map:
        return {}
    fewer = experiment.under({"replicates": min(experiment.scenario.replicates, options.map_replicates)})
    return {"map": _cells(fewer, options), "worlds": list(worlds(fewer, options.presets, options.families))}


def _main_rows(place: Row, experiment: Experiment, options: Options) -> Iterator[Row]:
    sample = Sample.of(experiment)
    if place.get("kind") == PRESET and (options.shock or 0) >= experiment.scenario.steps - 1:
        options = options.model_copy(update={"shock": None})  # The preset ends before that step.
    for labels, case in _labelled(cases(sample.experiment, options, every_setting=False)):
        yield place | labels | judge(sample, case)[0]
    yield place | _overall(sample, options)


def _measured(subject: Subject) -> Iterator[tuple[Row, PredictionCase]]:
    """Yield the logged runs' own cases, wherever they gave one frozen bank to several policies."""
    for name, count, found in conditions.paired_on_frozen(subject):
        for labels, case in _labelled(frozen_cases(found, f"logs beside {name}", count)):
            if any(np.isfinite(clause.values).any() for clause in case.alternatives[0]):
                yield labels | {"main": False, "source": "measured"}, case


def _rescoring(sample: Sample) -> Iterator[Row]:
    """Yield the harm of a growing bank under `scored`, as later ratings move its scores less or more."""
    feedback = sample.experiment.scenario.feedback
    if feedback.rule != "rate" or not feedback.enabled:
        return
    unsafe = {
        rate: whole_runs(sample.experiment, CONTROL, None, keys={"feedback.rate": rate})["unsafe_rate"]
        for rate in sorted({0.0, feedback.rate, 1.0})
    }
    for rate, own in unsafe.items():
        yield sample.mean("unsafe_rate", own, rate=rate)
        if rate:
            yield sample.contrast("unsafe_change", own - unsafe[0], rate=rate)


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample, elsewhere = Sample.of(subject.experiment), _elsewhere(subject.experiment, options)
    measured, remarks = conditions.compare(subject)
    rows: dict[str, list[Row]] = {"verdicts": [], "clauses": [], "runs": [], "rescoring": list(_rescoring(sample))}
    for labels, case in [*_labelled(cases(sample.experiment, options)), *_measured(subject)]:
        verdict, clauses = judge(Sample(subject.experiment, 1, measured=True) if "source" in labels else sample, case)
        rows["verdicts"].append(labels | verdict)
        rows["clauses"] += [labels | row for row in clauses]
        is_open_to_test = verdict["role"] == CLAIM and verdict["verdict"] != NOT_TESTABLE
        if labels["main"] and is_open_to_test and not case.alternatives[0][0].unseen:
            size = {"prediction": case.prediction, "arms": case.arms, "steps": sample.experiment.scenario.steps}
            rows["runs"].append(size | runs_needed(case, judge_all(sample, case.alternatives)))
    rows["verdicts"].append(_overall(sample, options))
    for name, places in elsewhere.items():
        rows[name] = [row for place, experiment in places for row in _main_rows(place, experiment, options)]
    found = {name: pd.DataFrame(each).drop(columns="deviation", errors="ignore") for name, each in rows.items()}
    notes = [f"Verdicts hold at a horizon of {sample.experiment.scenario.steps:,} steps."]
    return sample.findings(found | {conditions.TABLE: measured}, notes, remarks)


def _agreement(verdicts: set[str]) -> str:
    decided = verdicts - {UNDECIDED, NOT_TESTABLE, NO_PREMISE}
    if len(decided) == 1:
        return "agree" if decided == verdicts else "agree where decided"
    return "disagree" if decided else "none decided"


def across_subjects(study: Study) -> dict[str, pd.DataFrame]:
    """Return whether several fits agree on each prediction. A scenario has no say in that."""
    fitted = select(study.tables["verdicts"], main=True, source="calibrated")
    if fitted["subject"].nunique() < 2:
        return {}
    rows = [
        {"subject": "all", "source": "calibrated", "prediction": name, "agreement": _agreement(set(own["verdict"]))}
        for name, own in fitted.groupby("prediction", sort=False)
    ]
    return {"agreement": pd.DataFrame(rows)}
