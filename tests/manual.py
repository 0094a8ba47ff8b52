"""Runs the manual's examples and the notebooks. They are slow, so only `make test-docs` names this file.

A page's blocks run in order, in one empty folder. A comment above a block can say `not run`, or `save as NAME`.
A `text` block is a sample of what the example before it prints, and is compared with that: see samples.py.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from samples import missing_lines
from support import ROOT

BLOCK = re.compile(r"^(?:<!-- (not run|save as \S+) -->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def examples(page):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    kinds = *INTERPRETERS, "text"
    return [(mark, kind, text) for mark, kind, text in blocks if mark != "not run" and (mark or kind in kinds)]


PAGES = [page for page in [*ROOT.glob("README.md"), *ROOT.glob("*/*.md")] if examples(page)]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples_run_and_print_their_samples(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = ""
    for mark, kind, text in examples(page):
        if mark:
            (tmp_path / mark.removeprefix("save as ")).write_text(text, "utf-8")
            continue
        if kind == "text":
            assert missing_lines(text, printed) == [], f"The example printed:\n{printed}"
            continue
        command = [*INTERPRETERS[kind], text]
        ran = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert ran.returncode == 0, f"{text}\n{ran.stderr}"
        printed = ran.stdout


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run_and_show_a_figure(path, tmp_path):
    executed = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in executed.cells for output in cell.get("outputs", []))
