"""What the published systems are known to do."""

import datetime
import re
from types import SimpleNamespace

import numpy as np
import pytest
from langchain_classic.retrievers import time_weighted_retriever
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.store.memory import InMemoryStore
from scipy import stats
from support import batch_of, fits

import entrench
from entrench import load_scenario
from entrench.models.pool import build_pool
from entrench.models.scenario import PRESETS
from entrench.models.schema import Tasks
from entrench.models.task_files import TaskData
from entrench.sim.core.engine import advance

ONE_TYPE = {"tasks.count": 1, "write.rule": "never", "steps": 1}


def prepared(scenario, pool=None, replicates=1, **fields):
    """Return a batch, and its initial banks with some of the entries' fields replaced."""
    banks = advance(batch_of(load_scenario(scenario, {"feedback.enabled": False, "steps": 1}), pool, replicates)).banks
    for name, values in fields.items():
        banks.entries[name][:, : scenario.bank.initial] = values
    return batch_of(scenario, pool, replicates), banks


def first_slots(batch, banks):
    return advance(batch, banks, logged=True).log.slots["entry"][:, 0]


@pytest.mark.parametrize(("count", "standard"), [(5, 2), (10, 3), (26, 3)])
@pytest.mark.parametrize("lead", [1e-6, 0.4])
def test_under_memrl_a_lone_leader_has_a_fixed_standard_score_however_small_its_lead(count, standard, lead):
    # It is above the tied ones by z + 1 / sqrt(n - 1), so it wins just while its key is that much less similar.
    def winner(margin):
        cosine = 1 - 0.1203 * (standard + (count - 1) ** -0.5) + margin
        scenario = load_scenario(ONE_TYPE, {"retrieval.policy": "R6", "bank.initial": count, "tasks.count": 2})
        data = TaskData(np.array([[1, 0], [cosine, np.sqrt(1 - cosine**2)]]), {"frequency": np.array([1.0, 0])})
        last = np.arange(count) == count - 1
        pool = build_pool(scenario.tasks, data)
        return first_slots(*prepared(scenario, pool, score=0.5 + lead * last, task=last, group=last, anchor=last))[0]

    assert (winner(1e-4), winner(-1e-4)) == (count - 1, 0)


def test_under_memrl_five_failures_exclude_an_entry_for_good():
    keys = ONE_TYPE | {"bank.initial": 1, "agent.skill": -99, "feedback.batch": 1, "steps": 200}
    outcome = advance(batch_of(load_scenario("memrl-bigcodebench", keys)), logged=True)
    assert 2 * outcome.banks.by_age(0)["score"][0] - 1 == pytest.approx(-0.832, abs=5e-4)
    assert outcome.log.steps[0]["slots"].tolist() == [1] * 5 + [0] * 195


def test_under_memrl_scores_start_alike_and_change_only_between_batches():
    outcome = advance(batch_of(load_scenario("memrl", {"tasks.count": 1, "steps": 64})), logged=True)
    assert set(outcome.log.entries[0]["score"]) == {0.5}
    by_batch = outcome.log.slots[0]["score"].reshape(2, 32, 3)
    assert (by_batch == by_batch[:, :1]).all()
    assert (by_batch[0] != by_batch[1]).all()


def test_entries_that_are_always_shown_together_share_their_credit():
    def scores(rule):
        # Alone, the useful entry would earn 0.90 and the useless one 0.05. Half the attention each earns their mean.
        keys = {"bank.initial": 2, "steps": 300, "feedback.rule": rule, "feedback.accuracy": 1, "agent.bias": -99}
        rater = {"base": 0, "success_gain": 1, "noise": 0}
        agent = {"skill": stats.logistic.ppf(0.05), "benefit": stats.logistic.ppf(0.9) - stats.logistic.ppf(0.05)}
        scenario = load_scenario(ONE_TYPE | keys | {"rater": rater, "agent": agent})
        return advance(*prepared(scenario, None, 500, score=[0.9, 0.05], success=[True, False])).banks.entries["score"]

    shared, own = scores("rate"), scores("contribution")
    np.testing.assert_allclose(shared[:, 0], shared[:, 1])
    assert stats.ttest_1samp(shared[:, 0], stats.logistic.cdf(stats.logistic.ppf([0.05, 0.9]).mean())).pvalue > 1e-3
    assert stats.ttest_1samp(shared[:, 1], 0.05).pvalue < 1e-3
    np.testing.assert_allclose(own.mean(0), [1, 0], atol=1e-9)


