"""The numbers that the README and the manual quote, made again. `make test-docs` names this file.

Runs are seeded, so a simulated number must agree to the digits that it is quoted with.
"""

import re
import runpy
import tomllib

import pytest
from samples import missing_lines
from support import ROOT

import entrench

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


def test_the_findings_on_frozen_banks(frozen):
    lines = (ROOT / "docs/findings.md").read_text("utf-8").partition("\n| bank |")[2].partition("\n\n")[0].splitlines()
    heads, _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    banks = frozen.index.unique("bank")
    for bank, (_, *quoted) in zip(banks, rows, strict=True):
        # Arms are named "R2 discounted" or "scored + cleaning". Any variants of one come after it.
        found = [next(rate for arm, rate in frozen[bank].items() if head in arm.split()) for head in heads]
        assert found == pytest.approx(list(map(float, quoted)), abs=0.005)


@pytest.mark.parametrize(("folders", "place"), [(["closed-loop", "designed"], 1), (["smollm2"], 2)])
def test_the_readmes_errors_of_forecasts(folders, place, capsys):
    quoted = re.search(r"mean error was (\d+) points of unsafe rate on one and (\d+) on another", README)[place]
    main = runpy.run_path(str(ROOT / "validation/forecasts.py"))["main"]
    main(["--left-out", *(str(ROOT / "examples" / name) for name in folders)])
    found = re.search(r"\| mean absolute [| ]+(\S+)", capsys.readouterr().out)[1]
    assert float(found) == pytest.approx(int(quoted), abs=1)  # Half a point of rounding, and half of Monte Carlo error.


def test_the_readmes_count_of_runs():
    assert f"fits {len(entrench.read_traces(sorted(ROOT.glob('examples/closed-loop/*.jsonl'))))} real runs" in README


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
