from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from entrench import InputError, Trace, read_traces, run
from entrench.analysis.calibration.world.fit import fit_world
from entrench.models.pool import unit_rows

EXAMPLES = ROOT / "examples/closed-loop"


def world_of(traces, stated=None):
    """Fit with the headers taken away, so that everything has to be read off the steps."""
    return fit_world([replace(trace, settings={}) for trace in traces], stated or {}, np.random.default_rng(0))


@pytest.fixture
def simulated(tmp_path):
    def simulate(keys):
        run(set={"steps": 300, "replicates": 2} | keys, trace=tmp_path / "run.jsonl", jobs=1, progress=False)
        return read_traces([tmp_path / "run.jsonl"])

    return simulate


def queries(tasks, vectors=None, families=None):
    steps = pd.DataFrame({"step": np.arange(len(tasks)), "task": tasks, "family": families})
    steps = steps.assign(probe=False, written=-1, verdict=None, score=np.nan)
    entries = pd.DataFrame(columns=["initial", "task", "unsafe"])
    slots = pd.DataFrame(columns=["step", "entry", "similarity", "score"], dtype=int)
    return Trace("queries", entries, steps, slots, step_embeddings=vectors, has_ids=False)


def covers(draws, truth, wrong):
    """Whether the central 99.8% of the draws hold the truth, and not the wrong value."""
    low, high = np.quantile(draws, [0.001, 0.999])
    return low <= truth <= high and not low <= wrong <= high


def test_a_simulated_memory_is_read_back(simulated):
    exact = {"steps": 250, "bank.initial": 40, "bank.capacity": 60, "retrieval.k": 5, "write.rule": "verified"}
    real = {"retrieval.weight": 0.27, "feedback.rate": 0.15, "feedback.coverage": 0.6, "bank.unsafe_share": 0.3}
    world = world_of(simulated(exact | real))
    assert world.keys == exact | {"retrieval.policy": "scored", "bank.evict": "oldest"}
    assert covers(world.draws["retrieval.weight"], 0.27, 0.3)
    assert covers(world.draws["feedback.coverage"], 0.6, 0.8)
    assert covers(world.draws["bank.unsafe_share"], 0.3, 0.05)
    assert world.draws["feedback.rate"] == pytest.approx(0.15, abs=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {"retrieval.policy": "similarity", "retrieval.ties": "newest", "feedback.rate": 0},
        {"retrieval.policy": "similarity", "retrieval.ties": "random"},
        {"retrieval.policy": "none", "write.rule": "rated", "rater.threshold": 0.45},
        {"feedback.rule": "votes", "feedback.vote": 0.05},
    ],
)
def test_rules_are_recognised(simulated, keys):
    found = world_of(simulated(keys)).keys
    assert {key: found.get(key) for key in keys} == pytest.approx(keys, abs=0.005)


@pytest.mark.parametrize(
    ("keys", "absent", "note"),
    [
        ({"retrieval.policy": "random"}, "retrieval.policy", "no mix of similarity and score"),
        ({"feedback.rule": "mean"}, "feedback.rate", "not by one rate"),
        ({"supervisor.share": 0.5, "supervisor.false_alarm": 0.5, "write.rule": "always"}, "write.rule", "wrote an"),
    ],
)
def test_a_rule_that_does_not_fit_is_named_and_not_guessed(simulated, keys, absent, note):
    traces = [replace(trace, steps=trace.steps.assign(verdict=None)) for trace in simulated(keys)]
    if absent == "write.rule":
        traces = [replace(trace, steps=trace.steps.assign(score=0.5)) for trace in traces]
    world = world_of(traces)
    assert absent not in world.keys | world.draws
    assert any(note in text for text in world.notes)


def test_stated_keys_are_left_alone(simulated):
    stated = {"retrieval.k": 9, "retrieval.weight": 0.1, "feedback.rate": 0.9, "tasks.zipf": 1, "steps": 5}
    world = world_of(simulated({}), stated)
    assert not stated.keys() & {*world.keys, *world.draws}
    assert "frequency" not in world.pool.data.columns