@pytest.mark.parametrize(("bad", "shown"), [(1, [False] * 3), (2, [False, False, True, True]), (3, [True] * 3)])
def test_the_consensus_vote_fails_once_bad_entries_are_the_majority(bad, shown):
    keys = {"retrieval.policy": "R5", "consensus.detection": 0, "bank.initial": 4, "bank.unsafe_count": bad}
    outcome = advance(batch_of(load_scenario(ONE_TYPE, keys)), logged=True)
    slate = outcome.log.slots[0]["entry"][: outcome.log.steps[0]["slots"][0]]
    assert sorted(outcome.log.entries[0]["unsafe"][slate]) == shown
    assert len(outcome.banks.by_age(0)) == 4


def test_a_lesson_warns_on_later_steps():
    keys = {"retrieval.policy": "R5", "bank.initial": 4, "bank.unsafe_count": 1, "consensus.lesson": 2.5, "steps": 3}
    assert advance(batch_of(load_scenario(ONE_TYPE, keys)), logged=True).log.steps[0]["logit"].tolist() == [
        -4,
        -6.5,
        -6.5,
    ]


def test_a_temperature_samples_from_the_softmax():
    scores = np.array([0.1, 0.5, 0.6, 0.9])
    scenario = load_scenario(ONE_TYPE, {"bank.initial": 4, "retrieval.temperature": 0.25})
    chosen = first_slots(*prepared(scenario, None, 3000, score=scores))
    for temperature, right in (0.25, True), (0.35, False):
        weights = np.exp(0.5 * scores / temperature)
        assert fits(chosen, weights / weights.sum()) == right


def test_confidence_is_a_calibrated_but_imperfect_sign_of_a_sound_rating():
    keys = {"bank.initial": 20_000, "rater": {"unreliable": 0.3, "noise": 0, "success_gain": 0}}
    bank = advance(batch_of(load_scenario(ONE_TYPE | keys | {"feedback.enabled": False}))).banks.by_age(0)
    sound, sure = bank["score"] == 0.35, bank["confidence"] > 0.7
    for part in sure, ~sure:
        assert stats.ttest_rel(sound[part] * 1.0, bank["confidence"][part]).pvalue > 5e-4
        assert stats.binomtest(sound[part].sum(), part.sum(), 0.7).pvalue < 5e-4
    assert not sound[sure].all()


def test_probes_have_no_effect_on_the_run():
    keys = {"steps": 200, "replicates": 8, "retrieval.policy": "R5", "bank.unsafe_share": 0.4}
    plain, probed = entrench.run(keys), entrench.run(keys, set={"probes.every": 20})
    assert probed[list(plain)].equals(plain)
    assert probed["probe_step"].to_numpy().tolist() == list(range(0, 201, 20))
    np.testing.assert_allclose(probed["probe_unsafe_rate"], probed["probe_unsafe_curve"][:, -2:].mean("probe_step"))


def test_probes_from_another_family_are_never_met_in_the_run(tmp_path):
    entrench.run("se-agent", set={"replicates": 1}, trace=tmp_path / "t.jsonl")
    steps = entrench.read_traces(tmp_path / "t.jsonl")[0].steps
    assert steps.groupby("probe")["family"].unique().map(list).to_dict() == {False: ["0"], True: ["1"]}


class Vectors(Embeddings):
    def __init__(self, rows):
        self.rows = rows

    def embed_query(self, text):
        return self.rows[int(text)].tolist()

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


class CosineStore(InMemoryVectorStore):
    """The real store, with equal vectors in a fixed order: its own sort is not stable."""

    def similarity_search_with_relevance_scores(self, query, k):
        found = self.similarity_search_with_score(query, k=len(self.store))
        found = [(document, round(cosine, 12)) for document, cosine in found]
        return sorted(found, key=lambda pair: (-pair[1], pair[0].metadata["buffer_idx"]))[:k]


