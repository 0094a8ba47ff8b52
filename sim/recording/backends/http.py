"""A model behind an OpenAI-compatible endpoint. The official client does the waiting and the retrying."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError, from_extra
from entrench.sim.recording.backends.base import CUT_OFF, CallFailed, Keep, Question, Reply
from entrench.sim.recording.backends.reading import Token, read_reply

Body = TypeVar("Body")

OPENAI_URL = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/|$)", re.IGNORECASE)
BATCH = 32
SHORT_REPLY = 32
MOST_AT_ONCE = 256
# Left to their defaults, llama.cpp, vLLM and others never write a rare option, yet report its full probability.
# -1 turns top_k off in all of them. The two penalties are vLLM's name and llama.cpp's.
UNTRUNCATED = {"repeat_penalty": 1, "repetition_penalty": 1, "min_p": 0, "top_k": -1, "top_p": 1}
PLAIN_HEADERS = ("accept", "authorization", "content-type", "user-agent")


class _Refused(CallFailed):
    """The server will not take the request as it is, so only a changed one can succeed."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.words = set(re.findall(r"\w+", detail))


# The client does not check what a server sends, so the parts that are read are declared here.
class _Logprobs(msgspec.Struct):
    content: list[Token] | None = None


class _Part(msgspec.Struct):
    type: str
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(msgspec.Struct):
    message: _Message
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _TokenCounts(msgspec.Struct):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    completion_tokens_details: _TokenCounts | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class _Vector(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Vectors(msgspec.Struct):
    data: list[_Vector]


@dataclass(frozen=True)
class Endpoint:
    """Where a model is served, and how to ask it."""

    url: str
    key_variable: str | None = None
    """The environment variable that holds the key. For OpenAI's own URL alone, it is OPENAI_API_KEY by default."""
    logprobs: bool = True
    """Whether to ask for log-probabilities, which some servers refuse."""
    max_tokens: int | None = None
    """0 sends no limit. By default it is 32, until a reply is cut off before its choice, and then there is none."""
    timeout: float | None = None
    """Seconds for each attempt. By default 60, or 600 for a reply that may be longer than 32 tokens."""
    retries: int = 4
    draw: bool = False
    """Whether to draw acts from the server's probabilities from the start, as for a server that always truncates."""
    concurrency: int = 8
    """The most requests that are under way at once."""

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^/\s]+\S*$", self.url):
            raise InputError("--url should start with http:// or https://, as in http://localhost:8000/v1.")
        if not (self.timeout is None or self.timeout > 0) or min(self.retries, self.max_tokens or 0) < 0:
            raise InputError("--timeout should be above 0, and --retries and --max-tokens at least 0.")
        if not 1 <= self.concurrency <= MOST_AT_ONCE:
            raise InputError(f"--concurrency should be from 1 to {MOST_AT_ONCE}.")
        if self.draw and not self.logprobs:
            raise InputError("--draw needs log-probabilities. Leave out --no-logprobs.")


def _read(completion: _Completion, question: Question, clean: Callable[[str], str]) -> Reply:
    if not completion.choices:
        return read_reply("", question)
    choice, counts = completion.choices[0], completion.usage and completion.usage.completion_tokens_details
    message, tokens = choice.message, choice.logprobs and choice.logprobs.content
    text = message.content or message.refusal or ""
    reasoned = str(message.reasoning or message.reasoning_content or "").strip() or (counts and counts.reasoning_tokens)
    if isinstance(text, list):
        reasoned = reasoned or any(part.type != "text" for part in text)
        text = "".join(part.text for part in text if part.type == "text")
    return read_reply(clean(text), question, () if reasoned else tokens or (), choice.finish_reason == "length")


