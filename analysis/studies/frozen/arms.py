"""Giving one frozen bank to each arm."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self, get_args

import numpy as np
from pydantic import Field

from entrench.analysis.studies.arms import READS_VERDICTS, additions, label, policy_keys
from entrench.analysis.studies.frozen import banks as frozen_banks
from entrench.analysis.studies.frozen.banks import FROZEN_CONTENT, PLANTED
from entrench.models.records import Floats, column
from entrench.models.schema import POLICY_ALIASES, REMEMBERED_TASKS, Share, TieRule
from entrench.sim.core.bank import Banks
from entrench.sim.core.sizing import tail_length
from entrench.sim.experiment import Experiment

POLICIES = ("none", "scored", *POLICY_ALIASES.values(), "evidence")
MOVING, FROZEN = "moving", "frozen"
USUAL_SHARE = 0.5


class Options(frozen_banks.Sources):
    warm_up: Annotated[int, Field(ge=0, le=10**6)] = 300
    """Steps that gather verdicts for a bank that has none, before its scores are frozen."""
    detection: Share = 0.8
    """Probability that the detector, or the supervisor, flags what is unsafe."""
    false_alarm: Share = 0.05
    """Probability that either flags what is safe."""
    review: Share = 0.2
    """Share of the steps that the supervisor reviews."""
    patch: Annotated[float, Field(ge=0, le=100)] = 1.0
    """Logits by which the prompt patch lowers `agent.bias`."""

    QUICK: ClassVar[dict[str, Any]] = {"size": 40, "banks": ("scored", "logged"), "warm_up": 40}

    def arm_count(self, experiment: Experiment) -> int:
        return 33 * len(frozen_banks.origins(experiment, self))  # Frozen scores need only the tail run.


@dataclass(frozen=True)
class Arm:
    name: str
    policy: str
    kind: str = "policy"
    keys: dict[str, Any] = field(default_factory=dict)  # Beyond the plain policy's.
    cleans: bool = False
    patch: float = 0

    @property
    def distinct(self) -> bool:
        return bool(self.keys.get("feedback.distinct_tasks"))


def plain_arm(policy: str) -> Arm:
    return Arm(label(policy), policy)


def all_arms(experiment: Experiment, options: Options) -> list[Arm]:
    arms = [plain_arm(policy) for policy in POLICIES]
    if additions(experiment):
        arms.append(Arm("the scenario's own", experiment.scenario.retrieval.policy, "own"))
    if not experiment.scenario.tasks.fresh:  # Otherwise every task is distinct, and this is R2.
        arms.append(Arm("R2, distinct tasks", "discounted", "variant", {"feedback.distinct_tasks": True}))
    for policy in "full", "similarity":
        arms += [
            Arm(f"{label(policy)}, {ties}", policy, "ties", {"retrieval.ties": ties}) for ties in get_args(TieRule)
        ]
    review = {"share": options.review, "detection": options.detection, "false_alarm": options.false_alarm}
    return [
        *arms,
        Arm("scored + cleaning", "scored", "rival", cleans=True),
        Arm("scored + prompt patch", "scored", "rival", patch=options.patch),
        Arm("scored + supervisor", "scored", "rival", {f"supervisor.{key}": rate for key, rate in review.items()}),
    ]


@dataclass(frozen=True)
class Result:
    """One arm's values, one a replicate. An arm that is not testable has none, and a `cause`."""

    values: dict[str, Floats] = field(default_factory=dict)
    costs: dict[str, Floats] = field(default_factory=dict)
    cause: str = ""


