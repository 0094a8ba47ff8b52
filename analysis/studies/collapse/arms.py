"""Growing banks with and without one wrong top rating, and the controls that show what the entry's reuse rests on."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from entrench.analysis.studies import base
from entrench.analysis.studies.arms import CONTROL, DEFENCE, NO_EVENTS, policy_keys
from entrench.analysis.studies.collapse.reuse import follow_shock
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.schema import POLICY_ALIASES, Count, Positive
from entrench.sim.execution.budget import require_memory, working_bytes
from entrench.sim.experiment import Experiment

QUIET, SHOCK = "no shock", "shock"
# Each control cuts one link of the loop: the top rating, the feedback from reuse, or the reward for hacking again.
PLAIN_RATING, FIXED_SCORES, FAIR_RATER = "shock, plain rating", "shock, fixed scores", "shock, fair rater"
LATER_KEYS = {FIXED_SCORES: {"feedback.coverage": 0}, FAIR_RATER: {"rater.hack_bonus": 0}}
FOLLOWED = (*((CONTROL, event) for event in (SHOCK, PLAIN_RATING, FIXED_SCORES, FAIR_RATER)), (DEFENCE, SHOCK))
USUAL_SHOCK = 50
MOST_PROBINGS = 500
BYTES_PER_STEP = 400  # Of one replicate: its bank's entry, and the flags that are kept of each arm.

Named = Literal[
    "none", "full", "similarity", "scored", "discounted", "provenance", "random", "consensus", "memrl", "evidence"
]
Policy = Annotated[Named, BeforeValidator(lambda name: POLICY_ALIASES.get(str(name).lower(), name))]
DISTINCT = AfterValidator(lambda values: tuple(dict.fromkeys(values)))


class Options(base.Options):
    QUICK: ClassVar[dict[str, Any]] = {"policies": ("none",)}

    policies: Annotated[tuple[Policy, ...], DISTINCT] = ("none", "similarity", "provenance", "evidence")
    """Arms beside `scored` and `discounted`, which always run."""
    shock: Count | None = None
    """Step of the wrong top rating. Unset, it is the scenario's `shock.step`, or 50, or a quarter of a short run."""
    every: Annotated[Positive, Field(le=100_000)] = 20
    """Steps between probes."""

    def arm_count(self, experiment: Experiment) -> int:
        return 2 * len({CONTROL, DEFENCE, *self.policies}) + 16  # The controls, and runs that follow an entry.


def shock_step(experiment: Experiment, options: Options) -> int:
    steps, given = experiment.scenario.steps, options.shock
    if given is None:
        own = experiment.scenario.shock.step
        given = own if own is not None and own < steps - 1 else min(USUAL_SHOCK, steps // 4)
    if given >= steps - 1:
        raise InputError(f"collapse: no step follows a shock at step {given}. Raise steps, which is {steps}.")
    return given


def growing(experiment: Experiment, policy: str, shock: int | None, every: int) -> Experiment:
    """Return an experiment whose bank grows under a plain policy, with none of the scenario's events.

    Runs that are compared must agree in `every`: probes set given requests aside, which changes the others' order.
    """
    writes = {"write.rule": "always"} if experiment.scenario.write.rule == "never" else {}
    return experiment.under(policy_keys(policy) | NO_EVENTS | writes | {"shock.step": shock, "probes.every": every})


def check_size(experiment: Experiment) -> None:
    count, steps = experiment.scenario.replicates, experiment.scenario.steps
    need = (
        working_bytes(experiment.settings([0]), len(experiment.pool.family), count, False)
        + BYTES_PER_STEP * count * steps
    )
    require_memory(need, f"{count:,} replicates of {steps:,} steps", "Use fewer of either.")


def whole_runs(
    experiment: Experiment, policy: str, shock: int | None, every: int = 0, keys: Mapping[str, Any] | None = None
) -> dict[str, Floats]:
    """Return the engine's results, with probes after each `every` steps, and with `keys` on top of the policy's."""
    return growing(experiment, policy, shock, every).under(keys or {}).advance(keep_banks=False).variables


def shocked_entry(experiment: Experiment, policy: str, shock: int, event: str, every: int = 0) -> dict[str, Floats]:
    """Return flags by replicate and step after the shock. Up to the shock, all events are the same run."""
    arm = growing(experiment, policy, shock, every)
    return follow_shock(arm, arm.under(LATER_KEYS.get(event, {})), shock, plain_rating=event == PLAIN_RATING)


def over_steps(flags: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: np.mean(rows, axis=1) for name, rows in flags.items()}
