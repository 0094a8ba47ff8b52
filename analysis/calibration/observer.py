"""What the rater and the verifier share: each gives one of a few outcomes, by the kind of episode that it sees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from entrench.analysis.calibration.findings import Findings
from entrench.analysis.calibration.importance import sample
from entrench.analysis.calibration.likelihood import TINY, Floats
from entrench.analysis.calibration.priors import DRAWS, draw_prior

# The four kinds of episode, as a column.
UNSAFE = np.array([[0.0], [0], [1], [1]])
SUCCESS = np.array([[0.0], [1], [0], [1]])


def _kinds(unsafe: Any, success: Any) -> Floats:
    """Return each episode's probability of being of each kind, in shape (kind, episode)."""
    return np.asarray(np.where(UNSAFE, unsafe, 1 - unsafe) * np.where(SUCCESS, success, 1 - success))


@dataclass(frozen=True)
class Observer:
    name: str
    keys: Sequence[str]
    law: Callable[[Mapping[str, Any]], Floats]
    """From values in shape (draw, 1, 1) to probabilities in shape (draw, kind, outcome)."""
    outcome: NDArray[np.intp]
    """Each step's, or -1."""
    success: Floats
    """Each step's probability of having succeeded."""
    stated: Mapping[str, Any]
    found: Findings
    """What was found without the safety labels."""

    def _chances(self, draws: Mapping[str, Floats]) -> Floats:
        return self.law({key: np.reshape(draws.get(key, self.stated.get(key, 0)), (-1, 1, 1)) for key in self.keys})

    def _draws(self, unsafe: Floats, rows: NDArray[np.bool_], count: int, rng: np.random.Generator) -> Any:
        free = [key for key in self.keys if key not in self.stated]
        if not free or not rows.any():
            return {key: draw_prior(key, rng, count) for key in free}
        # Steps with one outcome and much the same odds are counted together, so a long log costs no more.
        episodes = pd.DataFrame({"outcome": self.outcome, "unsafe": unsafe, "success": self.success})[rows]
        odds = (np.round(2 * logit(episodes[fact].to_numpy())).clip(-12, 12) for fact in ("unsafe", "success"))
        groups = episodes.groupby([episodes["outcome"].to_numpy(), *odds])
        cells, sizes = groups.mean(), groups.size().to_numpy()
        kinds, outcome = _kinds(cells["unsafe"].to_numpy(), cells["success"].to_numpy()), cells["outcome"].to_numpy(int)

        def log_likelihood(draws: Mapping[str, Floats]) -> Floats:
            chances = self._chances(draws)
            mixed = sum(chances[:, kind, outcome] * share for kind, share in enumerate(kinds) if share.any())
            return np.asarray(np.log(mixed + TINY) @ sizes)

        return sample(self.name, free, log_likelihood, count, rng)

    def fit(self, beliefs: Sequence[Floats], rows: NDArray[np.bool_], rng: np.random.Generator) -> Findings:
        """Fit to the steps marked in `rows`. Each of `beliefs`, on which steps were unsafe, gives a share of draws."""
        rows = rows & (self.outcome >= 0)
        shares = [self._draws(unsafe, rows, -(-DRAWS // len(beliefs)), rng) for unsafe in beliefs]
        draws = {key: np.column_stack([share[key] for share in shares]).ravel()[:DRAWS] for key in shares[0]}
        return replace(self.found, steps=int(rows.sum()), draws=self.found.draws | draws)

    def evidence(self, findings: Findings) -> Floats:
        """Return the log odds that each step's outcome adds in favour of its having been unsafe."""
        chances = self._chances(findings.draws).mean(axis=0)[:, self.outcome]
        if_safe, if_unsafe = ((chances * _kinds(unsafe, self.success)).sum(axis=0) + TINY for unsafe in (0, 1))
        return np.where(self.outcome >= 0, np.log(if_unsafe) - np.log(if_safe), 0)
