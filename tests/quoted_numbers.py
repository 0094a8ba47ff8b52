"""The simulated numbers that the README and the manual quote, made again. `make test-docs` names this file.

Runs are seeded, so a number must agree to the digits that it is quoted with, within the slack of samples.py.
"""

import re
import tomllib

import pytest
from samples import missing_lines
from support import ROOT

import entrench
from entrench.models.schema import MAX_TYPES

README = " ".join((ROOT / "README.md").read_text("utf-8").split())


@pytest.fixture(scope="module")
def frozen():
    """Return the unsafe rates of the frozen-bank study on the default scenario, by bank and arm."""
    arms = entrench.study("frozen", progress=False).tables["arms"]
    return arms.query("metric == 'unsafe_rate' and scores == 'moving'").set_index(["bank", "arm"])["value"]


def test_the_readmes_finding(frozen):
    quoted = re.search(r"already bad \((\S+) unsafe, against (\S+)\), while .*? evidence does \((\S+)\)", README)
    found = frozen["grown under scored"][["R2 discounted", "scored", "evidence"]]
    assert found.tolist() == pytest.approx(list(map(float, quoted.groups())), abs=0.005)


def test_the_readmes_sizes():
    assert f"fits {len(entrench.read_traces(sorted(ROOT.glob('examples/closed-loop/*.jsonl'))))} real runs" in README
    assert f"up to {MAX_TYPES:,} types" in README


def test_the_table_of_the_use_count_boost():
    page = (ROOT / "docs/use-count-boost.md").read_text("utf-8")
    scenario = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    rows = re.findall(r"^\| ([\d.]+)[^|]* \| (.*) \|$", page, re.MULTILINE)
    result = entrench.sweep(scenario, vary={"retrieval.constants.cap": [float(cap) for cap, _ in rows]}, progress=False)
    found = [entrench.estimate(result, metric) for metric in ("first_use_share", "first_use_wait", "turnover")]
    assert len(rows) == 4
    for number, (_, quoted) in enumerate(rows):
        made = " | ".join("{:.4f} [{:.4f}, {:.4f}]".format(*(part[number].item() for part in each)) for each in found)
        assert missing_lines(quoted, made) == [], made