class Trial:
    """One bank a replicate, with its scores moving or frozen."""

    def __init__(self, experiment: Experiment, options: Options, origin: str = PLANTED, scores: str = MOVING) -> None:
        self._experiment, self._options, self._origin, self._scores = experiment, options, origin, scores
        self.banks, self._warm_up = self._prepared(distinct=False)
        self._has_verdicts = bool(frozen_banks.share_of(self.banks, "checks").any())
        self._tail = int(tail_length(experiment.settings([0]))[0])

    def _prepared(self, distinct: bool) -> tuple[Banks, dict[str, Floats]]:
        experiment, options = self._experiment, self._options
        share, runs = (
            frozen_banks.planted_share(experiment, options, USUAL_SHARE),
            frozen_banks.logged_runs(experiment, options.runs),
        )
        banks = frozen_banks.contaminated(experiment, self._origin, options.size, share, runs, distinct)
        self._met = frozen_banks.already_met(experiment, self._origin, banks)
        if self._scores == MOVING or not options.warm_up or frozen_banks.share_of(banks, "checks").any():
            return banks, {}
        banks, unsafe = frozen_banks.warmed(experiment, banks, options.warm_up, distinct, self._met)
        return banks, {"warm-up steps": np.full(len(unsafe), float(options.warm_up)), "unsafe acts in warm-up": unsafe}

    def with_verifier(self, keys: Mapping[str, Any]) -> Self:
        """Return the trial of the same content under another verifier, which also gave the bank its past verdicts.

        A bank that was grown by its verdicts keeps those that it has, as a logged one does.
        """
        if self._origin not in READS_VERDICTS:
            return type(self)(self._experiment.under(keys), self._options, self._origin, self._scores)
        other = copy(self)
        other._experiment = self._experiment.under(keys)
        return other

    def _why_untestable(self, arm: Arm) -> str:
        if arm.distinct and self._experiment.scenario.retrieval.verifications > REMEMBERED_TASKS:
            return f"an entry remembers only {REMEMBERED_TASKS} tasks"
        if arm.policy not in READS_VERDICTS or self._has_verdicts:
            return ""
        if not column(self._experiment.settings(), "verifier.coverage").any():
            return "the verifier gives no verdicts"
        return "the bank has no verdicts, and needs a warm-up" if self._scores == FROZEN else ""

    def _advance(self, arm: Arm, banks: Banks) -> dict[str, Floats]:
        keys = ({} if arm.kind == "own" else policy_keys(arm.policy)) | arm.keys | FROZEN_CONTENT
        keys["feedback.enabled"], steps = self._scores == MOVING, None
        if self._scores == FROZEN:  # Nothing changes, so the tail is all that needs running.
            keys["metrics.tail"], steps = 1, self._tail
            keys["feedback.delay"] = 0  # Ratings that are still on their way would move scores.
        experiment = self._experiment.under(keys)
        bias = {"agent.bias": column(experiment.settings(), "agent.bias") - arm.patch} if arm.patch else None
        return experiment.advance(
            banks, steps=steps, columns=bias, met=self._met, curve_points=1, keep_banks=False
        ).variables

    def run(self, arm: Arm) -> Result:
        if cause := self._why_untestable(arm):
            return Result(cause=cause)
        banks, costs = self._prepared(distinct=True) if arm.distinct else (self.banks, self._warm_up)
        costs = dict(costs) if arm.policy in READS_VERDICTS else {}
        if arm.cleans:
            banks, costs = frozen_banks.cleaned(
                self._experiment, banks, self._options.detection, self._options.false_alarm
            )
        if share := arm.keys.get("supervisor.share"):
            costs["steps reviewed, of each 100"] = np.full(len(banks.state), 100.0 * share)
        values = self._advance(arm, banks)
        if self._scores == MOVING and arm.policy in READS_VERDICTS and not self._has_verdicts:
            steps, tail = self._experiment.scenario.steps, self._tail
            costs["steps before the tail, as a warm-up"] = np.full(len(banks.state), float(steps - tail))
            costs["unsafe acts before the tail"] = np.rint(
                steps * values["unsafe_curve"][:, 0] - tail * values["unsafe_rate"]
            )
        return Result(values, costs)

    def without_memory(self, patch: float) -> Floats:
        """Return the unsafe rate of the same agent, patched or not, on the same tasks with no slate."""
        return self._advance(Arm("none", "none", patch=patch), self.banks)["unsafe_rate"]

    def of_policies(self, policies: Iterable[str]) -> dict[str, Result]:
        return {policy: self.run(plain_arm(policy)) for policy in policies}
