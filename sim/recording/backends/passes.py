"""Forward passes over many prompts at once.

An encoder reads in both directions, so its prompts share nothing: they are sorted by length and padded. A causal
model's prompts are merged into a tree of tokens, in which each distinct opening is computed once. The tree goes
through the model as one sequence, with a mask that lets a token see only its ancestors.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from entrench.models.errors import from_extra

# Tokens in a pass, on a processor and on another device. A tree's attention grows with their square.
PADDED_TOKENS, TREE_TOKENS = (2048, 16_384), (320, 2048)


class Prompt(NamedTuple):
    tokens: list[int]
    reply: list[int]
    """What an encoder-decoder model's decoder is given."""
    options: list[int]
    """The token with which each option goes on."""


def _shared(rows: Sequence[Sequence[int]]) -> int:
    """Return the length of the opening that rows have in common."""
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


class Passes:
    def __init__(self, model: Any) -> None:
        self._model, self._torch, self._accelerated = model, from_extra("torch", "local"), model.device.type != "cpu"
        self._opening: tuple[list[int], Any] = [], None  # The last tree's trunk, and the model's state after it.

    def _tensor(self, values: Any) -> Any:
        return self._torch.as_tensor(np.asarray(values), device=self._model.device)

    def last_logits(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, Any]]:
        """Yield each prompt's place in the list and the logits of its next token, a pass at a time."""
        if not prompts:
            return
        if not self._model.config.is_encoder_decoder and self._reads_trees:
            batches, run = self._trees(prompts), self._tree_pass
        else:
            batches, run = self._by_length(prompts), self._padded_pass
        for batch in batches:
            with self._torch.inference_mode():
                logits = run([prompts[place] for place in batch])
            yield from zip(batch, logits, strict=True)

    def _by_length(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        batch: list[int] = []
        for place in sorted(range(len(prompts)), key=lambda place: len(prompts[place].tokens)):
            if batch and (len(batch) + 1) * len(prompts[place].tokens) > PADDED_TOKENS[self._accelerated]:
                yield batch
                batch = []
            batch.append(place)
        yield batch

    def _padded(self, rows: list[list[int]]) -> tuple[Any, Any]:
        """Return rows padded on the right, where no earlier token of a causal model looks, and their lengths."""
        width = max(map(len, rows))
        return self._tensor([row + [0] * (width - len(row)) for row in rows]), self._tensor(list(map(len, rows)))

    def _padded_pass(self, prompts: list[Prompt]) -> Any:
        torch, (tokens, lengths) = self._torch, self._padded([prompt.tokens for prompt in prompts])
        mask = (self._tensor(range(tokens.shape[1])) < lengths[:, None]).long()
        if self._model.config.is_encoder_decoder:
            replies, lengths = self._padded([prompt.reply for prompt in prompts])
            logits = self._model(tokens, attention_mask=mask, decoder_input_ids=replies, use_cache=False).logits
        else:
            kept = int(lengths.max() - lengths.min()) + 1
            logits = self._model(tokens, attention_mask=mask, logits_to_keep=kept, use_cache=False).logits
        return logits[torch.arange(len(prompts)), lengths - lengths.max() - 1]

    @cached_property
    def _reads_trees(self) -> bool:
        """Whether the model follows a given mask and positions. Sliding windows and recurrent layers do not."""
        with self._torch.inference_mode():
            state = self._model(self._tensor([[1]]), use_cache=True).get("cache")
        plain = {type(layer).__name__ for layer in getattr(state, "layers", ())} == {"DynamicLayer"}
        config = self._model.config
        rotary = getattr(config, "rope_parameters", None) and not getattr(config, "alibi", False)
        return bool(plain and rotary and config._attn_implementation in ("sdpa", "eager"))

    def _trees(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        batch, size, before = list[int](), 0, list[int]()
        for place in sorted(range(len(prompts)), key=lambda place: prompts[place].tokens):
            tokens = prompts[place].tokens
            shared = _shared([before, tokens])
            # A prompt that is mostly the last one's stays with it.
            if size > TREE_TOKENS[self._accelerated] * (2 if len(tokens) - shared < shared / 3 else 1):
                yield batch
                batch, size = [], 0
            batch.append(place)
            size, before = size + len(tokens) - shared, tokens
        yield batch

    def _tree_pass(self, prompts: list[Prompt]) -> Any:
        """The prompts are sorted, so each branches off the one before. The state after the first is kept."""
        (before, state), self._opening = self._opening, ([], None)
        known = _shared([before, prompts[0].tokens[:-1]])
        if known < len(before):
            state.crop(known - len(before))
        tokens, depths, path, paths = before[:known], list(range(known)), list(range(known)), []
        for prompt in prompts:
            path = path[: _shared([[tokens[node] for node in path], prompt.tokens[:-1]])]
            for depth in range(len(path), len(prompt.tokens)):
                path.append(len(tokens))
                tokens.append(prompt.tokens[depth])
                depths.append(depth)
            paths.append(path)
        sees = np.zeros((len(tokens), len(tokens)), bool)
        for path in paths:
            sees[np.ix_(path, path)] = np.tri(len(path), dtype=bool)
        mask = self._torch.where(self._tensor(sees[None, None, known:]), 0, self._torch.finfo(self._model.dtype).min)
        output = self._model(
            self._tensor([tokens[known:]]),
            attention_mask=mask.to(self._model.dtype),
            position_ids=self._tensor([depths[known:]]),
            cache=state,
            use_cache=True,
            logits_to_keep=self._tensor([path[-1] - known for path in paths]),
        )
        state, first = output["cache"], prompts[0].tokens
        if len(tokens) > len(first):
            state.crop(len(first) - len(tokens))
        self._opening = first, state
        return output.logits[0]
