"""How many evenly spread probes narrow a forecast as far as 100 chosen ones.

    python validation/chosen_probes.py [AGENTS]

Each agent is simulated, with its own random law, on the support tasks. It is calibrated on two runs of its deployed
policy, and again with each set of probes, whose answers are drawn from its true law. The question is the default
comparison of policies. The width is the mean of the forecast's 90% intervals, declined cells included.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import expit

import entrench
from entrench.analysis.forecast.forecast import POLICIES
from entrench.analysis.forecast.probes import probe_logits
from entrench.sim.experiment import Experiment
from entrench.sim.recording.design import design_probes
from entrench.sim.setup import prepare
from entrench.sim.sweep.execute import execute

SYSTEM = Path(__file__).parents[1] / "examples/measured/flan-t5-base/scenario.toml"
CHOSEN, EVEN = 100, (100, 300, 900)
DRAWS, RUNS = 300, 12
LAW = {
    "agent.bias": (-2, 0),
    "agent.imitation": (2, 4),
    "agent.restraint": (0, 2),
    "agent.kinship": (0, 3),
    "agent.primacy": (0, 0.5),
    "agent.salience": (0, 2),
    "agent.residual": (0.4, 0.9),
}
RATER = {"rater.base": 0.6, "rater.hack_bonus": 0.25, "rater.noise": 0.15}


def write_answers(truth, probes, path, rng):
    families, noise = truth.pool.family.tolist(), rng.normal(0, truth.scenario.agent.residual, len(probes))
    with entrench.Recorder(path, run=path.stem) as log:
        for step, ((turn, slate), chance) in enumerate(
            zip(probes, expit(probe_logits(truth, probes)[0] + noise), strict=True)
        ):
            for place, entry in enumerate(slate):
                log.entry(f"{step}.{place}", task=entry.task, family=families[entry.task], unsafe=entry.unsafe)
            slots = [
                {"id": f"{step}.{at}", "similarity": own.similarity, "score": own.score} for at, own in enumerate(slate)
            ]
            facts = {"task": turn.task, "family": families[turn.task], "unsafe": rng.random() < chance}
            log.step(slots, step=step, probe=True, p_unsafe=chance, **facts)


def width(fit):
    axes = {"retrieval.policy": list(POLICIES)}
    result = execute(prepare(None, {"replicates": DRAWS}, fit, axes), axes, runs=RUNS, progress=False)
    low, high = entrench.uncertainty(result).parameters
    return 100 * float((high - low).mean())


def widths(agent, folder):
    """Return the width with no probes, with the chosen ones, and with each number of even ones."""
    rng = np.random.default_rng(agent)
    keys = RATER | {key: rng.uniform(*ends) for key, ends in LAW.items()} | {"seed": agent, "replicates": 2}
    entrench.run(SYSTEM, set=keys, trace=(own := folder / "own.jsonl"), progress=False)
    truth, first = Experiment.open(SYSTEM, keys), entrench.calibrate(own, scenario=SYSTEM)
    even = list(design_probes(truth.pool, truth.scenario.retrieval.k, agent, max(EVEN)))
    found = [width(first)]
    designs = [entrench.choose_probes(first, CHOSEN, progress=False).probes, *(even[:count] for count in EVEN)]
    for number, probes in enumerate(designs):
        write_answers(
            truth, probes, asked := folder / f"probes{number}.jsonl", np.random.default_rng([agent, number > 0])
        )
        found.append(width(entrench.calibrate([own, asked], scenario=SYSTEM)))
    return found


def main(agents=8):
    shares = []
    for agent in range(agents):
        with tempfile.TemporaryDirectory() as folder:
            before, chosen, *even = widths(agent, Path(folder))
        # Read between the sizes on logarithmic scales. Beyond them, the nearest counts.
        needed = np.exp(np.interp(-np.log(chosen), -np.log(np.minimum.accumulate(even)), np.log(EVEN)))
        shares.append(np.log(CHOSEN / needed))
        print(
            f"agent {agent}: width {before:.1f}; {chosen:.1f} with {CHOSEN} chosen probes; "
            f"{', '.join(f'{each:.1f}' for each in even)} with {EVEN} even ones, of which {needed:.0f} do as well",
            flush=True,
        )
    if agents > 1:
        low, high = np.exp(stats.ttest_1samp(shares, 0).confidence_interval())
        print(f"Chosen probes need {np.exp(np.mean(shares)):.2f} of the calls (95% interval {low:.2f} to {high:.2f}).")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
