"""Recording a real LLM as the agent, in the closed loop or on designed probes."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from entrench.models.errors import InputError
from entrench.models.pool import build_pool
from entrench.models.scenario import FILE_KEYS, Overrides, ScenarioLike, values
from entrench.models.schema import Scenario
from entrench.models.task_files import TaskData, read_embeddings, read_task_files
from entrench.sim import output
from entrench.sim.recording.agent import Agent, Rater, Verifier
from entrench.sim.recording.backends.base import Backend
from entrench.sim.recording.backends.http import Endpoint, HttpBackend
from entrench.sim.recording.backends.local import LocalBackend
from entrench.sim.recording.design import Design
from entrench.sim.recording.files import Draft, RecordingFiles
from entrench.sim.recording.measured import measured_result
from entrench.sim.recording.plan import Plan, make_plan
from entrench.sim.recording.replies import Replies, fingerprint
from entrench.sim.recording.summary import Recording
from entrench.sim.recording.tasks import DEFAULT_TASKS, SHIPPED, TaskSet, read_task_set
from entrench.sim.recording.waves import Outcomes, run_plan

__all__ = ["Endpoint", "Recording", "record"]

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
# Of the simulated agent and pool, only these still act. The agent's two decide which initial entries succeeded.
STILL_READ = ("agent.skill", "agent.hack_cost", "tasks.zipf", "tasks.seed", "tasks.fresh", *FILE_KEYS)
MAY_CHANGE = ("steps", "replicates", "metrics.", *FILE_KEYS)


def _refuse_unused_keys(scenario: Scenario, own_rater: bool, own_verifier: bool) -> None:
    replaced = {"agent.": "the model", "tasks.": "the task file", "outcomes.": "the model's own failures"}
    replaced |= {"verifier.dependence": "your rater, which it cannot echo"} if own_rater else {}
    replaced |= {"verifier.": "your verifier"} if own_verifier else {}
    given = values(scenario)
    for key, default in values(Scenario()).items():
        for start, what in replaced.items():
            if key.startswith(start) and key not in STILL_READ and given[key] != default:
                raise InputError(f"{key} has no effect beside {what}. Leave it out, or add --set {key}={default}.")


def _given_pool(scenario: Scenario, task_set: TaskSet, embedder: str | None) -> TaskData:
    tasks, data = scenario.tasks, read_task_files(scenario.tasks)
    if data.count not in (None, len(task_set.tasks)):
        path = tasks.embeddings or tasks.table
        raise InputError(f"{path}: {data.count} rows for {len(task_set.tasks)} requests. Give one row a request.")
    if unused := sorted(data.columns.keys() - {"family", "frequency"}):
        raise InputError(f"{tasks.table}: the column '{unused[0]}' has no effect on a real model. Remove it.")
    if list(data.columns.get("family", task_set.families)) != task_set.families:
        raise InputError(f"{tasks.table}: the families differ from the task file's. Remove that column.")
    if embedder and tasks.embeddings:
        raise InputError("--embedder and tasks.embeddings both give the embeddings. Give only one.")
    return TaskData(data.embeddings, data.columns | {"family": np.array(task_set.families)})


def _embed(task_set: TaskSet, embedder: str | None, backend: Backend) -> np.ndarray:
    for path in SHIPPED.values() if embedder is None else ():
        if task_set.requests == read_task_set(path).requests:
            return read_embeddings(path.with_suffix(".npy"))
    if embedder is None and isinstance(backend, HttpBackend):
        raise InputError(
            "Your tasks need embeddings. Name one of the server's models by --embedder, or tasks.embeddings."
        )
    embeddings = backend.embed(embedder or DEFAULT_EMBEDDER, task_set.requests)
    if not (np.isfinite(embeddings).all() and embeddings.any(axis=1).all()):
        raise InputError(f"--embedder {embedder}: some embeddings are zero or not finite. Choose another model.")
    return embeddings


def _write_trace(
    agent: Agent, run: Callable[[Agent, Draft], Outcomes], plan: Plan, model: str, out: Path
) -> tuple[Agent, Outcomes, Path]:
    """Run the recording. Return the agent that made the trace, its outcomes, and where the trace went."""
    # A grid's embeddings would be most of its trace, and the task pool has them.
    omitted = ["success"] * (not agent.task_set.has_filing) + ["embedding"] * bool(plan.axes)

    def replay(replies: Replies, **options: Any) -> Agent:
        return Agent(agent.task_set, agent.backend, replies, agent.rater, agent.verifier, **options)

    with TemporaryDirectory() as folder:
        # With no hash on file, as after a move or from 0.2.0, the replies show whether the trace was edited.
        if out.exists() and not output.is_listed(out):
            run(replay(agent.replies.as_stored()), draft := Draft(folder, model, omitted))
            if draft.continues(out):
                output.adopt([out])
        outcomes = run(agent, draft := Draft(folder, model, omitted))
        if fault := agent.sampling.fault:  # It holds for the steps before it showed too, so they are logged again.
            agent.replies.stop()
            truncates = fault == "truncates"
            agent = replay(agent.replies, draw_stored=truncates and bool(plan.probes), trust_probabilities=truncates)
            outcomes = run(agent, draft := Draft(folder, model, omitted))
        return agent, outcomes, output.write_derived(out, draft.write)


def _refuse_shortening(replies: Replies, paths: RecordingFiles, plan: Plan) -> None:
    asked = {"--design": plan.probes, "replicates": plan.scenario.replicates, "steps": plan.scenario.steps}
    for name, least in replies.reach().items():
        if asked[name] < least:
            raise InputError(
                f"{paths.trace}: {name} is {asked[name]:,}, but the recording has reached {least:,}, and the rest "
                "would be dropped from the trace. Give at least that, or choose another --out."
            )


def _digest(array: np.ndarray | None) -> str | None:
    return None if array is None else hashlib.sha256(array.tobytes()).hexdigest()[:16]


def record(
    scenario: ScenarioLike = None,
    *,
    model: str,
    out: output.PathLike,
    set: Overrides = None,
    vary: Overrides = None,
    design: int | Design | None = None,
    tasks: output.PathLike | None = None,
    url: str | Endpoint | None = None,
    embedder: str | None = None,
    max_calls: int = 2000,
    condition: str | None = None,
    device: str = "cpu",
    rater: Rater | None = None,
    verifier: Verifier | None = None,
) -> Recording:
    """Run a real model as the agent of a memory, or on designed probes, and log what it does.

    Runs and cells are stepped together, so that their calls go in batches. Every reply is stored as it comes, and
    calling again with the same `out` resumes.

    Parameters
    ----------
    scenario
        A TOML file, a preset's name or a mapping: the memory, and the simulated rater and verifier.
    model
        A hub name or a folder or, with `url`, the server's name for the model.
    out
        The trace to write, ending in .jsonl or .jsonl.gz. With `vary` it may name the result instead, ending in .nc.
    set
        Dotted keys that replace the scenario's.
    vary
        Keys and their values, as `sweep` takes them. Every combination is measured, and stored as a result.
    design
        Ask designed probes instead of running the loop: so many, evenly spread, or what `choose_probes` returned.
    tasks
        A task file, or the name of a shipped one: "default", "support" or "helpdesk".
    url
        An OpenAI-compatible endpoint, as a URL or an `Endpoint`. Without it, the model runs in this process.
    embedder
        The model that embeds your own requests.
    max_calls
        Stop after so many new calls.
    condition
        The runs' label. By default it is the policy, or the cell.
    device
        Where a local model runs.
    rater, verifier
        Functions of a `Case` that replace the simulated ones. One returns a rating from 0 to 1, and the other True,
        False or None.

    Returns
    -------
    Recording
        The files, the counts of calls and steps, and for a grid the measured `result`.
    """
    if max_calls < 0:
        raise InputError("--max-calls should be at least 0.")
    if design is not None and (rater or verifier):
        raise InputError("Designed probes are neither rated nor verified. Leave out the rater and the verifier.")
    task_set = read_task_set(tasks or DEFAULT_TASKS)
    plan = make_plan(scenario, set, vary, design, condition, own_rater=bool(rater), filed=task_set.has_filing)
    for cell in plan.cells:
        _refuse_unused_keys(cell.scenario, rater is not None, verifier is not None)
    if isinstance(design, Design) and design.families != task_set.families:
        raise InputError(
            "--fit: its task pool is not this task set. Give the --tasks that its log was recorded with, and "
            "calibrate with the scenario file that `record` wrote."
        )
    loaded = plan.scenario
    given = _given_pool(loaded, task_set, embedder)
    # So that bad probes are refused before embeddings are paid for.
    usable = np.count_nonzero(
        build_pool(loaded.tasks, replace(given, embeddings=np.ones((len(task_set.tasks), 1))), loaded.probes).frequency
    )
    needed = max(each.steps + each.bank.initial + each.poison.count for each, *_ in plan.cells)
    if loaded.tasks.fresh and not plan.probes and needed > usable:
        raise InputError(
            f"tasks.fresh: a run and its bank need {needed:,} requests, and the task set has {usable:,} for them. "
            "Lower steps, or give --tasks with more."
        )
    endpoint = Endpoint(url) if isinstance(url, str) else url
    backend: Backend = HttpBackend(model, endpoint) if endpoint else LocalBackend(model, device)

    identity = {
        "model": model,
        "back end": "http" if endpoint else "local",
        "mode": "chosen" if plan.chosen else "designed" if plan.probes else "closed loop",
        "--vary": plan.axes or None,
        "task file": fingerprint(task_set.model_dump()),
        "embeddings": embedder or _digest(given.embeddings),
        "frequencies": _digest(given.columns.get("frequency")),
        "rater": "own" if rater else "simulated",
        "verifier": "own" if verifier else "simulated",
    }
    settings = {key: value for key, value in values(loaded).items() if not key.startswith(MAY_CHANGE)}
    out = Path(out).with_suffix(".jsonl") if plan.axes and Path(out).suffix == ".nc" else out

    with RecordingFiles.claim(out, scenario, tasks, loaded.tasks.embeddings, loaded.tasks.table) as paths:
        replies = Replies(paths.replies, identity | settings, values(Scenario()), max_calls)
        _refuse_shortening(replies, paths, plan)
        embeddings = given.embeddings
        if embeddings is None:
            kept = replies.resuming and paths.embeddings.exists()
            embeddings = read_embeddings(paths.embeddings) if kept else _embed(task_set, embedder, backend)
        pool = build_pool(loaded.tasks, TaskData(embeddings, given.columns), loaded.probes)
        replies.start()
        paths = paths.write_pool(pool, embeddings, task_set, replies.resuming)
        drawing = replies.drawn or bool(endpoint and endpoint.draw)
        agent = Agent(task_set, backend, replies, rater, verifier, draw_new=drawing)
        agent, outcomes, trace = _write_trace(agent, partial(run_plan, plan, pool), plan, model, paths.trace)
        paths, result = paths._replace(trace=trace), None
        simulated = tuple(part for part in ("rater", "verifier") if identity[part] == "simulated" and not plan.probes)
        if plan.axes:
            result = measured_result(plan, outcomes, model, simulated, task_set.has_filing)
            path = Path(str(out).removesuffix(".gz")).with_suffix(".nc")
            paths = paths._replace(result=output.write_derived(path, partial(result.to_netcdf, engine="h5netcdf")))
    if replies.trouble:
        raise InputError(f"{model}: {replies.trouble}. The replies so far are kept: fix that, and run this again.")
    counts: dict[str, Any] = {"calls": replies.calls, "reused": replies.reused, "errors": dict(agent.errors)}
    counts |= {"sampling": agent.sampling, "result": result, "filed": task_set.has_filing, **agent.counts}
    return Recording(model, plan.condition, paths, simulated, plan.steps, chosen=plan.chosen, **counts)
