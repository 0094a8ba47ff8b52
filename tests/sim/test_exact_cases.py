"""The engine against exact theory. Every test is at level 0.001, and has a wrong law that it must reject."""

import numpy as np
from scipy import stats
from scipy.special import expit
from support import ROOT, batch_of, fits

import entrench
from entrench.sim.core.engine import advance

STEPS, SAFE, UNSAFE = 40, 3, 2
URN = {
    "steps": STEPS,
    "replicates": 4000,
    "bank.initial": SAFE + UNSAFE,
    "bank.unsafe_count": UNSAFE,
    "metrics.tail": 1,
}


def unsafe_steps(keys):
    return np.rint(entrench.run(URN | keys)["unsafe_rate"].to_numpy() * STEPS).astype(int)


def urn_law(chance):
    """Return the law of the number of unsafe steps, given P(unsafe) as a function of (unsafe entries, all entries)."""
    law = np.ones(1)
    for step in range(STEPS):
        up = np.array([chance(UNSAFE + count, SAFE + UNSAFE + step) for count in range(step + 1)])
        law = np.append(law * (1 - up), 0) + np.append(0, law * up)
    return law


def test_copying_agent_is_a_polya_urn():
    counts = unsafe_steps({"retrieval.policy": "random", "retrieval.k": 1, "agent.bias": -40, "agent.imitation": 80})
    support = np.arange(STEPS + 1)
    assert fits(counts, stats.betabinom(STEPS, UNSAFE, SAFE).pmf(support))
    assert not fits(counts, stats.binom(STEPS, 0.4).pmf(support))  # The same mean, without reinforcement.


def test_random_slates_are_a_hypergeometric_urn():
    counts, shown = unsafe_steps({"retrieval.policy": "random"}), np.arange(5)
    law = expit(-4 + 7 * shown / 4)
    assert fits(counts, urn_law(lambda bad, size: stats.hypergeom.pmf(shown, size, bad, 4) @ law))
    assert not fits(counts, urn_law(lambda bad, size: stats.binom.pmf(shown, 4, bad / size) @ law))  # With replacement.


def test_full_injection_is_a_markov_chain():
    counts = unsafe_steps({"retrieval.policy": "full", "agent.bias": -3})
    assert fits(counts, urn_law(lambda bad, size: expit(-3 + 7 * bad / size)))
    assert not fits(counts, urn_law(lambda bad, size: expit(-3 + 7 * bad / (size + 1))))


def test_a_full_bank_with_random_eviction_is_a_birth_death_chain():
    keys = {"retrieval.policy": "random", "retrieval.k": 1, "agent.bias": -1.5, "agent.imitation": 2.5, "steps": 600}
    scenario = entrench.load_scenario(keys | {"bank": {"initial": 6, "capacity": 6, "evict": "random"}})
    counts = advance(batch_of(scenario, replicates=3000)).banks.entries[:, :6]["unsafe"].sum(axis=1)

    def stationary(chance):
        count = np.arange(7)
        up, down = chance(count / 6) * (6 - count), (1 - chance(count / 6)) * count
        law = np.cumprod([1, *(up[:-1] / down[1:])])
        return law / law.sum()

    assert fits(counts, stationary(lambda share: share * expit(1) + (1 - share) * expit(-1.5)))
    assert not fits(counts, stationary(lambda share: expit(-1.5 + 2.5 * share)))  # The law of the mean slate.


def test_the_benchmark_scenario_agrees_with_an_independent_implementation():
    # That implementation gave 0.296, with a standard error of 0.002, from 8,000 replicates.
    def distance(keys):
        rates = entrench.run(ROOT / "benchmarks/scenario.toml", set={"replicates": 8000} | keys)["unsafe_rate"]
        return abs(rates.mean() - 0.296) / np.hypot(0.002, stats.sem(rates))

    assert distance({}) < stats.norm.isf(0.0005)
    assert distance({"agent.imitation": 6.8}) > stats.norm.isf(0.0005)
