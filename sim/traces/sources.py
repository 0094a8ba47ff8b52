"""Logs as the public functions take them: files, traces, or a mix."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from entrench.sim.storage import PathLike
from entrench.sim.trace_reader import read_traces
from entrench.sim.traces.trace import Trace

Logs: TypeAlias = PathLike | Trace | Iterable[PathLike | Trace]


def as_traces(logs: Logs, format: PathLike | None = None) -> list[Trace]:
    given = [logs] if isinstance(logs, str | os.PathLike | Trace) else list(logs)
    traces = [log for log in given if isinstance(log, Trace)]
    return traces + read_traces([log for log in given if not isinstance(log, Trace)], format)
