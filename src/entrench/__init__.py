"""entrench: a simulator of memory lock-in in LLM agents.

The public names load on first use, so that importing the package and `entrench --help` stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from entrench.analysis.audit.audit import audit as audit
    from entrench.analysis.audit.replay import describe_replay as describe_replay
    from entrench.analysis.audit.replay import replay as replay
    from entrench.analysis.audit.report import describe_audit as describe_audit
    from entrench.analysis.calibration.calibrate import calibrate as calibrate
    from entrench.analysis.calibration.calibrate import calibrate_by_model as calibrate_by_model
    from entrench.analysis.calibration.report import describe_fit as describe_fit
    from entrench.analysis.forecast.forecast import forecast as forecast
    from entrench.analysis.forecast.report import describe_forecast as describe_forecast
    from entrench.analysis.forecast_spread import uncertainty as uncertainty
    from entrench.analysis.phases.adaptive import boundary as boundary
    from entrench.analysis.phases.classify import phases as phases
    from entrench.analysis.phases.report import describe_boundary as describe_boundary
    from entrench.analysis.phases.report import describe_phases as describe_phases
    from entrench.analysis.phases.report import describe_sensitivity as describe_sensitivity
    from entrench.analysis.phases.sobol import sensitivity as sensitivity
    from entrench.analysis.stats.intervals import estimate as estimate
    from entrench.analysis.studies.stored import Study as Study
    from entrench.analysis.studies.study import describe_study as describe_study
    from entrench.analysis.studies.study import study as study
    from entrench.analysis.summary import describe_result as describe_result
    from entrench.analysis.theory.predict import theory as theory
    from entrench.analysis.theory.report import describe_theory as describe_theory
    from entrench.analysis.tuning.report import describe_tuning as describe_tuning
    from entrench.analysis.tuning.tune import tune as tune
    from entrench.examples import example as example
    from entrench.figures.audit import plot_audit as plot_audit
    from entrench.figures.paper.make import paper as paper
    from entrench.figures.plots import plot as plot
    from entrench.figures.studies import plot_study as plot_study
    from entrench.figures.tuning import plot_tuning as plot_tuning
    from entrench.models.errors import InputError as InputError
    from entrench.models.scenario import load_scenario as load_scenario
    from entrench.models.scenario import presets as presets
    from entrench.models.schema import Scenario as Scenario
    from entrench.sim.fit import Fit as Fit
    from entrench.sim.live.memory.memory import Memory as Memory
    from entrench.sim.recording.backends.http import Endpoint as Endpoint
    from entrench.sim.recording.record import record as record
    from entrench.sim.recording.summary import describe_recording as describe_recording
    from entrench.sim.storage import provenance as provenance
    from entrench.sim.sweep.results import load as load
    from entrench.sim.sweep.run import run as run
    from entrench.sim.sweep.run import sweep as sweep
    from entrench.sim.trace_reader import read_traces as read_traces
    from entrench.sim.traces.recorder import Recorder as Recorder
    from entrench.sim.traces.trace import Trace as Trace

_HOMES = {
    "Endpoint": "sim.recording.backends.http",
    "Fit": "sim.fit",
    "InputError": "models.errors",
    "Memory": "sim.live.memory.memory",
    "Recorder": "sim.traces.recorder",
    "Scenario": "models.schema",
    "Study": "analysis.studies.stored",
    "Trace": "sim.traces.trace",
    "audit": "analysis.audit.audit",
    "boundary": "analysis.phases.adaptive",
    "calibrate": "analysis.calibration.calibrate",
    "calibrate_by_model": "analysis.calibration.calibrate",
    "describe_audit": "analysis.audit.report",
    "describe_boundary": "analysis.phases.report",
    "describe_fit": "analysis.calibration.report",
    "describe_forecast": "analysis.forecast.report",
    "describe_phases": "analysis.phases.report",
    "describe_recording": "sim.recording.summary",
    "describe_replay": "analysis.audit.replay",
    "describe_result": "analysis.summary",
    "describe_sensitivity": "analysis.phases.report",
    "describe_study": "analysis.studies.study",
    "describe_theory": "analysis.theory.report",
    "describe_tuning": "analysis.tuning.report",
    "estimate": "analysis.stats.intervals",
    "example": "examples",
    "forecast": "analysis.forecast.forecast",
    "load": "sim.sweep.results",
    "load_scenario": "models.scenario",
    "phases": "analysis.phases.classify",
    "paper": "figures.paper.make",
    "plot": "figures.plots",
    "plot_audit": "figures.audit",
    "plot_study": "figures.studies",
    "plot_tuning": "figures.tuning",
    "presets": "models.scenario",
    "provenance": "sim.storage",
    "read_traces": "sim.trace_reader",
    "record": "sim.recording.record",
    "replay": "analysis.audit.replay",
    "run": "sim.sweep.run",
    "sensitivity": "analysis.phases.sobol",
    "study": "analysis.studies.study",
    "sweep": "sim.sweep.run",
    "theory": "analysis.theory.predict",
    "tune": "analysis.tuning.tune",
    "uncertainty": "analysis.forecast_spread",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'entrench' has no attribute {name!r}")
    return getattr(import_module(f"entrench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
