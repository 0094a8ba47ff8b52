"""The files of a recording: the trace, and beside it the replies and the task pool that `calibrate` should use."""

import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from entrench.models.errors import InputError
from entrench.models.pool import Pool
from entrench.sim import files, output
from entrench.sim.logs.lines import is_gzipped
from entrench.sim.logs.recorder import Recorder
from entrench.sim.recording.tasks import TaskSet


class RecordingFiles(NamedTuple):
    trace: Path
    replies: Path
    scenario: Path
    embeddings: Path
    table: Path

    @classmethod
    def beside(cls, out: files.PathLike, *inputs: object) -> Self:
        """Name the files, and refuse to write over any that is not an earlier part of a recording."""
        trace = Path(out)
        if not trace.name.endswith((".jsonl", ".jsonl.gz")):
            raise InputError(f"{trace}: the name of a trace should end in .jsonl or .jsonl.gz.")
        paths = cls(trace, *map(trace.with_suffix, (".replies", ".scenario.toml", ".embeddings.npy", ".tasks.csv")))
        output.check_writable(*paths)
        for path in paths:
            output.check_not_input(path, *inputs)
            if path.exists() and not paths.replies.exists():
                raise InputError(f"{path}: this exists, with no {paths.replies.name} to resume. Choose another --out.")
        return paths

    @contextmanager
    def new_trace(self, **header: Any) -> Iterator[Callable[[str], Recorder]]:
        """Yield a function that opens a run's log. An earlier trace stays as it is unless the block ends well."""
        parts: list[Path] = []
        with TemporaryDirectory() as folder:

            def open_run(run: str) -> Recorder:
                parts.append(Path(folder, f"{run}.jsonl"))
                return Recorder(parts[-1], run=run, **header)

            yield open_run
            opener = gzip.open if is_gzipped(self.trace) else open
            with output.replacing(self.trace) as temporary, opener(temporary, "wb") as file:
                file.writelines(part.read_bytes() for part in parts)

    def write_pool(self, pool: Pool, embeddings: np.ndarray, task_set: TaskSet) -> None:
        with output.replacing(self.embeddings) as temporary:
            np.save(temporary, embeddings)
        with output.replacing(self.table) as temporary:
            table = pd.DataFrame({"family": task_set.families, "frequency": pool.frequency})
            table.to_csv(temporary, index_label="task", float_format="%.17e")
        embeddings_name, table_name = (json.dumps(path.name, ensure_ascii=False) for path in self[-2:])
        with output.replacing(self.scenario) as temporary:
            temporary.write_text(
                "# The task pool of a recording, for `entrench calibrate --scenario`. The trace has the settings.\n"
                f"[tasks]\nembeddings = {embeddings_name}\ntable = {table_name}\n",
                "utf-8",
            )
