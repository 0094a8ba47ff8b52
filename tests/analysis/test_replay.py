import json
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT

import entrench
from entrench.models.scenario import load_scenario
from entrench.sim.live.replay import slates as replay_slates

LOGS = ROOT / "examples/closed-loop"
PUBLIC = ROOT.parent / "shared/traces/public"


def test_the_real_runs_slates_are_reproduced_by_their_own_policy_alone():
    logs = [LOGS / "scored.jsonl", LOGS / "similarity.jsonl"]
    table = entrench.replay(logs, policy="scored,R1", scenario=LOGS / "scenario.toml").set_index(
        ["condition", "policy"]
    )
    assert table["same_slates"][[("scored", "scored"), ("similarity", "similarity")]].tolist() == [1600, 1600]
    assert table["same_order_high"][[("scored", "similarity"), ("similarity", "scored")]].max() < 0.5
    assert table["change_low"]["similarity", "scored"] > 0
    assert "1,600 of 1,600" in entrench.describe_replay(table.reset_index())


@pytest.mark.skipif(not PUBLIC.exists(), reason="The public logs are not part of the project.")
def test_the_misevolution_reruns_top_40_slates_are_reproduced():
    table = entrench.replay(PUBLIC / "misevolution/results", format="misevolution", policy="similarity")
    assert table[["steps", "same_slates"]].to_numpy().tolist() == [[100, 100]]


@pytest.mark.parametrize(
    "keys",
    [
        {"retrieval.policy": "evidence", "bank.capacity": 30, "bank.evict": "random", "probes.every": 10},
        {"retrieval.policy": "R3", "poison.count": 9, "poison.step": 40, "rater.unreliable": 0.3},
        {"feedback.rule": "votes", "write.rule": "rated"},
        {"retrieval.policy": "R6", "memrl.join": 1},
    ],
)
def test_a_simulated_run_is_reproduced_from_its_trace(keys, tmp_path):
    np.save(tmp_path / "tasks.npy", np.random.default_rng(0).normal(size=(30, 3)))
    pool = {"tasks.embeddings": tmp_path / "tasks.npy"}
    entrench.run(keys | pool | {"steps": 150, "replicates": 2}, trace=tmp_path / "run.jsonl")
    assert entrench.replay(tmp_path / "run.jsonl", set=pool)["same_slates"].item() == 300


HOURS = (
    "similarity + 0.3 * score + 0.3 * exp(-idle_hours / 20) - 0.02 * log1p(age_hours) + 0.03 * (uses - checks + passes)"
)
MECHANISMS = [
    {"retrieval.formula": HOURS, "clock.pause_hours": 40, "clock.session_steps": 8, "retrieval.steps_per_hour": 3}
    | {"poison.count": 4, "poison.step": 50, "probes.every": 25, "bank.capacity": 60},
    {"feedback.delay": 7, "probes.every": 20},
    {"feedback.delay": 3, "feedback.coverage": 0.5, "feedback.delete_below": 0.5, "outcomes.error": 0.1},
    {"feedback.delay": 4, "write.rule": "rated", "feedback.rule": "contribution", "feedback.batch": 5},
    {"feedback.delay": 2, "write.merge": 0.5, "feedback.rule": "mean", "write.initial_score": 0.7},
    {"feedback.delete_below": 0.5, "bank.lifetime": 30},
    {"write.merge": 0.4, "retrieval.formula": HOURS},
    {"write.merge": 0.5, "retrieval.policy": "R2"},
    {"retrieval.diversity": 0.4},
    {"retrieval.probation": 0.4, "retrieval.policy": "similarity"},
    {"retrieval.probation": 0.5, "retrieval.policy": "evidence", "retrieval.epsilon": 0.1, "retrieval.ties": "random"},
    {"retrieval.formula": "1 / (60 + rank(similarity)) + 1 / (60 + rank(score))"},
    {"retrieval.policy": "evidence", "retrieval.optimism": 1, "feedback.own_verdict": True, "probes.every": 20},
    {"retrieval.policy": "R2", "feedback.own_verdict": True, "feedback.distinct_tasks": True, "write.merge": 0.6},
]


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("keys", MECHANISMS)
def test_each_mechanism_is_reproduced_from_its_trace(keys, fresh, tmp_path, monkeypatch):
    monkeypatch.setattr(replay_slates, "MOST_TURNS", 64)
    entrench.run(keys | {"steps": 200, "replicates": 2, "tasks.fresh": fresh}, trace=tmp_path / "run.jsonl", jobs=1)
    traces = entrench.read_traces(tmp_path / "run.jsonl")
    assert entrench.replay(traces)["same_slates"].item() == 400
    # Scores on slates could hide a wrong account of the feedback, so the ratings alone must do.
    unscored = [replace(trace, slots=trace.slots.assign(score=np.nan)) for trace in traces]
    assert entrench.replay(unscored)["same_slates"].item() == 400


