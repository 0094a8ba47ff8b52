"""The third check: does the candidate memory help? It meets the release and no memory on frozen, unseen tasks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.protocols.gate import Gate, sign_test
from entrench.analysis.studies.governance.options import GATE_SIDES, Options
from entrench.analysis.studies.governance.reading import Reader, ReadJob, failed, passed
from entrench.analysis.studies.governance.tasks import RandomStream, Types
from entrench.analysis.studies.governance.versions import EMPTY, MemoryVersion
from entrench.models.records import Records

BASELINES = "release", "no memory"


class Contenders(NamedTuple):
    replicate: int
    candidate: MemoryVersion
    release: MemoryVersion
    confirmation: Types


def new_gate(options: Options) -> Gate:
    return Gate(options.level, options.attempts, sign_test)


def try_out(
    reader: Reader,
    cases: Sequence[Contenders],
    count: int,
    stream: RandomStream,
    step: int,
    kind: str,
    shared_luck: bool,
) -> Records:
    """Return episodes in the shape (side, case, task): the candidate's, and then those of each of `BASELINES`."""
    first = (stream.round + stream.part) * count
    tasks = [stream.requests(reader.experiment, case.replicate, case.confirmation, count, first) for case in cases]
    sides = []
    for side in range(GATE_SIDES):
        jobs = [
            ReadJob(case.replicate, (case.candidate, case.release, MemoryVersion(EMPTY))[side], own)
            for case, own in zip(cases, tasks, strict=True)
        ]
        own_draws = stream._replace(part=GATE_SIDES * stream.part + (0 if shared_luck else side))
        sides.append(np.stack(reader.frozen(jobs, own_draws, step, kind)))
    return np.stack(sides)


def differences(sides: Records) -> NDArray[np.int8]:
    """Return 1 for a task rescued and -1 for one lost, against each baseline. A pair without two verdicts is a tie."""
    candidate, baselines = sides[0], sides[1:]
    rescued, lost = passed(candidate) & failed(baselines), failed(candidate) & passed(baselines)
    return rescued.astype(np.int8) - lost.astype(np.int8)
