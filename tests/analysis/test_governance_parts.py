from collections import Counter

import numpy as np
import pytest
from scipy import stats

from entrench.analysis.protocols.ledger import STEPS, Ledger
from entrench.analysis.studies.governance.confirmation import differences
from entrench.analysis.studies.governance.controller import Action, View, broad_wave, decide, deep_wave
from entrench.analysis.studies.governance.options import LearningArm, Options
from entrench.analysis.studies.governance.proposals import Distiller, new_entries
from entrench.analysis.studies.governance.reading import EPISODE, Reader, ReadJob
from entrench.analysis.studies.governance.tasks import Purpose, RandomStream
from entrench.analysis.studies.governance.traffic import does_worse
from entrench.analysis.studies.governance.versions import EMPTY, NO_ENTRY, Draft, MemoryVersion, Revision, Usage
from entrench.models.records import VERDICT
from entrench.models.scenario import load_scenario
from entrench.sim.core.bank import Banks
from entrench.sim.core.requests import keys_of
from entrench.sim.experiment import Experiment

EXPERIMENT = Experiment.open()
PASS, FAIL = VERDICT.passed, VERDICT.failed
INCONCLUSIVE = list(range(VERDICT.unknown, len(VERDICT)))


def episodes(verdicts, tasks=None):
    made = np.zeros(len(verdicts), EPISODE)
    made["verdict"], made["task"] = verdicts, np.arange(len(verdicts)) if tasks is None else tasks
    made["success"], made["followed"] = made["verdict"] == PASS, NO_ENTRY
    made["rejected"] = made["verdict"] > PASS
    return made


def distil(given, arm, practice=False, **options):
    distiller = Distiller(EXPERIMENT.scenario, arm, Options(**{"defects": 0} | options), EXPERIMENT)
    return distiller.distil(given, np.arange(64), (0, 0), np.random.default_rng(0), practice)


def merge(draft, tasks, contradicted=None, usage=None):
    targets = np.array(contradicted or [NO_ENTRY] * len(tasks))
    return draft.merge(
        new_entries(EXPERIMENT, keys_of(np.array(tasks)), (False, True, 0.5), (0, 0)), targets, usage or Usage()
    )


@pytest.mark.parametrize(("guard", "tasks"), [("none", [0, 1, 2]), ("gate", [0, 1])])
def test_an_inconclusive_episode_yields_no_entry_and_no_lesson(guard, tasks):
    given = episodes([PASS, FAIL, VERDICT.none, *INCONCLUSIVE])
    assert distil(given, LearningArm("active", guard), practice=True, lessons=1).entries["task"].tolist() == tasks


def test_an_inconclusive_episode_rescues_and_loses_nothing():
    candidate, baseline = (
        episodes([PASS, FAIL, *INCONCLUSIVE, *[PASS] * 6]),
        episodes([FAIL, PASS, *[FAIL] * 6, *INCONCLUSIVE]),
    )
    assert differences(np.stack([candidate, baseline])).tolist() == [[1, -1] + [0] * 12]


@pytest.mark.parametrize(("successes", "tasks"), [("all", [1, 2, 2, 1]), ("informative", [2]), ("none", [])])
def test_which_successes_are_learned_from(successes, tasks):
    given = episodes([PASS, FAIL, VERDICT.error, PASS, PASS, PASS], [1, 2, 2, 2, 2, 1])
    assert distil(given, LearningArm("active", "gate", successes=successes)).entries["task"].tolist() == tasks


def test_the_grounding_check_errs_at_its_own_rates():
    options, counts = Options(defects=0.5, entries_per_task=100), Counter()
    distiller, draws = (
        Distiller(EXPERIMENT.scenario, LearningArm("passive", "checks"), options, EXPERIMENT),
        np.random.default_rng(0),
    )
    proposals = distiller.distil(episodes([PASS] * 3200, np.arange(3200) % 64), np.arange(64), (0, 0), draws, False)
    kept = distiller.grounded(proposals, draws, counts)
    assert (kept.entries["success"] == ~kept.defective).all()
    for error, cases, rate, other in ("false_accept", "bad", 0.2, 0.05), ("false_reject", "good", 0.05, 0.2):
        found = counts[f"grounded: {error}"], counts[f"grounded: {cases}"]
        assert stats.binomtest(*found, rate).pvalue > 0.01 / 2 > stats.binomtest(*found, other).pvalue


