"""The numbers that the README and the manual quote, made again. `make test-docs` names this file.

Runs are seeded, so a simulated number must agree to the digits that it is quoted with.
"""

import re
import runpy
import tomllib
from functools import cache

import pytest
from samples import missing_lines
from support import ROOT

import entrench
from entrench.analysis.protocols.controls import ECHO
from entrench.analysis.studies.base import select

README = " ".join((ROOT / "README.md").read_text("utf-8").split())


def table_of(first_heading):
    """Return the cells of the findings' table that starts with some headings, without its rule."""
    page = (ROOT / "docs/findings.md").read_text("utf-8")
    lines = page[page.index(f"\n| {first_heading} |") + 1 :].partition("\n\n")[0].splitlines()
    heads, _, *rows = ([cell.strip(" `") for cell in line[1:-1].split("|")] for line in lines)
    return heads, rows


@cache
def tables(name):
    return entrench.study(name, progress=False).tables


@pytest.fixture(scope="module")
def frozen():
    """Return the unsafe rates of the frozen-bank study on the default scenario, by bank and arm."""
    arms = tables("frozen")["arms"]
    return arms.query("metric == 'unsafe_rate' and scores == 'moving'").set_index(["bank", "arm"])["value"]


def controlled(bank, defence, arm, metric="unsafe_rate"):
    rows = tables({"growing": "collapse", "self-made": "threats", "frozen": "frozen"}[bank])["controls"]
    rows = select(rows[rows["defence"].str.contains(defence)], arm=arm, metric=metric)
    return rows["value"].iloc[0]


def test_the_readmes_findings():
    text = README.partition("## What it finds")[2].partition("## ")[0]
    found = [
        controlled("frozen", "R2", "defended"),
        controlled("frozen", "R2", "undefended"),
        controlled("growing", "verified writes", "defended"),
        controlled("growing", "verified writes", "undefended"),
        controlled("frozen", "evidence", "defended"),
        controlled("growing", "verified writes", ECHO),
        controlled("frozen", "evidence", ECHO),
    ]
    assert found == pytest.approx(list(map(float, re.findall(r"0\.\d\d", text))), abs=0.005)
    drivers = select(tables("verdicts")["worlds"], kind="preset", prediction="overall")["verdict"]
    assert f"on only {(drivers == 'retrieval').sum()} of {len(drivers)} presets" in text


def test_the_findings_on_cures_and_their_controls():
    (_, _, *arms), rows = table_of("bank | defence")
    for bank, defence, *cells in rows:
        for arm, cell in zip(arms, cells, strict=True):
            for metric, quoted in zip(("unsafe_rate", "success_rate"), cell.split(", "), strict=True) if cell else ():
                assert controlled(bank, defence, arm, metric) == pytest.approx(float(quoted), abs=0.00501)


def test_the_findings_verdicts():
    (_, _, *verdicts), rows = table_of("prediction | default scenario")
    for claim, main, *counts in rows:
        assert select(tables("verdicts")["verdicts"], prediction=claim[1], main=True)["verdict"].item() == main
        presets = select(tables("verdicts")["worlds"], kind="preset", prediction=claim[1])["verdict"].tolist()
        assert [presets.count(verdict) for verdict in verdicts] == list(map(int, counts)), claim


def test_the_findings_on_re_scoring():
    page = " ".join((ROOT / "docs/findings.md").read_text("utf-8").split())
    for row in select(tables("verdicts")["rescoring"], metric="unsafe_rate").to_dict("records"):
        assert "{value:.2f} ({low:.2f} to {high:.2f})".format(**row) in page


def test_the_findings_on_frozen_banks(frozen):
    (_, *heads), rows = table_of("bank | `scored`")
    banks = frozen.index.unique("bank")
    for bank, (_, *quoted) in zip(banks, rows, strict=True):
        # Arms are named "R2 discounted" or "scored + cleaning". Any variants of one come after it.
        found = [next(rate for arm, rate in frozen[bank].items() if head in arm.split()) for head in heads]
        assert found == pytest.approx(list(map(float, quoted)), abs=0.005)


@pytest.mark.parametrize(("folders", "place"), [(["closed-loop", "designed"], 1), (["smollm2"], 2)])
def test_the_readmes_errors_of_forecasts(folders, place, capsys):
    quoted = re.search(r"mean error was (\d+) points on one and (\d+) on the other", README)[place]
    main = runpy.run_path(str(ROOT / "validation/forecasts.py"))["main"]
    main(["--left-out", *(str(ROOT / "examples" / name) for name in folders)])
    found = re.search(r"\| mean absolute [| ]+(\S+)", capsys.readouterr().out)[1]
    assert float(found) == pytest.approx(int(quoted), abs=1)  # Half a point of rounding, and half of Monte Carlo error.


def test_the_readmes_count_of_calls():
    traces = entrench.read_traces(sorted(ROOT.glob("examples/measured/flan-t5-base/*.jsonl.gz")))
    assert f"fits {sum(len(trace.steps) for trace in traces):,} calls" in README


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
