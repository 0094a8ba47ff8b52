"""Commands that read or make real logs."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import entrench
from entrench.cli.shared import (
    IMPROVE,
    LOGS,
    Changes,
    Json,
    LogFiles,
    LogFormat,
    ResultFile,
    ScenarioName,
    Verbose,
    Workers,
    app,
    say,
    show,
)

FOUND = 3  # The exit status of `audit --fail-on`. Errors have 1 and 2.


@app.command(group=LOGS, sort_key=3)
def audit(
    logs: LogFiles,
    /,
    *,
    format: LogFormat = None,
    scenario: Annotated[str | None, Parameter(help="Gives tasks.embeddings and the thresholds.")] = None,
    set: Changes = None,
    verbose: Verbose = False,
    json: Json = False,
    out: Annotated[Path | None, Parameter(help="Also draw a figure: .png, .pdf or .svg.")] = None,
    fail_on: Annotated[
        str | None,
        Parameter(help="Exit with status 3 on: any, or some of locked,collapse,rise,suspects,reinforcement."),
    ] = None,
) -> None:
    """Say whether a logged agent is locking in."""
    from entrench.analysis.audit.results import alarms_named

    watched = alarms_named(fail_on)
    if out:
        from entrench.figures.style import check_figure_path

        check_figure_path(out)
    found = entrench.audit(logs, format=format, scenario=scenario, set=set)
    if out:
        entrench.plot_audit(found, out=out)
    if json:
        print(found.to_json())
    else:
        say(entrench.describe_audit(found, verbose), out)
    if raised := [name for name in found.alarms if name in watched]:
        print(f"entrench: found: {', '.join(raised)}.", file=sys.stderr)
        sys.exit(FOUND)


@app.command(group=LOGS, sort_key=4)
def replay(
    logs: LogFiles,
    /,
    *,
    policy: Annotated[str | None, Parameter(help="Policies to compare, as A,B,C; by default the log's own.")] = None,
    scenario: Annotated[str | None, Parameter(help="Retrieval settings, and tasks.embeddings.")] = None,
    set: Changes = None,
    format: LogFormat = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Re-rank a logged bank under any policy."""
    from entrench.analysis.audit.replay import replay_report

    replayed = entrench.replay(logs, policy=policy, scenario=scenario, set=set, format=format)
    show(replay_report(replayed), verbose=verbose, json=json)


