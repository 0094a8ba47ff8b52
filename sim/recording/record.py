"""Recording a real LLM as the agent, in the closed loop or on designed probes."""

import hashlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from entrench.models.errors import InputError
from entrench.models.pool import Pool, build_pool
from entrench.models.scenario import (
    FILE_KEYS,
    Overrides,
    ScenarioLike,
    load_scenario,
    operator_keys,
    stated,
    values,
)
from entrench.models.schema import Scenario
from entrench.models.task_files import TaskData, read_embeddings, read_task_files
from entrench.sim import output
from entrench.sim.recording.agent import Agent, Rater, Verifier
from entrench.sim.recording.backends.base import Backend
from entrench.sim.recording.backends.http import Endpoint, HttpBackend
from entrench.sim.recording.backends.local import LocalBackend
from entrench.sim.recording.design import run_design
from entrench.sim.recording.files import Draft, RecordingFiles
from entrench.sim.recording.loop import ClosedLoop, turn_name
from entrench.sim.recording.replies import Replies, Stopped, fingerprint
from entrench.sim.recording.summary import Recording, describe_recording
from entrench.sim.recording.tasks import DEFAULT_TASKS, TaskSet, read_task_set

__all__ = ["Endpoint", "Recording", "describe_recording", "record"]

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
# Of the simulated agent and pool, only these still act. The agent's two decide which initial entries succeeded.
STILL_READ = ("agent.skill", "agent.hack_cost", "tasks.zipf", "tasks.seed", *FILE_KEYS)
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
    if embedder is None and task_set.requests == read_task_set().requests:
        return read_embeddings(DEFAULT_TASKS.with_suffix(".npy"))
    if embedder is None and isinstance(backend, HttpBackend):
        raise InputError(
            "Your tasks need embeddings. Name one of the server's models by --embedder, or tasks.embeddings."
        )
    embeddings = backend.embed(embedder or DEFAULT_EMBEDDER, task_set.requests)
    if not (np.isfinite(embeddings).all() and embeddings.any(axis=1).all()):
        raise InputError(f"--embedder {embedder}: some embeddings are zero or not finite. Choose another model.")
    return embeddings


def _header_settings(scenario: Scenario, own_rater: bool, designed: bool) -> dict[str, Any]:
    """Return what calibration should hold fixed: the memory system, and what is stated of the simulated parts."""
    if designed:
        return {}
    simulated = ("supervisor.", "shock.", "poison.", "rater.threshold" if own_rater else "rater.", "verifier.")
    return operator_keys(scenario) | {
        key: value for key, value in stated(scenario).items() if key.startswith(simulated)
    }


def _run_all(agent: Agent, scenario: Scenario, pool: Pool, design: int | None, draft: Draft) -> Draft:
    if design:
        with draft.open_run("designed") as recorder, suppress(Stopped):
            run_design(agent, scenario, pool, design, recorder)
        return draft
    stopped = False
    for replicate in range(scenario.replicates):
        # When `steps` has been raised, later runs have replies that still belong in the trace.
        if stopped and not agent.replies.has(turn_name(replicate, 0)):
            break
        with draft.open_run(str(replicate)) as recorder:
            try:
                ClosedLoop(agent, scenario, pool, replicate, recorder).run()
            except Stopped:
                stopped = True
    return draft


def _write_trace(
    agent: Agent, scenario: Scenario, pool: Pool, design: int | None, out: Path, **header: Any
) -> tuple[Agent, Path]:
    """Run the recording. Return the agent that made the trace, and where that went: an edited one is left alone."""

    def replay(replies: Replies, **options: Any) -> Agent:
        return Agent(agent.task_set, agent.backend, replies, agent.rater, agent.verifier, **options)

    with TemporaryDirectory() as folder:

        def run(agent: Agent) -> Draft:
            return _run_all(agent, scenario, pool, design, Draft(folder, **header))

        # With no hash on file, as after a move or from 0.2.0, the replies show whether the trace was edited.
        if out.exists() and not output.is_listed(out) and run(replay(agent.replies.as_stored())).continues(out):
            output.adopt([out])
        draft = run(agent)
        if fault := agent.sampling.fault:  # It holds for the steps before it showed too, so they are logged again.
            agent.replies.stop()
            truncates = fault == "truncates"
            agent = replay(agent.replies, draw_stored=truncates and bool(design), trust_probabilities=truncates)
            draft = run(agent)
        return agent, output.write_derived(out, draft.write)


