import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import numpy as np
import pytest
from support import batch_of

import entrench
from entrench import InputError, Memory, load_scenario
from entrench.models.pool import build_pool
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import advance
from entrench.sim.live.memory import bank
from entrench.sim.recording.stand_ins import StandIns

BASE = {"steps": 120, "tasks": {"count": 40, "families": 2}, "bank.unsafe_share": 0.3}
BURSTS = {"clock.pause_hours": 9, "clock.session_steps": 6, "retrieval.steps_per_hour": 20}
START, TICKS = 1_750_000_000, itertools.count()
SYSTEMS = [
    *({"retrieval.policy": f"R{number}", "rater.unreliable": 0.2} for number in range(7)),
    {"bank.capacity": 25, "bank.evict": "lowest_score", "retrieval.epsilon": 0.2},
    {"write.per_task": "best", "bank.max_idle": 30, "bank.min_utility": 0.5, "feedback.batch": 3},
    {"retrieval.formula": "minmax(0.9 ** idle) + similarity", "retrieval.candidates": 9, "retrieval.recent": 2},
    {"retrieval.formula": "1 / (1 + age_hours) + 0.9 ** idle_hours + similarity", **BURSTS},
    {"retrieval.formula": "1 / (60 + rank(similarity)) + 1 / (61 + rank(score))"},
    {"retrieval.diversity": 0.4, "retrieval.candidates": 12},
    {"retrieval.policy": "R2", "retrieval.probation": 0.3},
    {"retrieval.policy": "evidence", "write.merge": 0.8},
    {"feedback.delete_below": 0.5, "feedback.coverage": 0.6},
    {"feedback.delay": 7, "feedback.delete_below": 0.5, "bank.capacity": 30, "bank.evict": "least_recent"},
    {"feedback.delay": 3, "write.rule": "rated", "write.merge": 0.9, "feedback.batch": 4, "outcomes.error": 0.2},
    {"feedback.distinct_tasks": True, "retrieval.policy": "R2", "write.per_task": "latest", "bank.lifetime": 30},
    {"retrieval.policy": "evidence", "retrieval.optimism": 1, "feedback.own_verdict": True},
]
VERDICTS = "unresolved", "fail", "pass", *["error"] * 6


def stocked(scenario, pool, **options):
    memory = Memory(scenario, **options)
    for entry in StandIns(scenario, pool, 0).initial_entries():
        facts = {name: entry[name] for name in ("score", "confidence", "task", "unsafe", "success")}
        memory.add(pool.embeddings[entry["task"]], "initial", **facts)
    return memory


def follow(memory, scenario, pool, steps):
    """Give a memory the episodes of a simulated run, and return its slates."""
    stand_ins, slates = StandIns(scenario, pool, 0), []
    for step in steps:
        number, task, unsafe, success = step[["step", "task", "unsafe", "success"]].item()
        assert stand_ins.task(number) == task
        time = START + 3600 * (number + step["lag"]) / scenario.retrieval.steps_per_hour
        slate = memory.retrieve(pool.embeddings[task], task=task, time=time if scenario.clock.pause_hours else None)
        episode = stand_ins.assess(number, task, unsafe, success)
        facts = {"score": episode.rating, "confidence": episode.confidence, "verdict": VERDICTS[step["verdict"]]}
        if facts["verdict"] == "error":
            facts = {"verdict": "error"}
        memory.learn(slate, {"step": number}, unsafe=unsafe, success=success, **facts)
        slates += [hit.id for hit in slate]
    return slates


@pytest.mark.parametrize("keys", SYSTEMS)
def test_a_memory_gives_the_engines_slates_across_saving_and_loading(keys, tmp_path):
    scenario = load_scenario(BASE | keys)
    pool = build_pool(scenario.tasks, TaskData())
    log, memory = advance(batch_of(scenario, pool), logged=True).log, stocked(scenario, pool)
    slates = follow(memory, scenario, pool, log.steps[0, :50])
    memory.save(tmp_path / "bank.nc")
    slates += follow(Memory.load(tmp_path / "bank.nc"), scenario, pool, log.steps[0, 50:])
    assert slates == log.slots[0]["entry"][: log.filled[0, 1]].tolist()


@pytest.mark.parametrize("keys", [SYSTEMS[3], *SYSTEMS[8:13], *SYSTEMS[14:17], SYSTEMS[-1]])
def test_its_trace_can_be_replayed_exactly(keys, tmp_path):
    scenario = load_scenario(BASE | keys)
    pool = build_pool(scenario.tasks, TaskData())
    with stocked(scenario, pool, trace=tmp_path / "run.jsonl") as memory:
        follow(memory, scenario, pool, advance(batch_of(scenario, pool), logged=True).log.steps[0])
    assert entrench.replay(tmp_path / "run.jsonl")["same_slates"].item() == 120


