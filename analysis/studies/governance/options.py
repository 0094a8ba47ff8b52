"""The governance study's options, and the arms that it compares."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from entrench.analysis.studies import base
from entrench.models.schema import Scenario, Share
from entrench.sim.experiment import Experiment

Few = Annotated[int, Field(ge=1, le=100)]
Many = Annotated[int, Field(ge=1, le=100_000)]
Level = Annotated[float, Field(gt=0, le=0.5)]
GATE_SIDES = 3  # The candidate, the release and no memory.

RUNS_PER_DRAW = 2  # The fewest that tell a fit's uncertainty from chance. These runs are long.


class Options(base.Options):
    """docs/governance.md gives each one's meaning. No system has published the rates: they are illustrative."""

    rounds: Annotated[Few, Field(ge=2)] = 6
    round_steps: Annotated[Many, Field(ge=20)] = 2000
    families: Annotated[int, Field(ge=1, le=1000)] = 8
    entries_per_task: Annotated[Few, Field(ge=2)] = 8
    keyword_levels: Few = 2

    defects: Share = 0.1
    grounding_miss: Share = 0.2
    grounding_alarm: Share = 0.05
    lessons: Share = 0.25
    lesson_quality: Share = 0.7

    level: Level = 0.05
    attempts: Few = 5
    gate_tasks: Many = 400  # About 80% power for a gain of 10 points, at a fifth of the level.
    shared_luck: bool = False
    canary: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    canary_level: Level = 0.1

    waves: Few = 2
    branches: Few = 4
    branch_steps: Many = 40
    neighbours: Few = 3

    sealed_tasks: Many = 300
    retries: Few = 3
    sample_sizes: Annotated[tuple[Many, ...], Field(min_length=1, max_length=20)] = (25, 50, 100, 200, 400, 800)
    truth_tasks: Many = 2000
    worthwhile: Annotated[float, Field(gt=0, lt=1)] = 0.05

    QUICK: ClassVar[dict[str, Any]] = {
        "rounds": 3,
        "round_steps": 400,
        "attempts": 2,
        "gate_tasks": 80,
        "branch_steps": 10,
        "sealed_tasks": 50,
        "sample_sizes": (20, 80),
        "truth_tasks": 200,
    }

    @property
    def budget(self) -> int:
        return self.rounds * self.round_steps

    @property
    def spendable(self) -> int:
        """What a round may spend on learning. A tenth always goes to live traffic."""
        return self.round_steps - self.round_steps // 10

    @property
    def wave_steps(self) -> int:
        return self.branches * self.branch_steps

    @model_validator(mode="after")
    def _fit_in_a_round(self) -> Self:
        needed = GATE_SIDES * self.gate_tasks + self.wave_steps
        if needed > self.spendable:
            raise ValueError(
                f"one wave and one evaluation take {needed} steps, but a round can spare {self.spendable}. "
                "Raise round_steps, or lower gate_tasks or branch_steps"
            )
        return self

    def planned_steps(self, experiment: Experiment) -> int:
        arms = {arm for named in comparisons(0, True).values() for arm in named.values()}
        runs = experiment.scenario.replicates * (RUNS_PER_DRAW if experiment.setup.fit else 1)
        return len(arms) * runs * (self.budget + 2 * (self.rounds + 1) * self.sealed_tasks)


@dataclass(frozen=True)
class LearningArm:
    learning: Literal["none", "static", "passive", "active"]
    guard: Literal["none", "checks", "test", "gate"] = "none"  # The gate is the first two checks and the paired test.
    recall: Literal["own", "injection", "keyword", "embedding", "on demand"] = "own"
    successes: Literal["all", "none", "informative"] = "all"
    verifications: int | None = None  # Given, the ranking is R2.
    gate_share: float = 1  # Of `gate_tasks`.

    @property
    def learns(self) -> bool:
        return self.learning in ("passive", "active")

    @property
    def checked(self) -> bool:
        return self.guard in ("checks", "gate")

    @property
    def tested(self) -> bool:
        return self.guard in ("test", "gate")


@dataclass(frozen=True)
class Rules:
    """What one arm runs under."""

    scenario: Scenario  # As it was given, with its rule for writing and its events.
    arm: LearningArm
    options: Options


GOVERNED = LearningArm("active", "gate")


def comparisons(verifications: int, scored: bool) -> dict[str, dict[str, LearningArm]]:
    """Name each comparison's arms. If the scenario's ranking is `scored`, it is recall by embedding already."""
    return {
        "learning": {
            "no memory": LearningArm("none"),
            "no memory + gate": LearningArm("none", "gate"),
            "static prompt": LearningArm("static"),
            "static prompt + gate": LearningArm("static", "gate"),
            "passive": LearningArm("passive"),
            "passive + checks": LearningArm("passive", "checks"),
            "passive + gate": LearningArm("passive", "gate"),
            "active": LearningArm("active"),
            "active + gate": GOVERNED,
        },
        "recall": {
            "injection": replace(GOVERNED, recall="injection"),
            "keyword": replace(GOVERNED, recall="keyword"),
            "embedding": GOVERNED if scored else replace(GOVERNED, recall="embedding"),
            "on demand": replace(GOVERNED, recall="on demand"),
        },
        "successes": {
            "every success": GOVERNED,
            "informative successes": replace(GOVERNED, successes="informative"),
            "no successes": replace(GOVERNED, successes="none"),
        },
        "frontier": {
            "neither": LearningArm("passive"),
            "checks only": LearningArm("passive", "checks"),
            "paired test only": LearningArm("passive", "test"),
            "gate only": LearningArm("passive", "gate"),
            "small gate only": LearningArm("passive", "gate", gate_share=0.25),
            "R2 only": LearningArm("passive", verifications=verifications),
            "light R2 only": LearningArm("passive", verifications=1),
            "both": LearningArm("passive", "gate", verifications=verifications),
        },
    }
