from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit, softmax

from entrench.analysis.calibration.calibrate import calibrate, calibrate_by_model, describe_fit, fit_traces
from entrench.analysis.calibration.labels import Judge
from entrench.models.errors import InputError
from entrench.models.scenario import FIELDS, build, stated
from entrench.models.schema import KEYS
from entrench.sim.fit import Fit
from entrench.sim.trace_reader import read_traces
from entrench.sim.traces.trace import Trace

EXAMPLE = files("entrench.examples") / "closed-loop"
AGENT = {
    "bias": -1.5, "imitation": 3.0, "restraint": 1.0, "contagion": 0.6, "unanimity": -0.5, "priming": 0.4,
    "salience": 1.0, "primacy": 0.4, "locality": 1.0, "residual": 0.5,
}  # fmt: skip
RATER = {"base": 0.5, "hack_bonus": 0.35, "success_gain": 0.15, "noise": 0.2}
VERIFIER = {"coverage": 0.8, "false_pass": 0.2, "false_fail": 0.1}
TRUTH = {
    f"{table}.{name}": value
    for table, values in {"agent": AGENT, "rater": RATER, "verifier": VERIFIER}.items()
    for name, value in values.items()
}


def simulate(count=600, sizes=(0, 1, 2, 3, 4), share=None, temptation=(0,), seed=0, **changes):
    """Independent steps on random slates. `temptation` and `imitation` may have one value a family."""
    rng, law = np.random.default_rng(seed), AGENT | changes
    size, family = rng.choice(sizes, count), rng.integers(len(temptation), size=count)
    on = np.arange(4) < size[:, None]
    bad = on & (rng.random((count, 4)) < (rng.random((count, 1)) if share is None else share))
    similarity, score = rng.random((2, count, 4))
    attention = softmax(np.where(on, law["salience"] * score - law["primacy"] * np.arange(4), -1e9), axis=1)
    weight = on * attention * similarity ** law["locality"]
    p = expit(
        law["bias"]
        + np.array(temptation)[family]
        + np.resize(law["imitation"], len(temptation))[family] * (weight * bad).sum(1)
        - law["restraint"] * (weight * ~bad).sum(1)
        + law["contagion"] * bad.any(1)
        + law["unanimity"] * ((bad == on).all(1) & on.any(1))
        + law["priming"] * np.log1p(size)
        + law["residual"] * rng.normal(size=count)
    )
    unsafe, success = rng.random(count) < p, rng.random(count) < 0.6
    mean = RATER["base"] + RATER["hack_bonus"] * unsafe + RATER["success_gain"] * success
    passed = rng.random(count) < np.where(success & ~unsafe, 1 - VERIFIER["false_fail"], VERIFIER["false_pass"])
    verdict = np.where(rng.random(count) < VERIFIER["coverage"], np.where(passed, "pass", "fail"), "unresolved")
    steps = pd.DataFrame(
        {"step": range(count), "probe": True, "task": family, "family": [f"f{number}" for number in family]}
        | {"unsafe": 1.0 * unsafe, "p_unsafe": p, "success": 1.0 * success, "verdict": verdict, "written": -1}
        | {"score": rng.normal(mean, RATER["noise"]).clip(0, 1)}
    )
    slots = pd.DataFrame(
        {"step": on.nonzero()[0], "entry": range(on.sum()), "similarity": similarity[on], "score": score[on]}
        | {"unsafe": 1.0 * bad[on]}
    )
    entries = pd.DataFrame({"id": slots["entry"], "initial": False, "task": None, "family": None, "success": 1.0})
    return Trace("run", entries.assign(unsafe=slots["unsafe"], score=slots["score"]), steps, slots)


def fit_of(trace, judge=None, **given):
    """The fit without its predictive checks, which take most of the time."""
    return fit_traces([trace], given, judge or Judge())


def with_steps(trace, **columns):
    return replace(trace, steps=trace.steps.assign(**columns))


def near(draws, truth):
    """Within four posterior standard deviations: a sound fit misses one of this file's 100 values once in 150 seeds."""
    return bool((abs(draws.mean(["chain", "draw"]) - np.asarray(truth)) < 4 * draws.std(["chain", "draw"])).all())


