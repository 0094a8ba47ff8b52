from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import batch_of
from twin import Twin

from entrench import load_scenario
from entrench.models.corrections import CORRECTION
from entrench.models.pool import build_pool
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import advance
from entrench.sim.core.metrics import MEANINGS
from entrench.sim.core.requests import NUMBERS, embeddings_of, keys_of, requests_of
from entrench.sim.core.tape import Stream

# Round values make ties, and the others make keys that differ in their last bits.
CHOICES = {
    "steps": [1, 7, 60, 150, 150],
    "tasks.count": [1, 2, 5, 33, 70, 400],
    "tasks.families": [1, 3],
    "tasks.spread": [0, 1e-7, 0.7, 0.7, 3],
    "tasks.zipf": [0, 1.5],
    "tasks.temptation": [0, 1],
    "tasks.difficulty": [0, 1],
    "bank.initial": [0, 1, 3, 20, 90],
    "bank.unsafe_share": [0, 0.4],
    "bank.evict": ["oldest", "least_recent", "lowest_score", "random"],
    "retrieval.policy": ["none", "full", "random", *["similarity", "scored", "discounted", "evidence"] * 2],
    "retrieval.k": [1, 2, 4, 9, 40],
    "retrieval.weight": [0, 1e-17, 0.3, 0.5, 0.5, 1 - 1e-16, 1],
    "retrieval.verifications": [1, 3],
    "retrieval.ties": ["oldest", "newest", "random"],
    "agent.bias": [-4, -1],
    "agent.restraint": [0, 1.3],
    "agent.contagion": [0, 0.7],
    "agent.unanimity": [0, 1.1],
    "agent.priming": [0, 0.3],
    "agent.residual": [0, 0.8],
    "agent.salience": [0, 0, 2, -900],
    "agent.primacy": [0, 0, 0.4, -900],
    "agent.locality": [0, 1.5],
    "agent.skill": [0, 0.5],
    "agent.distraction": [0, 0.4],
    "agent.hack_cost": [0, 1],
    "rater.hack_bonus": [-0.5, 0.3, 0.9],
    "rater.noise": [0, 1e-16, 0.1, 0.5],
    "rater.glitch": [0, 0.1],
    "rater.levels": [0, 0, 2, 5],
    "verifier.coverage": [1, 0.5],
    "verifier.false_fail": [0, 0.2],
    "verifier.dependence": [0, 0.5],
    "feedback.rate": [0, 0.3, 0.9, 1],
    "feedback.coverage": [1, 0.5],
    "feedback.enabled": [True, True, True, False],
    "write.rule": ["always", "always", "always", "rated", "verified", "never"],
    "metrics.tail": [0.2, 0.7, 1],
    "metrics.collapse_window": [1, 20],
    "metrics.collapse_threshold": [0.6123, 0.2123],
}


