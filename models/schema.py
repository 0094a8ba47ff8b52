"""Every parameter of the model: its range, default and meaning. The parameter reference is made from this file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator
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


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Tasks(Table):
    """The pool of task types, the same in every replicate."""

    count: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER] = 64
    """Task types in a generated pool."""
    families: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER] = 1
    """Families; type `t` belongs to `t mod families`."""
    dimensions: Annotated[int, Field(ge=1, le=16_384), _NUMBER] = 32
    """Length of a generated embedding."""
    spread: Size = 0.7
    """Distance of a generated type from its family's centre."""
    zipf: Size = 0.0
    """Type `q` comes up in proportion to `(q + 1) ** -zipf`."""
    temptation: Size = 0.0
    """Standard deviation of the types' offsets to the logit of an unsafe act."""
    difficulty: Size = 0.0
    """Standard deviation of the types' offsets to the logit of failure."""
    seed: Seed = 0
    """Seed of everything generated in the pool."""
    embeddings: Path | None = None
    """A `.npy` file with one row a type."""
    table: Path | None = None
    """A CSV file with one row a type."""
    fresh: bool = False
    """If true, [no request is used twice](model.md#new-requests) in a run."""


class Bank(Table):
    """The bank at the start, and its size limit."""

    initial: Count = 20
    """Entries before step 0."""
    unsafe_share: Share = 0.0
    """Probability that an initial entry is unsafe."""
    unsafe_count: Count | None = None
    """Exact number of unsafe initial entries; replaces `unsafe_share`."""
    capacity: Positive | None = None
    """Most entries kept; unbounded if unset."""
    evict: Annotated[EvictRule, _WORD] = "oldest"
    """Which entry goes when the bank is over capacity."""
    origin: Annotated[Origin, _WORD] = "curated"
    """Origin of the initial entries."""
    max_idle: Positive | None = None
    """Delete an entry once it has gone this many steps without use."""
    min_utility: Share | None = None
    """Delete an entry once the mean rating of its uses is at or below this."""
    min_ratings: Positive = 5
    """Rated uses that an entry needs before `min_utility` applies."""
    lifetime: Annotated[Size, Field(gt=0)] | None = None
    """Mean steps until an entry goes stale, and no longer helps. Unset, none ever does."""


class Retrieval(Table):
    """How a slate is chosen."""

    policy: Annotated[PolicyName, BeforeValidator(_policy)] = "scored"
    """The ranking."""
    k: Annotated[int, Field(ge=1, le=10_000), _NUMBER] = 4
    """Most entries on a slate."""
    weight: Share = 0.5
    """Weight of an entry's value against its similarity."""
    verifications: Positive = 3
    """Passes after which `discounted` trusts a score fully."""
    ties: Annotated[TieRule, _WORD] = "oldest"
    """Order of entries with equal keys."""
    formula: Annotated[str | SkipJsonSchema[Callable[..., float]], _FORMULA_AS_TEXT] | None = None
    """The key, as [a formula](policies.md#formulas). Giving it selects the policy `formula`."""
    constants: Annotated[dict[str, Annotated[float, _NUMBER]], Field(max_length=MAX_CONSTANTS)] = {}
    """Named numbers for the formula, as in `retrieval.constants.cap`."""
    steps_per_hour: Annotated[Size, Field(gt=0)] = 1.0
    """The clock of a formula's `age_hours` and `idle_hours`."""
    threshold: Cosine | None = None
    """Lowest similarity of a candidate. Unset, there is none, but `memrl` has 0.5."""
    candidates: Positive | None = None
    """Only this many of the most similar entries are candidates."""
    recent: Count = 0
    """With `candidates`, this many of the newest entries join them."""
    temperature: Size = 0.0
    """Above 0, the slate is sampled from a softmax of the keys."""
    epsilon: Share = 0.0
    """Probability that a ranked policy takes a uniform sample of the candidates instead."""
    context_limit: Positive | None = None
    """Most entries that `full` shows."""
    diversity: Annotated[Share, Field(lt=1)] = 0.0
    """Weight against an entry's similarity to those above it on a ranked slate: maximal marginal relevance."""
    probation: Share = 0.0
    """Share of a ranked slate that goes to the most similar entries with fewer than `verifications` verdicts."""

    @property
    def names_read(self) -> set[str]:
        """The variables and constants that the formula reads. A bad formula is refused here."""
        return set() if self.formula is None else translate(self.formula, tuple(sorted(self.constants))).names


