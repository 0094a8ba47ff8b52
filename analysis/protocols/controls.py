"""The controls that stand beside a claimed cure. Each is some keys, which go on top of the cure's own."""

from typing import Any

from entrench.models.schema import Scenario

HALF_ECHO, ECHO, PLACEBO = "verifier half echoes the rater", "verifier echoes the rater", "placebo verifier"
NEVER_WRITTEN = "bank never written"
VERIFIER_CONTROLS: dict[str, dict[str, Any]] = {
    HALF_ECHO: {"verifier.dependence": 0.5},
    ECHO: {"verifier.dependence": 1},
    PLACEBO: {"verifier.false_pass": 1, "verifier.false_fail": 0, "verifier.dependence": 0},  # It passes everything.
}
CONTROLS = VERIFIER_CONTROLS | {NEVER_WRITTEN: {"write.rule": "never"}}
# A bank is starved if no more than this share of its new entries is ever shown.
LEAST_FIRST_USE = 0.2


def reads_verdicts(scenario: Scenario) -> bool:
    """Return whether the verifier has any part in what a memory shows or keeps."""
    retrieval = scenario.retrieval
    ranks = retrieval.policy in ("discounted", "provenance", "evidence") or retrieval.names_read & {"checks", "passes"}
    return bool(ranks or retrieval.probation > 0 or scenario.write.rule == "verified")
