import numpy as np
from scipy import stats

from entrench.models.draws import DRAW, LOGISTIC, NORMAL
from entrench.sim.core.tape import Stream, Tape


def test_a_draw_depends_only_on_its_address():
    whole = Tape(5, range(4), DRAW).block(0, 9000)
    assert np.array_equal(
        Tape(5, [2], [DRAW.rating]).block(4013, 8331)[DRAW.rating, 0], whole[DRAW.rating, 2, 4013:8331]
    )


def test_no_two_streams_share_a_draw():
    blocks = [
        Tape(seed, range(3), DRAW, branch).block(0, 40, stream)
        for seed in (0, 1)
        for branch in (0, 1)
        for stream in Stream
    ]
    assert len(np.unique(blocks)) == np.size(blocks)


def test_each_purpose_has_its_distribution():
    draws, alpha = Tape(0, [0], DRAW).block(0, 20_000)[:, 0], 1e-3 / len(DRAW)
    for purpose in DRAW:
        law = "logistic" if purpose in LOGISTIC else "norm" if purpose in NORMAL else "uniform"
        assert stats.kstest(draws[purpose], law).pvalue > alpha
    assert stats.kstest(draws[DRAW.act], "norm").pvalue < alpha
