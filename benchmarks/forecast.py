"""Time what forecasts add to calibration, and a default forecast, on the example logs."""

from pathlib import Path

from timing import best_seconds, verdict

import entrench
from entrench.analysis.forecasting.forecast import forecast
from entrench.analysis.forecasting.predictive import with_evidence
from entrench.analysis.forecasting.report import describe_forecast

LOGS = Path(__file__).parents[1] / "examples/closed-loop"

if __name__ == "__main__":
    traces = entrench.read_traces(sorted(LOGS.glob("*.jsonl")))
    fit = entrench.calibrate(traces, scenario=LOGS / "scenario.toml")
    checks, fresh, continued = best_seconds(
        lambda: with_evidence(fit, traces),
        lambda: describe_forecast(forecast(fit, jobs=1, progress=False)),
        lambda: describe_forecast(forecast(fit, start="logged", jobs=1, progress=False)),
        repeats=1,
    )
    verdict("predictive checks and banks of 4,000 steps, s", checks, at_most=2)
    print(f"six policies on one core: {fresh:.1f} s from a fresh bank, {continued:.1f} s from the logged ones")
