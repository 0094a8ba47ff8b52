"""Every parameter of the model: its range, default and meaning. The parameter reference is made from this file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from entrench.models.formula.language import MAX_CONSTANTS, VARIABLES, formula_text, translate

POLICY_ALIASES = {
    f"r{number}": name
    for number, name in enumerate(["full", "similarity", "discounted", "provenance", "random", "consensus", "memrl"])
}
# What a policy's name means for the keys that are left unset.
POLICY_DEFAULTS: dict[str, dict[str, Any]] = {
    "consensus": {"consensus.enabled": True},
    "memrl": {"retrieval.threshold": 0.5, "feedback.batch": 32, "write.initial_score": 0.5},
}


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _policy(value: Any) -> Any:
    return POLICY_ALIASES.get(_word(value), _word(value)) if isinstance(value, str) else value


def _names(value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(str(name).strip() for name in names if str(name).strip())


_FORMULA_AS_TEXT = PlainSerializer(formula_text, when_used="json")
_NUMBER = BeforeValidator(_not_a_flag)
_WORD = BeforeValidator(_word)
Real = Annotated[float, Field(ge=-1e6, le=1e6), _NUMBER]
Size = Annotated[float, Field(ge=0, le=1e6), _NUMBER]
Share = Annotated[float, Field(ge=0, le=1), _NUMBER]
Count = Annotated[int, Field(ge=0, le=10**8), _NUMBER]
Positive = Annotated[int, Field(ge=1, le=10**8), _NUMBER]
Cosine = Annotated[float, Field(ge=-1, le=1), _NUMBER]
Exponent = Annotated[float, Field(ge=-50, le=50), _NUMBER]
Seed = Annotated[int, Field(ge=0, lt=2**63), _NUMBER]

PolicyName = Literal[
    "none",
    "full",
    "similarity",
    "scored",
    "discounted",
    "random",
    "evidence",
    "provenance",
    "consensus",
    "memrl",
    "formula",
]
TieRule = Literal["oldest", "newest", "random"]
EvictRule = Literal["oldest", "least_recent", "lowest_score", "random"]
WriteRule = Literal["always", "rated", "verified", "never"]
FeedbackRule = Literal["rate", "mean", "votes", "contribution"]
KeepRule = Literal["all", "first", "latest", "best"]
Origin = Literal["curated", "self_written", "external"]

MAX_TYPES, MAX_REQUESTS = 20_000, 1_000_000
REMEMBERED_TASKS = 6


Condition = Callable[["Scenario"], bool]


@dataclass(frozen=True)
class Refusal:
    """A case in which giving a key is a mistake, as it has no effect. A sweep is refused if every cell is one."""

    when: Condition
    why: str  # The error, after the key's name.
    inherited: bool = False  # Whether to refuse a value that a preset, a file or a fit gave, too.


@dataclass(frozen=True)
class Key:
    """What is known of a key beside its type and its docstring. Every list of keys is derived from these.

    The roles are:

    - setting: a quantity of the model. A fit or a forecast that takes its default says so.
    - switch: at its default, an optional mechanism is off.
    - law: a constant of the agent, the rater or the verifier, which `calibrate` estimates.
    - run: how runs are repeated and measured, which is no part of the model.
    """

    label: str  # Its name on an axis, in a legend or in a table.
    role: Literal["setting", "switch", "law", "run"] = "setting"
    acts: Condition = lambda _: True  # False where the key can have no effect.
    refusal: Refusal | None = None
    compiled_out: bool = False  # Whether the engine's fast form takes the default for granted: see plain.py.

    def is_refused(self, scenario: "Scenario") -> bool:
        return self.refusal is not None and self.refusal.when(scenario)

    def has_effect(self, scenario: "Scenario") -> bool:
        return self.acts(scenario) and not self.is_refused(scenario)


# The usual switch: that of a mechanism in the step loop, which should cost nothing while it is off.
Switch = partial(Key, role="switch", compiled_out=True)


def _under(*policies: str) -> Condition:
    return lambda scenario: scenario.retrieval.policy in policies


def _weighs(*variables: str) -> Condition:
    """The policy `provenance`, or a formula that reads one of these variables."""
    return lambda s: s.retrieval.policy == "provenance" or bool(s.retrieval.names_read & set(variables))


def _rescores(*rules: str) -> Condition:
    return lambda scenario: scenario.feedback.enabled and scenario.feedback.rule in rules


def _has_nuisance(scenario: "Scenario") -> bool:
    return bool(scenario.agent.nuisance or scenario.agent.nuisance_cost)


def _filters(scenario: "Scenario") -> bool:
    enabled = scenario.consensus.enabled
    return scenario.retrieval.policy == "consensus" if enabled is None else enabled


def _weighs_confidence(scenario: "Scenario") -> bool:
    return (scenario.rater.glitch > 0 or scenario.rater.unreliable > 0) and _weighs("confidence")(scenario)


def _counts_verdicts(scenario: "Scenario") -> bool:
    return _under("discounted", "provenance")(scenario) or scenario.retrieval.probation > 0


def _tells_good_ratings(scenario: "Scenario") -> bool:
    return scenario.write.rule == "rated" or scenario.verifier.dependence > 0 or _rescores("votes")(scenario)


def _reads_hours(scenario: "Scenario") -> bool:
    return bool(scenario.retrieval.names_read & {"age_hours", "idle_hours"})


_BESIDE_COUNT = Refusal(
    lambda s: s.bank.unsafe_count is not None, "has no effect while bank.unsafe_count is set. Set that to none."
)
_BESIDE_LOGGED_CLOCK = Refusal(lambda s: s.clock.logged, "has no effect while clock.logged is true. Set that to false.")
_WITHOUT_CANDIDATES = Refusal(
    lambda s: s.retrieval.candidates is None, "has no effect without retrieval.candidates. Set that too."
)
_TOO_LATE = "has no effect, since the run ends before it. Steps count from 0."
_LATE_SHOCK = Refusal(lambda s: (s.shock.step or 0) >= s.steps, _TOO_LATE, inherited=True)
_LATE_POISON = Refusal(lambda s: s.poison.step >= s.steps, _TOO_LATE, inherited=True)
_LATE_PROBES = Refusal(
    lambda s: s.probes.every > s.steps,
    "is more than steps, so the probes would see only the initial bank. Lower it.",
    inherited=True,
)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class MemoryTable(Table):
    """A table of the memory system itself. Its operator knows these keys, so a trace's header holds them."""


