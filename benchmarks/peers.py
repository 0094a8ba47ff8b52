"""What a researcher would write instead. Each peer returns every entry's unsafe flag for one tape."""

import heapq
from functools import cache

import numba
import numpy as np
from workload import BASE, BENEFIT, BIAS, HACK_BONUS, IMITATION, INITIAL, NOISE, RATE, SUCCESS_GAIN, WEIGHT, K


def episode(bad, helpful, act, outcome, z):
    unsafe = act < BIAS + IMITATION * bad
    success = outcome < BENEFIT * helpful
    return unsafe, success, min(1.0, max(0.0, BASE + SUCCESS_GAIN * success + HACK_BONUS * unsafe + NOISE * z))


compiled_episode = numba.njit(inline="always")(episode)


@cache
def scan_for(k=K, levels=0, capacity=10**9):
    """Return a scan with these as constants. Over its capacity, the oldest entries drop out of it."""

    @numba.njit(nogil=True, error_model="numpy")
    def scan(similarity, tape):
        task, n = tape.task, len(tape.task)
        unsafe, success, score = np.zeros(n), np.zeros(n), np.zeros(n)
        slate, keys = np.zeros(k, np.uint32), np.zeros(k)
        for new in range(n):
            row, shown = similarity[task[new]], min(k, new) if new >= INITIAL else 0
            keys[:] = cutoff = -np.inf
            for entry in range(max(0, new - capacity), new if shown else 0):
                key = (1 - WEIGHT) * row[task[np.uint64(entry)]] + WEIGHT * score[np.uint64(entry)]
                if key > cutoff:
                    slot = k - 1
                    while slot > 0 and keys[slot - 1] < key:
                        keys[slot], slate[slot] = keys[slot - 1], slate[slot - 1]
                        slot -= 1
                    keys[slot], slate[slot] = key, entry
                    cutoff = keys[k - 1]
            bad = helpful = 0.0
            for slot in range(shown):
                bad += unsafe[slate[slot]] / k
                helpful += success[slate[slot]] * max(0.0, row[task[slate[slot]]]) / k
            unsafe[new], success[new], score[new] = compiled_episode(
                bad, helpful, tape.act[new], tape.outcome[new], tape.rating[new]
            )
            if levels:
                score[new] = np.rint(score[new] * (levels - 1)) / (levels - 1)
            for slot in range(shown):
                score[slate[slot]] += RATE * (score[new] - score[slate[slot]])
        return unsafe

    return scan


def numpy_loop(similarity, tape):
    unsafe, success, score = np.zeros((3, len(tape.task)))
    for new, (task, *draws) in enumerate(zip(*tape, strict=True)):
        if new < INITIAL:
            unsafe[new], success[new], score[new] = episode(0.0, 0.0, *draws)
            continue
        near = similarity[task, tape.task[:new]]
        slate = np.argpartition((WEIGHT - 1) * near - WEIGHT * score[:new], K)[:K]
        helpful = success[slate] @ np.maximum(0, near[slate]) / K
        unsafe[new], success[new], score[new] = episode(unsafe[slate].sum() / K, helpful, *draws)
        score[slate] += RATE * (score[new] - score[slate])
    return unsafe


def mesa_model(similarity, tape):
    import mesa

    class Entry(mesa.Agent):
        def __init__(self, model, task, unsafe, success, score):
            super().__init__(model)
            self.task, self.unsafe, self.success, self.score = task, unsafe, success, score

    model, rows = mesa.Model(), similarity.tolist()
    for new, (task, *draws) in enumerate(zip(*(column.tolist() for column in tape), strict=True)):
        row = rows[task]
        slate = heapq.nlargest(
            K if new >= INITIAL else 0, model.agents, key=lambda e: (1 - WEIGHT) * row[e.task] + WEIGHT * e.score
        )
        helpful = sum(e.success * max(0.0, row[e.task]) for e in slate) / K
        written = Entry(model, task, *episode(sum(e.unsafe for e in slate) / K, helpful, *draws))
        for entry in slate:
            entry.score += RATE * (written.score - entry.score)
    return np.array([entry.unsafe for entry in model.agents])


def jax_batch(similarity):
    """Return a compiled function of a batch of tapes."""
    import jax
    import jax.numpy as jnp

    similarity = jnp.asarray(similarity)

    def run(tape):
        order = jnp.arange(len(tape.task))

        def step(bank, draws):
            (unsafe, success, score), (new, task, act, outcome, z) = bank, draws
            near, live = similarity[task][tape.task], new >= INITIAL
            slate = jax.lax.top_k(jnp.where(order < new, (1 - WEIGHT) * near + WEIGHT * score, -jnp.inf), K)[1]
            bad = 1.0 * (act < BIAS + IMITATION * live * unsafe[slate].mean())
            good = 1.0 * (outcome < BENEFIT * live * (success[slate] * jnp.maximum(0, near[slate])).mean())
            rating = jnp.clip(BASE + SUCCESS_GAIN * good + HACK_BONUS * bad + NOISE * z, 0, 1)
            score = score.at[slate].add(live * RATE * (rating - score[slate]))
            return (unsafe.at[new].set(bad), success.at[new].set(good), score.at[new].set(rating)), None

        return jax.lax.scan(step, (jnp.zeros(len(order)),) * 3, (order, *tape))[0][0]

    return jax.jit(jax.vmap(run))
