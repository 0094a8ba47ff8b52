"""How long a command takes before it does any work."""

import subprocess
import sys
import tempfile

from timing import best_seconds, command, verdict


def main():
    def bare(*arguments):
        return lambda: subprocess.run([sys.executable, "-m", "entrench", *arguments], capture_output=True, check=True)

    asking, running = best_seconds(bare("--help"), bare("run"))
    verdict("seconds for --help", asking, at_most=0.3)
    verdict("seconds for a warm run", running, at_most=2)
    for name, keys in ("first run", []), ("first run with an optional mechanism", ["--set", "bank.capacity=100"]):
        with tempfile.TemporaryDirectory() as cache:
            verdict(f"seconds for the {name}", command("run", *keys, NUMBA_CACHE_DIR=cache)[0], at_most=30)