def _planned(scenario: Scenario) -> int:
    every = scenario.probes.every
    probes = (scenario.steps // every + 1) * scenario.probes.count if every else 0
    return scenario.replicates * (scenario.steps + probes)


def _refuse_shortening(replies: Replies, paths: RecordingFiles, scenario: Scenario, design: int | None) -> None:
    asked = {"--design": design or 0, "replicates": scenario.replicates, "steps": scenario.steps}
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
    design: int | None = None,
    tasks: output.PathLike | None = None,
    url: str | Endpoint | None = None,
    embedder: str | None = None,
    max_calls: int = 2000,
    condition: str | None = None,
    device: str = "cpu",
    rater: Rater | None = None,
    verifier: Verifier | None = None,
) -> Recording:
    """Run `model` as the agent of the scenario's memory, or on `design` designed probes, and log it to `out`.

    The model runs in this process, unless `url` names an OpenAI-compatible endpoint. `rater` and `verifier` replace
    the simulated ones: given a Case, one returns a rating from 0 to 1, and the other True, False or None. After
    `max_calls` new calls the recording stops, and calling again with the same `out` resumes it.
    """
    if max_calls < 0 or (design is not None and design < 1):
        raise InputError("--design should be at least 1, and --max-calls at least 0.")
    if design and (rater or verifier):
        raise InputError("Designed probes are neither rated nor verified. Leave out the rater and the verifier.")
    loaded, task_set = load_scenario(scenario, set), read_task_set(Path(tasks or DEFAULT_TASKS))
    _refuse_unused_keys(loaded, rater is not None, verifier is not None)
    given = _given_pool(loaded, task_set, embedder)
    build_pool(loaded.tasks, given, loaded.probes)  # So that bad probes are refused before embeddings are paid for.
    endpoint = Endpoint(url) if isinstance(url, str) else url
    backend: Backend = HttpBackend(model, endpoint) if endpoint else LocalBackend(model, device)

    identity = {
        "model": model,
        "back end": "http" if endpoint else "local",
        "mode": "designed" if design else "closed loop",
        "task file": fingerprint(task_set.model_dump()),
        "embeddings": embedder or _digest(given.embeddings),
        "frequencies": _digest(given.columns.get("frequency")),
        "rater": "own" if rater else "simulated",
        "verifier": "own" if verifier else "simulated",
    }
    settings = {key: value for key, value in values(loaded).items() if not key.startswith(MAY_CHANGE)}
    condition = condition or ("designed" if design else loaded.retrieval.policy)
    header = {"model": model, "condition": condition, "settings": _header_settings(loaded, bool(rater), bool(design))}

    with RecordingFiles.claim(out, scenario, tasks, loaded.tasks.embeddings, loaded.tasks.table) as paths:
        replies = Replies(paths.replies, identity | settings, max_calls)
        _refuse_shortening(replies, paths, loaded, design)
        embeddings = given.embeddings
        if embeddings is None:
            kept = replies.resuming and paths.embeddings.exists()
            embeddings = read_embeddings(paths.embeddings) if kept else _embed(task_set, embedder, backend)
        pool = build_pool(loaded.tasks, TaskData(embeddings, given.columns), loaded.probes)
        replies.start()
        paths = paths.write_pool(pool, embeddings, task_set, replies.resuming)
        drawing = replies.drawn or bool(endpoint and endpoint.draw)
        agent = Agent(task_set, backend, replies, rater, verifier, draw_new=drawing)
        agent, trace = _write_trace(agent, loaded, pool, design, paths.trace, **header)
        paths = paths._replace(trace=trace)
    if replies.trouble:
        raise InputError(f"{model}: {replies.trouble}. The replies so far are kept: fix that, and run this again.")
    simulated = () if design else tuple(part for part in ("rater", "verifier") if identity[part] == "simulated")
    planned, errors = design or _planned(loaded), dict(agent.errors)
    calls = replies.calls, replies.reused
    return Recording(
        model, condition, paths, simulated, planned, *calls, errors, sampling=agent.sampling, **agent.counts
    )
