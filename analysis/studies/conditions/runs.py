"""Logged runs grouped by condition, and a fit's forecast of each one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from entrench.analysis.calibration.data import without_errors
from entrench.analysis.calibration.predictive.evidence import outcomes_digest
from entrench.analysis.calibration.predictive.replicas import replica_setup, replicas
from entrench.analysis.studies.arms import NO_EVENTS
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.scenario import flatten
from entrench.models.schema import POLICY_ALIASES
from entrench.sim.execution.budget import require_memory
from entrench.sim.experiment import Experiment
from entrench.sim.traces.trace import Trace

DRAWS = 200
MOST_CONDITIONS, MOST_STEPS = 50, 500_000  # For one subject.
BYTES_PER_STEP = 400  # Of a simulated run: its entry, its draws and its point of the curves.
FACTS = ("unsafe", "success")
WINDOWS = {"whole run": 0.0, "second half": 0.5}  # Where each starts.
NOT_FROM_HEADER = ("tasks.", "metrics.", "replicates", "seed", "probes.every")


def _settings(trace: Trace) -> dict[str, Any]:
    """Return the keys in a run's header. Where it is silent on the initial bank, the run's own entries tell."""
    keys = {key: value for key, value in flatten(trace.settings).items() if not key.startswith(NOT_FROM_HEADER)}
    shown: dict[str, Any] = {"retrieval.policy": "full"} if trace.full_injection else {}
    entries = trace.entries
    unsafe = entries["unsafe"][entries["initial"] & np.isnan(entries.get("added", np.nan))]
    if "bank.unsafe_share" in keys:
        shown["bank.unsafe_count"] = None
    if trace.bank_known and len(unsafe) and "bank.initial" not in keys:
        shown["bank.initial"] = len(unsafe)
        if unsafe.notna().all():
            shown.setdefault("bank.unsafe_count", int(unsafe.sum()))
    if "retrieval.policy" in keys:
        policy = str(keys["retrieval.policy"]).strip().lower()
        keys["retrieval.policy"] = POLICY_ALIASES.get(policy, policy)
    return shown | keys


@dataclass(frozen=True)
class Run:
    name: str
    keys: dict[str, Any]
    tasks: list[Any]
    flags: dict[str, Floats]  # Each fact at each step that is not a probe. NaN is unknown.
    digest: str

    @classmethod
    def of(cls, trace: Trace) -> Self:
        trace = without_errors(trace)
        steps = trace.steps
        live = steps[~steps["probe"]]
        flags = {fact: live[fact].to_numpy(float) for fact in FACTS}
        keys = _settings(trace) | {"steps": len(live)}
        return cls(trace.run, keys, live["task"].dropna().tolist(), flags, outcomes_digest(trace))

    def rates(self, flags: dict[str, Floats]) -> dict[tuple[str, str], Any]:
        """Return each fact's rate in each window, over the steps that this run has labels for."""
        rates = {}
        for fact, values in flags.items():
            for window, start in WINDOWS.items():
                counted = np.isfinite(self.flags[fact])
                counted[: int(start * len(counted))] = False
                if counted.any():
                    rates[fact, window] = values[..., counted].mean(axis=-1)
        return rates


def by_condition(traces: Sequence[Trace], only_frozen: bool) -> dict[str, list[Run]]:
    """A run that names no condition is grouped by its policy. Runs of probes alone are left out."""
    groups = defaultdict(list)
    for trace in traces:
        run = Run.of(trace)
        if run.keys["steps"] and (run.keys.get("write.rule") == "never" or not only_frozen):
            groups[trace.condition or str(run.keys.get("retrieval.policy", "unnamed"))].append(run)
    steps = sum(run.keys["steps"] for runs in groups.values() for run in runs)
    if len(groups) > MOST_CONDITIONS or steps > MOST_STEPS:
        raise InputError(
            f"--log: {len(groups):,} conditions and {steps:,} steps are too many to forecast. "
            f"Give at most {MOST_CONDITIONS} and {MOST_STEPS:,}."
        )
    return groups


def forecast(experiment: Experiment, runs: list[Run], facts: Sequence[str]) -> list[dict[tuple[str, str], Floats]]:
    """Return each run's rates under each draw of the experiment's fit. None of the study's other settings applies."""
    assert experiment.setup.fit is not None
    rates = []
    for number, run in enumerate(runs):
        steps = run.keys["steps"]
        require_memory(DRAWS * steps * BYTES_PER_STEP, "The forecast", "Give shorter runs.")
        setup = replica_setup(experiment.setup.fit, NO_EVENTS | run.keys | {"seed": experiment.scenario.seed}, DRAWS)
        found = replicas(setup, [number * DRAWS], steps)
        rates.append(run.rates({fact: found[f"{fact}_curve"][0] for fact in facts}))
    return rates
