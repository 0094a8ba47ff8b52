"""Where a command's tasks run, how far they have got, and which of them an earlier run finished."""

import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import joblib

from entrench.models.errors import InputError
from entrench.sim.execution.checkpoint import Checkpoint, checkpointing
from entrench.sim.execution.cluster import Finished, OnSteps, Task, connect, measured, on_cluster, threads_of
from entrench.sim.execution.progress import ProgressBar, notify, progress_bar

Value = TypeVar("Value")


def count_workers(jobs: int | None, scheduler: str | None = None) -> int:
    """Return how many of this machine's cores `--jobs` means."""
    if scheduler and jobs is not None:
        raise InputError("--jobs has no effect with --scheduler, which uses the whole cluster. Give only one.")
    if jobs is not None and (jobs == 0 or jobs > 4096):
        raise InputError(f"--jobs should be from 1 to 4096, or -1 for all cores, not {jobs}.")
    return int(joblib.cpu_count() if jobs is None else jobs if jobs > 0 else max(1, joblib.cpu_count() + 1 + jobs))


def on_threads(calls: Iterable[Callable[[], Value]], threads: int, ordered: bool = True) -> Generator[Value]:
    """Yield the values of some functions. Kernels release the GIL, so threads run in parallel with nothing to copy."""
    if threads == 1:
        yield from (call() for call in calls)
        return
    parallel = joblib.Parallel(threads, "threading", return_as="generator" if ordered else "generator_unordered")
    values = parallel(joblib.delayed(call)() for call in calls)
    try:
        for value in values:  # noqa: UP028, since `yield from` would close it outside the filter.
            yield value
    finally:
        if values.gi_frame is not None:
            with warnings.catch_warnings(action="ignore"):  # joblib's, that some calls went unused.
                values.close()


@dataclass(frozen=True)
class Executor:
    """Runs tasks on threads or on a cluster. By default it runs them in turn, and shows and keeps nothing."""

    workers: int = 1
    client: Any = None
    checkpoint: Checkpoint | None = None
    bar: ProgressBar | None = None
    report: OnSteps = field(default=lambda steps: None)  # It raises once the command has ended.
    _cores: AbstractContextManager[Any] = field(default_factory=nullcontext)  # Several threads may bring tasks.

    @classmethod
    @contextmanager
    def open(
        cls, jobs: int | None, scheduler: str | None = None, checkpoint: Path | None = None, progress: bool = True
    ) -> Iterator[Self]:
        """Yield an executor for one command. Write the command's output within the block.

        Parameters
        ----------
        jobs, scheduler
            This machine's cores to use, or a Dask cluster's address.
        checkpoint
            The file that holds finished work until the block ends well.
        progress
            Whether to show a bar and notices.
        """
        workers = count_workers(jobs, scheduler)
        with ExitStack() as stack:
            kept = stack.enter_context(checkpointing(checkpoint)) if checkpoint else None
            if kept and kept.earlier:
                notify(f"Resuming from {checkpoint}.", progress)
            client = stack.enter_context(connect(scheduler)) if scheduler else None
            bar = stack.enter_context(progress_bar(progress))
            cores = threading.Semaphore(workers)
            yield cls(threads_of(client) if client else workers, client, kept, bar, bar.advance, cores)

    def expect(self, steps: int, seconds: float) -> None:
        """Tell the user of the work to come: its steps, and the seconds that one core would take."""
        if self.bar:
            self.bar.expect(steps, seconds / self.workers)

    def recall(self, key: str | None) -> Finished | None:
        """Return the work that an earlier run finished under this key, and take it off the progress bar."""
        work = self.checkpoint.get(key) if self.checkpoint else None
        if work and self.bar:
            self.bar.skip(work.steps)
        return work

    def keep(self, key: str | None, work: Finished) -> Finished:
        if self.checkpoint and key:
            self.checkpoint.put(key, work)
        return work

    def _run_here(self, number: int, key: str | None, task: Task) -> tuple[int, Finished]:
        with self._cores:
            self.report(0)
            return number, self.recall(key) or self.keep(key, measured(task, self.report))

    def run(self, tasks: Iterable[tuple[str | None, Task]], most: int | None = None) -> Generator[tuple[int, Finished]]:
        """Yield each task's place in `tasks` and its result, in any order.

        A task with a key is kept in the checkpoint, and not run again. `most` is a bound on the number of tasks.
        """
        if self.client is None:
            calls = (partial(self._run_here, number, *task) for number, task in enumerate(tasks))
            yield from on_threads(calls, min(self.workers, most or self.workers), ordered=False)
            return
        recalled = []

        def missing() -> Iterator[tuple[Any, Task]]:
            for number, (key, task) in enumerate(tasks):
                if work := self.recall(key):
                    recalled.append((number, work))
                else:
                    yield (number, key), task

        for (number, key), work in on_cluster(missing(), self.client):
            self.report(self.keep(key, work).steps)
            yield number, work
        yield from recalled