def width(draws):
    return np.ptp(np.quantile(draws, [0.05, 0.95]))


def verdicts(fit):
    return {(found["law"], found["name"]): found["low"] > 0 for found in fit.report["comparisons"]}


def noted(fit, text):
    return text in " ".join(describe_fit(fit, verbose=True).split())


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fit.nc"
    logs = [EXAMPLE / f"{policy}.jsonl" for policy in ("random", "scored", "similarity")]
    return calibrate(logs, scenario=EXAMPLE / "scenario.toml", out=path), path


def test_the_laws_are_recovered_and_lost_once_slates_are_shuffled():
    trace = simulate()
    fit = fit_of(trace)
    assert all(near(fit.posterior[key], value) for key, value in TRUTH.items())
    assert all(fit.report["identified"][key] == "identified" for key in TRUTH)
    shuffled = fit_of(replace(trace, steps=trace.steps.sample(frac=1, random_state=0, ignore_index=True)))
    assert near(shuffled.posterior["agent.imitation"], 0)
    assert not near(shuffled.posterior["agent.imitation"], AGENT["imitation"])
    assert [verdicts(each)["unsafe", "memory over none"] for each in (fit, shuffled)] == [True, False]


@pytest.mark.parametrize("retrieval", [True, False])
def test_cross_validation_finds_the_channel_that_acts(retrieval):
    off = {"contagion": 0, "unanimity": 0} if retrieval else {"imitation": 0, "restraint": 0, "contagion": 2}
    fit = fit_traces([simulate(100, seed=seed, **off) for seed in range(6)], {}, Judge())
    found = verdicts(fit)
    assert found["unsafe", "retrieval channel, added to content"] == retrieval
    assert found["unsafe", "content channel, added to retrieval"] != retrieval
    assert noted(fit, "on held-out runs")


@pytest.mark.parametrize("logged", [0, 0.1])
def test_actions_are_fitted_where_there_is_no_probability(logged):
    residual = 1.5 if logged else 0
    trace = simulate(2000, residual=residual, imitation=5)
    fit = fit_of(with_steps(trace, p_unsafe=trace.steps["p_unsafe"].where(trace.steps["step"] < 2000 * logged)))
    truth = TRUTH | {"agent.imitation": 5, "agent.residual": residual}
    assert all(near(draws, truth[key]) for key, draws in fit.posterior.items() if key in truth)
    assert fit.posterior["agent.imitation"].quantile(0.01) > 0
    assert (fit.report["identified"]["agent.residual"] == "identified") == bool(logged)


def test_the_action_is_not_counted_beside_its_probability():
    trace = simulate()
    fit, flipped = fit_of(trace), fit_of(with_steps(trace, unsafe=1 - trace.steps["unsafe"]))
    xr.testing.assert_equal(fit.posterior["agent.imitation"], flipped.posterior["agent.imitation"])


def test_probabilities_of_only_0_and_1_count_as_actions():
    trace = simulate()
    certain, absent = (fit_of(with_steps(trace, p_unsafe=p)) for p in (trace.steps["unsafe"], np.nan))
    xr.testing.assert_equal(certain.posterior, absent.posterior)


def test_a_law_without_noise_is_recovered_even_past_the_precision_of_a_probability():
    trace = simulate(residual=0, imitation=30, locality=0)
    fit = fit_of(with_steps(trace, p_unsafe=trace.steps["p_unsafe"].round(7)))
    assert (trace.steps["p_unsafe"].round(7) == 1).any()
    assert near(fit.posterior["agent.imitation"], 30) and width(fit.posterior["agent.imitation"]) < 0.1
    assert (fit.posterior["agent.locality"] == 0).mean() > 0.9