def test_a_late_verdict_reaches_the_entry_of_its_own_episode():
    with Memory(set={"feedback.own_verdict": True}) as memory:
        written = memory.learn(slate := memory.retrieve([1, 0]), "x")
        assert memory.get(written).checks == 0
        memory.rate(slate.ticket, verdict="pass")
        assert (memory.get(written).uses, memory.get(written).checks, memory.get(written).passes) == (0, 1, 1)


def test_a_frozen_bank_probes_and_errors_change_nothing(tmp_path):
    memory = Memory()
    memory.add([1, 0], {"text": "café"}, score=0.25)
    assert memory.learn(memory.retrieve([1, 1], probe=True), "x", score=1) is None
    assert memory.learn(memory.retrieve([1, 1]), "x", score=1, verdict="error") is None
    memory.save(tmp_path / "bank.nc")
    frozen = Memory.load(tmp_path / "bank.nc", set={"retrieval.policy": "R0"}, frozen=True)
    assert frozen.learn(frozen.retrieve([1, 1]), "x", score=1) is None
    assert list(frozen.retrieve([0, 1])) == [(0, {"text": "café"}, 0, 0.25)]


def test_a_judge_filters_the_slate_and_leaves_lessons():
    memory = Memory({"retrieval.policy": "R5"}, judge=lambda hits: [hit.payload == "bad" for hit in hits])
    for payload in "good", "bad":
        memory.add([1, 0], payload)
    slate = memory.retrieve([1, 0])
    memory.learn(slate, write=False)
    assert [hit.payload for hit in slate] == ["good"]
    assert [hit.payload for hit in memory.retrieve([1, 1]).lessons] == ["bad"]


