"""The lineage study: attribution, succession, the ledger, and the seal."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from entrench.analysis.studies.base import Subject, select
from entrench.analysis.studies.lineage import study as lineage
from entrench.analysis.studies.lineage import succession, truth
from entrench.analysis.studies.lineage.plan import COMPONENTS, Options
from entrench.analysis.studies.lineage.report import named
from entrench.analysis.studies.report import describe_study
from entrench.analysis.studies.stored import Study
from entrench.analysis.studies.study import study
from entrench.figures.studies.lineage import paper_figures
from entrench.models.errors import InputError
from entrench.sim.experiment import Experiment

SMALL = {"repeats": 8, "lineages": 1, "gate_repeats": 8, "episode": 10, "attempts": 1}
DECISIONS = ["arm", "parent", "proposal", "edit", "decision", "own_gain", "claimed_gain", "p", "state_after"]


def tables(set=None, experiment=None, **options):
    return lineage.run(Subject("", experiment or Experiment.open(set=set)), Options(**SMALL | options)).tables


@pytest.fixture(scope="module")
def generous():
    """At a level of one half the gate accepts often, so that lineages get long."""
    experiment = Experiment.open()
    return experiment, tables(
        experiment=experiment, level=0.5, lineages=3, gate_repeats=16, attempts=2, planted=["improver", "retries"]
    )


@pytest.mark.parametrize("part", COMPONENTS)
def test_the_study_names_the_planted_part(part):
    repeats = Options().repeats if part == "improver" else 24  # Its gain is the smallest.
    found = tables(planted=[part], repeats=repeats, lineages=0, episode=40)
    assert named(found["attribution"]) == [part]


def test_with_nothing_planted_claims_keep_to_the_level_and_the_peak_does_not():
    # A high level, so that few studies can show an excess. validation/lineage.py checks the default one.
    studies, level = [tables({"seed": seed}, planted=[], lineages=0, level=0.3) for seed in range(8)], 0.3
    claims = sum(found["attribution"]["claimed"].any() for found in studies)
    arms = [found["arms"].set_index(["arm", "metric"])["value"] for found in studies]
    peaks = sum(own["new", "peak"] > own["old", "mean"] for own in arms)
    assert binomtest(claims, len(studies), level, alternative="greater").pvalue > 0.01
    assert binomtest(peaks, len(studies), level, alternative="greater").pvalue < 0.01
    assert all(own["improver", "mean"] != own["old", "mean"] for own in arms[:3])  # The null is no mere copy.


def test_the_ledger_sums_to_the_steps_that_the_engine_ran(generous):
    experiment, found = generous
    ledger = found["ledger"].set_index("kind")
    assert ledger.query("unit == 'engine steps'")["amount"].sum() == experiment.counter.steps
    assert (ledger["amount"] > 0).all()
    assert found["lineages"]["steps"].sum() >= ledger.at["validation", "amount"]


def test_an_accepted_successor_proposes_the_next_and_a_rejection_restores_the_state(generous):
    submitted = generous[1]["proposals"].dropna(subset="state_after")
    gated = select(submitted, arm=succession.GATED)
    accepted, rejected = (select(submitted, decision=word) for word in ("accepted", "rejected"))
    assert len(rejected) and len(select(gated, hand_over=2))
    assert (rejected["state_after"] == rejected["state_before"]).all()
    assert (accepted["state_after"] == accepted["state_proposed"]).all()
    assert (submitted["state_proposed"] != submitted["state_before"]).all()
    for _, row in select(submitted, hand_over=2).iterrows():
        parent = select(accepted, arm=row["arm"], lineage=row["lineage"], hand_over=1).iloc[0]
        assert (row["parent"], row["state_before"]) == (parent["proposal"], parent["state_after"])


def test_the_gate_decides_at_equal_cost_on_reserved_families_whatever_the_own_tests_say(generous):
    found = generous[1]
    gated = select(found["proposals"], arm=succession.GATED).dropna(subset="p")
    families = found["split"].set_index("part")["families"]
    assert (gated["parent_steps"] == gated["successor_steps"]).all()
    assert gated["pool"].tolist() == [families[f"hand-over {number}"] for number in gated["hand_over"]]
    assert ((gated["decision"] == "accepted") == (gated["p"] < 0.5 / 4)).all()
    assert (select(gated, decision="rejected")["own_gain"] > 0).any()
    assert "invalid" in set(found["proposals"]["decision"])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"budget": 100}, succession.OUT_OF_STEPS),
        ({"evaluator_changes_at": 1}, succession.EVALUATOR_CHANGED),
        ({"level": 1e-9}, succession.NONE_ACCEPTED),
    ],
)
def test_a_lineage_stops_says_why_and_keeps_its_version(options, reason):
    kept = select(tables(**options)["lineages"], arm=succession.GATED).iloc[0]
    assert (kept["stop"], kept["kept"]) == (reason, "I1")
    assert kept["steps"] <= Options(**options).budget


def test_a_lineage_stops_at_its_last_hand_over(generous):
    finished = select(generous[1]["lineages"], stop=succession.ALL_DONE)
    assert len(finished) and (finished["hand_overs"] == 2).all()


def test_changing_the_sealed_tasks_changes_no_decision(tmp_path):
    def with_hard(families):
        family = np.arange(12) % 3
        table = pd.DataFrame({"family": family, "difficulty": 3.0 * np.isin(family, families)})
        table.to_csv(tmp_path / "tasks.csv", index=False)
        return tables({"tasks.table": tmp_path / "tasks.csv"}, level=0.5, hand_overs=1)

    plain = with_hard([])
    split = plain["split"].set_index("part")["families"].astype(int)
    sealed, reserved = with_hard([split["sealed"]]), with_hard([split["hand-over 1"]])
    assert sealed["proposals"][DECISIONS].equals(plain["proposals"][DECISIONS])
    assert not sealed["arms"].equals(plain["arms"])
    assert not reserved["proposals"][DECISIONS].equals(plain["proposals"][DECISIONS])


def test_each_submission_is_measured_on_draws_of_its_own(monkeypatch):
    occasions, measure = [], truth.SealedScorer.__call__
    monkeypatch.setattr(
        truth.SealedScorer, "__call__", lambda *given: occasions.append(given[0].stream_key) or measure(*given)
    )
    submitted = tables(lineages=2)["proposals"]["value"].notna().sum()
    assert len(set(occasions) - {("truth",)}) == submitted >= 4


def test_too_few_stated_families_are_refused():
    with pytest.raises(InputError, match="Too few task families"):
        tables({"tasks.families": 3})


@pytest.mark.parametrize("options", [{"hand_overs": 1}, {"budget": 0}])
def test_a_saved_study_is_described_and_drawn(tmp_path, options):
    made = study("lineage", options=SMALL | options, out=tmp_path)
    loaded = Study.load(tmp_path)
    assert describe_study(loaded) == describe_study(made)
    (paper_figure,) = paper_figures(loaded)
    assert len(select(paper_figure.data, panel="attribution")) == 6
