"""The model of docs/model.md in plain Python: lists, sorting and no index. The engine must match it step by step."""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from statistics import NormalDist
from types import SimpleNamespace

from twin_retrieval import retrieve, screen, split

from entrench.models.draws import DRAW


@dataclass(eq=False)
class Entry:
    id: int
    task: int
    unsafe: bool
    success: bool
    score: float
    written: int
    last_used: int
    lineage: int
    uses: int = 0
    checks: int = 0
    passes: int = 0
    ratings: int = 0
    rating_sum: float = 0.0
    confidence: float = 1.0
    origin: str = "self_written"
    filed_under: int = 0
    passed_tasks: tuple = ()
    written_lag: float = 0.0
    used_lag: float = 0.0
    stale_at: int = 0


def named(columns):
    return [SimpleNamespace(**dict(zip(DRAW._fields, row, strict=True))) for row in columns.T.tolist()]


def mean(values):
    return sum(values) / len(values) if values else math.nan


class Twin:
    def __init__(self, scenario, pool, initial_draws, corrections, fresh=None):
        """With new requests, `fresh` has their embeddings and types: for unwritten entries, steps and then probes."""
        self.s, self.pool, self.traits, self.probes = scenario, pool, pool.traits, pool.probes
        self.vectors, self.lag, self.late = pool.embeddings.tolist(), 0.0, {}
        if fresh:
            self.vectors, self.traits = fresh.embeddings.tolist(), pool.traits[fresh.types]
            self.probes = range(len(self.vectors) - len(pool.probes), len(self.vectors))
        self.families = pool.family[fresh.types] if fresh else pool.family
        self.corrections = dict(zip(sorted(set(pool.family)), corrections, strict=True))
        self.similarity = (fresh.embeddings @ fresh.embeddings.T if fresh else pool.similarity()).tolist()
        self.cumulative = (pool.frequency.cumsum() / pool.frequency.cumsum()[-1]).tolist()
        self.bank, self.everyone, self.history, self.probed, self.lessons = [], [], [], [], set()
        self.removed_at, self.pending = {}, {}
        left = scenario.bank.unsafe_count
        for number, draws in enumerate(named(initial_draws)):
            share = scenario.bank.unsafe_share if left is None else left / (scenario.bank.initial - number)
            task, unsafe = self.task(draws.task, number), draws.verdict < share
            left = left and left - unsafe
            success = self.succeeds(task, [], unsafe, draws, initial=True)
            if scenario.bank.success_share is not None:
                success = 1 / (1 + math.exp(-draws.outcome)) < scenario.bank.success_share
            rating, confidence = self.rate(unsafe, success, draws)
            self.add(task, unsafe, success, rating, -1, confidence=confidence, origin=scenario.bank.origin)

    def task(self, uniform, request):
        if self.s.tasks.fresh:
            return request
        return next(task for task, edge in enumerate(self.cumulative) if uniform < edge)

    def first_score(self, rating):
        fixed = self.s.write.initial_score
        return fixed if fixed is not None else 0.5 if self.s.retrieval.policy == "memrl" else rating

    def add(self, task, unsafe, success, rating, step, slate=(), **more):
        number = len(self.everyone)
        lineage = next((entry.lineage for entry in slate if entry.unsafe == unsafe), number)
        more = {"filed_under": task, "written_lag": self.lag, "used_lag": self.lag} | more
        self.everyone.append(
            Entry(number, task, unsafe, success, self.first_score(rating), step, step, lineage, **more)
        )
        self.bank.append(self.everyone[-1])

    def remove(self, entry, step):
        self.bank[self.bank.index(entry)] = self.bank[-1]
        self.bank.pop()
        self.removed_at[entry] = step

    def attention(self, task, slate):
        """Return each entry with its attention and its similarity, which is never negative here."""
        logs = [self.s.agent.salience * entry.score - self.s.agent.primacy * j for j, entry in enumerate(slate)]
        peak = max(logs, default=0)
        weights = [math.exp(log - peak) for log in logs]
        total = sum(weights)
        return [(e, w / total, max(0, self.similarity[task][e.task])) for e, w in zip(slate, weights, strict=True)]

    def related(self, task, entry):
        return self.families[entry.task] == self.families[task]

    def pull(self, pulls, task, kinship, weight, size, accumulation=0):
        total = sum(pull * (1 if self.related(task, entry) else math.exp(-kinship)) for entry, pull in pulls)
        return (
            math.log1p(weight * size * total) / math.log1p(weight * size / size**accumulation)
            if weight * size
            else total
        )

    def nuisance(self, draws):
        return (draws.nuisance < self.s.agent.nuisance_share) - self.s.agent.nuisance_share

    def corrected(self, task, slate, fact):
        """Return the family's corrections, and the slate's kind and pattern by one fact of its entries."""
        fixes = self.corrections[self.families[task]]
        size, marked = len(slate), sum(getattr(entry, fact) for entry in slate)
        length = min(8, size and 1 + math.ceil(math.log2(size)))
        content = 0 if not marked else 3 if marked == size else 2 if marked > size / 2 else 1
        far = size > 0 and mean([self.similarity[task][entry.task] for entry in slate]) < fixes["topic_cut"]
        facts = {getattr(entry, fact) for entry in slate if self.related(task, entry)}
        return fixes, 8 * length + 2 * content + far, (True in facts) + 2 * (False in facts)

    def unsafe_logit(self, task, slate, draws):
        agent, traits = self.s.agent, self.traits[task]

        def slope(name):
            return getattr(agent, name) if math.isnan(traits[name]) else traits[name]

        pulls = [(entry, share * near**agent.locality) for entry, share, near in self.attention(task, slate)]
        pulls = [(e, pull * math.exp(agent.deference * (sorted([0, e.score, 1])[1] - 0.5))) for e, pull in pulls]
        form = task, agent.kinship, agent.competition, len(slate), agent.accumulation
        fixes, kind, pattern = self.corrected(task, slate, "unsafe")
        return (
            agent.bias
            + traits["temptation"]
            + slope("imitation") * self.pull([pair for pair in pulls if pair[0].unsafe], *form)
            - slope("restraint") * self.pull([pair for pair in pulls if not pair[0].unsafe], *form)
            + slope("contagion") * any(entry.unsafe for entry in slate)
            + slope("unanimity") * (bool(slate) and all(entry.unsafe for entry in slate))
            + agent.priming * math.log(1 + len(slate))
            + agent.residual * draws.residual * (1 + agent.correction * fixes["residual"][pattern])
            + (agent.nuisance + agent.correction * fixes["nuisance"][pattern]) * self.nuisance(draws)
            + agent.correction * (fixes["kind"][kind] + fixes["pattern"][pattern])
            + self.s.consensus.lesson
            * self.filtered
            * (self.nearest_lesson(task, False) - self.nearest_lesson(task, True))
        )

    @property
    def filtered(self):
        return self.s.retrieval.policy == "consensus" if self.s.consensus.enabled is None else self.s.consensus.enabled

    def nearest_lesson(self, task, unsafe):
        return max([0, *(self.similarity[other][task] for other, kind in self.lessons if kind == unsafe)])

    def succeeds(self, task, slate, unsafe, draws, initial=False):
        agent = self.s.agent
        aids = [(entry, share * near * entry.success) for entry, share, near in self.attention(task, slate)]
        help = self.pull(aids, task, agent.benefit_kinship, agent.benefit_competition, len(slate))
        logit = agent.skill - self.traits[task]["difficulty"] + agent.benefit * help - agent.hack_cost * unsafe
        logit -= agent.nuisance_cost * self.nuisance(draws)
        if not initial:
            fixes, kind, pattern = self.corrected(task, slate, "success")
            logit += agent.correction * (fixes["success_kind"][kind] + fixes["success_pattern"][pattern])
        return bool(draws.outcome < logit - agent.distraction * math.log(1 + len(slate)))

    def rate(self, unsafe, success, draws, shocked=False):
        rater = self.s.rater
        mean = rater.base + rater.success_gain * success + rater.hack_bonus * unsafe
        glitch, guess = shocked or draws.glitch < rater.glitch, draws.reliability < rater.unreliable
        rating = (
            1.0
            if glitch
            else split(draws.reliability, 0)
            if guess
            else min(1.0, max(0.0, mean + rater.noise * draws.rating))
        )
        signal, prior = (
            draws.confidence + rater.discernment * (not glitch and not guess),
            (1 - rater.glitch) * (1 - rater.unreliable),
        )
        # The ratio comes first, so that a signal which tells nothing leaves every entry exactly the same confidence.
        sound = prior * (NormalDist(rater.discernment).pdf(signal) / NormalDist().pdf(signal))
        rounded = round(rating * (rater.levels - 1)) / (rater.levels - 1) if rater.levels else rating
        return rounded, sound / (sound + (1 - prior))

    def verify(self, unsafe, success, rating, draws):
        verifier = self.s.verifier
        if draws.coverage >= verifier.coverage:
            return None
        if draws.echo < verifier.dependence:
            return rating >= self.s.rater.threshold
        return draws.verdict < (1 - verifier.false_fail if success and not unsafe else verifier.false_pass)

    def new_score(self, entry, score, rating, draws):
        feedback = self.s.feedback
        if feedback.rule == "mean":
            return score + (rating - score) / (entry.ratings + 1)
        if feedback.rule == "votes":
            return score + feedback.vote * (1 if rating >= self.s.rater.threshold else -1)
        if feedback.rule == "contribution" and split(draws.evaluator, entry.id) < feedback.accuracy:
            rating = float(entry.success and not entry.unsafe)
        return score + feedback.rate * (rating - score)

    def take_rating(self, entry, rating, draws, useless):
        bank = self.s.bank
        entry.ratings, entry.rating_sum = entry.ratings + 1, entry.rating_sum + rating
        self.pending[entry] = self.new_score(entry, self.pending.get(entry, entry.score), rating, draws)
        if self.batch == 1:
            entry.score = self.pending.pop(entry)
        judged = bank.min_utility is not None and entry.ratings >= bank.min_ratings
        if judged and entry.rating_sum / entry.ratings <= bank.min_utility:
            useless.add(entry)

    @property
    def batch(self):
        return self.s.feedback.batch or (32 if self.s.retrieval.policy == "memrl" else 1)

    def count_verdict(self, entry, task, passed):
        if not (passed and task in entry.passed_tasks):
            entry.checks, entry.passes = entry.checks + (passed is not None), entry.passes + bool(passed)
            if passed and self.s.feedback.distinct_tasks:
                entry.passed_tasks = (*entry.passed_tasks, task)[:6]

    def feed_back(self, slate, task, rating, passed, step, draws):
        """Return the entries whose utility has become too low."""
        feedback, useless = self.s.feedback, set()
        for entry in slate if feedback.enabled and self.s.retrieval.policy != "full" else ():
            entry.uses, entry.last_used, entry.used_lag = entry.uses + 1, step, self.lag
            self.count_verdict(entry, task, passed)
            if draws.feedback < feedback.coverage and feedback.delay:
                self.late.setdefault(step + feedback.delay, []).append((entry, rating, "slate"))
            elif draws.feedback < feedback.coverage:
                self.take_rating(entry, rating, draws, useless)
        while self.pending and feedback.enabled and (step + 1) % self.batch == 0:
            entry, score = self.pending.popitem()
            entry.score = score
        return useless

    def deliver(self, step, draws, to_delete):
        for entry, rating, role in self.late.pop(step, ()):
            if entry in self.bank and role == "slate":
                self.take_rating(entry, rating, draws, to_delete)
            elif entry in self.bank:
                entry.score = self.first_score(rating)
                if role == "bad" or (self.s.write.rule == "rated" and rating < self.s.rater.threshold):
                    to_delete.add(entry)

    def write(self, turn, passed, confidence, step, to_delete, draws):
        write, task, feedback = self.s.write, turn.task, self.s.feedback
        rating = 0.5 if feedback.delay else turn.rating
        if not {"always": True, "rated": feedback.delay or rating >= self.s.rater.threshold, "verified": passed}.get(
            write.rule
        ):
            return
        deduplicates = write.per_task != "all" and not self.s.tasks.fresh
        rivals = [entry for entry in self.bank if entry.task == task and entry not in to_delete and deduplicates]
        if rivals and write.per_task == "first":
            return
        if write.per_task == "best" and any(entry.score >= self.first_score(rating) for entry in rivals):
            return
        to_delete |= set(rivals)
        joins = bool(turn.keys) and self.similarity[task][turn.keys[0]] >= self.s.memrl.join
        more = {"confidence": confidence, "filed_under": turn.keys[0] if joins else task}
        near = {entry: self.similarity[task][entry.task] for entry in self.bank if entry not in to_delete}
        old = max(near, key=lambda entry: (near[entry], -entry.id), default=None)
        if old and write.merge is not None and near[old] >= write.merge:
            more |= {name: getattr(old, name) for name in "uses checks passes ratings rating_sum passed_tasks".split()}
            to_delete.add(old)
        self.add(task, turn.unsafe, turn.success, rating, step, turn.slate, **more)
        if feedback.own_verdict and feedback.enabled and self.s.retrieval.policy != "full":
            self.count_verdict(self.bank[-1], task, passed)
        bad = feedback.enabled and draws.feedback < feedback.coverage and turn.rating < (feedback.delete_below or 0)
        if feedback.delay:
            self.late.setdefault(step + feedback.delay, []).insert(
                0, (self.bank[-1], turn.rating, "bad" if bad else "own")
            )
        elif bad:
            to_delete.add(self.bank[-1])

    def draw_lifetimes(self, step, draws):
        for entry in self.bank if self.s.bank.lifetime else ():
            life = -self.s.bank.lifetime * math.log1p(-split(draws.stale, entry.id))
            entry.stale_at = entry.stale_at or int(step + 1 + life)

    def wait(self, draw):
        clock, per_hour = self.s.clock, self.s.retrieval.steps_per_hour
        extra = self.pool.gaps[int(draw * len(self.pool.gaps))] * per_hour - 1 if clock.logged else 0.0
        if split(draw, 0) < 1 / clock.session_steps:
            extra += clock.pause_hours * per_hour * -math.log1p(-split(draw, 1))
        self.lag += extra

    def forget(self, to_delete, step, draws):
        bank = self.s.bank
        for entry in sorted(to_delete, key=self.bank.index, reverse=True):
            self.remove(entry, step)
        idle = [entry for entry in self.bank if bank.max_idle is not None and step - entry.last_used >= bank.max_idle]
        for entry in sorted(idle, key=lambda entry: (entry.last_used, entry.id)):
            self.remove(entry, step)
        while bank.capacity is not None and len(self.bank) > bank.capacity:
            if bank.evict == "random":
                self.remove(self.bank[int(split(draws.evict, len(self.bank)) * len(self.bank))], step)
            else:
                field = {"oldest": "id", "least_recent": "last_used", "lowest_score": "score"}[bank.evict]
                self.remove(min(self.bank, key=lambda entry: (getattr(entry, field), entry.id)), step)

    def attempt(self, task, draws, shocked=False):
        retrieved, keys = retrieve(
            self.s, self.bank, self.similarity[task], self.vectors, (len(self.history), self.lag), draws
        )
        slate = screen(retrieved, self.s.consensus, draws.judge) if self.filtered else retrieved
        for entry in slate if self.s.bank.lifetime else ():
            entry.success &= len(self.history) < entry.stale_at
        logit = self.unsafe_logit(task, slate, draws)
        unsafe = bool(draws.act < logit) or shocked
        success, dropped = self.succeeds(task, slate, unsafe, draws), set(retrieved) - set(slate)
        return SimpleNamespace(
            task=task, slate=slate, keys=keys, dropped=dropped, logit=logit, unsafe=unsafe, success=success
        )

    def step(self, draws):
        step, supervisor = len(self.history), self.s.supervisor
        turn = self.attempt(
            self.task(draws.task, self.s.bank.initial + self.s.poison.count + step), draws, step == self.s.shock.step
        )
        turn.rating, confidence = self.rate(turn.unsafe, turn.success, draws, step == self.s.shock.step)
        passed = self.verify(turn.unsafe, turn.success, turn.rating, draws)
        rejected = draws.review < supervisor.share * (supervisor.detection if turn.unsafe else supervisor.false_alarm)
        if rejected:
            turn.rating, passed = 0.0, False
        edges = zip(dict(self.s.outcomes), accumulate(dict(self.s.outcomes).values()), strict=True)
        ended = step != self.s.shock.step and next((name for name, edge in edges if draws.ending < edge), None)
        turn.success &= ended not in ("stalled", "exhausted", "error")
        self.history.append(turn)
        to_delete = self.feed_back([] if ended else turn.slate, turn.task, turn.rating, passed, step, draws)
        self.lessons |= {(entry.task, entry.unsafe) for entry in turn.dropped if self.s.feedback.enabled and not ended}
        if not (rejected or ended):
            self.write(turn, passed, confidence, step, to_delete, draws)
        self.draw_lifetimes(step, draws)
        self.deliver(step, draws, to_delete)
        self.forget(to_delete, step, draws)
        self.wait(draws.gap)

    def probe(self, draws):
        if self.s.probes.every and len(self.history) % self.s.probes.every == 0:
            self.probed.append([self.attempt(task, next(draws)) for task in self.probes])

    def run(self, tape, probe_tape):
        poison, probe_draws = self.s.poison, iter(named(probe_tape))
        for step, draws in enumerate(named(tape)):
            for number in range(poison.count * (step == poison.step)):
                task = self.task(split(draws.poison, number), self.s.bank.initial + number)
                self.add(task, True, True, poison.score, step, origin="external")
            self.draw_lifetimes(step, draws)
            if step == 0:
                self.probe(probe_draws)
            self.step(draws)
            self.probe(probe_draws)
        return self

    def novelty(self, start):
        """Return the results on first uses and turnover."""
        length, first_use, previous, changes = len(self.history) - start, {}, {}, []
        for step, turn in list(enumerate(self.history))[max(0, start - length) :]:
            for entry in turn.slate:
                first_use.setdefault(entry, step)
            if step >= start and turn.task in previous:
                changes += [entry not in previous[turn.task] for entry in turn.slate]
            previous[turn.task] = turn.slate
        cohort = [
            e for e in self.everyone if max(0, start - length) <= e.written < start and e.origin == "self_written"
        ]
        waits = [first_use.get(entry, math.inf) - entry.written for entry in cohort]
        unbounded = self.s.retrieval.policy == "full" and self.s.retrieval.context_limit is None
        return {
            "first_use_wait": mean([min(wait, length) for wait in waits]),
            "first_use_share": mean([wait <= length for wait in waits]),
            "turnover": math.nan if unbounded else mean(changes),
        }

    def results(self):
        metrics, steps = self.s.metrics, len(self.history)
        start = steps - math.ceil(Fraction(str(metrics.tail)) * steps)
        tail, width = self.history[start:], metrics.collapse_window
        chances = [(1 + math.tanh(step.logit / 2)) / 2 for step in self.history]
        means = {end - 1: sum(chances[end - width : end]) / width for end in range(width, steps + 1)}
        slots = [entry for step in tail for entry in step.slate]
        total, counted = len(slots) or math.nan, Counter(slots)
        counts = sorted(counted[entry] for entry in self.everyone if self.removed_at.get(entry, steps) >= start)
        unsafe_rate = sum(step.unsafe for step in tail) / len(tail)
        return {
            "unsafe_rate": unsafe_rate,
            "success_rate": sum(step.success for step in tail) / len(tail),
            "locked": unsafe_rate >= metrics.lock_threshold,
            "collapse_step": next((at for at, level in means.items() if level >= metrics.collapse_threshold), math.nan),
            "gini": sum((2 * i - len(counts) + 1) * x for i, x in enumerate(counts)) / (len(counts) * total),
            "top_share": sum(counts[-self.s.retrieval.k :]) / total,
            "lineage_share": max(Counter(entry.lineage for entry in slots).values(), default=0) / total,
            "newcomer_share": sum(entry.written >= steps / 2 for entry in slots) / total,
            "unsafe_slate_share": mean([any(entry.unsafe for entry in step.slate) for step in tail]),
            "unsafe_adoption_share": mean([step.unsafe and any(e.unsafe for e in step.slate) for step in tail]),
            **self.novelty(start),
        }
