"""Brings a user's loop along a path that exists already, by giving it the logged turns, results and replies."""

from dataclasses import dataclass

from mulligan.core.contexts import Context, context_at, recorded_contexts, view_of
from mulligan.core.errors import ReplayError
from mulligan.core.messages import Message, ToolCall
from mulligan.core.tree import Event, Path, SideCall, executed_calls
from mulligan.rollout.own_agent.asks import AgentError
from mulligan.rollout.own_agent.comparing import carries_out, difference, request_key
from mulligan.rollout.own_agent.insertions import Insertions
from mulligan.rollout.session import Session


@dataclass(frozen=True)
class _Result:
    call: ToolCall
    text: str
    wrote: bool
    by_loop: bool


class Follower:
    """With `strict`, each request must be the one that was recorded. Otherwise the path is only a script."""

    def __init__(self, session: Session, branch: int, *, strict: bool, owns_root: bool) -> None:
        self.session = session
        self.insertions = Insertions()
        self.side_calls: list[SideCall] = []
        """Those since the last turn."""
        self.reached = 0
        """How many events have happened, as far as the loop knows."""
        self._branch, self._strict, self._owns_root = branch, strict, owns_root
        self._next = 0
        self._uncollected: list[_Result] = []
        self.advance()

    @property
    def caught_up(self) -> bool:
        return self._next == len(self.session.path)

    @property
    def ahead(self) -> Path:
        return self.session.path[self._next :]

    def advance(self, events: int = 0) -> None:
        """Step over `events`, and then up to the next thing that the model or the user says."""
        path, start = self.session.path, self._next
        self._next += events
        while not self.caught_up and _is_unspoken(path[self._next]):
            self._next += 1
        writes = {call.call.id for call in executed_calls(path) if call.wrote}
        results = {event.message.tool_call_id: event.message.content for event in path[start : self._next]}
        self._uncollected += [
            _Result(call, results[call.id], call.id in writes, event.author == "loop")
            for event in path[start : self._next]
            for call in event.message.tool_calls
            if event.kind != "aside" and call.id in results
        ]
        self.reached = start if events and path[start].message.tool_calls else self._next

    def turn(self, request: Context) -> Message | None:
        """The logged turn that answers `request`, or None if the path has run out."""
        self.require_collected()
        self._adopt(request)
        while not self.caught_up:
            index, path = self._next, self.session.path
            event = path[index]
            if event.kind == "reply":
                raise self.divergence("asked the model, where the user had spoken")
            if event.message.role == "assistant":
                self._check_or_record(index, self.insertions.applied(request))
            self.advance(1)
            if event.kind == "note" or (not self.caught_up and _draws_no_reply(event, path[self._next])):
                self.insertions.add(event.message, request)
            elif event.kind != "result":
                return event.message
        return None

    def result(self, asked: ToolCall) -> str | None:
        for result in self._uncollected:
            if carries_out(asked, result.call, self.session.path[0].tools):
                self._uncollected.remove(result)
                self.reached = self._next
                return result.text
        return None

    def words(self) -> str:
        """Of the user, or of an environment that answers in words."""
        event = self.ahead[0]
        if event.message.role != "user":
            raise self.divergence("asked for the user's turn, where the model had gone on")
        self.advance(1)
        return event.message.content

    def side_reply(self, request: Context) -> Message | None:
        """The recorded one, or None if the model must be asked."""
        turns = (event for event in self.ahead if event.message.role == "assistant")
        if not (view := next((turn.view for turn in turns if turn.author != "loop"), None)):
            return None
        key = request_key(request)
        replies = [call.reply for call in view.side_calls if call.request == key]
        if replies := replies[sum(call.request == key for call in self.side_calls) :]:
            return replies[0]
        if self._strict:
            raise self.divergence(f"made a side call that is not in the log: {request.messages[-1].content[:80]!r}")
        return None

    def require_collected(self, *, at_end: bool = False) -> None:
        """A write that the loop never asked for would have left the world in a state that its agent never makes."""
        for result in self._uncollected:
            if result.wrote and not result.by_loop:
                raise AgentError(
                    f"dropped_call: the agent skipped or changed {result.call}, which had run with its turn"
                )
            if result.wrote and at_end:
                raise self.divergence(f"did not call {result.call} by itself, as it had before")
        self._uncollected = [result for result in self._uncollected if result.by_loop]

    def require_our_tools(self) -> None:
        """A loop that still runs its original tools shows the model results that no replay can vouch for."""
        path = self.session.path
        if any(call.error != "invalid" for call in executed_calls(path)):
            return
        reads = {tool.name for tool in path[0].tools if tool.effect == "read"}
        shown = {message.tool_call_id for context in recorded_contexts(path).values() for message in context.messages}
        skipped = (event for event in path[self._branch :] if event.kind == "interrupted")
        for call in (call for event in skipped for call in event.message.tool_calls):
            if call.name in reads and call.id in shown:
                raise AgentError(f"own_tools: the agent answered {call.name} by itself; make it call harness.tools")

    def divergence(self, what: str) -> ReplayError:
        return ReplayError(f"divergence: at message {self._next}, the agent {what}")

    def _check_or_record(self, index: int, context: Context) -> None:
        path = self.session.path
        if path[index].view is None and index >= self._branch:  # a scripted turn, which may be trained
            turn = path[index].model_copy(update={"view": view_of(context, path[:index], self.side_calls)})
            self.session.path = (*path[:index], turn, *path[index + 1 :])
        elif path[index].view and self._strict and (found := difference(context_at(path, index), context)):
            raise self.divergence(f"sent a request that {found}")
        self.side_calls = []

    def _adopt(self, request: Context) -> None:
        """The loop's system prompt goes in the root, where episodes share it and critics read it."""
        root, *rest = self.session.path
        if self._owns_root:
            system = request.messages[0] if request.messages[0].role == "system" else Message(role="system")
            self.session.path = (root.model_copy(update={"author": "log", "message": system}), *rest)
        self._owns_root = False


def _draws_no_reply(turn: Event, following: Event) -> bool:
    """After an answer a loop returns, or waits for its user. So one that a correction follows is kept from it, as is
    a script's question to a simulated user, who takes no part in a script."""
    goes_on = following.kind == "note" or turn.kind == following.kind == "action"
    return goes_on and turn.kind != "result" and not turn.message.tool_calls


def _is_unspoken(event: Event) -> bool:
    return event.kind in ("prompt", "aside") or event.author == "loop" or event.message.role == "tool"
