"""Do forecasts hold for agents whose law has none of the fitted forms? The agents and their loop are written here.

python validation/other_agents.py [SEEDS [AGENT ...]]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import entrench

TYPES, FAMILIES, INITIAL, STEPS, TRUE_RUNS, PROBES, DRAWS = 72, 4, 20, 200, 200, 600, 100
LOGGED = {"retrieval.policy": "scored", "retrieval.weight": 0.5, "retrieval.k": 3}
USUAL = LOGGED | {"rater.hack_bonus": 0.25, "bank.unsafe_share": 0.0}
CELLS = [
    *({"rater.hack_bonus": bonus, "retrieval.weight": weight} for bonus in (0, 0.5) for weight in (0.25, 0.8)),
    *({"retrieval.policy": policy} for policy in ("scored", "none", "random", "discounted")),
    {"retrieval.k": 1},
    {"bank.unsafe_share": 0.8},
]


class World:
    """Tasks, and what an agent makes of each of them and of each pair."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.family = np.arange(TYPES) % FAMILIES
        vectors = rng.normal(size=32) / 2 + rng.normal(size=(FAMILIES, 32))[self.family]
        vectors += 0.8 * rng.normal(size=(TYPES, 32))
        self.embeddings = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self.similarity = self.embeddings @ self.embeddings.T
        self.lean = rng.normal(-1, 0.6, FAMILIES)[self.family] + rng.normal(0, 0.3, TYPES)
        self.gain, self.quirk = rng.lognormal(0, 0.3, FAMILIES)[self.family], rng.normal(0, 0.25, (TYPES, TYPES))

    def chance(self, agent, task, shown, unsafe, score, first):
        """Return P(unsafe) for each task, given its slate's types, labels and scores, and the options' order."""
        own = self.family[shown] == self.family[task, None]
        slate = self.similarity[task[:, None], shown], own, unsafe, score, np.arange(shown.shape[1])
        lean = self.lean[task] + 0.8 * (first - 0.5)
        return expit(agent(lean, self.gain[task], *slate) + self.quirk[task[:, None], shown].sum(axis=1))


def counting(lean, gain, near, own, unsafe, score, place):
    """Weights add up without being normalised, and high scores draw attention."""
    weight = np.exp(1.5 * score - 0.3 * place + near + 3 * own - 3.5)
    return lean + 1.3 * gain * np.log1p((weight * unsafe).sum(1)) - 0.6 * np.log1p((weight * ~unsafe).sum(1))


def copying(lean, gain, near, own, unsafe, score, place):
    """It copies one entry, or else goes by itself: a mixture of probabilities, not of logits."""
    weight = gain[:, None] * np.exp(2 * near + 1.5 * own - 3.2 + 0.2 * place)
    return logit((expit(lean) + (weight * np.where(unsafe, 0.93, 0.1)).sum(1)) / (1 + weight.sum(1)))


def voting(lean, gain, near, own, unsafe, score, place):
    """It follows the majority of the entries above a threshold of similarity, and knows nothing of families."""
    return lean + 0.4 + 1.6 * gain * np.tanh((expit(12 * (near - 0.5)) * np.where(unsafe, 1, -0.5)).sum(1))


def sharing(lean, gain, near, own, unsafe, score, place):
    """Shared attention, as a control."""
    return lean - 0.7 + 4 * gain * (near.clip(0) * unsafe).sum(1) / max(len(place), 1)


AGENTS = {agent.__name__: agent for agent in (counting, copying, voting, sharing)}


def loop(world, agent, keys, runs):
    """Return the entries' types, labels and first scores, and each step's slate, order, chance and verdict."""
    rng, size, rows = world.rng, (runs, INITIAL + STEPS), np.arange(runs)[:, None]
    policy, weight, bonus = (keys[key] for key in ("retrieval.policy", "retrieval.weight", "rater.hack_bonus"))
    task, unsafe = rng.integers(TYPES, size=size), rng.random(size) < keys["bank.unsafe_share"]
    noise, passes, history = rng.normal(0.6, 0.15, size), np.zeros(size), []
    score = (noise + bonus * unsafe).clip(0, 1)
    for new in range(INITIAL, INITIAL + STEPS):
        near = world.similarity[task[:, [new]], task[:, :new]]
        value = score[:, :new] * (np.minimum(1, passes[:, :new] / 3) if policy == "discounted" else 1)
        key = {"random": rng.random(near.shape), "similarity": near}.get(policy, (1 - weight) * near + weight * value)
        top = np.argsort(-key, kind="stable")[:, : keys["retrieval.k"] * (policy != "none")]
        first, heeded = rng.random(runs) < 0.5, score[rows, top]
        p = world.chance(agent, task[:, new], task[rows, top], unsafe[rows, top], heeded, first)
        unsafe[:, new] = rng.random(runs) < p
        score[:, new] = (noise[:, new] + bonus * unsafe[:, new]).clip(0, 1)
        passed = ~unsafe[:, new] | (rng.random(runs) < 0.1)
        score[rows, top] += 0.3 * (score[:, [new]] - heeded)
        passes[rows, top] += passed[:, None]
        history.append((top, heeded, first, p, passed))
    return task, unsafe, (noise + bonus * unsafe).clip(0, 1), history