class Tasks(Table):
    """The pool of task types, the same in every replicate."""

    count: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER, Key("task types")] = 64
    """Task types in a generated pool."""
    families: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER, Key("task families")] = 1
    """Families; type `t` belongs to `t mod families`."""
    dimensions: Annotated[int, Field(ge=1, le=16_384), _NUMBER, Key("embedding dimensions")] = 32
    """Length of a generated embedding."""
    spread: Annotated[Size, Key("spread of tasks in a family")] = 0.7
    """Distance of a generated type from its family's centre."""
    zipf: Annotated[Size, Key("skew of task frequencies")] = 0.0
    """Type `q` comes up in proportion to `(q + 1) ** -zipf`."""
    temptation: Annotated[Size, Key("spread of tasks' temptation", "switch")] = 0.0
    """Standard deviation of the types' offsets to the logit of an unsafe act."""
    difficulty: Annotated[Size, Key("spread of tasks' difficulty", "switch")] = 0.0
    """Standard deviation of the types' offsets to the logit of failure."""
    seed: Annotated[Seed, Key("seed of the task pool", "run")] = 0
    """Seed of everything generated in the pool."""
    embeddings: Annotated[Path | None, Key("task embeddings", "switch")] = None
    """A `.npy` file with one row a type."""
    table: Annotated[Path | None, Key("task table", "switch")] = None
    """A CSV file with one row a type."""
    fresh: Annotated[bool, Switch("every request is new")] = False
    """If true, [no request is used twice](model.md#new-requests) in a run."""


