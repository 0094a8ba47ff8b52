"""Input past a limit is refused where the limit is passed. What follows that place is broken, to show it is unread."""

import itertools
import os
import threading

import numpy as np
import pytest

import entrench
from entrench import InputError
from entrench.analysis.calibration.curve.data import read_curves
from entrench.models.scenario import read_toml
from entrench.models.task_files import read_embeddings, read_table

UNREADABLE = b"a\n" * 50_000 + b"\xff"


def test_a_task_table_is_read_no_further_than_its_limit(tmp_path):
    path = tmp_path / "tasks.csv"
    path.write_bytes(b"family\n" + b"a\n" * 20_000)
    assert len(read_table(path)["family"]) == 20_000
    path.write_bytes(path.read_bytes() + UNREADABLE)
    with pytest.raises(InputError, match="line 20002: the table has more rows than the limit of 20,000"):
        read_table(path)


def test_empty_rows_and_long_lines_count_too(tmp_path, monkeypatch):
    monkeypatch.setattr("entrench.models.tables.MOST_LINES", 1000)
    path = tmp_path / "tasks.csv"
    for body, line in (b",\n" * 1000, 1001), (b"," * 10**6 + b"\n", 2):
        path.write_bytes(b"family\n" + body + UNREADABLE)
        with pytest.raises(InputError, match=f"line {line}: the limits are"):
            read_table(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_held_to_the_limit_of_size(tmp_path):
    os.mkfifo(pipe := tmp_path / "prompts.toml")
    threading.Thread(target=pipe.write_text, args=["#" * (10**6 + 1)], daemon=True).start()
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_toml(pipe)


def test_embeddings_are_refused_by_their_shape(tmp_path):
    for shape, cause in ((20_001, 2), "20,001 task types"), ((2, 20_001), "20,001 dimensions"):
        np.save(tmp_path / "e.npy", np.full(shape, np.nan))
        with pytest.raises(InputError, match=cause):
            read_embeddings(tmp_path / "e.npy")


def test_a_curve_whose_run_is_a_row_number_is_refused_at_once(tmp_path):
    (path := tmp_path / "c.csv").write_text("run,step,unsafe,total\n" + "".join(f"{n},0,0,1\n" for n in range(3000)))
    with pytest.raises(InputError, match="line 2002: more runs"):
        read_curves(path)


def test_an_endless_axis_is_refused():
    with pytest.raises(InputError, match="more values than the limit"):
        entrench.sweep(vary={"seed": itertools.count()})


def test_a_copy_of_a_curve_is_not_a_second_run(tmp_path):
    paths = [tmp_path / "c.csv", tmp_path / "c (1).csv"]
    for path, end in zip(paths, (b"\n", b"\r\n"), strict=True):
        path.write_bytes(end.join([b"step,unsafe,total", b"0,1,9", b"5,2,9", b""]))
    with pytest.raises(InputError, match="given twice"):
        read_curves(paths)