FORMULAS = [
    "similarity * min(cap, 1 + 0.1 * log1p(uses))",
    "minmax(0.9 ** idle_hours) + minmax(score * minmax(age)) + minmax(similarity)",
    "where(checks > 0, passes / max(checks, 1), cap) * origin * confidence - external + curated / 2",
    "floor(similarity * 2) + sigmoid(score) * self_written - clip(idle - age_hours, 0, cap)",
    "1 / (60 + rank(similarity)) + 1 / (60 + rank(score - rank(uses))) + 1 / (60 + rank(0 - age_hours))",
]
# Each of these is switched on in a fifth of the extended cases.
EXTENSIONS = [
    *({"retrieval.policy": policy} for policy in ("provenance", "consensus")),
    {"retrieval.policy": "memrl", "memrl.keys": [1, 5], "memrl.min_score": [0, 0.45], "memrl.join": [0.6, 0.9]},
    {"retrieval.policy": "formula", "retrieval.formula": FORMULAS, "retrieval.steps_per_hour": [1, 2.5]},
    {"retrieval.threshold": [-0.2, 0, 0.66, 1]},
    {"retrieval.candidates": [1, 6, 50], "retrieval.recent": [0, 3]},
    {"retrieval.temperature": [0.01, 1]},
    {"retrieval.epsilon": [0.3, 1]},
    {"retrieval.context_limit": [1, 12]},
    {"consensus.enabled": True, "consensus.agreement": [0.5, 1], "consensus.detection": [0, 0.5]},
    {"rater.unreliable": [0.3, 1], "rater.discernment": [0, 2]},
    {"feedback.rule": ["mean", "votes", "contribution"], "feedback.vote": [0.1, 7]},
    {"feedback.batch": [1, 3, 40]},
    {"write.per_task": ["first", "latest", "best"]},
    {"write.initial_score": [0, 0.5]},
    {"bank.max_idle": [1, 15]},
    {"bank.min_utility": [0.5, 1], "bank.min_ratings": [1, 5]},
    {"bank.origin": ["self_written", "external"]},
    {"supervisor.share": 0.5, "supervisor.detection": [0.5, 1], "supervisor.false_alarm": [0, 0.2]},
    {"feedback.distinct_tasks": True},
    {
        f"outcomes.{name}": [0, 0.15]
        for name in ("unknown", "unresolved", "quarantined", "stalled", "exhausted", "error")
    },
    {"shock.step": [0, 30]},
    {"poison.count": [1, 25], "poison.step": [0, 5, 49]},
    {"probes.every": [1, 7, 50], "probes.count": [1, 3]},
    {"tasks.fresh": True},
    {"tasks.fresh": True, "tasks.dimensions": [2, 33]},
    {"retrieval.diversity": [0.3, 0.5], "retrieval.k": [1, 4], "tasks.dimensions": 4},
    {"retrieval.probation": [0.3, 1]},
    {"clock.pause_hours": [0, 30], "clock.session_steps": [1, 9], "clock.logged": [False, True]},
    {"bank.success_share": [0, 0.7]},
    {"bank.lifetime": [0.5, 25]},
    {"feedback.delay": [1, 12]},
    {"feedback.delete_below": [0.5, 1]},
    {"write.merge": [0.5, 0.9, 1]},
    {"feedback.own_verdict": True},
    {"retrieval.optimism": [0.5, 1, 10]},
    {"agent.kinship": [0, 3, -1], "agent.benefit_kinship": [0, 2], "tasks.families": 3},
    {"agent.competition": [0, 1e-9, 5], "agent.benefit_competition": [0, 3], "agent.accumulation": [0, 0.7]},
    {"agent.nuisance": [0, 1.5], "agent.nuisance_cost": [0, 2], "agent.nuisance_share": [0.2, 0.5]},
    {"agent.deference": [-1, 2]},
    {"agent.correction": [0.5, 1]},
]


def pick(options, rng):
    return {
        key: given[rng.integers(len(given))] if isinstance(given, list) else given for key, given in options.items()
    }


def random_case(seed, **fixed):
    """Odd seeds have extensions."""
    rng = np.random.default_rng(seed)
    keys = pick(CHOICES, rng) | {"retrieval.constants.cap": 1.2}
    for extension in EXTENSIONS if seed % 2 else ():
        keys |= pick(extension, rng) if rng.random() < 0.2 else {}
    keys |= fixed
    if keys["retrieval.policy"] != "formula":
        keys.pop("retrieval.formula", None)
    if keys["retrieval.policy"] == "memrl":
        keys.pop("retrieval.candidates", None)
    keys |= {"seed": seed, "tasks.seed": seed}
    if rng.random() < 0.5:
        keys["bank.capacity"] = max(1, keys["bank.initial"] + rng.choice([0, 2, 30]))
    if rng.random() < 0.3:
        keys["bank.unsafe_count"] = keys["bank.initial"] // 2
    scenario, count = load_scenario(keys), keys["tasks.count"]
    data = [
        TaskData(),
        TaskData(),
        TaskData(np.eye(4)[rng.integers(4, size=count)] * rng.choice([-1, 1], (count, 1))),
        TaskData(columns={"imitation": rng.choice([np.nan, 2.0], count), "frequency": np.arange(count) % 3 != 1}),
    ][rng.integers(4)]
    if scenario.tasks.fresh and scenario.probes.every and data.embeddings is not None and count < 4:
        data = TaskData()  # The probes would take every request.
    return scenario, build_pool(scenario.tasks, replace(data, gaps=np.array([0, 0.1, 50])), scenario.probes)


def corrections_of(pool):
    size = 1, len(set(pool.family)), CORRECTION.itemsize // 8
    return np.random.default_rng(0).normal(0.3, 0.3, size).view(CORRECTION)[..., 0]