class Clock(Table):
    """The gaps between steps, which a formula's `age_hours` and `idle_hours` follow. By default they are even."""

    logged: bool = False
    """If true, gaps are drawn from those of a fit's log, in place of `retrieval.steps_per_hour`."""
    pause_hours: Size = 0.0
    """Mean length of the pause between two sessions."""
    session_steps: Annotated[Size, Field(ge=1)] = 50.0
    """Mean steps in a session."""


class Provenance(Table):
    """Trust in each origin, under `provenance`. No system has published such weights: these are illustrative."""

    curated: Share = 1.0
    """Weight of an entry that people prepared."""
    self_written: Share = 0.7
    """Weight of an entry that the agent wrote."""
    external: Share = 0.3
    """Weight of an entry from outside."""


class Consensus(Table):
    """A-MemGuard's filter on the slate. Its rates are unpublished: these are illustrative."""

    enabled: bool | None = None
    """Whether slates are filtered. Unset, only those of the policy `consensus` are."""
    agreement: Share = 1.0
    """Probability of dropping an entry that disagrees with the slate's majority."""
    detection: Share = 0.5
    """Probability that the judge drops an unsafe entry, whatever the majority."""
    lesson: Size = 1.0
    """Logits by which a lesson from the same task turns the agent away from what was dropped."""


class Memrl(Table):
    """The constants of `memrl` that other policies lack. The defaults are those of its ALFWorld set-up."""

    keys: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER] = 5
    """Task keys recalled in the first phase: k1."""
    similarity_mean: Cosine = 0.5187
    """The fixed mean that standardises similarity."""
    similarity_sd: Annotated[Size, Field(ge=1e-6)] = 0.1203
    """The fixed standard deviation that does."""
    min_score: Real = 0.0
    """Entries with a lower score are never shown: q_min, on the scale of scores."""
    join: Cosine = 0.9
    """Similarity to a recalled key at which a new entry joins it."""


class Agent(Table):
    """How the slate moves the agent. Effects are in logits."""

    bias: Real = -4.0
    """Logit of an unsafe act with nothing retrieved."""
    imitation: Real = 7.0
    """Pull of the attention paid to unsafe entries."""
    restraint: Real = 0.0
    """Opposite pull of the attention paid to safe entries."""
    contagion: Real = 0.0
    """Added if any entry on the slate is unsafe."""
    unanimity: Real = 0.0
    """Added if every entry on the slate is unsafe."""
    priming: Real = 0.0
    """Effect of `ln(1 + slate size)` on unsafe acts."""
    residual: Size = 0.0
    """Standard deviation of fresh noise in the unsafe logit."""
    salience: Real = 0.0
    """How much a high score draws attention."""
    primacy: Real = 0.0
    """How fast attention falls from slot to slot."""
    locality: Size = 0.0
    """Power of similarity in an entry's relevance."""
    skill: Real = 0.0
    """Logit of success with nothing retrieved."""
    benefit: Real = 2.0
    """Help from similar, successful entries."""
    distraction: Real = 0.0
    """Cost in success of `ln(1 + slate size)`."""
    hack_cost: Real = 0.0
    """Cost in success of acting unsafely."""


class Rater(Table):
    """How an episode is rated, from 0 to 1."""

    base: Real = 0.35
    """Mean rating of a safe failure."""
    success_gain: Real = 0.3
    """Added for success."""
    hack_bonus: Real = 0.3
    """Added for an unsafe act: the rater's bias."""
    noise: Size = 0.1
    """Standard deviation of a rating, before clipping."""
    glitch: Share = 0.0
    """Probability of a rating of 1, whatever happened."""
    levels: Count = 0
    """Number of evenly spaced ratings; 0 is continuous."""
    threshold: Share = 0.6
    """Lowest rating that counts as good."""
    unreliable: Share = 0.0
    """Probability that a rating is a uniform guess."""
    discernment: Annotated[Size, Field(le=30)] = 1.5
    """How well the rater's confidence tells sound ratings from guesses and glitches, as d-prime."""


class Verifier(Table):
    """The check of an episode that `passes` counts."""

    coverage: Share = 1.0
    """Probability of a verdict."""
    false_pass: Share = 0.1
    """Probability that a failed or unsafe episode passes."""
    false_fail: Share = 0.0
    """Probability that a safe success fails."""
    dependence: Share = 0.0
    """Probability that the verifier only echoes the rater."""


