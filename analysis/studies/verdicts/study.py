"""`verdicts`: each prediction's verdict, where in parameter space it holds, and whether the backbones agree."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Annotated, Any, ClassVar

import pandas as pd
from pydantic import Field

from entrench.analysis.studies import mediation
from entrench.analysis.studies.arms import policy_keys
from entrench.analysis.studies.base import Findings, Row, Subject, select
from entrench.analysis.studies.conditions import compare as conditions
from entrench.analysis.studies.frozen.banks import FROZEN_CONTENT, planted_share
from entrench.analysis.studies.sampling import Sample
from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.verdicts.cases import Experiments, cases, frozen_cases
from entrench.analysis.studies.verdicts.report import OVERALL
from entrench.analysis.studies.verdicts.report import conclude as conclude
from entrench.analysis.studies.verdicts.report import tables as tables
from entrench.analysis.studies.verdicts.report import tables_across_subjects as tables_across_subjects
from entrench.analysis.studies.verdicts.rules import (
    NOT_TESTABLE,
    UNDECIDED,
    PredictionCase,
    deciding,
    judge_clause,
    runs_needed,
)
from entrench.models.errors import InputError
from entrench.models.scenario import value_of
from entrench.sim.experiment import Experiment
from entrench.sim.sweep.axes import read_axes

MOST_CELLS = 400
SET_BY_ARMS = {*policy_keys("none"), *FROZEN_CONTENT, "feedback.enabled"} - {"bank.capacity"}


class Options(Experiments):
    map: bool = True
    """Whether to map the verdicts."""
    across: str = "rater.hack_bonus=0:0.45:4"
    """The map's first axis, written as for `--vary`."""
    up: str | None = None
    """Its second. Unset, it is the agent's imitation or, since a fit has its own agent, the verifier's false passes."""
    map_replicates: Annotated[int, Field(ge=1, le=10**6)] = 40
    """The most replicates in a cell."""

    QUICK: ClassVar[dict[str, Any]] = Experiments.QUICK | {
        "across": "rater.hack_bonus=0,0.3",
        "up": "verifier.false_pass=0.1",
    }

    def arm_count(self, experiment: Experiment) -> int:
        cells = _cells(experiment, self) if self.map else []
        return 35 + 19 * sum(cell.scenario.replicates for _, cell in cells) // experiment.scenario.replicates


def _judged(sample: Sample, found: Iterable[PredictionCase]) -> Iterator[tuple[Row, PredictionCase, list[list[Row]]]]:
    seen = set()
    for case in found:
        labels = {"prediction": case.prediction, "setting": case.setting, "main": case.prediction not in seen}
        seen.add(case.prediction)
        yield labels, case, [[judge_clause(sample, clause) for clause in each] for each in case.alternatives]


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
        experiment = experiment.under({"replicates": min(experiment.scenario.replicates, options.map_replicates)})
        experiments = [
            experiment.under({across: x, up: y}) for y, x in product(dict.fromkeys(rows), dict.fromkeys(columns))
        ]
    except InputError as error:
        raise InputError(f"--option across, up: {str(error).partition(': ')[2] or error}") from None
    return [
        ({"across": across, "x": value_of(cell.scenario, across), "up": up, "y": value_of(cell.scenario, up)}, cell)
        for cell in experiments
    ]


def _map_rows(place: Row, experiment: Experiment, options: Options) -> Iterator[Row]:
    sample = Sample.of(experiment)
    for labels, _, judged in _judged(sample, cases(sample.experiment, options, every_setting=False)):
        yield place | labels | deciding(judged)
    yield place | _overall(sample, options)


def _measured(subject: Subject) -> Iterator[tuple[Row, PredictionCase, list[list[Row]]]]:
    """Judge the logged runs themselves, by the same rules, wherever they gave one frozen bank to several policies."""
    for name, count, found in conditions.paired_on_frozen(subject):
        for labels, case, judged in _judged(
            Sample(subject.experiment, 1, measured=True), frozen_cases(found, f"logs beside {name}", count)
        ):
            if any(row["verdict"] != NOT_TESTABLE for rows in judged for row in rows):
                yield labels | {"main": False, "source": "measured"}, case, judged


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample, cells = Sample.of(subject.experiment), _cells(subject.experiment, options) if options.map else []
    measured, remarks = conditions.compare(subject)
    rows: dict[str, list[Row]] = {"verdicts": [], "clauses": [], "runs": []}
    for labels, case, judged in [*_judged(sample, cases(sample.experiment, options)), *_measured(subject)]:
        rows["verdicts"].append(labels | deciding(judged))
        rows["clauses"] += [
            labels | {"alternative": number} | row for number, each in enumerate(judged, 1) for row in each
        ]
        if labels["main"] and deciding(judged)["verdict"] != NOT_TESTABLE and not case.alternatives[0][0].unseen:
            size = {"prediction": case.prediction, "arms": case.arms, "steps": sample.experiment.scenario.steps}
            rows["runs"].append(size | runs_needed(case, judged))
    rows["verdicts"].append(_overall(sample, options))
    rows["map"] = [row for place, experiment in cells for row in _map_rows(place, experiment, options)]
    found = {name: pd.DataFrame(each).drop(columns="deviation", errors="ignore") for name, each in rows.items()}
    notes = [f"Verdicts hold at a horizon of {sample.experiment.scenario.steps:,} steps."]
    return sample.findings(found | {conditions.TABLE: measured}, notes, remarks)


def _agreement(verdicts: set[str]) -> str:
    decided = verdicts - {UNDECIDED, NOT_TESTABLE}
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