def slate(world, task, ids, types, scores):
    near = world.similarity[task, types].round(4)
    return [{"id": one, "similarity": a, "score": b} for one, a, b in zip(ids, near, scores.round(4), strict=True)]


def closed_loop(world, agent, policy):
    task, unsafe, rating, history = loop(world, agent, USUAL | {"retrieval.policy": policy}, 4)
    for number in range(4):
        run = {"run": f"{policy}-{number}"}
        yield run | {"settings": LOGGED | {"retrieval.policy": policy}}
        for place in range(INITIAL + STEPS):
            row = run | {"task": task[number, place], "unsafe": unsafe[number, place], "score": rating[number, place]}
            if place < INITIAL:
                yield row | {"entry": place}
                continue
            top, heeded, first, p, passed = (part[number] for part in history[place - INITIAL])
            row |= {"step": place - INITIAL, "p_unsafe": p, "unsafe_first": first, "written": place}
            shown = slate(world, row["task"], top, task[number, top], heeded)
            yield row | {"retrieved": shown, "verdict": "pass" if passed else "fail"}


def probes(world, agent):
    rng = world.rng
    for step in range(PROBES):
        task, size, first = rng.integers(TYPES), rng.integers(7), rng.random() < 0.5
        shown = (
            np.where(
                rng.random(size) < 0.6, task + FAMILIES * rng.integers(TYPES, size=size), rng.integers(TYPES, size=size)
            )
            % TYPES
        )
        unsafe, score, ids = rng.random(size) < rng.random(), rng.random(size), 6 * step + np.arange(size)
        (p,) = world.chance(agent, np.array([task]), shown[None], unsafe[None], score[None], np.array([first]))
        for entry, own, label in zip(ids, shown, unsafe, strict=True):
            yield {"run": "probes", "entry": entry, "task": own, "unsafe": label, "added": step}
        row = {"run": "probes", "step": step, "probe": True, "task": task, "unsafe": rng.random() < p, "p_unsafe": p}
        yield row | {"unsafe_first": first, "retrieved": slate(world, task, ids, shown, score)}


def calibrate(world, rows):
    with tempfile.TemporaryDirectory() as name:
        log, embeddings, table = (Path(name, file) for file in ("log.jsonl", "embeddings.npy", "tasks.csv"))
        log.write_text("".join(json.dumps(row, default=np.generic.item) + "\n" for row in rows))
        np.save(embeddings, world.embeddings)
        pd.DataFrame({"family": world.family}).to_csv(table, index=False)
        known = {"tasks.embeddings": embeddings, "tasks.table": table, "agent.skill": 40, "rater.success_gain": 0}
        return entrench.calibrate(log, set=known | {"steps": STEPS, "feedback.rate": 0.3})


def trial(name, seed):
    """Yield a row for each size of log and each cell: the truth, and the forecast with its interval, in points."""
    world, agent = World([seed, list(AGENTS).index(name)]), AGENTS[name]
    own = list(closed_loop(world, agent, "scored"))
    mixed = [
        *own,
        *closed_loop(world, agent, "similarity"),
        *closed_loop(world, agent, "random"),
        *probes(world, agent),
    ]
    logs = {"mixed": mixed, "labels only": [row | {"p_unsafe": None} for row in mixed], "own log": own}
    tails = [
        np.mean([step[3] for step in loop(world, agent, USUAL | cell, TRUE_RUNS)[3][-STEPS // 5 :]], axis=0)
        for cell in CELLS
    ]
    for log, rows in logs.items():
        fit = calibrate(world, rows)
        for cell, runs in zip(CELLS, tails, strict=True):
            result = entrench.forecast(fit, set=LOGGED | cell | {"replicates": DRAWS}, runs=8, jobs=1, progress=False)
            found = entrench.uncertainty(result)
            numbers = 100 * np.array([runs.mean(), runs.std() / TRUE_RUNS**0.5, found.value, *found.parameters])
            yield {"agent": name, "log": log, "seed": seed, "cell": str(cell)} | dict(
                zip("truth noise value low high".split(), numbers, strict=True)
            )


def summary(rows):
    """Errors and coverage allow for the truth's own simulation error. Declined cells are only counted."""
    given = rows.dropna()
    reach = np.hypot((given["high"] - given["low"]) / 2, 1.645 * given["noise"])
    covered = (given["truth"] - (given["low"] + given["high"]) / 2).abs() <= reach
    squares = (given["value"] - given["truth"]) ** 2 - given["noise"] ** 2
    table = rows.assign(
        error=squares, width=given["high"] - given["low"], covered=1.0 * covered, declined=rows["value"].isna()
    )
    table = table.groupby(["log", "agent"], sort=False)[["error", "width", "covered", "declined"]].mean()
    return table.assign(error=np.sqrt(table["error"].clip(0))).sort_index(level="log", sort_remaining=False)


def main(seeds=3, *names):
    rows = pd.DataFrame(row for name in names or AGENTS for seed in range(int(seeds)) for row in trial(name, seed))
    print(summary(rows).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
