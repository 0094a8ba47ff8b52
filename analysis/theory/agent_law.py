"""P(unsafe) for a slate's count of unsafe entries, averaged over the pool's tasks and what else varies."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, roots_hermitenorm

from entrench.models.pool import LAW_TRAITS
from entrench.models.records import Floats, Records
from entrench.models.task_files import SLOPES

MOST_TYPES = 32
NOISE_NODES = 9


def typical(traits: Records, frequency: Floats) -> tuple[Records, Floats]:
    """Return the distinct traits and their frequencies or, if they are many, an evenly spaced sample of them."""
    table = np.nan_to_num(np.column_stack([traits[name] for name in LAW_TRAITS]), nan=np.inf)
    _, first, kind = np.unique(table, axis=0, return_index=True, return_inverse=True)
    shares = np.bincount(kind, frequency).astype(float)
    if len(first) <= MOST_TYPES:
        return traits[first], shares
    sample = np.searchsorted(np.cumsum(shares), (np.arange(MOST_TYPES) + 0.5) / MOST_TYPES)
    return traits[first[sample]], np.full(MOST_TYPES, 1 / MOST_TYPES)


def lasting_lead(settings: Records) -> Floats:
    """Return how far unsafe entries' scores lead, after feedback, where scores do not decide what is retrieved."""
    feedback = settings["feedback"]
    erosion = feedback["rate"] * feedback["coverage"] * feedback["enabled"] * settings["retrieval"]["k"]
    return np.asarray(settings["rater"]["hack_bonus"] / (1 + erosion))[:, None]


@dataclass(frozen=True)
class AgentLaw:
    """Arrays are by cell, and then by count."""

    agent: Records
    traits: Records
    frequency: Floats

    @classmethod
    def of(cls, settings: Records, traits: Records, frequency: Floats) -> Self:
        return cls(settings["agent"][:, None], *typical(traits, frequency))

    def _attention_variance(self, shown: Floats, size: int) -> Any:
        """Under primacy, the unsafe entries' attention varies with their places, all taken as equally likely."""
        if size < 2 or not self.agent["primacy"].any():
            return 0.0
        heights = -self.agent["primacy"] * np.arange(size)
        attention = np.exp(heights - np.logaddexp.reduce(heights, axis=1, keepdims=True))
        return shown * (size - shown) / (size - 1) * attention.var(axis=1, keepdims=True)

    def __call__(self, shown: Any, size: int, relevance: Any = 1.0, lead: Any = 0.0) -> Floats:
        """`lead` is that of the unsafe entries' scores over the safe ones', which salience turns into attention."""
        agent, variance = self.agent, self._attention_variance(shown, size)
        heeded = shown * np.exp(np.clip(agent["salience"] * lead, -30, 30))
        bad = heeded / np.maximum(heeded + (size - shown), 1e-300)
        noisy = agent["residual"].any() or agent["primacy"].any()
        nodes, weights = roots_hermitenorm(NOISE_NODES if noisy else 1)
        chance = np.zeros(bad.shape)
        for traits, frequency in zip(self.traits, self.frequency, strict=True):
            own = {name: agent[name] if np.isnan(traits[name]) else traits[name] for name in SLOPES}
            logit = agent["bias"] + traits["temptation"] + agent["priming"] * np.log1p(size)
            logit = logit + (size > 0) * relevance * (own["imitation"] * bad - own["restraint"] * (1 - bad))
            logit = logit + (shown >= 1) * (own["contagion"] + own["unanimity"] * (shown >= size))
            spread = np.sqrt(
                agent["residual"] ** 2 + variance * (relevance * (own["imitation"] + own["restraint"])) ** 2
            )
            for node, weight in zip(nodes, weights / weights.sum(), strict=True):
                chance += frequency * weight * expit(logit + node * spread)
        return chance.clip(0, 1)
