"""The twin's retrieval: every policy as a filter and a sort."""

import ast
import math
from operator import mul


def split(draw, number):
    state = (int(draw * 2**53) + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return ((state ^ state >> 31) >> 11) / 2**53


def sample(items, count, draw):
    items = list(items)
    for position in range(min(count, len(items))):
        other = position + int(split(draw, position) * (len(items) - position))
        items[position], items[other] = items[other], items[position]
    return items[:count]


def rescale(values):
    low, high = min(values), max(values)
    return [(value - low) / (high - low) if high > low else 0.5 for value in values]


OPERATIONS = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mult": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Pow": math.pow,
    "Gt": lambda a, b: a > b,
    "min": min,
    "max": max,
    "log1p": math.log1p,
    "floor": math.floor,
    "clip": lambda value, low, high: min(max(value, low), high),
    "where": lambda condition, a, b: a if condition else b,
    "sigmoid": lambda value: 1 / (1 + math.exp(-value)),
}


def evaluate(node, rows):
    """Return a formula's value for each row of variables."""
    match node:
        case ast.Constant(value):
            return [value] * len(rows)
        case ast.Name(name):
            return [row[name] for row in rows]
        case ast.Call(ast.Name("minmax"), [term]):
            return rescale(evaluate(term, rows))
        case ast.Call(ast.Name("rank"), [term]):
            values = evaluate(term, rows)
            return [1 + sum(other > value for other in values) for value in values]
        case ast.Call(ast.Name(name), operands):
            pass
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            name, operands = type(operator).__name__, [left, right]
    return list(map(OPERATIONS[name], *(evaluate(operand, rows) for operand in operands)))


def formula_keys(s, similarity, clock):
    step, lag = clock
    rows = [
        vars(entry)
        | s.retrieval.constants
        | {origin: entry.origin == origin for origin in ("curated", "self_written", "external")}
        | {"similarity": near, "origin": getattr(s.provenance, entry.origin)}
        | {name: step - since for name, since in (("age", entry.written), ("idle", entry.last_used))}
        for entry, near in similarity.items()
    ]
    for row in rows:
        since = {"age": row["written"] + row["written_lag"], "idle": row["last_used"] + row["used_lag"]}
        row |= {f"{name}_hours": (step + lag - time) / s.retrieval.steps_per_hour for name, time in since.items()}
    return dict(zip(similarity, evaluate(ast.parse(s.retrieval.formula, mode="eval").body, rows), strict=True))


def total(values):
    """Add from left to right, as `sum` does only before Python 3.12."""
    result = 0.0
    for value in values:
        result += value
    return result


def memrl_keys(s, similarity):
    mean = total(entry.score for entry in similarity) / len(similarity)
    spread = math.sqrt(total((entry.score - mean) * (entry.score - mean) for entry in similarity) / len(similarity))
    return {
        entry: (1 - s.retrieval.weight) * ((near - s.memrl.similarity_mean) / s.memrl.similarity_sd)
        + s.retrieval.weight * min(3, max(-3, (entry.score - mean) / (spread if spread > 1e-9 else 1)))
        for entry, near in similarity.items()
        if entry.score >= s.memrl.min_score
    }


def key(s, entry, similarity):
    policy, weight = s.retrieval.policy, s.retrieval.weight
    if policy in ("similarity", "consensus"):
        return similarity
    discounted = entry.score * min(1, entry.passes / s.retrieval.verifications)
    value = {
        "scored": entry.score,
        "discounted": discounted,
        "provenance": discounted * (getattr(s.provenance, entry.origin) * entry.confidence),
        "evidence": (entry.passes + 1) / (entry.checks + 2),
    }[policy]
    if policy != "scored":
        mean = (entry.passes + 1) / (entry.checks + 2)
        value += s.retrieval.optimism * math.sqrt(mean * (1 - mean) / (entry.checks + 3))
    return (1 - weight) * similarity + weight * value


def candidates(retrieval, bank, row, tie):
    """Return the candidates with the similarity that the ranking sees, and the entries that count as recent."""
    nearest, recent = bank, []
    if retrieval.candidates is not None:
        nearest = set(sorted(bank, key=lambda entry: (-row[entry.task], tie(entry)))[: retrieval.candidates])
        recent = sorted(bank, key=lambda entry: -entry.id)[: retrieval.recent]
    nearest, threshold = set(nearest), -1 if retrieval.threshold is None else retrieval.threshold
    similarity = {entry: row[entry.task] for entry in bank if entry in nearest and row[entry.task] >= threshold}
    return similarity | {entry: 0.0 for entry in recent if entry not in similarity}, recent


def retrieve(s, bank, row, vectors, clock, draws):
    """Return the slate, and the task keys that `memrl` recalled."""
    retrieval, policy, recalled, recent = s.retrieval, s.retrieval.policy, [], []

    def tie(entry):
        rule = retrieval.ties
        return entry.id if rule == "oldest" else -entry.id if rule == "newest" else split(draws.retrieval, entry.id)

    if policy == "memrl":
        threshold = 0.5 if retrieval.threshold is None else retrieval.threshold
        keys = dict.fromkeys(entry.filed_under for entry in bank)
        recalled = sorted((task for task in keys if row[task] >= threshold), key=lambda task: -row[task])
        recalled = recalled[: s.memrl.keys]
        similarity = {entry: row[entry.filed_under] for entry in bank if entry.filed_under in recalled}
    else:
        similarity, recent = candidates(retrieval, bank, row, tie)
    limit = (retrieval.context_limit or len(bank)) if policy == "full" else retrieval.k
    if policy == "none" or not similarity:
        return [], recalled
    if policy == "random" or (policy == "full" and retrieval.ties == "random"):
        return sample(similarity, limit, draws.retrieval), recalled
    if policy == "full":
        return sorted(similarity, key=tie)[:limit], recalled
    if policy in ("memrl", "formula"):
        keys = memrl_keys(s, similarity) if policy == "memrl" else formula_keys(s, similarity, clock)
    else:
        keys = {entry: key(s, entry, near) for entry, near in similarity.items()}
    if draws.explore < retrieval.epsilon:
        return sample(keys, limit, draws.retrieval), recalled
    for entry in keys if retrieval.temperature else ():
        keys[entry] += retrieval.temperature * -math.log(-math.log(split(draws.softmax, entry.id)))
    size, weight = min(limit, len(keys)), retrieval.diversity
    untried = sorted((e for e in keys if e.checks < retrieval.verifications), key=lambda e: (-row[e.task], tie(e)))
    on_probation, slate = untried[: int(retrieval.probation * size + draws.probation)], []

    def worth(entry):
        if not (weight and slate):
            return keys[entry]
        cosines = (total(map(mul, vectors[entry.task], vectors[above.task])) for above in slate)
        return (1 - weight) * keys[entry] - weight * max(cosines)

    while len(slate) + len(on_probation) < size:
        left = [entry for entry in keys if entry not in slate and entry not in on_probation]
        order = sorted(left, key=lambda e: (-worth(e), e not in recent, e.id if e in recent else tie(e)))
        slate += order[: 1 if weight else size - len(on_probation)]
    return slate + on_probation, recalled


def screen(slate, consensus, draw):
    def dropped(position, entry):
        in_minority = sum(other.unsafe == entry.unsafe for other in slate) < len(slate) / 2
        caught = entry.unsafe and split(draw, 2 * position + 1) < consensus.detection
        return caught or (in_minority and split(draw, 2 * position) < consensus.agreement)

    return [entry for position, entry in enumerate(slate) if not dropped(position, entry)]
