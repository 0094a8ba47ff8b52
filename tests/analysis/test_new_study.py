import re
import sys
from types import ModuleType

from support import ROOT

import entrench
from entrench.analysis.studies.study import FIRST, STUDIES


def test_the_shipped_studies_are_found_in_the_papers_order():
    assert tuple(STUDIES)[: len(FIRST)] == FIRST and all(STUDIES.values())


def test_the_architecture_pages_study_is_a_whole_one(monkeypatch, tmp_path):
    page, module = (ROOT / "docs/architecture.md").read_text("utf-8"), ModuleType("slates")
    exec(re.search(r"```python\n(from pandas.*?)```", page, re.DOTALL)[1], vars(module))
    monkeypatch.setitem(sys.modules, "slates", module)
    monkeypatch.setitem(STUDIES, "slates", "slates")
    entrench.study("slates", quick=True, out=tmp_path, progress=False)
    study = entrench.Study.load(tmp_path)
    run = entrench.run(set={"retrieval.k": 8, "steps": 100, "replicates": 8}, progress=False)
    assert abs(study.tables["arms"]["value"].iloc[1] - run["unsafe_rate"].mean()) < 1e-12
    assert entrench.describe_study(study).startswith("A small slate")
