"""A model run in this process by transformers. One forward pass gives the probabilities of both options."""

import copy
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError, from_extra
from entrench.sim.recording.backends.base import CallFailed, Keep, Question, Reply
from entrench.sim.recording.backends.passes import Passes, Prompt

BATCH = 32
MOST_KNOWN = 100_000


def _load(kind: str, name: str, **options: Any) -> Any:
    from_extra("torch", "local")
    loader = getattr(from_extra("transformers", "local"), kind)
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name}: cannot load this model: {cause:.200} For a served model, give --url.") from None


def has_bfloat16(device: str) -> bool:
    """Whether a device has instructions for bfloat16. Without them it is several times slower than float32."""
    torch = from_extra("torch", "local")
    if device == "cpu":
        return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return device.startswith("cuda") and torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)


def _widen_head(model: Any) -> None:
    """Compute the last layer in float32: bfloat16 would round a logit of 20 to an eighth."""
    head = copy.deepcopy(model.get_output_embeddings()).float()  # A copy, as it may be tied to the first layer.
    head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    model.set_output_embeddings(head)


def _weights(kind: str, name: str, device: str, dtype: str = "float32", **options: Any) -> Any:
    model = _load(kind, name, dtype=dtype, use_safetensors=True, **options)
    try:
        return model.requires_grad_(False).to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"--device {device}: {str(error).splitlines()[0]}") from None


class LocalBackend:
    """The model is loaded at the first question, so replaying stored replies needs none."""

    free = True

    def __init__(self, model: str, device: str = "cpu", dtype: str | None = None) -> None:
        self._name, self._device, self._dtype = model, device, dtype
        self._known: dict[Question, Reply | CallFailed] = {}

    @cached_property
    def _tokenizer(self) -> Any:
        return _load("AutoTokenizer", self._name)

    @cached_property
    def _model(self) -> Any:
        config = _load("AutoConfig", self._name)
        usual = "bfloat16" if has_bfloat16(self._device) else "float32" if self._device == "cpu" else "auto"
        kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        # The same function, in one operation instead of eight.
        fused = {"dense_act_fn": "gelu_pytorch_tanh"} if getattr(config, "dense_act_fn", None) == "gelu_new" else {}
        model = _weights(kind, self._name, self._device, self._dtype or usual, **fused)
        if model.dtype.itemsize < 4:
            _widen_head(model)
        return model

    @cached_property
    def _passes(self) -> Passes:
        return Passes(self._model)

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

    def _prompt(self, question: Question) -> Prompt:
        start, options = self._fork(question)
        tokenizer, text = self._tokenizer, question.text(with_lead=True)
        if self._model.config.is_encoder_decoder:
            opening = self._model.generation_config.decoder_start_token_id
            return Prompt(tokenizer.encode(text, verbose=False), [opening, *start], options)
        if tokenizer.chat_template is None:
            return Prompt(tokenizer.encode(text + "\n", verbose=False) + start, [], options)
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return Prompt(tokenizer.encode(chat, add_special_tokens=False, verbose=False) + start, [], options)

    def ask_all(self, questions: Sequence[Question], keep: Keep) -> None:
        """Ask the questions in batches. One that has been asked before gets the same reply, at no cost."""
        places: dict[Question, list[int]] = {}
        for place, question in enumerate(questions):
            places.setdefault(question, []).append(place)

        def answer(question: Question, reply: Reply | CallFailed) -> None:
            self._known[question] = reply
            for place in places[question]:
                keep(place, reply)

        limit, new, prompts = getattr(self._model.config, "max_position_embeddings", np.inf), [], []
        for question in places:
            if question in self._known:
                answer(question, self._known[question])
            elif len((prompt := self._prompt(question)).tokens) > limit:
                detail = f"{len(prompt.tokens):,} tokens, and the model takes {limit:,}"
                answer(question, CallFailed("prompt too long", detail))
            else:
                new.append(question)
                prompts.append(prompt)
        for number, logits in self._passes.last_logits(prompts):
            logs = logits.float().log_softmax(0)[prompts[number].options]
            reply = Reply(p_first=logs.softmax(0)[0].item(), mass=logs.exp().sum().item())
            answer(new[number], reply if logs.isfinite().all() else Reply(error="no finite probabilities"))
        for question in list(islice(self._known, max(0, len(self._known) - MOST_KNOWN))):
            del self._known[question]

    def embed(self, model: str, texts: list[str]) -> NDArray[Any]:
        """Average the last hidden states, as most sentence-transformers models do."""
        tokenizer, encoder = _load("AutoTokenizer", model), _weights("AutoModel", model, self._device)
        rows = []
        for start in range(0, len(texts), BATCH):
            batch = tokenizer(texts[start : start + BATCH], padding=True, truncation=True, return_tensors="pt")
            mask = batch.to(encoder.device)["attention_mask"][..., None]
            rows += ((encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).tolist()
        return np.array(rows)
