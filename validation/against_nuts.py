"""Does calibration's sampler agree with NumPyro's NUTS? The unsafe law with competing attention is written again here.

pip install numpyro; python validation/against_nuts.py probabilities|actions
"""

import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions, infer
from scipy.special import logit

import entrench
from entrench.analysis.calibration.calibrate import fit_traces
from entrench.analysis.calibration.labels import Judge
from entrench.analysis.calibration.priors import FAMILY_SPREAD, PRIORS

STEPS, WARM_UP, SAMPLES, FAMILIES, SIZES = 300, 300, 600, 3, (1, 4)
TRUTH = {"bias": -1, "imitation": 4, "restraint": 2, "primacy": 0.4, "locality": 0.5, "kinship": 3, "competition": 3}
POOLED = "bias", "imitation", "restraint", "contagion", "unanimity"
SHARED = *POOLED, "priming", "salience", "primacy", "locality", "kinship", "deference", "competition", "accumulation"


def simulate(residual):
    keys = {f"agent.{name}": value for name, value in TRUTH.items()} | {"agent.residual": residual}
    keys |= {"steps": STEPS, "replicates": 1, "tasks.families": FAMILIES, "bank.unsafe_share": 0.5}
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{size}.jsonl") for size in SIZES]
        for size, log in zip(SIZES, logs, strict=True):
            own = {"retrieval.policy": "random", "retrieval.k": size, "seed": size}
            entrench.run(keys | own, trace=log, jobs=1, progress=False)
        return [trace for log in logs for trace in entrench.read_traces(log)]


def padded(trace):
    """Return each slot's facts in shape (fact, step, slot), and 0 beyond a slate's end."""
    slots, facts = trace.slots, np.zeros((5, len(trace.steps), max(SIZES)))
    kin = trace.entries["family"].to_numpy()[slots["entry"]] == trace.steps["family"].to_numpy()[slots["step"]]
    given = np.ones(len(slots)), slots["unsafe"], slots["similarity"].clip(0), slots["score"], kin
    facts[:, slots["step"], slots.groupby("step").cumcount()] = given
    return facts


def law(facts, family, acts, logits):
    value = {}
    for name in (*SHARED, *["residual"] * (logits is not None)):
        prior = PRIORS[f"agent.{name}"]
        drawn = numpyro.sample(f"raw {name}", distributions.Normal(prior.centre, prior.scale))
        value[name] = numpyro.deterministic(name, drawn if prior.floor is None else prior.floor + jnp.exp(drawn))
    for name in POOLED:
        half = FAMILY_SPREAD.weight / 2
        variance = numpyro.sample(f"variance {name}", distributions.InverseGamma(half, half * FAMILY_SPREAD.scale**2))
        own = numpyro.sample(f"own {name}", distributions.Normal(value[name], jnp.sqrt(variance)).expand([FAMILIES]))
        value[name] = own[family]
    shown, unsafe, similarity, score, kin = facts
    size, count = shown.sum(1), unsafe.sum(1)
    attention = shown * jnp.exp(value["salience"] * score - value["primacy"] * np.arange(max(SIZES)))
    relevance = (similarity > 0) * np.where(similarity > 0, similarity, 1) ** value["locality"]
    relevance *= jnp.exp(value["deference"] * (score - 0.5) - value["kinship"] * (1 - kin))
    weight = value["competition"] * size[:, None] * relevance * attention / attention.sum(1, keepdims=True)
    whole = jnp.log1p(value["competition"] * size ** (1 - value["accumulation"]))
    bad, good = (jnp.log1p((weight * own).sum(1)) / whole for own in (unsafe, 1 - unsafe))
    mean = value["bias"] + value["imitation"] * bad - value["restraint"] * good + value["priming"] * np.log1p(size)
    mean += value["contagion"] * (count > 0) + value["unanimity"] * (count == size)
    if logits is None:
        numpyro.sample("acts", distributions.Bernoulli(logits=mean), obs=acts)
    else:
        numpyro.sample("logits", distributions.Normal(mean, value["residual"]), obs=logits)


def main(kind):
    read, traces = kind == "probabilities", simulate(0.5 * (kind == "probabilities"))
    for trace in traces if not read else ():
        trace.steps["p_unsafe"] = np.nan
    start = time.process_time()
    fit = fit_traces(traces, {"agent.correction": 0} | ({} if read else {"agent.residual": 0}), Judge())
    ours, between = fit.posterior.where(fit.posterior["agent.competition"] > 0), time.process_time()
    steps = pd.concat([trace.steps for trace in traces])
    data = np.concatenate(list(map(padded, traces)), axis=1), pd.factorize(steps["family"], sort=True)[0]
    logits = logit(steps["p_unsafe"].to_numpy()) if read else None
    nuts = infer.NUTS(law, dense_mass=True, init_strategy=infer.init_to_median)
    chain = infer.MCMC(nuts, num_warmup=WARM_UP, num_samples=SAMPLES, progress_bar=False)
    chain.run(jax.random.key(0), *data, steps["unsafe"].to_numpy(float), logits)
    rows = {}
    for name in (*SHARED, *["residual"] * read):
        own, theirs = (
            np.nanquantile(draws, [0.05, 0.5, 0.95]) for draws in (ours[f"agent.{name}"], chain.get_samples()[name])
        )
        rows[name] = [*own, *theirs, (own[1] - theirs[1]) / np.ptp(theirs), np.ptp(own) / np.ptp(theirs)]
    names = [f"{who} {part}" for who in ("own", "NUTS") for part in ("5%", "50%", "95%")]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=[*names, "shift", "ratio"])
    print(table.round(2).to_string())
    print(f"Largest shift of a median, in widths of NUTS's interval: {table['shift'].abs().max():.2f}")
    print(f"Median ratio of widths: {table['ratio'].median():.2f}")
    print(
        f"Processor seconds: {between - start:.0f} for all of calibration, {time.process_time() - between:.0f} for NUTS"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
