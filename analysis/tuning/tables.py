"""What `tune` returns, and how its tables are made from the trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.forecast_spread import over_draws
from entrench.analysis.protocols.controls import CONTROLS
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.tuning.search import frontier_of
from entrench.analysis.tuning.space import AS_GIVEN, Candidate, as_text
from entrench.analysis.tuning.trials import Trials

GIVEN, NONE, R2 = "as given", "no memory", "R2 at its best dose"
LAST, BEST, SELECTED = "last", "validation-best", "selected"
ENDS = "", "_low", "_high"  # Of the three columns of an estimate.


@dataclass(frozen=True)
class Tuning:
    """Each estimate X in the tables has its 95% interval in X_low and X_high.

    `gain` is the improvement in the metric over the scenario as given, and `success_change` the change in success.
    """

    selected: dict[str, Any]  # The keys to change. Empty if no candidate passed the gate.
    frontier: pd.DataFrame  # Every candidate on the development families, and the finalists on the validation ones.
    sealed: pd.DataFrame  # By role, and then the selected settings under each control.
    notes: list[str]
    provenance: dict[str, Any]
    files: Sequence[Path] = ()  # With `out`: the scenario, the frontier and the report.


def _columns(name: str, estimates: Iterable[Estimate[float]]) -> pd.DataFrame:
    return pd.DataFrame(list(map(tuple, estimates)), columns=[name + end for end in ENDS])


def _against(
    trials: Trials, candidates: Sequence[Candidate], other: Candidate, suffix: str = "", widen: bool = True
) -> pd.DataFrame:
    runs, base, sign = [trials.runs(one) for one in candidates], trials.runs(other), trials.goal.sign
    mean = partial(over_draws, runs=trials.rounds, signed=True, widen=widen)
    table = _columns(f"gain{suffix}", [mean(sign * (own.metric - base.metric), scale=trials.scale) for own in runs])
    if trials.goal.cost is not None:
        table = table.join(_columns(f"success_change{suffix}", [mean(own.success - base.success) for own in runs]))
    table.loc[[one == other for one in candidates]] = 0.0  # Nothing differs from itself, so nothing is in doubt.
    return table


def _measured(trials: Trials, candidates: Sequence[Candidate]) -> pd.DataFrame:
    runs, mean = [trials.runs(one) for one in candidates], partial(over_draws, runs=trials.rounds)
    results = {trials.goal.metric: [mean(own.metric, scale=trials.scale) for own in runs]}
    if trials.goal.cost is not None:
        results.setdefault("success_rate", [mean(own.success) for own in runs])
    results.setdefault("first_use_share", [mean(own.first_use) for own in runs])
    table = pd.DataFrame({"settings": list(map(as_text, candidates))})
    return pd.concat([table, *starmap(_columns, results.items()), _against(trials, candidates, AS_GIVEN)], axis=1)


def controls_table(selected: Candidate, sealed: Trials) -> pd.DataFrame:
    """Return the sealed test of the selected settings under each control."""
    candidates = [tuple((dict(selected) | keys).items()) for keys in CONTROLS.values()]
    return _measured(sealed, candidates).set_axis(pd.Index(list(CONTROLS), name="role"))


def frontier_table(part: str, trials: Trials, candidates: Sequence[Candidate]) -> pd.DataFrame:
    frontier, table = frontier_of(trials, candidates), _measured(trials, candidates)
    table.insert(0, "part", part)
    table.insert(1, "on_frontier", [one in frontier for one in candidates])
    return table.join(pd.DataFrame(list(map(dict, candidates)), index=table.index))


def _excess(name: str, claimed: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """Return the difference of two independent gains, whose margins add in squares."""
    excess = claimed["gain"] - found["gain"]
    below = np.hypot(claimed["gain"] - claimed["gain_low"], found["gain_high"] - found["gain"])
    above = np.hypot(claimed["gain_high"] - claimed["gain"], found["gain"] - found["gain_low"])
    return pd.DataFrame({name: excess, f"{name}_low": excess - below, f"{name}_high": excess + above})


def sealed_table(
    roles: Mapping[str, Candidate], sealed: Trials, validation: Trials, again: Trials, whole: Trials
) -> pd.DataFrame:
    """`again` has the validation families on fresh draws, which tells luck from a difference between families.

    `whole` has all families in one stream, as they will be in use.
    """
    candidates = list(roles.values())
    table = _measured(sealed, candidates)
    claimed, repeated = (_against(trials, candidates, AS_GIVEN) for trials in (validation, again))
    parts = [
        _against(sealed, candidates, roles[R2], "_over_r2"),
        claimed.add_prefix("validation_"),
        _excess("overstated", claimed, _against(sealed, candidates, AS_GIVEN, widen=False)),
        _excess("overstated_by_luck", claimed, repeated),
        _measured(whole, candidates).drop(columns="settings").add_prefix("whole_"),
    ]
    return pd.concat([table, *parts], axis=1).set_axis(pd.Index(list(roles), name="role"))
