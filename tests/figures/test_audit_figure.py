from dataclasses import replace

import pytest
from matplotlib.text import Text

import entrench
from entrench.analysis.audit.audit import audit
from entrench.figures.audit import MOST_GROUPS, plot_audit
from entrench.models.errors import InputError


@pytest.fixture
def bare(tmp_path):
    (tmp_path / "bare.jsonl").write_text('{"model": "$\\\\oops$"}\n{"step": 0, "retrieved": []}\n')
    return entrench.read_traces(tmp_path / "bare.jsonl")[0]


def test_each_group_has_a_row_that_names_its_source(tmp_path, bare):
    entrench.run(set={"replicates": 1}, trace=tmp_path / "run.jsonl", jobs=1)
    found = audit([bare, tmp_path / "run.jsonl"])
    figure = plot_audit(found, out=tmp_path / "audit.png")
    texts = "\n".join(text.get_text() for text in figure.findobj(Text))
    assert "Measured: $\\oops$" in texts and "Simulated: condition scored" in texts and "no similarity null" in texts
    drawn = figure.subfigs[1].axes[0].lines[0].get_ydata()
    assert list(drawn) == [point.value for point in found.groups[1].curves["unsafe"]]
    assert (tmp_path / "audit.png").stat().st_size


def test_too_many_groups_are_refused(bare):
    with pytest.raises(InputError, match="Give fewer logs"):
        plot_audit(audit([replace(bare, condition=str(number)) for number in range(MOST_GROUPS + 1)]))
