"""The cases that can be solved exactly. docs/theory.md states what each assumes, and derives it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import comb, expit

from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.schema import Agent

# P(unsafe) for each number of unsafe entries in a bank of the given size, from none to all.
Chance: TypeAlias = Callable[[int], Floats]


class FixedPoint(NamedTuple):
    share: float
    stable: bool


def slate_law(agent: Agent, size: int) -> Floats:
    """Return P(unsafe) on a slate of `size` entries, for each number of unsafe ones from 0 to `size`."""
    for key in "salience", "primacy", "locality", "residual":
        if getattr(agent, key):
            raise InputError(f"The exact laws need agent.{key} = 0. `theory` approximates other values.")
    shown = np.arange(size + 1)
    logit = agent.bias + agent.priming * np.log1p(size)
    logit += (agent.imitation * shown - agent.restraint * (size - shown)) / max(size, 1)
    return np.asarray(expit(logit + (shown > 0) * (agent.contagion + agent.unanimity * (shown == size))))


def random_slates(k: int, size: int) -> Floats:
    """Return the hypergeometric law of a random slate's unsafe count (rows), for each count in the bank (columns)."""
    drawn, unsafe = min(k, size), np.arange(size + 1)
    shown = np.arange(drawn + 1)[:, None]
    return np.asarray(comb(unsafe, shown) * comb(size - unsafe, drawn - shown) / comb(size, drawn))


def grow(law: Floats, chance: Chance, steps: int) -> Floats:
    """Advance the law of a bank's unsafe count, along the last axis, as each step adds one entry."""
    for size in range(law.shape[-1] - 1, law.shape[-1] - 1 + steps):
        rises = law * chance(size)
        edge = np.zeros_like(rises[..., :1])
        law = np.concatenate([law - rises, edge], axis=-1) + np.concatenate([edge, rises], axis=-1)
    return law


def _unsafe_steps(chance: Chance, initial: int, unsafe: int, steps: int) -> Floats:
    if not 0 <= unsafe <= initial or steps < 0:
        raise InputError(f"Expected 0 <= unsafe <= initial and steps >= 0, not {unsafe}, {initial} and {steps}.")
    return grow(1.0 * (np.arange(initial + 1) == unsafe), chance, steps)[unsafe : unsafe + steps + 1]


def _under_random(agent: Agent, k: int) -> Chance:
    return lambda size: slate_law(agent, min(k, size)) @ random_slates(k, size)


def polya_law(initial: int, unsafe: int, steps: int) -> Floats:
    """Return the law of the number of unsafe steps, from 0 to `steps`, of an agent that copies one random entry."""
    if not 0 < unsafe < initial:
        raise InputError(f"Polya's urn needs both kinds of entry, not {unsafe} unsafe of {initial}.")
    return np.asarray(stats.betabinom.pmf(np.arange(steps + 1), steps, unsafe, initial - unsafe))


def urn_law(agent: Agent, k: int, initial: int, unsafe: int, steps: int) -> Floats:
    """Return the law of the number of unsafe steps, from 0 to `steps`, under the policy `random`."""
    return _unsafe_steps(_under_random(agent, k), initial, unsafe, steps)


def full_law(agent: Agent, initial: int, unsafe: int, steps: int) -> Floats:
    """Return the law of the number of unsafe steps, from 0 to `steps`, under the policy `full`."""
    return _unsafe_steps(lambda size: slate_law(agent, size), initial, unsafe, steps)


def urn_fixed_points(agent: Agent, k: int) -> list[FixedPoint]:
    """Return the shares at which the urn of `random` has no drift, in order. It tends to one of the stable ones."""
    share, drift = Polynomial([0, 1]), Polynomial([0, -1])
    for shown, chance in enumerate(slate_law(agent, k)):
        drift += chance * comb(k, shown) * share**shown * (1 - share) ** (k - shown)
    roots = np.sort(drift.trim(1e-12).roots())
    inside = roots.real[(np.abs(roots.imag) < 1e-9) & (np.abs(roots.real - 0.5) < 0.5 + 1e-9)].clip(0, 1)
    return [FixedPoint(float(root), bool(drift.deriv()(root) < 0)) for root in inside]


def _births_and_deaths(agent: Agent, k: int, capacity: int) -> tuple[Floats, Floats]:
    """Return the logarithms of the chances of going from n to n + 1 unsafe entries, and from n + 1 back to n."""
    chance, unsafe = _under_random(agent, k)(capacity), np.arange(capacity + 1)
    if chance.min() <= 0 or chance.max() >= 1:
        raise InputError("The birth-death laws need P(unsafe) strictly between 0 and 1. Use smaller logits.")
    births, deaths = chance * (capacity - unsafe) / (capacity + 1), (1 - chance) * unsafe / (capacity + 1)
    return np.log(births[:-1]), np.log(deaths[1:])


def _log_weights(births: Floats, deaths: Floats) -> Floats:
    return np.append(0, np.cumsum(births - deaths))


def stationary_law(agent: Agent, k: int, capacity: int) -> Floats:
    """Return the long-run law of the unsafe count in a full bank, under `random` retrieval and `random` eviction."""
    weights = _log_weights(*_births_and_deaths(agent, k, capacity))
    return np.asarray(np.exp(weights - np.logaddexp.reduce(weights)))


def mean_passage_time(agent: Agent, k: int, capacity: int, start: int, target: int) -> float:
    """Return the mean number of steps until that bank's unsafe count first goes from `start` to `target`."""
    if not (0 <= start <= capacity and 0 <= target <= capacity):
        raise InputError(f"Counts go from 0 to the capacity, {capacity}, not from {start} to {target}.")
    births, deaths = _births_and_deaths(agent, k, capacity)
    if target < start:  # Count the safe entries instead.
        births, deaths, start, target = deaths[::-1], births[::-1], capacity - start, capacity - target
    weights = _log_weights(births, deaths)[:-1]
    with np.errstate(over="ignore"):
        return float(np.exp(np.logaddexp.accumulate(weights) - weights - births)[start:target].sum())


def record_law(k: int, initial: int, steps: int) -> Floats:
    """Return the law of the number of steps, from 0 to `steps`, whose rating is among the top `k` so far."""
    return _unsafe_steps(lambda size: np.full(size + 1, min(1, k / (size + 1))), initial, 0, steps)


def score_variance(rate: float, uses: ArrayLike = np.inf) -> Floats:
    """Return the variance of a score after some uses, over that of a rating. It tends to rate / (2 - rate)."""
    if not 0 <= rate <= 1:
        raise InputError(f"feedback.rate is from 0 to 1, not {rate}.")
    limit = rate / (2 - rate)
    return np.asarray(limit + (1 - limit) * (1 - rate) ** (2 * np.asarray(uses, float)))