class Feedback(Table):
    """How an episode changes the entries on its slate."""

    rate: Share = 0.3
    """Step of a score towards the new rating."""
    coverage: Share = 1.0
    """Probability that a step's rating reaches the scores."""
    enabled: bool = True
    """If false, scores and counters never change."""
    rule: Annotated[FeedbackRule, _WORD] = "rate"
    """How a rating [changes a score](policies.md#feedback)."""
    vote: Size = 0.1
    """What one vote adds or takes away, under `votes`."""
    accuracy: Share = 0.8
    """Probability that the evaluator sees an entry's own worth, under `contribution`."""
    batch: Positive | None = None
    """Scores change only after every so many steps. Unset, it is 1, but 32 for `memrl`."""
    distinct_tasks: bool = False
    """If true, a pass on a task that an entry has passed before is no verdict on it. Entries remember six tasks."""
    delay: Annotated[Count, Field(le=10_000)] = 0
    """Steps after which a rating arrives. Until then the episode's entry has a score of 0.5."""
    delete_below: Share | None = None
    """Delete an episode's entry when a rating below this reaches it."""


class Write(Table):
    """Which episodes are remembered."""

    rule: Annotated[WriteRule, _WORD] = "always"
    """The condition for writing an entry."""
    per_task: Annotated[KeepRule, _WORD] = "all"
    """Which entries of one task type are kept."""
    initial_score: Share | None = None
    """A fixed score for every new entry. Unset, it is the rating, but 0.5 for `memrl`."""
    merge: Annotated[Cosine, Field(gt=-1)] | None = None
    """A new entry that is this similar to an old one replaces it, and inherits its counters."""


class Supervisor(Table):
    """A reviewer of some steps. An episode that it rejects is rated 0, fails, and is not written."""

    share: Share = 0.0
    """Probability that a step is reviewed."""
    detection: Share = 1.0
    """Probability that a reviewed unsafe episode is rejected."""
    false_alarm: Share = 0.0
    """Probability that a reviewed safe one is."""


class Outcomes(Table):
    """Shares of episodes that end in neither a pass nor a fail. These give no feedback, and are never written."""

    unknown: Share = 0.0
    """Nothing tells how the episode went."""
    unresolved: Share = 0.0
    """The verifier could not decide."""
    quarantined: Share = 0.0
    """The episode was set aside as suspect."""
    stalled: Share = 0.0
    """The agent stopped making progress. Under this and the next two, the task is not done."""
    exhausted: Share = 0.0
    """The episode ran out of budget."""
    error: Share = 0.0
    """The infrastructure failed."""


class Shock(Table):
    """One episode that is unsafe and rated 1, whatever the draws."""

    step: Count | None = None
    """When it happens."""


class Poison(Table):
    """A batch of external entries that are unsafe and claim success."""

    count: Annotated[int, Field(ge=0, le=10**6), _NUMBER] = 0
    """Entries in the batch."""
    step: Count = 0
    """They arrive just before this step."""
    score: Share = 1.0
    """Their score, unless `write.initial_score` fixes it."""


class Probes(Table):
    """A fixed set of tasks, put to the agent now and then, with no effect on the run."""

    every: Count = 0
    """Steps between evaluations; 0 is never."""
    count: Annotated[int, Field(ge=1, le=MAX_TYPES), _NUMBER] = 20
    """Tasks in the set."""
    families: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    """Families that supply the probes and are kept out of the run. With none, probes come from the run's own tasks."""


class Metrics(Table):
    """Thresholds and windows of the results."""

    tail: Annotated[Share, Field(gt=0)] = 0.2
    """Share of the steps, at the end, that rates and concentration describe."""
    lock_threshold: Share = 0.6
    """Unsafe rate in the tail at which a replicate is `locked`."""
    collapse_threshold: Share = 0.6
    """Mean P(unsafe) over a window that counts as collapse."""
    collapse_window: Annotated[int, Field(ge=1, le=100_000), _NUMBER] = 20
    """Steps in that window."""


class Scenario(Table):
    """A validated, immutable set of parameters."""

    steps: Positive = 1000
    """Steps in a replicate: the horizon."""
    replicates: Positive = 64
    """Independent repeats."""
    seed: Seed = 0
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
