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
CALLEE = "from entrench.models.jit import piece\n\n@piece\ndef number():\n    return {}\n"
PROGRAM = "from entrench.sim.caller import answer; print(answer(), sum(answer.stats.cache_hits.values()))"


def test_the_cache_is_reused_until_a_callee_in_another_file_changes(tmp_path):
    package = tmp_path / "entrench"
    for name in "models", "sim", "sim/core":
        (package / name).mkdir(parents=True)
        (package / name / "__init__.py").touch()
    (package / "__init__.py").touch()
    shutil.copy(ROOT / "models/jit.py", package / "models")
    (package / "sim/caller.py").write_text(CALLER)

    def answer_and_hits(number):
        (package / "sim/core/callee.py").write_text(CALLEE.format(number))
        command, environment = [sys.executable, "-B", "-c", PROGRAM], os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [answer_and_hits(number) for number in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
