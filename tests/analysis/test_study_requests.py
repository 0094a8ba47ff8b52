"""Studies under new requests, late ratings and the uneven clock."""

from dataclasses import replace

import numpy as np
import pytest

import entrench
from entrench.analysis.studies.arms import additions, policy_keys
from entrench.analysis.studies.collapse import arms as collapse_arms
from entrench.analysis.studies.frozen.arms import FROZEN, Trial, plain_arm
from entrench.analysis.studies.frozen.arms import Options as FrozenOptions
from entrench.analysis.studies.frozen.banks import already_met
from entrench.analysis.studies.governance.arms import Design
from entrench.analysis.studies.governance.options import GOVERNED, LearningArm, Options
from entrench.analysis.studies.governance.tasks import Purpose
from entrench.analysis.studies.governance.versions import request_keys
from entrench.analysis.studies.study import STUDIES
from entrench.models.records import ORIGIN
from entrench.sim.core.requests import keys_of
from entrench.sim.experiment import Experiment

GOVERNANCE = Options.QUICK | {
    **{"rounds": 2, "round_steps": 100, "gate_tasks": 10, "branch_steps": 4},
    **{"sealed_tasks": 10, "sample_sizes": (10,), "truth_tasks": 10},
}
OPTIONS = {
    "governance": GOVERNANCE,
    "lineage": {"repeats": 8, "lineages": 0, "episode": 5, "planted": ["retries"]},
    "verdicts": {"map": False},
    "dose": {"verifications": [2]},
    "mediation": {"shares": []},
}


@pytest.fixture(params=["generated", "given"])
def fresh(request, tmp_path):
    keys = {"tasks.fresh": True, "replicates": 2, "steps": 30}
    if request.param == "generated":
        return keys
    np.save(tmp_path / "requests.npy", np.random.default_rng(0).normal(size=(800, 6)))
    (tmp_path / "requests.csv").write_text("family\n" + "".join(f"f{row % 8}\n" for row in range(800)))
    return keys | {"tasks.embeddings": tmp_path / "requests.npy", "tasks.table": tmp_path / "requests.csv"}


@pytest.fixture
def logs(monkeypatch):
    """The branch and the requests of every logged call's first row."""
    seen, advance = [], Experiment.advance

    def watched(experiment, banks=None, **given):
        outcome = advance(experiment, banks, **given)
        if given.get("logged"):
            seen.append((given.get("branch", 0), request_keys(outcome.log.steps[0]), outcome.log.steps[0]))
        return outcome

    monkeypatch.setattr(Experiment, "advance", watched)
    return seen


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_runs_and_concludes_on_a_screen(name, fresh):
    extras = {"feedback.delay": 2, "clock.pause_hours": 3, "consensus.enabled": True, "bank.lifetime": 50}
    study = entrench.study(name, set=fresh | extras, options=OPTIONS.get(name), quick=True, progress=False)
    report = entrench.study_report(study)
    assert any(sign.isdigit() for sign in report.answer) and " - " not in report.answer
    assert len(report.text().splitlines()) <= 26 and "... and" not in report.text() and "more note" not in report.text()
    for table in study.tables.values():
        if "low" in table:
            assert (table["covers"][table["low"] < table["high"]] == "the simulation's own error").all()


def test_plain_arms_leave_out_diversity_and_probation():
    experiment = Experiment.open(set={"retrieval.diversity": 0.3, "retrieval.probation": 0.25})
    assert additions(experiment) == ["retrieval.diversity", "retrieval.probation"]
    assert not additions(experiment.under(policy_keys("scored")))


def test_a_script_repeats_the_very_requests(fresh):
    experiment = Experiment.open(set=fresh)
    banks = experiment.advance(steps=5).banks
    script = request_keys(experiment.advance(banks, logged=True).log.steps)
    again = experiment.advance(banks, script=script, branch=7, logged=True).log.steps
    assert (request_keys(again) == script).all()