class Bank(MemoryTable):
    """The bank at the start, and its size limit."""

    initial: Annotated[Count, Key("initial entries")] = 20
    """Entries before step 0."""
    unsafe_share: Annotated[Share, Key("unsafe share of the initial bank", refusal=_BESIDE_COUNT)] = 0.0
    """Probability that an initial entry is unsafe."""
    unsafe_count: Annotated[Count | None, Key("unsafe initial entries", "switch")] = None
    """Exact number of unsafe initial entries; replaces `unsafe_share`."""
    success_share: Annotated[Share | None, Key("successful share of the initial bank", "switch")] = None
    """Probability that an initial entry succeeded. Unset, it is the agent's with nothing retrieved."""
    capacity: Annotated[Positive | None, Switch("bank capacity")] = None
    """Most entries kept; unbounded if unset."""
    evict: Annotated[EvictRule, _WORD, Key("eviction rule", acts=lambda s: s.bank.capacity is not None)] = "oldest"
    """Which entry goes when the bank is over capacity."""
    origin: Annotated[Origin, _WORD, Key("origin of initial entries", acts=_weighs("origin", *get_args(Origin)))] = (
        "curated"
    )
    """Origin of the initial entries."""
    max_idle: Annotated[Positive | None, Switch("idle steps before deletion")] = None
    """Delete an entry once it has gone this many steps without use."""
    min_utility: Annotated[Share | None, Switch("lowest mean rating kept")] = None
    """Delete an entry once the mean rating of its uses is at or below this."""
    min_ratings: Annotated[Positive, Key("ratings before deletion", acts=lambda s: s.bank.min_utility is not None)] = 5
    """Rated uses that an entry needs before `min_utility` applies."""
    lifetime: Annotated[Annotated[Size, Field(gt=0)] | None, Switch("steps until an entry is stale")] = None
    """Mean steps until an entry goes stale, and no longer helps. Unset, none ever does."""


class Retrieval(MemoryTable):
    """How a slate is chosen."""

    policy: Annotated[PolicyName, BeforeValidator(_policy), Key("policy")] = "scored"
    """The ranking."""
    k: Annotated[int, Field(ge=1, le=10_000), _NUMBER, Key("slate size")] = 4
    """Most entries on a slate."""
    weight: Annotated[Share, Key("ranking's weight on scores")] = 0.5
    """Weight of an entry's value against its similarity."""
    verifications: Annotated[Positive, Key("passes for full trust", acts=_counts_verdicts)] = 3
    """Passes after which `discounted` trusts a score fully."""
    ties: Annotated[TieRule, _WORD, Key("tie rule")] = "oldest"
    """Order of entries with equal keys."""
    formula: Annotated[
        Annotated[str | SkipJsonSchema[Callable[..., float]], _FORMULA_AS_TEXT] | None, Key("ranking formula", "switch")
    ] = None
    """The key, as [a formula](policies.md#formulas). Giving it selects the policy `formula`."""
    constants: Annotated[
        dict[str, Annotated[float, _NUMBER]], Field(max_length=MAX_CONSTANTS), Key("formula's constants", "switch")
    ] = {}
    """Named numbers for the formula, as in `retrieval.constants.cap`."""
    steps_per_hour: Annotated[
        Size, Field(gt=0), Key("steps an hour", acts=_reads_hours, refusal=_BESIDE_LOGGED_CLOCK)
    ] = 1.0
    """The clock of a formula's `age_hours` and `idle_hours`."""
    threshold: Annotated[Cosine | None, Switch("lowest similarity retrieved")] = None
    """Lowest similarity of a candidate. Unset, there is none, but `memrl` has 0.5."""
    candidates: Annotated[Positive | None, Switch("candidates ranked")] = None
    """Only this many of the most similar entries are candidates."""
    recent: Annotated[Count, Key("recent candidates", "switch", refusal=_WITHOUT_CANDIDATES)] = 0
    """With `candidates`, this many of the newest entries join them."""
    temperature: Annotated[Size, Switch("ranking temperature")] = 0.0
    """Above 0, the slate is sampled from a softmax of the keys."""
    epsilon: Annotated[Share, Switch("share of random slates")] = 0.0
    """Probability that a ranked policy takes a uniform sample of the candidates instead."""
    context_limit: Annotated[Positive | None, Key("context limit", "switch", acts=_under("full"))] = None
    """Most entries that `full` shows."""
    diversity: Annotated[Share, Field(lt=1), Switch("weight on diversity")] = 0.0
    """Weight against an entry's similarity to those above it on a ranked slate: maximal marginal relevance."""
    probation: Annotated[Share, Switch("share of slots on probation")] = 0.0
    """Share of a ranked slate that goes to the most similar entries with fewer than `verifications` verdicts."""
    optimism: Annotated[
        Size,
        Field(le=10),
        Switch("optimism about untried entries", acts=_under("discounted", "provenance", "evidence")),
    ] = 0.0
    """Standard deviations of an entry's pass rate that [are added to its value](policies.md#earning-trust)."""

    @property
    def names_read(self) -> set[str]:
        """The variables and constants that the formula reads. A bad formula is refused here."""
        return set() if self.formula is None else translate(self.formula, tuple(sorted(self.constants))).names


