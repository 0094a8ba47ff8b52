"""The files of a recording: the trace, and beside it the replies and the task pool that `calibrate` should use."""

import gzip
import json
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from entrench.models.errors import InputError
from entrench.models.pool import Pool
from entrench.models.scenario import values
from entrench.models.schema import Scenario
from entrench.sim import output
from entrench.sim.recording.tasks import TaskSet
from entrench.sim.traces.lines import is_gzipped, lines
from entrench.sim.traces.recorder import Recorder

TRACE = output.Kind("a trace", lambda path: True)  # `write_derived` is stricter: it keeps any edited file.
REPLIES = output.Kind("the replies of a recording", lambda path: b'"back end"' in next(lines(path), (0, b""))[1])


def _records(paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
    """Yield what the lines of traces say, less what resuming may change, and what earlier releases did not log."""
    defaults = values(Scenario())
    for _, line in chain.from_iterable(map(lines, paths)):
        record = json.loads(line, parse_float=lambda text: round(float(text), 9))
        settings = record.pop("settings", {}).items()
        record["settings"] = {key: value for key, value in settings if key != "steps" and value != defaults.get(key)}
        if record.get("verdict") != "error":
            yield {name: value for name, value in record.items() if name not in ("extra", "unsafe_first")}


class RunLog(Recorder):
    """A recorder that adds how a step was asked, and leaves out the fields in `omitted`."""

    omitted: Collection[str] = ()
    _asking: Mapping[str, Any] = {}

    def asked(self, unsafe_first: bool, mass: float | None) -> None:
        """Note the order of the next step's options, and the probability that the model gave to either."""
        self._asking = {"extra": {"unsafe_first": unsafe_first, "mass": mass}}

    def _kept(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in self.omitted}

    def entry(self, id: Any, **fields: Any) -> None:
        super().entry(id, **self._kept(fields))

    def step(self, retrieved: Iterable[Any] | None, **fields: Any) -> int:
        asking, self._asking = self._asking, {}
        return super().step(retrieved, **self._kept(fields), **asking)


class Draft:
    """A trace in the making, with a file for each run in a temporary folder."""

    def __init__(self, folder: str, model: str, omitted: Collection[str]) -> None:
        self._folder, self._model, self._omitted = mkdtemp(dir=folder), model, omitted
        self._runs: dict[str, Path] = {}

    def open_run(self, run: str, condition: str, settings: Mapping[str, Any]) -> RunLog:
        self._runs[run] = Path(self._folder, f"{len(self._runs)}.jsonl")
        log = RunLog(self._runs[run], run=run, model=self._model, condition=condition, settings=settings)
        log.omitted = self._omitted
        return log

    def continues(self, trace: Path) -> bool:
        """Whether each run of `trace` is the start of the same run here."""
        runs = {run: _records([path]) for run, path in self._runs.items()}
        try:
            return all(record == next(runs[record["run"]], None) for record in _records([trace]))
        except (ValueError, KeyError, AttributeError, TypeError):  # Not as `record` wrote it.
            return False

    def write(self, path: Path) -> None:
        with path.open("wb") as raw, gzip.GzipFile("", "wb", 6, raw, mtime=0) if is_gzipped(path) else raw as file:
            for part in self._runs.values():
                with part.open("rb") as run:
                    shutil.copyfileobj(run, file)


class RecordingFiles(NamedTuple):
    trace: Path
    replies: Path
    scenario: Path
    embeddings: Path
    table: Path
    result: Path | None = None
    """The measured cells, if there is a grid."""

    @classmethod
    @contextmanager
    def claim(cls, out: output.PathLike, *inputs: object) -> Iterator[Self]:
        """Name the files, and keep other recordings out of them. Refuse if any is there with no replies to resume."""
        trace = Path(out)
        if not trace.name.endswith((".jsonl", ".jsonl.gz")):
            raise InputError(f"{trace}: the name of a trace should end in .jsonl or .jsonl.gz.")
        names = trace, *map(trace.with_suffix, (".replies", ".scenario.toml", ".embeddings.npy", ".tasks.csv"))
        paths = cls(*names)
        with output.claim(trace, TRACE), output.claim(paths.replies, REPLIES):
            for path in names:
                output.check_not_input(path, *inputs)
                if path.exists() and not paths.replies.exists():
                    raise InputError(
                        f"{path}: this exists, with no {paths.replies.name} to resume. Choose another --out."
                    )
            yield paths

    def write_pool(self, pool: Pool, embeddings: np.ndarray, task_set: TaskSet, resuming: bool) -> Self:
        """Write the task pool, and return where it went. Resuming cannot change it, so adds only what is gone."""

        def write(path: Path, content: Any) -> Path:
            return path if resuming and path.exists() else output.write_derived(path, content)

        if write(self.embeddings, lambda path: np.save(path, embeddings)) != self.embeddings:
            raise InputError(f"{self.embeddings}: resuming would read this file. Move it, or choose another --out.")
        columns = {"task": range(len(embeddings)), "family": task_set.families, "frequency": pool.frequency}
        table = write(self.table, output.csv_text(pd.DataFrame(columns), "%.17e"))
        embeddings_name, table_name = (json.dumps(path.name, ensure_ascii=False) for path in (self.embeddings, table))
        scenario = write(
            self.scenario,
            "# The task pool of a recording, for `entrench calibrate --scenario`. The trace has the settings.\n"
            f"[tasks]\nembeddings = {embeddings_name}\ntable = {table_name}\n" + "fresh = true\n" * pool.fresh,
        )
        return self._replace(table=table, scenario=scenario)
