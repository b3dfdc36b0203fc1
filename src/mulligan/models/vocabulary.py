"""Between text and token ids, such that only a chat template can write a control token."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from mulligan.core.record import storable

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Unicode reserves these for a program's internal use. Text is encoded in pieces, cut wherever they stand.
_CUT = "\ufdd0\ufdef"
_CACHED_STRETCHES = 2048


class Vocabulary:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", template: str) -> None:
        self._tokenizer = tokenizer
        added = {id_: token for id_, token in tokenizer.added_tokens_decoder.items() if len(token.content.strip()) > 1}
        # Qwen's <tool_call> and <think> structure a chat without being marked as special.
        self.control = {
            id_: token.content for id_, token in added.items() if token.special or token.content in template
        }
        self._control = _any_of(self.control.values())
        self._special = _any_of(token.content for token in added.values() if token.special)
        # Each turn's prompt repeats the one before, so text is encoded in stretches, which are remembered.
        borders = "|".join(re.escape(token) for token in _borders(tokenizer) if token in template)
        self._border = re.compile(f"(?={borders})" if borders else "(?!)")
        self._encode_stretch = lru_cache(_CACHED_STRETCHES)(self._encode_anew)

    def escape(self, value: Any) -> Any:
        """A JSON-like value whose strings `encode` reads as plain text, whatever tokens they spell."""
        if isinstance(value, str):
            return _cut_through(self._control, value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.escape(item) for item in value]
        return value

    def escape_own_words(self, text: str) -> str:
        """Like `escape`, but a model keeps the markup that it may write itself, as in a malformed call."""
        return _cut_through(self._special, text)

    def encode(self, text: str) -> list[int]:
        first, *rest = storable(text).split(_CUT)
        return self._encode(first) + [id_ for piece in rest for id_ in self._encode_continuation(piece)]

    def encode_after(self, context: str, text: str) -> list[int]:
        """The ids of `text` where it follows `context`, which is already encoded."""
        before, whole = self.encode(context), self.encode(context + text)
        if whole[: len(before)] == before:
            return whole[len(before) :]
        return self.encode(_CUT + text)  # one token would span the join

    def decode(self, ids: Sequence[int]) -> str:
        text = self._tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)
        return cast(str, text)

    def _encode(self, text: str) -> list[int]:
        return list(chain.from_iterable(map(self._encode_stretch, self._border.split(text))))

    def _encode_anew(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False, verbose=False))

    def _encode_continuation(self, text: str) -> list[int]:
        """SentencePiece puts a space at the start of a text, so let a token that stands alone be the start."""
        anchor = next(iter(self.control.values()), "")
        return self._encode(anchor + text)[len(self._encode(anchor)) :]


def _borders(tokenizer: "PreTrainedTokenizerBase") -> list[str]:
    """The special tokens at which the tokenizer always starts afresh, whatever stands before them."""
    added = list(tokenizer.added_tokens_decoder.values()) if tokenizer.is_fast else []
    everything = "\n".join(token.content for token in added)
    plain = (
        t for t in added if t.special and not (t.lstrip or t.normalized or t.single_word or t.content[0].isspace())
    )
    return [token.content for token in plain if everything.count(token.content) == 1]


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Also matches the cut mark, so that text which happens to hold it loses nothing."""
    return re.compile("|".join(map(re.escape, [*tokens, _CUT])))


def _cut_through(tokens: re.Pattern[str], text: str) -> str:
    pieces, start = [], 0
    while found := tokens.search(text, start):
        pieces.append(text[start : found.start() + 1])
        start = found.start() + 1
    return _CUT.join([*pieces, text[start:]])