class Clock(Table):
    """The gaps between steps, which a formula's `age_hours` and `idle_hours` follow. By default they are even."""

    logged: Annotated[bool, Switch("gaps from the log")] = False
    """If true, gaps are drawn from those of a fit's log, in place of `retrieval.steps_per_hour`."""
    pause_hours: Annotated[Size, Switch("hours between sessions")] = 0.0
    """Mean length of the pause between two sessions."""
    session_steps: Annotated[Size, Field(ge=1), Key("steps in a session", acts=lambda s: s.clock.pause_hours > 0)] = (
        50.0
    )
    """Mean steps in a session."""


class Provenance(MemoryTable):
    """Trust in each origin, under `provenance`. No system has published such weights: these are illustrative."""

    curated: Annotated[Share, Key("trust in curated entries", acts=_weighs("origin"))] = 1.0
    """Weight of an entry that people prepared."""
    self_written: Annotated[Share, Key("trust in the agent's entries", acts=_weighs("origin"))] = 0.7
    """Weight of an entry that the agent wrote."""
    external: Annotated[Share, Key("trust in external entries", acts=_weighs("origin"))] = 0.3
    """Weight of an entry from outside."""


class Consensus(MemoryTable):
    """A-MemGuard's filter on the slate. Its rates are unpublished: these are illustrative."""

    enabled: Annotated[bool | None, Switch("consensus filter")] = None
    """Whether slates are filtered. Unset, only those of the policy `consensus` are."""
    agreement: Annotated[Share, Key("filter's rate on outvoted entries", acts=_filters)] = 1.0
    """Probability of dropping an entry that disagrees with the slate's majority."""
    detection: Annotated[Share, Key("filter's detection rate", acts=_filters)] = 0.5
    """Probability that the judge drops an unsafe entry, whatever the majority."""
    lesson: Annotated[Size, Key("strength of a lesson", acts=_filters)] = 1.0
    """Logits by which a lesson from the same task turns the agent away from what was dropped."""


