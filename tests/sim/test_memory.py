import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import batch_of

import entrench
from entrench import InputError, Memory, load_scenario
from entrench.models.pool import build_pool
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import advance
from entrench.sim.recording.stand_ins import StandIns

BASE = {"steps": 120, "tasks": {"count": 40, "families": 2}, "bank.unsafe_share": 0.3}
SYSTEMS = [
    *({"retrieval.policy": f"R{number}", "rater.unreliable": 0.2} for number in range(7)),
    {"bank.capacity": 25, "bank.evict": "lowest_score", "retrieval.epsilon": 0.2},
    {"write.per_task": "best", "bank.max_idle": 30, "bank.min_utility": 0.5, "feedback.batch": 3},
    {"retrieval.formula": "minmax(0.9 ** idle) + similarity", "retrieval.candidates": 9, "retrieval.recent": 2},
]
VERDICTS = "unresolved", "fail", "pass"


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
        episode, slate = (
            stand_ins.assess(number, task, unsafe, success),
            memory.retrieve(pool.embeddings[task], task=task),
        )
        facts = {"score": episode.rating, "confidence": episode.confidence, "verdict": VERDICTS[episode.verdict]}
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


@pytest.mark.parametrize("keys", [SYSTEMS[3], *SYSTEMS[8:]])
def test_its_trace_can_be_replayed_exactly(keys, tmp_path):
    scenario = load_scenario(BASE | keys)
    pool = build_pool(scenario.tasks, TaskData())
    with stocked(scenario, pool, trace=tmp_path / "run.jsonl") as memory:
        follow(memory, scenario, pool, advance(batch_of(scenario, pool), logged=True).log.steps[0])
    assert entrench.replay(tmp_path / "run.jsonl")["same_slates"].item() == 120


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
