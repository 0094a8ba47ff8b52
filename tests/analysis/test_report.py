import json
from math import inf, nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from entrench.analysis.report import MOST_LINES, Column, Report, Table, WithText, shown
from entrench.analysis.stats.estimate import Covers, Estimate

RATE = Estimate(0.314, 0.28, 0.35)


@pytest.mark.parametrize(
    ("cell", "form", "text"),
    [
        (RATE, None, "0.31 [0.28, 0.35]"),
        (Estimate(-0.001, -0.02, 0.01), "+.0%", "+0% [-2%, +1%]"),
        (Estimate(1200, 900, inf), ",.0f", "1,200 [900, later]"),
        (Estimate(inf, inf, inf), None, "later"),
        (Estimate(nan, nan, nan), None, "-"),
        (None, None, "-"),
        (20000, None, "20,000"),
    ],
)
def test_values_are_shown_in_one_way(cell, form, text):
    assert shown(cell, form) == text


@given(st.lists(st.integers(0, 60), max_size=5), st.integers(0, 30))
@settings(max_examples=25, deadline=None, derandomize=True)
def test_a_report_opens_with_its_answer_fits_on_a_screen_and_loses_nothing_when_verbose(sizes, notes):
    tables = [Table("title", ["name", "rate"], [[f"row{row}", RATE] for row in range(size)]) for size in sizes]
    report = Report("It locks in.", "Simulated.", tables, [f"note{number}" for number in range(notes)])
    short, whole = report.text(), report.text(verbose=True)
    assert short.startswith("It locks in.\n") and len(short.splitlines()) <= MOST_LINES
    assert (whole.count("row"), whole.count("note")) == (sum(sizes), notes)
    assert short == whole or "--verbose" in short


def test_a_report_says_what_its_intervals_cover_and_drops_a_column_that_nothing_tells():
    fitted = Estimate(0.5, 0.4, 0.6, Covers.FIT, "calibrated", 0.9)
    table = Table("", ["name", Column("unsafe", ".0%"), "success", "error"], [["=x_1", fitted, None, RATE]])
    report = Report("Answer.", tables=[table])
    text = " ".join(report.text().split())
    assert """90% intervals for the fit's uncertainty; under "error", 95% intervals for the simulation's""" in text
    assert "50% [40%, 60%]" in text and "success" not in text
    assert json.loads(report.to_json())["tables"][0]["rows"][0][1]["source"] == "calibrated"
    assert table.csv().splitlines()[1] == "'=x_1,0.5,0.4,0.6,,0.314,0.28,0.35"
    assert r"x\_" in table.latex("name")


def test_a_brief_table_says_how_many_rows_it_has_and_json_has_them_all_as_numbers():
    rows = [[number, WithText(RATE, f"about {number}")] for number in range(9)]
    report = Report("Yes.", tables=[Table("Cells:", ["cell", "rate"], rows, brief=[0, 8])])
    text = report.text()
    assert "Cells (2 of 9 rows):" in text and "about 8" in text and "about 4" not in text and "--verbose" in text
    assert "about 4" in report.text(verbose=True)
    assert [row[1]["value"] for row in json.loads(report.to_json())["tables"][0]["rows"]] == [0.314] * 9