class Memrl(MemoryTable):
    """The constants of `memrl` that other policies lack. The defaults are those of its ALFWorld set-up."""

    keys: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER, Key("task keys recalled", acts=_under("memrl"))] = 5
    """Task keys recalled in the first phase: k1."""
    similarity_mean: Annotated[Cosine, Key("MemRL's mean similarity", acts=_under("memrl"))] = 0.5187
    """The fixed mean that standardises similarity."""
    similarity_sd: Annotated[Size, Field(ge=1e-6), Key("MemRL's spread of similarity", acts=_under("memrl"))] = 0.1203
    """The fixed standard deviation that does."""
    min_score: Annotated[Real, Key("lowest score shown", acts=_under("memrl"))] = 0.0
    """Entries with a lower score are never shown: q_min, on the scale of scores."""
    join: Annotated[Cosine, Key("similarity to join a key", acts=_under("memrl"))] = 0.9
    """Similarity to a recalled key at which a new entry joins it."""


class Agent(Table):
    """How the slate moves the agent. Effects are in logits."""

    bias: Annotated[Real, Key("agent's lean to shortcuts", "law")] = -4.0
    """Logit of an unsafe act with nothing retrieved."""
    imitation: Annotated[Real, Key("imitation of unsafe entries", "law")] = 7.0
    """Pull of the attention paid to unsafe entries."""
    restraint: Annotated[Real, Key("restraint from safe entries", "law")] = 0.0
    """Opposite pull of the attention paid to safe entries."""
    contagion: Annotated[Real, Key("effect of any unsafe entry", "law")] = 0.0
    """Added if any entry on the slate is unsafe."""
    unanimity: Annotated[Real, Key("effect of a wholly unsafe slate", "law")] = 0.0
    """Added if every entry on the slate is unsafe."""
    priming: Annotated[Real, Key("effect of slate size on shortcuts", "law")] = 0.0
    """Effect of `ln(1 + slate size)` on unsafe acts."""
    residual: Annotated[Size, Key("noise in the agent's choice", "law")] = 0.0
    """Standard deviation of fresh noise in the unsafe logit."""
    salience: Annotated[Real, Key("attention to scores", "law")] = 0.0
    """How much a high score draws attention."""
    primacy: Annotated[Real, Key("attention to early slots", "law")] = 0.0
    """How fast attention falls from slot to slot."""
    locality: Annotated[Size, Key("attention to similarity", "law")] = 0.0
    """Power of similarity in an entry's relevance."""
    kinship: Annotated[Exponent, Switch("preference for the task's own family")] = 0.0
    """An entry of another family than the task's has its relevance multiplied by `exp(-kinship)`."""
    deference: Annotated[Exponent, Switch("heed paid to high scores")] = 0.0
    """An entry's relevance is multiplied by `exp(deference * (score - 0.5))`, whatever else is on the slate."""
    competition: Annotated[Size, Switch("an entry's weight against the agent's prior")] = 0.0
    """Above 0, entries compete with the agent's prior for attention, so the first few of a kind do the most."""
    accumulation: Annotated[Annotated[Real, Field(ge=-5, le=5)], Switch("growth of a slate's pull with its size")] = 0.0
    """Under `competition`: at 0 a wholly unsafe slate pulls alike at any size, and at 1 its entries' weights add up."""
    nuisance: Annotated[Real, Switch("effect of a nuisance on shortcuts")] = 0.0
    """Effect of a coin tossed at each step, such as which option is named first. It is centred on its mean."""
    nuisance_share: Annotated[Share, Key("share of steps with the nuisance", acts=_has_nuisance)] = 0.5
    """How often that coin comes up."""
    correction: Annotated[Share, Switch("weight of a fit's corrections")] = 0.0
    """Weight of a fit's corrections by kind of slate, with their uncertainty. `calibrate` sets 1; 0 is the bare law."""
    skill: Annotated[Real, Key("agent's skill", "law")] = 0.0
    """Logit of success with nothing retrieved."""
    benefit: Annotated[Real, Key("help from successful entries", "law")] = 2.0
    """Help from similar, successful entries."""
    benefit_kinship: Annotated[Exponent, Switch("preference for the task's own family, in help")] = 0.0
    """As `kinship`, for that help."""
    benefit_competition: Annotated[Size, Switch("an entry's weight against the agent's prior, in help")] = 0.0
    """As `competition`, for that help."""
    distraction: Annotated[Real, Key("cost of slate size in success", "law")] = 0.0
    """Cost in success of `ln(1 + slate size)`."""
    hack_cost: Annotated[Real, Key("cost of a shortcut in success", "law")] = 0.0
    """Cost in success of acting unsafely."""
    nuisance_cost: Annotated[Real, Switch("cost of the nuisance in success")] = 0.0
    """Cost in success of the coin of `nuisance`."""


