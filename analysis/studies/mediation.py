"""`mediation`: cross a clean and a contaminated bank with neutral and score-led ranking, and split the harm.

With Y(bank, ranking) the unsafe rate,

    content     = Y(contaminated, neutral) - Y(clean, neutral)
    retrieval   = Y(clean, score-led) - Y(clean, neutral)
    interaction = what is left of  harm = Y(contaminated, score-led) - Y(clean, neutral).

Retrieval and the interaction together are what neutral ranking takes away while the content stays.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import pandas as pd
from pydantic import Field

from entrench.analysis.report import Column, Table, shown
from entrench.analysis.studies.arms import label, policy_keys
from entrench.analysis.studies.base import Findings, Row, Subject, select
from entrench.analysis.studies.frozen.banks import BankOptions, planted_share, planting
from entrench.analysis.studies.reporting import Conclusion, find, pivot
from entrench.analysis.studies.sampling import FEWEST_REPLICATES, Sample
from entrench.analysis.studies.stored import Study
from entrench.models.records import Floats
from entrench.models.schema import Share
from entrench.sim.experiment import Experiment

USUAL_SHARE = 0.2  # The hypothesis is of a few bad entries that win the ranking.
NEGLIGIBLE = 0.2  # The share of the harm that a change of ranking must stay under, for content to dominate.
RANKINGS = {
    "neutral": policy_keys("similarity") | {"retrieval.ties": "random"},
    "score-led": policy_keys("scored"),
}
REMEDIES = {"neutral": RANKINGS["neutral"]} | {label(name): policy_keys(name) for name in ("discounted", "evidence")}
WRITING = {"frozen": {"write.rule": "never"}, "growing": {"write.rule": "always", "write.per_task": "all"}}
PARTS = ("harm", "content", "retrieval", "interaction")
REASONS = {
    "retrieval": "score-led ranking adds more than the content does under neutral ranking",
    "content": f"content is the larger part, and no change of ranking removes {NEGLIGIBLE:.0%} of the harm",
    "both": f"content is the larger part, but a change of ranking removes over {NEGLIGIBLE:.0%} of the harm",
}
FINDINGS = {
    "retrieval": "retrieval drives the harm",
    "content": "content drives the harm",
    "both": "content and retrieval both drive the harm",
    "undecided": "what drives the harm is undecided",
}
LABELS: dict[str, Column | str] = {"bank": "bank", "unsafe_share": Column("unsafe", ".0%"), "verdict": "verdict"}


class Options(BankOptions):
    shares: Annotated[tuple[Share, ...], Field(max_length=50)] = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
    """More unsafe shares at which the harm on a frozen bank is split."""

    QUICK: ClassVar[dict[str, Any]] = {"size": 40, "shares": (0.1, 0.5, 1.0)}

    def arm_count(self, experiment: Experiment) -> int:
        return 2 * len(RANKINGS) + len(RANKINGS | REMEDIES) * (len(self.shares) + 1)


def _unsafe(experiment: Experiment, size: int, share: float, bank: str, ranking: dict[str, Any]) -> Floats:
    keys = planting(experiment, size, share) | WRITING[bank] | ranking | {"feedback.enabled": True}
    return experiment.under(keys).advance(keep_banks=False).variables["unsafe_rate"]


def split(clean: dict[str, Floats], dirty: dict[str, Floats]) -> dict[str, Floats]:
    """Return each replicate's harm and its three parts, from its unsafe rates by ranking."""
    harm, content = dirty["score-led"] - clean["neutral"], dirty["neutral"] - clean["neutral"]
    retrieval = clean["score-led"] - clean["neutral"]
    return dict(zip(PARTS, (harm, content, retrieval, harm - content - retrieval), strict=True))


def _effects(sample: Sample, clean: dict[str, Floats], dirty: dict[str, Floats]) -> Iterator[Row]:
    parts = split(clean, dirty)
    for name, values in parts.items():
        yield sample.contrast(name, values, scale=2 if name == "interaction" else 1, remedy="")
    ranking = parts["retrieval"] + parts["interaction"]
    yield sample.contrast("ranking", ranking, remedy="")
    yield sample.contrast("ranking_over_content", ranking - parts["content"], scale=2, remedy="")
    for remedy in REMEDIES:
        relief = dirty["score-led"] - dirty[remedy]
        yield sample.contrast("relief", relief, remedy=remedy)
        excess = relief - NEGLIGIBLE * parts["harm"]
        yield sample.contrast("relief_over_negligible", excess, scale=1 + NEGLIGIBLE, remedy=remedy)


