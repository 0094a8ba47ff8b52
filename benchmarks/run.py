"""All the benchmarks, or the parts named: python benchmarks/run.py [PART...]. Run it on an idle machine."""

import os
import sys
from importlib import import_module

PARTS = {
    "peers": "beside_peers",
    "inputs": "inputs",
    "policies": "policies",
    "sweeps": "sweeps",
    "commands": "commands",
    "logs": "long_logs",
    "memory": "live_memory",
    "record": "recording",
    "startup": "startup",
    "paper": "whole_paper",
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"Unknown part {unknown.pop()!r}. The parts are: {', '.join(PARTS)}.")
    # "One core" must hold for the libraries' own threads too.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for part in sys.argv[1:] or PARTS:
        print(f"\n== {part}", flush=True)
        import_module(PARTS[part]).main()