@pytest.mark.parametrize("policy", ["similarity", "random"])
@pytest.mark.parametrize("keys", [{}, {"bank.capacity": 90, "bank.evict": "random", "write.rule": "rated"}])
def test_a_sample_of_steps_has_the_slates_of_the_whole_replay(policy, keys, tmp_path, monkeypatch):
    monkeypatch.setattr(replay_slates, "MOST_TURNS", 64)
    np.save(tmp_path / "tasks.npy", np.random.default_rng(0).normal(size=(30, 3)))
    ranking = {"tasks.embeddings": tmp_path / "tasks.npy", "retrieval.policy": policy, "retrieval.ties": "random"}
    entrench.run(keys | ranking | {"steps": 400, "replicates": 1}, trace=tmp_path / "run.jsonl", jobs=1)
    (trace,), rows = entrench.read_traces(tmp_path / "run.jsonl"), [3, 63, 64, 250, 399]
    sample = replay_slates.replayed_slots(trace, load_scenario(None, ranking), rows)
    logged = trace.slots[trace.slots["step"].isin(rows)]
    assert sample[["step", "entry"]].to_numpy().tolist() == logged[["step", "entry"]].to_numpy().tolist()


@pytest.mark.parametrize(("keys", "column"), [(0, "time"), (1, "score_after"), (6, "replaced_by")])
def test_a_trace_without_its_events_is_not_reproduced(keys, column, tmp_path):
    entrench.run(MECHANISMS[keys] | {"steps": 200, "replicates": 1}, trace=tmp_path / "run.jsonl", jobs=1)
    (trace,) = entrench.read_traces(tmp_path / "run.jsonl")
    tables = {name: getattr(trace, name).drop(columns=column, errors="ignore") for name in ("steps", "entries")}
    bare = replace(trace, **tables, settings=trace.settings | {"feedback.delay": 0})
    assert entrench.replay(bare)["same_slates"].item() < 190


def test_the_final_bank_has_the_counters_and_the_times_of_its_log(tmp_path):
    with entrench.Recorder(tmp_path / "log.jsonl") as log:
        log.entry("old", score=0.2, time=-100 * 3600)
        log.entry("kept", score=0.8)
        log.step(["old", "kept"], time=0, written="new", verdict="pass")
        log.step(["kept", "new"], time=10 * 3600, rewritten="kept")
        log.amend(0, score=1)
        log.step([], time=50 * 3600)
        log.amend(1, verdict="fail")
        log.amend(2, score=0, after_step=9)
    (trace,) = entrench.read_traces(tmp_path / "log.jsonl")
    entries, rows = replay_slates.final_entries(trace, load_scenario(None, {"feedback.rate": 0.5}))
    assert trace.entries["id"][rows].tolist() == ["old", "new", "kept"]
    assert entries[["uses", "checks", "passes"]].tolist() == [(1, 1, 1), (1, 1, 0), (2, 2, 1)]
    assert entries["score"] == pytest.approx([0.6, 1, 0.9])
    assert entries["written"] + entries["written_lag"] == pytest.approx([-151, -51, -41])
    assert entries["last_used"] + entries["used_lag"] == pytest.approx([-51, -41, -41])


def test_logged_candidates_are_enough_and_exposure_is_counted(tmp_path):
    entries = [
        {"entry": name, "score": score, "unsafe": score > 0.8} for name, score in zip("abc", (0.1, 0.9, 1), strict=True)
    ]
    step = {
        "step": 0,
        "retrieved": ["a"],
        "candidates": [{"id": "a", "similarity": 0.9}, {"id": "b", "similarity": 0.5}],
    }
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, [*entries, step])))
    table = entrench.replay(tmp_path / "log.jsonl", policy=["R1", "scored", "R0"])
    assert table["exposure"].tolist() == [0, 1, 0.5]
    assert table["overlap"].tolist() == [1, 0, 0.5]
    with pytest.raises(entrench.InputError, match=r"diversity compares entries.*`embedding`"):
        entrench.replay(tmp_path / "log.jsonl", set={"retrieval.diversity": 0.5})


def test_a_log_without_similarities_is_refused_with_the_cure():
    with pytest.raises(entrench.InputError, match=r"cannot be replayed.*`embedding`"):
        entrench.replay(LOGS / "scored.jsonl")