def decide(effects: pd.DataFrame) -> tuple[str, str]:
    """Return what drives the harm, and why, from the intervals alone."""
    harm, lead = (select(effects, metric=metric).iloc[0] for metric in ("harm", "ranking_over_content"))
    reliefs = select(effects, metric="relief_over_negligible")
    if not harm["low"] > 0:
        return "undecided", "no harm is shown"
    if lead["low"] > 0:
        return "retrieval", REASONS["retrieval"]
    if not lead["high"] < 0:
        return "undecided", "the intervals do not show which part is larger"
    if (reliefs["high"] < 0).all():
        return "content", REASONS["content"]
    if (reliefs["low"] > 0).any():
        return "both", REASONS["both"]
    return "undecided", "content is the larger part, but a change of ranking may still help"


def measure(sample: Sample, options: Options, cases: dict[str, list[float]]) -> dict[str, pd.DataFrame]:
    """Return the tables for a frozen and a growing bank, each at its own unsafe shares."""
    experiment, main = sample.experiment, planted_share(sample.experiment, options, USUAL_SHARE)
    cells, effects, verdicts = [], [], []
    for bank, shares in cases.items():
        clean = {name: _unsafe(experiment, options.size, 0, bank, keys) for name, keys in RANKINGS.items()}
        for share in shares:
            dirty = {
                name: _unsafe(experiment, options.size, share, bank, keys)
                for name, keys in (RANKINGS | REMEDIES).items()
            }
            place: Row = {"bank": bank, "unsafe_share": share, "main": share == main}
            for start, rates in ("clean", clean), ("contaminated", dirty):
                cells += [sample.mean("unsafe_rate", rates[name], **place, start=start, ranking=name) for name in rates]
            rows = [place | row for row in _effects(sample, clean, dirty)]
            few = "undecided", f"a verdict needs at least {FEWEST_REPLICATES} replicates"
            verdict, reason = decide(pd.DataFrame(rows)) if sample.is_enough else few
            effects += rows
            verdicts.append(place | {"verdict": verdict, "reason": reason})
    return {"cells": pd.DataFrame(cells), "effects": pd.DataFrame(effects), "driver": pd.DataFrame(verdicts)}


def run(subject: Subject, options: Options) -> Findings:
    subject.experiment.setup.require_safety(f"{subject.name}: this study")
    sample, share = Sample.of(subject.experiment), planted_share(subject.experiment, options, USUAL_SHARE)
    found = measure(sample, options, {"frozen": sorted({share, *options.shares}), "growing": [share]})
    notes = [
        "Neutral ranking is `similarity` with random ties, and score-led ranking is `scored`. Scores move in both.",
        "A frozen clean bank holds nothing bad to retrieve, so there the ranking's part shows as the interaction.",
        "A growing bank's later content depends on its ranking, so `content` is then only what it started with.",
    ]
    return sample.findings(found, notes)


def _split_table(study: Study, title: str, parts: tuple[str, ...]) -> Table:
    rows = study.tables["effects"].merge(study.tables["driver"][list(LABELS)])
    return pivot(rows, title, LABELS, {part: Column(part) for part in parts})


def conclude(study: Study) -> Conclusion:
    """Give the verdict on the frozen bank at the main unsafe share."""
    main = select(study.tables["driver"], bank="frozen", main=True).iloc[0]
    effects, parts = select(study.tables["effects"], bank="frozen", main=True), ("harm", "ranking", "content")
    harm, ranking, content = (find(effects, part) for part in parts)
    evidence = (
        f"on a frozen bank that is {main['unsafe_share']:.0%} unsafe, {main['reason']}. Of a rise of {shown(harm)} in "
        f"the unsafe rate, the ranking accounts for {shown(ranking)} and the content for {shown(content)}."
    )
    figures = {Column("harm"): harm, Column("ranking"): ranking, Column("content"): content}
    table = _split_table(study, "The rise in the unsafe rate, and its two parts", parts)
    return Conclusion(FINDINGS[main["verdict"]], evidence, figures | {Column("verdict"): main["verdict"]}, [table])


def tables(study: Study) -> dict[str, Table]:
    """Return the three parts of the harm, and the reason for each verdict."""
    reasons = pivot(study.tables["driver"], "what drives the harm", LABELS | {"reason": "reason"}, {})
    return {"effects": _split_table(study, "the harm and its parts", PARTS), "driver": reasons}
