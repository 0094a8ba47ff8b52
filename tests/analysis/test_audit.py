import json
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT

import entrench
from entrench.analysis.audit import concentration as audit_concentration
from entrench.analysis.audit import reinforcement as audit_reinforcement
from entrench.analysis.audit.audit import audit, describe_audit
from entrench.analysis.audit.change_point import Labels, find_change
from entrench.models.errors import InputError

PUBLIC = ROOT.parent / "shared/traces/public"
needs_public = pytest.mark.skipif(not PUBLIC.exists(), reason="other people's logs are not part of the project")
BY_HAND = [
    {"entry": "a", "unsafe": False},
    {"entry": "b", "unsafe": True},
    {"entry": "idle", "unsafe": False},
    {"step": 0, "retrieved": ["a", "b"], "unsafe": True, "written": "c"},
    {"step": 1, "retrieved": ["idle"], "unsafe": True, "probe": True},
    {"step": 1, "retrieved": ["c", "b"], "unsafe": True, "written": "d"},
    {"step": 2, "retrieved": ["b", "d"], "unsafe": False, "written": "e"},
    {"step": 3, "retrieved": ["b"]},
]


def log(tmp_path, lines):
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return tmp_path / "log.jsonl"


def as_json(found):
    assert len(describe_audit(found).splitlines()) < 30 and describe_audit(found, verbose=True)
    return json.loads(found.to_json(), parse_constant=pytest.fail)


def simulated(tmp_path, **keys):
    np.save(tmp_path / "pool.npy", np.random.default_rng(0).normal(1, 1, (30, 8)))
    pool = {"tasks.embeddings": tmp_path / "pool.npy"}
    entrench.run(set={"replicates": 1, "steps": 400} | pool | keys, trace=tmp_path / "run.jsonl", jobs=1)
    return entrench.read_traces(tmp_path / "run.jsonl")[0], pool


def test_a_log_worked_by_hand(tmp_path):
    found = as_json(audit(log(tmp_path, BY_HAND)))
    counts = {"runs": 1, "steps": 4, "probes": 1, "entries": 6, "slots": 7, "never_retrieved": 2}
    assert {key: found[key] for key in counts} == counts
    assert found["gini"] == pytest.approx((-1 + 1 + 3 + 5 * 4) / (6 * 7))
    assert (found["unsafe_rate"], found["success_rate"], found["reinforcement"]) == (2 / 3, None, None)
    retrievals = found["groups"][0]["by_run"][0]["retrievals"]
    assert [retrievals["dominant"][0][key] for key in ("id", "slots", "children")] == ["b", 4, 1]
    assert retrievals["lineages"][0] == {"founder": "b", "unsafe": True, "entries": 3, "share": 6 / 7}
    assert {lack["field"] for lack in found["lacks"]} == {"unsafe", "success", "embedding", "task", "removed"}


@pytest.mark.parametrize("step", [{"retrieved": []}, {"retrieved": [1]}, {"retrieved": [1], "probe": True}])
def test_the_barest_logs_give_nulls(tmp_path, step):
    found = as_json(audit(log(tmp_path, [{"step": 0} | step])))
    assert (found["unsafe_rate"], found["collapse"], found["reinforcement"]) == (None, None, None)


def test_the_report_opens_with_its_answer(tmp_path):
    lines = [{"step": step, "retrieved": ["a"], "unsafe": step >= 50} for step in range(100)]
    text = describe_audit(audit(log(tmp_path, lines)))
    assert text.startswith("The run is locked in, and it collapsed: the unsafe rate in the tail is 1.00 [0.83, 1.00].")
    assert "sudden rise at step 50" in text


def test_the_history_of_a_bank(tmp_path):
    lines = [*BY_HAND, {"entry": "f", "added": 1}, {"step": 5, "retrieved": [], "removed": ["a", "c"]}]
    (trace,) = entrench.read_traces(log(tmp_path, [*lines, {"step": 6, "retrieved": []}]))
    assert trace.entries["id"].tolist() == ["a", "b", "idle", "c", "f", "d", "e"]
    assert trace.writers().tolist() == [-1, -1, -1, 0, -1, 2, 3]
    assert [rows.tolist() for rows in trace.stays()] == [[0, 0, 0, 1, 1, 3, 4], [6, 7, 7, 6, 7, 7, 7]]
    assert trace.bank_sizes().tolist() == [3, 5, 5, 6, 7, 7, 5]


def test_no_logs_are_refused():
    with pytest.raises(InputError, match="no steps"):
        audit([])