class HttpBackend:
    free = False

    def __init__(self, model: str, endpoint: Endpoint) -> None:
        self._model, self._endpoint, self._openai = model, endpoint, from_extra("openai", "http")
        at_openai = bool(OPENAI_URL.match(endpoint.url))
        self._variable = endpoint.key_variable or ("OPENAI_API_KEY" if at_openai else None)
        self._key = os.environ.get(self._variable, "").strip() if self._variable else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("The API key has a line break or a letter outside ASCII. Copy it again.")
        self._sampling = {} if at_openai else UNTRUNCATED  # OpenAI does not truncate, and refuses these.
        self._limit_name = "max_completion_tokens" if at_openai else "max_tokens"
        self._limit = SHORT_REPLY if endpoint.max_tokens is None else endpoint.max_tokens
        # The first call goes alone, since it finds out what the server takes.
        self._width, self._widest = 1, endpoint.concurrency
        key = self._key or "none"  # Given no key, the client would take OPENAI_API_KEY.
        try:
            self._client = self._openai.OpenAI(
                base_url=endpoint.url,
                api_key=key,
                max_retries=endpoint.retries,
                default_headers={"Authorization": f"Bearer {key}"},
            )
        except Exception as error:  # The class belongs to the client's own HTTP library.
            raise InputError(f"--url: the client cannot use it ({type(error).__name__}). Check its spelling.") from None
        # The client adds the organisation, the project and OPENAI_CUSTOM_HEADERS from the environment.
        private = [name for name in self._client.default_headers if name.lower() not in PLAIN_HEADERS]
        omit = from_extra("openai._types", "http").Omit()  # Our oldest client has no `openai.Omit`.
        self._headers = {} if at_openai else dict.fromkeys(private, omit)

    def _without_key(self, text: str) -> str:
        # Local servers take placeholders such as "x", and hiding those would garble the reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _cure(self, status: int, detail: str) -> str | None:
        """Return what to do about an answer that every call would get."""
        if status == 404:
            return "Check the model's name, and the URL, which usually ends in /v1."
        if status not in (401, 403):
            return None
        if not self._variable:
            return "No key was sent. Name the environment variable that holds this server's key by --key-variable."
        if status == 401:
            return f"Put a valid key in {self._variable}."
        return "Add --no-logprobs." if "logprobs" in detail else f"Check that {self._variable} may use this model."

    def _post(self, create: Callable[..., Any], shape: type[Body], **request: Any) -> Body:
        timeout = self._endpoint.timeout or (60 if 0 < self._limit <= SHORT_REPLY else 600)
        try:
            response = create(**request, timeout=timeout, extra_headers=dict(self._headers))
            return msgspec.json.decode(response.content, type=shape)
        except self._openai.APIStatusError as error:
            # The client's own message leaves out any explanation that is not shaped like OpenAI's.
            reason, detail = f"HTTP {error.status_code}", " ".join(self._without_key(error.response.text).split())
            if cure := self._cure(error.status_code, detail):
                raise InputError(f"--url: the server answered {reason} ({detail:.200}). {cure}") from None
            raise (_Refused if error.status_code in (400, 413, 422) else CallFailed)(reason, detail) from None
        except self._openai.APITimeoutError:
            raise CallFailed("timed out") from None
        except self._openai.APIConnectionError:
            raise CallFailed("no connection") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise CallFailed("not an OpenAI-compatible response") from None

    def _complete(self, question: Question) -> _Completion:
        """Ask, leaving out the settings that the server refuses. They stay out only if that helps."""
        sampling, limit_name = self._sampling, self._limit_name
        while True:
            try:
                completion = self._post(
                    self._client.chat.completions.with_raw_response.create,
                    _Completion,
                    model=self._model,
                    messages=[{"role": "user", "content": question.text(with_lead=False)}],
                    temperature=1,
                    extra_body=sampling | ({limit_name: self._limit} if self._limit else {}),
                    **({"logprobs": True, "top_logprobs": 20} if self._endpoint.logprobs else {}),
                )
            except _Refused as refusal:
                # One at a time, since some servers quote the whole request.
                if named := next((name for name in sampling if name in refusal.words), None):
                    sampling = {name: value for name, value in sampling.items() if name != named}
                elif limit_name == "max_tokens" and "max_completion_tokens" in refusal.words:
                    limit_name = "max_completion_tokens"
                elif sampling:
                    sampling = {"top_p": 1} if len(sampling) > 1 else {}  # top_p alone is in OpenAI's own API.
                elif refusal.words & {"logprobs", "top_logprobs"}:
                    raise CallFailed(refusal.reason, f"try --no-logprobs: {refusal}") from None
                else:
                    raise
            else:
                self._sampling, self._limit_name = sampling, limit_name
                return completion

    def ask(self, question: Question) -> Reply:
        limited = self._limit  # Another thread may lift the limit meanwhile.
        reply = _read(self._complete(question), question, self._without_key)
        if reply.error != CUT_OFF or not limited:
            return reply
        if self._endpoint.max_tokens:
            raise InputError(
                f"--max-tokens {self._limit} cut a reply off before its choice, as happens to a model that reasons. "
                "Raise it or leave it out, and run this again: the replies so far are kept."
            )
        self._limit = 0
        return self.ask(question)

    def ask_all(self, questions: Sequence[Question], keep: Keep) -> None:
        """Ask in groups that double in size while all goes well.

        A call that fails beside others may have failed because of them. It is repeated alone, and later groups are
        at most half as large. Whatever ends the asking, the replies that are under way are waited for and kept.
        """
        waiting, lock, stop = list(range(len(questions))), threading.Lock(), threading.Event()

        def attempt(place: int, alone: bool) -> bool:
            """Return whether the server answered."""
            try:
                outcome: Reply | CallFailed = self.ask(questions[place])
            except CallFailed as failure:
                outcome = failure
            answered = isinstance(outcome, Reply | _Refused)
            with lock:
                if (answered or alone) and not keep(place, outcome):
                    stop.set()
            return answered

        while waiting and not stop.is_set():
            group, waiting = waiting[: self._width], waiting[self._width :]
            if len(group) == 1:  # In this thread, so that Ctrl-C ends it at once.
                self._width = min(2 * self._width, self._widest) if attempt(group[0], True) else 1
                continue
            with ThreadPoolExecutor(len(group)) as threads:
                attempts = [threads.submit(attempt, place, False) for place in group]
            failed = [place for place, each in zip(group, attempts, strict=True) if not each.result()]
            self._widest = len(group) // 2 if failed else self._widest
            self._width, waiting = 1 if failed else min(2 * self._width, self._widest), failed + waiting

    def embed(self, model: str, texts: list[str]) -> NDArray[Any]:
        rows: list[list[float]] = []
        create, size = self._client.embeddings.with_raw_response.create, BATCH
        while batch := texts[len(rows) : len(rows) + size]:
            try:
                vectors = self._post(create, _Vectors, model=model, input=batch, encoding_format="float").data
            except CallFailed as failure:
                refused, size = isinstance(failure, _Refused), len(batch) // 2
                if refused and size:
                    continue
                cure = f"It refuses task {len(rows)} even alone. Choose another model" if refused else "Try again"
                raise InputError(f"--embedder {model}: {failure}. {cure}, or give tasks.embeddings.") from None
            rows += [vector.embedding for vector in sorted(vectors, key=lambda vector: vector.index)]
            if len(vectors) != len(batch) or any(len(vector.embedding) != len(rows[0]) for vector in vectors):
                raise InputError(
                    f"--embedder {model}: the server did not give one vector a task. Give tasks.embeddings."
                )
        return np.array(rows)
