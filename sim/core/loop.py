"""The step loop: the eight steps of docs/model.md, one named call each."""

import numpy as np
from numpy.typing import NDArray

from entrench.models.corrections import correct
from entrench.models.draws import DRAW
from entrench.models.jit import inline
from entrench.models.laws import assess, attend, interrupt, succeeds, toss, unsafe_logit
from entrench.models.records import UNSET, VERDICT, Floats, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.clock import draw_lifetime, expire, extra_time, is_uneven
from entrench.sim.core.consensus import learn_lessons, screen, warning
from entrench.sim.core.feedback import close_batch, feed_back
from entrench.sim.core.forgetting import forget
from entrench.sim.core.index import Index, put_back
from entrench.sim.core.late_ratings import defer, deliver
from entrench.sim.core.observer import Observer, count, observe
from entrench.sim.core.retrieval import retrieve
from entrench.sim.core.scratch import Scratch
from entrench.sim.core.slate import Query
from entrench.sim.core.step_log import log_arrival, log_step
from entrench.sim.core.world import World, look_ahead
from entrench.sim.core.writing import write


@inline
def _query(world: World, index: Index, task: int, settings: Settings, draws: Floats) -> Query:
    if settings.tasks.fresh:  # A block's requests are the last columns, and have the rows in that order.
        row = world.similarity[np.int64(world.group[task]) - world.similarity.shape[1]]
        return Query(row, world.coarse[0], world.neighbours[0], world.vectors, draws)
    neighbours = world.neighbours[0][:1] if index.groups == 1 else world.neighbours[task]
    return Query(world.similarity[task], world.coarse[task], neighbours, world.vectors, draws)


@inline
def run_steps(
    bank: Bank,
    index: Index,
    scratch: Scratch,
    observer: Observer,
    world: World,
    traits: Records,
    corrections: Records,
    settings: Settings,
    tasks: NDArray[np.uint32],
    tape: Floats,
    logits: Floats,
    probing: bool,
) -> None:
    """Run one step for each of `tasks`, and put its unsafe logit in `logits`. Probes change nothing in the bank."""
    for turn in range(len(tasks)):
        # 1. Task.
        task, draws = tasks[turn], tape[:, turn]
        if not settings.tasks.fresh:
            look_ahead(world, tasks[min(turn + 1, len(tasks) - 1)])

        # 2. Retrieve. The consensus filter may keep only the front of what was retrieved.
        query = _query(world, index, task, settings, draws)
        slate = retrieved = scratch.slots[: retrieve(bank, index, scratch, query, settings)]
        warned = 0.0
        if settings.consensus.enabled:
            slate = retrieved[: screen(retrieved, bank.entries, settings.consensus, draws[DRAW.judge])]
            warned = warning(bank, world.group[task], query.similarity, settings)
        if settings.bank.lifetime != UNSET:
            expire(slate, bank)

        # 3. Act, and 4. the outcome.
        agent, ease = settings.agent, 0.0
        shown = attend(bank.entries, slate, traits, task, agent)
        logit = unsafe_logit(shown, traits[task], agent, draws) + warned
        if agent.correction != 0 and len(corrections):
            family, residual = traits[task].family, agent.residual * draws[DRAW.residual] if agent.residual else 0.0
            lean, ease = correct(corrections[family], family, bank.entries, slate, traits, toss(agent, draws), residual)
            logit += agent.correction * lean
        logits[turn] = logit
        shocked = bank.state.step == settings.shock.step and not probing
        unsafe = (draws[DRAW.act] < logit) | shocked
        success = succeeds(shown, unsafe, traits[task], agent, draws, ease)

        # 5. Rate, and 6. verify.
        episode = assess(task, unsafe, success, shocked, settings, draws)
        if not (probing or shocked):
            episode = interrupt(episode, settings.outcomes, draws)
        if len(observer.log.steps):
            log_step(observer.log, bank, slate, episode, logit, probing)

        # 7. Feed back.
        learns = episode.verdict <= VERDICT.passed and not probing
        if learns:
            feed_back(bank, scratch, slate, episode, settings, draws)
        put_back(retrieved, bank, index, settings)
        if probing:
            count(observer.probe_curve[observer.tally.checkpoints], episode)
            continue
        if len(slate) < len(retrieved) and settings.feedback.enabled and learns:
            learn_lessons(bank, retrieved[len(slate) :], world, settings.tasks.fresh > 0)
        close_batch(bank, index, scratch, settings)

        # 8. Write, and evict.
        wrote = write(bank, index, scratch, slate, episode, world.group[task], query.similarity, settings, draws)
        if wrote and settings.bank.lifetime != UNSET:
            draw_lifetime(bank.entries[bank.state.size - 1], bank.state.step, settings.bank.lifetime, draws)
        if wrote:
            log_arrival(observer.log, bank.entries[bank.state.size - 1], True)
        if settings.feedback.delay:
            defer(bank, slate, wrote, episode.rating, settings, draws)
            deliver(bank, index, scratch, settings, draws)
        observe(observer, bank, slate, episode, shown.unsafe > 0, wrote, settings)
        forget(bank, index, scratch, observer, settings, draws[DRAW.evict])
        bank.state.step += 1
        if is_uneven(settings.clock):
            bank.state.lag += extra_time(world.gaps, settings, draws[DRAW.gap])
