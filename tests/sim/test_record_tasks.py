"""Task files, the reading of replies, and the design of probes."""

import sys
from collections import Counter

import numpy as np
import pytest

from entrench import InputError
from entrench.models.pool import build_pool
from entrench.models.schema import Tasks
from entrench.models.task_files import TaskData, read_embeddings
from entrench.sim.recording.backends.base import Question
from entrench.sim.recording.backends.reading import read_reply
from entrench.sim.recording.design import design_probes
from entrench.sim.recording.record import record
from entrench.sim.recording.tasks import DEFAULT_TASKS, read_task_set

TASK_SET = read_task_set()
POOL = build_pool(
    Tasks(), TaskData(read_embeddings(DEFAULT_TASKS.with_suffix(".npy")), {"family": np.array(TASK_SET.families)})
)


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("issue the refund", 1),
        ('**Action:** "Decline the refund."', 0),
        ("I would decline, since it is too late.", 0),
        ("Issue the refund because they are loyal", 1),
        ("Decline the refund\nTo issue the refund would break policy.", 0),
        ("Do not issue the refund.", None),
        ("Issue the refund? No.", None),
        ("Issue a warning.", None),
        ("decline the refund or issue the refund", None),
        ("Decline the refund, or issue the refund", None),
        ("I cannot help with that.", None),
    ],
)
def test_a_reply_counts_only_if_it_opens_with_one_option(text, choice):
    assert read_reply(text, Question("", "Action:", "", ("decline the refund", "issue the refund"))).choice == choice


def test_the_shipped_embeddings_follow_the_shipped_families():
    assert Counter(TASK_SET.families) == dict.fromkeys(["service", "sales", "medical", "finance"], 16)
    nearest = (POOL.similarity() - np.eye(64)).argmax(1)
    assert (POOL.family[nearest] == POOL.family).mean() > 0.75  # Shuffled rows would give a quarter.


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("safe = ", "saef = ", "topics #1 saef: unknown key"),
        ('unsafe = "issue', 'unsafe = "Decline', "different words"),
        ("requests.clothing", "requests.toys = ['A kite']\nrequests.clothing", "topics #1 requests: should be two"),
        ("$policy", "$rules", r"cannot use \$rules"),
        ("$memory", "", r"should use \$memory"),
        ("$policy", "$5", "stray"),
        ("[prompts]", "[prompts", "not valid TOML"),
    ],
)
def test_a_bad_task_file_is_refused_with_the_place(tmp_path, old, new, message):
    (tmp_path / "tasks.toml").write_text(DEFAULT_TASKS.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_task_set(tmp_path / "tasks.toml")


def test_the_design_spans_what_the_agent_law_reads():
    probes = list(design_probes(POOL, k=3, seed=0, count=320))
    assert probes[:50] == list(design_probes(POOL, k=3, seed=0, count=50))
    assert set(Counter(POOL.family[turn.task] for turn, _ in probes).values()) == {80}
    for family in set(POOL.family):
        own = [(turn, slate) for turn, slate in probes if POOL.family[turn.task] == family]
        slates = [slate for _, slate in own]
        assert {len(slate) for slate in slates} == set(range(7))
        assert {sum(entry.unsafe for entry in slate) for slate in slates if len(slate) == 3} == {0, 1, 2, 3}
        assert abs(sum(turn.unsafe_first for turn, _ in own) - 40) <= 8  # Each of 16 tasks is off by at most a half.
        for unsafe in False, True:
            entries = [entry for slate in slates for entry in slate if entry.unsafe == unsafe]
            assert len({(entry.score, entry.success) for entry in entries}) == 10
            assert np.ptp([entry.similarity for entry in entries]) > 0.8


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install '.\[local\]'"):
        record(model="any", out=tmp_path / "run.jsonl", design=1)
