"""Examples as token ids, rendered as Mulligan's own trainer renders them."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mulligan.core.tokens import Row, TokenExample
from mulligan.data.exports.chat import Chat
from mulligan.data.exports.reasons import Refusal

if TYPE_CHECKING:
    from mulligan.models.rendering import Renderer

IGNORED = -100


class Tokens:
    def __init__(self, renderer: "Renderer") -> None:
        self._renderer = renderer
        self.longest = 0
        """The length of the longest row so far."""

    @cached_property
    def template(self) -> str:
        """The chat template in use, which holds a tool protocol if the model's own ignores tools."""
        with tempfile.TemporaryDirectory() as folder:
            self._renderer.save(folder)
            return Path(folder, "chat_template.jinja").read_text("utf-8")

    def rows(self, chat: Chat) -> TokenExample:
        from mulligan.models.rendering import RenderError  # needs the `local` extra

        try:
            rows = self._renderer.rows(chat.messages, chat.tools, chat.trained)
        except RenderError:
            raise Refusal("template_cannot_hold_it") from None
        longest, window = max(len(row.ids) for row in rows), self._renderer.context_length
        if window and longest > window:
            raise Refusal("too_long")
        self.longest = max(self.longest, longest)
        return rows

    def texts(self, chat: Chat) -> tuple[str, str]:
        """The context and the one trained turn, provided that TRL will encode them to the same ids again."""
        [row] = self.rows(chat)
        start = row.weights.index(1.0)
        prompt = self._renderer.decode(row.ids[:start])
        turn = self._renderer.decode(row.ids).removeprefix(prompt)
        context, whole = self._encode(prompt), self._encode(prompt + turn)
        # The last token of the assistant's header may be split differently once the turn follows it.
        turn_is_kept = whole[: start - 1] == context[:-1] and whole[start - len(row.ids) :] == row.ids[start:]
        if context != row.ids[:start] or not turn_is_kept:
            chat.require_plain_text()  # the likely cause, and the more telling one
            raise Refusal("template_cannot_hold_it")
        return prompt, turn

    def _encode(self, text: str) -> tuple[int, ...]:
        tokenizer = self._renderer.tokenizer
        has_start = bool(tokenizer.bos_token) and text.startswith(str(tokenizer.bos_token))
        return tuple(tokenizer.encode(text, add_special_tokens=not has_start, verbose=False))


def labelled(row: Row) -> dict[str, list[int]]:
    labels = [id_ if weight else IGNORED for id_, weight in zip(row.ids, row.weights, strict=True)]
    return {"input_ids": list(row.ids), "labels": labels}