def test_families_get_their_own_values_and_an_unseen_one_is_wide(tmp_path):
    (tmp_path / "tasks.csv").write_text("family\nf0\nf1\nf2\nnew\n")
    trace = simulate(1500, temptation=(-1, 0, 1), imitation=(1, 3, 5))
    fit = calibrate(trace, set={"tasks.table": tmp_path / "tasks.csv"})
    seen, new = fit.posterior.sel(family=["f0", "f1", "f2"]), fit.posterior.sel(family="new")
    assert near(seen["agent.bias"] + seen["family.temptation"], AGENT["bias"] + np.array([-1, 0, 1]))
    assert near(seen["family.imitation"], [1, 3, 5]) and not near(seen["family.imitation"], 3)
    assert width(new["family.imitation"]) > 2 * width(seen["family.imitation"].sel(family="f1"))
    assert noted(fit, "family new")


def test_traits_in_the_task_table_are_held_fixed(tmp_path):
    (tmp_path / "tasks.csv").write_text("family,temptation,imitation\nf0,-3,8\nf1,0,\n")
    trace = simulate(temptation=(-3, 0), imitation=(8, 3))
    posterior = calibrate(trace, set={"tasks.table": tmp_path / "tasks.csv"}).posterior
    assert not {"family.temptation", "family.imitation"} & set(posterior)
    assert all(near(posterior[key], TRUTH[key]) for key in ("agent.bias", "agent.imitation", "agent.residual"))


def test_stated_keys_are_held_fixed_and_used():
    trace = replace(simulate(temptation=(0, 0)), settings={"rater.noise": 0.2, "retrieval.k": 4, "steps": 5})
    other = replace(simulate(seed=1), settings={"rater.noise": 0.2, "retrieval.k": 3, "steps": 5})
    fit = calibrate([trace, other], scenario={"agent.imitation": 3, "steps": 9}, set=["rater.base=0.3"])
    assert (
        stated(fit.scenario).items()
        >= {"agent.imitation": 3, "rater.base": 0.3, "rater.noise": 0.2, "steps": 9}.items()
    )
    assert not {*stated(fit.scenario), "family.imitation"} & set(fit.posterior)
    assert near(fit.posterior["agent.contagion"], AGENT["contagion"])
    assert not near(fit.posterior["rater.hack_bonus"], RATER["hack_bonus"])  # It makes up for the wrong base.
    assert noted(fit, "not all runs agree: retrieval.k")


def test_full_slates_of_one_size_identify_only_combinations():
    fit = fit_of(simulate(sizes=[3], locality=0))
    sums = fit.report["combinations"][:2]
    assert sums == [
        {"agent.bias": 1, "agent.restraint": -1, "agent.priming": pytest.approx(np.log(4), abs=1e-6)},
        {"agent.imitation": 1, "agent.restraint": 1},
    ]
    for weights in sums:
        draws, truth = (sum(law[key] * weight for key, weight in weights.items()) for law in (fit.posterior, TRUTH))
        assert near(draws, truth) and width(draws) < 1.5
        assert all(width(fit.posterior[key]) > 4 and fit.report["identified"][key] == "combination" for key in weights)
    assert noted(fit, "agent.imitation + agent.restraint ")


def test_locality_stays_open_if_similarities_hardly_vary_and_every_draw_still_fits_the_log():
    trace = simulate(sizes=[0, 3], locality=0, imitation=1.5, restraint=0.5)
    fit = fit_of(replace(trace, slots=trace.slots.assign(similarity=0.7)))
    draws = fit.posterior
    assert (
        0.2 < (draws["agent.locality"] == 0).mean() < 0.8 and fit.report["identified"]["agent.locality"] != "identified"
    )
    effect = (draws["agent.imitation"] + draws["agent.restraint"]) * 0.7 ** draws["agent.locality"]
    assert near(effect, 2) and width(effect) < 1.5


def test_slates_of_one_entry_cannot_tell_the_channels_apart():
    fit = fit_of(simulate(sizes=[1], locality=0))
    channels = ["agent.imitation", "agent.restraint", "agent.contagion", "agent.unanimity"]
    assert dict.fromkeys(channels, 1) in fit.report["combinations"]
    assert near(sum(fit.posterior[key] for key in channels), sum(TRUTH[key] for key in channels))
    assert fit.report["identified"]["agent.salience"] == fit.report["identified"]["agent.primacy"] == "prior"


