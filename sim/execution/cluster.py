"""Running tasks on a Dask cluster that shares no disk with this machine."""

import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from entrench.models.errors import InputError, from_extra
from entrench.sim.execution.definition import software

WAIT_FOR_WORKERS = 600  # Seconds. A batch system may take a while to start them.
TASKS_PER_THREAD = 3  # Sent ahead, so that no worker waits.

OnSteps: TypeAlias = Callable[[int], None]
Task: TypeAlias = Callable[[OnSteps], Any]  # It tells its argument of the steps that it runs.


class Finished(NamedTuple):
    value: Any
    steps: int
    seconds: float


def measured(task: Task, report: OnSteps = lambda steps: None) -> Finished:
    """Run a task here. Return its value and its cost."""
    start, total = time.perf_counter(), 0

    def count(steps: int) -> None:
        nonlocal total
        total += steps
        report(steps)

    value = task(count)
    return Finished(value, total, time.perf_counter() - start)


@dataclass(frozen=True, eq=False)
class _RemoteTask:
    """A task as a function of nothing, since Dask would search its arguments for futures."""

    task: Task
    software: dict[str, str]

    def __call__(self) -> Finished:
        if differing := [name for name, version in software().items() if version != self.software[name]]:
            raise InputError(f"--scheduler: a worker has another version of {differing[0]}. Install this machine's.")
        return measured(self.task)


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`, once it has a worker."""
    distributed = from_extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {address}: {error!s:.150}") from None
    with client:
        client.wait_for_workers(1, timeout=WAIT_FOR_WORKERS)
        yield client


def threads_of(client: Any) -> int:
    """A cluster that is still starting may soon have more."""
    return max(2, sum(client.nthreads().values()))


def on_cluster(tasks: Iterable[tuple[Any, Task]], client: Any) -> Generator[tuple[Any, Finished]]:
    """Run labelled tasks, and yield them as they finish. The scheduler gives a lost worker's tasks to another."""
    distributed = from_extra("distributed", "dask")
    waiting, completed = iter(tasks), distributed.as_completed(loop=client.loop)
    labels: dict[Any, Any] = {}
    try:
        while True:
            if client.status != "running":
                raise CancelledError
            for label, task in islice(waiting, max(0, TASKS_PER_THREAD * threads_of(client) - len(labels))):
                future = client.submit(_RemoteTask(task, software()), key=f"entrench-{uuid.uuid4().hex}")
                labels[future] = label
                completed.add(future)
            if not labels:
                return
            futures = completed.next_batch()
            yield from zip([labels.pop(future) for future in futures], client.gather(futures), strict=True)
    except (CancelledError, distributed.KilledWorker) as error:
        cause = "its scheduler went away" if isinstance(error, CancelledError) else "one job's workers kept dying"
        raise ConnectionError(f"The cluster could not finish: {cause}") from None
