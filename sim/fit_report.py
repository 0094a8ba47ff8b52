"""What a fit says of its logs and of itself, beside its draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

Status: TypeAlias = Literal["identified", "combination", "prior"]


class Comparison(TypedDict):
    """How much better one law predicts held-out steps than another: log likelihood a step, with a 90% interval."""

    law: str
    name: str
    gain: float
    low: float
    high: float
    across: str


class Check(TypedDict):
    """A statistic of some logged runs, beside its 5%, 50% and 95% quantiles over simulations of them."""

    condition: str
    runs: int
    steps: int
    statistic: str
    measured: float
    simulated: list[float]
    distance: float
    reproduced: bool


class Evidence(TypedDict):
    """What forecasts need of the logs: the count of each kind of slate, the headers' values, and the last runs."""

    topic_cut: float
    slates: list[int]
    logged: dict[str, list[Any]]
    runs: list[dict[str, Any]]
    unchecked: list[str]


@dataclass
class FitReport(Mapping[str, Any]):
    """The logs, the method, and what the logs could not tell. Read it by attribute, or by name as in a dict.

    Attributes
    ----------
    model, runs, steps
        The LLM that the logs name, and their size.
    steps_used
        The steps that told something of each part: the agent, its success, the rater and the verifier.
    safety, success
        Whether anything tells the unsafe law, and whether the logs measured success.
    judge
        The `miss` and `false_alarm` rates of the labels.
    stated, read, held, defaults
        The keys that the user or the headers gave; that the logs show exactly; that had to be assumed, with their
        values; and that are fitted to nothing.
    identified
        For each fitted key: "identified", told only in a "combination" with others, or still its "prior".
    combinations
        The weights of each sum of keys that is all that the logs tell of those keys.
    comparisons, checks, notes
        Laws compared on held-out steps, predictive checks, and remarks for the reader.
    forms
        For the "unsafe" and the "success" law, the share of the draws in which entries compete for attention.
    evidence
        What forecasts need of the logs.
    curve
        For a fit to checkpoint counts: the counts, their predictive intervals and the sampler's figures.
    """

    model: str | None = None
    runs: int = 0
    steps: int = 0
    steps_used: dict[str, int] = field(default_factory=dict)
    safety: bool = True
    success: bool = True
    judge: dict[str, float] = field(default_factory=dict)
    stated: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    held: dict[str, float] = field(default_factory=dict)
    defaults: list[str] = field(default_factory=list)
    identified: dict[str, Status] = field(default_factory=dict)
    combinations: list[dict[str, float]] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    forms: dict[str, float] = field(default_factory=dict)
    evidence: Evidence | None = None
    curve: dict[str, Any] | None = None

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None or name == "model"}

    def __getitem__(self, name: str) -> Any:
        return self._parts()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts())

    def __len__(self) -> int:
        return len(self._parts())
