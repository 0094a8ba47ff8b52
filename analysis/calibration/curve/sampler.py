"""Approximate Bayesian computation for curves, by pyABC's sequential Monte Carlo.

The sampler moves the six terms of the unsafe logit. Every other open key is drawn afresh from its prior for each
simulation and kept with it, so the accepted particles are still a sample of the joint posterior.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyabc

from entrench.analysis.calibration.curve.model import CurveModel, Particles
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import PRIORS, draw_prior
from entrench.models.errors import InputError

POPULATION = 200
SIMULATIONS = 20_000  # No generation starts after this many, and one is given up at three times as many.
WIDEST = 4.0  # No distance is larger, so the first generation is the prior.
KEPT = 0.2  # Each generation's tolerance is this quantile of the last one's distances.


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    """pyABC draws from NumPy's global generator. Seed that, and give it back as it was."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(rng.integers(2**32))  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


class _InBatches(pyabc.sampler.Sampler):  # type: ignore[misc]
    """pyABC's own samplers simulate one particle a call, which costs many times what the engine takes for it."""

    def __init__(
        self, model: CurveModel, moved: list[str], others: Mapping[str, Floats | None], rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._model, self._moved, self._others, self._rng = model, moved, others, rng
        self.deadline, self.simulations, self.timed_out = np.inf, 0, False
        self.last: tuple[pd.DataFrame, Floats, float] | None = None

    def propose(self, count: int, kernel: Any = None) -> pd.DataFrame:
        rng = self._rng
        values = {
            key: draw_prior(key, rng, count) if draws is None else rng.choice(draws, count)
            for key, draws in (dict.fromkeys(self._moved) | dict(self._others)).items()
        }
        return pd.DataFrame(values | ({} if kernel is None else kernel.rvs(count).to_dict("list")))

    def sample_until_n_accepted(self, n: int, simulate_one: Any, t: int, *, ana_vars: Any, **_: Any) -> Any:
        model, sample, before = self._model, self._create_empty_sample(), self.simulations
        kernel, tolerance = ana_vars.transitions[0] if t else None, ana_vars.eps(t)
        near: list[pd.DataFrame] = []
        while sum(map(len, near)) < n:
            self.timed_out = time.monotonic() > self.deadline
            if self.timed_out or self.simulations >= 3 * SIMULATIONS:
                sample.ok = False
                return sample
            values = self.propose(min(2 * n, model.at_once), kernel)
            gaps = model.summarise(model.simulate(values, self._rng)) - model.summarise(model.observed)
            distance = np.linalg.norm(gaps, axis=1)
            near.append(values.assign(distance=distance)[distance <= tolerance])
            self.simulations += len(values)
        self.nr_evaluations_, values = self.simulations - before, pd.concat(near, ignore_index=True)[:n]
        distances, moved, weights = values.pop("distance"), values[self._moved], np.ones(n)
        if kernel is not None:
            prior = np.exp(sum(PRIORS[key].log_density(moved[key].to_numpy()) for key in self._moved))
            weights = prior / kernel.pdf(moved)
        for row, weight, distance in zip(moved.to_dict("records"), weights, distances, strict=True):
            sample.append(pyabc.Particle(0, pyabc.Parameter(row), weight, {}, distance))
        self.last = values, weights / weights.sum(), float(tolerance)
        return sample


def sample(
    model: CurveModel, moved: list[str], others: Mapping[str, Floats | None], seconds: float, rng: np.random.Generator
) -> Particles:
    """`others` has draws of each other open key, or None for its prior. After `seconds`, no more is simulated."""
    logging.getLogger("ABC").setLevel(logging.ERROR)
    sampler = _InBatches(model, moved, others, rng)
    model.simulate(sampler.propose(1), rng)  # Compiling does not count towards the time.
    sampler.deadline = time.monotonic() + seconds
    smc = pyabc.ABCSMC(
        pyabc.Model(),
        pyabc.Distribution({key: pyabc.RV("norm", PRIORS[key].centre, PRIORS[key].scale) for key in moved}),
        pyabc.NoDistance(),  # The sampler measures it.
        population_size=POPULATION,
        eps=pyabc.QuantileEpsilon(initial_epsilon=WIDEST, alpha=KEPT),
        transitions=pyabc.MultivariateNormalTransition(scaling=2),  # A narrower kernel gives very uneven weights.
        sampler=sampler,
    )
    smc.new("sqlite://", {})  # In memory.
    with _seeded(rng):
        smc.run(max_total_nr_simulations=SIMULATIONS)
    if sampler.last is None:
        raise InputError(f"{seconds:g} s were too few for the curve's first round of simulations. Raise --seconds.")
    values, weights, tolerance = sampler.last
    return Particles(values, weights, sampler.simulations, tolerance, sampler.timed_out)
