"""Token counts without a tokenizer."""

import json
from collections.abc import Iterable

from mulligan.core.messages import Message, ToolSpec

_BYTES_PER_TOKEN = 3  # English takes about four, and JSON about three; a limit should err on the safe side


def guess_tokens(messages: Iterable[Message], tools: Iterable[ToolSpec] = ()) -> int:
    parts = [*(m.to_openai() for m in messages), *(tool.to_openai() for tool in tools)]
    return tokens_in(json.dumps(parts, ensure_ascii=False))


def tokens_in(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)
