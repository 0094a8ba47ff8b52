"""`server` starts a mock model on loopback, and `run` records it. `read_log` saves a log and reads it."""

import gzip
import threading
from http.server import ThreadingHTTPServer

import pytest
from mock_server import KEY, SMALL, Handler, imitator

from entrench.sim.recording.record import Endpoint, record
from entrench.sim.trace_reader import read_traces


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.agent, server.ended = [], [], imitator, threading.Event()
        server.batch = 32
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.fixture
def run(server, tmp_path):
    def run(name="run.jsonl", set=(), endpoint=(), **options):
        url, keys = Endpoint(server.url, **{"retries": 0} | dict(endpoint)), SMALL | dict(set)
        keys = {key: value for key, value in keys.items() if key not in options.get("vary", ())}
        return record(**{"model": "mock", "out": tmp_path / name, "url": url, "set": keys} | options)

    return run


@pytest.fixture
def read_log(tmp_path):
    def read(content, mapping, name="log.csv"):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        (tmp_path / "mapping.toml").write_text(mapping or "")
        return sorted(read_traces(tmp_path / name, mapping and tmp_path / "mapping.toml"), key=lambda trace: trace.run)

    return read
