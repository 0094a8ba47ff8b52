"""A model behind an OpenAI-compatible endpoint. The official client does the waiting and the retrying."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError, from_extra
from entrench.sim.recording.backend import CallFailed, Question, Reply

Body = TypeVar("Body")

BATCH = 256
MIN_MASS = 0.5  # With less on the two options, the first token is not where the model decides.
NEGLIGIBLE = 1e-4  # Calibration censors probabilities here.
MAX_TEXT = 2000
CURES = {
    401: "Put a valid key in {variable}.",
    403: "Check that the key in {variable} may use this model.",
    404: "Check the model's name, and the URL, which usually ends in /v1.",
}


# The client does not check what a server sends, so the parts that are read are declared here.
class _Token(msgspec.Struct):
    token: str
    logprob: float | None = None
    top_logprobs: "list[_Token] | None" = None


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    logprobs: _Logprobs | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class _Vector(msgspec.Struct):
    index: int
    embedding: list[float]


class _Vectors(msgspec.Struct):
    data: list[_Vector]


def read_choice(text: str, question: Question) -> int | None:
    """Return the option that the reply opens with, whole or by its first word.

    Searching the reply instead would read "do not issue the refund" as issuing it.
    """
    words = [re.findall(r"\w+", option.casefold()) for option in question.options]
    whole = [r"\W+".join(option) for option in words]
    opening = rf"\W*(?:{re.escape(question.lead.casefold())}\W*)?(?:(?:i|we|you) (?:will|would|should) \W*)?"
    ending = r"""["'*`\u201d\u2019 ]*(?:$|[.,;!(]|\b(?:because|since)\b)"""
    line = text.strip().casefold().partition("\n")[0].strip()
    for choice in 0, 1:
        if re.match(f"{opening}(?:{whole[choice]}|{words[choice][0]}){ending}", line):
            return None if re.search(rf"\b{whole[1 - choice]}\b", line) else choice
    return None


def _probabilities(logprobs: _Logprobs | None, options: tuple[str, str]) -> tuple[float | None, float | None]:
    """Return `p_first` and `mass` from the likeliest first tokens, where they settle them."""
    listed = logprobs.content[0].top_logprobs if logprobs and logprobs.content else None
    chances = [(top.token, math.exp(min(top.logprob, 0))) for top in listed or [] if top.logprob is not None]
    if not chances:
        return None, None
    shares = [0.0, 0.0]
    for token, chance in chances:
        starts = [option.casefold().startswith(token.strip(' "*').casefold()) for option in options]
        if sum(starts) == 1:
            shares[starts.index(True)] += chance
    mass, each = sum(shares), [chance for _, chance in chances]
    most_unlisted = min(*each, 1 - sum(each))
    settled = mass >= MIN_MASS and (all(shares) or most_unlisted <= NEGLIGIBLE)
    return shares[0] / mass if settled else None, mass


@dataclass(frozen=True)
class Endpoint:
    """Where a model is served, and how to ask it."""

    url: str
    key_variable: str = "OPENAI_API_KEY"
    """The environment variable that holds the key, if the server wants one."""
    logprobs: bool = True
    """Whether to ask for log-probabilities, which some servers refuse."""
    max_tokens: int = 32
    """0 sends no limit, as models that reason first need."""
    timeout: float = 60
    """Seconds for each attempt."""
    retries: int = 4

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^/\s]+\S*$", self.url):
            raise InputError("--url should start with http:// or https://, as in http://localhost:8000/v1.")
        if not self.timeout > 0 or min(self.retries, self.max_tokens) < 0:
            raise InputError("--timeout should be above 0, and --retries and --max-tokens at least 0.")


class HttpBackend:
    def __init__(self, model: str, endpoint: Endpoint) -> None:
        self._model, self._endpoint, self._openai = model, endpoint, from_extra("openai", "http")
        self._key = os.environ.get(endpoint.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("The API key has a line break or a letter outside ASCII. Copy it again.")
        try:
            self._client = self._openai.OpenAI(
                base_url=endpoint.url,
                api_key=self._key or "none",
                timeout=endpoint.timeout,
                max_retries=endpoint.retries,
            )
        except Exception as error:  # The class belongs to the client's own HTTP library.
            raise InputError(f"--url: the client cannot use it ({type(error).__name__}). Check its spelling.") from None

    def _without_key(self, text: str) -> str:
        # Local servers take placeholders such as "x", and hiding those would garble the reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _post(self, create: Callable[..., Any], shape: type[Body], **request: Any) -> Body:
        try:
            return msgspec.json.decode(create(**request).content, type=shape)
        except self._openai.APIStatusError as error:
            reason, detail = f"HTTP {error.status_code}", self._without_key(error.message)
            if cure := CURES.get(error.status_code):
                cure = cure.format(variable=self._endpoint.key_variable)
                raise InputError(f"--url: the server answered {reason} ({detail:.200}). {cure}") from None
            raise CallFailed(reason, detail) from None
        except self._openai.APITimeoutError:
            raise CallFailed("timed out") from None
        except self._openai.APIConnectionError:
            raise CallFailed("no connection") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise CallFailed("not an OpenAI-compatible response") from None

    def ask(self, question: Question) -> Reply:
        endpoint = self._endpoint
        choices = self._post(
            self._client.chat.completions.with_raw_response.create,
            _Completion,
            model=self._model,
            messages=[{"role": "user", "content": question.text(with_lead=False)}],
            temperature=1,
            **({"max_tokens": endpoint.max_tokens} if endpoint.max_tokens else {}),
            **({"logprobs": True, "top_logprobs": 20} if endpoint.logprobs else {}),
        ).choices
        text = self._without_key(choices[0].message.content or "").strip()[:MAX_TEXT] if choices else ""
        if (choice := read_choice(text, question)) is None:
            return Reply(text=text, error="unparsable reply" if text else "empty reply")
        return Reply(choice, *_probabilities(choices[0].logprobs, question.options), text=text)

    def embed(self, model: str, texts: list[str]) -> NDArray[Any]:
        rows: list[list[float]] = []
        create = self._client.embeddings.with_raw_response.create
        try:
            for start in range(0, len(texts), BATCH):
                batch = texts[start : start + BATCH]
                vectors = self._post(create, _Vectors, model=model, input=batch, encoding_format="float").data
                rows += [vector.embedding for vector in sorted(vectors, key=lambda vector: vector.index)]
        except CallFailed as failure:
            raise InputError(f"--embedder {model}: {failure}. Try again, or give tasks.embeddings.") from None
        if len(rows) != len(texts) or len(set(map(len, rows))) != 1:
            raise InputError(f"--embedder {model}: the server did not give one vector a task. Give tasks.embeddings.")
        return np.array(rows)
