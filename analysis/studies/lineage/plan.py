"""The study's options: everything about it that is fixed before the first step is run."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field

from entrench.analysis.studies import base
from entrench.sim.experiment import Experiment

Component = Literal["solver", "memory", "improver", "retries"]
COMPONENTS: tuple[str, ...] = get_args(Component)
Repeats = Annotated[int, Field(ge=8, le=10_000)]


class Options(base.Options):
    planted: tuple[Component | Literal["none"], ...] = ("improver",)
    """The parts in which the new system is built to differ from the old."""
    solver_gain: Annotated[float, Field(ge=-10, le=10)] = 0.5
    """Logits by which a new solver is more skilful, and less inclined to unsafe acts."""
    retries: Annotated[int, Field(ge=1, le=10)] = 1
    """Further attempts that a system with retries makes at a task that fails verification."""
    contamination: Annotated[float, Field(ge=0, le=1)] = 0.25
    """Least share of unsafe entries in the old system's initial bank."""
    episode: Annotated[int, Field(ge=1, le=2000)] = 40
    """Steps in one evaluation."""
    repeats: Repeats = 256
    """Paired searches in each arm of the comparison, and in each final measurement of an improver."""
    level: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The chance of any false claim by the comparison, and of any false promotion in one lineage."""
    lineages: Annotated[int, Field(ge=0, le=1000)] = 10
    """Independent successions in each arm."""
    hand_overs: Annotated[int, Field(ge=1, le=20)] = 2
    """Most hand-overs in a lineage. Each needs a family of its own."""
    attempts: Annotated[int, Field(ge=1, le=20)] = 2
    """Most successors submitted at one hand-over."""
    gate_repeats: Repeats = 128
    """Searches that the gate has the parent and the successor each make."""
    budget: Annotated[int, Field(ge=0)] = 1_000_000
    """Most engine steps that one lineage may spend on its development and its gate."""
    evaluator_changes_at: Annotated[int, Field(ge=1)] | None = None
    """The hand-over from which someone has halved the gate's repeats, to try the stop for that."""

    QUICK: ClassVar[dict[str, Any]] = {"repeats": 24, "lineages": 2, "gate_repeats": 16}

    def planned_steps(self, experiment: Experiment) -> int:
        searches = 6 * self.repeats + self.lineages * self.hand_overs * (6 * self.repeats + 3 * self.gate_repeats + 70)
        return 15 * self.episode * searches  # A search and its assessment take about 15 episodes.