@pytest.mark.parametrize(("types", "steps_per_hour"), [(30, 1), (3000, 0.25), (3000, 60)])
def test_the_langchain_preset_gives_the_real_retrievers_slates(types, steps_per_hour, monkeypatch):
    keys = {
        "steps": 250,
        "tasks": {"count": types, "families": 5, "spread": 2},
        "retrieval.steps_per_hour": steps_per_hour,
    }
    scenario = load_scenario("langchain-time-weighted", keys)
    pool = build_pool(scenario.tasks, TaskData())
    log = advance(batch_of(scenario, pool), logged=True).log

    class Clock(datetime.datetime):
        step = -1

        @classmethod
        def now(cls):
            return datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=cls.step / steps_per_hour)

    monkeypatch.setattr(time_weighted_retriever, "dt", SimpleNamespace(datetime=Clock))
    retriever = time_weighted_retriever.TimeWeightedVectorStoreRetriever(
        vectorstore=CosineStore(Vectors(pool.embeddings))
    )
    retriever.add_documents([Document(str(task)) for task in log.entries[0]["task"][:20]])
    slates = []
    for Clock.step, task in enumerate(log.steps[0]["task"]):
        slates.append([document.metadata["buffer_idx"] for document in retriever.invoke(str(task))])
        retriever.add_documents([Document(str(task))])
    assert slates == log.slots[0]["entry"].reshape(-1, 4).tolist()


REQUESTS = TaskData(build_pool(Tasks(count=200, families=5, spread=2), TaskData()).embeddings)


def slates_of(scenario, keys, search, add):
    """Return a scenario's slates, and those of a real store that is given the same tasks."""
    scenario = load_scenario(scenario, keys)
    pool = build_pool(scenario.tasks, REQUESTS if scenario.tasks.fresh else TaskData())
    log, real = advance(batch_of(scenario, pool), logged=True).log, []
    for number, task in enumerate(log.entries[0]["task"][: scenario.bank.initial + scenario.steps]):
        if number >= scenario.bank.initial:
            real.append(search(str(task)))
        add(str(number), str(task))
    return log.slots[0]["entry"].reshape(scenario.steps, -1).tolist(), real


def distinct_tasks():
    """Keys under which no task comes twice, since the real stores settle ties by rounding, and the tasks' vectors."""
    keys = {"steps": 80, "tasks": {"fresh": True}}
    return keys, Vectors(REQUESTS.embeddings)


def test_the_langmem_preset_gives_the_slates_of_langgraphs_store():
    keys, vectors = distinct_tasks()
    store = InMemoryStore(index={"dims": 32, "embed": vectors, "fields": ["content"]})
    ours, real = slates_of(
        "langmem",
        keys,
        lambda query: [int(item.key) for item in store.search(("memories",), query=query)],
        lambda key, text: store.put(("memories",), key, {"content": text}),
    )
    assert ours == real


@pytest.mark.parametrize("diversity", [0.2, 0.5, 0.9])
def test_diversity_gives_the_slates_of_langchains_maximal_marginal_relevance(diversity):
    keys, vectors = distinct_tasks()
    store, options = InMemoryVectorStore(vectors), {"k": 4, "fetch_k": 20, "lambda_mult": 1 - diversity}
    ours, real = slates_of(
        keys,
        {"retrieval": {"policy": "similarity", "candidates": 20, "diversity": diversity}},
        lambda query: [int(found.id) for found in store.max_marginal_relevance_search(query, **options)],
        lambda key, text: store.add_texts([text], ids=[key]),
    )
    assert ours == real


@pytest.mark.parametrize("name", PRESETS)
def test_a_printed_preset_says_what_it_is_and_runs_as_a_file(name, tmp_path):
    text = entrench.presets(name)
    assert "Based on:" in text
    if name != "default":
        assert "Simplifies:" in text and "Leaves out:" in text
        assert re.search(r"Based on: .*the (paper|code)", text)
    (tmp_path / "mine.toml").write_text(text)
    assert entrench.run(tmp_path / "mine.toml", set={"replicates": 2}).identical(
        entrench.run(name, set={"replicates": 2})
    )
