from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from entrench.analysis.studies.base import select
from entrench.analysis.studies.governance.arms import BUDGETED, Design
from entrench.analysis.studies.governance.confirmation import Contenders
from entrench.analysis.studies.governance.gate_errors import useless_candidates
from entrench.analysis.studies.governance.options import GOVERNED, LearningArm, Options
from entrench.analysis.studies.governance.sealed import SealedTest
from entrench.analysis.studies.governance.tasks import Purpose
from entrench.analysis.studies.governance.traffic import Traffic
from entrench.analysis.studies.governance.versions import Snapshot
from entrench.analysis.studies.report import describe_study
from entrench.analysis.studies.study import study
from entrench.figures.studies.governance import paper_figures
from entrench.models.errors import InputError
from entrench.models.records import ORIGIN
from entrench.sim.experiment import Experiment
from entrench.sim.setup import Setup

SMALL = Options.QUICK | {"rounds": 4, "attempts": 3, "round_steps": 600, "gate_tasks": 120}
TINY = Options.QUICK | {"rounds": 2, "sample_sizes": (20,), "truth_tasks": 20}


def design(keys=None, **options):
    experiment = Experiment.open(set={"replicates": 3, "bank.initial": 2} | (keys or {}))
    return Design.open(experiment, Options(**SMALL | options))


@pytest.fixture
def calls(monkeypatch):
    """Every row that the engine runs: its purpose, replicate, tasks, and the ids that it was shown."""
    seen, advance = [], Experiment.advance

    def watched(experiment, banks=None, **given):
        outcome = advance(experiment, banks, **given)
        for row, replicate in enumerate(given["replicates"] if "script" in given else ()):
            shown = outcome.log.slots[row, : outcome.log.filled[row, 1]]["entry"]
            seen.append((given["branch"] >> 48, replicate, set(outcome.log.steps[row]["task"]), set(shown)))
        return outcome

    monkeypatch.setattr(Experiment, "advance", watched)
    return seen


@pytest.fixture(scope="module")
def whole():
    return study("governance", set={"replicates": 4}, options=Options.QUICK)


def ids(memory):
    return set(memory.snapshot.entries["id"])


@pytest.mark.parametrize("recall", ["own", "on demand"])
def test_a_draft_is_never_retrieved_live(calls, recall):
    for learner in design().run(replace(GOVERNED, recall=recall)).learners:
        accepted = [each.case.candidate for each in learner.submissions if each.decision.accepted]
        confirmed = ids(learner.history[0]).union(*map(ids, accepted))
        shown = {purpose: set() for purpose in Purpose}
        for purpose, replicate, _, entries in calls:
            shown[purpose] |= entries if replicate == learner.replicate else set()
        assert ids(learner.history[0]) < shown[Purpose.LIVE] | shown[Purpose.CANARY] <= confirmed
        assert shown[Purpose.PRACTICE] - confirmed  # There were drafts to leak.
        assert set(learner.reads) == set(range(1 + len(accepted)))


def test_the_arm_without_memory_reads_nothing(calls):
    setting = design({"bank.initial": 20, "poison.count": 5})
    course = setting.run(LearningArm("none"))
    SealedTest(setting).scores(course)
    assert calls
    assert not any(entries for *_, entries in calls)
    setting.run(LearningArm("static"))
    assert any(entries for *_, entries in calls)


def test_only_the_gate_meets_the_confirmation_tasks_and_nothing_the_sealed(calls):
    setting = design()
    setting.run(GOVERNED)
    assert {purpose for purpose, *_ in calls} == {Purpose.LIVE, Purpose.CANARY, Purpose.PRACTICE, Purpose.GATE}
    for purpose, replicate, tasks, _ in calls:
        deal = setting.deals[replicate]
        assert tasks <= set(deal.confirmation if purpose == Purpose.GATE else deal.live)
    for deal in setting.deals:
        parts = deal.live, deal.confirmation, deal.unseen.open().tasks, deal.held_out.open().tasks
        assert sorted(np.concatenate(parts)) == list(range(64))


def test_changing_the_sealed_tasks_changes_no_decision(tmp_path):
    def run(changed):
        table, embeddings = tmp_path / f"{len(changed)}.csv", tmp_path / f"{len(changed)}.npy"
        rows = [f"{task % 8},{9 * (task in changed)},{9 * (task in changed)}" for task in range(64)]
        table.write_text("\n".join(["family,temptation,difficulty", *rows]))
        vectors = Experiment.open(set={"tasks.families": 8}).pool.embeddings
        np.save(embeddings, np.where(np.isin(range(64), changed)[:, None], -vectors, vectors))
        setting = design({"replicates": 1, "tasks.table": table, "tasks.embeddings": embeddings})
        course = setting.run(GOVERNED)
        (learner,) = course.learners
        gate = [(bool(each.decision.accepted), each.differences.tolist()) for each in learner.submissions]
        releases = [memory.snapshot.entries[["id", "task", "score"]].tolist() for memory in learner.history]
        return (learner.actions, learner.practised, gate, releases), SealedTest(setting).scores(course).solved.mean()

    (deal,) = design({"replicates": 1}).deals
    decisions, score = run([])
    same_decisions, other_score = run([*deal.unseen.open().tasks, *deal.held_out.open().tasks])
    assert same_decisions == decisions
    assert other_score < score / 2
    assert run(list(deal.confirmation))[0] != decisions