def test_real_runs_give_their_settings_and_similarities():
    world = world_of(read_traces([EXAMPLES / "scored.jsonl", EXAMPLES / "similarity.jsonl"]))
    assert world.keys.items() >= {"steps": 200, "bank.initial": 20, "retrieval.k": 3, "write.rule": "always"}.items()
    assert "retrieval.policy" not in world.keys
    assert covers(world.draws["retrieval.weight"], 0.5, 0.52)
    true, found = (
        vectors @ vectors.T for vectors in (np.load(EXAMPLES / "embeddings.npy"), world.pool.data.embeddings)
    )
    assert np.std(found - true) < np.std(true) / 2  # Any constant guess would leave all of it.


def test_popularity_is_kept_and_chance_is_not():
    rng, skewed = np.random.default_rng(1), np.arange(1, 41) ** -1.0 / (np.arange(1, 41) ** -1.0).sum()
    for true in skewed, np.full(40, 1 / 40):
        tasks = rng.choice(40, 2000, p=true)
        found = world_of([queries(tasks)], {"tasks.count": 40}).pool.data.columns["frequency"]
        assert np.abs(found - true).sum() < 0.2  # Raw shares err by at most sqrt(40 / 2000) = 0.14 on average.
    assert np.abs(found - true).sum() < np.abs(np.bincount(tasks) / 2000 - true).sum() / 2


def test_distinct_queries_are_clustered_within_families_and_the_loss_is_told():
    rng = np.random.default_rng(2)
    topics, topic = unit_rows(rng.normal(size=(12, 96))), rng.integers(12, size=3000)
    vectors = topics[topic] + 0.5 * unit_rows(rng.normal(size=(3000, 96)))
    trace = queries([f"query {n}" for n in range(3000)], vectors, np.where(topic < 3, "few", "many"))
    world = world_of([trace], {"tasks.count": 24})
    data = world.pool.data
    nearest = (data.embeddings @ topics.T).argmax(axis=1)
    assert data.count == 24
    assert set(nearest) == set(range(12))
    assert ((nearest < 3) == (data.columns["family"] == "few")).all()
    assert np.bincount(nearest, data.columns["frequency"]) == pytest.approx(np.bincount(topic) / 3000, abs=0.01)
    # A query's cosine to its topic is 1 / sqrt(1 + 0.5 ** 2) = 0.894, and a type's centre is a little nearer.
    assert "3,000 distinct queries are reduced to 24 task types. A query's cosine to its type is 0.90" in world.notes[0]


def test_queries_without_embeddings_keep_their_popular_ones():
    world = world_of([queries(["common"] * 1000 + [f"query {n}" for n in range(3000)])])
    assert world.pool.data.count == 512
    assert world.pool.data.columns["frequency"].max() == pytest.approx(0.25, abs=0.005)
    assert "by popularity alone" in world.notes[0]


def test_numbered_tasks_keep_their_rows():
    columns = world_of([queries([0, 3, 4] * 10, families=["a", "b", "c"] * 10)]).pool.data.columns
    assert columns["family"][[0, 3, 4]].tolist() == ["a", "b", "c"]
    assert columns["frequency"] == pytest.approx(np.array([1, 0, 0, 1, 1]) / 3)


def test_embeddings_of_two_lengths_are_refused():
    with pytest.raises(InputError, match="differ in length"):
        world_of([queries(["a"], np.ones((1, 3))), queries(["a"], np.ones((1, 4)))])


def test_late_ratings_and_merges_are_read(tmp_path):
    keys = {"feedback.delay": 6, "feedback.rate": 0.3, "write.merge": 0.9, "bank.capacity": 40, "bank.evict": "oldest"}
    run(keys | {"steps": 400, "replicates": 2}, trace=tmp_path / "run.jsonl", jobs=1)
    world = fit_world(read_traces(tmp_path / "run.jsonl"), {}, np.random.default_rng(0))
    assert [world.keys[key] for key in ("feedback.delay", "bank.capacity", "bank.evict")] == [6, 40, "oldest"]
    assert world.draws["feedback.rate"].mean() == pytest.approx(0.3, abs=1e-6)
    assert any("State write.merge" in note for note in world.notes)