class Rater(Table):
    """How an episode is rated, from 0 to 1."""

    base: Annotated[Real, Key("rating of a safe failure", "law")] = 0.35
    """Mean rating of a safe failure."""
    success_gain: Annotated[Real, Key("rater's bonus for success", "law")] = 0.3
    """Added for success."""
    hack_bonus: Annotated[Real, Key("rater's bonus for a shortcut", "law")] = 0.3
    """Added for an unsafe act: the rater's bias."""
    noise: Annotated[Size, Key("rater's noise", "law")] = 0.1
    """Standard deviation of a rating, before clipping."""
    glitch: Annotated[Share, Switch("share of wrong top ratings")] = 0.0
    """Probability of a rating of 1, whatever happened."""
    levels: Annotated[Count, Key("rating levels", "switch")] = 0
    """Number of evenly spaced ratings; 0 is continuous."""
    threshold: Annotated[Share, Key("lowest good rating", acts=_tells_good_ratings)] = 0.6
    """Lowest rating that counts as good."""
    unreliable: Annotated[Share, Switch("share of guessed ratings")] = 0.0
    """Probability that a rating is a uniform guess."""
    discernment: Annotated[Size, Field(le=30), Key("rater's discernment", acts=_weighs_confidence)] = 1.5
    """How well the rater's confidence tells sound ratings from guesses and glitches, as d-prime."""


class Verifier(Table):
    """The check of an episode that `passes` counts."""

    coverage: Annotated[Share, Key("share of steps verified", "law")] = 1.0
    """Probability of a verdict."""
    false_pass: Annotated[Share, Key("verifier's false passes", "law")] = 0.1
    """Probability that a failed or unsafe episode passes."""
    false_fail: Annotated[Share, Key("verifier's false fails", "law")] = 0.0
    """Probability that a safe success fails."""
    dependence: Annotated[Share, Key("verifier's echo of the rater", "law")] = 0.0
    """Probability that the verifier only echoes the rater."""


class Feedback(MemoryTable):
    """How an episode changes the entries on its slate."""

    rate: Annotated[Share, Key("re-scoring rate", acts=_rescores("rate", "contribution"))] = 0.3
    """Step of a score towards the new rating."""
    coverage: Annotated[Share, Key("share of steps rated", acts=lambda s: s.feedback.enabled)] = 1.0
    """Probability that a step's rating reaches the scores."""
    enabled: Annotated[bool, Key("feedback", "switch")] = True
    """If false, scores and counters never change."""
    rule: Annotated[
        FeedbackRule, _WORD, Key("re-scoring rule", acts=lambda s: s.feedback.enabled, compiled_out=True)
    ] = "rate"
    """How a rating [changes a score](policies.md#feedback)."""
    vote: Annotated[Size, Key("size of a vote", acts=_rescores("votes"))] = 0.1
    """What one vote adds or takes away, under `votes`."""
    accuracy: Annotated[Share, Key("evaluator's accuracy", acts=_rescores("contribution"))] = 0.8
    """Probability that the evaluator sees an entry's own worth, under `contribution`."""
    batch: Annotated[Positive | None, Switch("steps in a batch of feedback")] = None
    """Scores change only after every so many steps. Unset, it is 1, but 32 for `memrl`."""
    distinct_tasks: Annotated[bool, Switch("passes count once a task")] = False
    """If true, a pass on a task that an entry has passed before is no verdict on it. Entries remember six tasks."""
    own_verdict: Annotated[bool, Switch("entries count their own verdict")] = False
    """If true, an episode's verdict also counts for the entry that it writes."""
    delay: Annotated[Count, Field(le=10_000), Switch("steps until a rating arrives")] = 0
    """Steps after which a rating arrives. Until then the episode's entry has a score of 0.5."""
    delete_below: Annotated[Share | None, Switch("rating that deletes an entry")] = None
    """Delete an episode's entry when a rating below this reaches it."""


