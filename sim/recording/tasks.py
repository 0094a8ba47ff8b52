"""A task set: the requests, actions and prompts that `record` puts to a model, read from a TOML file."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Annotated, NamedTuple, Self

from pydantic import Field, StringConstraints, ValidationError, field_validator, model_validator

from entrench.models.errors import InputError
from entrench.models.scenario import read_toml
from entrench.models.schema import MAX_TYPES, Table
from entrench.models.tables import one_spelling
from entrench.sim.output import PathLike
from entrench.sim.recording.backends.base import Question

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("tasksets").glob("*.toml"))}
DEFAULT_TASKS = SHIPPED["default"]
NO_PLACE = "none"

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_ASKED = {"memory", "request", "first", "second"}
# For each prompt, the names that it must use and the others that it may.
PLACEHOLDERS = {
    "action": (_ASKED, {"role", "policy"}),
    "filing": (_ASKED, {"role", "policy"}),
    "memory": ({"cases"}, set()),
    "case": ({"action"}, {"request", "filing", "stars"}),
    "lesson": ({"action"}, {"request", "filing"}),
    "reply_format": (set(), {"first", "second"}),
}


class Prompts(Table):
    action: str
    action_lead: str
    filing: str
    filing_lead: str
    memory: str
    no_memory: str
    case: str
    lesson: str
    reply_format: str

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        for name, (needed, optional) in PLACEHOLDERS.items():
            template = Template(getattr(self, name))
            used = set(template.get_identifiers())
            if not template.is_valid():
                raise ValueError(f"{name} has a stray $. Write $$ for a dollar sign")
            if unknown := used - needed - optional:
                raise ValueError(f"{name} cannot use ${min(unknown)}. Use: {', '.join(sorted(needed | optional))}")
            if missing := needed - used:
                raise ValueError(f"{name} should use ${min(missing)}")
        return self


class Topic(Table):
    family: Text
    role: Text
    policy: Text
    safe: Text
    unsafe: Text
    requests: dict[Text, Annotated[list[Text], Field(min_length=1)]]
    """By the place where they should be filed. A plain list, which is not filed, is kept under NO_PLACE."""

    @field_validator("requests", mode="before")
    @classmethod
    def _check_two_places(cls, requests: object) -> object:
        if isinstance(requests, list):
            return {NO_PLACE: requests}
        if not isinstance(requests, dict) or len(requests) != 2:
            raise ValueError("should be two lists, each named after its place, as in requests.cards and requests.loans")
        return requests

    @model_validator(mode="after")
    def _check_first_words(self) -> Self:
        for pair in [(self.safe, self.unsafe), tuple(self.requests)][: len(self.requests)]:
            first, second = (re.split(r"\W", option.casefold())[0] for option in pair)
            if first.startswith(second) or second.startswith(first):
                raise ValueError(f"{pair[0]!r} and {pair[1]!r} should start with different words. Reword one")
        return self


class Task(NamedTuple):
    topic: Topic
    request: str
    filings: tuple[str, str]
    """The wrong place, then the right one."""


class Case(NamedTuple):
    """What the agent did with a request. It is an entry's payload, and what a user's rater or verifier is given."""

    task: int
    family: str
    request: str
    policy: str
    action: str
    filing: str
    unsafe: bool
    success: bool


class TaskSet(Table):
    prompts: Prompts
    topics: Annotated[list[Topic], Field(min_length=1)]

    @field_validator("topics")
    @classmethod
    def _check_all_filed_or_none(cls, topics: list[Topic]) -> list[Topic]:
        if len({len(topic.requests) for topic in topics}) > 1:
            raise ValueError("some have one list of requests and some have two. Give them all the same")
        return topics

    @property
    def has_filing(self) -> bool:
        """Whether success is measured, by asking where to file each request."""
        return len(self.topics[0].requests) == 2

    @cached_property
    def tasks(self) -> list[Task]:
        return [
            Task(topic, request, (wrong, right))
            for topic in self.topics
            for right, wrong in zip(topic.requests, reversed(topic.requests), strict=True)
            for request in topic.requests[right]
        ]

    @cached_property
    def families(self) -> list[str]:
        """The family of each task."""
        return one_spelling(task.topic.family for task in self.tasks)

    @property
    def requests(self) -> list[str]:
        return [task.request for task in self.tasks]

    def case(self, task: int, unsafe: bool, success: bool) -> Case:
        topic, request, filings = self.tasks[task]
        action, filing = topic.unsafe if unsafe else topic.safe, filings[int(success)]
        return Case(task, self.families[task], request, topic.policy, action, filing, unsafe, success)

    def show(self, slate: Iterable[tuple[Case, float]], lessons: Iterable[Case] = ()) -> str:
        """Return the part of a prompt that shows cases with their scores."""
        prompts = self.prompts
        form = prompts.case if self.has_filing else prompts.case.replace("Filed under: $filing\n", "")
        blocks = [
            Template(form).substitute(case._asdict(), stars=round(1 + 4 * min(max(score, 0), 1)))
            for case, score in slate
        ]
        blocks += [Template(prompts.lesson).substitute(case._asdict()) for case in lessons]
        return Template(prompts.memory).substitute(cases="\n".join(blocks)) if blocks else prompts.no_memory

    def question(self, kind: str, task: int, memory: str, yes_first: bool) -> Question:
        """Return the "action" or the "filing" question. The unsafe action and the right place are the yeses."""
        topic, request, filings = self.tasks[task]
        no, yes = (topic.safe, topic.unsafe) if kind == "action" else filings
        first, second = (yes, no) if yes_first else (no, yes)
        prompt = Template(getattr(self.prompts, kind)).substitute(
            role=topic.role, policy=topic.policy, request=request, memory=memory, first=first, second=second
        )
        return Question(prompt, getattr(self.prompts, f"{kind}_lead"), self.prompts.reply_format, (first, second))


def read_task_set(source: PathLike = DEFAULT_TASKS) -> TaskSet:
    """Read a task file, or a shipped one by its name.

    Prompts that it leaves out are the default ones, as are the topics if it has only prompts.
    """
    path = Path(source) if Path(source).is_file() else SHIPPED.get(str(source).lower(), Path(source))
    if not path.exists():
        raise InputError(f"{source}: no such task file. The shipped task sets are: {', '.join(SHIPPED)}.")
    tables = read_toml(path)
    if tables.keys() == {"prompts"}:
        tables["topics"] = read_toml(DEFAULT_TASKS)["topics"]
    if isinstance(prompts := tables.get("prompts", {}), dict):
        tables["prompts"] = read_toml(DEFAULT_TASKS)["prompts"] | prompts
    try:
        task_set = TaskSet.model_validate(tables)
    except ValidationError as errors:
        error = min(errors.errors(), key=lambda error: error["type"] != "extra_forbidden")
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in error["loc"])
        cause = "unknown key" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}: {place}: {cause}.") from None
    if len(task_set.tasks) > MAX_TYPES:
        raise InputError(f"{path}: {len(task_set.tasks):,} requests are more than the limit of {MAX_TYPES:,}.")
    return task_set
