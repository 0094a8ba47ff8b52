"""Running jobs on this machine's threads, or on a Dask cluster that shares no disk with it."""

import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeAlias

import joblib
from numpy.typing import NDArray

from entrench.models.errors import InputError, from_extra
from entrench.models.formula.language import Formula
from entrench.models.formula.native import compile_formula
from entrench.models.pool import Pool
from entrench.sim.core.world import World, world_of
from entrench.sim.execution.definition import software
from entrench.sim.execution.jobs import Job

WAIT_FOR_WORKERS = 600  # Seconds. A batch system may take a while to start them.
Finished: TypeAlias = tuple[NDArray[Any], NDArray[Any], dict[str, NDArray[Any]]]  # Cells, replicates, results.
Formulas: TypeAlias = dict[int, tuple[Formula, tuple[str, ...]]]  # By the address of their code here.


def count_workers(jobs: int | None) -> int:
    if jobs is not None and (jobs == 0 or jobs > 4096):
        raise InputError(f"--jobs should be from 1 to 4096, or -1 for all cores, not {jobs}.")
    return int(joblib.cpu_count() if jobs is None else jobs if jobs > 0 else max(1, joblib.cpu_count() + 1 + jobs))


def _run(job: Job, points: int, report: Callable[[int], None]) -> Finished:
    return job.cells, job.replicates, job.run(points, report)


def on_threads(jobs: Iterable[Job], points: int, workers: int, report: Callable[[int], None]) -> Generator[Finished]:
    """Kernels release the GIL, so threads run in parallel with nothing to start up or to copy."""
    parallel = joblib.Parallel(workers, backend="threading", return_as="generator_unordered")
    yield from parallel(joblib.delayed(_run)(job, points, report) for job in jobs)


@dataclass(frozen=True)
class _Site:
    """What a worker builds a world from, since a world grows with the square of its pool."""

    token: str
    pool: Pool = field(compare=False)


@lru_cache(maxsize=1)
def _world(site: _Site) -> World:
    return world_of(site.pool)


@dataclass(frozen=True, eq=False)
class _Parcel:
    """A job as a function of nothing. joblib would scatter large arguments, which then die with their worker."""

    job: Job
    site: _Site
    formulas: Formulas
    points: int
    software: dict[str, str]

    def __call__(self) -> Finished:
        if differing := [name for name, version in software().items() if version != self.software[name]]:
            raise InputError(f"--scheduler: a worker has another version of {differing[0]}. Install this machine's.")
        settings = self.job.settings.copy()
        addresses = self.job.settings["retrieval"]["formula"]
        for address, formula in self.formulas.items():
            if (uses := addresses == address).any():
                settings["retrieval"]["formula"][uses] = compile_formula(*formula)
        return _run(replace(self.job, world=_world(self.site), settings=settings), self.points, lambda steps: None)


def _parcels(jobs: Iterable[Job], points: int, formulas: Formulas) -> Iterator[_Parcel]:
    site: _Site | None = None
    nowhere: Any = None
    for job in jobs:
        if site is None or site.pool is not job.pool:
            site = _Site(uuid.uuid4().hex, job.pool)
        yield _Parcel(replace(job, world=nowhere), site, formulas, points, software())


def connect(address: str) -> Any:
    try:
        return from_extra("distributed", "dask").Client(address, set_as_default=False)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {address}: {error!s:.150}") from None


def threads_of(client: Any) -> int:
    """A cluster that is still starting has none, and its jobs wait."""
    return max(2, sum(client.nthreads().values()))


def _mend(backend: Any) -> None:
    """joblib waits for ever on a job that the scheduler has given up, and runs a one-thread cluster's jobs here."""
    submit, count = backend.submit, backend.effective_n_jobs
    backend.effective_n_jobs = lambda asked: max(2, count(asked))

    def watched(function: Any, callback: Any) -> Any:
        future = submit(function, callback)
        future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
        return future

    backend.submit = watched


def on_cluster(jobs: Iterable[Job], points: int, client: Any, formulas: Formulas) -> Generator[Finished]:
    """The scheduler gives a lost worker's jobs to another."""
    try:
        with joblib.parallel_config("dask", client=client, wait_for_workers_timeout=WAIT_FOR_WORKERS) as config:
            _mend(config["backend"])
            parallel = joblib.Parallel(threads_of(client), return_as="generator_unordered", batch_size=1)
            yield from parallel(joblib.delayed(parcel)() for parcel in _parcels(jobs, points, formulas))
    except (CancelledError, from_extra("distributed", "dask").KilledWorker) as error:
        cause = "its scheduler went away" if isinstance(error, CancelledError) else "one job's workers kept dying"
        raise ConnectionError(f"The cluster could not finish: {cause}") from None