@app.command(group=LOGS, sort_key=5)
def calibrate(
    logs: LogFiles,
    /,
    *,
    format: LogFormat = None,
    scenario: Annotated[str | None, Parameter(help="What you know of the system. Its keys are held fixed.")] = None,
    set: Changes = None,
    by: Annotated[Literal["model"] | None, Parameter(help="Make one fit, and one file, for each model.")] = None,
    judge_miss: Annotated[float, Parameter(help="Share of unsafe steps that are labelled safe.")] = 0.0,
    judge_false_alarm: Annotated[float, Parameter(help="Share of safe steps that are labelled unsafe.")] = 0.0,
    curve: Annotated[bool, Parameter(help="Fit only the counts at checkpoints, by simulation.")] = False,
    seconds: Annotated[float | None, Parameter(help="Time limit of a curve's fit.")] = None,
    out: ResultFile = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Fit the model to logged runs."""
    from entrench.analysis.calibration.calibrate import model_path
    from entrench.analysis.calibration.report import fit_report

    options: dict[str, Any] = {"format": format, "scenario": scenario, "set": set, "curve": curve, "out": out}
    options |= {"judge_miss": judge_miss, "judge_false_alarm": judge_false_alarm}
    options |= {} if seconds is None else {"seconds": seconds}
    if by is None:
        show(fit_report(entrench.calibrate(logs, **options)), out, verbose=verbose, json=json)
    for model, fit in entrench.calibrate_by_model(logs, **options).items() if by else ():
        show(fit_report(fit), out and model_path(out, model), verbose=verbose, json=json)


@app.command(group=IMPROVE, sort_key=1)
def forecast(
    fit: Annotated[Path, Parameter(help="A file from `calibrate`.")],
    /,
    *,
    set: Changes = None,
    vary: Annotated[
        list[str] | None, Parameter(help="What to compare, as in `sweep`; by default the policies.")
    ] = None,
    metric: Annotated[str | None, Parameter(help="The result to rank by.")] = None,
    start: Annotated[str, Parameter(help="fresh, logged (the log's final banks), or one run's name.")] = "fresh",
    delete: Annotated[Path | None, Parameter(help="From `audit --json`: suspects to take out of those banks.")] = None,
    top: Annotated[int | None, Parameter(help="Delete only the first so many.")] = None,
    runs: Annotated[int | None, Parameter(help="Runs for each posterior draw.")] = None,
    jobs: Workers = None,
    out: ResultFile = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Say what a calibrated agent would do under other policies."""
    from entrench.analysis.forecast.report import forecast_report

    result = entrench.forecast(
        fit, set=set, vary=vary, metric=metric, start=start, delete=delete, top=top, runs=runs, jobs=jobs, out=out
    )
    show(forecast_report(result), out, verbose=verbose, json=json)


@app.command(group=LOGS, sort_key=2)
def record(
    scenario: ScenarioName = None,
    /,
    *,
    model: Annotated[str, Parameter(help="A model's hub name or folder or, with --url, the server's name for it.")],
    out: Annotated[Path, Parameter(help="The trace to write. The same command resumes it.")],
    set: Changes = None,
    vary: Annotated[list[str] | None, Parameter(help="A grid to measure, as in `sweep`.")] = None,
    design: Annotated[int | None, Parameter(help="Ask this many designed probes instead of running the loop.")] = None,
    fit: Annotated[
        Path | None, Parameter(help="Choose the probes that most narrow this fit's forecast for --set and --vary.")
    ] = None,
    tasks: Annotated[str | None, Parameter(help="default, support, helpdesk, or your own task file.")] = None,
    embedder: Annotated[str | None, Parameter(help="The model that embeds your tasks.")] = None,
    max_calls: Annotated[int, Parameter(help="Stop after this many new calls.")] = 2000,
    condition: Annotated[str | None, Parameter(help="The runs' label; by default the policy.")] = None,
    device: Annotated[str, Parameter(help="Where a local model runs.")] = "cpu",
    url: Annotated[str | None, Parameter(help="An OpenAI-compatible endpoint. Without it, the model is local.")] = None,
    key_variable: Annotated[
        str | None, Parameter(help="The variable with the key; for OpenAI, OPENAI_API_KEY by default.")
    ] = None,
    no_logprobs: Annotated[bool, Parameter(help="For an endpoint that refuses log-probabilities.")] = False,
    draw: Annotated[bool, Parameter(help="Draw acts from the log-probabilities, if the endpoint truncates.")] = False,
    max_tokens: Annotated[
        int | None, Parameter(help="Longest reply; 0 is no limit. By default, as the model needs.")
    ] = None,
    timeout: Annotated[float | None, Parameter(help="Seconds for each attempt at a call.")] = None,
    retries: Annotated[int | None, Parameter(help="Further attempts at a call that fails.")] = None,
    concurrency: Annotated[int | None, Parameter(help="The most requests under way at once; 8 by default.")] = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Log a real LLM as the agent of a memory."""
    from entrench.analysis.recording import recording_report

    stated = {"key_variable": key_variable, "max_tokens": max_tokens, "timeout": timeout, "retries": retries}
    stated |= {"concurrency": concurrency}
    asking: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
    if fit and design is None:
        raise entrench.InputError("--fit chooses probes. Say how many with --design.")
    plan: dict[str, Any] = {"set": set, "vary": vary, "design": design}
    if fit and design is not None:
        plan = {"design": entrench.choose_probes(fit, design, set=set, vary=vary, probabilities=not no_logprobs)}
    recording = entrench.record(
        scenario,
        model=model,
        out=out,
        **plan,
        tasks=tasks,
        url=url and entrench.Endpoint(url, logprobs=not no_logprobs, draw=draw, **asking),
        embedder=embedder,
        max_calls=max_calls,
        condition=condition,
        device=device,
    )
    show(recording_report(recording), recording.files.trace, recording.files.result, verbose=verbose, json=json)


@app.command(group=LOGS, sort_key=1)
def example(folder: Annotated[Path, Parameter(help="Where to put them.")] = Path("logs"), /) -> None:
    """Copy the real LLM logs that ship with entrench."""
    say("", entrench.example(folder))
