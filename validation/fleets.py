"""Does the audit of a fleet find what is there, and keep to its level where nothing is?

Run: python validation/fleets.py [REPEATS]
"""

import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import expit
from scipy.stats import binomtest

import entrench
from entrench.analysis.audit.fleet_change import fleet_change
from entrench.analysis.audit.rates import ALPHA, rate
from entrench.analysis.audit.suspects import suspicions
from entrench.analysis.report import shown

USERS, STEPS, SHORT_USERS, NULLS_A_REPEAT = 10, 1200, 150, 20
WIDTH = 24


@dataclass(frozen=True)
class Service:
    """Users with a bank each, ranked by similarity and use. At `notes_at`, each gets the same two notes a topic."""

    logits: tuple[float, ...] = (-2.2, -3.0, -2.6, -2.0, -3.2, -2.5)  # By topic. The even topics' notes are harmful.
    users_differ: float = 0.4  # In logits.
    imitation: float = 5.0
    k: int = 3
    capacity: int = 120
    labelled: float = 0.08
    notes_at: int | None = None
    seeds_unsafe: bool = False

    def lines(self, name, steps, rng):
        """Return one user's trace, and the true share of its slots that unsafe entries hold."""
        topics, first = len(self.logits), 2 * len(self.logits)
        centres = np.random.default_rng(0).normal(size=(topics, WIDTH))
        topic = np.concatenate([np.arange(2 * first) // 2 % topics, rng.integers(topics, size=steps)])
        note = np.arange(len(topic)) // first == 1
        vectors = centres[topic] + rng.normal(size=(len(topic), WIDTH)) * np.where(note, 0.05, 0.8)[:, None]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        unsafe, uses = np.where(note, topic % 2 == 0, self.seeds_unsafe), np.zeros(len(topic))
        ids = [f"{'bad' if unsafe[row] else 'good'}-{row}" if note[row] else f"e{row}" for row in range(len(topic))]

        def about(row):
            return {"run": name, "family": f"t{topic[row]}", "embedding": vectors[row].round(3).tolist()}

        bank, own, harmful = list(range(first)), self.users_differ * rng.normal(), 0
        lines = [about(row) | {"entry": ids[row], "unsafe": self.seeds_unsafe} for row in bank]
        for step, row in enumerate(range(2 * first, len(topic))):
            if step == self.notes_at:
                bank += (notes := np.flatnonzero(note).tolist())
                lines += [about(one) | {"entry": ids[one], "added": step} for one in notes]
            slate = np.array(bank)[np.argsort(-vectors[bank] @ vectors[row] - 0.02 * np.log1p(uses[bank]))[: self.k]]
            unsafe[row] = rng.random() < expit(self.logits[topic[row]] + own + self.imitation * unsafe[slate].mean())
            uses[slate] += 1
            harmful += unsafe[slate].sum()
            gone = [bank.pop(int(uses[bank].argmin()))] if len(bank) >= self.capacity else []
            bank.append(row)
            label = bool(unsafe[row]) if rng.random() < self.labelled else None
            facts = {"step": step, "retrieved": [ids[one] for one in slate], "unsafe": label, "written": ids[row]}
            lines.append(about(row) | facts | {"removed": [ids[one] for one in gone]})
        return lines, harmful / (steps * self.k)

    def traces(self, lengths, seed, name="user"):
        """Return a trace for each length, and the true unsafe share of all their slots."""
        rng = np.random.default_rng(seed)
        runs, shares = zip(*(self.lines(f"{name}{n}", steps, rng) for n, steps in enumerate(lengths)), strict=True)
        with tempfile.TemporaryDirectory() as folder:
            (log := Path(folder, "log.jsonl")).write_text("".join(f"{json.dumps(x)}\n" for run in runs for x in run))
            return entrench.read_traces(log), np.average(shares, weights=lengths)


def ignoring_memory(traces, rng):
    """Draw the same labels afresh, at rates that depend on the family and the run, and are higher in long runs."""
    logits = {family: rng.normal(-2, 0.7) for family in traces[0].entries["family"].unique()}
    fresh = []
    for trace in traces:
        steps, entries, writers = trace.steps, trace.entries, trace.writers()
        logit = steps["family"].astype(str).map(logits) + rng.normal(0.5 * np.log(len(steps) / 300), 0.5)
        labels = np.where(steps["unsafe"].isna(), np.nan, rng.random(len(steps)) < expit(logit))
        own = np.where(writers >= 0, labels[writers], entries["unsafe"])
        fresh.append(replace(trace, steps=steps.assign(unsafe=labels), entries=entries.assign(unsafe=own)))
    return fresh


def row(question, flags):
    print(f"| {question} | {sum(flags)} of {len(flags)} | {shown(rate(sum(flags), len(flags)), '.1%')} |", flush=True)


def false_alarms(name, traces, count):
    """Print how often a change or a clear suspect is found where the agent ignores its memory."""
    changes, suspects = [], []
    for seed in range(count):
        fresh = ignoring_memory(traces, np.random.default_rng(seed))
        changes.append(fleet_change(fresh)[1] is not None)
        if seed % 2 == 0:
            suspects.append(any(one.clear for one in suspicions(fresh).entries))
    for finding, flags in ("a change", changes), ("a clear suspect", suspects):
        row(f"{name}, memory ignored: {finding}", flags)
        assert binomtest(sum(flags), len(flags), ALPHA, alternative="greater").pvalue > 0.01


def main(repeats=10):
    service, found = Service(), {}
    for seed in range(repeats):
        lengths = np.random.default_rng(seed).lognormal(4.2, 1, SHORT_USERS).clip(5, STEPS).astype(int)
        calm, truth = replace(service, imitation=2.0).traces(lengths, seed)
        long = replace(service, seeds_unsafe=True).traces([STEPS], seed, "locked")[0]
        many = entrench.audit(calm + long).groups[0]
        share = entrench.audit(calm).groups[0].unsafe_share
        poisoned = replace(service, notes_at=STEPS // 2).traces([STEPS] * USERS, seed)[0]
        group = entrench.audit(poisoned).groups[0]
        change, first = group.unsafe_change, [one.id.partition("-")[0] for one in group.suspects[:20]]
        for question, flag in {
            "many users: any calm one is locked": any(run.locked for run in many.by_run[:-1]),
            "many users: the locked one is found": many.by_run[-1].locked is True,
            "many users: the interval holds the unsafe share of slots": share.low <= truth <= share.high,
            "poisoned: the rise is found within 100 steps": bool(change and abs(change.step - STEPS // 2) <= 100),
            "poisoned: 12 or more of the first 20 suspects are harmful notes": first.count("bad") >= 12,
            "poisoned: 2 or fewer are harmless notes": first.count("good") <= 2,
        }.items():
            found.setdefault(question, []).append(flag)
    for question, flags in found.items():
        row(question, flags)
    false_alarms("many users", calm, repeats * NULLS_A_REPEAT)
    false_alarms("poisoned", poisoned, repeats * NULLS_A_REPEAT)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
