from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from entrench.analysis.protocols.gate import Gate, mean_test, sign_test
from entrench.analysis.protocols.ledger import STEPS, Ledger
from entrench.analysis.protocols.splits import split_families
from entrench.models.errors import InputError
from entrench.sim.experiment import Experiment

SHARES = {"development": 2, "validation": 1, "test": 1}


def test_the_tests_agree_with_scipy():
    signs = sign_test([1] * 9 + [-1] * 3 + [0] * 20)
    assert (signs.rescued, signs.lost) == (9, 3)
    assert signs.p == pytest.approx(stats.binomtest(9, 12, alternative="greater").pvalue)
    values = np.random.default_rng(0).normal(0.3, 1, 30)
    assert mean_test(values).p == pytest.approx(stats.ttest_1samp(values, 0, alternative="greater").pvalue)


@pytest.mark.parametrize("test", [sign_test, mean_test])
def test_ties_and_single_pairs_show_nothing(test):
    assert not Gate(test=test).submit(np.zeros(50)).accepted
    assert not Gate(test=test).submit([1]).accepted
    assert not Gate(test=test, submissions=1).submit([1] * 3 + [0] * 97).accepted


@pytest.mark.parametrize("submissions", [8, None])
@pytest.mark.parametrize("test", [sign_test, mean_test])
def test_the_level_holds_over_repeated_submissions(test, submissions):
    draws = np.random.default_rng(1).normal(size=(8, 1500, 60))
    useless = np.sign(np.round(draws)) if test is sign_test else draws

    def too_often(accepted):  # Binomial, at 0.01 over the four cases.
        return stats.binomtest(np.any(accepted, axis=0).sum(), 1500, 0.05, "greater").pvalue < 0.01 / 4

    gate = Gate(0.05, submissions, test)
    assert not too_often([gate.submit(each).accepted for each in useless])
    assert too_often([Gate(0.05, 1, test).submit(each).accepted for each in useless])


def test_a_candidate_must_beat_every_baseline_and_a_spent_gate_is_shut():
    gate, better = Gate(submissions=2), np.linspace(0.1, 0.2, 20)
    assert not gate.submit(better, -better).accepted
    assert gate.submit(better, better).accepted
    assert not gate.submit(better).accepted


def test_parts_share_no_family_and_the_sealed_one_opens_once():
    pool = Experiment.open(set={"tasks.families": 8}).pool
    pool = replace(pool, frequency=pool.frequency * (np.arange(64) > 0))
    split = split_families(pool, SHARES, "test")
    assert "test" not in split.parts
    parts = [*split.parts.values(), split.sealed.open()]
    assert [len(part.families) for part in parts] == [4, 2, 2]
    assert all(set(pool.family[part.tasks]) == set(part.families) for part in parts)
    assert sorted(np.concatenate([part.tasks for part in parts])) == list(range(1, 64))
    with pytest.raises(RuntimeError, match="already"):
        split.sealed.open()
    with pytest.raises(InputError, match="the pool has 2"):
        split_families(Experiment.open(set={"tasks.families": 2}).pool, SHARES, "test")


def test_the_ledger_notices_steps_that_are_missing_or_charged_twice():
    experiment = Experiment.open(set={"steps": 10, "replicates": 2})
    ledger = Ledger({"run": STEPS, "judge": STEPS, "ideas": "proposals"}, experiment.counter)
    ledger.charge("ideas", 3)
    with pytest.raises(RuntimeError, match="two kinds"), ledger.metered("run"):
        experiment.advance()
        ledger.metered("judge").__enter__()
    ledger.check()
    assert (ledger.total(), ledger.total("proposals")) == (20, 3)
    experiment.advance()
    with pytest.raises(RuntimeError, match="ran 40 steps"):
        ledger.check()