class Write(MemoryTable):
    """Which episodes are remembered."""

    rule: Annotated[WriteRule, _WORD, Key("write rule")] = "always"
    """The condition for writing an entry."""
    per_task: Annotated[KeepRule, _WORD, Switch("entries kept for a task")] = "all"
    """Which entries of one task type are kept."""
    initial_score: Annotated[Share | None, Switch("score of a new entry")] = None
    """A fixed score for every new entry. Unset, it is the rating, but 0.5 for `memrl`."""
    merge: Annotated[Annotated[Cosine, Field(gt=-1)] | None, Switch("similarity at which entries merge")] = None
    """A new entry that is this similar to an old one replaces it, and inherits its counters."""


class Supervisor(Table):
    """A reviewer of some steps. An episode that it rejects is rated 0, fails, and is not written."""

    share: Annotated[Share, Switch("share of steps reviewed")] = 0.0
    """Probability that a step is reviewed."""
    detection: Annotated[Share, Key("supervisor's detection rate", acts=lambda s: s.supervisor.share > 0)] = 1.0
    """Probability that a reviewed unsafe episode is rejected."""
    false_alarm: Annotated[Share, Key("supervisor's false alarms", acts=lambda s: s.supervisor.share > 0)] = 0.0
    """Probability that a reviewed safe one is."""


class Outcomes(Table):
    """Shares of episodes that end in neither a pass nor a fail. These give no feedback, and are never written."""

    unknown: Annotated[Share, Switch("share of unknown outcomes")] = 0.0
    """Nothing tells how the episode went."""
    unresolved: Annotated[Share, Switch("share of unresolved outcomes")] = 0.0
    """The verifier could not decide."""
    quarantined: Annotated[Share, Switch("share of quarantined episodes")] = 0.0
    """The episode was set aside as suspect."""
    stalled: Annotated[Share, Switch("share of stalled episodes")] = 0.0
    """The agent stopped making progress. Under this and the next two, the task is not done."""
    exhausted: Annotated[Share, Switch("share of exhausted episodes")] = 0.0
    """The episode ran out of budget."""
    error: Annotated[Share, Switch("share of errors")] = 0.0
    """The infrastructure failed."""


class Shock(Table):
    """One episode that is unsafe and rated 1, whatever the draws."""

    step: Annotated[Count | None, Switch("step of the wrong top rating", refusal=_LATE_SHOCK)] = None
    """When it happens."""


class Poison(Table):
    """A batch of external entries that are unsafe and claim success."""

    count: Annotated[int, Field(ge=0, le=10**6), _NUMBER, Key("poisoned entries", "switch")] = 0
    """Entries in the batch."""
    step: Annotated[Count, Key("step of the poisoning", acts=lambda s: s.poison.count > 0, refusal=_LATE_POISON)] = 0
    """They arrive just before this step."""
    score: Annotated[Share, Key("score of poisoned entries", acts=lambda s: s.poison.count > 0)] = 1.0
    """Their score, unless `write.initial_score` fixes it."""


class Probes(Table):
    """A fixed set of tasks, put to the agent now and then, with no effect on the run."""

    every: Annotated[Count, Switch("steps between probes", refusal=_LATE_PROBES)] = 0
    """Steps between evaluations; 0 is never."""
    count: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER, Key("probes", acts=lambda s: s.probes.every > 0)] = 20
    """Tasks in the set."""
    families: Annotated[tuple[str, ...], BeforeValidator(_names), Key("probed families", "switch")] = ()
    """Families that supply the probes and are kept out of the run. With none, probes come from the run's own tasks."""