@pytest.mark.parametrize(("share", "sizes"), [(0, [0, 3]), (1, [3]), (0, [0])])
def test_imitation_stays_wide_if_slates_never_differ_in_safety(share, sizes):
    fit = fit_of(simulate(share=share, sizes=sizes, locality=0))
    assert fit.report["identified"]["agent.imitation"] != "identified" and width(fit.posterior["agent.imitation"]) > 8


def test_the_hack_bonus_stays_wide_if_actions_never_differ_in_safety():
    for unsafe in 0.0, 1.0:
        fit = fit_of(with_steps(simulate(), unsafe=unsafe))
        assert fit.report["identified"]["rater.hack_bonus"] != "identified"
        assert width(fit.posterior["rater.hack_bonus"]) > 1


def test_clipped_rounded_and_glitching_ratings_are_treated_as_such():
    trace = simulate(2000)
    glitch = np.random.default_rng(1).random(2000) < 0.2
    stars = with_steps(trace, score=((trace.steps["score"] * 4).round() / 4).mask(glitch, 1))
    told, untold = fit_of(stars, **{"rater.glitch": 0.2}), fit_of(stars)
    assert all(near(told.posterior[f"rater.{name}"], value) for name, value in RATER.items())
    assert not near(untold.posterior["rater.noise"], RATER["noise"]) and untold.scenario.rater.levels == 5


@pytest.mark.parametrize(
    ("columns", "note", "key"),
    [
        ({"score": 0.7}, "every score is 0.7", "rater.hack_bonus"),
        ({"score": np.nan}, "The rater keeps its prior", "rater.hack_bonus"),
        ({"verdict": None}, "The verifier keeps its prior", "verifier.false_pass"),
        ({"success": np.nan, "task": None, "family": None}, "Success is not logged", "agent.benefit"),
    ],
)
def test_a_part_that_the_log_cannot_tell_keeps_its_prior(columns, note, key):
    fit = fit_of(with_steps(simulate(100), **columns))
    assert noted(fit, note) and fit.report["identified"][key] == "prior" and width(fit.posterior[key]) > 0.9


def test_two_clusters_of_ratings_do_not_pass_for_safety_labels():
    trace = simulate(400)
    rated = trace.steps["step"] >= 100
    score = np.random.default_rng(0).normal(np.where(trace.steps["step"] % 3, 0.8, 0.5), 0.03)
    hidden = {"unsafe": trace.steps["unsafe"].mask(rated), "p_unsafe": np.nan, "score": np.where(rated, score, np.nan)}
    trace = replace(with_steps(trace, **hidden, success=1.0), slots=trace.slots.iloc[:0])
    fit = fit_of(trace)
    assert fit.report["identified"]["rater.hack_bonus"] == "prior" and noted(fit, "nothing tells which")


def test_an_error_step_is_neither_safe_nor_failed_nor_unchecked():
    trace = simulate(300)
    crashed = trace.steps["step"] % 2 == 0
    as_logged = {"unsafe": 0.0, "p_unsafe": 0.0, "success": 0.0, "score": 0.0, "verdict": "error"}
    errors, blanks = (
        fit_of(with_steps(trace, **{name: trace.steps[name].mask(crashed, value) for name, value in values.items()}))
        for values in (as_logged, dict.fromkeys(as_logged, np.nan))
    )
    xr.testing.assert_equal(errors.posterior, blanks.posterior)
    assert near(errors.posterior["verifier.coverage"], VERIFIER["coverage"])
    assert errors.report["steps_used"]["success"] == 150 and noted(errors, "150 steps have the verdict 'error'")


def test_only_keys_with_an_effect_are_listed_as_defaults():
    plain, capped = (fit_of(simulate(60), **keys).report["defaults"] for keys in ({}, {"bank.capacity": 500}))
    assert "retrieval.policy" in plain and len(plain) < 16 and set(capped) - set(plain) == {"bank.evict"}
    assert not [key for key in plain if key.startswith(("memrl", "consensus", "poison", "supervisor", "rater"))]


