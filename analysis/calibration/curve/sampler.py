"""Approximate Bayesian computation for curves, by population Monte Carlo (Beaumont and others, 2009).

The sampler moves the six terms of the unsafe logit. Every other open key is drawn afresh from its prior for each
simulation and kept with it, so the accepted particles are still a sample of the joint posterior. Libraries simulate
one particle a call, which costs many times what the engine takes for it in a batch.
"""

import time
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import gaussian_kde

from entrench.analysis.calibration.curve.model import CurveModel, Particles
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import PRIORS, draw_prior
from entrench.models.errors import InputError

POPULATION = 200
SIMULATIONS = 20_000  # No generation starts after this many, and one is given up at three times as many.
WIDEST = 4.0  # No distance is larger, so the first generation is the prior.
KEPT = 0.2  # Each generation's tolerance is this quantile of the last one's distances.
WIDER = 2**0.5  # Than Silverman's kernel, which gives very uneven weights.


def sample(
    model: CurveModel, moved: list[str], others: Mapping[str, Floats | None], seconds: float, rng: np.random.Generator
) -> Particles:
    """`others` has draws of each other open key, or None for its prior. After `seconds`, no more is simulated."""

    def propose(count: int, kernel: gaussian_kde | None) -> pd.DataFrame:
        values = {
            key: draw_prior(key, rng, count) if draws is None else rng.choice(draws, count)
            for key, draws in (dict.fromkeys(moved) | dict(others)).items()
        }
        return pd.DataFrame(values | (dict(zip(moved, kernel.resample(count, rng), strict=True)) if kernel else {}))

    model.simulate(propose(1, None), rng)  # Compiling does not count towards the time.
    deadline, simulations, tolerance, kernel, last = time.monotonic() + seconds, 0, WIDEST, None, None
    while simulations < SIMULATIONS:
        near: list[pd.DataFrame] = []
        while sum(map(len, near)) < POPULATION:
            if (timed_out := time.monotonic() > deadline) or simulations >= 3 * SIMULATIONS:
                if last is None:
                    raise InputError(
                        f"{seconds:g} s were too few for the curve's first round of simulations. Raise --seconds."
                    )
                return last._replace(simulations=simulations, timed_out=timed_out)
            values = propose(min(2 * POPULATION, model.at_once), kernel)
            gaps = model.summarise(model.simulate(values, rng)) - model.summarise(model.observed)
            distance = np.linalg.norm(gaps, axis=1)
            near.append(values.assign(distance=distance)[distance <= tolerance])
            simulations += len(values)
        values = pd.concat(near, ignore_index=True)[:POPULATION]
        distances, points, weights = values.pop("distance"), values[moved].to_numpy().T, np.ones(POPULATION)
        if kernel:
            weights = np.exp(sum(PRIORS[key].log_density(values[key].to_numpy()) for key in moved)) / kernel(points)
        last = Particles(values, weights / weights.sum(), simulations, tolerance, False)
        tolerance = float(np.quantile(distances, KEPT, weights=weights, method="inverted_cdf"))
        kernel = gaussian_kde(points, lambda kde: WIDER * kde.silverman_factor(), weights)
    assert last is not None
    return last
