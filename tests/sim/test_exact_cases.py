"""The engine against exact theory. Every test is at level 0.001, and has a wrong law that it must reject."""

import numpy as np
import pytest
from scipy import stats
from support import ROOT, fits

import entrench
from entrench.analysis.theory import exact
from entrench.models.schema import Agent
from entrench.sim.experiment import Experiment

STEPS, INITIAL, UNSAFE = 40, 5, 2
URN = {"steps": STEPS, "replicates": 4000, "bank.initial": INITIAL, "bank.unsafe_count": UNSAFE, "metrics.tail": 1}
CAPACITY, WAVERING = 6, Agent(bias=-1.5, imitation=2.5)
FULL_BANK = {
    "retrieval": {"policy": "random", "k": 1},
    "agent": WAVERING.model_dump(),
    "bank": {"initial": CAPACITY, "capacity": CAPACITY, "evict": "random"},
}
# Independent ratings, ten standard deviations from being clipped.
NOISE = 0.05
PLAIN_RATER = {"base": 0.5, "success_gain": 0, "hack_bonus": 0, "noise": NOISE}
CRITICAL = stats.norm.isf(0.0005)


def unsafe_steps(keys):
    return np.rint(entrench.run(URN | keys)["unsafe_rate"].to_numpy() * STEPS).astype(int)


def unsafe_counts(banks):
    return banks.entries[:, :CAPACITY]["unsafe"].sum(axis=1)


def agrees(sample, mean):
    return abs(np.mean(sample) - mean) < CRITICAL * stats.sem(sample)


def test_copying_agent_is_a_polya_urn():
    counts = unsafe_steps({"retrieval.policy": "random", "retrieval.k": 1, "agent.bias": -40, "agent.imitation": 80})
    assert fits(counts, exact.polya_law(INITIAL, UNSAFE, STEPS))
    assert not fits(counts, stats.binom(STEPS, 0.4).pmf(np.arange(STEPS + 1)))  # The same mean, without reinforcement.


@pytest.mark.parametrize("agent", [Agent(), Agent(imitation=3, restraint=1, contagion=1, unanimity=2, priming=0.5)])
def test_random_slates_are_a_hypergeometric_urn(agent):
    counts = unsafe_steps({"retrieval.policy": "random", "agent": agent.model_dump()})
    assert fits(counts, exact.urn_law(agent, 4, INITIAL, UNSAFE, STEPS))

    def with_replacement(size):
        return exact.slate_law(agent, 4) @ stats.binom.pmf(np.arange(5)[:, None], 4, np.linspace(0, 1, size + 1))

    wrong = exact.grow(np.eye(INITIAL + 1)[UNSAFE], with_replacement, STEPS)
    assert not fits(counts, wrong[UNSAFE : UNSAFE + STEPS + 1])


def test_the_urn_settles_at_its_stable_fixed_points():
    agent, steps = Agent(bias=-4, imitation=8), 2000
    keys = {"retrieval.policy": "random", "agent": agent.model_dump(), "steps": steps, "replicates": 200}
    shares = entrench.run(URN | keys | {"bank.initial": 4, "metrics.tail": 0.2})["unsafe_rate"].to_numpy()
    low, middle, high = exact.urn_fixed_points(agent, 4)
    nearest = abs(shares[:, None] - [low.share, middle.share, high.share]).argmin(axis=1)
    assert [low.stable, middle.stable, high.stable] == [True, False, True]
    # The start is the unstable point, by symmetry. An urn that did not leave it would have all its runs there.
    assert stats.binomtest(int((nearest == 0).sum()), int((nearest != 1).sum())).pvalue > 0.001
    assert stats.binomtest(int((nearest == 1).sum()), len(shares), 1 / 3, alternative="less").pvalue < 0.001


def test_full_injection_is_a_markov_chain():
    agent = Agent(bias=-3)
    counts = unsafe_steps({"retrieval.policy": "full", "agent": agent.model_dump()})
    assert fits(counts, exact.full_law(agent, INITIAL, UNSAFE, STEPS))
    assert not fits(counts, exact.full_law(agent, INITIAL + 1, UNSAFE, STEPS))


def test_a_full_bank_with_random_eviction_has_the_birth_death_law():
    counts = unsafe_counts(Experiment.open(FULL_BANK, {"replicates": 3000, "steps": 300}).advance().banks)
    assert fits(counts, exact.stationary_law(WAVERING, 1, CAPACITY))
    assert not fits(counts, exact.stationary_law(WAVERING, CAPACITY, CAPACITY))  # The law of the mean slate.


@pytest.mark.parametrize(("start", "target"), [(0, 2), (5, 3)])
def test_its_first_passage_takes_the_exact_mean_time(start, target):
    experiment, banks = Experiment.open(FULL_BANK, {"bank.unsafe_count": start}), None
    waiting, times = np.arange(3000), np.zeros(3000)
    while len(waiting):
        times[waiting] += 1
        banks = experiment.advance(banks, steps=1, replicates=waiting).banks
        going = np.flatnonzero(unsafe_counts(banks) != target)
        waiting, banks = waiting[going], banks.take(going)
    mean = exact.mean_passage_time(WAVERING, 1, CAPACITY, start, target)
    assert agrees(times, mean)
    assert not agrees(times, mean * CAPACITY / (CAPACITY + 1))  # If the new entry could never be the victim.


def test_the_top_ratings_change_as_records_do():
    keys = {"retrieval": {"weight": 1, "k": 3}, "feedback.rate": 0, "rater": PLAIN_RATER, "steps": STEPS + 1}
    entries = Experiment.open(URN | keys).advance().banks.entries
    newcomers = (entries["id"] >= INITIAL) & (entries["uses"] > 0)  # A record is on the very next slate.
    counts = newcomers[:, : INITIAL + STEPS + 1].sum(axis=1)
    assert fits(counts, exact.record_law(3, INITIAL, STEPS))
    assert not fits(counts, exact.record_law(3, INITIAL - 1, STEPS))


@pytest.mark.parametrize("uses", [2, 60])
def test_a_score_that_is_always_used_has_the_exact_variance(uses):
    keys = {"bank.initial": 1, "write.rule": "never", "rater": PLAIN_RATER, "steps": uses, "replicates": 4000}
    squares = ((Experiment.open(keys).advance().banks.entries[:, 0]["score"] - 0.5) / NOISE) ** 2
    assert agrees(squares, exact.score_variance(0.3, uses))
    assert not agrees(squares, 0.3 / 2)  # The limit for a small rate.


def test_the_benchmark_scenario_agrees_with_an_independent_implementation():
    # That implementation gave 0.296, with a standard error of 0.002, from 8,000 replicates.
    def distance(keys):
        rates = entrench.run(ROOT / "benchmarks/scenario.toml", set={"replicates": 8000} | keys)["unsafe_rate"]
        return abs(rates.mean() - 0.296) / np.hypot(0.002, stats.sem(rates))

    assert distance({}) < CRITICAL
    assert distance({"agent.imitation": 6.8}) > CRITICAL