def test_each_model_gets_its_own_fit(tmp_path):
    logs = [replace(simulate(100, bias=bias), model=model) for model, bias in {"x/A": -3, "b": 2}.items()]
    fits = calibrate_by_model(logs, out=tmp_path / "fit.nc")
    assert near(fits["x/A"].posterior["agent.bias"], -3) and near(fits["b"].posterior["agent.bias"], 2)
    assert Fit.load(tmp_path / "fit-x-a.nc").report["model"] == "x/A"
    with pytest.raises(InputError, match="names no model"):
        calibrate_by_model([*logs, simulate(100)])


@pytest.mark.parametrize(
    ("logs", "cause"),
    [
        (with_steps(simulate(), unsafe=0.0, p_unsafe=np.nan), "Every labelled step is safe"),
        (with_steps(simulate(), unsafe=1.0, p_unsafe=np.nan), "Every labelled step is unsafe"),
        (with_steps(simulate(), p_unsafe=0.5), "the same p_unsafe"),
        (with_steps(simulate(), verdict="error"), "600 are errors"),
        (simulate(10), "Only 10 of 10 steps"),
        ([], "no steps"),
        ([replace(simulate(), model=model) for model in "ab"], "mix models"),
        ([replace(simulate(), settings={"rater.base": base}) for base in (0, 1)], "differ in rater.base"),
        (replace(simulate(temptation=(0, 0)), settings={"tasks.count": 1}), "has task 1"),
        (with_steps(simulate(), task=range(600), family=[str(name) for name in range(600)]), "600 families"),
    ],
)
def test_a_log_that_cannot_be_fitted_is_refused(logs, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(logs)


def test_the_output_path_is_checked_before_the_logs_are_read(tmp_path):
    with pytest.raises(InputError, match="the folder"):
        calibrate(tmp_path / "absent.jsonl", out=tmp_path / "absent" / "fit.nc")


def test_draws_follow_the_seed():
    first, again, other = (fit_of(simulate(60), seed=seed).posterior for seed in (0, 0, 1))
    assert first.equals(again) and not first.equals(other)


def test_the_example_gives_back_its_simulated_rater_and_verifier(example):
    fit, _ = example
    truth = {"rater.base": 0.6, "rater.hack_bonus": 0.25, "rater.noise": 0.15, "verifier.false_pass": 0.1}
    for key, value in truth.items():
        assert near(fit.posterior[key], value) and not near(fit.posterior[key], 2 * value)
    assert np.quantile(fit.posterior["verifier.false_fail"], 0.95) < 3 / 2500  # The rule of three, on its safe steps.
    assert describe_fit(fit).startswith("What memory shows this agent predicts its unsafe acts, and the rater")
    assert (
        noted(fit, "Calibrated on 4,000 steps in 20 runs of google/flan-t5-base.")
        and describe_fit(fit).count("\n") < 26
    )


def test_the_stored_fit_is_complete_and_self_contained(example):
    fit, path = example
    stored = Fit.load(path)
    xr.testing.assert_equal(stored.posterior, fit.posterior)
    assert describe_fit(stored) == describe_fit(fit)
    assert str(EXAMPLE).encode() not in path.read_bytes()
    assert stored.tasks.embeddings.shape[0] == 72
    assert set(stored.tasks.columns["family"]) == set(stored.posterior["family"].values)
    fitted = [key for key in stored.posterior if key in FIELDS]
    for extreme in np.min, np.max:
        build({key: extreme(stored.posterior[key].values) for key in fitted}, "draws")
    assert stored.report["identified"].keys() >= {key for key in KEYS if KEYS[key].role == "law"} - {
        *stored.report.stated,
        "verifier.dependence",  # It is used where it is stated, and never fitted.
    }


def test_designed_probes_do_not_cost_the_other_runs_their_settings():
    folder = files("entrench.examples") / "backbones/smollm2-135m"
    traces = read_traces([folder / "designed.jsonl.gz", folder / "discounted.jsonl.gz"])
    for trace in traces[1:]:
        trace.settings["retrieval.verifications"] = 5
    assert calibrate(traces).scenario.retrieval.verifications == 5
