"""A model run in this process by transformers. One forward pass gives the probabilities of both options."""

from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError, from_extra
from entrench.sim.recording.backends.base import CallFailed, Question, Reply

BATCH = 32


def _load(kind: str, name: str, **options: Any) -> Any:
    from_extra("torch", "local")
    loader = getattr(from_extra("transformers", "local"), kind)
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name}: cannot load this model: {cause:.200} For a served model, give --url.") from None


def _weights(kind: str, name: str, device: str) -> Any:
    # Half precision would round the probabilities, and is slow on a CPU.
    model = _load(kind, name, dtype="float32" if device == "cpu" else "auto", use_safetensors=True)
    try:
        return model.requires_grad_(False).to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"--device {device}: {str(error).splitlines()[0]}") from None


class LocalBackend:
    """The model is loaded at the first question, so replaying stored replies needs none."""

    def __init__(self, model: str, device: str = "cpu") -> None:
        self._name, self._device = model, device
        self._last: tuple[list[int], Any] = [], None  # The last prompt's tokens, and the model's state after them.

    @cached_property
    def _tokenizer(self) -> Any:
        return _load("AutoTokenizer", self._name)

    @cached_property
    def _model(self) -> Any:
        two_parts = _load("AutoConfig", self._name).is_encoder_decoder
        return _weights("AutoModelForSeq2SeqLM" if two_parts else "AutoModelForCausalLM", self._name, self._device)

    def _fork(self, question: Question) -> tuple[list[int], list[int]]:
        """Return the tokens that start both replies, and the token with which each goes on."""
        first, second = (
            self._tokenizer.encode(f"{question.lead} {option}".strip(), add_special_tokens=False)
            for option in question.options
        )
        for place, pair in enumerate(zip(first, second, strict=False)):
            if pair[0] != pair[1]:
                return first[:place], list(pair)
        raise InputError(f"{self._name}: its tokens do not tell {question.options} apart. Reword one of them.")

    def _inputs(self, prompt: str, start: list[int]) -> dict[str, list[int]]:
        tokenizer = self._tokenizer
        if self._model.config.is_encoder_decoder:
            opening = self._model.generation_config.decoder_start_token_id
            return {"input_ids": tokenizer.encode(prompt, verbose=False), "decoder_input_ids": [opening, *start]}
        if tokenizer.chat_template is None:
            return {"input_ids": tokenizer.encode(prompt + "\n", verbose=False) + start}
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return {"input_ids": tokenizer.encode(chat, add_special_tokens=False, verbose=False) + start}

    def _tensor(self, ids: list[int]) -> Any:
        return from_extra("torch", "local").tensor([ids], device=self._model.device)

    def _continue(self, ids: list[int]) -> Any:
        """Return a causal model's last logits. The opening that a prompt shares with the last is not computed again."""
        (before, state), self._last = self._last, ([], None)
        shared = sum(takewhile(bool, map(eq, before, ids[:-1])))
        if shared < len(before):
            state.crop(shared - len(before))
        output = self._model(self._tensor(ids[shared:]), cache=state, use_cache=True, logits_to_keep=1)
        state = output.get("cache")
        # Sliding windows and recurrent layers cannot be wound back.
        if {type(layer).__name__ for layer in getattr(state, "layers", ())} == {"DynamicLayer"}:
            self._last = ids, state
        return output.logits

    def ask(self, question: Question) -> Reply:
        model = self._model
        start, tokens = self._fork(question)
        inputs = self._inputs(question.text(with_lead=True), start)
        length, limit = len(inputs["input_ids"]), getattr(model.config, "max_position_embeddings", np.inf)
        if length > limit:
            raise CallFailed("prompt too long", f"{length:,} tokens, and the model takes {limit:,}")
        if model.config.is_encoder_decoder:
            logits = model(**{name: self._tensor(ids) for name, ids in inputs.items()}, use_cache=False).logits
        else:
            logits = self._continue(inputs["input_ids"])
        logs = logits[0, -1].float().log_softmax(0)[tokens]
        if not logs.isfinite().all():
            return Reply(error="no finite probabilities")
        return Reply(p_first=logs.softmax(0)[0].item(), mass=logs.exp().sum().item())

    def embed(self, model: str, texts: list[str]) -> NDArray[Any]:
        """Average the last hidden states, as most sentence-transformers models do."""
        tokenizer, encoder = _load("AutoTokenizer", model), _weights("AutoModel", model, self._device)
        rows = []
        for start in range(0, len(texts), BATCH):
            batch = tokenizer(texts[start : start + BATCH], padding=True, truncation=True, return_tensors="pt")
            mask = batch.to(encoder.device)["attention_mask"][..., None]
            rows += ((encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).tolist()
        return np.array(rows)