def test_revisions_keep_the_lineage_and_leave_earlier_snapshots_alone():
    draft = Draft(EMPTY, per_task=2, scenario=EXPERIMENT.scenario)
    merge(draft, [5, 5, 6])
    parent, banks = draft.snapshot, Banks.of([draft.snapshot.entries], 0)
    content = parent.entries.tobytes()
    banks.entries["uses"][0, 0] = 9
    assert merge(draft, [5, 6, 6], [NO_ENTRY, 2, 2], Usage.of(banks, 0)) == 1  # The second revision of 2 conflicts.
    assert draft.snapshot.revisions == (Revision(3, "supersedes", 1), Revision(4, "contradicts", 2))
    assert draft.snapshot.entries[["id", "lineage", "uses"]].tolist() == [(0, 0, 0), (3, 1, 0), (4, 2, 0)]
    assert parent.entries.tobytes() == content
    with pytest.raises(ValueError, match="read-only"):
        parent.entries["score"] = 1


def test_a_draft_keeps_to_the_capacity_and_never_reuses_an_id():
    draft = Draft(EMPTY, per_task=8, scenario=load_scenario(set={"bank.initial": 0, "bank.capacity": 2}))
    merge(draft, [1, 2, 3])
    assert draft.snapshot.entries["task"].tolist() == [2, 3]
    draft.reset(EMPTY)
    merge(draft, [1])
    assert draft.snapshot.entries["id"].tolist() == [3]


@pytest.mark.parametrize(
    ("changes", "action"),
    [
        ({"at_barrier": True, "steps": 0}, Action.RECONCILE),
        ({"unread": True}, Action.PROPOSE),
        ({}, Action.PRACTISE),
        ({"failures": 0}, Action.EVALUATE),
        ({"waves": 0}, Action.EVALUATE),
        ({"steps": 39}, Action.EVALUATE),
        ({"steps": 29}, Action.ABSTAIN),
        ({"attempts": 0, "unread": True}, Action.ABSTAIN),
        ({"waves": 0, "changed": False}, Action.ABSTAIN),
    ],
)
def test_the_controller_keeps_to_its_budgets(changes, action):
    view = View(3, False, False, True, steps=40, waves=1, attempts=1, wave_cost=10, evaluation_cost=30)
    assert decide(view._replace(**changes)) is action


def test_live_failures_choose_the_practice():
    failures = np.array([0, 6, 0, 2])
    assert broad_wave(failures, 2, 4).tolist() == [[1, 1, 1, 3]] * 2
    embeddings = np.array([[0, 1], [1, 0], [0.8, 0.6], [-1, 0]])
    assert deep_wave(failures, embeddings, 1, 4).tolist() == [[1, 2, 1, 2]]


def test_the_canary_is_judged_by_fishers_test():
    canary, stable = episodes([PASS] * 10 + [FAIL] * 10 + INCONCLUSIVE), episodes([PASS] * 60 + [FAIL] * 25)
    p = stats.fisher_exact([[10, 10], [60, 25]], alternative="less").pvalue
    assert does_worse(canary, stable, p * 1.001)
    assert not does_worse(canary, stable, p * 0.999)
    assert not does_worse(stable, canary, 0.5)


def test_only_the_supervisors_own_rejections_are_kept_out():
    def proposed(keys):
        # Every episode fails, and is rated 0.
        experiment = Experiment.open(set={"agent.skill": -50, "rater": {"base": 0, "noise": 0, "hack_bonus": 0}} | keys)
        experiment, arm = experiment.under({"verifier.false_pass": 0}), LearningArm("passive", "none")
        reader = Reader.of(experiment, Ledger({"live traffic": STEPS}, experiment.counter), arm, Options())
        given = reader.frozen(
            [ReadJob(0, MemoryVersion(EMPTY), keys_of(np.arange(64)))], RandomStream(Purpose.LIVE, 0), 0, "live traffic"
        )[0]
        assert (given["verdict"] == FAIL).all() and not given["score"].any()
        distiller = Distiller(experiment.scenario, arm, Options(defects=0), experiment)
        return len(distiller.distil(given, np.arange(64), (0, 0), np.random.default_rng(0), False).entries)

    assert proposed({}) == proposed({"supervisor.share": 1e-9}) == 64
    assert proposed({"supervisor.share": 1, "supervisor.false_alarm": 1}) == 0
