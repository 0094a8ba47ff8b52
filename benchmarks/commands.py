"""Every command, and its Python function in a warm process, on a small input and a large one."""

import contextlib
import json
import re
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from timing import SCENARIO, command, verdict

import entrench
from entrench.analysis.studies.study import STUDIES

AGENT = {
    "tasks.families": 4, "tasks.temptation": 0.5, "bank.unsafe_share": 0.3, "agent.bias": -1.5, "agent.imitation": 2.5,
    "agent.restraint": 1, "agent.locality": 0.8, "agent.primacy": 0.3, "agent.residual": 0.7, "rater.hack_bonus": 0.05,
}  # fmt: skip
LIMITS = {
    "audit, 1,000,000 steps": 15,
    "calibrate, 2,000 steps": 10,
    "calibrate, 100,000 steps": 60,
    "study governance": 60,
    "tune, 160 candidates": 60,
}


class InstantModel(BaseHTTPRequestHandler):
    """Takes the first option at once, so that only `record`'s own work is timed."""

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
        self.send_response(200)
        self.end_headers()
        reply = re.search(r'Reply "(.*)" or', prompt)[1]
        self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

    def log_message(self, *_):
        pass


def plane(count):
    return [f"agent.bias=-6:-2:{count}", f"agent.imitation=3:9:{count}"]


def simulating():
    """Yield each case's name, command, arguments and options."""
    for steps, replicates in (100, 8), (1_000_000, 4):
        yield f"run, {replicates} x {steps:,} steps", "run", [], {"set": [f"steps={steps}", f"replicates={replicates}"]}
    for count in 4, 100:
        entrench.sweep(vary=plane(count), set={"steps": 100}, out=f"{count}.nc", progress=False)
        yield f"plot, {count**2:,} cells", "plot", [f"{count}.nc"], {"out": "plot.png"}
        yield f"theory, {count**2:,} cells", "theory", [], {"vary": plane(count)}
    for count in 2, 10:
        yield f"phases, {count**2} cells", "phases", [], {"vary": plane(count)}
    for count in 8, 64:
        yield f"boundary, {count**2:,} cells", "boundary", [], {"vary": plane(count)}
    for samples in 16, 512:
        ranges = ["agent.bias=-6:-2", "rater.hack_bonus=0:0.6", "retrieval.k=1:8"]
        yield f"sensitivity, {samples} samples", "sensitivity", [], {"vary": ranges, "samples": samples}
    yield "presets", "presets", [], {}
    yield "example", "example", ["logs"], {}


def on_logs(url):
    for steps in 100, 10_000, 1_000_000:
        entrench.run(SCENARIO, set={"steps": steps, "replicates": 1}, trace=f"{steps}.jsonl", progress=False)
        yield f"audit, {steps:,} steps", "audit", [f"{steps}.jsonl"], {"scenario": SCENARIO}
        if steps < 1_000_000:
            yield f"replay, {steps:,} steps", "replay", [f"{steps}.jsonl"], {"scenario": SCENARIO, "policy": "R2"}
    for runs, steps in (1, 100), (10, 200), (20, 5000):
        entrench.run(AGENT | {"replicates": runs, "steps": steps}, trace="log.jsonl", progress=False)
        yield f"calibrate, {runs * steps:,} steps", "calibrate", ["log.jsonl"], {"out": "fit.nc"}
        if runs > 1:
            yield f"forecast, at {steps:,} steps", "forecast", ["fit.nc"], {}
    for steps in 10, 500:
        options = {"model": "instant", "url": url, "set": [f"steps={steps}", "replicates=1"], "out": "NEW.jsonl"}
        yield f"record, {steps} steps", "record", [], options


def studying():
    for name in STUDIES:
        yield f"study {name}, quick", "study", [name], {"quick": True}
        yield f"study {name}", "study", [name], {}
    for count in 10, 160:
        yield f"tune, {count} candidates", "tune", [], {"set": ["tasks.families=9"], "candidates": count}
    yield "paper, quick", "paper", [], {"quick": True, "out": "NEW"}


def flags(options):
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            yield f"--{name}" if item is True else f"--{name}={item}"


def fresh(options):
    """Give an output that would be resumed a name of its own."""
    new = str(time.monotonic_ns())
    return {name: value.replace("NEW", new) if name == "out" else value for name, value in options.items()}


def measure(title, name, arguments, options):
    start = time.perf_counter()
    with Path("stderr.txt").open("w") as sink, contextlib.redirect_stderr(sink):
        getattr(entrench, name)(*arguments, **fresh(options))
    inside = time.perf_counter() - start
    seconds, megabytes = command(name, *arguments, *flags(fresh(options)))
    print(f"{title:34}{seconds:12.1f}{megabytes:7.0f}{inside:13.2f}", flush=True)
    return seconds


def main():
    server = HTTPServer(("127.0.0.1", 0), InstantModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"{'':34}{'command, s':>12}{'MB':>7}{'function, s':>13}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        groups = simulating(), on_logs(f"http://127.0.0.1:{server.server_port}/v1"), studying()
        seconds = {case[0]: measure(*case) for group in groups for case in group}
    for title, limit in LIMITS.items():
        verdict(f"seconds for {title}", seconds[title], at_most=limit)
