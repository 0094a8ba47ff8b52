import math

import numpy as np
import pytest

import entrench
from entrench import InputError, load_scenario
from entrench.sim.core.metrics import MEANINGS

SMALL = {"steps": 300, "replicates": 4}


def run(formula, **constants):
    return entrench.run(SMALL, set={"retrieval.formula": formula, "retrieval.constants": constants})


def test_a_formula_equal_to_scored_gives_the_same_run():
    scored = entrench.run(SMALL)
    assert run("(1 - w) * similarity\n + w * score", w=0.5).equals(scored)
    assert not run("(1 - w) * similarity\n + w * score", w=0.6).equals(scored)


def test_a_python_function_works_like_its_formula(tmp_path):
    def boosted(similarity, uses, cap):
        return similarity * min(cap, 1 + 0.1 * math.log1p(uses))

    result = run(boosted, cap=1.2)
    assert result.equals(run("similarity * min(cap, 1 + 0.1 * log1p(uses))", cap=1.2))
    assert "def boosted" in entrench.provenance(result)["scenario"]["retrieval.formula"]


def test_constants_formulas_and_policies_can_be_swept():
    formula = {"retrieval.formula": "similarity + min(cap, score)"}
    result = entrench.sweep(SMALL, set=formula, vary=["retrieval.policy=R1,formula", "retrieval.constants.cap=0:1:2"])
    rows = result[list(MEANINGS)].drop_vars(["retrieval.policy", "retrieval.constants.cap"])
    assert (
        rows.isel({"retrieval.policy": 0}, drop=True)
        .isel({"retrieval.constants.cap": 0})
        .equals(rows.isel({"retrieval.policy": 1, "retrieval.constants.cap": 0}))
    )
    assert (result["gini"][1, 1] == entrench.run(SMALL)["gini"]).all()
    assert entrench.provenance(result)["scenario"]["retrieval.formula"] == formula["retrieval.formula"]
    listed = entrench.sweep(SMALL, vary=["retrieval.formula=similarity,similarity + min(1, score)"])
    assert (listed["gini"].to_numpy() == result["gini"][1].to_numpy()).all()


def test_the_later_of_a_formula_and_a_policy_holds():
    assert load_scenario("generative-agents", ["retrieval.policy=R2"]).retrieval.formula is None
    assert load_scenario("tame", ["retrieval.formula=score"]).retrieval.policy == "formula"
    with pytest.raises(InputError, match="only one"):
        load_scenario({"retrieval": {"policy": "scored", "formula": "score"}})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (
            "0.5 * simlarity",
            "character 7 of '0.5 * >>simlarity<<': unknown name 'simlarity'. Did you mean 'similarity'?",
        ),
        ("score * cap", "Set retrieval.constants.cap"),
        ("score - unsafe", "no memory system can see"),
        ("score ^ 2", "write a power as **"),
        ("score + * 2", "character 9"),
        ("(score + 1", "never closed"),
        ("log(score, 2)", "takes 1 argument"),
        ("logp1(uses)", "Did you mean 'log1p'?"),
        ("1e999 * score", "finite"),
        ("0.5", "reads something of an entry"),
        ("__import__('os').getcwd()", "only finite numbers"),
        ("open('x')", "unknown function"),
        ("score.real", ">>score.real<<"),
        ("[score for _ in (1,)]", "only finite numbers"),
        ("(lambda: score)()", "only finite numbers"),
        ("-" * 200 + "score", "nested more than"),
        ("(" * 900 + "score" + ")" * 900, "nested"),
        ("score+" * 500 + "1", "limit of 2,000"),
        (lambda score, mood: score, "unknown name 'mood'"),
    ],
)
def test_a_bad_formula_is_refused_at_its_place(formula, message):
    with pytest.raises(InputError) as error:
        load_scenario({"retrieval.formula": formula})
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("formula", "constants", "message"),
    [
        ("passes / checks", {}, "gave NaN"),
        ("minmax(passes / checks) + score", {}, "gave NaN"),
        ("score + 0 / 0", {}, "gave NaN"),
        ("score * cap", {"cap": 1, "cpa": 2}, "no formula reads it"),
        (lambda score: str(score), {}, "cannot compile"),
    ],
)
def test_a_formula_that_cannot_rank_is_never_used_in_silence(formula, constants, message):
    with pytest.raises(InputError, match=message):
        run(formula, **constants)


LIFT = np.array([1.0])


def test_a_function_reads_todays_globals_and_closure():
    def key(similarity, score):
        return similarity + weight * LIFT[0] * score

    def gini(formula):
        keys = {"retrieval.formula": formula, "steps": 60, "replicates": 2}
        return entrench.run(set=keys)["gini"].values.tolist()

    plain, scored = gini("similarity"), gini("similarity + score")
    found = []
    for weight, LIFT[0] in (1.0, 1.0), (0.0, 1.0), (1.0, 0.0):  # noqa: B007
        found.append(gini(key))
    assert found == [scored, plain, plain]
    assert scored != plain
