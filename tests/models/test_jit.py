import os
import shutil
import subprocess
import sys

from support import ROOT

CALLER = """
from entrench.sim.core.callee import number
from entrench.models.jit import kernel

@kernel
def answer():
    return number()
"""
CALLEE = """
from entrench.models import limits
from entrench.models.jit import inline

@inline
def number():
    return {} + limits.MOST
"""
PROGRAM = "from entrench.sim.caller import answer; print(answer(), sum(answer.stats.cache_hits.values()))"


def test_the_cache_is_reused_until_a_callee_or_a_constant_in_another_file_changes(tmp_path):
    package = tmp_path / "entrench"
    for name in "models", "sim", "sim/core":
        (package / name).mkdir(parents=True)
        (package / name / "__init__.py").touch()
    (package / "__init__.py").touch()
    shutil.copy(ROOT / "models/jit.py", package / "models")
    (package / "sim/caller.py").write_text(CALLER)

    (package / "models/limits.py").write_text("from .base import MOST")

    def answer_and_hits(number, most, unrelated):
        (package / "models/base.py").write_text(f"MOST = {most}")
        (package / "models/unrelated.py").write_text(f"MOST = {unrelated}")
        (package / "sim/core/callee.py").write_text(CALLEE.format(number))
        command, environment = [sys.executable, "-B", "-c", PROGRAM], os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    edits = (1, 10, 0), (1, 10, 5), (2, 10, 5), (2, 20, 5)
    assert [answer_and_hits(*edit) for edit in edits] == [["11", "0"], ["11", "1"], ["12", "0"], ["22", "0"]]
