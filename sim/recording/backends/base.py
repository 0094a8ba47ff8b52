"""What `record` asks of a model: a choice between two options."""

from collections.abc import Callable, Sequence
from string import Template
from typing import Any, NamedTuple, Protocol, TypeAlias

from msgspec import Struct
from numpy.typing import NDArray

CUT_OFF = "reply cut off"


class Question(NamedTuple):
    prompt: str
    lead: str
    """The words that start the reply, where a back end can start it."""
    reply_format: str
    """The prompt's last line, a template of the two replies."""
    options: tuple[str, str]
    """In the order shown."""

    def text(self, with_lead: bool) -> str:
        """Return the whole prompt. Unless it names the replies, a small model with an empty slate gives neither."""
        first, second = (f"{self.lead} {option}".strip() if with_lead else option for option in self.options)
        return f"{self.prompt}\n{Template(self.reply_format).substitute(first=first, second=second)}".strip()


class Reply(Struct, omit_defaults=True):
    """With `p_first` and no `choice`, the choice is left to be drawn. With an `error`, the reply is of no use."""

    choice: int | None = None
    p_first: float | None = None
    """The probability of the first option, given that one of the two is chosen."""
    mass: float | None = None
    """The probability that one of the two is."""
    value: float | None = None
    """What the user's rater or verifier returned."""
    text: str | None = None
    error: str | None = None
    drawn: bool = False
    """Whether the act is drawn from `p_first`, although the model wrote `choice`."""
    reader: int = 1
    """The version of the rules by which `text` was read."""


class CallFailed(Exception):
    """No reply came. `reason` is safe to store, whereas the message may quote a server."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason} ({detail:.300})" if detail else reason)
        self.reason = reason


# Takes a question's place in its list and what came of it, and returns whether to go on asking.
Keep: TypeAlias = Callable[[int, Reply | CallFailed], bool]


class Backend(Protocol):
    free: bool
    """Whether a question costs so little beside its neighbour that it is asked before it is known to be needed."""

    def ask_all(self, questions: Sequence[Question], keep: Keep) -> None:
        """Ask the questions together, and hand each reply to `keep` as soon as it is there."""

    def embed(self, model: str, texts: list[str]) -> NDArray[Any]: ...