@pytest.mark.parametrize("arm", [LearningArm("active"), GOVERNED])
def test_governance_serves_a_request_once_and_files_an_entry_under_its_own(fresh, logs, arm):
    experiment = Experiment.open(set=fresh | {"replicates": 1, "bank.initial": 0})
    learner = Design.open(experiment, Options(**GOVERNANCE | {"defects": 0})).run(arm).learners[0]
    met = {purpose: [keys for branch, keys, _ in logs if branch >> 48 == purpose] for purpose in Purpose}
    live = np.concatenate(met[Purpose.LIVE] + met[Purpose.CANARY])
    assert len(set(live)) == len(live)
    assert set(np.concatenate(met[Purpose.PRACTICE])) <= set(met[Purpose.LIVE][0])
    entries = learner.draft.snapshot.entries
    assert len(entries) and (entries["origin"] == ORIGIN.self_written).all()
    assert set(request_keys(entries)) <= set(met[Purpose.LIVE][0])
    assert (keys_of(entries["anchor"], entries["anchor_request"]) == request_keys(entries)).all()
    assert [(keys == met[Purpose.GATE][0]).all() for keys in met[Purpose.GATE]] == [True] * 3 * arm.tested


def test_recall_on_demand_retries_the_request_that_failed(fresh, logs):
    design = Design.open(Experiment.open(set=fresh | {"replicates": 1}), Options(**GOVERNANCE))
    design.run(replace(GOVERNED, recall="on demand"))
    (_, first, _), (_, retried, _) = logs[:2]
    assert len(retried) and set(retried) < set(first)


def test_ratings_that_outlast_a_round_still_arrive():
    def ratings(delay):
        experiment = Experiment.open(set={"replicates": 1, "feedback.delay": delay})
        learner = Design.open(experiment, Options(**GOVERNANCE)).run(LearningArm("passive")).learners[0]
        return [memory.usage.counters["ratings"].sum() for memory in learner.history[1:]]

    assert ratings(120)[0] == 0 < ratings(120)[1] < ratings(0)[1]


def test_the_shocked_entry_is_followed_through_the_run_that_was_probed(fresh):
    experiment = Experiment.open(set=fresh | {"metrics.tail": 1, "agent.bias": -1})
    whole = collapse_arms.growing(experiment, "scored", 4, 10).advance(curve_points=30).variables["unsafe_curve"]
    followed = collapse_arms.shocked_entry(experiment, "scored", 4, collapse_arms.SHOCK, 10)["unsafe_after"]
    assert (followed == whole[:, 5:]).all()


def test_a_plain_rating_replaces_a_top_one_that_is_still_on_its_way():
    experiment = Experiment.open(set={"replicates": 32, "steps": 30, "feedback.delay": 2, "retrieval.weight": 1})
    top, plain = (
        collapse_arms.shocked_entry(experiment, "scored", 4, event)["entry_reuse"][:, 2].mean()
        for event in (collapse_arms.SHOCK, collapse_arms.PLAIN_RATING)
    )
    assert top == 1 and plain < 0.5


def test_frozen_scores_ignore_ratings_that_are_still_on_their_way():
    experiment = Experiment.open(set={"replicates": 4, "steps": 200, "feedback.delay": 15})
    trial = Trial(experiment, FrozenOptions(size=40), "scored", FROZEN)
    waiting = trial.run(plain_arm("scored")).values["unsafe_rate"]
    assert trial.banks.late["present"].any()
    trial.banks.late["present"] = False
    assert (trial.run(plain_arm("scored")).values["unsafe_rate"] == waiting).all()


def test_a_logged_bank_does_not_meet_its_own_requests_again(tmp_path):
    np.save(tmp_path / "requests.npy", np.random.default_rng(0).normal(size=(100, 6)))
    keys = {"tasks.fresh": True, "tasks.embeddings": tmp_path / "requests.npy", "replicates": 2, "steps": 50}
    experiment = Experiment.open(set=keys)
    banks = experiment.advance(steps=20).banks
    banks.state["step"] = 0  # As in a log, the bank's requests have no place in the replicate's order.
    met = already_met(experiment, "logged", banks)
    for given, repeats in ((), True), (met, False):
        tasks = experiment.advance(banks, met=given, logged=True).log.steps["task"]
        assert [np.isin(asked, own).any() for asked, own in zip(tasks, met, strict=True)] == [repeats] * 2