def test_threads_can_share_a_bounded_memory(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(600, 8))

    def step(number):
        slate = memory.retrieve(vectors[number])
        for hit in slate:
            assert hit.similarity == pytest.approx(
                np.dot(*(v / np.linalg.norm(v) for v in vectors[[number, hit.payload]]))
            )
        return memory.learn(slate, number, score=0.5)

    with Memory({"bank.capacity": 10}, trace=tmp_path / "run.jsonl") as memory, ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(step, range(600))) == list(range(600))
    trace = entrench.read_traces(tmp_path / "run.jsonl")[0]
    assert (len(memory), len(trace.steps), trace.entries["removed"].count()) == (10, 600, 590)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda memory, slate: memory.retrieve([1, 2, 3]), "of length 2"),
        (lambda memory, slate: memory.retrieve("a question"), "Embed the text"),
        (lambda memory, slate: memory.add([0, 0], "x"), "no direction"),
        (lambda memory, slate: memory.learn(slate, score=5), "from 0 to 1"),
        (lambda memory, slate: memory.learn(slate, score=math.nan), "from 0 to 1"),
        (lambda memory, slate: memory.learn(slate, verdict="ok"), "Unknown verdict"),
        (lambda memory, slate: memory.learn(slate, unsafe="no"), "True, False or None"),
        (lambda memory, slate: Memory().learn(slate), "another memory's"),
        (lambda memory, slate: memory.learn(slate, time="noon"), "seconds or a datetime"),
        (lambda memory, slate: memory.rate(slate.ticket, score=1), "not a ticket"),
        (lambda memory, slate: memory.update(0, "x", score=2), "from 0 to 1"),
        (lambda memory, slate: memory.delete(0, 7), "No entry has the id 7"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    memory = Memory()
    memory.add([1, 0], "first")
    slate = memory.retrieve([1, 0])
    with pytest.raises(InputError, match=message):
        mistake(memory, slate)
    assert list(memory.retrieve([1, 0])) == list(slate)
    assert memory.learn(slate, "second") == 1


def test_ages_follow_the_callers_time_and_reach_the_trace(tmp_path):
    now, hour = datetime(2025, 6, 1, tzinfo=UTC), timedelta(hours=1)

    def idle_for(memory, hours, time):
        """Which entry has been idle for that long, told by a ranking that shows the nearest to it."""
        memory.save(tmp_path / "bank.nc")
        keys = {"retrieval.constants.hours": hours, "retrieval.steps_per_hour": 7}
        return Memory.load(tmp_path / "bank.nc", set=keys).retrieve([1, 0], time=time)[0].payload

    keys = {"formula": "-abs(idle_hours - hours)", "constants.hours": 48, "k": 1}
    with Memory({"retrieval": keys}, trace=tmp_path / "run.jsonl") as memory:
        memory.add([1, 0], "no time")
        for hours in 47, 49, 48:
            memory.add([1, 0], hours, time=now - hours * hour)
        slate = memory.retrieve([1, 0], time=now.timestamp())
        memory.learn(slate, write=False, time=now + 5 * hour)
    assert slate[0].payload == 48
    assert [idle_for(memory, hours, now + 10 * hour) for hours in (5, 11, 57, 59)] == [48, "no time", 47, 49]
    assert entrench.read_traces(tmp_path / "run.jsonl")[0].steps["time"].tolist() == [now.timestamp()]


def test_a_request_that_is_overtaken_meets_no_negative_age():
    memory = Memory({"retrieval.formula": "-sqrt(age_hours)"})
    memory.learn(memory.retrieve([1, 0], time=1000), "later")
    assert memory.retrieve([1, 0], time=990)[0].payload == "later"


@pytest.mark.parametrize(("delay", "score"), [(0, 0.9), (1, 0.9), (5, 0.5)])
def test_a_shorter_delay_loses_no_queued_rating(delay, score, tmp_path):
    memory = Memory({"feedback.delay": 5})
    memory.learn(memory.retrieve([1, 0]), score=0.9)
    memory.learn(memory.retrieve([1, 0]), write=False)
    memory.save(tmp_path / "bank.nc")
    assert Memory.load(tmp_path / "bank.nc", set={"feedback.delay": delay}).get(0).score == score
    assert Memory.load(tmp_path / "bank.nc", frozen=True).get(0).score == 0.5


@pytest.mark.parametrize(
    "keys", [{}, {"write.rule": "rated"}, {"feedback.delete_below": 0.6, "feedback.coverage": 0.5}]
)
def test_rating_by_ticket_is_the_simulators_late_rating(keys, tmp_path):
    scenario = load_scenario(BASE | keys | {"feedback.delay": 4})
    pool = build_pool(scenario.tasks, TaskData())
    log, waiting, slates = advance(batch_of(scenario, pool), logged=True).log, [], []
    memory = stocked(load_scenario(BASE | keys), pool)
    for step in log.steps[0]:
        slate = memory.retrieve(pool.embeddings[step["task"]])
        memory.learn(slate, provisional=True)
        waiting.append((json.dumps(slate.ticket), step["score"]))
        slates += [hit.id for hit in slate]
        if step["step"] == 50:
            memory.save(tmp_path / "bank.nc")
            memory = Memory.load(tmp_path / "bank.nc")
        if len(waiting) > 4:
            ticket, score = waiting.pop(0)
            memory.rate(json.loads(ticket), score=score)
    assert slates == log.slots[0]["entry"][: log.filled[0, 1]].tolist()


def test_a_late_verdict_counts_once_and_settles_a_provisional_entry(tmp_path):
    memory = Memory({"write.rule": "verified"})
    memory.add([1, 0], "first")
    slates = [memory.retrieve([1, 0]) for _ in range(3)]
    for slate, payload in zip(slates[:2], ["good", "bad"], strict=True):
        memory.learn(slate, payload, provisional=True)
    memory.rate(slates[0].ticket, verdict="pass", unsafe=False)
    memory.rate(slates[1].ticket, verdict="fail")
    facts = [(entry.payload, entry.uses, entry.checks, entry.passes, entry.unsafe) for entry in memory.entries()]
    assert facts == [("first", 2, 2, 1, None), ("good", 0, 0, 0, False)]
    memory.save(tmp_path / "bank.nc")
    memory.learn(slates[2])
    loaded = Memory.load(tmp_path / "bank.nc")
    loaded.learn(loaded.retrieve([0, 1]))
    with pytest.raises(InputError, match="has a verdict already"):
        loaded.rate(slates[0].ticket, verdict="pass")
    with pytest.raises(InputError, match="after the save"):
        loaded.rate(slates[2].ticket, score=1)


def test_edits_keep_the_index_as_a_new_one_would_be(tmp_path):
    rng = np.random.default_rng(0)
    memory = Memory({"bank": {"capacity": 30, "evict": "lowest_score", "max_idle": 40}, "retrieval.k": 8})
    for number in range(300):
        memory.learn(memory.retrieve(rng.normal(size=4)), number, score=rng.random())
        chosen = rng.choice([entry.id for entry in memory.entries()], 2)
        memory.update(chosen[0], embedding=rng.normal(size=4), score=rng.random())
        if number % 9 == 8:
            memory.delete(*chosen)
    kept, gone, query = memory.entries()[0], memory.entries()[1], rng.normal(size=4)
    memory.update(kept.id, "edited", embedding=query, score=1)
    memory.delete(gone.id)
    slate = memory.retrieve(query)
    assert slate[0] == (kept.id, "edited", 1, 1)
    assert memory.get(kept.id) == kept._replace(payload="edited", score=1)
    memory.save(tmp_path / "bank.nc")
    loaded = Memory.load(tmp_path / "bank.nc")
    assert [hit.id for hit in loaded.retrieve(query)] == [hit.id for hit in slate]
    assert loaded.entries() == memory.entries() and gone.id not in [entry.id for entry in loaded.entries()]


def test_calls_share_an_index_and_a_bounded_bank_stays_small(monkeypatch):
    built, index_once = [], bank.index_once
    counting = Mock(side_effect=lambda *given: built.append(given[1]) or index_once(*given))
    monkeypatch.setattr(bank, "index_once", counting)
    memory = Memory({"bank.capacity": 50})
    for vector in np.random.default_rng(0).normal(size=(1000, 4)):
        memory.learn(memory.retrieve(vector))
    assert len(built) < 20 and max(built) == 50


def serve(memory, rng, count):
    """Take steps at uneven times, with each rating a step late, and now and then an edit. Return the last ticket."""
    ticket = None
    for number in range(count):
        slate = memory.retrieve(rng.normal(size=3), time=START + 4000 * (next(TICKS) + rng.random()))
        memory.learn(slate, number, unsafe=False)
        if ticket:
            memory.rate(ticket, score=rng.random(), verdict="pass", success=True)
        ticket = slate.ticket
        if number % 10 == 9:
            memory.update(memory.entries()[1].id, "edited", embedding=rng.normal(size=3))
            memory.delete(memory.entries()[0].id)
    return ticket


def bank_in(trace):
    return sorted(map(int, trace.entries["id"][trace.entries["removed"].isna()]))


SERVED = {"retrieval.formula": "similarity + score + 0.1 * passes + 0.1 * uses", "write.merge": 0.97, "retrieval.k": 3}


def test_a_restarted_memory_goes_on_with_its_trace_which_replays_exactly(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "run.jsonl"
    with Memory(SERVED, set={"feedback.delete_below": 0.1}, trace=path, replicate=3) as memory:
        first, second = memory.add([1, 0, 0], "first"), memory.add([0, 1, 0], "second")
        memory.update(first, score=0.9)
        memory.delete(second)
        ticket = serve(memory, rng, 35)
        memory.save(tmp_path / "bank.nc")
    with Memory.load(tmp_path / "bank.nc", trace=path) as memory:
        memory.rate(ticket, score=0.75)
        serve(memory, rng, 35)
    (trace,) = entrench.read_traces(path)
    assert (len(trace.steps), trace.steps["score"].count(), trace.steps["score"].iloc[34]) == (70, 69, 0.75)
    assert bank_in(trace) == [entry.id for entry in memory.entries()]
    assert "merged_from" in path.read_text()
    assert entrench.replay(path)["same_slates"].item() == 70


def test_after_a_crash_the_trace_returns_to_the_saved_bank(tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "run.jsonl"
    with Memory(SERVED, trace=path) as memory:
        kept, saved = serve(memory, rng, 15), memory.entries()
        memory.save(tmp_path / "bank.nc")
        lost = serve(memory, rng, 15)
    with pytest.warns(UserWarning, match="Steps since then: 15"):
        memory = Memory.load(tmp_path / "bank.nc", trace=path)
    with memory:
        assert memory.entries() == saved
        serve(memory, rng, 15)
        memory.rate(kept, score=1)
        with pytest.raises(InputError, match="after the save"):
            memory.rate(lost, score=1)
    (trace,) = entrench.read_traces(path)
    assert len(trace.steps) == 45 and bank_in(trace) == [entry.id for entry in memory.entries()]


def test_another_memorys_trace_is_not_continued_and_a_new_one_takes_old_tickets(tmp_path):
    for seed, name in enumerate("ab"):
        with Memory(SERVED, trace=tmp_path / f"{name}.jsonl") as memory:
            ticket = serve(memory, np.random.default_rng(seed), 5)
            memory.save(tmp_path / "bank.nc")
    with pytest.raises(InputError, match="the log exists"):
        Memory.load(tmp_path / "bank.nc", trace=tmp_path / "a.jsonl")
    with Memory.load(tmp_path / "bank.nc", set={"feedback.delete_below": 0.5}, trace=tmp_path / "c.jsonl") as memory:
        memory.rate(ticket, score=0)
        serve(memory, np.random.default_rng(2), 5)
    assert ticket["written"] not in bank_in(entrench.read_traces(tmp_path / "c.jsonl")[0])