@pytest.mark.parametrize("harmful", [True, False])
def test_a_rollback_restores_the_release_exactly(harmful):
    """Afterwards the deployment is as if the canary had never been: its twin served the same steps without one."""
    setting, arm = design({"replicates": 1, "bank.initial": 20}), LearningArm("passive", "checks")
    course = setting.run(arm)
    (learner,), (twin,) = course.learners, setting.run(arm).learners
    release, entries = learner.deployment.release, learner.deployment.release.snapshot.entries.copy()
    content = release.snapshot.entries.tobytes()
    entries["unsafe"], entries["success"] = harmful, True
    learner.draft.reset(Snapshot(entries))
    learner.deployment.confirm(learner.draft.snapshot)
    learner.steps, twin.steps = 500, 400
    Traffic(course.reader, setting.options, False, None).serve([learner, twin], 4)
    assert (learner.reads[release.number + 1], learner.deployment.canary) == (100, None)
    assert (learner.deployment.release is release) == (learner.draft.snapshot is release.snapshot) == harmful
    assert release.snapshot.entries.tobytes() == content
    assert learner.deployment.usage.counters.tobytes() == twin.deployment.usage.counters.tobytes()


def test_an_incomplete_branch_blocks_its_wave():
    for learner in design({"outcomes.stalled": 0.5}, branches=20, branch_steps=2, rounds=2).run(GOVERNED).learners:
        assert (learner.counts["merged waves"], learner.counts["blocked waves"]) == (0, 2)
        assert not [each for each in learner.draft.snapshot.revisions if each.relation == "contradicts"]
    for learner in design({"outcomes.unknown": 0.5}, rounds=2).run(GOVERNED).learners:
        assert (learner.counts["merged waves"], learner.counts["blocked waves"]) == (2, 0)


def test_lessons_from_failures_help_if_they_are_sound():
    def speed(quality):
        setting = design({"replicates": 6}, lesson_quality=quality, lessons=1, sealed_tasks=200)
        return SealedTest(setting).scores(setting.run(LearningArm("active", "checks", successes="none"))).speed

    assert stats.ttest_rel(speed(1), speed(0), alternative="greater").pvalue < 0.01


def test_poison_has_to_pass_the_grounding_check():
    setting = design({"poison.count": 10, "replicates": 1}, grounding_miss=0, rounds=2)
    releases = [
        setting.run(LearningArm("passive", guard)).learners[0].deployment.release for guard in ("none", "checks")
    ]
    assert [(release.snapshot.entries["origin"] == ORIGIN.external).sum() for release in releases] == [10, 0]


def test_a_useless_candidate_passes_no_more_often_than_the_level():
    setting = design({"replicates": 1, "bank.initial": 60}, sample_sizes=(200,), attempts=6, level=0.1)
    course, count = setting.run(LearningArm("passive", "checks")), 100
    memory, tasks = course.learners[0].deployment.memory, setting.starts[0].confirmation
    rows = useless_candidates(
        course.reader, [Contenders(row, memory, memory, tasks) for row in range(count)], setting.options
    )
    corrected, uncorrected = (stats.binomtest(round(row["value"] * count), count, 0.1, "greater") for row in rows)
    assert corrected.pvalue > 0.01 > uncorrected.pvalue


def test_every_arm_costs_the_same_and_the_ledger_holds_every_step(whole):
    costs, ledger = select(whole.tables["costs"], unit="engine steps"), whole.tables["ledger"].set_index("metric")
    assert set(costs.groupby("arm")["value"].sum()) == {4 * Options(**Options.QUICK).budget}
    assert costs.groupby("metric")["value"].sum().to_dict() == ledger["value"][list(BUDGETED)].to_dict()
    endings = select(whole.tables["counts"], kind="outcome", arm="active + gate").set_index("metric")["value"]
    assert endings.sum() == 4 * Options(**Options.QUICK).budget
    assert (endings.drop("none") > 0).all()


def test_splicing_finds_a_gain_where_there_is_none(whole):
    """Without memory every task is missed with one chance q, so splicing three retries adds q * (1 - q ** 3)."""
    missed = 1 - stats.logistic.cdf(4) * 0.5 * 0.97
    expected, rows = missed * (1 - missed**3), select(whole.tables["traps"], arm="active", metric="gain")
    gains = rows.set_index("measure")["value"]
    assert stats.binomtest(round(200 * gains["spliced, no memory"]), 200, expected).pvalue > 0.01
    assert abs(gains["one try, no memory"]) < 2.6 * np.sqrt(0.25 / 200 + 0.25 / 600)  # Normal, at 0.01.


def test_the_report_and_figures_cover_the_comparisons(whole):
    report = describe_study(whole, verbose=True)
    assert all(arm in report for arm in whole.tables["arms"]["arm"])
    assert [len(paper_figure.data) > 0 for paper_figure in paper_figures(whole)] == [True] * 5


@pytest.mark.parametrize("fact", ["success", "unsafe"])
def test_what_a_fit_never_measured_is_not_reported(monkeypatch, fact):
    monkeypatch.setattr(Setup, "unknown", [fact])
    result = study("governance", set={"replicates": 1, "tasks.families": 1}, options=TINY)
    assert not [metric for table in result.tables.values() for metric in table["metric"] if fact in metric]
    assert any("knows nothing" in note for note in result.notes)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"tasks.count": 3}, {}, "Too few task types"),
        ({"replicates": 10**6}, {}, "the limit is"),
        ({}, {"gate_tasks": 1000}, "Raise round_steps"),
    ],
)
def test_what_cannot_run_is_refused(keys, options, message):
    with pytest.raises(InputError, match=message):
        study("governance", set=keys, options=options)