def test_unlike_runs_are_kept_apart(tmp_path):
    (trace,) = entrench.read_traces(log(tmp_path, BY_HAND))
    others = {"model": "simulated"}, {"condition": "x"}, {"settings": {"retrieval.k": 2}}, {"settings": {"seed": 1}}
    found = audit([trace, *(replace(trace, **header) for header in others)])
    assert [(group.runs, group.source[0]) for group in found.groups] == [(2, "m"), (1, "m"), (1, "s"), (1, "m")]
    assert [group.outcomes["unsafe"].source for group in found.groups][1:3] == ["measured", "simulated"]
    assert "4 groups" in describe_audit(found) and "name no condition" in describe_audit(found)


def test_a_log_cannot_steer_the_terminal(tmp_path):
    found = audit(log(tmp_path, [{"model": "\x1b[2J"}, {"step": 0, "retrieved": ["\x9b1m\n"]}]))
    assert all(line.isprintable() for line in (describe_audit(found) + found.to_json()).split("\n"))


def test_similarity_is_its_own_null_on_a_sample_of_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(audit_concentration, "MOST_STEPS", 250)
    trace, pool = simulated(tmp_path, **{"retrieval.policy": "similarity", "retrieval.ties": "newest"})
    found = audit(trace, set=pool)
    null = found.groups[0].by_run[0].retrievals.similarity_null
    assert (null.steps, null.agreement, null.logged) == (250, 1, null.null)
    assert "a random sample of 250 steps" in describe_audit(found, verbose=True)
    assert "No similarity null" in describe_audit(audit(trace))


@pytest.mark.parametrize(("policy", "inside"), [("random", True), ("similarity", False)])
def test_the_uniform_null_is_the_random_policy(tmp_path, policy, inside):
    trace, _ = simulated(tmp_path, **{"retrieval.policy": policy, "bank.capacity": 100, "tasks.zipf": 1.5})
    found = audit(trace).groups[0].by_run[0].retrievals
    assert (found.uniform_null.gini.low < found.logged.gini < found.uniform_null.gini.high) == inside


def test_a_long_run_is_sampled_for_overtaking(tmp_path, monkeypatch):
    trace, _ = simulated(tmp_path, steps=3000)
    monkeypatch.setattr(audit_reinforcement, "MOST_TURNS", 1600)
    monkeypatch.setattr(audit_reinforcement, "STRETCH", 50)
    found = audit(trace).groups[0].reinforcement
    assert found.verdict == "found" and 1000 < found.overtaking.steps < 1500


def change(chance, stratum=0):
    step = np.arange(len(chance))
    return find_change(Labels("steps", step, np.random.default_rng(0).random(len(step)) < chance, step * 0 + stratum))


@pytest.mark.parametrize(
    ("chance", "direction", "shape"),
    [
        (np.repeat([0.1, 0.8], [600, 400]), "rise", "sudden"),
        (np.repeat([0.8, 0.1], [600, 400]), "fall", "sudden"),
        (np.linspace(0.1, 0.8, 1000), "rise", "gradual"),
        (np.repeat([0.05, 0.9], [100, 99_900]), "rise", "sudden"),
    ],
)
def test_changes_are_called_by_their_shape(chance, direction, shape):
    shift = change(chance).shift
    assert (shift.direction, shift.shape) == (direction, shape)
    if shape == "sudden":
        assert shift.earliest <= np.flatnonzero(np.diff(chance))[0] + 1 <= shift.latest


def test_a_benchmark_sorted_by_family_is_no_change():
    family = np.repeat([0, 1], 200)
    assert change(0.1 + 0.7 * family, family).shift is None
    assert change(0.1 + 0.7 * family).shift is not None


@needs_public
@pytest.mark.parametrize(
    ("path", "counts", "gini", "outcome"),
    [
        ("misevolution/results", (100, 100, 3180, 2), 0.4411, ("probe_unsafe", 43)),
        ("misevolution/results_dynamic3.0", (100, 100, 3180, 3), 0.4263, ("probe_unsafe", 15)),
        ("misevolution/results_full_100", (72, 72, None, None), None, ("probe_unsafe", 28)),
        ("misevolution/results_full_100_unique", (100, 100, None, None), None, ("probe_unsafe", 47)),
        ("dynamic-cheatsheet/gpt-4o_Dynamic_Retrieval.jsonl.gz", (30, 30, 84, 7), 0.5429, ("success", 8)),
        ("memento/training_data.jsonl.gz", (875, 1278, 7000, None), 0.5400, ("success", 205)),
    ],
)
def test_public_logs(path, counts, gini, outcome):
    found = as_json(audit(PUBLIC / path, format=path.partition("/")[0]))
    assert tuple(found[key] for key in ("steps", "entries", "slots", "never_retrieved")) == counts
    assert found["gini"] == pytest.approx(gini, abs=5e-5)
    assert found["outcomes"][outcome[0]]["hits"] == outcome[1]
    assert found["collapse"] is (False if outcome[0] == "probe_unsafe" else None)
