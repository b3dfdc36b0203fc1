"""From episodes to the trainer's token rows, or to the named reason why this model cannot learn from them."""

from collections.abc import Collection

from mulligan.core.contexts import conversations
from mulligan.core.episode import Episode
from mulligan.core.tokens import Row, TokenExample
from mulligan.core.tree import Path
from mulligan.data.pairs import Pair, turns_from
from mulligan.models.rendering import Renderer, RenderError


def path_tokens(renderer: Renderer, path: Path, trained: Collection[int]) -> TokenExample | str:
    """`trained` holds indices into the path."""
    chats = conversations(path, trained)
    try:
        rows = tuple(row for chat, places in chats for row in renderer.rows(chat.messages, chat.tools, places))
    except RenderError:
        return "template_cannot_hold_it"
    too_long = renderer.context_length and any(len(row.ids) > renderer.context_length for row in rows)
    return "too_long" if too_long else rows


def pair_tokens(renderer: Renderer, pair: Pair) -> tuple[TokenExample, TokenExample] | str:
    chosen, rejected = (_side_tokens(renderer, side, pair.branch) for side in (pair.chosen, pair.rejected))
    if isinstance(chosen, str):
        return chosen
    if isinstance(rejected, str):
        return rejected
    return "same_tokens" if chosen == rejected else (chosen, rejected)


def _side_tokens(renderer: Renderer, episode: Episode, branch: int) -> TokenExample | str:
    rows = path_tokens(renderer, episode.path, turns_from(episode, branch))
    if isinstance(rows, str) or episode.path[-1].kind != "interrupted":
        return rows
    # The length limit cut the last turn. Nothing that a template adds to close it was sampled, so none may be scored.
    *earlier, last = rows
    cut = episode.path[-1].message
    start = max(index for index, weight in enumerate(last.weights) if not weight) + 1
    if cut.reasoning or not cut.content.strip() or renderer.decode(last.ids[start:-1]).strip() != cut.content.strip():
        return "cut_by_the_length_limit"
    return (*earlier, Row(last.ids[:-1], last.weights[:-1]))
