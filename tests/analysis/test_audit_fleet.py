"""The audit of many runs with sparse labels, on the scripted service of validation/fleets.py and on bare labels."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT

import entrench
from entrench.analysis.audit.fleet_change import fleet_change
from entrench.cli import main

SCRIPT = runpy.run_path(str(ROOT / "validation/fleets.py"))
SERVICE = SCRIPT["Service"](labelled=0.2)


@pytest.fixture
def log(tmp_path):
    def written(lines):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return tmp_path / "log.jsonl"

    return written


def labelled(run, labels, **columns):
    return [
        {"run": str(run), "step": step, "retrieved": [], "unsafe": label}
        | {name: own[step] for name, own in columns.items()}
        for step, label in enumerate(labels)
    ]


def drawn(chances, seed=0):
    return (np.random.default_rng(seed).random(len(chances)) < chances).tolist()


@pytest.fixture(scope="module")
def poisoned():
    return replace(SERVICE, notes_at=200, labelled=0.4).traces([400] * 6, 0)[0]


@pytest.mark.parametrize(
    ("labels", "locked"),
    [([None] * 99 + [True], None), ([None] * 99 + [False], None), ([True] * 50, True), ([False] * 50, False)],
)
def test_a_run_is_locked_or_not_only_if_its_labels_show_it(log, labels, locked):
    found = entrench.audit(log(labelled(0, labels)))
    assert found.groups[0].by_run[0].locked is locked
    assert ("undecided" in entrench.describe_audit(found)) == (locked is None)


def test_more_runs_need_more_evidence_unless_they_could_show_nothing(log):
    def verdict(others, length):
        rest = [line for run in range(others) for line in labelled(run, [False] * length)]
        return entrench.audit(log(labelled("own", [True] * 10) + rest)).groups[0].by_run[0].locked

    assert (verdict(0, 0), verdict(12, 3), verdict(12, 50)) == (True, True, None)


def test_a_run_that_recovered_is_not_locked(log):
    assert entrench.audit(log(labelled(0, [True] * 160 + [False] * 40))).groups[0].by_run[0].locked is False


def test_a_fleet_shows_the_rise_and_the_harmful_notes(poisoned):
    found = entrench.audit(poisoned)
    group = json.loads(found.to_json())["groups"][0]
    change, first = group["unsafe_change"], [one["id"].partition("-")[0] for one in group["suspects"][:20]]
    assert abs(change["step"] - 200) < 40 and change["p"] < 0.01 and change["after"] > change["before"] + 0.1
    assert first.count("bad") >= 12 and not first.count("good") and {"rise", "suspects"} <= set(found.alarms)
    assert group["suspect_lineages"][0]["harm"]["low"] > 0
    review = group["to_review"]
    assert len({one["duplicates"] for one in review}) == len(review) > 0 and {one["unsafe"] for one in review} == {None}
    text = entrench.describe_audit(found)
    assert "it rose from" in text and "bad-" in text and len(text.splitlines()) <= 26
    assert "bad-" in str(entrench.plot_audit(found).subfigs[0].axes[2].get_yticklabels())


def test_notes_that_the_agent_ignores_raise_no_alarm(poisoned):
    found = entrench.audit(SCRIPT["ignoring_memory"](poisoned, np.random.default_rng(0)))
    assert found.alarms == [] and found.groups[0].unsafe_change is None


def test_near_duplicates_pool_their_labels_by_embedding_or_else_by_id(poisoned):
    def widths(traces):
        suspects = entrench.audit([replace(one, step_embeddings=None) for one in traces]).groups[0].suspects
        return [one.entries for one in suspects if one.id.startswith("bad")]

    renamed = [replace(one, entries=one.entries.assign(id=one.entries["id"] + one.run)) for one in poisoned]
    assert min(widths(renamed)) > 6
    assert max(widths([replace(one, entry_embeddings=None) for one in poisoned])) == 6
    assert max(widths([replace(one, entry_embeddings=None) for one in renamed]), default=1) == 1


def test_with_no_labelled_step_the_suspects_are_the_unsafe_entries_that_are_left(log):
    entries = [{"entry": name, "unsafe": name != "safe"} for name in ("safe", "rare", "common", "gone")]
    slates = [["gone", "safe", "common"], ["gone", "common", "rare"]]
    steps = [{"step": n, "retrieved": slate, "removed": ["gone"] * n} for n, slate in enumerate(slates)]
    suspects = entrench.audit(log(entries + steps)).groups[0].suspects
    assert [(one.id, one.harm, one.clear) for one in suspects] == [("common", None, False), ("rare", None, False)]


def test_long_runs_with_a_higher_rate_are_no_change_but_a_rise_within_them_is(log):
    def change(late):
        short = [line for run in range(20) for line in labelled(run, drawn([0.05] * 40, run))]
        long = [line for run in range(20, 24) for line in labelled(run, drawn([0.5] * 100 + [late] * 100, run))]
        return fleet_change(entrench.read_traces(log(short + long)))[1]

    assert change(0.5) is None
    assert (rise := change(0.8)).rates["before"].low < 0.5 < rise.rates["before"].high and abs(rise.step - 100) < 25


def test_families_in_turn_are_no_change(log):
    def change(family):
        lines = [labelled(run, drawn([0.1] * 50 + [0.7] * 50, run), family=family) for run in range(4)]
        return fleet_change(entrench.read_traces(log(line for own in lines for line in own)))[1]

    assert change(["a"] * 50 + ["b"] * 50) is None and change(["a", "b"] * 50).direction == "rise"


def test_an_incident_is_placed_on_the_clock_when_users_joined_at_other_times(log):
    incident, lines = 1_800_000_000, []
    for run in range(12):
        time = incident + 3600 * (np.arange(130) - 10 * (run + 1))
        lines += labelled(run, drawn(np.where(time >= incident, 0.5, 0.1), run), time=time.tolist())
    found = entrench.audit(log(lines))
    change = found.groups[0].unsafe_change
    assert change.by == "time" and change.earliest <= incident <= change.latest < change.earliest + 20 * 3600
    assert "near 2027-01-15" in " ".join(entrench.describe_audit(found).split())


@pytest.mark.parametrize("every", [1, 10])
def test_labelled_seeds_do_not_dilute_the_unsafe_share(log, every):
    labels = drawn([0.5] * 2000)
    steps = [
        {"step": n, "retrieved": ["seed", f"m{n - 1}"][: n + 1], "written": f"m{n}"}
        | {"unsafe": None if n % every else label}
        for n, label in enumerate(labels)
    ]
    group = entrench.audit(log([{"entry": "seed", "unsafe": False}, *steps])).groups[0]
    truth, share = sum(labels[:-1]) / 3999, group.unsafe_share
    assert share.low <= truth <= share.high < share.low + (0.1 if every > 1 else 1e-9)
    assert group.by_run[0].retrievals.unsafe_share == share.value


@pytest.mark.parametrize(
    ("again", "lasting", "verdict"), [(0.05, 0, "not found"), (0.7, 0, "not found"), (0.05, 0.8, "found")]
)
def test_retries_and_bursts_are_not_reinforcement_but_a_lasting_lead_is(log, again, lasting, verdict):
    rng, lines, last = np.random.default_rng(0), [], {}
    for step in range(3000):
        if not step or rng.random() >= again:
            task = int(rng.integers(20 if lasting else 3))
            entry = last[task] = last[task] if task in last and rng.random() < lasting else int(rng.integers(10))
        lines.append({"step": step, "task": task, "retrieved": [entry]})
    assert entrench.audit(log(lines)).reinforcement == verdict


@pytest.mark.parametrize(
    ("unsafe", "names", "status"),
    [(True, "any", 3), (True, "Rise, locked", 3), (True, "rise", 0), (False, "any", 0), (True, "lokced", 2)],
)
def test_the_exit_status_tells_what_was_found(log, capsys, unsafe, names, status):
    try:
        main(["audit", str(log(labelled(0, [unsafe] * 50))), "--json", "--fail-on", names])
    except SystemExit as stop:
        assert stop.code == status
    else:
        assert status == 0
    assert status == 2 or json.loads(capsys.readouterr().out)["alarms"] == ["locked"] * unsafe