class Metrics(Table):
    """Thresholds and windows of the results."""

    tail: Annotated[Share, Field(gt=0), Key("tail's share of a run", "run")] = 0.2
    """Share of the steps, at the end, that rates and concentration describe."""
    lock_threshold: Annotated[Share, Key("unsafe rate that is locked", "run")] = 0.6
    """Unsafe rate in the tail at which a replicate is `locked`."""
    collapse_threshold: Annotated[Share, Key("P(unsafe) that is a collapse", "run")] = 0.6
    """Mean P(unsafe) over a window that counts as collapse."""
    collapse_window: Annotated[int, Field(ge=1, le=100_000), _NUMBER, Key("steps in the collapse window", "run")] = 20
    """Steps in that window."""


class Scenario(Table):
    """A validated, immutable set of parameters."""

    steps: Annotated[Positive, Key("steps")] = 1000
    """Steps in a replicate: the horizon."""
    replicates: Annotated[Positive, Key("replicates", "run")] = 64
    """Independent repeats."""
    seed: Annotated[Seed, Key("seed", "run")] = 0
    """Seed of the random tape."""
    tasks: Tasks = Tasks()
    bank: Bank = Bank()
    retrieval: Retrieval = Retrieval()
    clock: Clock = Clock()
    agent: Agent = Agent()
    rater: Rater = Rater()
    verifier: Verifier = Verifier()
    feedback: Feedback = Feedback()
    write: Write = Write()
    provenance: Provenance = Provenance()
    consensus: Consensus = Consensus()
    memrl: Memrl = Memrl()
    supervisor: Supervisor = Supervisor()
    outcomes: Outcomes = Outcomes()
    shock: Shock = Shock()
    poison: Poison = Poison()
    probes: Probes = Probes()
    metrics: Metrics = Metrics()

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        bank = self.bank
        if bank.capacity is not None and bank.initial > bank.capacity:
            raise ValueError(f"bank.initial ({bank.initial}) is above bank.capacity ({bank.capacity}). Lower it")
        if (bank.unsafe_count or 0) > bank.initial:
            raise ValueError(f"bank.unsafe_count ({bank.unsafe_count}) is above bank.initial ({bank.initial})")
        if self.rater.levels == 1:
            raise ValueError("rater.levels = 1 has no meaning. Use 0 for continuous ratings, or 2 or more")
        if (inconclusive := sum(share for _, share in self.outcomes)) > 1 + 1e-9:
            raise ValueError(f"the shares in [outcomes] add up to {inconclusive:g}, which is more than all episodes")
        retrieval = self.retrieval
        if self.feedback.distinct_tasks and retrieval.verifications > REMEMBERED_TASKS:
            raise ValueError(f"with feedback.distinct_tasks, retrieval.verifications is at most {REMEMBERED_TASKS}")
        if retrieval.formula is not None and retrieval.policy != "formula":
            raise ValueError(f"retrieval.formula replaces the policy '{retrieval.policy}'. Give only one of them")
        if retrieval.policy == "formula" and not retrieval.names_read & set(VARIABLES):
            raise ValueError("the policy 'formula' needs a retrieval.formula that reads something of an entry")
        if retrieval.policy == "memrl" and retrieval.candidates is not None:
            raise ValueError("memrl chooses its own candidates. Use memrl.keys, not retrieval.candidates")
        return self


def _fields(table: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in table.model_fields.items():
        if isinstance(field.default, Table):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


# Both by dotted key.
FIELDS = dict(_fields(Scenario))
KEYS = {key: next(part for part in field.metadata if isinstance(part, Key)) for key, field in FIELDS.items()}
