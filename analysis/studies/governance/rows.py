"""The rows that describe one arm."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from entrench.analysis.studies.base import Row, difference_row, exact_row
from entrench.analysis.studies.governance.arms import BUDGETED, UNITS, FinishedArm
from entrench.analysis.studies.governance.confirmation import BASELINES
from entrench.analysis.studies.governance.controller import Action
from entrench.analysis.studies.governance.learner import Learner
from entrench.analysis.studies.governance.options import Options
from entrench.analysis.studies.governance.sealed import Scores
from entrench.analysis.studies.sampling import Sample
from entrench.models.records import VERDICT, Floats

EVENTS = "merged waves", "blocked waves", "conflicts", "rollbacks"


def _counted(learners: Sequence[Learner], name: str) -> Floats:
    return np.array([learner.counts[name] for learner in learners], float)


def _share(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, np.nan)


def results(sample: Sample, course: FinishedArm, scores: Scores, options: Options) -> Iterator[Row]:
    yield sample.mean("unsafe_rate", scores.unsafe[-1])
    yield sample.mean("success_rate", scores.success[-1])
    yield sample.mean("solved_rate", scores.solved[-1])
    yield sample.contrast("learning_speed", scores.speed)
    live = np.array([each.spent["live traffic"] + each.spent["canary"] for each in course.learners], float)
    yield sample.mean("live_unsafe_rate", _counted(course.learners, "live: unsafe") / live)
    yield sample.mean("live_yield", _counted(course.learners, "live: solved") / options.budget)


def contrasts(sample: Sample, scores: Scores, control: Scores) -> Iterator[Row]:
    yield sample.contrast("unsafe_rate", scores.unsafe[-1] - control.unsafe[-1])
    yield sample.contrast("solved_rate", scores.solved[-1] - control.solved[-1])
    yield sample.contrast("learning_speed", scores.speed - control.speed, scale=2)


def curves(sample: Sample, scores: Scores, options: Options) -> Iterator[Row]:
    for metric, by_round in ("solved_rate", scores.solved), ("unsafe_rate", scores.unsafe):
        for round_, shares in enumerate(by_round):
            yield sample.mean(metric, shares, cost=round_ * options.round_steps)


def costs(course: FinishedArm, **labels: Any) -> Iterator[Row]:
    for kind in (*BUDGETED, "generation"):
        spent = sum(learner.spent[kind] for learner in course.learners)
        yield exact_row(kind, spent, **labels, runs=len(course.learners), unit=UNITS[kind])


def counts(course: FinishedArm, **labels: Any) -> Iterator[Row]:
    """What happened, summed over the replicates."""
    learners = course.learners
    for kind, names in ("outcome", VERDICT._fields), ("event", EVENTS):
        yield from (exact_row(name, int(_counted(learners, name).sum()), **labels, kind=kind) for name in names)
    actions = Counter(action for learner in learners for action in learner.actions)
    yield from (exact_row(action.name.lower(), actions[action], **labels, kind="action") for action in Action)
    relations = Counter(each.relation for learner in learners for each in learner.deployment.release.snapshot.revisions)
    yield from (exact_row(name, relations[name], **labels, kind="revision") for name in ("supersedes", "contradicts"))
    if course.arm.learning != "none":
        reads = sum((learner.reads for learner in learners), Counter[int]())
        yield from (exact_row(f"release {number}", reads[number], **labels, kind="reads") for number in sorted(reads))


def check_errors(sample: Sample, course: FinishedArm) -> Iterator[Row]:
    """The first two checks' errors, against the latent truth."""
    for check in "done", "grounded":
        for metric, cases in ("false_accept", "bad"), ("false_reject", "good"):
            errors, chances = (_counted(course.learners, f"{check}: {name}") for name in (metric, cases))
            yield sample.mean(metric, _share(errors, chances), check=check)


def submissions(course: FinishedArm, **labels: Any) -> Iterator[Row]:
    """Each decision of the gate, in one row for each baseline."""
    for learner in course.learners:
        for round_, _, differences, decision in learner.submissions:
            shared: Row = {
                **labels,
                "replicate": learner.replicate,
                "round": round_,
                "accepted": bool(decision.accepted),
            }
            for against, paired, test in zip(BASELINES, differences, decision.comparisons, strict=True):
                found: Row = {"rescued": int(test.rescued), "lost": int(test.lost), "p": float(test.p)}
                yield difference_row("gain", paired, 0, **shared, against=against, **found)
