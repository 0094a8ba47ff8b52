"""The gate's errors against the latent truth, as its sample size varies. Nothing here feeds back into an arm."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.protocols.gate import Gate, sign_test
from entrench.analysis.studies.base import Row, proportion_row
from entrench.analysis.studies.governance.arms import FinishedArm
from entrench.analysis.studies.governance.confirmation import Contenders, differences, new_gate, try_out
from entrench.analysis.studies.governance.options import Options
from entrench.analysis.studies.governance.reading import Reader, solved
from entrench.analysis.studies.governance.tasks import Purpose, RandomStream

KIND = "measuring the gate"


def _rate(metric: str, errors: NDArray[np.bool_], tasks: int) -> Iterator[Row]:
    if len(errors):
        yield proportion_row(metric, errors, tasks=tasks, cases=len(errors))


def real_candidates(course: FinishedArm, options: Options) -> Iterator[Row]:
    """Judge an arm's own candidates again, on fresh draws. A candidate's true gain is over the better baseline."""
    gains, paired = [], []
    for round_ in range(options.rounds):
        cases = [each.case for learner in course.learners for each in learner.submissions if each.round == round_]
        if not cases:
            continue
        step, largest = round_ * options.round_steps, max(options.sample_sizes)
        truth = try_out(
            course.reader, cases, options.truth_tasks, RandomStream(Purpose.TRUTH, round_), step, KIND, True
        )
        shares = solved(truth).mean(-1)
        gains.append(shares[0] - shares[1:].max(0))
        sides = try_out(
            course.reader, cases, largest, RandomStream(Purpose.RETEST, round_), step, KIND, options.shared_luck
        )
        paired.append(differences(sides))
    if not gains:
        return
    gain, evidence = np.concatenate(gains), np.concatenate(paired, axis=1)
    for size in sorted(set(options.sample_sizes)):
        accepted = new_gate(options).submit(*evidence[..., :size]).accepted
        yield from _rate("false_accept", accepted[gain <= 0], size)
        yield from _rate("false_reject_any", ~accepted[gain > 0], size)
        yield from _rate("false_reject", ~accepted[gain >= options.worthwhile], size)


def useless_candidates(reader: Reader, cases: Sequence[Contenders], options: Options) -> Iterator[Row]:
    """Submit each release as its own successor, as often as the gate allows. No useless candidate is harder to refuse.

    Beside the gate is one that tests each submission at the whole level. The sides never share their draws here, since
    they would then be the same.
    """
    copies, largest = [case._replace(candidate=case.release) for case in cases], max(options.sample_sizes)
    attempts = [
        differences(
            try_out(reader, copies, largest, RandomStream(Purpose.RETEST, 0, 1 + attempt), options.budget, KIND, False)
        )
        for attempt in range(options.attempts)
    ]
    for size in sorted(set(options.sample_sizes)):
        gate, samples = new_gate(options), [evidence[..., :size] for evidence in attempts]
        corrected = [gate.submit(*sample).accepted for sample in samples]
        uncorrected = [Gate(options.level, 1, sign_test).submit(*sample).accepted for sample in samples]
        yield from _rate("copy_accepted", np.any(corrected, axis=0), size)
        yield from _rate("copy_accepted_uncorrected", np.any(uncorrected, axis=0), size)


def gate_errors(course: FinishedArm, options: Options) -> list[Row]:
    last = [
        Contenders(each.replicate, each.deployment.memory, each.deployment.memory, each.confirmation)
        for each in course.learners
    ]
    return [*real_candidates(course, options), *useless_candidates(course.reader, last, options)]