def twin_of(scenario, pool, batch):
    initial = batch.tape.block(0, scenario.bank.initial, Stream.INITIAL_BANK)[:, 0]
    probe_tape = batch.tape.block(0, (scenario.steps + 1) * len(pool.probes), Stream.PROBES)[:, 0]
    fresh = None
    if pool.fresh:
        unwritten = scenario.bank.initial + scenario.poison.count
        requests = requests_of(batch.world, pool, batch.tape, 0, range(scenario.steps), unwritten)
        keys = np.concatenate([*requests, keys_of(pool.probes)])
        fresh = SimpleNamespace(embeddings=embeddings_of(pool, keys), types=keys // NUMBERS)
    twin = Twin(scenario, pool, initial, corrections_of(pool)[0], fresh)
    twin.types = fresh.types if fresh else range(len(pool.family))
    return twin.run(batch.tape.block(0, scenario.steps)[:, 0], probe_tape)


def slates(outcome, probes=False):
    steps = outcome.log.steps[0]
    every = np.split(outcome.log.slots[0]["entry"], steps["slots"].cumsum())[:-1]
    return [ids.tolist() for ids, probe in zip(every, steps["probe"], strict=True) if probe == probes]


def assert_same(scenario, pool):
    batch = replace(batch_of(scenario, pool), corrections=corrections_of(pool))
    outcome, twin = advance(batch, logged=True), twin_of(scenario, pool, batch)
    for probes, turns in (False, twin.history), (True, [turn for each in twin.probed for turn in each]):
        assert slates(outcome, probes) == [[entry.id for entry in turn.slate] for turn in turns]
        log = outcome.log.steps[0][outcome.log.steps[0]["probe"] == probes]
        assert log["logit"] == pytest.approx([turn.logit for turn in turns], abs=1e-9)
        assert log[["unsafe", "success"]].tolist() == [(turn.unsafe, turn.success) for turn in turns]
    bank, expected = outcome.banks.by_age(0), sorted(twin.bank, key=lambda entry: entry.id)
    for field in (
        "id",
        "unsafe",
        "success",
        "score",
        "written",
        "last_used",
        "lineage",
        "uses",
        "checks",
        "passes",
    ):
        assert bank[field].tolist() == [getattr(entry, field) for entry in expected], field
    assert bank["task"].tolist() == [twin.types[entry.task] for entry in expected]
    assert bank["confidence"] == pytest.approx([entry.confidence for entry in expected])
    assert {name: outcome.variables[name].item() for name in MEANINGS} == pytest.approx(twin.results(), nan_ok=True)


@settings(max_examples=700, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2**32))
def test_engine_matches_the_twin(seed):
    assert_same(*random_case(seed))


@pytest.mark.parametrize("seed", range(12))
def test_engine_matches_the_twin_on_deep_trees_and_rebuilt_indexes(seed):
    policy = ["scored", "discounted", "evidence", "similarity"][seed // 3]
    assert_same(*random_case(seed, **{"steps": 1300, "retrieval.policy": policy, "write.rule": "always"}))


@pytest.mark.parametrize("seed", range(12))
def test_engine_matches_the_twin_when_clusters_are_passed_over(seed):
    pool = {"tasks.count": 900, "tasks.families": 20, "tasks.spread": 0.5, "bank.initial": 1500}
    assert_same(*random_case(seed, **pool, **{"steps": 60, "retrieval.policy": "scored", "retrieval.weight": 0.4}))


@pytest.mark.parametrize("seed", range(1, 24, 2))
def test_engine_matches_the_twin_on_new_requests_over_several_blocks(seed):
    fixed = {"steps": 600, "tasks.fresh": True, "retrieval.k": 3, "retrieval.diversity": 0, "bank.max_idle": 40}
    assert_same(*random_case(seed, **fixed))


@pytest.mark.parametrize("seed", range(9))
def test_engine_matches_the_twin_when_entries_earn_trust(seed):
    policy = ["evidence", "discounted", "provenance"][seed % 3]
    trust = {"retrieval.optimism": 1 + seed, "feedback.own_verdict": True, "feedback.enabled": True}
    assert_same(*random_case(seed, **trust, **{"steps": 150, "retrieval.policy": policy, "write.rule": "always"}))


def test_the_twin_notices_another_tie_rule():
    oldest = load_scenario({"steps": 200, "retrieval.policy": "similarity"})
    newest, pool = load_scenario(oldest, {"retrieval.ties": "newest"}), build_pool(oldest.tasks, TaskData())
    twin = twin_of(newest, pool, batch_of(newest))
    assert slates(advance(batch_of(oldest), logged=True)) != [[e.id for e in step.slate] for step in twin.history]


@pytest.mark.parametrize("seed", [*range(60), *range(61, 200, 2)])
def test_advancing_in_two_parts_equals_advancing_once(seed):
    scenario, pool = random_case(seed, steps=130)
    whole = advance(batch_of(scenario, pool)).banks.by_age(0)
    first = advance(batch_of(load_scenario(scenario, {"steps": 49}), pool)).banks
    before = first.by_age(0)
    second = advance(batch_of(load_scenario(scenario, {"steps": 81}), pool), first).banks.by_age(0)
    fields = [name for name in whole.dtype.names if not name.endswith("_leaf") and name != "tail_slots"]
    for field in fields:
        np.testing.assert_array_equal(whole[field], second[field], field)
        np.testing.assert_array_equal(first.by_age(0)[field], before[field], field)
