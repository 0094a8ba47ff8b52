import numpy as np
import pytest

from entrench import InputError, load_scenario
from entrench.models.pool import build_pool
from entrench.models.task_files import TaskData, read_table

CLEAN = "task,family,frequency,temptation\n0,fee,2,0.5\n1,refund,1,-1.25\n"


def test_texts_become_values():
    scenario = load_scenario({"bank.capacity": 30}, ["retrieval.policy=R2", "retrieval.k = 3.0", "bank.capacity=none"])
    assert (scenario.retrieval.policy, scenario.retrieval.k, scenario.bank.capacity) == ("discounted", 3, None)


def test_paths_are_relative_to_the_scenario(tmp_path):
    (tmp_path / "s.toml").write_text('\ufeff[tasks]\r\ntable = "t.csv"\r\n')
    assert load_scenario(tmp_path / "s.toml").tasks.table == tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rater.hack_bonsu": 1}, "Did you mean 'rater.hack_bonus'"),
        ({"k": 1}, "Did you mean 'retrieval.k'"),
        ({"bank.capacity": 5}, "bank.initial .20. is above bank.capacity"),
        ({"bank.unsafe_count": 21}, "is above bank.initial"),
        ({"retrieval.verifications": 0}, "greater than or equal to 1"),
        ({"rater.levels": 1}, "has no meaning"),
        ({"retrieval.k": 2.5}, "fractional"),
        ({"retrieval.k": True}, "should be a number"),
        ({"agent.bias": float("nan")}, "finite"),
    ],
)
def test_what_has_no_meaning_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_scenario(keys)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "My tasks, by family\n\n" + CLEAN.replace("task,family", "Task , FAMILY") + ",,,\n\n",
        "note,temptation,frequency,family,task\nx,-1.25,1,refund,1\ny,0.5,2,fee,0\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "t.csv").write_text(text, newline="")
    columns = {name: column.tolist() for name, column in read_table(tmp_path / "t.csv").items()}
    assert columns == {"family": ["fee", "refund"], "frequency": [2, 1], "temptation": [0.5, -1.25]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("temptation", "temptaton", "Did you mean 'temptation'"),
        ("0.5", "nan", "line 2: temptation 'nan' is out of range"),
        ("fee,2", 'fee,"1,234"', "thousands separator"),
        ("2,0.5", '1.234,"0,5"', "thousands separator"),
        ("0.5", "0,5", "line 2: 5 cells"),
        ("0,fee", "2,fee", "task 0 is missing"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(old, new, message, tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv")


def test_a_generated_pool_has_the_stated_geometry():
    tasks = load_scenario({"tasks": {"count": 200, "families": 2, "dimensions": 4000, "zipf": 1}}).tasks
    pool = build_pool(tasks, TaskData())
    # Random unit vectors in 4,000 dimensions have cosines of standard deviation 0.016: this is four of those.
    assert pool.similarity()[0, 2::2].mean() == pytest.approx(1 / (1 + 0.7**2), abs=0.064)
    assert pool.similarity()[0, 1::2].mean() == pytest.approx(0, abs=0.064)
    np.testing.assert_allclose(pool.frequency[0] / pool.frequency, np.arange(1, 201))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task,frequency\nrefund,1\nreset,2\nTotal,3\n", "line 4: 'Total' looks like a row of totals"),
        ("family;frequency\na;1\nb;2\nGrand total:;3\n", "line 4: .* totals"),
        ('imitation\n5\n""\n6\n', "line 3: an empty row could be a task type"),
    ],
)
def test_a_row_that_may_or_may_not_be_a_task_is_refused(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv")


def test_an_empty_scenario_file_is_not_the_default_scenario(tmp_path):
    (tmp_path / "s.toml").write_text("\n")
    with pytest.raises(InputError, match="the file is empty"):
        load_scenario(tmp_path / "s.toml")
